"""Readers for the spam corpora in their upstream formats. Each yields `(text, label)` rows."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from robustpool.data.archives import read_members
from robustpool.errors import UserError

SpamRow = tuple[str, str]

# These corpora mix encodings, and Latin-1 decodes every byte.
ENCODING = "latin-1"


def read_sms_spam(path: Path) -> Iterator[SpamRow]:
    with path.open(encoding=ENCODING, newline="") as stream:
        reader = csv.reader(stream)
        for cells in reader:
            if not any(cells) or (reader.line_num == 1 and cells[1:2] == ["v2"]):
                continue
            label, text_parts = cells[0].strip().lower(), cells[1:]
            if label not in ("ham", "spam"):
                raise UserError(
                    f"{path}, line {reader.line_num}: expected ham or spam, then a comma and the "
                    f"message, but found {label[:40]!r}. Delete the file to download it again."
                )
            # Broken quoting splits 50 messages into extra columns at their commas.
            while text_parts and not text_parts[-1]:
                text_parts.pop()
            yield ",".join(text_parts), label


def read_enron_spam(path: Path) -> Iterator[SpamRow]:
    for match, text in _read_messages(path, r"(?:^|/)(ham|spam)/[^/.][^/]*\.txt$"):
        yield text, match[1]


def read_lingspam(path: Path) -> Iterator[SpamRow]:
    # The other three directories contain the same messages, lemmatised or without stop words.
    for match, text in _read_messages(path, r"(?:^|/)bare/part\d+/([^/.][^/]*)\.txt$"):
        yield text, "spam" if match[1].startswith("spmsg") else "ham"


def _read_messages(path: Path, pattern: str) -> Iterator[tuple[re.Match[str], str]]:
    for match, content in read_members(path, pattern):
        yield match, content.decode(ENCODING).removeprefix("Subject:")
