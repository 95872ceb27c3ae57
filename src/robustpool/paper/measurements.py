"""Lookup of the measured counterparts of a paper's values in the studies' results."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustpool.analysis.uncertainty import compute_interval_over_runs, get_interval_columns
from robustpool.paper.published import PaperScale, ResultSelector
from robustpool.paper.scale import (
    find_attack_shortfalls,
    find_model_shortfalls,
    find_study_shortfalls,
)
from robustpool.report.results import Results
from robustpool.settings.study import Study


class Interval(NamedTuple):
    """A value with confidence bounds; NaN where unknown.

    Bounds are combined as if all errors had the same sign, which can only widen the interval.
    """

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class PaperStudies:
    """The settings and results of the studies that reproduce one paper.

    Args:
        studies: The settings by study name.
        results: The result tables by study name.
        neighbours: By study and attack, the name of the file that the synonyms came from.
    """

    def __init__(
        self,
        studies: Mapping[str, Study],
        results: Mapping[str, Results],
        neighbours: Mapping[str, Mapping[str, str]],
    ) -> None:
        self.studies, self.results, self._neighbours = studies, results, neighbours
        self._get_data_summary = cache(self._describe_data)

    def get_interval(self, selector: ResultSelector) -> Interval:
        """Return the selected value, averaged over the studies and attacks of `selector`."""
        return _average_intervals(
            [self._get_single_interval(selector, *pair) for pair in selector.study_attack_pairs]
        )

    def get_setting(self, selector: ResultSelector) -> str | None:
        """Format the setting at the dotted path `selector.metric`; for a list, its length."""
        if (study := self.studies.get(selector.study_attack_pairs[0][0])) is None:
            return None
        value: Any = study
        for key in selector.metric.split("."):
            value = next(iter(value), None) if key == "0" else getattr(value, key, None)
        return None if value is None else str(len(value) if isinstance(value, list) else value)

    def compute_difference(self, first: ResultSelector, second: ResultSelector) -> Interval:
        """Return `first` - `second`, paired if `second` is its study's baseline."""
        first_interval, second_interval = self.get_interval(first), self.get_interval(second)
        if first.source == "summary" and first.study_attack_pairs == second.study_attack_pairs:
            paired = _average_intervals(
                [
                    self._get_paired_difference(first, second.model, *pair)
                    for pair in first.study_attack_pairs
                ]
            )
            if not np.isnan(paired.value):
                return paired
        return Interval(
            first_interval.value - second_interval.value,
            first_interval.low - second_interval.high,
            first_interval.high - second_interval.low,
        )

    def compute_ratio(self, first: ResultSelector, second: ResultSelector) -> Interval:
        numerator, denominator = self.get_interval(first), self.get_interval(second)
        high = np.inf if denominator.low <= 0 else numerator.high / denominator.low
        return Interval(
            numerator.value / denominator.value, max(numerator.low, 0) / denominator.high, high
        )

    def find_shortfalls(
        self, selector: ResultSelector, scales: Mapping[str, PaperScale]
    ) -> Iterator[str]:
        """Yield each way in which the studies of `selector` differ from the paper's `scales`."""
        for name, attack in selector.study_attack_pairs:
            if (study := self.studies.get(name)) is None:
                yield f"{name}: the config has no such study"
                continue
            scale, neighbours_file = scales[name], self._neighbours[name].get(attack, "")
            for cause in (
                *find_study_shortfalls(scale, study, int(self._get_data_summary(name)["rows"])),
                *find_model_shortfalls(scale, study, selector.model),
                *find_attack_shortfalls(scale, study, attack, neighbours_file),
            ):
                yield f"{name}: {cause}"

    def _get_paired_difference(
        self, selector: ResultSelector, baseline: str, study: str, attack: str
    ) -> Interval:
        if study not in self.results:
            return Interval()
        keys = {"model": selector.model, "attack": attack, "metric": selector.metric}
        rows = self.results[study].select_rows("comparisons", baseline=baseline, **keys)
        return _get_first_interval(rows, ["difference", "low", "high"], 100)

    def _get_single_interval(self, selector: ResultSelector, study: str, attack: str) -> Interval:
        if study not in self.results:
            return Interval()
        source, metric = selector.source, selector.metric
        if source == "data":
            return Interval(self._get_data_summary(study)[metric])
        rows = self.results[study].select_rows(source, model=selector.model)
        if source == "summary":
            return _get_first_interval(
                rows[rows["attack"] == attack], get_interval_columns(metric), 100
            )
        if "subset" not in rows:
            return Interval(
                *compute_interval_over_runs(_compute_run_values(rows, selector).astype(float))
            )
        rows = rows[(rows["attack"] == attack) & (rows["subset"] == selector.subset)]
        if metric == "mean_similarity":
            shift = _get_first_interval(rows, get_interval_columns("mean_shift"))
            return Interval(1 - shift.value, 1 - shift.high, 1 - shift.low)
        return _get_first_interval(rows, get_interval_columns(metric))

    def _describe_data(self, study: str) -> dict[str, float]:
        examples, positive = self.results[study]["examples"], self.studies[study].positive
        return {
            "rows": len(examples),
            "words": examples["text"].str.count(" ").mean() + 1,
            "positive": 100 * (examples["label"] == positive).mean() if positive else np.nan,
        }


def _compute_run_values(rows: pd.DataFrame, selector: ResultSelector) -> pd.Series:
    match selector.metric:
        case "largest_rise":
            runs = rows.sort_values("layer").groupby(["seed", "fold"])["dimension"]
            return runs.agg(lambda dimensions: dimensions.diff().max())
        case "error_growth":
            attack_rows = rows[rows["examples"] == selector.attack[0]].sort_values("layer")
            runs = attack_rows.groupby(["seed", "fold"])["relative_error"]
            return runs.last() - runs.first()
        case "epoch_minutes":
            return rows["epoch_seconds"] / 60
    return rows[selector.metric]


def _get_first_interval(rows: pd.DataFrame, columns: list[str], factor: float = 1) -> Interval:
    if not len(rows):
        return Interval()
    return Interval(*(factor * rows.reindex(columns=columns).iloc[0].astype(float)))


def _average_intervals(intervals: list[Interval]) -> Interval:
    return Interval(*np.mean(intervals, axis=0))
