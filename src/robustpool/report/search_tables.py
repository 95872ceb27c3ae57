"""Display tables of search statistics and signs of false robustness."""

from functools import partial

from robustpool.analysis.searches import FLAG_COLUMNS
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
from robustpool.report.formats import format_number, format_points
from robustpool.report.results import Results


def build_search_table(results: Results) -> DisplayTable:
    format_count = "{:,}".format
    return build_table(
        "Searches on the texts that were right when clean, over all runs. Words changed or "
        "injected are means over the successes.",
        order_by_attack(results["search"], results),
        ATTACK_AND_MODEL_COLUMNS,
        {
            "Searched": make_cell_formatter("searched", format_count),
            "Successes": make_cell_formatter("successes", format_count),
            "Mean queries": make_cell_formatter(
                "mean_queries", partial(format_number, pattern=",.0f")
            ),
            "Words": make_cell_formatter(
                "mean_words_changed", partial(format_number, pattern=".1f")
            ),
            "Of the text (%)": make_cell_formatter("mean_share_changed", format_points),
        },
    )


def build_false_robustness_table(results: Results) -> DisplayTable:
    format_count = partial(format_number, pattern=",.0f")
    return build_table(
        "Signs of false robustness, in percent of the searched texts; then how many of them fall "
        "to texts found against the other models, in all and where the direct search failed.",
        order_by_attack(results["search"], results),
        ATTACK_AND_MODEL_COLUMNS,
        {
            **{
                flag.replace("_", " ").capitalize(): make_cell_formatter(flag, format_points)
                for flag in FLAG_COLUMNS
            },
            "Transfers": make_cell_formatter("transfer_successes", format_count),
            "Only by transfer": make_cell_formatter("transfer_only", format_count),
        },
    )


def build_score_gap_table(results: Results) -> DisplayTable:
    return build_table(
        "Attacked accuracy in percent by what scores the search. A positive gap is robustness that "
        "only the probability score shows.",
        results["score_gap"],
        {"Attack": make_cell_formatter("margin_attack"), **MODEL_COLUMN},
        {
            "By margin": make_cell_formatter("margin_accuracy", format_points),
            "By probability": make_cell_formatter("probability_accuracy", format_points),
            "Gap": make_rate_formatter("gap", "+"),
            **COUNT_COLUMN,
        },
    )
