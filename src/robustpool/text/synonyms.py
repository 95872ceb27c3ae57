"""Synonym tables for training defences, by word and by token ID."""

# Importing NLTK takes about one second.
__lazy_modules__ = ["robustpool.text.wordnet"]

from collections.abc import Mapping
from pathlib import Path

from robustpool.errors import UserError
from robustpool.text.edits import match_case
from robustpool.text.neighbours import load_neighbours
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.wordnet import load_wordnet

# Maps a word to its synonyms, nearest first.
Synonyms = Mapping[str, list[str]]


def read_synonyms(
    files: Mapping[str, Path], min_cosine: float, tokenizer: TextTokenizer
) -> Synonyms:
    """Read a synonym table, restricted to alphabetic words and converted to lower case.

    Args:
        files: Lexicon paths by role: `neighbours` if present, otherwise `wordnet`.
        min_cosine: Minimum cosine similarity, if `neighbours` contains word vectors.
        tokenizer: Supplies the words to look up in WordNet.
    """
    if "neighbours" in files:
        raw_synonyms = load_neighbours(files["neighbours"], min_cosine).to_table()
    else:
        # WordNet lists no inflected forms, so look up the tokenizer's vocabulary.
        get_synonyms = load_wordnet(files["wordnet"]).get_synonyms
        raw_synonyms = {
            word: get_synonyms(word) for word in Retokenizer(tokenizer).whole_words.values()
        }
        raw_synonyms |= {
            word: get_synonyms(word)
            for word_synonyms in raw_synonyms.values()
            for word in word_synonyms
            if word not in raw_synonyms
        }
    synonyms: dict[str, dict[str, None]] = {}
    for word, word_synonyms in raw_synonyms.items():
        valid_synonyms = [
            synonym.lower()
            for synonym in word_synonyms
            if synonym.isalpha() and synonym.lower() != word.lower()
        ]
        if word.isalpha() and valid_synonyms:
            synonyms.setdefault(word.lower(), {}).update(dict.fromkeys(valid_synonyms))
    return {word: list(word_synonyms) for word, word_synonyms in synonyms.items()}


def build_token_synonyms(synonyms: Synonyms, tokenizer: TextTokenizer) -> dict[int, list[int]]:
    """Map each whole-word token ID to the IDs of its single-token synonyms, in matching case."""
    words = Retokenizer(tokenizer).whole_words
    token_ids = {word: token_id for token_id, word in words.items()}
    synonym_ids_by_token = {}
    for token_id, word in words.items():
        cased_synonyms = (match_case(word, synonym) for synonym in synonyms.get(word.lower(), ()))
        if synonym_ids := [token_ids[cased] for cased in cased_synonyms if cased in token_ids]:
            synonym_ids_by_token[token_id] = synonym_ids
    if not synonym_ids_by_token:
        raise build_no_synonyms_error()
    return synonym_ids_by_token


def build_no_synonyms_error() -> UserError:
    return UserError(
        "the defence's `synonyms` have no pair of words that the encoder knows: "
        "give a lexicon in its language"
    )
