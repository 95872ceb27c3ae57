"""Greedy word substitution search and its word importance rankings."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from robustpool.attacks.batching import SearchCoroutine, gather_searches
from robustpool.attacks.substitution.search_space import SearchSpace, Swaps
from robustpool.text.edits import Edit, apply_edits, build_deletion_edit
from robustpool.text.retokenizer import UNKNOWN_PLACEHOLDER

# One score per editable word, or for a prefix of those words if the query budget is too small.
Importance = NDArray[np.float64]

# Maximum fraction of the query budget that ranking may use.
RANKING_BUDGET_FRACTION = 0.5


def search_greedily(
    space: SearchSpace, rank: Callable[[SearchSpace], SearchCoroutine[Importance]]
) -> SearchCoroutine[Swaps]:
    """Visit words in descending importance, and keep each best swap that raises the score.

    The search stops at a confirmed flip, at `space.max_swaps`, or when the query budget is
    exhausted. `rank` is called once, on the original text.
    """
    session = space.session
    swaps: dict[int, str] = {}
    importance = yield from rank(space)
    order = [
        *np.argsort(-importance, kind="stable"),
        *range(len(importance), len(space.editable_indices)),
    ]
    score = session.clean_score
    for index in (space.editable_indices[editable_index] for editable_index in order):
        if len(swaps) == space.max_swaps or session.is_exhausted:
            break
        candidates = yield from space.get_candidates(swaps, index)
        scores, is_flipped = yield from session.query_texts(
            space.iter_candidate_texts(swaps, index, candidates)
        )
        improving_words = [
            candidates[candidate_index]
            for candidate_index in np.argsort(-scores, kind="stable")
            if scores[candidate_index] > score
        ]
        if (word := (yield from space.find_first_similar(swaps, index, improving_words))) is None:
            continue
        swaps[index], candidate_index = word, candidates.index(word)
        if is_flipped[candidate_index] and (
            yield from session.confirm_success(space.build_edits(swaps))
        ):
            break
        score = yield from session.resample_score(space.build_edits(swaps), scores[candidate_index])
    return swaps


def rank_by_deletion(space: SearchSpace) -> SearchCoroutine[Importance]:
    """Score each editable word by querying the text with that word deleted."""
    return _score_edits(
        space,
        (build_deletion_edit(space.text, *space.spans[index]) for index in space.editable_indices),
    )


def rank_by_unknown_token(space: SearchSpace) -> SearchCoroutine[Importance]:
    """Score each editable word by querying the text with that word as the unknown token."""
    return _score_edits(
        space, (Edit(*space.spans[index], UNKNOWN_PLACEHOLDER) for index in space.editable_indices)
    )


def rank_by_weighted_saliency(space: SearchSpace) -> SearchCoroutine[Importance]:
    """Score each word as PWWS does: the softmax of its saliency times its best swap's score."""
    session = space.session
    saliency = yield from rank_by_unknown_token(space)
    candidate_lists = yield from gather_searches(
        [space.get_candidates({}, index) for index in space.editable_indices]
    )
    if (
        not candidate_lists
        or session.query_count + sum(map(len, candidate_lists))
        > RANKING_BUDGET_FRACTION * session.query_budget
    ):
        # The ranking budget does not cover all candidates, so rank by saliency alone.
        return saliency
    best_scores = []
    for index, candidates in zip(space.editable_indices, candidate_lists, strict=True):
        scores, _ = yield from session.query_texts(
            space.iter_candidate_texts({}, index, candidates)
        )
        best_scores.append(scores.max() if len(scores) else 0.0)
    return np.asarray(softmax(saliency) * best_scores)


def _score_edits(space: SearchSpace, edits: Iterable[Edit]) -> SearchCoroutine[Importance]:
    texts = (apply_edits(space.text, [edit]) for edit in edits)
    query_limit = RANKING_BUDGET_FRACTION * space.session.query_budget
    return (yield from space.session.query_texts(texts, query_limit)).scores
