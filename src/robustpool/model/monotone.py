"""The monotone classifier, whose score no added segment can lower. Proof: docs/monotone.md."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustpool.data.labels import resolve_class_name
from robustpool.errors import UserError
from robustpool.model.classifier import RepackingClassifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.packing import Pack, TokenIds, iter_packs
from robustpool.model.perturbation import add_embedding_offset
from robustpool.model.segments import IntArray, Segments
from robustpool.model.threshold import MARGIN_TOLERANCE, Threshold, decide_classes
from robustpool.settings.defenses import INSERTION_THREATS, Monotone
from robustpool.settings.models import parse_pooling
from robustpool.text.word_by_word import WordByWordTokenizer

# Log-odds per unit of mean evidence. A per-feature weight would be redundant with the head.
EVIDENCE_SCALE = 4.0
# Tokens per inference batch. Identical segments within a batch are encoded once.
TOKEN_BATCH_SIZE = 2**20


class MonotoneClassifier(RepackingClassifier):
    """A binary classifier whose `head` maps each token state to evidence for the positive class."""

    tokenizer_class = WordByWordTokenizer
    threats = INSERTION_THREATS

    def __init__(
        self,
        encoder: Encoder,
        pooling: str,
        device: Device,
        settings: Monotone,
        positive_index: int,
    ) -> None:
        # In bf16, a segment's values would vary with its pack by more than `MARGIN_TOLERANCE`.
        super().__init__(encoder, pooling, settings.features, replace(device, bf16=False))
        self.output_count = 2
        self.settings, self.positive_index = settings, positive_index
        self.k: int = parse_pooling(pooling)[0].arguments["k"]
        # The log-odds of a message without any evidence.
        self.bias = nn.Buffer(torch.tensor(-EVIDENCE_SCALE, device=device.torch_device))

    @classmethod
    def from_settings(
        cls, encoder: Encoder, device: Device, settings: Any, labels: list[str]
    ) -> Self:
        if len(labels) != 2:
            raise UserError(
                f"the monotone filter needs two classes, and the data has {len(labels)}: remove it "
                "from models, or join the other classes"
            )
        positive_index = labels.index(resolve_class_name(settings["positive"], labels))
        return cls(encoder, settings["pooling"], device, settings["defense"], positive_index)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: dropout would inflate the top K values in training only."""
        return super().train(False)

    def forward(self, pack: Pack) -> Tensor:
        return self._to_logits(self.compute_bounds(pack.texts, certify=False)[:, 0])

    def compute_logits(self, texts: Sequence[TokenIds]) -> Tensor:
        return self._to_logits(self.compute_bounds_batched(texts, certify=False)[:, 0])

    def compute_worst_case_logits(self, texts: Sequence[TokenIds]) -> dict[str, Tensor]:
        """Return the logits under "clean", and the worst case for each of `INSERTION_THREATS`."""
        bounds = self.compute_bounds_batched(texts, certify=True)
        bounds[:, 1:] -= MARGIN_TOLERANCE
        return dict(zip(("clean", *INSERTION_THREATS), map(self._to_logits, bounds.T), strict=True))

    def certify_texts(
        self, texts: Sequence[TokenIds], threshold: Threshold | None
    ) -> dict[str, Tensor]:
        logits = self.compute_worst_case_logits(texts)
        return logits | {
            threat: decide_classes(logits[threat], threshold) == self.positive_index
            for threat in INSERTION_THREATS
        }

    def compute_bounds(self, texts: Sequence[TokenIds], *, certify: bool, salt: int = 0) -> Tensor:
        """Compute the positive class's log-odds, with gradients if they are enabled.

        Args:
            texts: The token ids of each message.
            certify: Whether to compute the lower bounds too.
            salt: Salt of the hash that selects the cut tokens. Inference uses 0.

        Returns:
            `[texts, 1]` log-odds; with `certify`, `[texts, 4]`: the log-odds and their lower bound
            under each of `INSERTION_THREATS`.
        """
        segments = Segments.from_texts(texts, self.settings, salt)
        segment_indices = np.arange(len(segments.starts))
        with torch.no_grad():
            evidence = self._encode_segments(segments, segment_indices)
        if torch.is_grad_enabled():
            # Only segments with a non-zero gradient are re-encoded with autograd, so the graph's
            # memory does not grow with the message length.
            pooled = self._pool_evidence(segments, evidence.requires_grad_(), certify)
            gradients = torch.autograd.grad(pooled.sum(), evidence)[0] * (evidence > 0)
            contributes = gradients.flatten(1).any(dim=1)
            differentiable = self._encode_segments(
                segments, segment_indices[contributes.cpu().numpy()]
            )
            # Adding `0 * bias` keeps the result differentiable when no segment contributes.
            evidence = (
                evidence.detach().index_put((contributes,), differentiable) + 0 * self.head.bias
            )
        return EVIDENCE_SCALE * self._pool_evidence(segments, evidence, certify) + self.bias

    @torch.no_grad()
    def compute_bounds_batched(self, texts: Sequence[TokenIds], *, certify: bool) -> Tensor:
        """Run `compute_bounds` in batches of about `TOKEN_BATCH_SIZE` tokens, without gradients."""
        batch_bounds, batch_numbers = [], np.cumsum(list(map(len, texts))) // TOKEN_BATCH_SIZE
        for _, batch in groupby(zip(batch_numbers, texts, strict=True), key=itemgetter(0)):
            compute_batch_bounds = partial(
                self.compute_bounds, [ids for _, ids in batch], certify=certify
            )
            batch_bounds.append(
                self.device.retry_on_oom(compute_batch_bounds, self.settings.longest + 2).cpu()
            )
        return torch.cat(batch_bounds)

    def _to_logits(self, log_odds: Tensor) -> Tensor:
        return functional.pad(log_odds[:, None], (self.positive_index, 1 - self.positive_index))

    def _pool_evidence(self, segments: Segments, evidence: Tensor, certify: bool) -> Tensor:
        stretch_indices, break_ranges, end_positions = (
            torch.from_numpy(array).to(evidence.device)
            for array in (segments.stretch_indices, segments.break_ranges, segments.end_positions)
        )
        evidence_by_message = _select_top_k_per_stretch(
            evidence, stretch_indices, len(break_ranges)
        ).split(segments.stretch_counts)
        if not certify:
            return torch.stack(
                [_average_top_k(values.flatten(0, 1), self.k) for values in evidence_by_message]
            )[:, None]
        messages = zip(
            evidence_by_message,
            break_ranges.split(segments.stretch_counts),
            end_positions,
            strict=True,
        )
        return torch.stack(
            [_pool_under_insertions(*message, self.settings.views) for message in messages]
        )

    def _encode_segments(self, segments: Segments, segment_indices: IntArray) -> Tensor:
        """Encode each selected segment in isolation. Return `[segments, K, features]` evidence."""
        inputs, input_indices = segments.build_encoder_inputs(segment_indices)
        if self._offset is not None:
            # Identical segments may have different offsets, so undo the deduplication.
            inputs, input_indices = (
                [inputs[index] for index in input_indices],
                np.arange(len(input_indices)),
            )
        text_indices: list[int] = []
        top_values = [self.head.bias.new_zeros(0, self.k, self.settings.features)]
        for pack in iter_packs(inputs, self.device):
            with self._perturb_segments(pack, segments.starts[segment_indices[pack.text_indices]]):
                evidence = self.head(self.compute_token_states(pack)).relu()
            for values, mask in zip(pack.to_padded_batches(evidence), pack.masks, strict=True):
                # Exclude the special tokens: the first, and the one that no token follows.
                content = values[:, 1:-1] * mask[:, 2:, None]
                top_values.append(
                    functional.pad(content, (0, 0, 0, self.k)).topk(self.k, dim=1).values
                )
            text_indices += pack.text_indices
        return torch.cat(top_values)[torch.from_numpy(np.argsort(text_indices)[input_indices])]

    def _perturb_segments(self, pack: Pack, starts: IntArray) -> AbstractContextManager[None]:
        """Apply `_offset` to a pack of segments that begin at the token indices `starts`."""
        if self._offset is None:
            return nullcontext()
        lengths, positions = np.array(pack.lengths), pack.positions
        starts_and_lengths = np.repeat([starts, lengths], lengths, axis=1)
        start, length = torch.from_numpy(starts_and_lengths).to(positions.device)
        is_special = (positions == 0) | (positions == length - 1)
        offset = self._offset.index_select(0, start + positions - 1) * ~is_special[:, None]
        return add_embedding_offset(self.encoder, pack, offset)


