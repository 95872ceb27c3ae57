"""Architecture-independent perturbation of a pack's word embeddings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from robustpool.model.encoder import Encoder
from robustpool.model.packing import Pack

# One `[tokens, dim]` perturbation per text, which an attack adds to its word embeddings.
Offsets = Sequence[Tensor] | None


def get_embedding_matrix(encoder: Encoder) -> Tensor:
    """Return the word embeddings, `[vocabulary, dim]`. `dim` may be less than the hidden size."""
    matrix: Tensor = encoder.model.get_input_embeddings().weight
    return matrix


def pack_offsets(pack: Pack, offsets: Offsets) -> Tensor | None:
    """Concatenate the `offsets` of the texts in `pack`. Return None if there are no `offsets`."""
    return (
        torch.cat([offsets[index] for index in pack.text_indices]).to(pack.token_ids.device)
        if offsets
        else None
    )


@contextmanager
def add_embedding_offset(encoder: Encoder, pack: Pack, offset: Tensor | None) -> Iterator[None]:
    """Add `offset`, `[tokens, dim]`, to the word embeddings for one forward pass over `pack`."""
    if offset is None:
        yield
        return
    offset_per_call = iter(encoder.to_model_inputs(pack, offset))
    embedding_layer = encoder.model.get_input_embeddings()
    with embedding_layer.register_forward_hook(
        lambda _module, _ids, embedded: embedded + next(offset_per_call)
    ):
        yield


@contextmanager
def freeze_model(model: nn.Module) -> Iterator[None]:
    """Disable dropout and `model`'s parameter gradients, to differentiate by the inputs only."""
    trainable, was_training = (
        [parameter for parameter in model.parameters() if parameter.requires_grad],
        model.training,
    )
    for weight in trainable:
        weight.requires_grad_(False)
    try:
        model.eval()
        with torch.enable_grad():
            yield
    finally:
        model.train(was_training)
        for weight in trainable:
            weight.requires_grad_()
