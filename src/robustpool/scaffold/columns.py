"""Heuristics that guess which columns of a table contain the text and the label or score."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from robustpool.data.labels import make_label_key
from robustpool.data.reading.rows import ColumnSelection, TableRow, make_column_key
from robustpool.data.reading.streams import OpenedFile
from robustpool.data.reading.tables import InputTable
from robustpool.data.scores import parse_score
from robustpool.errors import UserError
from robustpool.settings.user_data import FileFormat

SAMPLE_ROW_COUNT = 20_000
MAX_CLASS_COUNT = 100
# Column names, in order of preference.
LABEL_NAMES = ("label", "class", "spam/ham", "is spam", "spam", "target", "category", "sentiment")
TEXT_NAMES = ("text", "body", "message", "content", "comment", "comment text", "review", "post")
PROMPT_NAMES = ("prompt", "prompt id", "essay set", "task")
SCORE_NAMES = ("score", "grade", "mark", "domain1 score")
TITLE_NAMES = ("subject", "title")
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
)
# Suggested only as comments in the config: the user decides whether they determine the folds.
OPTIONAL_NAMES = {
    "group": ("sender", "from", "author", "user", "user id", "thread", "thread id"),
    "split": ("split", "set", "subset"),
    "time": ("time", "date", "timestamp", "created at", "sent", "received"),
}


@dataclass(frozen=True)
class _ColumnProfile:
    name: int | str
    value_counts: Counter[str]
    mean_text_length: float
    nonempty_fraction: float

    @property
    def key(self) -> str:
        return make_column_key(self.name)

    @property
    def is_score_candidate(self) -> bool:
        numeric_counts = [count for value, count in self.value_counts.items() if parse_score(value)]
        return len(numeric_counts) > 2 and sum(numeric_counts) > 0.8 * self.value_counts.total()

    @property
    def is_label_candidate(self) -> bool:
        has_few_values = (
            2 <= len(self.value_counts) <= min(MAX_CLASS_COUNT, self.value_counts.total() / 2)
        )
        return has_few_values and self.nonempty_fraction > 0.5


def guess_columns(
    file: OpenedFile, file_format: FileFormat, *, is_label_optional: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Guess the column settings from a table's first `SAMPLE_ROW_COUNT` rows.

    Args:
        file: The table.
        file_format: Format options that the user set.
        is_label_optional: Accept a table without a label column. With several files, the file names
            can be the classes.

    Returns:
        Two dicts of `data` settings: those to apply, and those to suggest in comments.
    """
    table = InputTable.from_file(file, ColumnSelection([], 0), file_format)
    rows = [row for row in islice(table.rows, SAMPLE_ROW_COUNT) if any(map(str.strip, row.cells))]
    header = table.header or _detect_header(rows)
    rows = [row for row in rows if not header or row.line > header.line]
    if not rows:
        raise UserError(f"{file.name} has no rows: correct the path")
    names: Sequence[int | str] = header.cells if header else range(_estimate_column_count(rows))
    columns = [_profile_column(name, index, rows) for index, name in enumerate(names) if name != ""]
    column_by_key = {column.key: column for column in columns}

    def find_first_column(keys: Sequence[str]) -> list[int | str]:
        return [column_by_key[key].name for key in keys if key in column_by_key][:1]

    suggested_settings = {
        role: matches[0]
        for role, keys in OPTIONAL_NAMES.items()
        if (matches := find_first_column(keys))
    }
    candidates = [column for column in columns if column.name not in suggested_settings.values()]
    pair_keys = next((keys for keys in PAIR_NAMES if set(keys) <= set(column_by_key)), ())
    longest_text_column = max(
        candidates or columns,
        key=lambda column: (not column.is_label_candidate, column.mean_text_length),
    )
    text_columns = (
        find_first_column(pair_keys[:1])
        or find_first_column(TEXT_NAMES)
        or [longest_text_column.name]
    )
    if not pair_keys and make_column_key(text_columns[0]) != "text":
        text_columns = [
            *(title for title in find_first_column(TITLE_NAMES) if title != text_columns[0]),
            *text_columns,
        ]
    column_settings = {"text": text_columns if len(text_columns) > 1 else text_columns[0]}
    if pair_keys:
        column_settings["pair"] = find_first_column(pair_keys[1:])[0]

    label_candidates = [
        column
        for column in candidates
        if column.is_label_candidate and column.name not in text_columns
    ]
    named_labels = [
        column for key in LABEL_NAMES for column in label_candidates if key in column.key
    ]
    # Accept these names regardless of values: the sample of a sorted file may have one class.
    exact_label_names = [
        name for name in find_first_column(LABEL_NAMES[:2]) if name not in text_columns
    ]
    score_columns = [
        column_by_key[key]
        for key in SCORE_NAMES
        if key in column_by_key and column_by_key[key].is_score_candidate
    ]
    prompt_columns = [column for column in label_candidates if column.key in PROMPT_NAMES]
    # If there is a binary column, a "score" column is more likely a vote count than the target.
    binary_columns = [
        column
        for column in label_candidates
        if len(column.value_counts) == 2 and column not in prompt_columns
    ]
    if score_columns and not (exact_label_names or named_labels or binary_columns):
        prompt_setting = {"prompt": prompt_columns[0].name} if prompt_columns else {}
        column_settings["score"] = score_columns[0].name
        return column_settings | prompt_setting, suggested_settings
    if not (exact_label_names or named_labels or label_candidates):
        if is_label_optional:
            return column_settings, suggested_settings
        raise UserError(
            f"no column of {file.name} looks like classes. Add one named label; it has "
            f"{', '.join(repr(column.name) for column in columns[:30])}"
        )
    labels_by_class_count = sorted(label_candidates, key=lambda column: len(column.value_counts))
    ranked_names = [column.name for column in named_labels + labels_by_class_count]
    return column_settings | {"label": (exact_label_names or ranked_names)[0]}, suggested_settings


