"""The base class of classifiers with randomised inference. torch's seed determines the draws."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from robustpool.model.classifier import RepackingClassifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.perturbation import Offsets, add_embedding_offset, pack_offsets

DRAW_BATCH_SIZE = 2**16
# torch's generator, and the forward hooks that sampling installs, are shared by all threads.
_SAMPLING_LOCK = threading.Lock()


class RandomClassifier(RepackingClassifier):
    """Base class for a defence that randomises its predictions.

    A subclass implements `sample_logits`, which is one random draw and is what training calls. It
    overrides `infer_logits` to aggregate several draws at inference. Its parameters and buffers are
    saved and exported with the model.

    Attributes:
        settings: The defence's settings.
        max_length: The maximum input length in tokens.
    """

    is_random = True

    def __init__(
        self,
        encoder: Encoder,
        pooling: str,
        output_count: int,
        device: Device,
        settings: Any,
        max_length: int,
    ) -> None:
        super().__init__(encoder, pooling, output_count, device)
        self.settings, self.max_length = settings, max_length

    @classmethod
    def from_settings(
        cls, encoder: Encoder, device: Device, settings: Any, labels: list[str]
    ) -> Self:
        """Build the model from a job's `settings`, with one output for each of `labels`."""
        defense, max_length = settings["defense"], settings["max_length"]
        return cls(encoder, settings["pooling"], len(labels), device, defense, max_length)

    def sample_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        """Run one randomised forward pass, using torch's generator.

        Args:
            pack: The texts to classify.
            offset: A `[tokens, embedding_dim]` perturbation that the implementation must add to the
                word embeddings, for example through `compute_perturbed_pooled`; or None.

        Returns:
            Logits, `[texts, classes]`, with gradients as far as the defence is differentiable.
        """
        raise NotImplementedError

    def infer_logits(self, texts: Sequence[TokenIds], offsets: Offsets) -> Tensor:
        """Return the logits that decide, `[texts, classes]`. The default is a single draw."""
        return self.sample_repeated_logits(texts, offsets, 1)[:, 0]

    def forward(self, pack: Pack) -> Tensor:
        return self.sample_logits(pack, self._offset)

    def compute_logits(self, texts: Sequence[TokenIds]) -> Tensor:
        return self.infer_logits(texts, None)

    def compute_perturbed_logits(
        self, texts: Sequence[TokenIds], offsets: Sequence[Tensor]
    ) -> Tensor:
        return self.infer_logits(texts, offsets)

    def compute_perturbed_pooled(self, pack: Pack, offset: Tensor | None) -> Tensor:
        """Like `compute_pooled`, with `offset` added to the word embeddings."""
        with add_embedding_offset(self.encoder, pack, offset):
            return self.compute_pooled(pack)

    def sample_repeated_logits(
        self, texts: Sequence[TokenIds], offsets: Offsets, draw_count: int
    ) -> Tensor:
        """Return `draw_count` draws of `sample_logits` per text, `[texts, draw_count, classes]`."""
        return self.map_repeated_texts(
            texts,
            offsets,
            range(len(texts)),
            draw_count,
            lambda pack, offset, _: self.sample_logits(pack, offset),
        )

    def map_repeated_texts(
        self,
        texts: Sequence[TokenIds],
        offsets: Offsets,
        text_indices: Sequence[int],
        draw_count: int,
        function: Callable[[Pack, Tensor | None, list[int]], Tensor],
    ) -> Tensor:
        """Apply `function` to repeated copies of the selected texts, which share micro-batches.

        Args:
            texts: The token ids of each text.
            offsets: One perturbation of the word embeddings for each of `texts`, or None.
            text_indices: The indices of the texts to run.
            draw_count: Copies per text.
            function: Receives a pack, its offset, and the index in `texts` of each of the pack's
                texts. Returns one row of logits per text of the pack.

        Returns:
            `[len(text_indices), draw_count, classes]`.
        """

        def process_batch(batch_indices: Sequence[int]) -> Tensor:
            source_indices = [text_index for text_index in batch_indices for _ in range(draw_count)]
            batch_offsets = offsets and [offsets[text_index] for text_index in source_indices]
            return self.map_texts(
                [texts[text_index] for text_index in source_indices],
                lambda pack: function(
                    pack,
                    pack_offsets(pack, batch_offsets),
                    [source_indices[index] for index in pack.text_indices],
                ),
            )

        batch_size = max(DRAW_BATCH_SIZE // draw_count, 1)
        results = [
            process_batch(text_indices[start : start + batch_size])
            for start in range(0, len(text_indices), batch_size)
        ]
        return torch.cat(results).view(len(text_indices), draw_count, -1)


def predict_with_text_seeds(
    predict: Callable[[list[TokenIds]], dict[str, Tensor]], seed: int, texts: list[TokenIds]
) -> dict[str, Tensor]:
    """Call `predict` on one text at a time, seeded by a hash of `seed` and that text.

    A prediction therefore depends neither on the other `texts` nor on how often the text is
    submitted. The caller's random state is restored afterwards.
    """
    results, gpus = [], [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with _SAMPLING_LOCK, torch.random.fork_rng(gpus):
        for ids in texts:
            digest = hashlib.blake2b(b"%d " % seed + ids.tobytes(), digest_size=7).digest()
            for generator in (
                torch.default_generator,
                *(torch.cuda.default_generators[gpu] for gpu in gpus),
            ):
                generator.manual_seed(int.from_bytes(digest))
            results.append(predict([ids]))
    return {name: torch.cat([result[name] for result in results]) for name in results[0]}
