"""`SearchSpace`, the permitted substitutions in one text, and the builder of word attacks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from robustpool.attacks.batching import SearchCoroutine, call_batched
from robustpool.attacks.query_session import QuerySession
from robustpool.attacks.search_runner import AttackContext, Attacker
from robustpool.attacks.substitution.similarity import (
    SIMILARITY_WINDOW_WORDS,
    SentenceEncoder,
    load_sentence_encoder,
)
from robustpool.errors import UserError
from robustpool.text.edits import Edit, apply_edits
from robustpool.text.retokenizer import build_overlap_matrix
from robustpool.text.stop_words import is_function_word
from robustpool.text.words import find_word_spans

# Maps a word's index in `SearchSpace.words` to its replacement.
Swaps = Mapping[int, str]
# Returns replacements, best first, for the word at an index of the original text.
CandidateSource = Callable[["SearchSpace", int], SearchCoroutine[Sequence[str]]]
# Filters the replacements for the word at an index, given the swaps already made.
Constraint = Callable[["SearchSpace", Swaps, int, list[str]], list[str]]


@dataclass(frozen=True)
class SubstitutionRules:
    """The components of a substitution attack that all of its texts share."""

    context: AttackContext
    candidate_source: CandidateSource
    constraints: Sequence[Constraint]
    is_stop_word: Callable[[str], bool]
    sentence_encoder: SentenceEncoder | None


class SearchSpace:
    """The words of one text that an attack may replace, and their candidate replacements.

    Each word is replaced at most once. Stop words and truncated words are never replaced.

    Attributes:
        session: The query session of the text.
        text: The text under attack, `session.text`.
        spans: The `(start, end)` offsets of each word in `text`.
        words: The original words.
        editable_indices: Indexes into `words` of the words that may be replaced.
        max_swaps: Maximum number of words to replace.
        cache: Per-text storage for candidate sources and constraints.
    """

    def __init__(self, session: QuerySession, rules: SubstitutionRules) -> None:
        self.session = session
        self.text = text = session.text
        self.spans = find_word_spans(text)
        self.words = [text[start:end] for start, end in self.spans]
        self.cache: dict[Any, Any] = {}
        self._rules = rules
        session.has_no_candidates = True
        self._candidates: dict[int, list[str]] = {}

        visible_token_counts = build_overlap_matrix(
            self.spans, session.victim.retokenizer.locate_tokens(text)
        ).sum(axis=1)
        self.editable_indices = [
            index
            for index, word in enumerate(self.words)
            if visible_token_counts[index] and not rules.is_stop_word(word)
        ]
        settings = rules.context.settings
        fractional_limit = Fraction(str(settings.max_share or 1)) * len(
            find_word_spans(session.full_text)
        )
        self.max_swaps = min(settings.max_words or len(self.words), math.ceil(fractional_limit))

    def build_edits(self, swaps: Swaps) -> list[Edit]:
        """Convert `swaps` to edits, sorted by offset."""
        return [Edit(*self.spans[index], word) for index, word in sorted(swaps.items())]

    def get_candidates(self, swaps: Swaps, index: int) -> SearchCoroutine[list[str]]:
        """Return the replacements for word `index` that satisfy all constraints, given `swaps`.

        They are in the lexicographic order of the resulting texts, which breaks ties between
        scores.
        """
        if index not in self._candidates:
            context = self._rules.context
            proposed_words = (yield from self._rules.candidate_source(self, index))[
                : context.settings.candidates
            ]
            valid_words = {
                word
                for word in proposed_words
                if word != self.words[index] and context.is_valid_word(word)
            }
            next_character = self.text[self.spans[index][1] :][:1]
            self._candidates[index] = sorted(
                valid_words, key=lambda word: (word + next_character, word)
            )
        words = self._candidates[index]
        for constraint in self._rules.constraints:
            words = constraint(self, swaps, index, words)
        self.session.has_no_candidates &= not words
        return words

    def restrict_candidates(self, index: int, words: set[str]) -> None:
        """Restrict the cached candidates for word `index` to those in `words`."""
        self._candidates[index] = [word for word in self._candidates[index] if word in words]

    def iter_candidate_texts(self, swaps: Swaps, index: int, words: Sequence[str]) -> Iterator[str]:
        """Yield the text with `swaps` applied and word `index` replaced by each of `words`."""
        before, after = self._split_around_word(swaps, index, 0, len(self.text))
        return (before + word + after for word in words)

    def find_first_similar(
        self, swaps: Swaps, index: int, words: Sequence[str]
    ) -> SearchCoroutine[str | None]:
        """Return the first of `words` that meets the similarity threshold at `index`, or None.

        The first word usually does, so words are embedded in batches of 1, 2, 4, ... Without a
        similarity model, every word qualifies.
        """
        sentence_encoder, min_cosine = (
            self._rules.sentence_encoder,
            self._rules.context.settings.similarity,
        )
        if sentence_encoder is None or not words:
            return next(iter(words), None)
        window_start = max(
            min(index - SIMILARITY_WINDOW_WORDS // 2, len(self.words) - SIMILARITY_WINDOW_WORDS), 0
        )
        window = self.spans[window_start : window_start + SIMILARITY_WINDOW_WORDS]
        before, after = self._split_around_word(swaps, index, window[0][0], window[-1][1])
        # One word has more influence on a shorter window, so scale the permitted distance.
        min_cosine = 1 - (1 - min_cosine) * SIMILARITY_WINDOW_WORDS / len(window)
        (reference_vector,) = yield from call_batched(
            sentence_encoder.embed_texts, [before + self.words[index] + after]
        )
        for power in range(len(words).bit_length()):
            word_batch = words[2**power - 1 : 2 ** (power + 1) - 1]
            vectors = yield from call_batched(
                sentence_encoder.embed_texts, (before + word + after for word in word_batch)
            )
            for word, vector in zip(word_batch, vectors, strict=True):
                if vector @ reference_vector >= min_cosine:
                    return word
        return None

    def _split_around_word(self, swaps: Swaps, index: int, start: int, end: int) -> tuple[str, str]:
        """Return the edited text from `start` up to word `index`, and from that word to `end`."""
        edits = self.build_edits(swaps)

        def edit_slice(slice_start: int, slice_end: int) -> str:
            contained_edits = (
                edit for edit in edits if slice_start <= edit.start and edit.end <= slice_end
            )
            shifted_edits = [
                Edit(edit.start - slice_start, edit.end - slice_start, edit.new)
                for edit in contained_edits
            ]
            return apply_edits(self.text[slice_start:slice_end], shifted_edits)

        return edit_slice(start, self.spans[index][0]), edit_slice(self.spans[index][1], end)


def build_attacker(
    context: AttackContext,
    candidates: CandidateSource,
    constraints: Sequence[Constraint],
    search: Callable[[SearchSpace], SearchCoroutine[Swaps]],
) -> Attacker:
    """Combine the components of a word substitution attack.

    Args:
        context: Supplies the settings, and the optional `similarity` and `stop_words` files.
        candidates: Proposes replacements for a word.
        constraints: Filters applied to the proposals, in order.
        search: Chooses the swaps for one text, and confirms a success with its session.
    """
    model_directory = context.files.get("similarity")
    sentence_encoder = (
        load_sentence_encoder(model_directory, context.device.torch_device.type)
        if model_directory
        else None
    )
    rules = SubstitutionRules(
        context, candidates, constraints, _build_stop_word_predicate(context), sentence_encoder
    )

    def attack_text(session: QuerySession) -> SearchCoroutine[list[Edit]]:
        space = SearchSpace(session, rules)
        return space.build_edits((yield from search(space)))

    return attack_text


def _build_stop_word_predicate(context: AttackContext) -> Callable[[str], bool]:
    words = context.settings.stop_words
    if path := context.files.get("stop_words"):
        try:
            words = path.read_text(encoding="utf-8-sig").replace(",", " ").split()
        except UnicodeDecodeError:
            raise UserError(f"the stop words in {path} are not UTF-8: save them as that") from None
    if words is None:
        return is_function_word
    stop_words = set(map(str.lower, words))
    return lambda word: word.lower() in stop_words
