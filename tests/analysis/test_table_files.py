"""Writing and reading result tables as CSV."""

import pandas as pd

from robustpool.analysis.table_files import read_table, write_tables


def test_formula_prefixes_are_escaped_and_words_round_trip(tmp_path):
    words = ["=cmd()", "@", "-", "'", "nan", "null", "007"]
    write_tables({"t": pd.DataFrame({"word": words})}, {"t": tmp_path / "t.csv"})
    assert (tmp_path / "t.csv").read_text().split()[1:4] == ["'=cmd()", "'@", "'-"]
    assert read_table(tmp_path / "t.csv")["word"].tolist() == words
