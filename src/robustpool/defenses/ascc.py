"""ASCC (Dong et al., 2021): adversarial training on sparse convex combinations of synonyms."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from robustpool.defenses.hull import ConvexHulls, build_vertex_table
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack
from robustpool.model.perturbation import freeze_model
from robustpool.settings.defenses import Ascc
from robustpool.text.synonyms import build_token_synonyms
from robustpool.training.context import TrainingContext


def train_ascc(model: Classifier, context: TrainingContext) -> None:
    settings: Ascc = context.settings["defense"]
    vertex_table = build_vertex_table(
        model, build_token_synonyms(context.synonyms, context.tokenizer), settings.neighbours
    )
    # The published `sparsity` weights the batch mean of the entropy against the batch sum of the
    # KL divergences, and this code sums both.
    sparsity = settings.sparsity / context.settings["train"].batch_size
    context.fine_tune(
        model,
        partial(compute_ascc_loss, vertex_table=vertex_table, settings=settings, sparsity=sparsity),
    )


def compute_ascc_loss(
    model: Classifier,
    pack: Pack,
    targets: Tensor,
    vertex_table: Tensor,
    settings: Ascc,
    sparsity: float,
) -> Tensor:
    """Return the clean cross-entropy plus `kl_weight` times the adversarial KL divergence."""
    hulls = ConvexHulls(vertex_table, pack)
    weights = find_adversarial_weights(model, pack, hulls, settings, sparsity)
    clean_logits = model(pack)
    divergence = compute_kl_divergence(
        model, pack, hulls.compute_offset(model, weights), clean_logits
    )
    clean_loss = functional.cross_entropy(clean_logits, targets, reduction="sum")
    return clean_loss + settings.kl_weight * divergence


def find_adversarial_weights(
    model: Classifier, pack: Pack, hulls: ConvexHulls, settings: Ascc, sparsity: float
) -> Tensor:
    """Maximize the KL divergence minus `sparsity` times the entropy, with dropout disabled.

    Returns:
        The convex weight of each vertex in `hulls`, shape `[vertices]`.
    """
    lengths = torch.tensor(pack.lengths, device=pack.token_ids.device)
    text_lengths = lengths.repeat_interleave(lengths, output_size=len(pack.token_ids))[
        hulls.token_indices
    ]
    scores = (0.01 * torch.randn_like(text_lengths, dtype=torch.float32)).requires_grad_()
    optimizer = torch.optim.Adam([scores], settings.step_size, maximize=True)
    with freeze_model(model):
        clean_logits = model(pack)
        for _ in range(settings.steps):
            log_weights = hulls.compute_log_weights(scores)
            entropy = -(log_weights.exp() * log_weights / text_lengths).sum()
            divergence = compute_kl_divergence(
                model, pack, hulls.compute_offset(model, log_weights.exp()), clean_logits
            )
            (scores.grad,) = torch.autograd.grad(divergence - sparsity * entropy, scores)
            optimizer.step()
    return hulls.compute_log_weights(scores.detach()).exp()


def compute_kl_divergence(
    model: Classifier, pack: Pack, offset: Tensor, clean_logits: Tensor
) -> Tensor:
    """Return KL(clean || perturbed by `offset`), summed over the texts of `pack`."""
    with model.perturb_embeddings(pack, offset):
        perturbed_log_probs = model(pack).log_softmax(dim=1)
    return functional.kl_div(
        perturbed_log_probs, clean_logits.log_softmax(dim=1), reduction="sum", log_target=True
    )
