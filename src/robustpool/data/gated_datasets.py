"""Readers for Implicit Hate and ASAP-AES, which users download manually, zipped or extracted."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from robustpool.data.archives import read_members
from robustpool.errors import UserError

HATE_CLASSES = (
    "incitement",
    "inferiority",
    "irony",
    "stereotypical",
    "threatening",
    "white_grievance",
)


def read_implicit_hate(path: Path) -> Iterator[dict[str, str]]:
    """Yield the stage 2 posts, except the 80 posts of class `other`."""
    text = _read_content(path, r"stg2_posts\.tsv").decode("utf-8-sig", "replace")
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter="\t")
    for row in reader:
        if (label := row.get("implicit_class")) in HATE_CLASSES and "post" in row:
            yield {"text": row["post"], "label": str(label)}
        elif label != "other":
            raise _make_format_error(path, reader.line_num, "a post and its implicit_class")


def read_asap_aes(path: Path) -> Iterator[dict[str, str]]:
    """Yield one essay per line, without a CSV parser.

    Essay 10534 has an unclosed quote, so a CSV parser would merge it with the next two essays and
    assign it one of their scores.
    """
    # The file contains bytes that are invalid in every encoding.
    text = _read_content(path, r"training_set_rel3\.tsv").decode("cp1252", "ignore")
    header, *lines = (line.rstrip("\r").split("\t") for line in text.split("\n"))
    for line_number, cells in enumerate(lines, start=2):
        if not any(cells):
            continue
        row = dict(zip(header, cells, strict=False))
        try:
            essay, score, prompt = row["essay"], int(row["domain1_score"]), int(row["essay_set"])
        except (KeyError, ValueError):
            raise _make_format_error(
                path, line_number, "essay_set, essay and domain1_score"
            ) from None
        if essay.startswith('"'):
            essay = essay[1:].removesuffix('"').replace('""', '"')
        yield {"text": essay, "label": str(score), "prompt": str(prompt)}


def _read_content(path: Path, name_pattern: str) -> bytes:
    if path.suffix != ".zip":
        return path.read_bytes()
    return read_members(path, rf"(?:^|/)(?!\.)[^/]*{name_pattern}$")[0][1]


def _make_format_error(path: Path, line_number: int, expected: str) -> UserError:
    return UserError(
        f"{path}, line {line_number}: expected {expected} between tabs. "
        "Use the corpus's file as it comes"
    )
