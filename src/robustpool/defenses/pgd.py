"""Projected gradient ascent (PGD) within a norm ball: equation 2 of the SMAAT paper."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

# The default sum of all step sizes, in radii: 1.25 times the diameter, as in Madry et al.
TOTAL_STEP_SIZE = 2.5


@dataclass(frozen=True)
class ProjectedAscent:
    """The parameters of PGD.

    Attributes:
        norm: `linf` or `l2`.
        steps: The number of gradient steps.
        step_size: The step as a fraction of the radius; `TOTAL_STEP_SIZE / steps` if None.
    """

    norm: str
    steps: int
    step_size: float | None = None

    def sample_noise(self, reference: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Sample a starting offset in the unit ball, with the shape of `reference`."""
        noise = torch.empty_like(reference).uniform_(-1, 1, generator=generator)
        return noise if self.norm == "linf" else noise / reference.shape[-1] ** 0.5

    def perturb_inputs(
        self,
        clean: Tensor,
        epsilon: Tensor | float,
        noise: Tensor,
        compute_gradient: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Return `clean` plus the perturbation that PGD finds.

        Args:
            clean: The inputs. Each vector along the last axis has a separate ball.
            epsilon: The radius; broadcast against `clean`.
            noise: The starting offset in the unit ball; broadcast against `clean`.
            compute_gradient: Maps perturbed inputs to the gradient of the loss to maximize.
        """
        unit_offset, step_size = noise, self.step_size or TOTAL_STEP_SIZE / self.steps
        for _ in range(self.steps):
            gradient = compute_gradient(clean + epsilon * unit_offset)
            if self.norm == "linf":
                unit_offset = unit_offset.add(gradient.sign_(), alpha=step_size).clamp_(-1, 1)
            else:
                unit_offset = unit_offset.add(
                    functional.normalize(gradient, dim=-1, eps=1e-30), alpha=step_size
                )
                unit_offset /= unit_offset.norm(dim=-1, keepdim=True).clamp(min=1)
        return clean + epsilon * unit_offset


def compute_wrong_log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the log-odds of all wrong classes against `targets`, shape `[texts]`.

    This is monotonic in the cross-entropy, so both gradients have the same direction. With large
    logits the cross-entropy's gradient rounds to zero, which would disable PGD.
    """
    gold_indices = targets[:, None]
    return (
        logits.scatter(1, gold_indices, -torch.inf).logsumexp(dim=1)
        - logits.gather(1, gold_indices)[:, 0]
    )
