"""Logistic regression on word presence with non-negative weights: the monotone filter's baseline.

No word counts against the positive class, so no insertion can lower the score.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from robustpool.analysis.reference import BagOfWordsFold
from robustpool.model.threshold import Threshold
from robustpool.settings.attack_base import NO_ATTACK, THRESHOLD_PREDICTION_KEY
from robustpool.settings.defenses import INSERTION_THREATS, get_bound_key

NON_NEGATIVE_MODEL_NAME = "non-negative linear"
# Candidate inverse L2 penalties (scikit-learn's `C`), selected by validation accuracy.
INVERSE_PENALTIES = (0.1, 1, 10)
MAX_ITERATIONS = 200


def predict_non_negative(
    fold_data: BagOfWordsFold, positive: str, rate: float
) -> Iterator[pd.DataFrame]:
    """Fit the model on one fold and yield its prediction tables.

    Args:
        fold_data: The fold's word counts.
        positive: The label of the positive class.
        rate: The target false positive rate of the `THRESHOLD_PREDICTION_KEY` predictions.
    """
    train, validation = (
        fold_data.counts.get_counts(rows.index).sign()
        for rows in (fold_data.train, fold_data.validation)
    )
    train_targets, validation_targets = (
        (rows["label"] == positive).to_numpy() for rows in (fold_data.train, fold_data.validation)
    )
    weights = max(
        (
            fit_non_negative(train, train_targets, inverse_penalty)
            for inverse_penalty in INVERSE_PENALTIES
        ),
        key=lambda weights: (
            (_compute_log_odds(validation, weights) > 0) == validation_targets
        ).mean(),
    )
    negative_features = validation[~validation_targets]
    negative_log_odds = torch.tensor(_compute_log_odds(negative_features, weights))[:, None]
    threshold = Threshold.fit(
        torch.cat([negative_log_odds, 0 * negative_log_odds], dim=1), 0, rate
    ).log_odds
    negative = fold_data.train["label"][~train_targets].iloc[0]
    for key, (ids, word_counts) in fold_data.test_inputs.items():
        thresholds = {key: 0.0}
        if key == NO_ATTACK:
            thresholds |= {
                THRESHOLD_PREDICTION_KEY: threshold,
                **dict.fromkeys(map(get_bound_key, INSERTION_THREATS), 0.0),
            }
        for injection, min_log_odds in thresholds.items():
            predictions = np.where(
                _compute_log_odds(word_counts.sign(), weights) > min_log_odds, positive, negative
            )
            yield pd.DataFrame(
                {
                    "model": NON_NEGATIVE_MODEL_NAME,
                    "injection": injection,
                    "id": ids,
                    "prediction": predictions,
                }
            )


def fit_non_negative(
    features: Any, targets: NDArray[np.bool_], inverse_penalty: float
) -> NDArray[np.float64]:
    """Fit an L2-regularised logistic regression whose word weights are >= 0.

    Args:
        features: A sparse binary matrix with one row per message and one column per word.
        targets: Whether each message is positive.
        inverse_penalty: The inverse of the L2 penalty.

    Returns:
        The bias, then one weight per column. A word that is in no positive message has weight 0.
    """
    used_indices = np.append(0, np.flatnonzero(features[targets].getnnz(axis=0)) + 1)
    used_features = features[:, used_indices[1:] - 1].astype(float)

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scores, word_weights = _compute_log_odds(used_features, weights), weights[1:]
        residual = expit(scores) - targets
        penalty = word_weights @ word_weights / (2 * inverse_penalty)
        value = (np.logaddexp(0, scores) - targets * scores).sum() + penalty
        return value, np.append(
            residual.sum(), used_features.T @ residual + word_weights / inverse_penalty
        )

    lower_bounds = np.append(-np.inf, np.zeros(len(used_indices) - 1))
    options = {"bounds": Bounds(lower_bounds, np.inf), "options": {"maxiter": MAX_ITERATIONS}}
    weights = np.zeros(features.shape[1] + 1)
    weights[used_indices] = minimize(
        compute_loss, np.zeros(len(used_indices)), jac=True, method="L-BFGS-B", **options
    ).x
    return weights


def _compute_log_odds(features: Any, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(features @ weights[1:] + weights[0])
