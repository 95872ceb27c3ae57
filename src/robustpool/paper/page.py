"""Rendering of the HTML page with a paper's verdicts, tables and figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from robustpool.paper.claims import VERDICTS
from robustpool.paper.figures import CAPTIONS
from robustpool.paper.published import Paper
from robustpool.report.cells import DisplayTable, build_table, make_cell_formatter
from robustpool.report.formats import format_number
from robustpool.report.page import encode_figures, render_template


def render_claims(
    paper: Paper,
    claims: pd.DataFrame,
    tables: Mapping[str, DisplayTable],
    figure_directory: Path,
    template_directory: Path,
) -> str:
    claim_rows = claims[claims["kind"] == "claim"]
    cell_rows = claims[claims["kind"] == "figure"]
    verdict_tables = {
        "claims": _build_verdict_table(
            "Where a claim compares two figures, this is their difference or ratio.",
            claim_rows,
            "Claim",
        )
    }
    for source, rows in cell_rows.groupby("source"):
        verdict_tables[source] = _build_verdict_table(f"Each figure of {source}.", rows, "Figure")
    shortfalls: dict[str, dict[str, None]] = {}
    for entry in filter(None, claims["shortfalls"].str.split(" | ", regex=False).explode()):
        study, _, cause = entry.partition(": ")
        shortfalls.setdefault(study, {})[cause] = None
    return render_template(
        template_directory,
        "claims.html",
        paper=paper,
        counts={
            verdict: count
            for verdict in VERDICTS
            if (count := (claim_rows["verdict"] == verdict).sum())
        },
        tables={**verdict_tables, **tables},
        shortfalls=shortfalls,
        figures=encode_figures(figure_directory, CAPTIONS),
    )


def _build_verdict_table(caption: str, rows: pd.DataFrame, subject: str) -> DisplayTable:
    def format_value(row: Any, column: str) -> str:
        return format_number(row[column], f".{row['digits']}f")

    def format_measured(row: Any) -> str:
        interval_text = (
            ""
            if pd.isna(row["low"])
            else f" ({format_value(row, 'low')} to {format_value(row, 'high')})"
        )
        return format_value(row, "measured") + interval_text

    label_columns = {
        subject: make_cell_formatter("claim"),
        "In": make_cell_formatter("source", _use_nonbreaking_spaces),
        "Verdict": make_cell_formatter("verdict"),
    }
    number_columns = {
        "Published": lambda row: format_value(row, "published"),
        "Measured": format_measured,
    }
    return build_table(
        caption, rows, label_columns, number_columns | {"Needs": make_cell_formatter("test")}
    )


def _use_nonbreaking_spaces(text: str) -> str:
    return text.replace(" ", "\N{NO-BREAK SPACE}")
