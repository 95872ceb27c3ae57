"""Readers for the corpora with predefined test splits, in their upstream formats.

A row is `(text, label, split)`, followed by the second text for a sentence pair. Test rows come
first, so that an example's `id` is its row index in the test file.
"""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robustpool.data.archives import read_members
from robustpool.errors import UserError

BenchmarkRow = tuple[str, ...]

AG_NEWS_LABELS = {"1": "World", "2": "Sports", "3": "Business", "4": "Sci/Tech"}
ENTAILMENT_LABELS = {name: name for name in ("entailment", "not_entailment")}
GLUE_COLUMNS = {
    "sst2": ["sentence"],
    "rte": ["sentence1", "sentence2"],
    "qnli": ["question", "sentence"],
    "qqp": ["question1", "question2"],
}


def read_ag_news(path: Path) -> Iterator[BenchmarkRow]:
    for text, label, split in _read_zhang_csv(path, AG_NEWS_LABELS):
        # AG News encodes a line break as a backslash.
        yield text.replace("\\", " "), label, split


def read_yelp_polarity(path: Path) -> Iterator[BenchmarkRow]:
    for text, label, split in _read_zhang_csv(path, {"1": "negative", "2": "positive"}):
        yield text.replace("\\n", " ").replace('\\"', '"'), label, split


def read_imdb(path: Path) -> Iterator[BenchmarkRow]:
    reviews = read_members(path, r"(?:^|/)(test|train)/(neg|pos)/(\d+)_\d+\.txt$")
    # Sort by split and review number, so that the first rows contain both classes.
    for match, content in sorted(reviews, key=lambda review: (review[0][1], int(review[0][3]))):
        label = "negative" if match[2] == "neg" else "positive"
        yield content.decode().replace("<br />", " "), label, match[1]


def read_sst2(path: Path) -> Iterator[BenchmarkRow]:
    return _read_glue(path, "sst2", "label", {"0": "negative", "1": "positive"})


def read_rte(path: Path) -> Iterator[BenchmarkRow]:
    return _read_glue(path, "rte", "label", ENTAILMENT_LABELS)


def read_qnli(path: Path) -> Iterator[BenchmarkRow]:
    return _read_glue(path, "qnli", "label", ENTAILMENT_LABELS)


def read_qqp(path: Path) -> Iterator[BenchmarkRow]:
    return _read_glue(path, "qqp", "is_duplicate", {"0": "not_duplicate", "1": "duplicate"})


def read_adv_glue(path: Path, task: str, classes: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    """Yield `(texts, label)` per AdvGLUE example of `task`; `classes` maps indices to labels."""
    ((_, content),) = read_members(path, r"^(?:[^/_]+/)?dev\.json$")
    for row in json.loads(content)[task]:
        yield [row[column] for column in GLUE_COLUMNS[task]], classes[row["label"]]


def _read_zhang_csv(path: Path, label_names: Mapping[str, str]) -> Iterator[BenchmarkRow]:
    for match, content in read_members(path, r"(?:^|/)(test|train)\.csv$"):
        reader = csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""))
        for label, *texts in filter(None, reader):
            if label not in label_names:
                raise _make_format_error(path, match.string, reader.line_num)
            yield " ".join(texts), label_names[label], match[1]


def _read_glue(
    path: Path, task: str, label_column: str, label_names: Mapping[str, str]
) -> Iterator[BenchmarkRow]:
    """Read GLUE's dev file as the unlabelled test file's substitute. Quotes are literal text."""
    for match, content in read_members(path, r"^[^/]+/(dev|train)\.tsv$"):
        header, *lines = (line.rstrip("\r") for line in content.decode("utf-8-sig").split("\n"))
        split, columns = "test" if match[1] == "dev" else "train", header.split("\t")
        for line_number, line in enumerate(lines, start=2):
            if not line:
                continue
            try:
                cells = dict(zip(columns, line.split("\t"), strict=True))
                text, *pair = (cells[column] for column in GLUE_COLUMNS[task])
                yield text, label_names[cells[label_column]], split, *pair
            except (KeyError, ValueError):
                raise _make_format_error(path, match.string, line_number) from None


def _make_format_error(path: Path, member_name: str, line_number: int) -> UserError:
    return UserError(
        f"{path}: line {line_number} of {member_name} is not in the corpus's layout. "
        "Delete the archive to download it again."
    )
