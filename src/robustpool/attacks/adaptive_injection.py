"""White-box word injection, which optimises both the words and their positions.

Gradients shortlist candidate words, and queries select among them. The same search learns a
universal word list on many training texts and refines it on one test text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robustpool.attacks.batching import SearchCoroutine, gather_searches, run_searches
from robustpool.attacks.injection import InjectionTarget
from robustpool.attacks.query_session import QueryResults, QuerySession
from robustpool.attacks.search_runner import AttackContext, Attacker, sample_rows
from robustpool.attacks.victim import GradientRequest
from robustpool.errors import UserError
from robustpool.progress import log
from robustpool.text.edits import Edit, apply_edits, compute_edited_spans
from robustpool.text.insertion import build_insertion_edits
from robustpool.text.retokenizer import build_overlap_matrix

# Candidate words per slot. A slot holds one injected word.
SHORTLIST_SIZE = 32
PROPOSALS_PER_ROUND = 16
# Every this many rounds, the search varies the positions instead of the words.
POSITION_SEARCH_INTERVAL = 3
# The search stops after this many consecutive rounds without a higher score.
MAX_STALLED_ROUNDS = 10
# Number of positions chosen by the gradient, in addition to the fixed ones.
SALIENT_POSITION_COUNT = 4
# Scores are clipped to this value (the decision boundary is 1), so a universal list gains nothing
# by moving one text further past the boundary.
MAX_SCORE = 1.5
QUERIES_PER_TRAINING_TEXT = 150
TRAINING_TEXT_COUNT_RANGE = (4, 128)


@dataclass(frozen=True)
class InjectionPlan:
    """The words to inject and their positions, one of each per slot.

    Attributes:
        word_indices: Indices into the attack's vocabulary.
        positions: Relative positions, from 0 (the start of the text) to 1 (the last insertion
            offset that survives truncation).
    """

    word_indices: tuple[int, ...]
    positions: tuple[float, ...]

    def truncate_words(self, count: int) -> "InjectionPlan":
        return InjectionPlan(self.word_indices[:count], self.positions[:count])


class _AttackedMessage:
    """One text under attack, with its query session and its insertion offsets."""

    def __init__(self, session: QuerySession, vocabulary: Sequence[str], word_budget: int) -> None:
        self.session = session
        self._vocabulary = vocabulary
        target = InjectionTarget(session.text, session.victim.retokenizer.tokenizer)
        kept_token_count = max(target.template.max_text_tokens - word_budget, 0)
        self._insertion_offsets = target.text_start + target.find_insertion_offsets(
            kept_token_count
        )

    def build_edits(self, plan: InjectionPlan) -> list[Edit]:
        offsets = [
            int(self._insertion_offsets[round(position * (len(self._insertion_offsets) - 1))])
            for position in plan.positions
        ]
        words = [self._vocabulary[word_index] for word_index in plan.word_indices]
        return build_insertion_edits(self.session.text, offsets, words)

    def score_plans(self, plans: Sequence[InjectionPlan]) -> SearchCoroutine[QueryResults]:
        return self.session.query_texts(
            apply_edits(self.session.text, self.build_edits(plan)) for plan in plans
        )

    def find_salient_positions(self) -> SearchCoroutine[list[float]]:
        """Return the positions just before the words with the largest gradient norm.

        An insertion there can separate an influential word from its context.
        """
        session, retokenizer = self.session, self.session.victim.retokenizer
        input_ids = retokenizer.encode_input(session.text, by_chunk=False)
        if (
            result := (yield from session.query_gradient(GradientRequest(input_ids, session.gold)))
        ) is None:
            return []
        spans = retokenizer.locate_tokens(session.text)
        ranked_tokens = result.gradient.norm(dim=1).argsort(descending=True, stable=True).numpy()
        starts = spans[ranked_tokens[spans[ranked_tokens, 1] > 0], 0]
        indices = (np.searchsorted(self._insertion_offsets, starts, side="right") - 1).clip(min=0)
        last_index = max(len(self._insertion_offsets) - 1, 1)
        return [index / last_index for index in dict.fromkeys(indices)][:SALIENT_POSITION_COUNT]

    def query_slot_gradients(self, plan: InjectionPlan) -> SearchCoroutine[Tensor | None]:
        """Return the gradient per slot, shape `[slots, dim]`, scaled to a total L1 norm of 1."""
        session, edits = self.session, self.build_edits(plan)
        text = apply_edits(session.text, edits)
        input_ids = session.victim.retokenizer.encode_input(text, by_chunk=False)
        if (
            result := (yield from session.query_gradient(GradientRequest(input_ids, session.gold)))
        ) is None:
            return None
        # Exclude the separating spaces, which some tokenizers assign to the next word.
        spans = [
            (start + (text[start] == " "), end - (text[end - 1] == " "))
            for start, end in compute_edited_spans(edits)
        ]
        overlap_matrix = build_overlap_matrix(spans, session.victim.retokenizer.locate_tokens(text))
        gradients = torch.from_numpy(overlap_matrix @ result.gradient.numpy())
        return gradients / (gradients.abs().sum() or 1)


class _Injector:
    def __init__(self, context: AttackContext) -> None:
        self.context = context
        self.budget: int = context.settings.budget
        words = context.victim.retokenizer.whole_words
        token_ids = [token_id for token_id, word in words.items() if context.is_valid_word(word)]
        if not token_ids:
            raise UserError("adaptive injection needs a tokenizer that knows whole words")
        self.vocabulary = [words[token_id] for token_id in token_ids]
        self.embeddings = context.victim.embeddings[token_ids]
        self.placements = _build_placements(context.settings.position, self.budget)
        # The word nearest to the mean embedding is a neutral start for the first gradient.
        filler_index = int((self.embeddings - self.embeddings.mean(dim=0)).norm(dim=1).argmin())
        self.initial_plan = InjectionPlan((filler_index,) * self.budget, self.placements[0])
        self.get_universal_plan = cache(self._learn_universal_plan)
        # Gold classes for which a zero gradient occurred while learning the universal list.
        self._zero_gradient_classes: set[int] = set()

    def attack_text(self, session: QuerySession) -> SearchCoroutine[list[Edit]]:
        message = _AttackedMessage(session, self.vocabulary, self.budget)
        plan = self.get_universal_plan(session.gold)
        session.has_zero_gradient = session.gold in self._zero_gradient_classes
        if (yield from message.score_plans([plan])).is_flipped.any():
            yield from session.confirm_success(message.build_edits(plan))
        if self.context.settings.mode == "universal":
            return message.build_edits(plan)
        if session.adversarial_class is None:
            is_position_free = self.context.settings.position in ("single", "any")
            salient_placements = (
                [
                    (position,) * self.budget
                    for position in (yield from message.find_salient_positions())
                ]
                if is_position_free
                else []
            )
            plan = yield from self._optimize_plan(
                [message], plan, salient_placements, stop_at_flip=True
            )
        if session.adversarial_class is not None:
            plan = yield from self._shorten_plan(message, plan)
        return message.build_edits(plan)

    def _learn_universal_plan(self, gold: int) -> InjectionPlan:
        context, query_budget = self.context, self.context.settings.learning_queries
        text_count = int(
            np.clip(query_budget // QUERIES_PER_TRAINING_TEXT, *TRAINING_TEXT_COUNT_RANGE)
        )
        rows = sample_rows(
            context.train_rows[context.train_rows["gold"] == gold],
            text_count,
            "random",
            context.seed,
        )

        def search_plan() -> SearchCoroutine[InjectionPlan]:
            sessions = [
                QuerySession(context.victim, text, gold, query_budget // text_count)
                for text in rows["text"]
            ]
            correct_flags = yield from gather_searches(
                [session.query_clean_text() for session in sessions]
            )
            messages = [
                _AttackedMessage(session, self.vocabulary, self.budget)
                for session, is_correct in zip(sessions, correct_flags, strict=True)
                if is_correct
            ]
            if not messages:
                return self.initial_plan
            plan = yield from self._optimize_plan(
                messages, self.initial_plan, [], stop_at_flip=False
            )
            if any(session.has_zero_gradient for session in sessions):
                self._zero_gradient_classes.add(gold)
            log.info(
                "universal words: %s",
                " ".join(self.vocabulary[word_index] for word_index in plan.word_indices),
            )
            return plan

        return next(run_searches([search_plan()], 1))

    def _optimize_plan(
        self,
        messages: list[_AttackedMessage],
        plan: InjectionPlan,
        extra_placements: list[tuple[float, ...]],
        *,
        stop_at_flip: bool,
    ) -> SearchCoroutine[InjectionPlan]:
        first_message = messages[0]
        rng = self.context.create_rng("injection", first_message.session.text)
        best_score, round_count, stalled_rounds = -np.inf, 0, 0
        while stalled_rounds < MAX_STALLED_ROUNDS:
            if round_count % POSITION_SEARCH_INTERVAL == 0:
                plans = [
                    replace(plan, positions=positions)
                    for positions in (*self.placements, *extra_placements)
                ]
            else:
                gradients = yield from gather_searches(
                    [message.query_slot_gradients(plan) for message in messages]
                )
                valid_gradients = [gradient for gradient in gradients if gradient is not None]
                if not valid_gradients:
                    break
                gains = torch.stack(valid_gradients).sum(dim=0) @ self.embeddings.T
                plans = list(_propose_plans(plan, gains, rng, is_first_round=round_count == 1))
            results = yield from gather_searches(
                [message.score_plans(plans) for message in messages]
            )
            mean_scores = np.mean([scores.clip(max=MAX_SCORE) for scores, _ in results], axis=0)
            if not len(mean_scores):
                break
            best_index = int(mean_scores.argmax())
            round_count += 1
            stalled_rounds += 1
            if mean_scores[best_index] > best_score:
                plan, best_score, stalled_rounds = plans[best_index], mean_scores[best_index], 0
            if stop_at_flip and results[0].is_flipped[best_index]:
                edits = first_message.build_edits(plans[best_index])
                if (yield from first_message.session.confirm_success(edits)):
                    return plans[best_index]
            elif best_score >= MAX_SCORE:
                break
        return plan

    def _shorten_plan(
        self, message: _AttackedMessage, plan: InjectionPlan
    ) -> SearchCoroutine[InjectionPlan]:
        """Return the shortest successful prefix of `plan` with 1, 2, 4, ... words, or `plan`."""
        for power in range((self.budget - 1).bit_length()):
            shorter_plan = plan.truncate_words(2**power)
            is_flipped = (yield from message.score_plans([shorter_plan])).is_flipped.any()
            if is_flipped and (
                yield from message.session.confirm_success(message.build_edits(shorter_plan))
            ):
                return shorter_plan
        return plan


def build_adaptive_injection(context: AttackContext) -> Attacker:
    """Build the attacker. The universal list of a gold class is learned on first use."""
    return _Injector(context).attack_text


def _build_placements(position: str, word_budget: int) -> list[tuple[float, ...]]:
    """Return the candidate `InjectionPlan.positions` for the `position` setting."""
    start, end, *interior = ((fraction,) * word_budget for fraction in (0, 1, 0.5, 0.25, 0.75))
    scattered = tuple((slot + 0.5) / word_budget for slot in range(word_budget))
    both_ends = tuple(float(2 * slot >= word_budget) for slot in range(word_budget))
    return {
        "start": [start],
        "end": [end],
        "scattered": [scattered],
        "single": [start, end, *interior],
        "any": [start, end, *interior, scattered, both_ends],
    }[position]


def _propose_plans(
    plan: InjectionPlan, gains: Tensor, rng: np.random.Generator, *, is_first_round: bool
) -> Iterator[InjectionPlan]:
    """Yield variants of `plan` with other words, chosen by `gains`, shape `[slots, vocabulary]`.

    If `is_first_round`, each variant repeats one word in all slots, which measures that word's
    actual effect. Otherwise each variant resamples a subset of the slots from their shortlists.
    """
    slot_count, shortlist_size = len(plan.word_indices), min(SHORTLIST_SIZE, gains.shape[1])
    if is_first_round:
        for word_index in gains.sum(dim=0).topk(shortlist_size).indices.tolist():
            yield replace(plan, word_indices=(word_index,) * slot_count)
        return
    shortlists = gains.topk(shortlist_size, dim=1).indices.numpy()
    for proposal_index in range(PROPOSALS_PER_ROUND):
        word_indices = np.array(plan.word_indices)
        change_count = max(slot_count >> (proposal_index % slot_count.bit_length()), 1)
        chosen_slots = rng.choice(slot_count, change_count, replace=False)
        # Squaring the uniform sample favours the top of a shortlist.
        ranks = (shortlist_size * rng.random(len(chosen_slots)) ** 2).astype(int)
        word_indices[chosen_slots] = shortlists[chosen_slots, ranks]
        yield replace(plan, word_indices=tuple(word_indices.tolist()))
