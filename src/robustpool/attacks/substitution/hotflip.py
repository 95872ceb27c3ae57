"""HotFlip's beam search over the swaps with the highest first-order gain."""

from collections.abc import Callable

import numpy as np
import torch

from robustpool.attacks.batching import SearchCoroutine, gather_searches
from robustpool.attacks.search_runner import AttackContext
from robustpool.attacks.substitution.first_order import build_gain_estimator
from robustpool.attacks.substitution.search_space import SearchSpace, Swaps

# A beam extension: the existing swaps, a word index and that word's replacement.
Move = tuple[Swaps, int, str]


def build_beam_search(context: AttackContext) -> Callable[[SearchSpace], SearchCoroutine[Swaps]]:
    """Build a beam search of width `settings.beam`."""
    estimate_gains, beam_width = build_gain_estimator(context), context.settings.beam

    def find_best_moves(space: SearchSpace, swaps: Swaps) -> SearchCoroutine[list[Move]]:
        if not (gains_by_index := (yield from estimate_gains(space, swaps))):
            return []
        moves = [
            (swaps, index, word) for index, (words, _) in gains_by_index.items() for word in words
        ]
        gains = torch.cat([word_gains for _, word_gains in gains_by_index.values()])
        return [
            moves[move_index]
            for move_index in gains.argsort(descending=True, stable=True)[:beam_width].tolist()
        ]

    def search_swaps(space: SearchSpace) -> SearchCoroutine[Swaps]:
        session = space.session
        beam: list[Swaps] = [{}]
        best_swaps, best_score = beam[0], session.clean_score
        while beam and len(beam[0]) < space.max_swaps:
            move_lists = yield from gather_searches(
                [find_best_moves(space, swaps) for swaps in beam]
            )
            moves = {
                frozenset({**swaps, index: word}.items()): (swaps, index, word)
                for move_list in move_lists
                for swaps, index, word in move_list
            }
            unique_moves = list(moves.values())
            texts = (
                next(space.iter_candidate_texts(swaps, index, [word]))
                for swaps, index, word in unique_moves
            )
            scores, is_flipped = yield from session.query_texts(texts)
            beam = []
            for result_index in np.argsort(-scores, kind="stable"):
                swaps, index, word = unique_moves[result_index]
                if len(beam) == beam_width or not (
                    yield from space.find_first_similar(swaps, index, [word])
                ):
                    continue
                beam.append({**swaps, index: word})
                if is_flipped[result_index] and (
                    yield from session.confirm_success(space.build_edits(beam[-1]))
                ):
                    return beam[-1]
                if scores[result_index] > best_score:
                    best_swaps, best_score = beam[-1], scores[result_index]
        return best_swaps

    return search_swaps
