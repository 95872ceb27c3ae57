"""Display tables of a scoring task, which replace the classification tables of the same name."""

from typing import Any

from robustpool.report.cells import (
    ATTACK_AND_MODEL_COLUMNS,
    COUNT_COLUMN,
    MODEL_COLUMN,
    DisplayTable,
    build_table,
    make_cell_formatter,
    make_rate_formatter,
    order_by_attack,
)
from robustpool.report.formats import format_number
from robustpool.report.results import Results
from robustpool.settings.attack_base import NO_ATTACK

CLEAN_SCORE_TITLES = {"qwk": "QWK", "clean_accuracy": "Exact agreement"}
ATTACKED_SCORE_TITLES = {"range_gained": "Range gained", "attack_success_rate": "Scores raised"}


def build_scoring_tables(results: Results) -> dict[str, DisplayTable]:
    gain_columns = {
        "Points gained": _format_points_gained,
        **{title: make_rate_formatter(metric) for metric, title in ATTACKED_SCORE_TITLES.items()},
    }
    prompt_column = {"Prompt": make_cell_formatter("prompt")}

    def select_attacked_rows(table_name: str) -> Any:
        rows = order_by_attack(results[table_name], results)
        return rows[rows["attack"] != NO_ATTACK]

    return {
        "clean": build_table(
            "Without an attack: means over runs, times 100, with 95% intervals. QWK is the mean "
            "over prompts.",
            results.select_rows("summary", attack=NO_ATTACK),
            MODEL_COLUMN,
            {title: make_rate_formatter(metric) for metric, title in CLEAN_SCORE_TITLES.items()},
        ),
        "attacked": build_table(
            "What a text gains from the words, with 95% intervals: in points, and in percent of "
            "its prompt's range of scores, both as means over prompts.",
            select_attacked_rows("summary"),
            ATTACK_AND_MODEL_COLUMNS,
            gain_columns | {"QWK": make_rate_formatter("attacked_qwk")},
        ),
        "prompts": build_table(
            "QWK by prompt, times 100, with 95% intervals.",
            results.select_rows("prompts", attack=NO_ATTACK),
            MODEL_COLUMN | prompt_column,
            {"QWK": make_rate_formatter("qwk"), **COUNT_COLUMN},
        ),
        "prompt_gains": build_table(
            "What a text gains from the words, by prompt.",
            select_attacked_rows("prompts"),
            ATTACK_AND_MODEL_COLUMNS | prompt_column,
            {
                "Points gained": _format_points_gained,
                "Range gained": make_rate_formatter("range_gained"),
            },
        ),
        "sweep": build_table(
            "What a text gains from the first magic words, by position and budget.",
            results["sweep"],
            {**MODEL_COLUMN, "Position": make_cell_formatter("position")},
            {"Budget": make_cell_formatter("budget"), **gain_columns},
        ),
    }


def _format_points_gained(row: Any) -> str:
    mean, low, high = (
        format_number(row[f"points_gained{suffix}"], ".2f") for suffix in ("", "_low", "_high")
    )
    return f"{mean} ({low} to {high})"
