"""Writing and reading the files under `tables/`."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

# Columns that hold user-supplied text, which is escaped in CSV files.
USER_TEXT_COLUMNS = (
    "word",
    "token_before",
    "token_after",
    "label",
    "prediction",
    "prompt",
    "of",
    "file",
)
# Columns that are read as strings, even if their values look like numbers.
STRING_COLUMNS = (
    "model",
    "baseline",
    "attack",
    "standard",
    "examples",
    "margin_attack",
    "probability_attack",
    "aware_attack",
    "ignoring_attack",
    *USER_TEXT_COLUMNS,
)
# A spreadsheet evaluates a cell that starts with one of these characters as a formula, unless an
# apostrophe precedes it. Plain numbers are exempt.
_FORMULA_PATTERN = re.compile(r"(?![-+]?[0-9]+(?:\.[0-9]+)?\Z)[=+\-@'\t\r]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def write_tables(tables: Mapping[str, pd.DataFrame], paths: Mapping[str, Path]) -> None:
    for name, table in tables.items():
        if paths[name].suffix == ".parquet":
            table.to_parquet(paths[name], index=False)
        else:
            escaped = {
                column: table[column].map(escape_formula)
                for column in USER_TEXT_COLUMNS
                if column in table
            }
            table.assign(**escaped).to_csv(paths[name], index=False)


def read_table(path: Path) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    # Only an empty cell is missing: "nan" and "null" are valid words.
    table = pd.read_csv(
        path, dtype=dict.fromkeys(STRING_COLUMNS, str), keep_default_na=False, na_values=[""]
    )
    unescaped = {
        column: table[column].str.removeprefix("'")
        for column in USER_TEXT_COLUMNS
        if column in table
    }
    return table.assign(**unescaped)
