"""The classifier (encoder, pooling and linear head) and its micro-batched inference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

import safetensors.torch
import torch
from torch import Tensor, nn

from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.packing import Pack, TokenIds, argsort_longest_first, build_next_pack
from robustpool.model.perturbation import add_embedding_offset, pack_offsets
from robustpool.model.threshold import Threshold
from robustpool.model.windows import WindowSplitter
from robustpool.pooling import ConcatPooling
from robustpool.settings.models import parse_pooling
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.whole_text import WholeTextTokenizer


class Classifier(nn.Module):
    """An encoder, a pooling and a linear head. Calling it on a `Pack` returns logits.

    Methods that take a `Pack` run one differentiable pass in the module's current mode, and return
    rows in the order of `pack.texts`: use them in a training objective. Methods that take `texts`
    micro-batch them without dropout or gradients: use them for inference.

    Attributes:
        tokenizer_class: The tokenizer that produces this model's inputs. It is constructed from the
            encoder directory and `max_length`.
        is_random: Whether repeated inference on the same input may return different logits.
        threats: Names of the threat models that `certify_texts` issues certificates for.
        encoder: Maps a pack to token states.
        pooling: Maps padded token states to one vector per text.
        head: Maps pooled vectors to logits.
        device: The torch device, precision and micro-batch size.
        output_count: Number of logits per text.
        reads_first_token: Whether the pooling uses only the first token's state, so that the last
            layer can skip the other tokens.
        windows: If set, `prediction` and `Victim` take untruncated texts and pass their windows to
            `compute_logits`.
    """

    tokenizer_class: ClassVar[type[TextTokenizer]] = TextTokenizer
    is_random: ClassVar[bool] = False
    threats: ClassVar[tuple[str, ...]] = ()

    def __init__(self, encoder: Encoder, pooling: str, output_count: int, device: Device) -> None:
        """Build the model on `device`, in evaluation mode.

        Args:
            encoder: The pretrained encoder. It is not copied.
            pooling: A pooling name as in the config, such as "cls", "mean" or "cls+top3".
            output_count: Number of logits per text: one per class, or 1 for a scoring model.
            device: The device to move the weights to.
        """
        super().__init__()
        parts = [resolve_name(part.code)(**part.arguments) for part in parse_pooling(pooling)]
        # With `call_cost=0`, each of a pack's batches has texts of one length, so no padding.
        self.device = device if encoder.is_paddable else replace(device, call_cost=0)
        self.output_count = output_count
        self.windows: WindowSplitter | None = None
        self.encoder = encoder
        self.reads_first_token = pooling == "cls"
        self.pooling: nn.Module = ConcatPooling(parts)
        self.head = nn.Linear(len(parts) * encoder.hidden_size, output_count)
        self.to(device.torch_device).eval()

    @property
    def reads_whole_text(self) -> bool:
        """Whether inputs are tokenised without truncation to `max_length`."""
        return self.windows is not None or issubclass(self.tokenizer_class, WholeTextTokenizer)

    def load_tokenizer(self, encoder_directory: Path, max_length: int | None) -> TextTokenizer:
        return (WholeTextTokenizer if self.windows else self.tokenizer_class)(
            encoder_directory, max_length
        )

    def save_weights(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        safetensors.torch.save_model(self, str(path), metadata)

    def load_weights(self, path: Path, *, strict: bool = True) -> None:
        """Load the safetensors file `path`. Unless `strict`, missing tensors keep their values."""
        with safetensors.safe_open(path, "pt") as file:
            buffer_names = {name for name, _ in self.named_buffers(recurse=False)}
            self._replace_buffers(
                {name: file.get_tensor(name) for name in buffer_names & set(file.keys())}
            )
        safetensors.torch.load_model(self, path, strict=strict)

    def load_additional_state(self, state: dict[str, Tensor]) -> None:
        """Load the result of `get_additional_state`. Raises `ValueError` if its keys differ."""
        if state.keys() != self.get_additional_state().keys():
            raise ValueError("the weights are those of another kind of model")
        self._replace_buffers(state)
        self.load_state_dict(state, strict=False)

    def _replace_buffers(self, state: dict[str, Tensor]) -> None:
        """Replace the buffers named in `state`: a defence's buffers get their shapes in training,
        so they cannot be copied in place.
        """
        for name, buffer in list(self.named_buffers(recurse=False)):
            if name in state:
                setattr(self, name, state[name].to(buffer.device, copy=True))

    def get_additional_state(self) -> dict[str, Tensor]:
        """Return the entries of `state_dict` that belong to neither the encoder nor the head."""
        state = self.state_dict().items()
        return {name: value for name, value in state if not name.startswith(("encoder.", "head."))}

    def forward(self, pack: Pack) -> Tensor:
        """Return logits, `[texts, output_count]`, in the order of `pack.texts`."""
        logits: Tensor = self.head(self.compute_pooled(pack))
        return logits

    def compute_pooled(self, pack: Pack) -> Tensor:
        """Return the head's input, `[texts, head.in_features]`, in float32."""
        if not self.reads_first_token:
            return self.pool_states(self.compute_token_states(pack), pack)
        with self.device.autocast():
            first_states = self.encoder.compute_first_token_states(pack)[:, None]
        pooled: Tensor = self.pooling(
            first_states.float(), first_states.new_ones(len(first_states), 1, dtype=torch.bool)
        )
        return pooled

    def perturb_embeddings(self, pack: Pack, offset: Tensor | None) -> AbstractContextManager[None]:
        """Return a context manager that adds `offset` to the word embeddings.

        Run exactly one forward pass over `pack` inside it:

            with model.perturb_embeddings(pack, noise):
                logits = model(pack)

        Args:
            pack: The pack of that forward pass.
            offset: `[tokens, embedding_dim]`, one row per entry of `pack.token_ids`. Gradients flow
                to it. None leaves the embeddings unchanged.
        """
        return add_embedding_offset(self.encoder, pack, offset)

    def compute_token_states(self, pack: Pack) -> Tensor:
        """Return the last layer's packed states, `[tokens, hidden_size]`, in float32."""
        with self.device.autocast():
            states: Tensor = self.encoder(pack)
        return states.float()

    def pool_states(self, states: Tensor, pack: Pack) -> Tensor:
        """Pool packed `states`, `[tokens, hidden_size]`, to one vector per text of `pack`."""
        padded_batches = zip(pack.to_padded_batches(states), pack.masks, strict=True)
        return torch.cat([self.pooling(hidden, mask) for hidden, mask in padded_batches])

    def map_packs[T](
        self, texts: Sequence[TokenIds], function: Callable[[Pack], T]
    ) -> Iterator[tuple[Pack, T]]:
        """Apply `function` to `texts` in micro-batches, without dropout or gradients.

        The model is left in evaluation mode. After an out-of-memory error, `function` is called
        again on a smaller pack.

        Yields:
            Each pack and its result, longest texts first. `pack.text_indices` index `texts`.
        """

        @torch.no_grad()
        def process_next_pack(start: int) -> tuple[Pack, T]:
            pack = build_next_pack(texts, order, start, self.device)
            return pack, function(pack)

        self.eval()
        order, done_count = argsort_longest_first(texts), 0
        while done_count < len(order):
            max_text_length = len(texts[order[done_count]])
            pack, result = self.device.retry_on_oom(
                partial(process_next_pack, done_count), max_text_length
            )
            done_count += len(pack.text_indices)
            yield pack, result

    def map_texts(self, texts: Sequence[TokenIds], function: Callable[[Pack], Tensor]) -> Tensor:
        """Like `map_packs`, but concatenate the results.

        Args:
            texts: The token ids of at least one text.
            function: Returns one row per text of the pack that it receives.

        Returns:
            All rows, on the CPU, in the order of `texts`.
        """
        # Preallocated: small tensors retained between large passes would fragment the heap.
        text_indices: list[int] = []
        results = None
        for pack, result in self.map_packs(texts, function):
            if results is None:
                results = result.new_empty(len(texts), *result.shape[1:])
            results[len(text_indices) : len(text_indices) + len(result)] = result
            text_indices += pack.text_indices
        assert results is not None
        return results.cpu()[torch.tensor(text_indices).argsort()]

    def compute_logits(self, texts: Sequence[TokenIds]) -> Tensor:
        """Return logits, `[texts, output_count]`, on the CPU and in the order of `texts`."""
        return self.map_texts(texts, self)

    def compute_perturbed_logits(
        self, texts: Sequence[TokenIds], offsets: Sequence[Tensor]
    ) -> Tensor:
        """Like `compute_logits`, with `offsets[i]` added to the word embeddings of `texts[i]`."""

        def compute_pack_logits(pack: Pack) -> Tensor:
            with self.perturb_embeddings(pack, pack_offsets(pack, offsets)):
                return self.forward(pack)

        return self.map_texts(texts, compute_pack_logits)

    def certify_texts(
        self, texts: Sequence[TokenIds], threshold: Threshold | None
    ) -> dict[str, Tensor]:
        """Compute logits and certificates. A subclass that has `threats` overrides this.

        Args:
            texts: The token ids of each text.
            threshold: The decision threshold, or None to decide by the largest logit.

        Returns:
            The logits under the key "clean", and under each name in `threats` one boolean per text:
            whether its decision is certified against that threat.
        """
        return {"clean": self.compute_logits(texts)}


class RepackingClassifier(Classifier):
    """Base class for classifiers that run the encoder on other packs than `forward` receives.

    An embedding hook would not match those packs, so `perturb_embeddings` only stores the offset in
    `_offset`, and the subclass applies it.
    """

    _offset: Tensor | None = None

    @contextmanager
    def perturb_embeddings(self, pack: Pack, offset: Tensor | None) -> Iterator[None]:
        self._offset = offset
        try:
            yield
        finally:
            self._offset = None
