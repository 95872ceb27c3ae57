"""The training loop.

Every random choice is a function of the seed, the fold and the step, so all models see the same
batches, and a resumed run reproduces an uninterrupted one.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import TokenIds, iter_packs
from robustpool.progress import track_progress
from robustpool.seeding import derive_seed
from robustpool.settings.models import Train
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.objectives import BatchObjective, Objective

# Reading a loss synchronises the host with the GPU, so losses are read once per this many steps.
LOSS_CHECK_INTERVAL_STEPS = 20

RowIndices = NDArray[np.int64]


def make_shuffled_batches(
    row_count: int, settings: Train, seed: int, fold: int
) -> list[RowIndices]:
    """Return each step's row indices, reshuffled every epoch regardless of model and length."""
    batches = []
    for epoch in range(settings.epochs):
        order = np.random.default_rng(derive_seed("order", seed, fold, epoch)).permutation(
            row_count
        )
        batches += np.split(order, range(settings.batch_size, row_count, settings.batch_size))
    return batches


def accumulate_gradients(
    model: Classifier,
    objective: Objective | BatchObjective,
    texts: Sequence[TokenIds],
    targets: Tensor,
    epoch: int = 1,
) -> Tensor:
    """Set the gradients of the batch's mean loss, one micro-batch at a time. Return that loss."""
    _clear_gradients(model)
    if isinstance(objective, BatchObjective):
        return _accumulate_batch_gradients(model, objective, texts, targets, epoch)
    losses = []
    for pack in iter_packs(texts, model.device):
        pack_targets = targets[pack.text_indices].to(model.device.torch_device, non_blocking=True)
        pass_losses = objective(model, pack, pack_targets)
        for summed_loss in [pass_losses] if isinstance(pass_losses, Tensor) else pass_losses:
            loss = summed_loss / len(texts)
            torch.autograd.backward(loss)
            losses.append(loss.detach())
    return torch.stack(losses).sum()


def _accumulate_batch_gradients(
    model: Classifier,
    objective: BatchObjective,
    texts: Sequence[TokenIds],
    targets: Tensor,
    epoch: int,
) -> Tensor:
    """Set the gradients of a loss that couples all texts of the batch.

    The loss needs all logits before any gradient, but memory holds only one micro-batch's graph.
    All micro-batches but the first therefore run twice, with the same dropout seed.
    """
    first_pack, *other_packs = iter_packs(texts, model.device)
    seeds = torch.randint(2**31, (len(other_packs),)).tolist()

    def replay_other_packs() -> Iterator[Tensor]:
        for pack, seed in zip(other_packs, seeds, strict=True):
            torch.manual_seed(seed)
            yield model(pack)

    with torch.no_grad():
        detached_logits = [logits.requires_grad_() for logits in replay_other_packs()]
    torch.manual_seed(torch.initial_seed() + 1)
    logits = torch.cat([model(first_pack), *detached_logits])
    text_indices = [index for pack in (first_pack, *other_packs) for index in pack.text_indices]
    loss = objective.loss(logits, targets[text_indices].to(logits.device), epoch)
    torch.autograd.backward(loss)
    for recomputed, detached in zip(replay_other_packs(), detached_logits, strict=True):
        torch.autograd.backward(recomputed, detached.grad)
    return loss.detach()


def _clear_gradients(model: Classifier) -> None:
    # A dense gradient would reallocate the embedding matrix for every micro-batch, which is a fifth
    # of a step's time on a CPU. Sparse gradients accumulate into a reused dense buffer instead.
    embedding_layer = model.encoder.model.get_input_embeddings()
    buffer = embedding_layer.weight.grad
    model.zero_grad()
    if (
        isinstance(embedding_layer, nn.Embedding)
        and embedding_layer.weight.requires_grad
        and embedding_layer.weight.is_cpu
    ):
        embedding_layer.sparse = True
        embedding_layer.weight.grad = (
            torch.zeros_like(embedding_layer.weight) if buffer is None else buffer.zero_()
        )