def _average_top_k(values: Tensor, k: int) -> Tensor:
    """Average the `k` largest entries on axis -2, then the features on axis -1.

    The divisor is `k` even if there are fewer entries.
    """
    largest = values.topk(min(k, values.shape[-2]), dim=-2).values
    return largest.sum(dim=-2).mean(dim=-1) / k


def _select_top_k_per_stretch(
    evidence: Tensor, stretch_indices: Tensor, stretch_count: int
) -> Tensor:
    """Reduce `evidence`, `[segments, K, features]`, to `[stretches, K, features]`."""
    k = evidence.shape[1]
    values, order = evidence.flatten(0, 1).sort(dim=0, descending=True)
    grouped = values.gather(0, stretch_indices[order // k].argsort(dim=0, stable=True))
    first_segments = torch.searchsorted(
        stretch_indices, torch.arange(stretch_count, device=stretch_indices.device)
    )
    return grouped.view_as(evidence)[first_segments]


def _pool_under_insertions(
    evidence: Tensor, break_ranges: Tensor, end_positions: Tensor, view_count: int
) -> Tensor:
    """Return one message's pooled value: clean, then after the worst append, prepend and insert."""
    if not len(evidence):
        return evidence.sum().expand(4)
    k = evidence.shape[1]
    # An insertion breaks one stretch per view, so the remaining top K are among these values.
    values, indices = evidence.flatten(0, 1).topk(k * min(view_count + 1, len(evidence)), dim=0)
    first, last = break_ranges[indices // k].unbind(dim=-1)
    # The worst insertion is at the start of one of these stretches, where most of them overlap.
    # Position 0 is in no stretch, so it yields the clean value.
    positions = torch.cat([end_positions.new_zeros(1), end_positions, first.unique()])[
        :, None, None
    ]
    pooled = _average_top_k(values * ((positions < first) | (positions > last)), k)
    return torch.cat([pooled[:3], pooled.min()[None]])
