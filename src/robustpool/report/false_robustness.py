"""Findings on signs of false robustness: searches that fail for reasons other than robustness."""

from collections.abc import Iterator

import pandas as pd

from robustpool.report.formats import format_list, format_percent, format_points, format_range
from robustpool.report.results import Results

# A sign is reported if it affects more than this share of the searched texts.
MIN_REPORTED_SHARE = 0.05

SIGN_TEMPLATES = {
    "saturated": "Saturated scores: {models} gives a probability of exactly 1 on {share} of the "
    "searched texts. That stalls a search scored by probability, but not one scored by margin.",
    "random": "Random outputs: {models} answers the same text differently. Noise-aware searches "
    "average over that, and confirm their successes by fresh draws.",
    "zero_gradient": "Zero gradients: {attacks} got no gradient from {models} on {share} of the "
    "searched texts, so it probably understates the risk.",
    "exhausted": "Exhausted budgets: {attacks} ran out of queries on {share} of the texts searched "
    "against {models}. More queries may find more.",
    "no_candidates": "Nothing to try: {attacks} had no replacement for any word in {share} of the "
    "texts searched against {models}, which count as robust. Does its lexicon fit their language?",
    "unverified": "Unverified successes: for {share} of the texts that {attacks} searched against "
    "{models}, the saved text did not fool the reloaded model. They count as failures, except in "
    "the own figure of a search with `noise: ignored`.",
}


def describe_false_robustness(results: Results) -> Iterator[str]:
    searches = results["search"]
    for sign, template in SIGN_TEMPLATES.items():
        min_share = 0 if sign == "unverified" else MIN_REPORTED_SHARE
        if len(rows := searches[searches[sign] > min_share]):
            share = format_range(
                [format_percent(rows[sign].min()), format_percent(rows[sign].max())]
            )
            yield template.format(**_format_names(rows), share=share)
    if len(rows := searches[searches["best_source_successes"] > searches["successes"]]):
        yield (
            "Transfer beats direct search: texts that {attacks} found against another model fool "
            "{models} more often than those found against itself. Trust only the worst case."
        ).format(**_format_names(rows))
    for (margin_attack, probability_attack), rows in results["score_gap"].groupby(
        ["margin_attack", "probability_attack"]
    ):
        max_gap_row = rows.loc[rows["gap"].idxmax()]
        max_gap = max_gap_row["gap"]
        gap_range = format_range(
            [format_points(rows["gap"].min(), "+"), format_points(max_gap, "+")]
        )
        model_clause = f", most for {max_gap_row.model}" if len(rows) > 1 and max_gap > 0 else ""
        yield (
            f"Scoring by probability ({probability_attack}) instead of by margin ({margin_attack}) "
            f"changes attacked accuracy by {gap_range} points{model_clause}."
        )


def _format_names(rows: pd.DataFrame) -> dict[str, str]:
    """Return the `models` and `attacks` fields of a sentence template."""

    def format_column(column: str) -> str:
        names = rows[column].unique()
        return ("each of " if len(names) > 1 else "") + format_list(names)

    return {"models": format_column("model"), "attacks": format_column("attack")}
