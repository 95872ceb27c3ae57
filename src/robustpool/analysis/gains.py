"""A defence's accuracy gain over its standard model, with and without transfer attacks."""

from collections.abc import Mapping

import pandas as pd

from robustpool.analysis.statistics import (
    Statistics,
    get_transfer_predictions,
    is_worst_case_headline,
)
from robustpool.analysis.uncertainty import Estimate, compare_estimates, get_interval_columns
from robustpool.settings.attack_base import WORST_CASE

COLUMNS = ["model", "standard", "attack", "score", *get_interval_columns("gain", "transfer_gain")]


def build_gain_table(statistics: Statistics, standards: Mapping[str, str]) -> pd.DataFrame:
    """Compare the attacked accuracy of each defended model with that of its standard model.

    Args:
        statistics: The study's predictions and metrics.
        standards: Maps the name of each defended model to the name of its standard model.
    """
    accuracies = {
        model: _estimate_attacked_accuracies(statistics, model)
        for model in {*standards, *standards.values()}
    }
    scores = {attack.name: getattr(attack, "score", None) for attack in statistics.attacks}
    rows = []
    for model, standard in standards.items():
        for attack, estimates in accuracies[model].items():
            row = {
                "model": model,
                "standard": standard,
                "attack": attack,
                "score": scores.get(attack),
            }
            for column, estimate in estimates.items():
                difference = compare_estimates(
                    estimate, accuracies[standard][attack][column], statistics.metrics.design
                )
                row |= dict(
                    zip(
                        get_interval_columns(column),
                        (difference.value, *difference.interval),
                        strict=True,
                    )
                )
            rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)


def _estimate_attacked_accuracies(
    statistics: Statistics, model: str
) -> dict[str, dict[str, Estimate]]:
    """Return the attacked accuracy by attack name and by the gain column that it is used for."""
    predicted, accuracies = statistics.outcomes.load_predictions(model), {}
    for evaluation in statistics.evaluate_model(model, predicted):
        is_redundant = evaluation.attack == WORST_CASE and not is_worst_case_headline(
            statistics.attacks
        )
        if "attacked_accuracy" not in evaluation.estimates or is_redundant:
            continue
        accuracies[evaluation.attack] = {"gain": evaluation.estimates["attacked_accuracy"]}
        if evaluation.attack == WORST_CASE:
            accuracies[WORST_CASE]["transfer_gain"] = accuracies[WORST_CASE]["gain"]
        elif transfer_predictions := get_transfer_predictions(predicted, evaluation.attack):
            worst_case = statistics.metrics.combine_worst_case(
                [evaluation.attacked, *transfer_predictions]
            )
            is_correct = worst_case == statistics.metrics.labels
            accuracies[evaluation.attack]["transfer_gain"] = statistics.metrics.estimate_rate(
                is_correct, evaluation.is_covered
            )
    return accuracies
