"""Targeted PGD on word embeddings, optionally with the feature-level attack of Sabour et al."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robustpool.attacks.batching import SearchCoroutine, call_batched
from robustpool.attacks.query_session import QuerySession
from robustpool.attacks.search_runner import AttackContext, Attacker, sample_rows
from robustpool.attacks.victim import GradientRequest
from robustpool.text.edits import Edit

# Sum of all step sizes in units of `epsilon`: 1.25 times the ball's diameter, as in Madry et al.
TOTAL_STEP_FACTOR = 2.5
GUIDES_PER_CLASS = 32


def build_embedding_pgd(context: AttackContext) -> Attacker:
    """Build an attacker that perturbs embeddings, and therefore returns no edits."""
    find_offset = build_offset_search(context)

    def attack_text(session: QuerySession) -> SearchCoroutine[list[Edit]]:
        yield from find_offset(session)
        return []

    return attack_text


def build_offset_search(
    context: AttackContext,
) -> Callable[[QuerySession], SearchCoroutine[Tensor]]:
    """Build a search that returns an embedding perturbation of shape `[tokens, dim]`.

    The search targets the most likely wrong class, and stops at any misclassification.
    """
    settings, victim = context.settings, context.victim
    step_size = TOTAL_STEP_FACTOR * settings.epsilon / settings.steps

    @cache
    def compute_guide_features(target: int) -> Tensor:
        rows = context.train_rows[context.train_rows["gold"] == target]
        guide_rows = sample_rows(rows, GUIDES_PER_CLASS, "random", context.seed)
        return victim.compute_features(guide_rows["input_ids"].tolist())

    def search_offset(session: QuerySession) -> SearchCoroutine[Tensor]:
        offset = yield from run_pgd(session, with_features=False)
        # The joint objective is often weaker than plain PGD, so it runs only after PGD fails.
        if settings.features and session.adversarial_class is None:
            offset = yield from run_pgd(session, with_features=True)
        return offset

    def run_pgd(session: QuerySession, *, with_features: bool) -> SearchCoroutine[Tensor]:
        input_ids = session.encode_input(session.text)
        ranked_classes = np.argsort(-session.clean_logits, kind="stable").tolist()
        target = next(class_index for class_index in ranked_classes if class_index != session.gold)
        offset = torch.zeros(len(input_ids), victim.embeddings.shape[1])
        for step_index in range(settings.steps + 1):
            request = GradientRequest(input_ids, session.gold, target, offset)
            result = yield from session.query_gradient(request)
            assert result is not None
            is_flipped = session.score_logits(result.logits[None]).is_flipped[0]
            if not victim.is_random:
                session.record_if_flipped(result.logits)
            elif is_flipped or step_index == settings.steps or not victim.uses_resampling:
                # `result.logits` come from single forward passes, not from the full inference.
                session.record_if_flipped(
                    (yield from call_batched(victim.compute_perturbed_logits, [request]))[0]
                )
            if session.adversarial_class is not None or step_index == settings.steps:
                break
            direction = _normalize_gradient(result.gradient)
            if with_features:
                guided_request = replace(request, guide_features=compute_guide_features(target))
                direction += _normalize_gradient(
                    (yield from call_batched(victim.compute_feature_gradients, [guided_request]))[
                        0
                    ].gradient
                )
            offset = (offset + step_size * direction.sign()).clamp(
                -settings.epsilon, settings.epsilon
            )
        return offset

    return search_offset


def _normalize_gradient(gradient: Tensor) -> Tensor:
    """Scale to an L1 norm of 1, so that both objectives have equal weight in their sum."""
    return gradient / (gradient.abs().sum() or 1)
