"""R2BERT's loss (Yang et al., 2020): equations 12 and 13 of the Top-K paper."""

import math

from torch import Tensor
from torch.nn import functional


def compute_regression_weight(epoch: int, epochs: int, first_tau: float) -> float:
    """Return tau for `epoch`, counted from 1. It starts at `first_tau` if `epochs` is >= 3."""
    steepness = math.log(1 / first_tau - 1) / max(epochs / 2 - 1, 0.5)
    return 1 / (1 + math.exp(steepness * (epochs / 2 - epoch)))


def compute_r2bert_loss(
    logits: Tensor, targets: Tensor, epoch: int, epochs: int, first_tau: float
) -> Tensor:
    """Return a whole batch's tau-weighted MSE and ListNet loss. `targets` are scores in [0, 1]."""
    scores, tau = logits[:, 0].sigmoid(), compute_regression_weight(epoch, epochs, first_tau)
    list_net = functional.cross_entropy(scores, targets.softmax(dim=0))
    return tau * functional.mse_loss(scores, targets) + (1 - tau) * list_net
