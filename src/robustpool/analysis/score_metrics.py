"""Metrics of a scoring task, computed per run and prompt and then averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from robustpool.analysis.metrics import ABSENT, METRICS, ClassificationMetrics, Mask
from robustpool.analysis.uncertainty import (
    ALPHA,
    Estimate,
    FloatArray,
    IntArray,
    compute_message_ratios,
    compute_standard_errors,
)
from robustpool.data.scores import compute_quadratic_weighted_kappa

SCORE_METRICS = ("qwk", "attacked_qwk", "points_gained", "range_gained")

# Maps the row indices of one run and prompt to the statistic and each row's influence on it.
GroupStatistic = Callable[[IntArray], tuple[float, FloatArray]]


@dataclass(frozen=True)
class ScoringMetrics(ClassificationMetrics):
    """Metrics for scores: accuracy is exact agreement, and an attack succeeds if the score rises.

    Attributes:
        decode_scores: Maps class indices to numeric scores.
        prompts: The prompt index of each row.
        ranges: Per row, the highest minus the lowest score of its prompt.
    """

    metric_names: ClassVar = (*METRICS, *SCORE_METRICS)
    verdict_metrics: ClassVar = ("qwk", "range_gained")
    sweep_metrics: ClassVar = ("attack_success_rate", "points_gained", "range_gained")

    decode_scores: Callable[[IntArray], FloatArray]
    prompts: IntArray
    ranges: FloatArray

    def estimate_metrics(self, clean: IntArray, attacked: IntArray | None) -> dict[str, Estimate]:
        has_clean_text = np.asarray(clean != ABSENT)
        estimates = {
            "clean_accuracy": self.estimate_rate(clean == self.labels, has_clean_text),
            "qwk": self._estimate_kappa(clean, has_clean_text),
        }
        if attacked is None:
            return estimates
        score_gains = self.decode_scores(attacked) - self.decode_scores(clean)
        return estimates | {
            "attacked_accuracy": self.estimate_rate(attacked == self.labels, has_clean_text),
            "attack_success_rate": self.estimate_rate(score_gains > 0, has_clean_text),
            "attacked_qwk": self._estimate_kappa(attacked, has_clean_text),
            "points_gained": self._estimate_mean(score_gains, has_clean_text),
            "range_gained": self._estimate_mean(score_gains / self.ranges, has_clean_text),
        }

    def combine_worst_case(self, attacked: Sequence[IntArray]) -> IntArray:
        """Combine predictions by taking the highest score of each row."""
        highest = np.argmax([self.decode_scores(predictions) for predictions in attacked], axis=0)
        return np.asarray(np.stack(attacked)[highest, np.arange(len(highest))])

    def compute_interval(self, metric: str, estimate: Estimate) -> tuple[float, float]:
        if metric not in SCORE_METRICS:
            return super().compute_interval(metric, estimate)
        if estimate.is_constant:
            return np.nan, np.nan
        margin = compute_standard_errors(
            estimate.influence, estimate.run_count, self.design
        ).compute_margin(ALPHA / 2)
        low, high = estimate.value - margin, estimate.value + margin
        return (low, high) if metric == "points_gained" else (max(low, -1), min(high, 1))

    def _estimate_mean(self, values: FloatArray, mask: Mask) -> Estimate:
        def compute_mean(rows: IntArray) -> tuple[float, FloatArray]:
            return values[rows].mean(), (values[rows] - values[rows].mean()) / len(rows)

        return self._average_over_prompts(compute_mean, mask, values)

    def _estimate_kappa(self, predicted: IntArray, mask: Mask) -> Estimate:
        all_gold_scores, all_predicted_scores = (
            self.decode_scores(self.labels),
            self.decode_scores(predicted),
        )

        def compute_kappa(rows: IntArray) -> tuple[float, FloatArray]:
            gold_scores, predicted_scores = all_gold_scores[rows], all_predicted_scores[rows]
            if np.isnan(kappa := compute_quadratic_weighted_kappa(gold_scores, predicted_scores)):
                return kappa, np.zeros(len(rows))
            # Kappa is 1 - observed / expected disagreement; this is the delta method on both.
            observed = np.square(gold_scores - predicted_scores)
            expected = np.square(gold_scores - predicted_scores.mean()) + np.square(
                predicted_scores - gold_scores.mean()
            )
            chance_disagreement = (
                expected.mean() - (gold_scores.mean() - predicted_scores.mean()) ** 2
            )
            deviations = (1 - kappa) * (expected - expected.mean()) - (observed - observed.mean())
            return kappa, deviations / (chance_disagreement * len(rows))

        return self._average_over_prompts(
            compute_kappa, mask, -np.square(all_gold_scores - all_predicted_scores)
        )

    def _average_over_prompts(
        self, statistic: GroupStatistic, mask: Mask, row_values: FloatArray
    ) -> Estimate:
        """Average `statistic` over each run's prompts. It must increase with `row_values`."""
        run, prompt_count = self.design.run, int(self.prompts.max()) + 1
        rows = np.flatnonzero(mask)
        rows = rows[np.argsort((run * prompt_count + self.prompts)[rows], kind="stable")]
        boundaries = np.flatnonzero(np.diff((run * prompt_count + self.prompts)[rows])) + 1
        values, influence = (
            np.full((self.design.run_count, prompt_count), np.nan),
            np.zeros(len(run)),
        )
        for group in np.split(rows, boundaries):
            values[run[group[0]], self.prompts[group[0]]], influence[group] = statistic(group)
        prompts_per_run = np.isfinite(values).sum(axis=1)
        per_run = np.where(
            prompts_per_run > 0, np.nansum(values, axis=1) / prompts_per_run.clip(min=1), np.nan
        )
        if prompts_per_run.any():
            # As in `estimate_ratio`, a run's influences sum to its deviation from the mean.
            run_sizes = np.bincount(run[rows], minlength=len(prompts_per_run)).clip(min=1)
            run_deviations = np.nan_to_num(per_run - np.nanmean(per_run)) / run_sizes
            influence = influence / prompts_per_run.clip(min=1)[run] + run_deviations[run] * mask
            influence /= np.count_nonzero(prompts_per_run)
        per_message = compute_message_ratios(row_values * mask, mask.astype(float), self.design)
        message_count = int(np.isfinite(per_message).sum())
        return Estimate(per_run, influence, message_count, per_message, is_rate=False)
