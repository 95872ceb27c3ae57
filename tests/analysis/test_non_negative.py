"""The non-negative linear baseline of the monotone classifier."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from robustpool.analysis.non_negative import fit_non_negative


def test_fit_equals_logistic_regression_without_negative_feature():
    rng = np.random.default_rng(0)
    features = rng.random((600, 4)) < 0.4
    targets = features @ [3, 2, 1, -3] - 2 + rng.logistic(size=600) > 0
    weights = fit_non_negative(csr_matrix(features), targets, 1)
    reference = LogisticRegression(tol=1e-8).fit(features[:, :3], targets)
    assert weights == pytest.approx([*reference.intercept_, *reference.coef_[0], 0], abs=1e-3)
