"""The objective types that the training loop minimises, and the default cross-entropy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack

# Called as `objective(model, pack, targets)`, with `targets` on the model's device and in the order
# of `pack.texts`. Returns the loss summed over the pack; the loop divides it by the batch size.
# A multi-pass objective yields one loss per pass, and resumes after that loss's backward pass.
Objective = Callable[[Classifier, Pack, Tensor], Tensor | Iterator[Tensor]]


@dataclass(frozen=True)
class BatchObjective:
    """An objective that is not a sum over texts.

    Attributes:
        loss: Maps the whole batch's logits, its targets and the epoch (from 1) to the batch's loss.
    """

    loss: Callable[[Tensor, Tensor, int], Tensor]


def compute_cross_entropy(model: Classifier, pack: Pack, targets: Tensor) -> Tensor:
    """Return the cross-entropy summed over the texts of `pack`."""
    return functional.cross_entropy(model(pack), targets, reduction="sum")
