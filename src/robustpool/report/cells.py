"""`DisplayTable`, and the cell formatters and column sets that build one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from robustpool.report.formats import format_with_interval
from robustpool.report.results import SUBSET_TITLES, Results, format_attack_title

# Maps a data row to the text of one cell.
CellFormatter = Callable[[Any], str]


@dataclass(frozen=True)
class DisplayTable:
    """A table of formatted text, ready to render as HTML, LaTeX or Markdown.

    Attributes:
        caption: The caption, as plain text.
        cells: The formatted cells. Column names are the headers.
        label_column_count: Number of leading label columns. The remaining columns are numeric.
    """

    caption: str
    cells: pd.DataFrame
    label_column_count: int


def build_table(
    caption: str,
    rows: pd.DataFrame,
    label_columns: Mapping[str, CellFormatter],
    number_columns: Mapping[str, CellFormatter],
) -> DisplayTable:
    """Format `rows` as a table.

    Args:
        caption: The table's caption.
        rows: The data, with one row per table row.
        label_columns: Cell formatters by header, for the leading, left-aligned columns.
        number_columns: Cell formatters by header, for the right-aligned columns.
    """
    columns = {**label_columns, **number_columns}
    cells = [
        [format_cell(row) for format_cell in columns.values()] for row in rows.to_dict("records")
    ]
    return DisplayTable(caption, pd.DataFrame(cells, columns=list(columns)), len(label_columns))


def make_rate_formatter(metric: str, sign: str = "") -> CellFormatter:
    """Return a formatter that shows `metric` in percent, with its confidence interval."""
    return lambda row: format_with_interval(
        row[metric], row[f"{metric}_low"], row[f"{metric}_high"], sign
    )


def make_cell_formatter(column: str, format_value: Callable[[Any], str] = str) -> CellFormatter:
    """Return a formatter that applies `format_value` to a row's `column`."""
    return lambda row: format_value(row[column])


MODEL_COLUMN = {"Model": make_cell_formatter("model")}
ATTACK_AND_MODEL_COLUMNS = {
    "Attack": make_cell_formatter("attack", format_attack_title),
    **MODEL_COLUMN,
}
SUBSET_COLUMNS = {
    **ATTACK_AND_MODEL_COLUMNS,
    "Messages": make_cell_formatter("subset", SUBSET_TITLES.__getitem__),
}
COUNT_COLUMN = {"n": make_cell_formatter("n", "{:,}".format)}


def order_by_attack(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Return the rows of `table` for `results.reported_attacks`, in that order."""
    return pd.concat([table[table["attack"] == attack] for attack in results.reported_attacks])
