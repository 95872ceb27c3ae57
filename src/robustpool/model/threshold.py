"""A decision threshold on the positive class's log-odds, used instead of the largest logit."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

DEFAULT_FALSE_POSITIVE_RATE = 0.01
# Keeps the message that defines the threshold below it, despite batch-dependent rounding errors.
MARGIN_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Threshold:
    """A calibrated decision threshold. The field names are the keys of threshold.json.

    Attributes:
        positive: Index of the positive class among the logits.
        log_odds: The positive class is predicted above these log-odds.
        target_rate: The false positive rate that the threshold was calibrated for.
        negatives: Number of validation messages of the other classes.
        flagged: Number of those that are above the threshold.
    """

    positive: int
    log_odds: float
    target_rate: float
    negatives: int
    flagged: int

    @classmethod
    def fit(
        cls, negative_logits: Tensor, positive_index: int, false_positive_rate: float | None
    ) -> "Threshold":
        """Calibrate a threshold for a false positive rate.

        A new negative message exceeds the k-th highest of n scores with probability k / (n + 1),
        whatever their distribution.

        Args:
            negative_logits: Logits of validation messages that are not of the positive class.
            positive_index: Index of the positive class among the logits.
            false_positive_rate: The target rate. If None, `DEFAULT_FALSE_POSITIVE_RATE` is used and
                the threshold is at least log-odds 0.
        """
        scores = compute_log_odds(negative_logits, positive_index).sort(descending=True).values
        target_rate = false_positive_rate or DEFAULT_FALSE_POSITIVE_RATE
        k = max(math.floor(target_rate * (len(scores) + 1) + 1e-9), 1)
        log_odds = max(
            float(scores[k - 1]) + MARGIN_TOLERANCE, -math.inf if false_positive_rate else 0.0
        )
        return cls(
            positive_index, log_odds, target_rate, len(scores), int((scores > log_odds).sum())
        )

    @classmethod
    def from_file(cls, path: Path) -> "Threshold":
        return cls(**json.loads(path.read_bytes()))

    def write_json(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @property
    def probability(self) -> float:
        return float(torch.tensor(self.log_odds, dtype=torch.float64).sigmoid())

    def adjust_logits(self, logits: Tensor) -> Tensor:
        """Return logits whose argmax is the decision.

        That is the positive class above the threshold, and otherwise the most likely other class.
        """
        margin = compute_log_odds(logits, self.positive) - self.log_odds
        adjusted = logits.clone()
        adjusted[:, self.positive] = (
            _select_other_logits(logits, self.positive).amax(dim=1) + margin
        )
        return adjusted


def decide_classes(logits: Tensor, threshold: Threshold | None) -> Tensor:
    """Return the predicted class index for each row of `logits`."""
    return (threshold.adjust_logits(logits) if threshold else logits).argmax(dim=1)


def compute_log_odds(logits: Tensor, positive_index: int) -> Tensor:
    """Return the log-odds of class `positive_index` against all other classes together."""
    return logits[:, positive_index] - _select_other_logits(logits, positive_index).logsumexp(dim=1)


def _select_other_logits(logits: Tensor, positive_index: int) -> Tensor:
    return torch.cat([logits[:, :positive_index], logits[:, positive_index + 1 :]], dim=1)
