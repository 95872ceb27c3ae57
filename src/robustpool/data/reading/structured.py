"""Readers for tables with typed cells: JSON, Parquet and workbooks. All cells become strings."""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from robustpool.data.reading.decoding import decode_bytes, iter_text_lines
from robustpool.data.reading.rows import (
    HEAD_ROW_COUNT,
    ColumnSelection,
    TableRow,
    guess_header,
    make_column_key,
)
from robustpool.data.reading.streams import DecompressionLimit, OpenedFile
from robustpool.errors import UserError
from robustpool.settings.user_data import FileFormat

# The header is None if the format stores none.
HeaderAndRows = tuple[TableRow | None, Iterator[TableRow]]

JSON_KEY_SAMPLE_SIZE = 1000
PARQUET_BATCH_SIZE = 1024


def read_json_table(
    file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
) -> HeaderAndRows:
    """Read JSON Lines or a JSON array. The keys of the first objects form the header."""
    values = _iter_json_values(file, file_format)
    head_values = list(islice(values, JSON_KEY_SAMPLE_SIZE))
    key_spellings = [key for _, value in head_values if isinstance(value, dict) for key in value]
    keys = list({make_column_key(key): key for key in dict.fromkeys(key_spellings)}.values())
    known_keys = set(keys)

    def extract_cells(line_number: int, value: Any) -> list[str]:
        if isinstance(value, dict):
            if not value.keys() <= known_keys:
                cell_by_key = {make_column_key(key): cell for key, cell in value.items()}
                return [format_cell(cell_by_key.get(make_column_key(key))) for key in keys]
            return [format_cell(value.get(key)) for key in keys]
        if isinstance(value, list) or value is None:
            return list(map(format_cell, value or ()))
        raise UserError(f"{file.name}, line {line_number}: expected a JSON object on each line")

    rows = (
        TableRow(line_number, extract_cells(line_number, value))
        for line_number, value in chain(head_values, values)
    )
    return TableRow(0, keys) if keys else None, rows


def _iter_json_values(file: OpenedFile, file_format: FileFormat) -> Iterator[tuple[int, Any]]:
    prefix = file.stream.read(256).translate(None, b"\0 \t\r\n\xef\xbb\xbf\xff\xfe")
    file.stream.seek(0)
    line_number = 0
    try:
        if prefix.startswith(b"[{"):
            yield from enumerate(
                json.loads(decode_bytes(file.stream.read(), file_format.encoding)), 1
            )
            return
        for line_number, line in enumerate(iter_text_lines(file, file_format.encoding), 1):
            yield line_number, json.loads(line, strict=False) if line.strip() else None
    except (ValueError, RecursionError) as error:
        location = f"{file.name}, line {line_number}" if line_number else file.name
        cause = getattr(error, "msg", error) if line_number else error
        raise UserError(
            f"{location} is not valid JSON ({cause}): give one object per line, or one list of them"
        ) from None


def read_parquet_table(
    file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
) -> HeaderAndRows:
    """Read a Parquet file in batches, and only the selected columns if all are found by name."""

    def iter_rows() -> Iterator[TableRow]:
        row_number = 0
        try:
            for batch in parquet_file.iter_batches(PARQUET_BATCH_SIZE, columns=column_names):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    row_number += 1
                    yield TableRow(row_number, list(map(format_cell, cells)))
        except (pa.ArrowException, OSError) as error:
            raise _make_read_error(file, "Parquet", error) from None

    limit = _create_decompression_limit(file)
    try:
        parquet_file = pq.ParquetFile(file.stream)
    except (pa.ArrowException, OSError) as error:
        raise _make_read_error(file, "Parquet", error) from None
    limit.consume_bytes(
        sum(
            parquet_file.metadata.row_group(index).total_byte_size
            for index in range(parquet_file.num_row_groups)
        )
    )
    column_names = parquet_file.schema_arrow.names
    # Skip unselected columns, which may be far larger than the text.
    selected_keys = set(map(make_column_key, selection.columns))
    if (
        selected_keys
        and selected_keys <= set(map(make_column_key, column_names))
        and not selection.is_positional
    ):
        column_names = [name for name in column_names if make_column_key(name) in selected_keys]
    return TableRow(0, column_names), iter_rows()


def read_workbook_table(
    file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
) -> HeaderAndRows:
    """Read the sheet `file_format.sheet`, or else the one that has the selected columns."""
    limit = _create_decompression_limit(file)
    try:
        if zipfile.is_zipfile(file.stream):
            limit.consume_bytes(
                sum(entry.file_size for entry in zipfile.ZipFile(file.stream).filelist)
            )
        file.stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(file.stream)
        sheet_names = workbook.sheet_names
        if file_format.sheet is not None:
            sheet_names = [
                name
                for name in sheet_names
                if make_column_key(name) == make_column_key(file_format.sheet)
            ]
        if not sheet_names:
            raise UserError(
                f"{file.name} has no sheet {file_format.sheet!r}: use one of {workbook.sheet_names}"
            )
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in sheet_names
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise _make_read_error(file, "a workbook", error) from None

    nonempty_names = [name for name in sheet_names if sheets[name].height]
    matching_names = [
        name for name in nonempty_names if _has_columns(_iter_sheet_rows(sheets[name]), selection)
    ]
    if len(matching_names) > 1:
        raise UserError(
            f"{file.name} has several sheets, {matching_names}: choose one with `sheet`"
        )
    return None, _iter_sheet_rows(
        sheets[(matching_names or nonempty_names)[0]]
    ) if nonempty_names else iter(())


def _iter_sheet_rows(sheet: Any) -> Iterator[TableRow]:
    # calamine omits empty leading columns, but column indices count from column A.
    padding = [""] * sheet.start[1]
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        yield TableRow(row_number, padding + list(map(format_cell, cells)))


def _has_columns(rows: Iterator[TableRow], selection: ColumnSelection) -> bool:
    head_rows: Sequence[TableRow] = [row for row in islice(rows, HEAD_ROW_COUNT) if any(row.cells)]
    header_keys = set(map(make_column_key, guess_header(head_rows, selection.columns).cells))
    return selection.is_positional or header_keys >= set(map(make_column_key, selection.columns))


def format_cell(cell: Any) -> str:
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float():
            return "" if math.isnan(cell) else repr(cell).removesuffix(".0")
        case bytes():
            return decode_bytes(cell)
        case list():
            return " ".join(map(format_cell, cell))
    return str(cell)


def _create_decompression_limit(file: OpenedFile) -> DecompressionLimit:
    limit = DecompressionLimit(file.name, file.stream.seek(0, 2))
    file.stream.seek(0)
    return limit


def _make_read_error(file: OpenedFile, format_name: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())
    return UserError(f"cannot read {file.name} as {format_name} ({cause}): export it again")