def _estimate_column_count(rows: Sequence[TableRow]) -> int:
    widths = sorted(len(row.cells) for row in rows)
    return widths[len(widths) // 10]


def _detect_header(rows: Sequence[TableRow]) -> TableRow | None:
    """Find an early row of names, none of which recurs as a value in its column."""
    known_names = {*LABEL_NAMES, *TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair)}
    for row in rows[:20]:
        names = {index: cell for index, cell in enumerate(row.cells) if cell.strip()}
        if _estimate_column_count(rows) == 1 and make_column_key(row.cells[0]) in known_names:
            return row
        if len(names) < 2 or len(row.cells) < _estimate_column_count(rows):
            continue
        later_rows = [
            later_row
            for later_row in rows
            if later_row.line > row.line and later_row.cells != row.cells
        ]
        if any(
            make_label_key(later_row.cells[index]) == make_label_key(name)
            for later_row in later_rows
            for index, name in names.items()
            if index < len(later_row.cells)
        ):
            return None
        # A title that contains a separator also has several cells, so look for a later header.
        header_candidates = [
            later_row
            for later_row in later_rows[:10]
            if sum(make_column_key(cell) in known_names for cell in later_row.cells) > 1
        ]
        return (
            row
            if known_names & set(map(make_column_key, names.values())) or not header_candidates
            else header_candidates[0]
        )
    return None


def _profile_column(name: int | str, index: int, rows: Sequence[TableRow]) -> _ColumnProfile:
    cells = [row.cells[index] for row in rows if index < len(row.cells)]
    value_counts = Counter(make_label_key(cell[:200]) for cell in cells if cell.strip())
    character_count = sum(
        len(re.findall(r"[^\W\d]", cell[:500])) + cell.count(" ") for cell in cells[:500]
    )
    return _ColumnProfile(
        name, value_counts, character_count / len(rows), value_counts.total() / len(rows)
    )