def fit_model(
    model: Classifier,
    objective: Objective | BatchObjective,
    texts: Sequence[TokenIds],
    targets: Tensor,
    settings: Train,
    *,
    seed: int,
    fold: int,
    checkpoint: Checkpoint | None,
    optimizer: torch.optim.Optimizer | None = None,
    max_gradient_norm: float | None = None,
    initial_bias: float | None = None,
    decay_learning_rate: bool = False,
    after_epoch: Callable[[int], None] | None = None,
) -> None:
    """Train `model` in place, and leave it in evaluation mode.

    Args:
        model: The model to train.
        objective: The loss to minimise.
        texts: The token ids of each training example.
        targets: One target for each of `texts`.
        settings: The epochs, batch size, learning rate and weight decay.
        seed: With `fold`, determines the head's initial weights, the batch order and dropout.
        fold: The index of the cross-validation fold.
        checkpoint: If set, training resumes from it and saves to it periodically.
        optimizer: If set, training continues from the current head. Otherwise the head is
            reinitialised and AdamW updates all parameters.
        max_gradient_norm: If set, the gradient norm is clipped to this value.
        initial_bias: If set, the bias of the reinitialised head.
        decay_learning_rate: Whether to decay the learning rate linearly to zero over the second
            half of the steps.
        after_epoch: Called after each epoch with its number, counted from 1.
    """
    steps_per_epoch = math.ceil(len(texts) / settings.batch_size)

    def after_step(completed_steps: int) -> None:
        if after_epoch and completed_steps % steps_per_epoch == 0:
            after_epoch(completed_steps // steps_per_epoch)
            model.train()

    def compute_gradients(step: int, rows: RowIndices) -> Tensor:
        torch.manual_seed(derive_seed("dropout", seed, fold, step))
        if decay_learning_rate:
            assert optimizer is not None
            remaining_fraction = 1 - step / (steps_per_epoch * settings.epochs)
            optimizer.param_groups[0]["lr"] = settings.learning_rate * min(
                2 * remaining_fraction, 1
            )
        batch, epoch = [texts[row] for row in rows], step // steps_per_epoch + 1
        loss = accumulate_gradients(model, objective, batch, targets[rows], epoch)
        if max_gradient_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_gradient_norm)
        return loss

    if optimizer is None:
        _initialise_head(model.head, derive_seed("head", seed, fold))
        if initial_bias is not None:
            model.head.bias.detach().fill_(initial_bias)
        optimizer = make_optimizer(model.parameters(), settings)
    max_text_length = max(map(len, texts))
    model.train()
    run_steps(
        optimizer,
        lambda step, rows: model.device.retry_on_oom(
            partial(compute_gradients, step, rows), max_text_length
        ),
        make_shuffled_batches(len(texts), settings, seed, fold),
        (model, checkpoint) if checkpoint else None,
        after_step,
    )
    model.zero_grad()
    model.eval()


def make_optimizer(
    parameters: Iterable[Any], settings: Train, kind: str = "adamw"
) -> torch.optim.Optimizer:
    """Create AdamW for `kind="adamw"`, otherwise SGD. `parameters` may be parameter groups."""
    optimizer_class = torch.optim.AdamW if kind == "adamw" else torch.optim.SGD
    return optimizer_class(
        parameters, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )


def run_steps(
    optimizer: torch.optim.Optimizer,
    compute_gradients: Callable[[int, RowIndices], Tensor],
    batches: Sequence[RowIndices],
    checkpointing: tuple[Classifier, Checkpoint] | None = None,
    after_step: Callable[[int], None] | None = None,
) -> None:
    """Take one optimizer step per batch.

    Args:
        optimizer: Updates the parameters.
        compute_gradients: Receives a step's index and row indices, sets the gradients, and returns
            the loss.
        batches: The row indices of each step.
        checkpointing: If set, the model and the checkpoint to resume from and save to.
        after_step: Called after each step with the number of completed steps.

    Raises:
        UserError: If a loss is not finite.
    """
    first_step = checkpointing[1].restore_state(checkpointing[0], optimizer) if checkpointing else 0
    losses = []
    progress_bar = track_progress(
        range(first_step, len(batches)), "step", initial=first_step, total=len(batches)
    )
    for step in progress_bar:
        losses.append(compute_gradients(step, batches[step]))
        optimizer.step()
        completed_steps, is_last = step + 1, step + 1 == len(batches)
        should_save = checkpointing is not None and checkpointing[1].is_due() and not is_last
        if should_save or is_last or len(losses) == LOSS_CHECK_INTERVAL_STEPS:
            recent_losses = torch.stack(losses).tolist()
            _check_losses_finite(
                recent_losses, completed_steps, max(group["lr"] for group in optimizer.param_groups)
            )
            progress_bar.set_postfix_str(f"loss {np.mean(recent_losses):.4f}", refresh=False)
            losses.clear()
        if after_step:
            after_step(completed_steps)
        if should_save and checkpointing:
            checkpointing[1].save_state(checkpointing[0], optimizer, completed_steps)


def _initialise_head(head: nn.Linear, seed: int) -> None:
    """Sample torch's default initialisation on the CPU, so that it is equal on every device."""
    generator = torch.Generator().manual_seed(seed)
    bound = head.in_features**-0.5
    for weight in head.parameters():
        weight.detach().copy_(
            torch.empty(weight.shape).uniform_(-bound, bound, generator=generator)
        )


def _check_losses_finite(
    losses: Sequence[float], completed_steps: int, learning_rate: float
) -> None:
    for step, loss in enumerate(losses, start=completed_steps - len(losses) + 1):
        if not math.isfinite(loss):
            cause = (
                "the encoder gives non-finite states before any update; check its weights"
                if step == 1
                else f"training diverged; lower the learning_rate ({learning_rate:g})"
            )
            raise UserError(f"the loss is {loss} at step {step}: {cause}")
