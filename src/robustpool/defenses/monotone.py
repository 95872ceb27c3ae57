"""Training of the monotone filter on its clean score and its certified lower bound."""

from itertools import compress

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from robustpool.model.classifier import Classifier
from robustpool.model.monotone import EVIDENCE_SCALE, MonotoneClassifier
from robustpool.model.packing import Pack
from robustpool.training.context import TrainingContext


def train_monotone(model: Classifier, context: TrainingContext) -> None:
    assert isinstance(model, MonotoneClassifier)
    context.fine_tune(
        model, _compute_resegmented_loss, model.settings.learning_rate, decay_learning_rate=True
    )
    # Calibrate the bias on validation rows: training messages have more extreme scores than unseen
    # ones, and the top-K values drift during training.
    validation = context.validation
    bounds = model.compute_bounds_batched(validation.texts, certify=True)
    result = minimize_scalar(
        lambda shift: float(compute_certified_loss(model, bounds + shift, validation.targets)),
        bounds=(-2 * EVIDENCE_SCALE, 0.9 * EVIDENCE_SCALE),
    )
    model.bias.add_(result.x)


def _compute_resegmented_loss(model: Classifier, pack: Pack, targets: Tensor) -> Tensor:
    """Use a new random `salt` at each step, so that each message is segmented differently."""
    assert isinstance(model, MonotoneClassifier)
    salt, losses = int(torch.randint(2**20, ())), []
    for target in targets.unique().tolist():
        texts = list(compress(pack.texts, (targets == target).tolist()))
        bounds = model.compute_bounds(texts, certify=target == model.positive_index, salt=salt)
        losses.append(compute_certified_loss(model, bounds, targets[targets == target]))
    return torch.stack(losses).sum()


def compute_certified_loss(model: MonotoneClassifier, bounds: Tensor, targets: Tensor) -> Tensor:
    """Return the summed binary cross-entropy, interpolated between the clean score and the bound.

    Args:
        model: Supplies the positive class and `settings.bound_weight`.
        bounds: Log-odds, one row per text. The first column is the clean score, and the last is
            the lower bound, which is used for positive texts only.
        targets: The class index of each text.
    """
    is_positive, bound_weight = targets == model.positive_index, model.settings.bound_weight
    clean_log_odds, worst_log_odds = (
        bounds[:, 0],
        torch.where(is_positive, bounds[:, -1], bounds[:, 0]),
    )
    losses = [
        functional.binary_cross_entropy_with_logits(log_odds, is_positive.float(), reduction="sum")
        for log_odds in (clean_log_odds, worst_log_odds)
    ]
    return (1 - bound_weight) * losses[0] + bound_weight * losses[1]
