"""Classification metrics of one model under one attack: per run, a ratio or a mean of ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from robustpool.analysis.uncertainty import (
    Design,
    Estimate,
    IntArray,
    compute_rate_interval,
    estimate_ratio,
)
from robustpool.settings.attack_base import NO_ATTACK, THRESHOLD_PREDICTION_KEY
from robustpool.settings.defenses import INSERTION_THREATS, SUBSTITUTION_THREATS, get_bound_key

METRICS = (
    "clean_accuracy",
    "clean_macro_f1",
    "attacked_accuracy",
    "attacked_macro_f1",
    "attack_success_rate",
    "false_positive_rate",
    "threshold_recall",
    "threshold_false_positive_rate",
    *(f"certified_{threat}" for threat in (*INSERTION_THREATS, *SUBSTITUTION_THREATS)),
    "sample_clean_accuracy",
)
# Sentinel prediction for a row that an attack did not cover or that has no clean text.
ABSENT = -1

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ClassificationMetrics:
    """Computes metrics against the gold labels of all runs' test rows, which all models share.

    Predictions are arrays of class indices, aligned with `labels`, with `ABSENT` for missing rows.

    Attributes:
        labels: The gold class index of each row.
        positive: The index of the positive class, if the study has one.
        design: The run and the message of each row.
        count_misclassified: Whether a message that is misclassified without the attack counts as a
            success of the attack.
    """

    metric_names: ClassVar[tuple[str, ...]] = METRICS
    # The metrics that get a verdict: (without an attack, under attack).
    verdict_metrics: ClassVar[tuple[str, str]] = ("clean_accuracy", "attacked_accuracy")
    # The metrics that the sweep table reports.
    sweep_metrics: ClassVar[tuple[str, ...]] = ("attack_success_rate",)

    labels: IntArray
    positive: int | None
    design: Design
    count_misclassified: bool

    def estimate_metrics(self, clean: IntArray, attacked: IntArray | None) -> dict[str, Estimate]:
        """Estimate the metrics, by name, from the `clean` and `attacked` predictions.

        Clean metrics and the false positive rate use the whole test fold. The other metrics use the
        rows that the attack covered.
        """
        has_clean_text = clean != ABSENT
        estimates = self._estimate_accuracy_and_f1("clean", clean, has_clean_text)
        if attacked is not None:
            estimates |= self._estimate_accuracy_and_f1("attacked", attacked, attacked != ABSENT)
            if (in_sample := has_clean_text & (attacked != ABSENT)).any():
                estimates["attack_success_rate"] = self.estimate_attack_success(clean, attacked)
                estimates["sample_clean_accuracy"] = self.estimate_rate(
                    clean == self.labels, in_sample
                )
        if self.positive is None:
            return estimates
        negatives = has_clean_text & (self.labels != self.positive)
        return estimates | {
            "false_positive_rate": self.estimate_rate(clean == self.positive, negatives)
        }

    def estimate_fold_metrics(self, predicted: Mapping[str, IntArray]) -> dict[str, Estimate]:
        """Estimate the threshold and certificate metrics, which use the whole test fold."""
        estimates, positives = {}, self.labels == self.positive
        if THRESHOLD_PREDICTION_KEY in predicted:
            is_flagged = predicted[THRESHOLD_PREDICTION_KEY] == self.positive
            estimates["threshold_recall"] = self.estimate_rate(is_flagged, positives)
            estimates["threshold_false_positive_rate"] = self.estimate_rate(is_flagged, ~positives)
        true_positives = positives & (predicted[NO_ATTACK] == self.positive)
        for threat in (name for name in INSERTION_THREATS if get_bound_key(name) in predicted):
            is_certified = predicted[get_bound_key(threat)] == self.positive
            estimates[f"certified_{threat}"] = self.estimate_rate(is_certified, true_positives)
        for threat in (name for name in SUBSTITUTION_THREATS if get_bound_key(name) in predicted):
            is_certified_correct = predicted[get_bound_key(threat)] == self.labels
            estimates[f"certified_{threat}"] = self.estimate_rate(
                is_certified_correct, predicted[NO_ATTACK] != ABSENT
            )
        return estimates

    def estimate_attack_success(self, clean: IntArray, attacked: IntArray) -> Estimate:
        targets = (attacked != ABSENT) & (self.count_misclassified | (clean == self.labels))
        # Magic words also cover the negative messages, unchanged, so those are excluded here.
        # A framing attack covers only negative messages, which then remain its targets.
        if (self.labels[attacked != ABSENT] == self.positive).any():
            targets &= self.labels == self.positive
        return self.estimate_rate(attacked != self.labels, targets)

    def combine_worst_case(self, attacked: Sequence[IntArray]) -> IntArray:
        """Combine predictions: a row is wrong if any attack succeeds, `ABSENT` if any omits it."""
        worst = attacked[0]
        for predictions in attacked[1:]:
            worst = np.where((worst == self.labels) | (predictions == ABSENT), predictions, worst)
        return worst

    def compute_interval(self, metric: str, estimate: Estimate) -> tuple[float, float]:
        return compute_rate_interval(estimate, self.design)

    def estimate_rate(self, hits: Mask, mask: Mask) -> Estimate:
        """Estimate the fraction of the rows in `mask` for which `hits` is true."""
        denominator = mask.astype(float)
        return estimate_ratio(hits * denominator, denominator, self.design)

    def _estimate_accuracy_and_f1(
        self, prefix: str, predicted: IntArray, mask: Mask
    ) -> dict[str, Estimate]:
        estimates = {f"{prefix}_accuracy": self.estimate_rate(predicted == self.labels, mask)}
        if len(np.unique(self.labels[mask])) > 1:
            estimates[f"{prefix}_macro_f1"] = self._estimate_macro_f1(predicted, mask)
        return estimates

    def _estimate_macro_f1(self, predicted: IntArray, mask: Mask) -> Estimate:
        scores = []
        for label in np.unique(self.labels[mask]):
            is_gold, is_predicted = (
                ((classes == label) & mask).astype(float) for classes in (self.labels, predicted)
            )
            scores.append(
                estimate_ratio(2 * is_gold * is_predicted, is_gold + is_predicted, self.design)
            )
        return Estimate(
            np.nanmean([score.per_run for score in scores], axis=0),
            np.mean([score.influence for score in scores], axis=0),
            min(score.message_count for score in scores),
            self.estimate_rate(predicted == self.labels, mask).per_message,
        )
