"""`robustpool predict`: read messages from files and write predictions as CSV, in batches."""

import csv
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import TextIO

from tqdm import tqdm

from robustpool.analysis.table_files import escape_formula
from robustpool.data.input_files import find_files
from robustpool.data.reading.decoding import iter_text_lines
from robustpool.data.reading.mail import contains_mail, read_message_records
from robustpool.data.reading.rows import ColumnSelection, InputRecord, guess_header, make_column_key
from robustpool.data.reading.streams import OpenedFile, iter_opened_files
from robustpool.data.reading.tables import TABLE_SUFFIXES, InputTable, read_table_records
from robustpool.data.scores import format_score
from robustpool.data.user_data import MAIL_TEXT_COLUMNS, TABLE_TEXT_COLUMNS
from robustpool.errors import UserError
from robustpool.export.inference import (
    ExportedClassifier,
    ExportedScorer,
    TextInput,
    iter_batches,
    load_exported_model,
)
from robustpool.export.manifest import Preprocessing
from robustpool.settings.user_data import FileFormat
from robustpool.text.whole_text import MAX_CHARACTERS

ColumnReferences = Sequence[int | str]


def predict_file(
    export_directory: str,
    path: str,
    output: TextIO,
    *,
    text: ColumnReferences,
    pair: ColumnReferences,
    keep: ColumnReferences,
    prompt: ColumnReferences,
    lines: bool | None,
    file_format: FileFormat,
    device: str,
    seed: int | None = None,
    long_text: str | None = None,
) -> None:
    """Write one CSV row of predictions per input message.

    Args:
        export_directory: The exported model.
        path: An input file, directory, archive or glob pattern.
        output: The stream that receives the CSV.
        text: Columns, by name or position, that are joined to form the text.
        pair: Columns that form the second text of a pair.
        keep: Columns to copy to the output.
        prompt: The prompt column of a scoring model; at most one.
        lines: Whether each line of a text file is a message. If None, true for a single file
            that is not mail.
        file_format: Overrides for the detected encoding, separator, quoting and sheet.
        device: See `robustpool.load`, as for `seed` and `long_text`.

    Raises:
        UserError: If the options do not fit the model or the input. Also, after all rows are
            written, if any message exceeded `MAX_CHARACTERS`.
    """
    files = find_files([(path, None)])
    model = load_exported_model(export_directory, device, seed, long_text)
    preprocessing = model.manifest.preprocessing
    if pair and not preprocessing.pair:
        raise UserError("this model takes single texts: remove --pair")
    pair = pair or [column for column in preprocessing.pair if isinstance(column, str)]
    if preprocessing.pair and not pair:
        raise UserError("this model takes pairs: name their columns with --text and --pair")
    has_multiple_prompts = isinstance(model, ExportedScorer) and len(model.prompts) > 1
    if prompt and not has_multiple_prompts:
        raise UserError("this model has no prompts to choose from: remove --prompt")
    if has_multiple_prompts and not (
        prompt := prompt or [name for name in [preprocessing.prompt] if isinstance(name, str)]
    ):
        raise UserError("this model has several prompts: name their column with --prompt")
    # The prompt column is read and written as the last of the `keep` columns.
    keep = [*(column for column in keep if column not in prompt), *prompt]
    skip_counts: Counter[str] = Counter()
    oversized_records: list[InputRecord] = []
    truncated_count = 0

    def read_messages() -> Iterator[tuple[InputRecord, list[str], str, str]]:
        for member in chain.from_iterable(iter_opened_files(file.path) for file in files):
            # A directory, glob or archive holds one message per file.
            is_single_file = member.name == os.path.normpath(os.path.expanduser(path))
            by_line = is_single_file and not contains_mail(member) if lines is None else lines
            text_end, records = _read_records(
                member, preprocessing, text, pair, keep, file_format, by_line=by_line
            )
            pair_end = text_end + len(pair)
            for record in records:
                if (cells := record.cells) is None:
                    skip_counts[record.note] += 1
                else:
                    yield (
                        record,
                        cells[pair_end:],
                        " ".join(cells[:text_end]),
                        " ".join(cells[text_end:pair_end]),
                    )

    writer = csv.writer(output, lineterminator="\n")
    header = ["file", "line", *map(str, keep), *_get_prediction_columns(model)]
    pending_rows = [list(map(escape_formula, header))]
    # Update less often if stderr is a log file, where updates accumulate.
    progress_interval = 0.5 if sys.stderr.isatty() else 15
    with tqdm(unit=" messages", mininterval=progress_interval, maxinterval=float("inf")) as meter:
        for batch in iter_batches(
            read_messages(), lambda message: sum(map(len, message[0].cells or ()))
        ):
            texts = [
                (first_text, second_text) if pair else first_text
                for _, _, first_text, second_text in batch
            ]
            prompts = [kept_cells[-1] for _, kept_cells, _, _ in batch] if prompt else None
            for (record, kept_cells, _, _), row in zip(
                batch, _predict_rows(model, texts, prompts), strict=True
            ):
                cells = [record.file, str(record.line), *kept_cells]
                pending_rows.append([*map(escape_formula, cells), *row])
                truncated_count += not model.reads_whole_text and row[-1] == "true"
                if not row[0]:
                    oversized_records.append(record._replace(cells=None))
            writer.writerows(pending_rows)
            output.flush()
            pending_rows.clear()
            meter.update(len(batch))
    writer.writerows(pending_rows)
    for reason, count in skip_counts.items():
        print(f"Skipped {count:,}: {reason}", file=sys.stderr)
    if truncated_count:
        print(f"Truncated {truncated_count:,}: see the column `truncated`", file=sys.stderr)
    if oversized_records:
        raise UserError(
            f"messages over the limit of {MAX_CHARACTERS:,} characters have no prediction: "
            f"{len(oversized_records):,}, the first at {oversized_records[0].file}, "
            f"line {oversized_records[0].line}"
        )


