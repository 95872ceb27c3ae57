"""Estimates, confidence intervals and significance tests, against reference implementations."""

import itertools
import runpy

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

from helpers.project import REPOSITORY_ROOT
from robustpool.analysis.metrics import ABSENT, ClassificationMetrics
from robustpool.analysis.statistics import run_mcnemar_test
from robustpool.analysis.uncertainty import (
    Design,
    adjust_holm,
    compare_estimates,
    compute_rate_interval,
    compute_variance_components,
    estimate_ratio,
)

SIMULATION = runpy.run_path(str(REPOSITORY_ROOT / "benchmarks/verdict_simulation.py"))


def estimate_sample_mean(values, design):
    return estimate_ratio(np.asarray(values, dtype=float), np.ones(len(values)), design)


def build_single_run_design(row_count):
    return Design(np.zeros(row_count, dtype=int), np.arange(row_count))


def test_two_way_variance_matches_statsmodels():
    scenario = SIMULATION["SCENARIOS"]["both"]
    outcome = SIMULATION["simulate_study"](scenario, 3, 3, 0, np.random.default_rng(0))
    design, values = outcome.design, outcome.correct[1] - outcome.correct[0]
    by_run, by_message, by_cell = compute_variance_components(
        estimate_sample_mean(values, design).influence, 9, design
    )
    fit = sm.OLS(values, np.ones(len(values))).fit()
    two_way_covariance, run_covariance, message_covariance = cov_cluster_2groups(
        fit, design.run, design.message, False
    )
    assert by_run * 8 / 9 == pytest.approx(run_covariance.item())
    assert by_message == pytest.approx(message_covariance.item())
    assert by_run * 8 / 9 + by_message - by_cell == pytest.approx(two_way_covariance.item())


def test_single_seed_with_noisy_runs_matches_paired_t_test():
    rng = np.random.default_rng(1)
    design = Design(np.arange(3000) % 6, np.arange(3000))
    model, baseline = (
        estimate_sample_mean(rng.random(3000) < rng.uniform(0.5, 0.9, 6)[design.run], design)
        for _ in range(2)
    )
    difference, expected = (
        compare_estimates(model, baseline, design),
        stats.ttest_rel(model.per_run, baseline.per_run),
    )
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(tuple(expected.confidence_interval()))

    # At the detectable difference, the exact power of that test is about 80%.
    noncentrality = difference.compute_detectable_difference(1) / difference.error.two_way
    assert stats.nct.sf(stats.t.isf(0.025, 5), 5, noncentrality) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("scenario_name", SIMULATION["SCENARIOS"])
def test_type_one_error_stays_near_five_percent_with_six_runs(scenario_name):
    rng, scenario = np.random.default_rng(7), SIMULATION["SCENARIOS"][scenario_name]
    studies = (SIMULATION["simulate_study"](scenario, 2, 3, 0, rng) for _ in range(400))
    rejections = [
        adjust_holm(SIMULATION["run_two_way_t_test"](study)).min() < 0.05 for study in studies
    ]
    assert np.mean(rejections) <= 0.075


def test_small_difference_equal_in_all_runs_is_not_significant():
    design = Design(np.arange(300) % 3, np.arange(300))
    estimates = (
        estimate_sample_mean(np.arange(300) >= 27, design),
        estimate_sample_mean(np.arange(300) >= 30, design),
    )
    assert compare_estimates(*estimates, design).p_value > 0.05


def test_identical_models_have_p_value_one():
    design = Design(np.arange(300) % 3, np.arange(300))
    estimate = estimate_sample_mean(np.arange(300) % 7 > 0, design)
    assert compare_estimates(estimate, estimate, design).p_value == 1


def compare_hit_counts(model_hits, baseline_hits, message_count=300):
    design = Design(np.arange(message_count) % 3, np.arange(message_count))
    rates = (
        estimate_sample_mean(np.arange(message_count) < hits, design)
        for hits in (model_hits, baseline_hits)
    )
    return compare_estimates(*rates, design)


@pytest.mark.parametrize(("model_hits", "baseline_hits"), [(300, 0), (0, 300), (0, 0), (300, 300)])
def test_zero_variance_uses_newcombe_interval_and_exact_test(model_hits, baseline_hits):
    difference = compare_hit_counts(model_hits, baseline_hits)
    expected = confint_proportions_2indep(model_hits, 300, baseline_hits, 300, method="newcomb")
    assert difference.interval == pytest.approx(expected)
    expected_p_value = 1 if model_hits == baseline_hits else 2 * 0.5**300
    assert difference.p_value == pytest.approx(expected_p_value, abs=0)


