"""Markdown rendering of display tables."""

import re
from collections.abc import Iterable

from robustpool.report.cells import DisplayTable


def to_markdown(table: DisplayTable) -> str:
    columns = table.cells.columns
    delimiter_row = (
        "|"
        + "---|" * table.label_column_count
        + "---:|" * (len(columns) - table.label_column_count)
    )
    rows = map(_format_row, table.cells.to_numpy())
    return "\n".join([table.caption, "", _format_row(columns), delimiter_row, *rows]) + "\n"


def _format_row(cells: Iterable[str]) -> str:
    escaped_cells = (re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", cell) for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"