def _get_prediction_columns(model: ExportedClassifier | ExportedScorer) -> list[str]:
    columns = ["prediction"]
    if isinstance(model, ExportedClassifier):
        columns += [f"probability_{label}" for label in model.labels]
        columns += [f"certified_{threat}" for threat in model.threats]
    return columns if model.reads_whole_text else [*columns, "truncated"]


def _predict_rows(
    model: ExportedClassifier | ExportedScorer,
    texts: Sequence[TextInput],
    prompts: list[str] | None,
) -> list[list[str]]:
    """Return the cells of the prediction columns for each text."""
    if isinstance(model, ExportedScorer):
        scores = zip(model.predict(texts, prompts), model.is_truncated(texts), strict=True)
        return [[format_score(score), str(truncated).lower()] for score, truncated in scores]
    # A text over `MAX_CHARACTERS` gets empty cells, so that it does not fail the whole batch.
    is_readable = [model.can_read(text) for text in texts]
    prediction_rows = (
        [
            escape_formula(label),
            *(f"{probability:.6g}" for probability in probabilities),
            *(str(flag).lower() for flag in certified),
            *([] if model.reads_whole_text else [str(truncated).lower()]),
        ]
        for label, probabilities, certified, truncated in zip(
            *model.examine(compress(texts, is_readable)), strict=True
        )
    )
    return [
        next(prediction_rows) if has_prediction else [""] * len(_get_prediction_columns(model))
        for has_prediction in is_readable
    ]


def _read_records(
    member: OpenedFile,
    preprocessing: Preprocessing,
    text: ColumnReferences,
    pair: ColumnReferences,
    keep: ColumnReferences,
    file_format: FileFormat,
    *,
    by_line: bool,
) -> tuple[int, Iterator[InputRecord]]:
    """Return the number of leading cells that form the first text, and the records of `member`."""

    def select_columns(columns: ColumnReferences) -> ColumnSelection:
        if len({type(column) for column in (*columns, *pair, *keep)}) > 1:
            raise UserError("give --text, --pair and --keep all by name or all by position")
        return ColumnSelection([*columns, *pair, *keep], len(columns) + len(pair))

    is_table = member.suffix in TABLE_SUFFIXES
    if not is_table and not by_line and (contains_mail(member) or not (text or pair)):
        trained_columns = (
            preprocessing.text if set(preprocessing.text) <= set(MAIL_TEXT_COLUMNS) else []
        )
        columns = text or trained_columns or MAIL_TEXT_COLUMNS
        return len(columns), read_message_records(
            member, select_columns(columns), file_format.encoding
        )
    if not (is_table or text or pair or keep):
        lines = enumerate(iter_text_lines(member, file_format.encoding), 1)
        return 1, (InputRecord(member.name, number, [line]) for number, line in lines)
    columns = text or _find_text_columns(member, preprocessing.text, file_format)
    return len(columns), read_table_records(member, select_columns(columns), file_format)


def _find_text_columns(
    member: OpenedFile, trained_columns: ColumnReferences, file_format: FileFormat
) -> ColumnReferences:
    """Return `trained_columns` if `member` has them, and otherwise the default text columns.

    Positions in `trained_columns` are ignored, since they shift in a file without a label column.
    """
    trained_columns = [column for column in trained_columns if isinstance(column, str)]
    for columns in filter(None, (trained_columns, TABLE_TEXT_COLUMNS, MAIL_TEXT_COLUMNS)):
        table = InputTable.from_file(member, ColumnSelection(columns, len(columns)), file_format)
        header = table.header or guess_header(table.head_rows, columns)
        has_columns = set(map(make_column_key, columns)) <= set(map(make_column_key, header.cells))
        del table
        member.stream.seek(0)
        if has_columns:
            return columns
    names = ", ".join(repr(name[:40]) for name in header.cells[:30]) or "none"
    raise UserError(
        f"{member.name} has no column {(trained_columns or TABLE_TEXT_COLUMNS)[0]!r}. Choose with "
        f"--text from its columns ({names}), or a position from 0 if it has no header"
    )
