"""A tokenizer without truncation in which a word's tokens do not depend on its context."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from robustpool.text.whole_text import WholeTextTokenizer

WORD_CACHE_SIZE = 2**17
MAX_CACHED_WORD_LENGTH = 32


@dataclass(frozen=True)
class _Encoding:
    """The subset of the `tokenizers.Encoding` interface that this package uses."""

    text: str
    tokenizer: "WordByWordTokenizer"
    ids: list[int]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def offsets(self) -> list[tuple[int, int]]:
        return [
            (word.start() + max(start - 1, 0), word.start() + max(end - 1, 1))
            for word in re.finditer("[^ ]+", self.text)
            for start, end in self.tokenizer.encode_word(word[0])[1]
        ]


class WordByWordTokenizer(WholeTextTokenizer):
    """Encodes each space-delimited word separately, with a leading space."""

    def __init__(self, encoder_directory: Path, max_length: int | None = None) -> None:
        super().__init__(encoder_directory)
        self._encode_word_cached = lru_cache(WORD_CACHE_SIZE)(self._encode_word_uncached)

    def encode_word(self, word: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the token IDs of `word` and their offsets, which count the leading space."""
        return (
            self._encode_word_cached(word)
            if len(word) <= MAX_CACHED_WORD_LENGTH
            else self._encode_word_uncached(word)
        )

    def encode(self, text: str) -> Any:
        encoded_words = map(self.encode_word, filter(None, text.split(" ")))
        return _Encoding(text, self, list(chain.from_iterable(ids for ids, _ in encoded_words)))

    def _encode_word_uncached(self, word: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoding = super().encode(f" {word}")
        return encoding.ids, encoding.offsets

    def _encode_batch(self, texts: list[str]) -> list[list[int]]:
        return [self.encode(text).ids for text in texts]
