"""FreeLB++ (Li et al., 2021): gradient ascent on the word embeddings without a norm bound.

Every ascent step also accumulates into the gradient of the weights.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack
from robustpool.model.perturbation import add_embedding_offset, get_embedding_matrix
from robustpool.settings.defenses import FreeLb
from robustpool.training.context import TrainingContext
from robustpool.training.objectives import compute_cross_entropy


def train_freelb(model: Classifier, context: TrainingContext) -> None:
    settings: FreeLb = context.settings["defense"]
    objective = partial(generate_ascent_losses, settings=settings)
    context.fine_tune(model, objective, max_gradient_norm=settings.max_gradient_norm)


def generate_ascent_losses(
    model: Classifier, pack: Pack, targets: Tensor, settings: FreeLb
) -> Iterator[Tensor]:
    """Yield the loss at each ascent step, divided by `settings.steps`.

    The caller must backpropagate each loss before it requests the next.
    """
    device, embedding_size = pack.token_ids.device, get_embedding_matrix(model.encoder).shape[1]
    lengths = torch.tensor(pack.lengths, device=device)
    text_indices = torch.repeat_interleave(lengths, output_size=len(pack.token_ids))
    initial_scale = settings.start / (lengths[text_indices, None] * embedding_size).sqrt()
    offset = (
        torch.empty(len(pack.token_ids), embedding_size, device=device).uniform_(-1, 1)
        * initial_scale
    )
    for _ in range(settings.steps):
        with add_embedding_offset(model.encoder, pack, offset.requires_grad_()):
            loss = compute_cross_entropy(model, pack, targets) / settings.steps
        yield loss
        assert offset.grad is not None
        # The squared gradient of a text with a low loss underflows in float32.
        gradient = offset.grad.double()
        squared_norms = gradient.new_zeros(len(lengths)).index_add(
            0, text_indices, gradient.square().sum(dim=1)
        )
        direction = gradient / squared_norms.sqrt().clamp(min=1e-150)[text_indices, None]
        offset = offset.detach() + settings.step_size * direction.float()
