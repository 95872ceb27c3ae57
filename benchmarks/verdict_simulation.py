"""False alarms and power of candidate tests for the verdict, on studies with a known effect.

    python benchmarks/verdict_simulation.py [--studies 2000]

A model classifies a message correctly if a sum of latent terms is positive: a model effect, a
message effect, a model-message interaction that recurs with every seed, a run effect, and noise.
Half of the messages (the ham) are nearly always classified correctly.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from robustpool.analysis.uncertainty import (
    ALPHA,
    Design,
    FloatArray,
    adjust_holm,
    compare_estimates,
    compute_variance_components,
    estimate_ratio,
)

MESSAGE_COUNT = 1500
MODEL_COUNT = 4
RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Scenario:
    run_noise: float
    message_noise: float
    # Attacked accuracy, as a fraction, that the second model gains in the power study.
    gain: float
    # Multiplies the run noise of the second model.
    noise_factor: float = 1
    # Bimodal run effects, as under attacks at the start of a message.
    is_bimodal: bool = False


SCENARIOS = {
    "training noise": Scenario(0.6, 0.2, gain=0.12),
    "message noise": Scenario(0.02, 1.5, gain=0.03),
    "both": Scenario(0.12, 1.0, gain=0.04),
    "neither": Scenario(0, 0, gain=0.02),
    "one unsteady model": Scenario(0.2, 0.2, gain=0.12, noise_factor=4),
    "runs hold or collapse": Scenario(1.2, 0.2, gain=0.18, is_bimodal=True),
}


@dataclass(frozen=True)
class SimulatedStudy:
    """`correct[model, row]`; the first model is the baseline."""

    correct: FloatArray
    design: Design
    fold_count: int

    def compute_run_means(self) -> FloatArray:
        sums = np.array([np.bincount(self.design.run, row) for row in self.correct])
        return np.asarray(sums / np.bincount(self.design.run))


def simulate_study(
    scenario: Scenario, seed_count: int, fold_count: int, gain: float, rng: np.random.Generator
) -> SimulatedStudy:
    message = np.tile(np.arange(MESSAGE_COUNT), seed_count)
    run = np.concatenate(
        [
            seed * fold_count + rng.permutation(MESSAGE_COUNT) % fold_count
            for seed in range(seed_count)
        ]
    )
    run_effects = rng.normal(size=(MODEL_COUNT, seed_count * fold_count))
    if scenario.is_bimodal:
        run_effects = np.sign(run_effects)
    run_effects *= scenario.run_noise * np.array([1, scenario.noise_factor, 1, 1])[:, None]
    interactions = rng.normal(size=(MODEL_COUNT, MESSAGE_COUNT)) * scenario.message_noise
    latent = run_effects[:, run] + (interactions + rng.normal(size=MESSAGE_COUNT))[:, message]
    latent += rng.normal(size=latent.shape) * 0.7
    # With `gain` 0, every model detects half of the spam, regardless of its noise.
    latent[1] -= np.quantile(_sample_latent_scores(scenario, rng), 0.5 - 2 * gain) if gain else 0
    ham_correct = rng.random(latent.shape) > 0.02
    correct = np.where(message % 2 == 0, latent > 0, ham_correct).astype(float)
    return SimulatedStudy(correct, Design(run, message), fold_count)


def _sample_latent_scores(scenario: Scenario, rng: np.random.Generator) -> FloatArray:
    run_effects, residuals = rng.normal(size=(2, 20_000))
    run_effects = (
        (np.sign(run_effects) if scenario.is_bimodal else run_effects)
        * scenario.run_noise
        * scenario.noise_factor
    )
    return np.asarray(run_effects + residuals * np.sqrt(scenario.message_noise**2 + 1 + 0.7**2))


def run_two_way_t_test(study: SimulatedStudy) -> list[float]:
    ones = np.ones(len(study.design.run))
    baseline, *others = (estimate_ratio(row, ones, study.design) for row in study.correct)
    return [compare_estimates(other, baseline, study.design).p_value for other in others]


def run_plain_two_way_t_test(study: SimulatedStudy) -> list[float]:
    """Use Cameron, Gelbach and Miller's unmodified variance, with runs - 1 degrees of freedom."""
    design, p_values = study.design, []
    for difference in study.correct[1:] - study.correct[0]:
        estimate = estimate_ratio(difference, np.ones(len(difference)), design)
        by_run, by_message, by_cell = compute_variance_components(
            estimate.influence, design.run_count, design
        )
        error = max(by_run + by_message - by_cell, 1e-12) ** 0.5
        p_values.append(2 * stats.t.sf(abs(estimate.value) / error, design.run_count - 1))
    return p_values


