"""A CSV and TSV parser that loses no rows to stray quotes or separators."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice

import clevercsv

from robustpool.data.labels import make_label_key
from robustpool.data.reading.decoding import MAX_CELL_CHARACTERS, iter_text_lines
from robustpool.data.reading.rows import (
    HEAD_ROW_COUNT,
    ColumnLayout,
    ColumnSelection,
    TableRow,
    make_column_key,
)
from robustpool.data.reading.streams import OpenedFile
from robustpool.errors import UserError
from robustpool.settings.user_data import FileFormat

SEPARATORS = ",\t;|"
SNIFF_SAMPLE_CHARACTERS = 20_000


class DelimitedFile:
    """A single-pass parser. The separator is detected unless `file_format` sets it."""

    def __init__(
        self, file: OpenedFile, selection: ColumnSelection, file_format: FileFormat
    ) -> None:
        self._name, self._selection, self._quoting = file.name, selection, file_format.quoting
        lines = iter_text_lines(file, file_format.encoding)
        head_lines = list(islice(lines, HEAD_ROW_COUNT))
        self._lines = chain(head_lines, lines)
        self._separator = file_format.separator or _detect_separator(
            head_lines, selection, file.suffix
        )
        # Detect a space after each separator, as in "ham, Hello".
        remainders = [
            remainder
            for line in head_lines
            if (remainder := line.partition(self._separator)[2].rstrip())
        ]
        self._skip_initial_space = self._separator != " " and all(
            remainder[0] == " " for remainder in remainders
        )
        self._seen_labels: set[str] = set()
        # Multi-line rows, each with the labels that its lines would have as separate rows.
        self._ambiguous_rows: list[tuple[TableRow, list[str]]] = []

    def iter_rows(self) -> Iterator[TableRow]:
        """Yield all rows. On invalid quoting, a row is only its first line, with literal quotes."""
        if self._quoting is False:
            yield from (
                TableRow(line_number, self._split_cells(line), [line])
                for line_number, line in enumerate(self._lines, 1)
            )
            return
        consumed_lines: list[str] = []
        requeued_lines: deque[str] = deque()

        def iter_lines() -> Iterator[str]:
            while line := requeued_lines.popleft() if requeued_lines else next(self._lines, ""):
                consumed_lines.append(line)
                yield line

        csv.field_size_limit(MAX_CELL_CHARACTERS)
        line_number = 1
        while True:
            reader = csv.reader(
                iter_lines(),
                delimiter=self._separator,
                skipinitialspace=self._skip_initial_space,
                strict=True,
            )
            try:
                for cells in reader:
                    yield TableRow(line_number, cells, consumed_lines.copy())
                    line_number += len(consumed_lines)
                    consumed_lines.clear()
                return
            except csv.Error:
                yield TableRow(
                    line_number, self._split_cells(consumed_lines[0]), consumed_lines[:1]
                )
                line_number += 1
                requeued_lines.extendleft(reversed(consumed_lines[1:]))
                consumed_lines.clear()

    def align_row(self, row: TableRow, layout: ColumnLayout) -> tuple[list[str], str]:
        """Return the cells of `row` aligned to `layout`, and a note on the repair, if any."""
        cells, note = row.cells, ""
        label_index = (
            None
            if self._selection.label_index is None
            else layout.column_indices[self._selection.label_index]
        )
        if len(cells) < layout.column_count and len(row.raw_lines) == 1:
            # A quote at the start of one cell was paired with one at the end of a later cell.
            literal_cells = row.raw_lines[0].rstrip("\r\n").split(self._separator)
            if len(literal_cells) == layout.column_count and self._separator == "\t":
                cells = literal_cells
        elif len(cells) > layout.column_count:
            text_index = max(layout.column_indices[: self._selection.text_column_count])
            if self._has_split_text(row, text_index, label_index, len(cells) - layout.column_count):
                text_end = text_index + len(cells) - layout.column_count + 1
                cells = [
                    *cells[:text_index],
                    self._separator.join(cells[text_index:text_end]),
                    *cells[text_end:],
                ]
                note = "separators in unquoted text kept"

        if label_index is not None and len(row.raw_lines) == 1 and label_index < len(cells):
            self._seen_labels.add(make_label_key(cells[label_index]))
        elif label_index is not None and len(row.raw_lines) > 1 and self._quoting is None:
            split_lines = [self._split_cells(line) for line in row.raw_lines if line.strip()]
            line_label_index = -1 if label_index == layout.column_count - 1 else label_index
            complete_lines = [
                line for line in split_lines if len(line) > max(layout.column_indices)
            ]
            if 2 * len(complete_lines) > len(split_lines) > 1:
                self._ambiguous_rows.append(
                    (
                        row,
                        [
                            make_label_key(line[line_label_index].strip('"'))
                            for line in complete_lines
                        ],
                    )
                )
        return cells, note

    def reject_ambiguous_rows(self) -> None:
        """Raise `UserError` if a multi-line row looks like several rows between stray quotes.

        Two stray quotes can enclose whole rows and still be valid CSV. Call this after the last
        row, when all labels have been seen.
        """
        for row, labels in self._ambiguous_rows:
            known_label_count = sum(label in self._seen_labels for label in labels if label)
            if known_label_count >= max(2, len(labels) / 2):
                raise UserError(
                    f"{self._name}, lines {row.line} to {row.line + len(row.raw_lines) - 1}, may "
                    "be one quoted message or several rows between stray quotes: set `quoting: "
                    "true` for one, or `quoting: false` if each line is a row"
                )

    def _has_split_text(
        self, row: TableRow, text_index: int, label_index: int | None, extra_cell_count: int
    ) -> bool:
        """Return whether the extra cells are parts of the text, not notes beside the table."""
        if not "".join(row.cells[-extra_cell_count:]).strip():
            # Trailing separators are common, but prose has a space after each comma.
            is_prose = row.cells[text_index + 1].startswith(" ") and not self._skip_initial_space
            if (
                not is_prose
                or not row.cells[max(label_index or 0, text_index) + extra_cell_count].strip()
            ):
                return False
        if label_index is not None and label_index > text_index:
            return make_label_key(row.cells[label_index]) not in self._seen_labels
        escaped_text = row.cells[text_index].replace('"', '""')
        return f'"{escaped_text}"' not in "".join(row.raw_lines)

    def _split_cells(self, line: str) -> list[str]:
        return _split_line(line, self._separator)


def _split_line(line: str, separator: str) -> list[str]:
    """Split `line` into cells, and unquote only cells that are entirely enclosed in quotes."""
    matches = _compile_cell_pattern(separator).findall(line.rstrip("\r\n") + separator)
    return [
        plain or doubled.replace('""', '"') or escaped.replace('\\"', '"')
        for doubled, escaped, plain in matches
    ]


@cache
def _compile_cell_pattern(separator: str) -> re.Pattern[str]:
    delimiter = re.escape(separator)
    return re.compile(
        rf'(?: *+"((?:[^"]|"")*+)" *| *+"((?:[^"\\]|\\.)*+)" *|([^{delimiter}]*+)){delimiter}'
    )


def _detect_separator(head_lines: Sequence[str], selection: ColumnSelection, suffix: str) -> str:
    """Prefer a separator that yields the selected header names, and otherwise use CleverCSV."""
    default_separator = "\t" if suffix in (".tsv", ".tab") else ","
    column_keys = set(map(make_column_key, selection.columns))
    short_lines = [line for line in head_lines if len(line) < SNIFF_SAMPLE_CHARACTERS]
    if column_keys and not selection.is_positional:
        for line in short_lines:
            matching_separators = [
                separator
                for separator in SEPARATORS
                if column_keys <= set(map(make_column_key, _split_line(line, separator)))
            ]
            if matching_separators:
                return (
                    default_separator
                    if default_separator in matching_separators
                    else matching_separators[0]
                )
    head_text = "".join(short_lines)
    sample = head_text[:SNIFF_SAMPLE_CHARACTERS].rpartition("\n")[0] or head_text
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(SEPARATORS))
    return dialect.delimiter if dialect and dialect.delimiter else default_separator
