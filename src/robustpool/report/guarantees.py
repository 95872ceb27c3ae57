"""Tables, findings and a figure on monotone certificates, thresholds and errors by length."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from robustpool.report.cells import (
    ATTACK_AND_MODEL_COLUMNS,
    MODEL_COLUMN,
    DisplayTable,
    build_table,
    make_cell_formatter,
    make_rate_formatter,
)
from robustpool.report.formats import format_percent
from robustpool.report.results import Results
from robustpool.report.style import (
    compute_percent_error_bars,
    create_panels,
    finalize_line_plot,
    get_line_style,
)
from robustpool.settings.attack_base import NO_ATTACK

CERTIFIED_INSERTION_TITLES = {
    "certified_append": "Appended text",
    "certified_prepend": "Prepended text",
    "certified_insert": "One insertion anywhere",
}
_format_count = "{:,}".format


def build_guarantee_tables(results: Results, clean_rows: pd.DataFrame) -> dict[str, DisplayTable]:
    """Build the tables on certificates, thresholds and message length, by name.

    Args:
        results: The study's results.
        clean_rows: The summary rows without an attack, including those of the reference models.
    """
    count_columns = ("caught", "fooled", "certified", "certified_fooled")
    return {
        "certified": build_table(
            f"Of the {results.target_description} caught when clean, the percentage that provably "
            "stays caught, with 95% intervals.",
            clean_rows.dropna(subset="certified_insert"),
            MODEL_COLUMN,
            {
                title: make_rate_formatter(metric)
                for metric, title in CERTIFIED_INSERTION_TITLES.items()
            },
        ),
        "certificates": build_table(
            "The certificates against the attacks that they cover. A message counts once per "
            "seed, and the last column must be 0.",
            results["certificates"],
            {**ATTACK_AND_MODEL_COLUMNS, "Threat": make_cell_formatter("threat")},
            {
                name.replace("_", " and ").capitalize(): make_cell_formatter(name, _format_count)
                for name in count_columns
            },
        ),
        "threshold": build_table(
            "With a threshold that each run sets on its validation rows: percent of the test rows, "
            "with 95% intervals.",
            clean_rows.dropna(subset="threshold_recall"),
            MODEL_COLUMN,
            {
                "Recall": make_rate_formatter("threshold_recall"),
                "False positives": make_rate_formatter("threshold_false_positive_rate"),
            },
        ),
        "by_length": build_table(
            "By the length of the message: percent, with 95% intervals.",
            results["by_length"],
            {**MODEL_COLUMN, "Words": make_cell_formatter("words")},
            {
                "False positives": make_rate_formatter("false_positive_rate"),
                "Of": make_cell_formatter("negatives", _format_count),
                "Recall": make_rate_formatter("recall"),
                "Of ": make_cell_formatter("positives", _format_count),
            },
        ),
    }


def describe_guarantees(results: Results, target_false_positive_rate: float) -> Iterator[str]:
    clean_summary = results.get_summary(NO_ATTACK)
    for model, row in clean_summary.dropna(subset="certified_insert").iterrows():
        append, prepend, insert = (
            format_percent(row[metric]) for metric in CERTIFIED_INSERTION_TITLES
        )
        sentence = (
            f"Of the {results.target_description} that {model} catches, {append} provably stays "
            f"caught whatever is appended, {prepend} whatever is prepended, and {insert} under one "
            "insertion anywhere."
        )
        if violation_count := results.select_rows("certificates", model=model)[
            "certified_fooled"
        ].sum():
            sentence += (
                f" But {violation_count} certified messages were fooled: that is a bug to report."
            )
        yield sentence
        if model != results.baseline:
            baseline_row = clean_summary.loc[results.baseline]
            yield (
                f"The price: {model} flags {format_percent(row['false_positive_rate'])} of the "
                f"other messages, against {format_percent(baseline_row['false_positive_rate'])} "
                f"for {results.baseline}. With thresholds set for "
                f"{100 * target_false_positive_rate:g}% false positives, it catches "
                f"{_describe_threshold_recall(row)}, against "
                f"{_describe_threshold_recall(baseline_row)}."
            )


def _describe_threshold_recall(row: pd.Series) -> str:
    false_positive_rate = format_percent(row["threshold_false_positive_rate"])
    return f"{format_percent(row['threshold_recall'])} (flagging {false_positive_rate})"


def draw_errors_by_length(results: Results) -> Figure:
    figure, grid = create_panels(["False positives", "Missed"], 2.4)
    table = results["by_length"]
    length_bins = list(table["words"].unique())
    for index, model in enumerate(results.models):
        rows = table[table["model"] == model]
        x_positions = np.arange(len(length_bins)) + 0.3 * (index / len(results.models) - 0.5)
        style: dict[str, Any] = get_line_style(index) | {"label": model, "lw": 1}
        grid[0].errorbar(
            x_positions, *compute_percent_error_bars(rows, "false_positive_rate"), **style
        )
        recall, error_bars = compute_percent_error_bars(rows, "recall")
        grid[1].errorbar(x_positions, 100 - recall, error_bars[::-1], **style)
    grid[0].set_xticks(range(len(length_bins)), length_bins)
    return finalize_line_plot(figure, "Words in the message", "Messages (%)")
