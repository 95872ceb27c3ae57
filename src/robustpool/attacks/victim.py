"""`Victim`, the interface through which attacks get logits and gradients from a model.

The `compute_*` methods take batches and do not count queries. An attack normally calls them through
a `QuerySession`, which enforces the query budget, caches logits and batches across texts.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.perturbation import add_embedding_offset, get_embedding_matrix
from robustpool.model.prediction import predict_logits
from robustpool.model.threshold import Threshold
from robustpool.model.windows import Window, WindowBatch
from robustpool.text.retokenizer import Retokenizer

Logits = NDArray[np.floating[Any]]

# A flip must cross the decision boundary by this fraction of the clean margin, because rounding
# depends on the batch composition. Keyed by whether the encoder runs in bf16.
MARGIN_TOLERANCE = {False: 1e-4, True: 2e-2}


@dataclass(frozen=True)
class GradientRequest:
    """An input at which to compute a gradient with respect to the word embeddings.

    Attributes:
        input_ids: The model input, including special tokens.
        gold: Index of the gold class.
        target: Index of the class to move towards. If None, the attack is untargeted.
        offset: Perturbation added to the word embeddings, shape `[tokens, dim]`. None means zero.
        guide_features: `Victim.compute_features` of other texts. Required by
            `Victim.compute_feature_gradients`, whose objective is to approach the nearest one.
    """

    input_ids: TokenIds
    gold: int
    target: int | None = None
    offset: Tensor | None = None
    guide_features: Tensor | None = None


class GradientResult(NamedTuple):
    """The result of a `GradientRequest`.

    Attributes:
        logits: Logits at the requested input, shape `[classes]`.
        gradient: Gradient of the attacker's objective with respect to the word embeddings, shape
            `[tokens, dim]`, on the CPU. A step in this direction benefits the attacker.
    """

    logits: Logits
    gradient: Tensor


class Victim:
    """The model under attack, with the weights of one run.

    If inference is random, logits and gradients are means of `draws` independent inferences.

    Attributes:
        retokenizer: Converts text to the model's input IDs, and maps tokens to character spans.
        score_type: "margin" or "probability", the objective that guides the search.
        margin_tolerance: Fraction of the clean margin by which a flip must cross the boundary.
        is_random: Whether repeated inference on one input gives different logits.
        uses_resampling: Whether scores and successes are verified with new random draws.
    """

    def __init__(
        self,
        model: Classifier,
        retokenizer: Retokenizer,
        threshold: Threshold | None,
        *,
        score_type: str,
        draws: int | None,
        sample_inputs: Sequence[TokenIds],
    ) -> None:
        """Freeze the parameters of `model` and detect whether its inference is random.

        Args:
            model: The classifier to attack.
            retokenizer: Wraps the tokenizer of `model`.
            threshold: Decision threshold to fold into the logits, or None for plain argmax.
            score_type: "margin" or "probability".
            draws: Number of inferences to average if inference is random. None models an attacker
                who ignores the noise: one draw per query, and no resampling.
            sample_inputs: Inputs that are scored twice to detect random inference.
        """
        self.retokenizer = retokenizer
        self.score_type = score_type
        self.margin_tolerance = MARGIN_TOLERANCE[model.device.bf16]
        self._model = model.requires_grad_(False)
        self._threshold = threshold
        self._draw_count = 1
        self.is_random = model.is_random or self._detect_randomness(list(sample_inputs))
        self.uses_resampling = self.is_random and draws is not None
        self._draw_count = (draws or 1) if self.is_random else 1

    def _detect_randomness(self, inputs: list[TokenIds]) -> bool:
        first_logits, second_logits = self.compute_logits(inputs), self.compute_logits(inputs)
        return not np.allclose(
            first_logits, second_logits, rtol=0, atol=1e-5 * np.abs(first_logits).max()
        )

    @cached_property
    def embeddings(self) -> Tensor:
        """The word embedding matrix, shape `[vocabulary, dim]`, on the CPU."""
        return get_embedding_matrix(self._model.encoder).detach().cpu()

    def compute_logits(self, inputs: list[TokenIds]) -> Logits:
        """Return logits of shape `[inputs, classes]`.

        The threshold is already applied, so the argmax of a row is the model's decision.
        """
        if self._model.windows:
            # Variants of a text share most windows; each draw scores a distinct window once.
            return self._average_draws(
                torch.cat([predict_logits(self._model, inputs) for _ in range(self._draw_count)])
            )
        return self._average_draws(self._model.compute_logits(inputs * self._draw_count))

    def count_windows(self, input_ids: TokenIds) -> int:
        """Return the number of sliding windows for `input_ids`; 1 if the model uses none."""
        return len(self._model.windows.split_tokens(input_ids)) if self._model.windows else 1

    def compute_perturbed_logits(self, requests: list[GradientRequest]) -> Logits:
        """Return logits as `compute_logits` does, with each request's `offset` applied.

        This runs the model's full inference. If that takes several forward passes, it differs from
        `GradientResult.logits`, which averages single passes.
        """
        return self._average_draws(self._score_requests(requests * self._draw_count)[0])

    def _score_requests(self, requests: list[GradientRequest]) -> tuple[Tensor, list[Window]]:
        """Return each request's logits and the window that produced them."""
        inputs = [request.input_ids for request in requests]
        offsets = list(map(self._get_offset, requests))
        if self._model.windows is None:
            return self._model.compute_perturbed_logits(inputs, offsets), [slice(None)] * len(
                requests
            )
        batch = WindowBatch(self._model.windows, inputs)
        logits = self._model.compute_perturbed_logits(
            batch.slice_values(inputs), batch.slice_values(offsets)
        )
        selected = batch.select_windows(logits)
        return logits[selected], [batch.windows[index] for index in selected]

    def _find_deciding_windows(self, requests: list[GradientRequest]) -> list[Any]:
        if all(self.count_windows(request.input_ids) == 1 for request in requests):
            return [slice(None)] * len(requests)
        return self._score_requests(requests)[1]

    def _average_draws(self, logits: Tensor) -> Logits:
        if not logits.isfinite().all():
            raise UserError("the model's scores are not finite: lower train.learning_rate")
        mean_logits = logits.unflatten(0, (self._draw_count, -1)).mean(dim=0)
        return self._apply_threshold(mean_logits).numpy()

    def _get_offset(self, request: GradientRequest) -> Tensor:
        shape = len(request.input_ids), self.embeddings.shape[1]
        return torch.zeros(shape) if request.offset is None else request.offset

    def compute_gradients(self, requests: list[GradientRequest]) -> list[GradientResult]:
        """Return the logits and the gradient of the classification objective for each request.

        With `score_type` "margin", the objective is the logit of `target` (by default the
        highest-scoring wrong class) minus the gold logit. With "probability", it is the
        log-probability of `target`, or the cross-entropy of the gold class if `target` is None. The
        gradient is zero if the model's inference is not differentiable.
        """
        return self._differentiate_objective(
            requests, self._compute_class_objective, self._model.perturb_embeddings
        )

    def compute_feature_gradients(self, requests: list[GradientRequest]) -> list[GradientResult]:
        """Return the logits and the gradient of the feature-level objective for each request.

        The objective is the negative relative squared distance, summed over layers, to the nearest
        of the request's `guide_features`.
        """
        perturb = partial(add_embedding_offset, self._model.encoder)
        return self._differentiate_objective(requests, self._compute_feature_objective, perturb)

    def compute_features(self, inputs: list[TokenIds]) -> Tensor:
        """Return each layer's states under the model's pooling, shape `[inputs, layers, dim]`."""
        windows = self._find_deciding_windows([GradientRequest(ids, 0) for ids in inputs])
        window_inputs = [ids[window] for ids, window in zip(inputs, windows, strict=True)]
        return self._model.map_texts(window_inputs, self._pool_layers)

    def _pool_layers(self, pack: Pack) -> Tensor:
        with self._model.device.autocast():
            layers = self._model.encoder.compute_layer_states(pack)[1:]
        return torch.stack(
            [self._model.pool_states(states.float(), pack) for states in layers], dim=1
        )

    def _apply_threshold(self, logits: Tensor) -> Tensor:
        return self._threshold.adjust_logits(logits) if self._threshold else logits

    def _compute_class_objective(
        self, pack: Pack, requests: list[GradientRequest]
    ) -> tuple[Tensor, Tensor]:
        logits = self._apply_threshold(self._model(pack))
        gold, target = (
            torch.tensor(classes, device=logits.device)[:, None]
            for classes in zip(
                *(
                    (request.gold, -1 if request.target is None else request.target)
                    for request in requests
                ),
                strict=True,
            )
        )
        rival_class = logits.scatter(1, gold, -torch.inf).argmax(dim=1, keepdim=True)
        rival_class = torch.where(target < 0, rival_class, target)
        if self.score_type == "margin":
            return logits, logits.gather(1, rival_class) - logits.gather(1, gold)
        log_probabilities = logits.log_softmax(dim=1)
        return logits, torch.where(
            target < 0, -log_probabilities.gather(1, gold), log_probabilities.gather(1, rival_class)
        )

    def _compute_feature_objective(
        self, pack: Pack, requests: list[GradientRequest]
    ) -> tuple[Tensor, Tensor]:
        features, distances = self._pool_layers(pack), []
        for text_features, request in zip(features, requests, strict=True):
            assert request.guide_features is not None
            guides = request.guide_features.to(text_features.device)
            squared_distances = (text_features - guides).square().sum(dim=2)
            relative_distances = squared_distances / guides.square().sum(dim=2).clamp(1e-12)
            distances.append(relative_distances.sum(dim=1).min())
        return self._apply_threshold(self._model.head(features[:, -1])), -torch.stack(distances)

    def _differentiate_objective(
        self,
        requests: list[GradientRequest],
        objective: Callable[[Pack, list[GradientRequest]], tuple[Tensor, Tensor]],
        perturb: Callable[[Pack, Tensor], AbstractContextManager[None]],
    ) -> list[GradientResult]:
        # The gradient of a maximum over windows is the gradient of the window that attains it.
        windows = self._find_deciding_windows(requests)
        repeated_requests = [
            replace(
                request,
                input_ids=request.input_ids[window],
                offset=self._get_offset(request)[window],
            )
            for request, window in zip(requests, windows, strict=True)
        ] * self._draw_count

        @torch.enable_grad()
        def differentiate_pack(pack: Pack) -> tuple[Tensor, Tensor]:
            pack_requests = [repeated_requests[row] for row in pack.text_indices]
            offset = (
                torch.cat(list(map(self._get_offset, pack_requests)))
                .to(pack.token_ids.device)
                .requires_grad_()
            )
            with perturb(pack, offset):
                logits, objective_values = objective(pack, pack_requests)
            # Inference that detaches the graph has no gradient. The report flags zero gradients.
            if not objective_values.requires_grad:
                return logits.cpu(), torch.zeros(offset.shape)
            (gradient,) = torch.autograd.grad(objective_values.sum(), offset)
            return logits.detach().cpu(), gradient.cpu()

        totals = [
            GradientResult(
                np.zeros(self._model.output_count, np.float32),
                torch.zeros_like(self._get_offset(request)),
            )
            for request in requests
        ]
        inputs = [request.input_ids for request in repeated_requests]
        for pack, (logits, gradients) in self._model.map_packs(inputs, differentiate_pack):
            parts = zip(
                pack.text_indices, logits.numpy(), gradients.split(pack.lengths), strict=True
            )
            for row, row_logits, gradient in parts:
                total = totals[row % len(requests)]
                total.logits[:] += row_logits
                total.gradient[windows[row % len(requests)]] += gradient
        return [
            GradientResult(logits / self._draw_count, total.div_(self._draw_count))
            for logits, total in totals
        ]
