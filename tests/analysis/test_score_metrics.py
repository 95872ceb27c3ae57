"""The confidence interval of quadratic weighted kappa (QWK)."""

import numpy as np
import pytest

from robustpool.analysis.score_metrics import ScoringMetrics
from robustpool.analysis.uncertainty import Design
from robustpool.data.scores import compute_quadratic_weighted_kappa


def test_qwk_interval_width_matches_bootstrap():
    rng = np.random.default_rng(0)
    prompts, gold_scores = np.repeat([0, 1], [200, 400]), rng.integers(0, 6, 600)
    predicted_scores = (gold_scores + rng.integers(-1, 3, 600)).clip(0, 5)
    design = Design(np.zeros(600, int), np.arange(600))
    metrics = ScoringMetrics(
        gold_scores, None, design, False, np.float64, prompts, np.full(600, 5.0)
    )
    estimate = metrics.estimate_metrics(predicted_scores, None)["qwk"]
    prompt_indices = [np.flatnonzero(prompts == prompt) for prompt in (0, 1)]

    def compute_macro_qwk(prompt_indices):
        return np.mean(
            [
                compute_quadratic_weighted_kappa(gold_scores[indices], predicted_scores[indices])
                for indices in prompt_indices
            ]
        )

    bootstrap_values = [
        compute_macro_qwk([rng.choice(indices, len(indices)) for indices in prompt_indices])
        for _ in range(2000)
    ]
    low, high = metrics.compute_interval("qwk", estimate)
    assert estimate.value == pytest.approx(compute_macro_qwk(prompt_indices))
    assert high - low == pytest.approx(2 * 1.96 * np.std(bootstrap_values), rel=0.06)
