"""Display tables of the accuracy gains and computational costs of defences."""

from typing import Any

import pandas as pd

from robustpool.analysis.costs import COST_COLUMNS
from robustpool.analysis.uncertainty import compute_interval_over_runs
from robustpool.report.cells import (
    ATTACK_AND_MODEL_COLUMNS,
    MODEL_COLUMN,
    CellFormatter,
    DisplayTable,
    build_table,
    make_cell_formatter,
    make_rate_formatter,
    order_by_attack,
)
from robustpool.report.formats import MISSING_VALUE, format_number
from robustpool.report.results import Results, format_attack_title
from robustpool.settings.attack_base import NO_ATTACK


def build_gains_table(results: Results) -> DisplayTable:
    return build_table(
        "Attacked accuracy minus that of the standard model with the same pooling, in points with "
        "95% intervals: under the attack itself, and with the texts it found against other models, "
        "which the worst case always includes.",
        order_by_attack(results["gains"], results).astype({"score": object}).fillna({"score": ""}),
        {**ATTACK_AND_MODEL_COLUMNS, "Scored by": make_cell_formatter("score")},
        {
            "Gain": make_rate_formatter("gain", "+"),
            "With transferred texts": make_rate_formatter("transfer_gain", "+"),
        },
    )


def build_side_by_side_table(results: Results) -> DisplayTable:
    """Combine the SMAAT paper's Tables 1 and 2. The result is empty without a defence."""
    noise_ignoring_attacks = set(results["noise_gap"]["ignoring_attack"])
    attacks = [
        attack
        for attack in results.get_attacks_in_family("text")
        if attack not in noise_ignoring_attacks
    ]

    def make_accuracy_formatter(attack: str) -> CellFormatter:
        format_cell = make_rate_formatter(
            "clean_accuracy" if attack == NO_ATTACK else "attacked_accuracy"
        )
        return lambda row: format_cell(results.get_summary(attack).loc[row["model"]])

    def make_cost_formatter(column: str, pattern: str) -> CellFormatter:
        def format_cell(row: Any) -> str:
            runs = results.select_rows("costs", model=row["model"])[column]
            mean, low, high = compute_interval_over_runs(runs)
            interval = f" ({max(low, 0):{pattern}} to {high:{pattern}})" if pd.notna(low) else ""
            return format_number(mean, pattern) + interval

        return format_cell

    return build_table(
        "Accuracy in percent, and cost, with 95% intervals. A refit's training time is its own, on "
        "top of the standard run's.",
        pd.DataFrame({"model": results.models if len(results["gains"]) else []}),
        MODEL_COLUMN,
        {
            "Clean": make_accuracy_formatter(NO_ATTACK),
            **{format_attack_title(attack): make_accuracy_formatter(attack) for attack in attacks},
            "Training (s)": make_cost_formatter("training_seconds", ",.0f"),
            "Inference (ms)": make_cost_formatter("inference_ms", ".2f"),
        },
    )


def build_costs_table(results: Results) -> DisplayTable:
    def make_values_formatter(column: str) -> CellFormatter:
        return lambda row: ", ".join(f"{value:g}" for value in sorted(set(row[column].dropna())))

    def make_mean_formatter(column: str, pattern: str) -> CellFormatter:
        return lambda row: format_number(row[column].astype(float).mean(), pattern)

    runs = (
        {"model": model, **results.select_rows("costs", model=model)[COST_COLUMNS]}
        for model in results.models
    )
    formatters = {
        **MODEL_COLUMN,
        "Layer": make_values_formatter("layer"),
        "Epsilon": make_values_formatter("epsilon"),
        "Learning rate": make_values_formatter("learning_rate"),
        "Training (s)": make_mean_formatter("training_seconds", ",.1f"),
        "Per epoch (s)": make_mean_formatter("epoch_seconds", ",.2f"),
        "In forward passes": make_mean_formatter("forward_passes", ".2f"),
        "Inference (ms per text)": make_mean_formatter("inference_ms", ".2f"),
        "Logit gap": make_mean_formatter("logit_gap", ".1f"),
    }
    table = pd.DataFrame(
        [{title: format_cell(row) for title, format_cell in formatters.items()} for row in runs]
    )
    return DisplayTable(
        "Cost, as means over runs, and what any run chose. A refit's time is its own, and also "
        "given in forward passes over its training rows. Jobs that share a machine slow each "
        "other. The logit gap is the median lead of the chosen class.",
        table.loc[:, ~table.isin(["", MISSING_VALUE]).all()],
        1,
    )
