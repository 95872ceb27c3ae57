"""SAFER's perturbation sets, applied directly to token IDs, for words of any token count."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robustpool.text.synonyms import Synonyms, build_no_synonyms_error
from robustpool.text.tokenizer import TextTokenizer

IntArray = NDArray[np.signedinteger[Any]]
TokenTuple = tuple[int, ...]

# Token kinds: not part of a word, the first token of a word, or a subword that continues one.
NON_WORD, WORD_START, WORD_CONTINUATION = 0, 1, 2
# A word's key is the polynomial hash of its token IDs with this odd base, modulo 2**64.
HASH_BASE = 0x5851F42D4C957F2D
# The casings that `match_case` can give to an attack's replacement word.
CASE_FUNCTIONS = (str.lower, str.capitalize, str.upper)


class WordSets(NamedTuple):
    """The perturbation set of each word, as flat arrays that can be stored as tensors.

    Nested lists are concatenated: list `i` is `values[bounds[i]:bounds[i + 1]]`. An entry is one
    spelling of a word, such as the capitalised one, and has the index `spelling_index * word_count
    + word_index`. The field names are tensor keys in saved weights.

    Attributes:
        token_kinds: Per token ID, `NON_WORD`, `WORD_START` or `WORD_CONTINUATION`.
        keys: The hashes of all entries' token IDs, in ascending order.
        entries: The entry index for each of `keys`.
        pieces: The token IDs of all entries, concatenated.
        piece_bounds: The bounds of each entry in `pieces`.
        members: The word indices of all perturbation sets, concatenated.
        member_bounds: The bounds of each word's set in `members`.
        overlaps: Per word, the minimum over its synonyms of the size of the intersection of the two
            sets, divided by the size of the larger set.
        growth: Per entry, the maximum number of tokens that substituting a synonym adds.
        uncovered: Sorted keys that can start a word that has synonyms but, in that spelling, no set
            that covers them.
    """

    token_kinds: IntArray
    keys: IntArray
    entries: IntArray
    pieces: IntArray
    piece_bounds: IntArray
    members: IntArray
    member_bounds: IntArray
    overlaps: NDArray[np.float64]
    growth: IntArray
    uncovered: IntArray

    @classmethod
    def from_synonyms(cls, synonyms: Synonyms, tokenizer: TextTokenizer, max_set_size: int) -> Self:
        """Build perturbation sets of at most `max_set_size` words from the graph of `synonyms`."""
        kinds = _classify_tokens(tokenizer)
        words = sorted({*synonyms, *chain(*synonyms.values())})
        forms = {
            form: _encode_words(words, tokenizer, *form)
            for form in product((" ", ""), CASE_FUNCTIONS)
        }
        sampled_forms = [tokens for (_, case), tokens in forms.items() if case is not str.upper]
        spellings = _select_spellings(words, sampled_forms, kinds)
        index_by_word = {word: index for index, word in enumerate(spellings)}
        synonym_indices = [
            [
                index_by_word[synonym]
                for synonym in synonyms.get(word, ())
                if synonym in index_by_word
            ]
            for word in spellings
        ]
        if not any(synonym_indices):
            raise build_no_synonyms_error()
        sets = _build_perturbation_sets(synonym_indices, max_set_size)
        overlaps = [
            min(
                (
                    len(word_set & sets[other]) / max(len(word_set), len(sets[other]))
                    for other in other_indices
                ),
                default=1,
            )
            for word_set, other_indices in zip(sets, synonym_indices, strict=True)
        ]
        by_spelling = list(zip(*spellings.values(), strict=True))
        growth = [
            max(len(tokens[member]) for member in (word_index, *other_indices))
            - len(tokens[word_index])
            for tokens in by_spelling
            for word_index, other_indices in enumerate(synonym_indices)
        ]
        pieces, bounds = _flatten_with_bounds(chain(*by_spelling))
        keys = _hash_segments(pieces, bounds)
        order = keys.argsort()
        uncovered = [
            ids
            for word, *word_forms in zip(words, *forms.values(), strict=True)
            if word in synonyms
            for ids in word_forms
            if ids
            and (ids not in spellings.get(word, ()) or not {*synonyms[word]} <= spellings.keys())
        ]
        members, member_bounds = _flatten_with_bounds(map(sorted, sets))
        return cls(
            token_kinds=kinds,
            keys=keys[order],
            entries=order,
            pieces=pieces,
            piece_bounds=bounds,
            members=members,
            member_bounds=member_bounds,
            overlaps=np.array(overlaps, float),
            growth=np.array(growth),
            uncovered=_hash_first_words(uncovered, kinds),
        )

    def find_words(self, ids: IntArray) -> tuple[IntArray, IntArray]:
        """Split `ids` into segments, each a word or a single non-word token.

        Returns:
            The segment bounds in `ids`, and each segment's entry index, or -1 if it has none.
        """
        bounds = _find_word_bounds(self.token_kinds[ids])
        keys = _hash_segments(ids, bounds)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return bounds, np.where(self.keys[indices] == keys, self.entries[indices], -1)

    def resample_words(self, ids: IntArray, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
        """Replace each known word in `ids` by a uniform sample from its perturbation set.

        Returns:
            The new token IDs, and for each the index in `ids` of the token that it replaces.
        """
        bounds, entries = self.find_words(ids)
        is_known, old_lengths = entries >= 0, np.diff(bounds)
        word_indices = entries[is_known] % len(self.overlaps)
        member_indices = rng.integers(
            self.member_bounds[word_indices], self.member_bounds[word_indices + 1]
        )
        sampled_entries = entries[is_known] - word_indices + self.members[member_indices]
        new_lengths = old_lengths.copy()
        new_lengths[is_known] = (
            self.piece_bounds[sampled_entries + 1] - self.piece_bounds[sampled_entries]
        )
        segment_offsets = _index_within_segments(new_lengths)
        origins = np.repeat(bounds[:-1], new_lengths) + np.minimum(
            segment_offsets, np.repeat(old_lengths, new_lengths) - 1
        )
        tokens, is_replaced = ids[origins], np.repeat(is_known, new_lengths)
        starts = np.repeat(self.piece_bounds[sampled_entries], new_lengths[is_known])
        tokens[is_replaced] = self.pieces[starts + segment_offsets[is_replaced]]
        return tokens, origins

    def compute_distance_bounds(self, ids: IntArray, max_length: int) -> tuple[float, float]:
        """Bound the total variation distance that synonym substitutions in `ids` can cause.

        The distance is between the sampling distributions of the original and the substituted text.

        Returns:
            The bounds for substituting one word and for substituting all words. A bound is 1 if the
            text could reach `max_length` tokens, or if the sets omit a substitution.
        """
        bounds, entries = self.find_words(ids)
        keys = _hash_segments(ids, bounds)
        if (self.uncovered.searchsorted(keys) < self.uncovered.searchsorted(keys, "right")).any():
            return 1.0, 1.0
        entries = entries[entries >= 0]
        overlaps, growth = self.overlaps[entries % len(self.overlaps)], self.growth[entries]
        one_word_distance = (
            1 - overlaps.min(initial=1) if len(ids) + growth.max(initial=0) < max_length else 1
        )
        all_words_distance = 1 - overlaps.prod() if len(ids) + growth.sum() < max_length else 1
        return float(one_word_distance), float(all_words_distance)


def _classify_tokens(tokenizer: TextTokenizer) -> IntArray:
    backend, prefix_ids = tokenizer.backend, tokenizer.encode("a").ids
    pairs = [[*prefix_ids, token_id] for token_id in range(backend.get_vocab_size())]
    token_texts = [text[len(backend.decode(prefix_ids)) :] for text in backend.decode_batch(pairs)]
    # Some tokenizers start a rare word with a token that contains only the space.
    starts_word = [token_text == " " or token_text.strip().isalnum() for token_text in token_texts]
    kinds = np.select(
        [list(map(str.isalnum, token_texts)), starts_word],
        [WORD_CONTINUATION, WORD_START],
        NON_WORD,
    )
    return kinds.astype(np.int8)


def _encode_words(
    words: list[str], tokenizer: TextTokenizer, prefix: str, apply_case: Callable[[str], str]
) -> list[TokenTuple]:
    texts = [prefix + apply_case(word) for word in words]
    return [
        tuple(encoding.ids)
        for encoding in tokenizer.backend.encode_batch_fast(texts, add_special_tokens=False)
    ]


def _hash_first_words(spellings: list[TokenTuple], kinds: IntArray) -> IntArray:
    """Return the sorted, unique keys of the first segment of each of `spellings`."""
    if not spellings:
        return np.empty(0, np.int64)
    ids, starts = _flatten_with_bounds(spellings)
    bounds = np.union1d(_find_word_bounds(kinds[ids]), starts).astype(np.int64)
    return np.unique(_hash_segments(ids, bounds)[bounds.searchsorted(starts[:-1])])


def _select_spellings(
    words: list[str], all_forms: list[list[TokenTuple]], kinds: IntArray
) -> dict[str, list[TokenTuple]]:
    """Return each word's token IDs in every form that the tokenizer distinguishes.

    A word is included only if its token IDs identify it unambiguously in all of these forms.
    """
    distinct_forms: list[list[TokenTuple]] = []
    for form in all_forms:
        if all(
            2 * len(set(form) & set(earlier_form)) < len(set(form))
            for earlier_form in distinct_forms
        ):
            distinct_forms.append(form)
    use_counts, kind_by_token = Counter(chain(*distinct_forms)), kinds.tolist()

    def is_word(ids: TokenTuple) -> bool:
        is_whole_word = (
            bool(ids)
            and kind_by_token[ids[0]] != NON_WORD
            and all(kind_by_token[token_id] == WORD_CONTINUATION for token_id in ids[1:])
        )
        return is_whole_word and use_counts[ids] == 1

    return {
        word: word_forms
        for word, *word_forms in zip(words, *distinct_forms, strict=True)
        if all(map(is_word, word_forms))
    }


def _build_perturbation_sets(
    synonym_indices: Sequence[Sequence[int]], max_set_size: int
) -> list[set[int]]:
    """Return up to `max_set_size` words per word, by breadth-first search of the synonym graph."""
    adjacency: Mapping[int, dict[int, None]] = {
        word: dict.fromkeys(neighbours) for word, neighbours in enumerate(synonym_indices)
    }
    for word, neighbours in enumerate(synonym_indices):
        for other in neighbours:
            adjacency[other][word] = None
    sets = []
    for word in adjacency:
        queue, seen = [word], {word}
        for current in queue:
            queue += (unseen := [other for other in adjacency[current] if other not in seen])
            seen.update(unseen)
            if len(queue) >= max_set_size:
                break
        sets.append(set(queue[:max_set_size]))
    return sets


def _find_word_bounds(kinds: IntArray) -> IntArray:
    continues_word = (kinds[1:] == WORD_CONTINUATION) & (kinds[:-1] != NON_WORD)
    return np.flatnonzero(np.concatenate([[True], ~continues_word, [True]]))


def _hash_segments(ids: IntArray, bounds: IntArray) -> IntArray:
    powers = np.power(HASH_BASE, _index_within_segments(np.diff(bounds)))
    return np.add.reduceat((ids + 1) * powers, bounds[:-1])


def _index_within_segments(lengths: IntArray) -> IntArray:
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))


def _flatten_with_bounds(lists: Iterable[Sequence[int]]) -> tuple[IntArray, IntArray]:
    parts = list(lists)
    return np.fromiter(chain(*parts), np.int32), np.cumsum([0, *map(len, parts)])
