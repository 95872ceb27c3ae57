"""Nearest-neighbour lookup for words, from word vectors or a precomputed JSON table."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from xopen import xopen

from robustpool.errors import UserError

WORD_BATCH_SIZE = 1024
MAX_TABLE_NEIGHBOURS = 100


class NeighbourLookup:
    """Callable that maps a word to its neighbours, nearest first."""

    def __init__(self, table: dict[str, list[str]]) -> None:
        self._table = table

    def __call__(self, word: str) -> list[str]:
        return self._table.get(word.lower()) or self._table.get(word, [])

    def to_table(self) -> dict[str, list[str]]:
        return self._table


@cache
def load_neighbours(path: Path, min_cosine: float) -> NeighbourLookup:
    """Load a neighbour lookup from a file, which may be compressed.

    Args:
        path: A `{word: [neighbours]}` table if the file name contains `.json`; otherwise word
            vectors as text, with a word and its components on each line.
        min_cosine: Minimum cosine similarity of a neighbour. Ignored for a table, which stores no
            similarities.
    """
    try:
        with _open_text_file(path) as stream:
            if ".json" not in path.name.lower():
                return _VectorNeighbourLookup(stream, min_cosine)
            table = TypeAdapter(dict[str, list[str]]).validate_python(json.load(stream))
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} is neither word vectors as text nor a .json table of neighbours: "
            f"{' '.join(str(error).split())[:200]}"
        ) from None
    return NeighbourLookup(table)


@contextmanager
def _open_text_file(path: Path) -> Iterator[IO[str]]:
    if path.suffix.lower() != ".zip":
        with xopen(path, encoding="utf-8-sig") as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        largest_member = max(archive.infolist(), key=lambda member: member.file_size)
        yield io.TextIOWrapper(archive.open(largest_member), "utf-8-sig")


class _VectorNeighbourLookup(NeighbourLookup):
    def __init__(self, stream: IO[str], min_cosine: float) -> None:
        super().__init__({})
        self._words, vectors = [], []
        for line in stream:
            # Skip the header of the word2vec format: vocabulary size and dimension.
            if len(fields := line.replace("\t", " ").rstrip().split(" ")) > 2:
                self._words.append(fields[0])
                vectors.append(np.array(fields[1:], np.float32))
        self._vectors = np.stack(vectors)
        self._vectors /= np.linalg.norm(self._vectors, axis=1, keepdims=True).clip(min=1e-12)
        self._row_by_word = {word: row for row, word in enumerate(self._words)}
        self._min_cosine = min_cosine

    def __call__(self, word: str) -> list[str]:
        if (word_row := self._row_by_word.get(word.lower(), self._row_by_word.get(word))) is None:
            return []
        if word not in self._table:
            self._table[word] = self._find_nearest(
                word_row, self._vectors @ self._vectors[word_row]
            )
        return self._table[word]

    def to_table(self) -> dict[str, list[str]]:
        neighbours_by_word = {}
        for start in range(0, len(self._words), WORD_BATCH_SIZE):
            batch_cosines = self._vectors[start : start + WORD_BATCH_SIZE] @ self._vectors.T
            for word_row, cosines in enumerate(batch_cosines, start):
                neighbours_by_word[self._words[word_row]] = self._find_nearest(word_row, cosines)[
                    :MAX_TABLE_NEIGHBOURS
                ]
        return neighbours_by_word

    def _find_nearest(self, word_row: int, cosines: NDArray[np.float32]) -> list[str]:
        neighbour_rows = np.flatnonzero(cosines >= self._min_cosine)
        sorted_rows = neighbour_rows[np.argsort(-cosines[neighbour_rows], kind="stable")]
        return [self._words[row] for row in sorted_rows if row != word_row]
