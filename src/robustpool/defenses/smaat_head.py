"""SMAAT at the head: pooled vectors are computed once, and all grid points train in one batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustpool.defenses.pgd import ProjectedAscent
from robustpool.defenses.selection import select_grid_point
from robustpool.model.classifier import Classifier
from robustpool.seeding import derive_seed
from robustpool.settings.defenses import Smaat
from robustpool.settings.models import Train
from robustpool.training.context import DatasetSplit, TrainingContext
from robustpool.training.loop import RowIndices, make_optimizer, make_shuffled_batches, run_steps

VALIDATION_BATCH_SIZE = 1024


class HeadTrainer:
    """Trains one linear head per grid point, stacked as `[grid, classes, dim + 1]`, bias last."""

    def __init__(self, model: Classifier, context: TrainingContext, settings: Smaat) -> None:
        self._model, self._context, self._settings = model, context, settings
        self._ascent = ProjectedAscent(settings.norm, settings.steps, settings.step_size)
        self._generator = torch.Generator(model.device.torch_device)
        self._generator.manual_seed(derive_seed("smaat", context.seed, context.fold))
        self._pooled, self._targets = self._pool_split(context.train)

    def search_grid(
        self, epsilons: Sequence[float], learning_rates: Sequence[float], validation_epsilon: float
    ) -> tuple[float, float]:
        """Train the grid, keep the best head, and return its epsilon and learning rate."""
        grid = [
            (epsilon, learning_rate) for learning_rate in learning_rates for epsilon in epsilons
        ]
        heads = self._train_heads(epsilons, learning_rates)
        best_index = self._select_best_head(heads, validation_epsilon) if len(grid) > 1 else 0
        self._model.head.weight.detach().copy_(heads[best_index, :, :-1])
        self._model.head.bias.detach().copy_(heads[best_index, :, -1])
        return grid[best_index]

    def _pool_split(self, split: DatasetSplit) -> tuple[Tensor, Tensor]:
        model, device = self._model, self._model.device.torch_device
        pooled = model.map_texts(split.texts, model.compute_pooled)
        return pooled.to(device), split.targets.to(device)

    def _train_heads(self, epsilons: Sequence[float], learning_rates: Sequence[float]) -> Tensor:
        head, context = self._model.head, self._context
        initial_head = torch.cat([head.weight, head.bias[:, None]], dim=1).detach()
        heads_by_rate = [
            nn.Parameter(initial_head.repeat(len(epsilons), 1, 1)) for _ in learning_rates
        ]
        epsilon = initial_head.new_tensor([*epsilons] * len(learning_rates))[:, None, None]
        train_settings = Train(
            **self._settings.model_dump(include={"epochs", "batch_size", "weight_decay"})
        )
        parameter_groups = [
            {"params": [weights], "lr": learning_rate}
            for weights, learning_rate in zip(heads_by_rate, learning_rates, strict=True)
        ]

        @torch.no_grad()
        def compute_gradients(step: int, rows: RowIndices) -> Tensor:
            """Use the closed form, since autograd's overhead would exceed the arithmetic."""
            heads, row_indices = torch.cat([*heads_by_rate]), torch.from_numpy(rows)
            gold = functional.one_hot(self._targets[row_indices], len(initial_head)).T.float()
            perturbed = perturb_pooled_vectors(
                heads, self._pooled[row_indices], gold, epsilon, self._ascent, self._generator
            )
            log_probs = compute_head_logits(heads, perturbed).log_softmax(dim=1)
            residual = (log_probs.exp() - gold) / len(rows)
            gradient = torch.cat([residual @ perturbed, residual.sum(dim=2, keepdim=True)], dim=2)
            for weights, rate_gradient in zip(
                heads_by_rate, gradient.split(len(epsilons)), strict=True
            ):
                weights.grad = rate_gradient
            return -(log_probs * gold).sum() / (len(rows) * len(heads))

        optimizer = make_optimizer(parameter_groups, train_settings, self._settings.optimizer)
        run_steps(
            optimizer,
            compute_gradients,
            make_shuffled_batches(len(self._pooled), train_settings, context.seed, context.fold),
        )
        return torch.cat([*heads_by_rate]).detach()

    def _select_best_head(self, heads: Tensor, epsilon: float) -> int:
        vectors, targets = self._pool_split(self._context.validation)
        gold_batches = (
            functional.one_hot(targets, heads.shape[1])
            .T.float()
            .split(VALIDATION_BATCH_SIZE, dim=1)
        )
        attacked = []
        for pooled, gold in zip(vectors.split(VALIDATION_BATCH_SIZE), gold_batches, strict=True):
            perturbed = perturb_pooled_vectors(
                heads, pooled, gold, epsilon, self._ascent, self._generator
            )
            attacked.append(compute_head_logits(heads, perturbed).argmax(dim=1))
        return select_grid_point(
            compute_head_logits(heads, vectors).argmax(dim=1), torch.cat(attacked, 1), targets
        )


def compute_head_logits(heads: Tensor, pooled: Tensor) -> Tensor:
    """Return logits of shape `[grid, classes, texts]`.

    Classes are not the last axis because a softmax over a short last axis is several times slower.
    """
    return heads[..., :-1] @ pooled.mT + heads[..., -1:]


def perturb_pooled_vectors(
    heads: Tensor,
    pooled: Tensor,
    gold: Tensor,
    epsilon: Tensor | float,
    ascent: ProjectedAscent,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Perturb the pooled vectors against each head, by PGD on `compute_wrong_log_odds`.

    Args:
        heads: Weights with the bias last, shape `[grid, classes, dim + 1]`.
        pooled: The clean vectors, shape `[texts, dim]`.
        gold: One-hot gold labels, shape `[classes, texts]`.
        epsilon: The radius: a scalar, or one per head with shape `[grid, 1, 1]`.
        ascent: The PGD parameters.
        generator: Samples the starting offset.

    Returns:
        The perturbed vectors, shape `[grid, texts, dim]`.
    """
    weights = heads[..., :-1]
    bias = heads[..., -1:].masked_fill(gold.bool(), -torch.inf)

    def compute_gradient(perturbed: Tensor) -> Tensor:
        return ((weights @ perturbed.mT + bias).softmax(dim=1) - gold).mT @ weights

    return ascent.perturb_inputs(
        pooled, epsilon, ascent.sample_noise(pooled, generator), compute_gradient
    )
