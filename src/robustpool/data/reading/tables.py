"""Reading of the selected cells from any table format, with one record per row, kept or not."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from robustpool.data.reading.decoding import MAX_CELL_CHARACTERS, make_length_error
from robustpool.data.reading.delimited import DelimitedFile
from robustpool.data.reading.rows import (
    HEAD_ROW_COUNT,
    ColumnLayout,
    ColumnSelection,
    InputRecord,
    TableRow,
    find_layout,
)
from robustpool.data.reading.streams import OpenedFile
from robustpool.data.reading.structured import (
    read_json_table,
    read_parquet_table,
    read_workbook_table,
)
from robustpool.settings.user_data import FileFormat

READERS_BY_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_table),
    **dict.fromkeys((".parquet", ".pq"), read_parquet_table),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook_table),
}
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *READERS_BY_SUFFIX)
EMPTY_ROW_NOTE = "empty row"


@dataclass
class InputTable:
    """An opened table whose first rows have been read ahead.

    Attributes:
        header: The header, if the file format stores one.
        head_rows: The first `HEAD_ROW_COUNT` non-empty rows.
        rows: All rows from the start, including `head_rows`.
        delimited: The parser of a CSV or TSV file; None for other formats.
    """

    header: TableRow | None
    head_rows: list[TableRow]
    rows: Iterator[TableRow]
    delimited: DelimitedFile | None

    @classmethod
    def from_file(
        cls, file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
    ) -> "InputTable":
        delimited = None
        if file.suffix in READERS_BY_SUFFIX:
            header, rows = READERS_BY_SUFFIX[file.suffix](file, selection, file_format)
        else:
            delimited = DelimitedFile(file, selection, file_format)
            header, rows = None, delimited.iter_rows()
        buffered_rows, head_rows = [], []
        for row in rows:
            buffered_rows.append(row)
            if _has_content(row.cells):
                head_rows.append(row)
            if len(head_rows) == HEAD_ROW_COUNT:
                break
        return cls(header, head_rows, chain(buffered_rows, rows), delimited)


def read_table_records(
    file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
) -> Iterator[InputRecord]:
    """Yield a record for each row except the header. A dropped row's `note` gives the reason."""
    table = InputTable.from_file(file, selection, file_format)
    layout = find_layout(file.name, table.head_rows, selection, table.header)
    header = layout.header or TableRow(0, [])
    unnamed_indices = [index for index, name in enumerate(header.cells) if not name.strip()]
    # An unnamed column before the selected ones is assumed to be a row index.
    unnamed_indices = [index for index in unnamed_indices if index > min(layout.column_indices)]
    for row in table.rows:
        if row.line == header.line:
            continue
        if reason := _get_drop_reason(row, layout):
            yield InputRecord(file.name, row.line, None, reason)
            continue
        cells, note = table.delimited.align_row(row, layout) if table.delimited else (row.cells, "")
        if len(cells) <= min(layout.column_indices[: selection.text_column_count]):
            yield InputRecord(file.name, row.line, None, "too few cells")
            continue
        unnamed_cells = [cells[index] for index in unnamed_indices if index < len(cells)]
        if _has_content([*cells[layout.column_count :], *unnamed_cells]):
            note = "cells outside the named columns ignored"
        selected_cells = [
            cells[index] if index < len(cells) else "" for index in layout.column_indices
        ]
        if max(map(len, selected_cells)) > MAX_CELL_CHARACTERS:
            raise make_length_error(f"{file.name}, line {row.line}")
        yield InputRecord(file.name, row.line, selected_cells, note)
    if table.delimited:
        table.delimited.reject_ambiguous_rows()


def _get_drop_reason(row: TableRow, layout: ColumnLayout) -> str | None:
    if not _has_content(row.cells):
        return EMPTY_ROW_NOTE
    if layout.header and row.line < layout.header.line:
        return "above the header"
    if layout.header and layout.column_count > 1 and row.cells == layout.header.cells:
        return "repeated header"
    return None


def _has_content(cells: list[str]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)
