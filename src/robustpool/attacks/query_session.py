"""`QuerySession`, which counts, caches and scores the victim queries for one text."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from robustpool.attacks.batching import SearchCoroutine, call_batched
from robustpool.attacks.victim import GradientRequest, GradientResult, Logits, Victim
from robustpool.model.packing import TokenIds
from robustpool.text.edits import Edit, apply_edits

# Limits the total length of the variants that are tokenized and submitted together. This bounds
# memory for models that do not truncate long texts.
MAX_BATCH_CHARACTERS = 4_000_000


class QueryResults(NamedTuple):
    """The results of several queries, with one array element per queried text.

    Attributes:
        scores: Higher is better for the attacker. With `score_type` "margin", 0 is the clean text
            and 1 is the decision boundary. With "probability", it is 1 minus the probability of the
            gold class.
        is_flipped: Whether the text is misclassified by more than the victim's `margin_tolerance`.
            A flip counts as a success only after `QuerySession.confirm_success`.
    """

    scores: NDArray[np.float64]
    is_flipped: NDArray[np.bool_]


class QuerySession:
    """An attacker's access to the victim for one text.

    Methods that return a `SearchCoroutine` must be called with `yield from`, which lets the runner
    batch their model calls with those of other texts. The runner calls `query_clean_text` before it
    passes the session to an attacker.

    Example:
        results = yield from session.query_texts([apply_edits(session.text, edits)])
        if results.is_flipped.any() and (yield from session.confirm_success(edits)):
            return edits

    Attributes:
        victim: The model under attack.
        full_text: The original text.
        text: The prefix of `full_text` that can affect the model input. Attacks edit this; the
            offsets of an `Edit` are valid in both.
        gold: Index of the gold class.
        query_budget: Maximum number of queries; may be infinite.
        query_count: Number of queries so far, including the one for the clean text.
        clean_logits: Logits of the original text, shape `[classes]`.
        clean_score: Score of the original text, on the scale of `QueryResults.scores`.
        adversarial_class: Index of the wrong class after a confirmed success, otherwise None.
        is_saturated: Whether the clean gold probability rounds to 1 in float32.
        is_exhausted: Whether a query was refused because `query_budget` was used up.
        has_zero_gradient: Whether any gradient query returned all zeros.
        has_no_candidates: Set by an attack that found no permitted edit.
    """

    def __init__(self, victim: Victim, full_text: str, gold: int, query_budget: float) -> None:
        self.victim = victim
        self.full_text = full_text
        self.text = victim.retokenizer.trim_text(full_text)
        self.gold = gold
        self.query_budget = query_budget
        self.query_count = 0
        self.adversarial_class: int | None = None
        self.is_exhausted = self.has_zero_gradient = self.has_no_candidates = False
        self._by_chunk = victim.retokenizer.is_chunking_exact(self.text)
        self._batch_size = max(MAX_BATCH_CHARACTERS // (len(self.text) + 1), 1)
        self._logit_cache: dict[bytes, Logits] = {}

    def query_clean_text(self) -> SearchCoroutine[bool]:
        """Make the first query, and return whether the original text is classified correctly.

        Sets `clean_logits`, `clean_score` and `is_saturated`, so it must precede other queries.
        """
        self.query_count += 1
        logits = yield from self._fetch_logits(
            [self.victim.retokenizer.encode_input(self.full_text, by_chunk=False)]
        )
        self.clean_logits: Logits = logits[0]
        self._clean_margin = abs(self._compute_margins(logits)[0]) or 1.0
        self.clean_score = self.score_logits(logits).scores[0]
        self.is_saturated = bool(self._compute_error_probability(logits)[0] == 0)
        return bool(logits.argmax() == self.gold)

    def encode_input(self, text: str) -> TokenIds:
        """Return the model input for `text`, a variant of `self.text`. This is not a query."""
        return self.victim.retokenizer.encode_input(text, by_chunk=self._by_chunk)

    def query_texts(
        self, texts: Iterable[str], query_limit: float | None = None
    ) -> SearchCoroutine[QueryResults]:
        """Score `texts` in order, until the query budget is used up.

        Each text counts as one query. As in TextAttack, that includes a text whose logits are
        cached.

        Args:
            texts: Variants of `self.text`. Consumed lazily, so a generator saves memory.
            query_limit: Stop when `query_count` reaches this value or `query_budget`, whichever is
                lower. If given, `is_exhausted` is not updated.

        Returns:
            Results for the texts that fit in the budget. The arrays can be shorter than `texts`, or
            empty.
        """
        remaining_queries = (
            min(self.query_budget, query_limit or self.query_budget) - self.query_count
        )
        text_iterator = iter(texts)
        allowed_inputs = map(
            self.encode_input,
            text_iterator
            if np.isinf(remaining_queries)
            else islice(text_iterator, int(max(remaining_queries, 0))),
        )
        logit_batches = [(yield from self._fetch_logits([]))]
        while inputs := list(islice(allowed_inputs, self._batch_size)):
            self.query_count += len(inputs)
            logit_batches.append((yield from self._fetch_logits(inputs)))
        self.is_exhausted |= query_limit is None and next(text_iterator, None) is not None
        return self.score_logits(np.concatenate(logit_batches))

    def query_gradient(self, request: GradientRequest) -> SearchCoroutine[GradientResult | None]:
        """Return the gradient for `request` at the cost of one query; None if none remains."""
        if self.query_count >= self.query_budget:
            self.is_exhausted = True
            return None
        self.query_count += 1
        (result,) = yield from call_batched(self.victim.compute_gradients, [request])
        self.has_zero_gradient |= not result.gradient.any()
        return result

    def confirm_success(self, edits: Sequence[Edit]) -> SearchCoroutine[bool]:
        """Return whether `full_text` with `edits` is misclassified, and if so record the success.

        The text is tokenized without the chunk cache and, if `victim.uses_resampling`, scored with
        new random draws. This does not count as a query. A text attack must call it for its outcome
        to be "success", and must then return the same `edits`.
        """
        return self.record_if_flipped((yield from self._query_edited_text(edits))[0])

    def resample_score(self, edits: Sequence[Edit], score: float) -> SearchCoroutine[float]:
        """Return an unbiased score for `edits`, which were selected for their `score`.

        Under random inference the maximum of many scores is biased upwards, so later edits would
        fail to exceed it. If `victim.uses_resampling`, the text is scored with new draws; otherwise
        `score` is returned. This does not count as a query.
        """
        if not self.victim.uses_resampling:
            return score
        return float(self.score_logits((yield from self._query_edited_text(edits))).scores[0])

    def _query_edited_text(self, edits: Sequence[Edit]) -> SearchCoroutine[Logits]:
        input_ids = self.victim.retokenizer.encode_input(
            apply_edits(self.full_text, edits), by_chunk=False
        )
        if self.victim.uses_resampling:
            self._logit_cache.pop(_hash_input(input_ids), None)
        return self._fetch_logits([input_ids])

    def record_if_flipped(self, logits: Logits) -> bool:
        """Return whether `logits`, shape `[classes]`, are a flip; if so set `adversarial_class`.

        For attacks that produce no text. Text attacks use `confirm_success`.
        """
        flipped = bool(self.score_logits(logits[None]).is_flipped[0])
        if flipped:
            self.adversarial_class = int(logits.argmax())
        return flipped

    def score_logits(self, logits: Logits) -> QueryResults:
        """Convert `logits` of shape `[texts, classes]` to scores and flips. This is not a query."""
        relative_margins = self._compute_margins(logits) / self._clean_margin
        scores = (
            1 - relative_margins
            if self.victim.score_type == "margin"
            else self._compute_error_probability(logits)
        )
        return QueryResults(scores, relative_margins < -self.victim.margin_tolerance)

    def _compute_margins(self, logits: Logits) -> NDArray[np.float64]:
        rival_logits = np.delete(logits, self.gold, axis=1).max(axis=1)
        return np.asarray(logits[:, self.gold].astype(np.float64) - rival_logits)

    def _compute_error_probability(self, logits: Logits) -> NDArray[np.float64]:
        """Return 1 - P(gold), in float32 as in the literature: 0 above a margin of about 16.6."""
        return np.asarray(1 - softmax(logits, axis=1)[:, self.gold], np.float64)

    def _fetch_logits(self, inputs: list[TokenIds]) -> SearchCoroutine[Logits]:
        if not inputs:
            return np.empty((0, len(self.clean_logits)), np.float32)
        keys = list(map(_hash_input, inputs))
        uncached_inputs = {
            key: ids for key, ids in zip(keys, inputs, strict=True) if key not in self._logit_cache
        }
        new_logits = yield from call_batched(self.victim.compute_logits, uncached_inputs.values())
        self._logit_cache.update(zip(uncached_inputs, new_logits, strict=True))
        return np.array([self._logit_cache[key] for key in keys])


def _hash_input(input_ids: TokenIds) -> bytes:
    return hashlib.blake2b(input_ids.tobytes(), digest_size=16).digest()
