"""A paper's tables in their original layout, filled with the measured values."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from robustpool.paper.measurements import PaperStudies
from robustpool.paper.published import Paper, PaperTable, PublishedCell, ResultSelector
from robustpool.report.cells import DisplayTable
from robustpool.report.formats import MISSING_VALUE, format_number
from robustpool.report.latex import to_latex
from robustpool.report.markdown import to_markdown


def build_paper_tables(paper: Paper, studies: PaperStudies) -> Iterator[tuple[str, DisplayTable]]:
    """Yield (file stem, table) for the measured, variant and published versions of each table."""
    for table in paper.tables:
        yield from _build_table_versions(table, studies)


def save_tables(tables: dict[str, DisplayTable], output_directory: Path) -> None:
    output_directory.mkdir()
    for name, table in tables.items():
        (output_directory / f"{name}.md").write_text(to_markdown(table), encoding="utf-8")
        (output_directory / f"{name}.tex").write_text(to_latex(table), encoding="utf-8")


def _build_table_versions(
    table: PaperTable, studies: PaperStudies
) -> Iterator[tuple[str, DisplayTable]]:
    cells = list(table.iter_cells())

    def build_frame(format_cell: Callable[[PublishedCell], str]) -> pd.DataFrame:
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        for cell in cells:
            labels = (cell.block, cell.row)[-len(table.labels) :]
            rows.setdefault(labels, {})[cell.column] = format_cell(cell)
        index = pd.MultiIndex.from_tuples(rows, names=table.labels)
        return pd.DataFrame(list(rows.values()), index)

    def add_caption(version: str, frame: pd.DataFrame) -> DisplayTable:
        caption = f"Table {table.number}, {version}. {table.caption}"
        return DisplayTable(caption, frame.reset_index(), len(table.labels))

    measured = build_frame(lambda cell: _format_measured(studies, cell.selector))
    yield f"table{table.number}", add_caption("measured", measured)
    for variant in table.variants:
        replacements = variant.rename
        variant_frame = build_frame(
            lambda cell: _format_measured(studies, cell.selector.replace_names(replacements))  # noqa: B023
        )
        if variant.beside:
            changed_columns = {
                cell.column
                for cell in cells
                if cell.selector.replace_names(replacements) != cell.selector
            }
            variant_frame = variant_frame[
                [column for column in variant_frame if column in changed_columns]
            ]
            variant_frame = measured.join(variant_frame.add_suffix(f", {variant.title}"))
        yield (
            f"table{table.number}_{variant.name}",
            add_caption(f"with {variant.title}", variant_frame),
        )
    yield (
        f"table{table.number}_published",
        add_caption("as published", build_frame(_format_published)),
    )


def _format_measured(studies: PaperStudies, selector: ResultSelector) -> str:
    if selector.source == "settings":
        return studies.get_setting(selector) or MISSING_VALUE
    return format_number(studies.get_interval(selector).value, f",.{selector.digits}f")


def _format_published(cell: PublishedCell) -> str:
    if isinstance(cell.published, int | float):
        return f"{cell.published:,.{cell.selector.digits}f}"
    return cell.published or MISSING_VALUE
