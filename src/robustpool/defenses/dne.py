"""DNE (Zhou et al., 2021): Dirichlet mixtures of synonym embeddings.

In both training and inference, each word embedding is replaced by a random convex combination of
the word, its synonyms and their synonyms.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustpool.defenses.hull import ConvexHulls, build_vertex_table
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.perturbation import Offsets
from robustpool.model.random_inference import RandomClassifier
from robustpool.settings.defenses import Dne
from robustpool.text.synonyms import build_token_synonyms
from robustpool.training.context import TrainingContext


class DneClassifier(RandomClassifier):
    settings: Dne
    # The vertex table, shape `[vocabulary, vertices]`.
    corners: Tensor
    # The number of one-hop synonyms of each token, shape `[vocabulary]`.
    near: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        for name in ("corners", "near"):
            setattr(self, name, nn.Buffer(self.head.bias.new_empty(0, dtype=torch.int32)))

    def set_synonyms(self, synonyms: dict[int, list[int]]) -> None:
        """Fill the `corners` and `near` buffers from `synonyms`, which is keyed by token id."""
        neighbours = {}
        self.near = self.near.new_zeros(self.encoder.model.config.vocab_size)
        self.near[list(synonyms)] = self.near.new_tensor(list(map(len, synonyms.values())))
        for token, first_hop in synonyms.items():
            second_hop = (synonym for word in first_hop for synonym in synonyms.get(word, ()))
            neighbours[token] = [*dict.fromkeys([token, *first_hop, *second_hop])][1:]
        self.corners = build_vertex_table(self, neighbours, self.settings.neighbours)

    def sample_vertex_scores(self, pack: Pack, hulls: ConvexHulls) -> Tensor:
        """Sample a log-gamma score per vertex; the per-token softmax is a Dirichlet sample."""
        is_second_hop = hulls.rank > self.near[pack.token_ids][hulls.token_indices]
        concentration = self.settings.concentration * torch.where(
            is_second_hop, self.settings.decay, 1.0
        )
        scores: Tensor = (
            torch.distributions.Gamma(concentration, 1.0, validate_args=False).sample().log()
        )
        return scores

    def compute_mixture_logits(
        self, pack: Pack, hulls: ConvexHulls, scores: Tensor, offset: Tensor | None
    ) -> Tensor:
        """Return the logits for the mixture weights softmax(`scores`), with `offset` added."""
        mixture_offset = hulls.compute_offset(self, hulls.compute_log_weights(scores).exp())
        logits: Tensor = self.head(
            self.compute_perturbed_pooled(
                pack, mixture_offset if offset is None else mixture_offset + offset
            )
        )
        return logits

    def sample_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        hulls = ConvexHulls(self.corners, pack)
        return self.compute_mixture_logits(
            pack, hulls, self.sample_vertex_scores(pack, hulls), offset
        )

    def infer_logits(self, texts: Sequence[TokenIds], offsets: Offsets) -> Tensor:
        """Return the log of the mean probabilities over `settings.samples` samples."""
        sampled_logits = self.sample_repeated_logits(texts, offsets, self.settings.samples)
        return sampled_logits.log_softmax(dim=2).logsumexp(dim=1) - math.log(self.settings.samples)


def train_dne(model: Classifier, context: TrainingContext) -> None:
    assert isinstance(model, DneClassifier)
    model.set_synonyms(build_token_synonyms(context.synonyms, context.tokenizer))
    context.fine_tune(
        model, generate_ascent_losses, max_gradient_norm=model.settings.max_gradient_norm
    )


def generate_ascent_losses(model: Classifier, pack: Pack, targets: Tensor) -> Iterator[Tensor]:
    """Yield the loss at a random mixture, then after each of `settings.steps` ascent steps.

    The caller must backpropagate each loss before it requests the next.
    """
    assert isinstance(model, DneClassifier)
    hulls, settings = ConvexHulls(model.corners, pack), model.settings
    scores = model.sample_vertex_scores(pack, hulls)
    for _ in range(1 + settings.steps):
        logits = model.compute_mixture_logits(pack, hulls, scores.requires_grad_(), None)
        yield functional.cross_entropy(logits, targets, reduction="sum")
        assert scores.grad is not None
        # The squared gradient of a text with a low loss underflows in float32.
        gradient = scores.grad.double()
        direction = gradient / hulls.sum_per_token(gradient.square()).sqrt().clamp(min=1e-150)
        scores = scores.detach() + settings.step_size * direction.float()
