"""Projection error of clean and adversarial texts on each layer's subspace: figure 6 of SMAAT."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from torch import Tensor

from robustpool.attacks.batching import SearchCoroutine, run_searches
from robustpool.attacks.embedding import build_offset_search
from robustpool.attacks.query_session import QuerySession
from robustpool.attacks.search_runner import AttackContext
from robustpool.model.classifier import Classifier
from robustpool.model.geometry import Subspace, compute_projection_errors, iter_layer_states
from robustpool.model.packing import TokenIds


def compute_projection_rows(
    model: Classifier,
    subspaces: Sequence[Subspace],
    tokens: str,
    pgd_context: AttackContext,
    test: pd.DataFrame,
    search_results: Mapping[str, pd.DataFrame],
) -> Iterator[dict[str, Any]]:
    """Yield the projection error per set of examples and layer.

    An attack's set has every text that it changed, whether or not it succeeded.

    Args:
        model: The fold's trained classifier.
        subspaces: The subspace of the training texts at each layer.
        tokens: Which token states represent a text; the same choice as for `subspaces`.
        pgd_context: The context of the PGD attack on embeddings.
        test: A sample of the fold's test rows.
        search_results: The fold's search results by attack name.
    """
    input_sets: dict[str, tuple[Sequence[TokenIds], Sequence[Tensor]]] = {
        "test texts": (test["input_ids"].tolist(), ())
    }
    for attack, rows in search_results.items():
        texts = rows.loc[rows["edits"].map(len) > 0, "adversarial_text"].tolist()
        input_sets[attack] = (
            pgd_context.victim.retokenizer.tokenizer.tokenize_texts(texts)["input_ids"].tolist(),
            (),
        )
    perturbations = _find_pgd_offsets(pgd_context, test)
    input_sets["PGD on embeddings"] = (
        [ids for ids, _ in perturbations],
        [offset for _, offset in perturbations],
    )

    errors: dict[str, tuple[list[float], int | None]] = {
        "training texts": ([subspace.error for subspace in subspaces], None)
    }
    for name, (inputs, offsets) in input_sets.items():
        if inputs:
            errors[name] = (
                compute_projection_errors(
                    subspaces, iter_layer_states(model, inputs, tokens, offsets)
                ),
                len(inputs),
            )
    for name, (layer_errors, text_count) in errors.items():
        for layer, (error, subspace) in enumerate(zip(layer_errors, subspaces, strict=True)):
            relative_error = error / subspace.error if subspace.error > 0 else None
            yield {
                "examples": name,
                "layer": layer,
                "error": error,
                "relative_error": relative_error,
                "n": text_count,
            }


def _find_pgd_offsets(context: AttackContext, test: pd.DataFrame) -> list[tuple[TokenIds, Tensor]]:
    """Return the token ids and PGD embedding offset of each correctly classified text."""
    find_offset = build_offset_search(context)

    def search_text(text: str, gold: int) -> SearchCoroutine[tuple[TokenIds, Tensor] | None]:
        session = QuerySession(context.victim, text, gold, float("inf"))
        if not (yield from session.query_clean_text()):
            return None
        return session.encode_input(session.text), (yield from find_offset(session))

    return list(
        filter(
            None,
            run_searches(
                map(search_text, test["text"], test["gold"]), context.max_concurrent_searches
            ),
        )
    )
