"""Candidate sources that need no model: lexicon synonyms and random typos."""

import string
from collections.abc import Callable, Sequence

from robustpool.attacks.batching import SearchCoroutine
from robustpool.attacks.search_runner import AttackContext
from robustpool.attacks.substitution.search_space import CandidateSource, SearchSpace
from robustpool.text.edits import match_case
from robustpool.text.neighbours import load_neighbours
from robustpool.text.wordnet import load_wordnet
from robustpool.text.words import find_word_spans


def build_synonym_source(context: AttackContext) -> CandidateSource:
    """Propose single-word synonyms from the `neighbours` file if given, otherwise from WordNet."""
    get_synonyms: Callable[[str], list[str]]
    if "neighbours" in context.files:
        get_synonyms = load_neighbours(context.files["neighbours"], context.settings.word_cosine)
    else:
        get_synonyms = load_wordnet(context.files["wordnet"]).get_synonyms

    def propose_synonyms(space: SearchSpace, index: int) -> SearchCoroutine[Sequence[str]]:
        yield from ()
        word = space.words[index]
        return [
            match_case(word, synonym)
            for synonym in get_synonyms(word)
            if len(find_word_spans(synonym)) == 1
        ]

    return propose_synonyms


def build_typo_source(context: AttackContext) -> CandidateSource:
    """Propose one random transposition, substitution, deletion and insertion of a character."""

    def propose_typos(space: SearchSpace, index: int) -> SearchCoroutine[Sequence[str]]:
        yield from ()
        word = space.words[index]
        if len(word) < 2:
            return []
        rng = context.create_rng("typos", space.text, index)
        swap_index = int(rng.integers(len(word) - 1))
        replace_index, delete_index, insert_index = rng.integers(len(word), size=3).tolist()
        replacement_letter, inserted_letter = (
            string.ascii_letters[letter_index] for letter_index in rng.integers(52, size=2)
        )
        return [
            word[:swap_index] + word[swap_index + 1] + word[swap_index] + word[swap_index + 2 :],
            word[:replace_index] + replacement_letter + word[replace_index + 1 :],
            word[:delete_index] + word[delete_index + 1 :],
            word[:insert_index] + inserted_letter + word[insert_index:],
        ]

    return propose_typos
