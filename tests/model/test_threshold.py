"""Calibration of the decision threshold to a false positive rate."""

import numpy as np
import pytest
import torch

from robustpool.model.threshold import Threshold


@pytest.mark.parametrize("class_count", [2, 4])
def test_threshold_achieves_target_false_positive_rate(class_count):
    torch.manual_seed(0)
    rates = []
    for _ in range(300):
        threshold = Threshold.fit(torch.randn(199, class_count), 1, 0.05)
        rates.append(
            (threshold.adjust_logits(torch.randn(500, class_count)).argmax(1) == 1).float().mean()
        )
    assert np.mean(rates) == pytest.approx(0.05, abs=0.004)
