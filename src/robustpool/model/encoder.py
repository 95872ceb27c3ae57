"""A wrapper that runs a Hugging Face encoder on packs and returns packed token states."""

from functools import partial
from pathlib import Path

from torch import Tensor, nn
from transformers import AttentionInterface

from robustpool.model.first_token import FIRST_TOKEN_ARCHITECTURES, run_last_layer
from robustpool.model.kernels import install_cpu_kernels
from robustpool.model.packing import Pack, compute_packed_attention
from robustpool.model.pretrained import get_first_position_id, load_saved_model

# Architectures whose tokens interact only in attention. Each is tested against transformers.
PACKABLE_ARCHITECTURES = ("bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta")
# Architectures that mask padding in every layer, and so run unmodified on padded batches. The rest
# batch only texts of equal length, because layers such as convolutions read the padding.
PADDABLE_ARCHITECTURES = (*PACKABLE_ARCHITECTURES, "albert", "deberta-v2", "mpnet")

AttentionInterface.register("robustpool_packed", compute_packed_attention)


class Encoder(nn.Module):
    """A pretrained encoder, loaded from a directory that `fetch_encoder` wrote.

    Attributes:
        model: The Hugging Face model.
        hidden_size: Dimension of a token state.
        is_packable: Whether `model` runs on a whole pack as one row, without padding.
        is_paddable: Whether `model` can batch texts of different lengths.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.model = load_saved_model(directory)
        self.hidden_size: int = self.model.config.hidden_size
        self.is_packable = self.model.config.model_type in PACKABLE_ARCHITECTURES
        self.is_paddable = self.model.config.model_type in PADDABLE_ARCHITECTURES
        self._first_position = get_first_position_id(self.model)
        if self.is_packable:
            self.model.set_attn_implementation("robustpool_packed")
        install_cpu_kernels(self.model)
        self._supports_first_only = self.model.config.model_type in FIRST_TOKEN_ARCHITECTURES
        if self._supports_first_only:
            self.blocks[-1].forward = partial(run_last_layer, self.blocks[-1])

    @property
    def blocks(self) -> list[nn.Module]:
        """The transformer layers. Empty if the layers share their weights."""
        module_lists = (
            module for module in self.model.modules() if isinstance(module, nn.ModuleList)
        )
        layer_count = self.model.config.num_hidden_layers
        return list(
            next(
                (module_list for module_list in module_lists if len(module_list) == layer_count), ()
            )
        )

    def forward(self, pack: Pack) -> Tensor:
        """Return the last layer's states, `[tokens, dim]`."""
        return self.compute_layer_states(pack, all_layers=False)[-1]

    def to_model_inputs(self, pack: Pack, packed: Tensor) -> list[Tensor]:
        """Reshape `packed`, `[tokens, ...]`, to one input-shaped tensor per call of `model`."""
        return [pack.to_single_row(packed)] if self.is_packable else pack.to_padded_batches(packed)

    def compute_first_token_states(self, pack: Pack) -> Tensor:
        """Return the last layer's state of each text's first token, `[texts, dim]`."""
        states = self.compute_layer_states(
            pack, all_layers=False, first_only=self._supports_first_only
        )[-1]
        return states if self._supports_first_only else states.index_select(0, pack.starts)

    def compute_layer_states(
        self, pack: Pack, *, all_layers: bool = True, first_only: bool = False
    ) -> list[Tensor]:
        """Run the encoder on `pack`.

        Args:
            pack: The texts to encode.
            all_layers: If false, return only the last layer's states.
            first_only: Compute the last layer only for each text's first token, so that its states
                are `[texts, dim]`. Ignored outside `FIRST_TOKEN_ARCHITECTURES`.

        Returns:
            The states, `[tokens, dim]`, after the embeddings and after each layer.
        """
        if self.is_packable:
            ids, positions = map(
                pack.to_single_row, (pack.token_ids, pack.positions + self._first_position)
            )
            inputs = [{"input_ids": ids, "position_ids": positions, "pack": pack}]
            inputs[0] |= {"first_only": first_only} if self._supports_first_only else {}
        else:
            assert self.is_paddable or all(pack.is_unpadded)
            pad_token_id = self.model.config.pad_token_id or 0
            inputs = [
                {"input_ids": ids.masked_fill(~mask, pad_token_id), "attention_mask": mask.long()}
                for ids, mask in zip(
                    pack.to_padded_batches(pack.token_ids), pack.masks, strict=True
                )
            ]
        if pack.token_type_ids is not None and getattr(self.model.config, "type_vocab_size", 0) > 1:
            type_ids_per_call = self.to_model_inputs(pack, pack.token_type_ids)
            for kwargs, type_ids in zip(inputs, type_ids_per_call, strict=True):
                kwargs["token_type_ids"] = type_ids
        outputs = [self.model(**kwargs, output_hidden_states=all_layers) for kwargs in inputs]
        states = [
            output.hidden_states if all_layers else [output.last_hidden_state] for output in outputs
        ]
        if self.is_packable:
            return [layer[0, : len(pack.token_ids)] for layer in states[0]]
        return [pack.from_padded_batches(layer) for layer in zip(*states, strict=True)]
