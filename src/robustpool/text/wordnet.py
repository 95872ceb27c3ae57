"""Synonym and antonym lookup in a zipped WordNet database."""

import warnings
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader import WordNetCorpusReader
from nltk.data import ZipFilePathPointer

from robustpool.errors import UserError


class _EnglishOnlyReader(WordNetCorpusReader):  # type: ignore[misc]
    def map_wn(self, version: str = "wordnet") -> None:
        """Do nothing: NLTK would load its own WordNet copy, needed only for other languages."""


class WordNet:
    def __init__(self, archive: Path) -> None:
        archive = archive.resolve()
        # NLTK opens only files under the directories in `nltk.data.path`.
        nltk.data.path.append(str(archive.parent))
        try:
            with warnings.catch_warnings(action="ignore"):
                reader = _EnglishOnlyReader(ZipFilePathPointer(str(archive), "wordnet/"), None)
        except (OSError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{archive} is damaged ({error}). Delete it to download it again."
            ) from None
        self._get_senses = cache(reader.synsets)
        self._get_antonym_senses = cache(self._find_antonym_senses)

    def get_synonyms(self, word: str) -> list[str]:
        """Return single-word lemmas of any part of speech, most frequent sense first."""
        lemmas = (lemma for sense in self._get_senses(word) for lemma in sense.lemma_names())
        return [lemma for lemma in dict.fromkeys(lemmas) if "_" not in lemma and lemma != word]

    def are_antonyms(self, word: str, other: str) -> bool:
        """Return whether `word` and `other` are antonyms, in any inflection.

        Indirect antonyms count: "superb" is similar to "good", so it is an antonym of "bad".
        """
        senses = set(self._get_senses(other))
        if not senses.isdisjoint(self._get_senses(word)):
            return False
        return not senses.isdisjoint(self._get_antonym_senses(word))

    def _find_antonym_senses(self, word: str) -> set[Any]:
        head_senses = [
            head
            for sense in self._get_senses(word)
            for head in (sense.similar_tos() if sense.pos() == "s" else [sense])
        ]
        direct_antonyms = [
            antonym.synset()
            for head in head_senses
            for lemma in head.lemmas()
            for antonym in lemma.antonyms()
        ]
        return {related for sense in direct_antonyms for related in (sense, *sense.similar_tos())}


load_wordnet = cache(WordNet)
