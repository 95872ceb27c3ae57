"""Intervals and tests that account for both training noise and the sampling of messages.

A row is one message in one run. Rows of a run share a trained model, and rows of a message (or its
duplicates) recur with every seed, so the variance is clustered both ways. This variant performed
best in benchmarks/verdict_simulation.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

ALPHA = 0.05
POWER = 0.8
# A variance below this is floating-point noise.
VARIANCE_TOLERANCE = 1e-24

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.intp]


class Design:
    """The cluster structure of the rows, as zero-based codes.

    Attributes:
        run: The run of each row.
        message: The message of each row; duplicates share a code.
        run_count: The number of runs.
        cell: The (message, run) pair of each row.
    """

    def __init__(self, run: IntArray, message: IntArray) -> None:
        self.run = run
        self.message = message
        self.run_count = int(run.max()) + 1
        self.cell = np.unique(message * self.run_count + run, return_inverse=True)[1]


@dataclass(frozen=True)
class Estimate:
    """A mean over runs.

    Attributes:
        per_run: The value in each run, or NaN where it is undefined.
        influence: Each row's first-order contribution to the estimation error.
        message_count: The number of distinct messages in the denominator.
        per_message: The value for each message, or NaN for an excluded one. Only its order matters.
        is_rate: Whether the value is bounded by 0 and 1.
    """

    per_run: FloatArray
    influence: FloatArray
    message_count: int
    per_message: FloatArray
    is_rate: bool = True

    @property
    def is_constant(self) -> bool:
        """Whether its variance is zero, as at a rate of 0 or 1."""
        return bool(np.square(self.influence).sum() <= VARIANCE_TOLERANCE)

    @property
    def run_count(self) -> int:
        return int(np.isfinite(self.per_run).sum())

    @property
    def value(self) -> float:
        return float(np.nanmean(self.per_run)) if self.run_count else np.nan


@dataclass(frozen=True)
class StandardErrors:
    """The standard errors of an estimate.

    Margins and p-values use Student's t on `two_way`, but are never smaller than those from
    `sampling` alone, because a few runs can agree closely by chance.

    Attributes:
        two_way: The standard error, clustered by run and by message.
        degrees_of_freedom: The degrees of freedom of `two_way`.
        sampling: The standard error from the sampling of messages alone.
    """

    two_way: float
    degrees_of_freedom: float
    sampling: float

    def compute_margin(self, *tail_probabilities: float) -> float:
        """Return the margin of error for the summed upper quantiles at `tail_probabilities`."""
        two_way = stats.t.isf(tail_probabilities, self.degrees_of_freedom).sum() * self.two_way
        return float(np.maximum(two_way, stats.norm.isf(tail_probabilities).sum() * self.sampling))

    def compute_p_value(self, difference: float) -> float:
        """Return the two-sided p-value of `difference`.

        It is 0 at zero variance, where `compare_estimates` uses the sign test instead.
        """
        if self.sampling == 0:
            return 0.0
        two_way = stats.t.sf(abs(difference) / self.two_way, self.degrees_of_freedom)
        return float(2 * np.maximum(two_way, stats.norm.sf(abs(difference) / self.sampling)))


@dataclass(frozen=True)
class Difference:
    value: float
    error: StandardErrors
    p_value: float
    interval: tuple[float, float]

    def compute_detectable_difference(self, comparison_count: int) -> float:
        """Return the true difference that is detected with 80% power at Holm's strictest level."""
        if self.error.sampling == 0:
            return np.nan
        return self.error.compute_margin(ALPHA / 2 / comparison_count, 1 - POWER)


def get_interval_columns(*metrics: str) -> list[str]:
    """Return the column names `<metric>`, `<metric>_low` and `<metric>_high` of each metric."""
    return [f"{metric}{suffix}" for metric in metrics for suffix in ("", "_low", "_high")]


def estimate_ratio(numerator: FloatArray, denominator: FloatArray, design: Design) -> Estimate:
    """Estimate sum(numerator) / sum(denominator) per run, omitting runs whose denominator is 0."""
    run_denominators = np.bincount(design.run, denominator, design.run_count)
    is_defined = run_denominators > 0
    per_message = compute_message_ratios(numerator, denominator, design)
    if not is_defined.any():
        return Estimate(
            np.full(design.run_count, np.nan), np.zeros(len(design.run)), 0, per_message
        )
    scale = np.divide(1, run_denominators, out=np.zeros(design.run_count), where=is_defined)
    per_run = np.where(
        is_defined, np.bincount(design.run, numerator, design.run_count) * scale, np.nan
    )
    residual = numerator - np.nanmean(per_run) * denominator
    influence = residual * scale[design.run] / is_defined.sum()
    return Estimate(per_run, influence, int(np.isfinite(per_message).sum()), per_message)


