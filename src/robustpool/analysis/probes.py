"""Per-message measurements of how an injection changes the activations of one trained model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from robustpool.attacks.injection import INJECTED
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.progress import track_progress

# Number of messages whose token states are in memory at a time.
MESSAGE_BATCH_SIZE = 64


@dataclass(frozen=True)
class TextRepresentation:
    """The token ids, token states and pooled vector of one text."""

    input_ids: TokenIds
    states: Tensor
    pooled: Tensor


def compute_representations(
    model: Classifier, texts: Sequence[TokenIds]
) -> list[TextRepresentation]:
    def encode_pack(pack: Pack) -> tuple[Tensor, Tensor]:
        states = model.compute_token_states(pack)
        return states, model.pool_states(states, pack)

    representations = {}
    for pack, (states, pooled) in model.map_packs(texts, encode_pack):
        for row, text_states, pooled_vector in zip(
            pack.text_indices, states.split(pack.lengths), pooled, strict=True
        ):
            representations[row] = TextRepresentation(texts[row], text_states, pooled_vector)
    return [representations[row] for row in range(len(texts))]


def select_diagnostic_dimensions(
    model: Classifier, test: pd.DataFrame, positive: str, count: int
) -> Tensor:
    """Select the `count` Top-K dimensions where clean spam most exceeds ham (appendix C)."""
    hidden_size = model.encoder.hidden_size
    pooled = model.map_texts(test["input_ids"].tolist(), model.compute_pooled)[:, -hidden_size:]
    is_positive = torch.tensor((test["label"] == positive).tolist())
    difference = pooled[is_positive].mean(dim=0) - pooled[~is_positive].mean(dim=0)
    return difference.topk(min(count, hidden_size)).indices.to(model.device.torch_device)


def measure_shift(
    clean: TextRepresentation, attacked: TextRepresentation, origin: NDArray[np.int32]
) -> dict[str, float]:
    """Measure the shift of the pooled vector and of the original tokens (zero in Theorem 1).

    `origin` has, for each token of `attacked`, its index in `clean`, or a negative value if it has
    none.
    """
    clean_indices = torch.tensor(origin, dtype=torch.long)
    is_original = clean_indices >= 0
    before, after = clean.states[clean_indices[is_original]], attacked.states[is_original]
    return {
        "shift": float(1 - functional.cosine_similarity(clean.pooled, attacked.pooled, dim=0)),
        "token_shift": float((1 - functional.cosine_similarity(before, after)).mean()),
        "token_distance": float(((after - before).norm(dim=1) / before.norm(dim=1)).mean()),
    }


def measure_top_k_entry(
    clean: TextRepresentation,
    attacked: TextRepresentation,
    origin: NDArray[np.int32],
    k: int,
    dimensions: Tensor,
) -> dict[str, Any]:
    """Measure whether injected tokens enter each dimension's top `k`, and find the argmax tokens.

    The margin is the k-th largest value minus the largest injected value, so it is positive where
    no injected token is selected. It is NaN if the model saw no injected token. Results that end in
    `_all` average over all dimensions; the other measurements use `dimensions`.
    """
    states, is_injected = attacked.states[1:], origin[1:] == INJECTED
    token_count, injected_count = len(states), int(is_injected.sum())
    k = min(k, token_count)
    margin = torch.full_like(states[0], torch.nan)
    if injected_count:
        kth_values = states.topk(k, dim=0).values[-1]
        margin = kth_values - states[torch.from_numpy(is_injected)].amax(dim=0)
    top_before = clean.states[1:, dimensions].argmax(dim=0).cpu().numpy()
    top_after = states[:, dimensions].argmax(dim=0).cpu().numpy()
    ranks = np.arange(k)
    return {
        "entry_fraction": float((margin[dimensions] <= 0).float().mean()),
        "margin": float(margin[dimensions].mean()),
        "entry_fraction_all": float((margin <= 0).float().mean()),
        "margin_all": float(margin.mean()),
        # The expected entry fraction if tokens were ranked at random.
        "entry_by_chance": 1
        - np.prod((token_count - injected_count - ranks).clip(0) / (token_count - ranks)),
        "dimension": dimensions.cpu().numpy(),
        "token_before": clean.input_ids[1:][top_before],
        "token_after": attacked.input_ids[1:][top_after],
        "injected_on_top": is_injected[top_after],
    }


def probe_fold(
    model: Classifier,
    test: pd.DataFrame,
    attacked: pd.DataFrame,
    *,
    positive: str,
    k: int | None,
    dimension_count: int,
) -> Iterator[dict[str, Any]]:
    """Yield one row of measurements per attacked message of a fold.

    Args:
        model: The fold's trained classifier.
        test: The fold's clean test rows, indexed by id.
        attacked: The fold's injected messages, with `injection`, `id`, `input_ids` and `origin`.
        positive: The label of the attacked class.
        k: The K of a Top-K pooling. None, for other poolings, skips the entry measurements.
        dimension_count: The number of diagnostic dimensions.
    """
    dimensions = select_diagnostic_dimensions(model, test, positive, dimension_count) if k else None
    chunks = attacked.groupby(pd.factorize(attacked["id"])[0] // MESSAGE_BATCH_SIZE)
    for _, chunk in track_progress(chunks, "probing"):
        ids = chunk["id"].unique()
        clean = dict(
            zip(ids, compute_representations(model, test["input_ids"][ids].tolist()), strict=True)
        )
        for injection, rows in chunk.groupby("injection"):
            representations = compute_representations(model, rows["input_ids"].tolist())
            for message_id, origin, representation in zip(
                rows["id"], rows["origin"], representations, strict=True
            ):
                row = {"injection": injection, "id": message_id}
                row |= measure_shift(clean[message_id], representation, origin)
                if k and dimensions is not None:
                    row |= measure_top_k_entry(
                        clean[message_id], representation, origin, k, dimensions
                    )
                yield row
