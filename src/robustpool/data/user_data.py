"""Reading of the user's files into labelled rows, with the reason for every dropped row."""

import os
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from robustpool.data.cleaning import clean_text
from robustpool.data.input_files import InputFile
from robustpool.data.labels import make_label_key, unify_labels
from robustpool.data.reading.directory_classes import infer_classes_from_paths
from robustpool.data.reading.mail import MAIL_SUFFIXES, read_message_records
from robustpool.data.reading.rows import ColumnSelection, InputRecord
from robustpool.data.reading.streams import OpenedFile, iter_opened_files
from robustpool.data.reading.tables import TABLE_SUFFIXES, read_table_records
from robustpool.data.scores import DEFAULT_PROMPT, parse_score, parse_scores
from robustpool.data.times import parse_times
from robustpool.errors import UserError
from robustpool.progress import track_progress
from robustpool.settings.user_data import UserData

MAX_ROWS = 20_000_000
MAX_CHARACTERS = 4 * 10**9
TABLE_TEXT_COLUMNS, MAIL_TEXT_COLUMNS = ["text"], ["subject", "body"]
ROLE_ALIASES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}


def read_user_data(files: Sequence[InputFile], settings: UserData) -> pd.DataFrame:
    """Read every table row or message in `files`.

    Args:
        files: Result of `find_files`.
        settings: The study's `data` settings.

    Returns:
        The columns `file`, `line`, `kept`, `note`, `text` and `label`, and those of `pair`,
        `user_group`, `split`, `time` and `prompt` that `settings` selects. Dropped rows are
        included, with `kept` false and the reason in `note`.
    """
    optional_columns = {
        "user_group": settings.group,
        "split": settings.split,
        "time": settings.time,
        "prompt": settings.prompt,
    }
    extra_columns = {
        name: column for name, column in optional_columns.items() if column is not None
    }
    columns = ["file", "line", "kept", "note", "text", "pair", "label", *extra_columns]
    # Use dtype object, since text may contain lone surrogates until it is cleaned.
    rows = pd.DataFrame(
        _iter_rows(files, settings, list(extra_columns.values())), columns=columns, dtype=object
    )
    rows = rows.astype({"line": int, "kept": bool}).sort_values("file", kind="stable")
    rows = rows.reset_index(drop=True).drop(columns=[] if settings.pair else "pair")

    if (is_unlabelled := rows["kept"] & rows["label"].isna()).any():
        messages = rows[is_unlabelled]
        mbox_files = set(messages.loc[messages["line"] > 0, "file"])
        class_by_file = infer_classes_from_paths(
            set(messages["file"]), mbox_files, settings.positive
        )
        rows.loc[is_unlabelled, "label"] = [class_by_file.get(file) for file in messages["file"]]
        _drop_rows(rows, rows["label"].isna(), "outside the folders of the classes")
    _drop_rows(rows, rows["label"].fillna("").map(make_label_key) == "", "no label")
    if isinstance(settings.label, int):
        _drop_rows(rows, _find_header_rows(rows), "header")
    if isinstance(settings.score, int):
        is_first_row = ~rows["file"].where(rows["kept"]).duplicated()
        _drop_rows(rows, is_first_row & rows["label"].fillna("").map(parse_score).isna(), "header")
    for name in extra_columns:
        rows[name] = rows[name].fillna("").map(clean_text)
        if name != "user_group":
            _drop_rows(rows, rows[name] == "", f"no {name}")

    kept_rows = rows[rows["kept"]]
    if settings.score is None:
        rows["label"] = pd.Series(unify_labels(kept_rows["label"].tolist()), kept_rows.index)
    else:
        prompts = (
            kept_rows["prompt"].tolist()
            if "prompt" in extra_columns
            else [DEFAULT_PROMPT] * len(kept_rows)
        )
        rows["label"], rows["prompt"] = (
            _parse_score_column(kept_rows),
            pd.Series(unify_labels(prompts), kept_rows.index),
        )
    if "user_group" in extra_columns:
        # A row with an empty group gets a unique group.
        group_keys = kept_rows["user_group"].map(make_label_key)
        rows["user_group"] = group_keys.where(group_keys != "", "\n" + kept_rows.index.astype(str))
    if "split" in extra_columns:
        rows["split"] = _parse_roles(kept_rows)
    if "time" in extra_columns and len(kept_rows):
        rows["time"] = parse_times(kept_rows["time"].astype(str), settings.time_format)
    return rows


