"""Row types shared by all readers, and lookup of the selected columns in a table's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robustpool.errors import UserError

# Number of leading rows to search for the header, which a title or notes may precede.
HEAD_ROW_COUNT = 200
MAX_LISTED_COLUMNS = 30


class TableRow(NamedTuple):
    line: int
    cells: list[str]
    # The source lines of a CSV or TSV row.
    raw_lines: Sequence[str] = ()


class InputRecord(NamedTuple):
    """The selected cells of a row or message. A dropped one has no `cells`; `note` says why."""

    file: str
    line: int
    cells: list[str] | None
    note: str = ""


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read from a table or message.

    Attributes:
        columns: Either all names or all zero-based indices.
        text_column_count: Number of leading elements of `columns` that contain text.
        label_index: Index of the label column within `columns`, if there is one.
    """

    columns: Sequence[int | str]
    text_column_count: int
    label_index: int | None = None

    @property
    def is_positional(self) -> bool:
        return any(isinstance(column, int) for column in self.columns)


@dataclass(frozen=True)
class ColumnLayout:
    """The location of the selected columns in one file.

    Attributes:
        header: The header row; None if the columns are positional and the format stores none.
        column_indices: Index in the file of each selected column.
        column_count: Expected number of cells per row.
    """

    header: TableRow | None
    column_indices: list[int]
    column_count: int


def make_column_key(name: object) -> str:
    """Return a comparison key that ignores case, spacing, underscores and enclosing quotes."""
    return re.sub(r"[\s_]+", " ", str(name).casefold()).strip(' "\ufeff')


def find_layout(
    file_name: str,
    head_rows: Sequence[TableRow],
    selection: ColumnSelection,
    header: TableRow | None = None,
) -> ColumnLayout:
    """Locate the selected columns in a table.

    Args:
        file_name: Used in error messages.
        head_rows: The table's first non-empty rows.
        selection: The columns to locate.
        header: The header, if the file format stores one.
    """
    if header is None and selection.is_positional:
        column_indices = list(map(int, selection.columns))
        widths = sorted(len(row.cells) for row in head_rows if len(row.cells) > max(column_indices))
        if not widths:
            max_width = max((len(row.cells) for row in head_rows), default=0)
            raise UserError(
                f"{file_name} has {max_width} columns, counted from 0, "
                f"so none is {max(column_indices)}"
            )
        # Use the 10th percentile: unquoted separators widen rows, and a title may be narrower.
        return ColumnLayout(None, column_indices, widths[len(widths) // 10])
    header = header or guess_header(head_rows, selection.columns)
    column_indices = [
        find_column_index(file_name, column, header.cells) for column in selection.columns
    ]
    return ColumnLayout(header, column_indices, len(header.cells))


def guess_header(head_rows: Sequence[TableRow], columns: Sequence[int | str]) -> TableRow:
    """Return the first row that names the most `columns`, preferring a row of typical width."""
    column_keys = set(map(make_column_key, columns))
    nonempty_counts = [sum(bool(cell.strip()) for cell in row.cells) for row in head_rows]
    median_count = sorted(nonempty_counts)[len(head_rows) // 2] if head_rows else 0

    def score_row(index: int) -> tuple[int, bool]:
        cell_keys = {make_column_key(cell) for cell in head_rows[index].cells if len(cell) < 500}
        return len(column_keys & cell_keys), nonempty_counts[index] >= max(min(median_count, 2), 1)

    return head_rows[max(range(len(head_rows)), key=score_row)] if head_rows else TableRow(0, [])


def find_column_index(file_name: str, column: int | str, header: Sequence[str]) -> int:
    """Return the index of `column` in `header`. An exact name takes precedence over its key."""
    if isinstance(column, int):
        indices = [column] if column < len(header) else []
    else:
        indices = [index for index, name in enumerate(header) if name == column] or [
            index
            for index, name in enumerate(header)
            if make_column_key(name) == make_column_key(column)
        ]
    if len(indices) > 1:
        raise UserError(
            f"{file_name} has {len(indices)} columns named {column!r}: rename all but one"
        )
    if not indices:
        names = [repr(name.strip()[:40]) for name in header if name.strip()]
        if not names:
            raise UserError(f"{file_name} is empty: correct the path")
        ellipsis = ", ..." if len(names) > MAX_LISTED_COLUMNS else ""
        raise UserError(
            f"{file_name} has no column {column!r}. Use one of "
            f"{', '.join(names[:MAX_LISTED_COLUMNS])}{ellipsis}"
            ", or positions from 0 if it has no header"
        )
    return indices[0]
