"""LaTeX rendering of display tables, for `\\input` with the booktabs package."""

import re
from pathlib import Path

from robustpool.report.cells import DisplayTable
from robustpool.report.results import Results
from robustpool.report.tables import build_display_tables


def save_latex(results: Results, output_directory: Path) -> None:
    output_directory.mkdir()
    for name, table in build_display_tables(results).items():
        (output_directory / f"{name}.tex").write_text(to_latex(table), encoding="utf-8")


def to_latex(table: DisplayTable) -> str:
    """Render a bare `tabular`, so that the document chooses the float. The caption is a comment."""
    style = table.cells.style.hide(axis="index").format_index(escape="latex", axis="columns")
    style.format(escape="latex").format(
        _wrap_signs_in_math_mode,
        escape="latex",
        subset=table.cells.columns[table.label_column_count :],
    )
    column_format = "l" * table.label_column_count + "r" * (
        len(table.cells.columns) - table.label_column_count
    )
    return f"% {table.caption}\n{style.to_latex(column_format=column_format, hrules=True)}"


def _wrap_signs_in_math_mode(cell: str) -> str:
    return re.sub(r"(?<!e)[-+<]", r"$\g<0>$", cell)
