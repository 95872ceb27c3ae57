"""Tables that check certificates against the attacks and split a filter's errors by length."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from robustpool.analysis.metrics import ABSENT
from robustpool.analysis.statistics import ResultRow, Statistics, get_transfer_predictions
from robustpool.analysis.uncertainty import IntArray, get_interval_columns
from robustpool.settings.attack_base import NO_ATTACK, Attack
from robustpool.settings.defenses import get_bound_key
from robustpool.settings.magic_words import Injection

# The threat model that covers an injection whose words are all inserted at one position.
THREAT_BY_POSITION = {"end": "append", "start": "prepend", "single": "insert"}
# Lower bound of each length bin, in words.
LENGTH_BINS = (0, 25, 100, 400)
COLUMNS = {
    "certificates": [
        *("model", "attack", "threat", "caught", "fooled", "certified", "certified_fooled"),
    ],
    "by_length": [
        "model",
        "words",
        *get_interval_columns("false_positive_rate", "recall"),
        "negatives",
        "positives",
    ],
}


def build_guarantee_tables(
    statistics: Statistics,
    models: Sequence[str],
    sweep: Sequence[Injection],
    word_counts: pd.Series,
) -> dict[str, pd.DataFrame]:
    """Build the `certificates` and `by_length` tables, which are empty without a positive class.

    Args:
        statistics: The study's predictions and metrics.
        models: The names of the models to report.
        sweep: The injections of the budget and position sweep.
        word_counts: The length of each message in words, indexed by id.
    """
    rows: dict[str, list[ResultRow]] = {name: [] for name in COLUMNS}
    length_bins = (
        np.digitize(statistics.outcomes.rows["id"].map(word_counts).fillna(0), LENGTH_BINS) - 1
    )
    for model in models if statistics.metrics.positive is not None else ():
        predicted, name = statistics.outcomes.load_predictions(model), {"model": model}
        rows["certificates"] += [
            name | row for row in _count_certified_messages(statistics, predicted, sweep)
        ]
        rows["by_length"] += [
            name | row
            for row in _compute_rates_by_length(statistics, predicted[NO_ATTACK], length_bins)
        ]
    return {name: pd.DataFrame(rows[name], columns=COLUMNS[name]) for name in COLUMNS}


def _count_certified_messages(
    statistics: Statistics, predicted: Mapping[str, IntArray], sweep: Sequence[Injection]
) -> Iterator[ResultRow]:
    """Count per attack the detected positives that are fooled, certified, or both.

    A message counts once per seed. A search includes the texts that it found against other models.
    """
    metrics = statistics.metrics
    attacks_by_name: dict[str, Attack | Injection] = {
        attack.name: attack for attack in statistics.attacks if attack.family == "text"
    }
    attacks_by_name |= {
        f"sweep, {point.budget} words at the {point.position}": point for point in sweep
    }
    for name, attack in attacks_by_name.items():
        threat = THREAT_BY_POSITION.get(getattr(attack, "position", ""))
        if not threat or not {get_bound_key(threat), attack.key} <= predicted.keys():
            continue
        attacked = metrics.combine_worst_case(
            [predicted[attack.key], *get_transfer_predictions(predicted, name)]
        )
        caught = (metrics.labels == metrics.positive) & (predicted[NO_ATTACK] == metrics.positive)
        caught &= attacked != ABSENT
        certified = caught & (predicted[get_bound_key(threat)] == metrics.positive)
        fooled = caught & (attacked != metrics.positive)
        counts = (caught, fooled, certified, certified & fooled)
        values = (name, threat, *(mask.sum() for mask in counts))
        yield dict(zip(COLUMNS["certificates"][1:], values, strict=True))


def _compute_rates_by_length(
    statistics: Statistics, clean: IntArray, length_bins: IntArray
) -> Iterator[ResultRow]:
    metrics, ids = statistics.metrics, statistics.outcomes.rows["id"]
    is_flagged, is_positive = clean == metrics.positive, metrics.labels == metrics.positive
    for bin_index in np.unique(length_bins):
        in_bin, min_words = length_bins == bin_index, LENGTH_BINS[bin_index]
        bin_label = (
            f"{min_words} to {LENGTH_BINS[bin_index + 1] - 1}"
            if min_words < LENGTH_BINS[-1]
            else f"{min_words} or more"
        )
        row: ResultRow = {"words": bin_label}
        for metric, count_column, mask in (
            ("false_positive_rate", "negatives", in_bin & ~is_positive),
            ("recall", "positives", in_bin & is_positive),
        ):
            row |= statistics.build_interval_columns(
                metric, metrics.estimate_rate(is_flagged, mask)
            )
            row[count_column] = ids[mask].nunique()
        yield row