def run_two_way_bootstrap(study: SimulatedStudy) -> list[float]:
    """Percentile intervals from resampling runs and messages independently."""
    design, p_values = study.design, []
    message_weights = _draw_resample_counts(MESSAGE_COUNT)
    run_weights = _draw_resample_counts(design.run_count)

    def compute_resampled_totals(values: FloatArray) -> FloatArray:
        table = np.zeros((MESSAGE_COUNT, design.run_count), dtype=np.float32)
        table[design.message, design.run] = values
        return np.asarray(((message_weights @ table) * run_weights).sum(axis=1))

    for difference in study.correct[1:] - study.correct[0]:
        resampled = compute_resampled_totals(difference)
        p_values.append(min(1, 2 * min((resampled <= 0).mean(), (resampled >= 0).mean())))
    return p_values


@cache
def _draw_resample_counts(size: int) -> NDArray[np.float32]:
    counts = np.random.default_rng(size).multinomial(size, [1 / size] * size, RESAMPLE_COUNT)
    return counts.astype(np.float32)


def run_paired_t_test(study: SimulatedStudy, overlap: float = 0) -> list[float]:
    means = study.compute_run_means()
    differences, run_count = means[1:] - means[0], means.shape[1]
    error = np.sqrt(differences.var(axis=1, ddof=1) * (1 / run_count + overlap)).clip(1e-12)
    return list(2 * stats.t.sf(abs(differences.mean(axis=1)) / error, run_count - 1))


def run_nadeau_bengio_test(study: SimulatedStudy) -> list[float]:
    return run_paired_t_test(study, overlap=1 / (study.fold_count - 1))


def run_pooled_t_test(study: SimulatedStudy) -> list[float]:
    """Use a randomised block design, which estimates one noise variance from all models' runs."""
    means = study.compute_run_means()
    residuals = means - means.mean(axis=0) - means.mean(axis=1, keepdims=True) + means.mean()
    degrees_of_freedom = (MODEL_COUNT - 1) * (means.shape[1] - 1)
    error = np.sqrt(2 * np.square(residuals).sum() / degrees_of_freedom / means.shape[1])
    return list(
        2 * stats.t.sf(abs((means[1:] - means[0]).mean(axis=1)) / error, degrees_of_freedom)
    )


def run_pooled_mcnemar_test(study: SimulatedStudy) -> list[float]:
    differences = study.correct[1:] - study.correct[0]
    return [mcnemar([[0, (row > 0).sum()], [(row < 0).sum(), 0]]).pvalue for row in differences]


TESTS: dict[str, Callable[[SimulatedStudy], list[float]]] = {
    "**two-way t (used)**": run_two_way_t_test,
    "two-way t, runs - 1 df": run_plain_two_way_t_test,
    "two-way bootstrap": run_two_way_bootstrap,
    "paired t over runs": run_paired_t_test,
    "t with pooled noise": run_pooled_t_test,
    "Nadeau-Bengio": run_nadeau_bengio_test,
    "McNemar, pooled": run_pooled_mcnemar_test,
}


def estimate_rejection_rates(
    scenario: Scenario, seed_count: int, fold_count: int, study_count: int
) -> dict[str, FloatArray]:
    """Per test: false alarms with one comparison, with three under Holm, and power under Holm."""
    rng = np.random.default_rng(0)
    rejection_counts = {name: np.zeros(3) for name in TESTS}
    for _ in range(study_count):
        null_study = simulate_study(scenario, seed_count, fold_count, 0, rng)
        effect_study = simulate_study(scenario, seed_count, fold_count, scenario.gain, rng)
        for name, test in TESTS.items():
            p_values = test(null_study)
            is_detected = adjust_holm(test(effect_study))[0] < ALPHA
            rejection_counts[name] += np.array(
                [p_values[0] < ALPHA, adjust_holm(p_values).min() < ALPHA, is_detected]
            )
    return {name: count / study_count for name, count in rejection_counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="simulated studies per cell")
    study_count = parser.parse_args().studies
    for seed_count, fold_count in ((2, 3), (5, 5)):
        results = [
            estimate_rejection_rates(scenario, seed_count, fold_count, study_count)
            for scenario in SCENARIOS.values()
        ]
        print(
            f"\n{seed_count} seeds x {fold_count} folds: "
            "false alarms (2 models / 4 models), power, in %\n"
        )
        print("| Test |", " | ".join(SCENARIOS), "|\n|---|" + "---|" * len(SCENARIOS))
        for name in TESTS:
            cells = (
                "{:.1f} / {:.1f}, {:.0f}".format(*100 * rates_by_test[name])
                for rates_by_test in results
            )
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