def test_few_messages_with_zero_variance_get_exact_p_value():
    assert compare_hit_counts(6, 0, message_count=6).p_value == pytest.approx(2 * 0.5**6)
    assert compare_hit_counts(3, 0, message_count=3).p_value == pytest.approx(0.25)


def test_duplicates_count_once_in_exact_test():
    design = Design(np.arange(60) % 3, np.arange(60) // 15)
    difference = compare_estimates(
        estimate_sample_mean(np.ones(60), design),
        estimate_sample_mean(np.zeros(60), design),
        design,
    )
    assert difference.p_value == pytest.approx(2 * 0.5**4)


def test_difference_intervals_have_positive_width_and_stay_in_range():
    hit_counts = [0, 1, 2, 150, 298, 299, 300]
    for model_hits, baseline_hits in itertools.product(hit_counts, repeat=2):
        difference = compare_hit_counts(model_hits, baseline_hits)
        low, high = difference.interval
        assert -1 <= low <= difference.value + 1e-12
        assert difference.value - 1e-12 <= high <= 1
        assert high - low > 0.005


def test_attacked_sample_has_separate_clean_accuracy():
    labels, clean, attacked = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, ABSENT, ABSENT]])
    estimates = ClassificationMetrics(
        labels, 1, build_single_run_design(4), False
    ).estimate_metrics(clean, attacked)
    assert estimates["clean_accuracy"].value == 0.75
    assert estimates["sample_clean_accuracy"].value == 0.5


@pytest.mark.parametrize("hits", [0, 3, 50, 200])
def test_single_run_uses_wilson_interval(hits):
    interval = compute_rate_interval(
        estimate_sample_mean(np.arange(200) < hits, build_single_run_design(200)),
        build_single_run_design(200),
    )
    assert interval == pytest.approx(proportion_confint(hits, 200, method="wilson"), abs=1e-12)


def test_duplicates_do_not_narrow_interval():
    is_correct = np.arange(100) < 80
    duplicated_design = Design(np.zeros(500, dtype=int), np.repeat(np.arange(100), 5))
    expected = compute_rate_interval(
        estimate_sample_mean(is_correct, build_single_run_design(100)), build_single_run_design(100)
    )
    assert compute_rate_interval(
        estimate_sample_mean(np.repeat(is_correct, 5), duplicated_design), duplicated_design
    ) == pytest.approx(expected)


def test_macro_f1_variance_matches_jackknife():
    rng = np.random.default_rng(0)
    labels = (rng.random(400) < 0.3).astype(int)
    predictions = np.where(rng.random(400) < 0.15, 1 - labels, labels)

    def estimate_macro_f1(indices):
        metrics = ClassificationMetrics(
            labels[indices], 1, build_single_run_design(len(indices)), False
        )
        return metrics.estimate_metrics(predictions[indices], None)["clean_macro_f1"]

    leave_one_out_values = [
        estimate_macro_f1(np.delete(np.arange(400), index)).value for index in range(400)
    ]
    variance = np.square(estimate_macro_f1(np.arange(400)).influence).sum()
    assert variance == pytest.approx(399 * np.var(leave_one_out_values), rel=0.03)


@pytest.mark.parametrize(("count_missed", "expected"), [(False, 1 / 3), (True, 2 / 4)])
def test_attack_success_optionally_counts_missed_spam(count_missed, expected):
    labels, clean, attacked = np.array([[1, 1, 1, 1, 0], [1, 1, 1, 0, 0], [1, 1, 0, 0, 0]])
    metrics = ClassificationMetrics(labels, 1, build_single_run_design(5), count_missed)
    assert metrics.estimate_attack_success(clean, attacked).value == pytest.approx(expected)


def test_attack_success_is_nan_for_run_without_detected_spam():
    design = Design(np.array([0, 0, 1, 1]), np.arange(4))
    clean, attacked = np.array([[0, 0, 1, 1], [0, 0, 0, 1]])
    success = ClassificationMetrics(
        np.ones(4, dtype=int), 1, design, False
    ).estimate_attack_success(clean, attacked)
    np.testing.assert_equal(success.per_run, [np.nan, 0.5])
    assert success.value == 0.5


def test_holm_correction_matches_statsmodels():
    p_values = np.random.default_rng(0).random(14) ** 3
    np.testing.assert_allclose(adjust_holm(p_values), multipletests(p_values, method="holm")[1])


def test_mcnemar_p_value_matches_worked_example():
    model = np.array([True] * 9 + [False] + [True] * 5)
    baseline = np.array([False] * 9 + [True] + [True] * 5)
    assert run_mcnemar_test(model, baseline)["p_value"] == pytest.approx(2 * (1 + 10) / 2**10)
