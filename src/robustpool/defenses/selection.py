"""Selection of a hyperparameter grid point by its predictions on validation rows."""

import torch
from torch import Tensor
from torch.nn import functional

# A constant classifier is immune to PGD. This limit on the clean accuracy drop excludes it.
MAX_ACCURACY_DROP = 0.02


def select_grid_point(clean: Tensor, attacked: Tensor, targets: Tensor) -> int:
    """Select the grid point with the highest balanced accuracy under attack.

    Only points within `MAX_ACCURACY_DROP` of the highest clean balanced accuracy are eligible.

    Args:
        clean: Predicted classes without attack, shape `[grid, texts]`.
        attacked: Predicted classes under attack, shape `[grid, texts]`.
        targets: Gold class indices, shape `[texts]`.

    Returns:
        The index of the selected grid point.
    """
    one_hot = functional.one_hot(targets).double()
    one_hot = one_hot[:, one_hot.any(dim=0)]
    weights = (one_hot / one_hot.sum(dim=0)).mean(dim=1)
    clean_accuracy, robust_accuracy = (
        (predictions == targets).double() @ weights for predictions in (clean, attacked)
    )
    is_eligible = clean_accuracy >= clean_accuracy.max() - MAX_ACCURACY_DROP
    # Clean accuracy breaks ties, for example when the robust accuracy is 0 at every grid point.
    return int(torch.where(is_eligible, robust_accuracy + 1e-9 * clean_accuracy, -1).argmax())
