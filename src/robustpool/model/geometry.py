"""The principal subspace and intrinsic dimension of each layer's states (SMAAT, equation 12)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.perturbation import add_embedding_offset, pack_offsets
from robustpool.model.pretrained import is_causal
from robustpool.seeding import derive_seed

# Each batch holds one `[states, dim]` tensor per layer. Layer 0 is the embedding output.
LayerStateBatches = Iterable[Sequence[Tensor]]


@dataclass(frozen=True)
class Subspace:
    """The principal subspace of one layer's states.

    Attributes:
        centre: The mean state, or zeros for an uncentred fit.
        directions: All right singular vectors as columns, by descending singular value.
        dimension: The number of leading `directions` that span the subspace.
        error: Mean of 1 - cos(state, projected state) over the states that it was fitted to.
    """

    centre: Tensor
    directions: Tensor
    dimension: int
    error: float


def fit_subspaces(
    iter_batches: Callable[[], LayerStateBatches], threshold: float, *, centred: bool
) -> list[Subspace]:
    """Find, per layer, the fewest singular directions with a mean error below `threshold`.

    The eigenvectors of X'X are X's right singular vectors, so memory is dim x dim per layer for any
    number of states.

    Args:
        iter_batches: Returns the states. It is called twice.
        threshold: Upper limit for `Subspace.error`.
        centred: Whether to subtract the mean state first.
    """
    grams: dict[int, Tensor] = {}
    sums: dict[int, Tensor] = {}
    state_count = 0
    for layers in iter_batches():
        state_count += len(layers[0])
        for layer, states in enumerate(layer_output.double() for layer_output in layers):
            grams[layer] = grams.get(layer, 0) + states.T @ states
            sums[layer] = sums.get(layer, 0) + states.sum(dim=0)
    centres = [total / state_count * centred for total in sums.values()]
    bases = [
        (
            centre.float(),
            torch.linalg.eigh(gram - state_count * centre.outer(centre))
            .eigenvectors.flip(-1)
            .float(),
        )
        for gram, centre in zip(grams.values(), centres, strict=True)
    ]
    subspaces = []
    for basis, errors in zip(
        bases, _compute_errors_by_dimension(bases, iter_batches()), strict=True
    ):
        dimension = int((errors >= threshold).sum()) + 1
        subspaces.append(Subspace(*basis, dimension, float(errors[dimension - 1])))
    return subspaces


def compute_projection_errors(
    subspaces: Sequence[Subspace], batches: LayerStateBatches
) -> list[float]:
    """Return each layer's mean error when projecting `batches` onto its subspace."""
    curves = _compute_errors_by_dimension(
        [(subspace.centre, subspace.directions) for subspace in subspaces], batches
    )
    return [
        float(curve[subspace.dimension - 1])
        for subspace, curve in zip(subspaces, curves, strict=True)
    ]


def _compute_errors_by_dimension(
    bases: Sequence[tuple[Tensor, Tensor]], batches: LayerStateBatches
) -> list[Tensor]:
    """Return, per layer, the mean projection error for each subspace dimension from 1."""
    errors, state_count = [torch.zeros_like(centre, dtype=torch.float64) for centre, _ in bases], 0
    for layers in batches:
        state_count += len(layers[0])
        for states, (centre, directions), error in zip(layers, bases, errors, strict=True):
            energy = ((states.float() - centre) @ directions).square().cumsum(dim=1)
            error += (1 - (energy / energy[:, -1:]).sqrt().nan_to_num(1.0)).sum(dim=0)
    return [error / state_count for error in errors]


def resolve_token_selection(model: Classifier, token_selection: str) -> str:
    """Resolve "auto" to "all", or to "last" in a decoder: only that token attends to all text."""
    if token_selection != "auto":
        return token_selection
    return "last" if is_causal(model.encoder.model) else "all"


def iter_layer_states(
    model: Classifier,
    texts: Sequence[TokenIds],
    token_selection: str,
    offsets: Sequence[Tensor] = (),
) -> Iterator[list[Tensor]]:
    """Yield every layer's states, one micro-batch at a time.

    Args:
        model: The model whose encoder is run.
        texts: The token ids of each text.
        token_selection: "all" for every token's state; "cls", "mean" or "last" for one state per
            text; or "auto".
        offsets: If given, one perturbation of the word embeddings per text.
    """
    reducers: dict[str, Callable[[Tensor], Tensor]] = {
        "cls": lambda states: states[0],
        "mean": lambda states: states.mean(dim=0),
        "last": lambda states: states[-1],
    }
    reduce_states = reducers.get(resolve_token_selection(model, token_selection))

    def compute_pack_states(pack: Pack) -> list[Tensor]:
        perturbation = add_embedding_offset(model.encoder, pack, pack_offsets(pack, offsets))
        with model.device.autocast(), perturbation:
            layers = model.encoder.compute_layer_states(pack)
        if reduce_states is None:
            return layers
        return [
            torch.stack(list(map(reduce_states, states.split(pack.lengths)))) for states in layers
        ]

    return (layers for _, layers in model.map_packs(texts, compute_pack_states))


def estimate_training_subspaces(
    model: Classifier, train_texts: pd.Series, settings: Mapping[str, Any], seed: int, fold: int
) -> list[Subspace]:
    """Fit the subspaces to a sample of `settings["texts"]` rows of `train_texts` (token ids)."""
    sample_seed = derive_seed("intrinsic dimension", seed, fold)
    texts = train_texts.sample(
        min(settings["texts"], len(train_texts)), random_state=sample_seed
    ).tolist()
    return fit_subspaces(
        lambda: iter_layer_states(model, texts, settings["tokens"]),
        settings["threshold"],
        centred=settings["centred"],
    )


def find_last_non_increasing_layer(dimensions: Sequence[int]) -> int:
    """Return SMAAT's l*: the highest layer up to which `dimensions` never increases."""
    layers_before_increase = (
        layer for layer in range(len(dimensions) - 1) if dimensions[layer + 1] > dimensions[layer]
    )
    return next(layers_before_increase, len(dimensions) - 1)
