"""First-order estimates of each swap's gain, and the word ranking derived from them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from robustpool.attacks.batching import SearchCoroutine, gather_searches
from robustpool.attacks.search_runner import AttackContext
from robustpool.attacks.substitution.greedy import Importance
from robustpool.attacks.substitution.search_space import SearchSpace, Swaps
from robustpool.attacks.victim import GradientRequest
from robustpool.text.edits import apply_edits, compute_edited_spans
from robustpool.text.retokenizer import build_overlap_matrix

# By word index: the word's candidate replacements and the estimated gain of each.
Gains = dict[int, tuple[list[str], Tensor]]
EMBEDDING_CACHE_SIZE = 2**15
# Number of candidates per word that remain to be queried after ranking by gradient.
SHORTLIST_SIZE = 4


def build_gain_estimator(
    context: AttackContext,
) -> Callable[[SearchSpace, Swaps], SearchCoroutine[Gains]]:
    """Build a function that estimates the gains of all remaining swaps with one gradient query."""
    victim = context.victim

    @lru_cache(EMBEDDING_CACHE_SIZE)
    def embed_word(word: str) -> Tensor:
        """Return the mean embedding of the tokens of `word`."""
        token_embeddings = victim.embeddings[victim.retokenizer.encode_after_space(word)]
        return token_embeddings.sum(dim=0) / max(len(token_embeddings), 1)

    def estimate_gains(space: SearchSpace, swaps: Swaps) -> SearchCoroutine[Gains]:
        indices = [index for index in space.editable_indices if index not in swaps]
        candidate_lists = yield from gather_searches(
            [space.get_candidates(swaps, index) for index in indices]
        )
        if not any(candidate_lists):
            return {}
        edits = space.build_edits(dict(enumerate(space.words)) | dict(swaps))
        text, spans = apply_edits(space.text, edits), compute_edited_spans(edits)
        input_ids = victim.retokenizer.encode_input(text, by_chunk=False)
        result = yield from space.session.query_gradient(
            GradientRequest(input_ids, space.session.gold)
        )
        if result is None:
            return {}
        overlap_matrix = build_overlap_matrix(
            [spans[index] for index in indices], victim.retokenizer.locate_tokens(text)
        )
        current_products = (
            overlap_matrix
            @ (result.gradient * victim.embeddings[input_ids.tolist()]).sum(dim=1).numpy()
        )
        gradients = torch.from_numpy(overlap_matrix @ result.gradient.numpy())
        return {
            index: (words, torch.stack(list(map(embed_word, words))) @ gradient - current_product)
            for index, words, gradient, current_product in zip(
                indices, candidate_lists, gradients, current_products, strict=True
            )
            if words
        }

    return estimate_gains


def build_gradient_ranking(
    context: AttackContext,
) -> Callable[[SearchSpace], SearchCoroutine[Importance]]:
    """Build a ranking that scores each word by the estimated gain of its best swap.

    The ranking also restricts each word's candidates to the best `SHORTLIST_SIZE`.
    """
    estimate_gains = build_gain_estimator(context)

    def rank_words(space: SearchSpace) -> SearchCoroutine[Importance]:
        best_gains = dict.fromkeys(space.editable_indices, -np.inf)
        for index, (words, gains) in (yield from estimate_gains(space, {})).items():
            top_gains, top_indices = gains.topk(min(SHORTLIST_SIZE, len(words)))
            space.restrict_candidates(
                index, {words[top_index] for top_index in top_indices.tolist()}
            )
            best_gains[index] = float(top_gains[0])
        return np.array([*best_gains.values()])

    return rank_words
