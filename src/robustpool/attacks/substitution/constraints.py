"""Constraints that filter candidate replacements.

`SearchSpace` itself enforces the limit on swapped words and the sentence similarity threshold.
"""

from collections.abc import Callable
from operator import ne

from robustpool.attacks.search_runner import AttackContext
from robustpool.attacks.substitution.search_space import Constraint, SearchSpace, Swaps
from robustpool.text.tagging import TAGGER_CONTEXT_WORDS, coarsen_tag, tag_word_in_context
from robustpool.text.wordnet import WordNet, load_wordnet


def build_word_constraints(context: AttackContext) -> list[Constraint]:
    """Return the antonym and part-of-speech constraints that the attack's settings enable."""
    settings, constraints = context.settings, []
    if not settings.allow_antonyms:
        constraints.append(build_antonym_constraint(load_wordnet(context.files["wordnet"])))
    if settings.strict or settings.part_of_speech:
        constraints.append(build_tag_constraint(str if settings.strict else coarsen_tag))
    return constraints


def build_antonym_constraint(wordnet: WordNet) -> Constraint:
    def filter_candidates(
        space: SearchSpace, swaps: Swaps, index: int, words: list[str]
    ) -> list[str]:
        return [word for word in words if not wordnet.are_antonyms(space.words[index], word)]

    return filter_candidates


def build_tag_constraint(coarsen: Callable[[str], str]) -> Constraint:
    """Require a replacement to have the original word's part-of-speech tag after `coarsen`.

    Words are tagged in the original context, ignoring other swaps, so each tag is computed once.
    """

    def filter_candidates(
        space: SearchSpace, swaps: Swaps, index: int, words: list[str]
    ) -> list[str]:
        before = space.words[max(index - TAGGER_CONTEXT_WORDS, 0) : index]
        after = space.words[index + 1 : index + 1 + TAGGER_CONTEXT_WORDS]
        tags = space.cache.setdefault(("tags", index), {})
        for word in {space.words[index], *words} - tags.keys():
            tags[word] = coarsen(tag_word_in_context(before, word, after))
        return [word for word in words if tags[word] == tags[space.words[index]]]

    return filter_candidates


def build_character_constraints(context: AttackContext) -> list[Constraint]:
    """Return a constraint that limits the total edit distance to `settings.max_distance`."""

    def compute_distance(word: str, typo: str) -> int:
        """Return the Levenshtein distance of one typo: 2 for a transposition, otherwise 1."""
        return sum(map(ne, word, typo)) if len(word) == len(typo) else 1

    def filter_candidates(
        space: SearchSpace, swaps: Swaps, index: int, words: list[str]
    ) -> list[str]:
        used_distance = sum(
            compute_distance(space.words[swap_index], typo) for swap_index, typo in swaps.items()
        )
        remaining_distance = context.settings.max_distance - used_distance
        return [
            typo
            for typo in words
            if compute_distance(space.words[index], typo) <= remaining_distance
        ]

    return [filter_candidates]