def _iter_rows(
    files: Sequence[InputFile], settings: UserData, extra_columns: list[int | str]
) -> Iterator[tuple[object, ...]]:
    row_count = character_count = 0
    target_column = "label" if settings.target_column is None else settings.target_column
    for input_file in track_progress(files, "reading"):
        for opened_file in iter_opened_files(input_file.path):
            is_table = _is_table(opened_file, settings)
            text_columns = settings.text or (TABLE_TEXT_COLUMNS if is_table else MAIL_TEXT_COLUMNS)
            text_end, pair_end = len(text_columns), len(text_columns) + len(settings.pair)
            label_columns = [target_column] if is_table and not settings.has_class_paths else []
            selection = ColumnSelection(
                [*text_columns, *settings.pair, *label_columns, *extra_columns],
                pair_end,
                pair_end if label_columns else None,
            )
            is_only_file = len(files) == 1 and opened_file.name == input_file.path
            for record in _read_records(
                opened_file, selection, settings, is_table=is_table, is_only_file=is_only_file
            ):
                cells = record.cells or [""] * len(selection.columns)
                text, pair = " ".join(cells[:text_end]), " ".join(cells[text_end:pair_end])
                label = cells[pair_end] if label_columns else input_file.label
                note = record.note
                if not note and "\ufffd" in text + pair:
                    note = "undecodable bytes replaced"
                provenance = (record.file, record.line, record.cells is not None, note)
                yield (*provenance, text, pair, label, *cells[pair_end + len(label_columns) :])
                row_count, character_count = row_count + 1, character_count + len(text) + len(pair)
                if row_count > MAX_ROWS or character_count > MAX_CHARACTERS:
                    raise UserError(
                        f"the data is over the limit of {MAX_ROWS:,} rows or "
                        f"{MAX_CHARACTERS:,} characters: use a part of it"
                    )


def _is_table(file: OpenedFile, settings: UserData) -> bool:
    selects_columns = settings.target_column is not None or any(
        isinstance(column, int) for column in settings.text
    )
    return file.suffix in TABLE_SUFFIXES or (selects_columns and file.suffix not in MAIL_SUFFIXES)


def _read_records(
    file: OpenedFile,
    selection: ColumnSelection,
    settings: UserData,
    *,
    is_table: bool,
    is_only_file: bool,
) -> Iterator[InputRecord]:
    if not is_only_file and is_readme(file.name):
        return iter([InputRecord(file.name, 0, None, "a README or licence")])
    if is_table:
        return read_table_records(file, selection, settings)
    if settings.score is not None:
        raise UserError(f"{file.name} is mail, which has no scores: use a table")
    if settings.label is not None:
        raise UserError(f"{file.name} is mail, whose class is its folder or mbox: remove `label`")
    return read_message_records(file, selection, settings.encoding)


def is_readme(path: str) -> bool:
    """Return whether `path` names a README or licence file."""
    return bool(re.fullmatch(r"(readme|licen[cs]e)(\.\w+)?", os.path.basename(path).lower()))


def _drop_rows(rows: pd.DataFrame, mask: pd.Series, reason: str) -> None:
    rows.loc[rows["kept"] & mask, ["kept", "note"]] = [False, reason]


def _find_header_rows(rows: pd.DataFrame) -> pd.Series:
    """For positional columns, mark each file's first row if no non-first row has its label."""
    kept_rows = rows[rows["kept"]]
    is_first_row, label_keys = (
        ~kept_rows["file"].duplicated(),
        kept_rows["label"].map(make_label_key),
    )
    return (is_first_row & ~label_keys.isin(label_keys[~is_first_row])).reindex(
        rows.index, fill_value=False
    )


def _parse_roles(kept_rows: pd.DataFrame) -> pd.Series:
    role_by_alias = {alias: role for role, aliases in ROLE_ALIASES.items() for alias in aliases}
    roles = kept_rows["split"].map(make_label_key).map(role_by_alias)
    if roles.isna().any():
        row = kept_rows[roles.isna()].iloc[0]
        raise UserError(
            f"{row['file']}, line {row['line']}: the split is {row['split'][:40]!r}, "
            "but must be train, validation or test"
        )
    return roles


def _parse_score_column(kept_rows: pd.DataFrame) -> pd.Series:
    scores = parse_scores(kept_rows["label"])
    if scores.isna().any():
        row = kept_rows[scores.isna()].iloc[0]
        raise UserError(
            f"{row['file']}, line {row['line']}: the score is {row['label'][:40]!r}, but must be "
            "a number such as 3 or 3.5, without a thousands separator. An empty one drops the row"
        )
    return scores