def compute_message_ratios(
    numerator: FloatArray, denominator: FloatArray, design: Design
) -> FloatArray:
    """Per message, sum(numerator) / sum(denominator), or NaN where the latter is zero."""
    sums, counts = (np.bincount(design.message, values) for values in (numerator, denominator))
    return np.asarray(np.divide(sums, counts, out=np.full(len(counts), np.nan), where=counts > 0))


def compute_variance_components(
    influence: FloatArray, run_count: int, design: Design
) -> tuple[float, float, float]:
    """Return the variance when clustering by run, by message, and by (message, run) pair."""
    by_run, by_message, by_cell = (
        float(np.square(np.bincount(codes, influence)).sum())
        for codes in (design.run, design.message, design.cell)
    )
    return by_run * run_count / max(run_count - 1, 1), by_message, by_cell


def compute_standard_errors(
    influence: FloatArray, run_count: int, design: Design
) -> StandardErrors:
    """Compute the standard errors. With `run_count` < 2, they reflect only message sampling."""
    by_run, by_message, by_cell = compute_variance_components(influence, run_count, design)
    message_component = max(by_message - by_cell, 0)
    sampling = (by_cell + message_component) ** 0.5
    if run_count < 2 or by_run < VARIANCE_TOLERANCE:
        return StandardErrors(sampling, np.inf, sampling if sampling**2 > VARIANCE_TOLERANCE else 0)
    # Satterthwaite approximation: only the run component is estimated from few observations.
    total = by_run + message_component
    return StandardErrors(total**0.5, (run_count - 1) * (total / by_run) ** 2, sampling)


def compute_rate_interval(estimate: Estimate, design: Design) -> tuple[float, float]:
    """Compute Wilson's interval at the effective sample size: within [0, 1], of nonzero width."""
    if not estimate.run_count:
        return np.nan, np.nan
    rate, sample_size = estimate.value, float(estimate.message_count)
    error = compute_standard_errors(estimate.influence, estimate.run_count, design)
    if error.sampling > 0 and 0 < rate < 1:
        sample_size = (
            rate * (1 - rate) * (stats.norm.isf(ALPHA / 2) / error.compute_margin(ALPHA / 2)) ** 2
        )
    low, high = proportion_confint(rate * sample_size, sample_size, ALPHA, method="wilson")
    return min(float(low), rate), max(float(high), rate)


def compute_interval_over_runs(values: ArrayLike) -> tuple[float, float, float]:
    """Return (mean, low, high) by Student's t, for values that are not stored per message."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return float(values[0]) if len(values) else np.nan, np.nan, np.nan
    margin = stats.t.isf(ALPHA / 2, len(values) - 1) * stats.sem(values)
    return values.mean(), values.mean() - margin, values.mean() + margin


def compare_estimates(model: Estimate, baseline: Estimate, design: Design) -> Difference:
    """Test the paired difference `model` - `baseline`. With one run, its error is NaN.

    Where the variance of either estimate or of their difference is zero, Student's t understates
    the error, so an exact test and a score interval on the distinct messages bound its result.
    """
    value, run_count = model.value - baseline.value, min(model.run_count, baseline.run_count)
    if run_count < 2:
        return Difference(value, StandardErrors(np.nan, np.nan, np.nan), np.nan, (np.nan, np.nan))
    error = compute_standard_errors(model.influence - baseline.influence, run_count, design)
    p_value, margin = error.compute_p_value(value), error.compute_margin(ALPHA / 2)
    low, high = value - margin, value + margin
    if error.sampling == 0 or model.is_constant or baseline.is_constant:
        p_value = max(p_value, compute_sign_test(model.per_message - baseline.per_message))
        if model.is_rate:
            bounds = compute_score_interval(value, min(model.message_count, baseline.message_count))
            low, high = min(low, bounds[0]), max(high, bounds[1])
        elif error.sampling == 0:
            low = high = np.nan
    if model.is_rate:
        low, high = max(low, -1), min(high, 1)
    return Difference(value, error, p_value, (low, high))


def compute_sign_test(differences: FloatArray) -> float:
    """The exact two-sided p-value; `differences` of zero or NaN do not count."""
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def compute_score_interval(difference: float, message_count: int) -> tuple[float, float]:
    """Newcombe's interval for a difference of two rates whose disagreements all have one sign."""
    magnitude = min(abs(difference), 1)
    low, high = proportion_confint(magnitude * message_count, message_count, ALPHA, method="wilson")
    opposite_bound = proportion_confint(0, message_count, ALPHA, method="wilson")[1]
    low = magnitude - np.hypot(magnitude - low, opposite_bound)
    return (float(low), float(high)) if difference >= 0 else (-float(high), -float(low))


def adjust_holm(p_values: Sequence[float]) -> FloatArray:
    """Return Holm-adjusted p-values; NaN stays NaN."""
    unadjusted = np.asarray(p_values, dtype=float)
    order = np.argsort(unadjusted)
    adjusted = np.empty_like(unadjusted)
    adjusted[order] = np.maximum.accumulate(unadjusted[order] * np.arange(len(unadjusted), 0, -1))
    return adjusted.clip(max=1)
