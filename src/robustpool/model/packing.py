"""Sequence packing: texts are concatenated into one row, so that no layer computes on padding.

Only attention and pooling need the text boundaries. They view the row as a few padded batches, each
of texts of similar length.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustpool.model import kernels
from robustpool.model.device import Device

TokenIds = NDArray[np.int32]


class Pack:
    """One micro-batch: the tokens of several texts, concatenated, longest text first.

    A packed tensor has the shape `[tokens, ...]`, with one row per entry of `token_ids`. Split it
    by text with `packed.split(pack.lengths)`. Per-text results, such as logits, are in the order of
    `texts`. To pack modified texts, call `iter_packs`. All tensors are on the model's device.

    Attributes:
        texts: The token ids of each text, special tokens included.
        text_indices: Each text's index in the sequence that the pack was built from.
        lengths: Each text's token count.
        token_ids: `[tokens]`, the concatenation of `texts`.
        starts: `[texts]`, the index in `token_ids` of each text's first token.
        positions: `[tokens]`, each token's index within its text.
        token_type_ids: `[tokens]`, 1 in the second text of a pair and 0 elsewhere. None if the pack
            has no pair.
        masks: One `[texts, length]` boolean mask per padded batch, true at real tokens.
        is_unpadded: For each of `masks`, whether it is true everywhere.
        padded_size: The token count rounded up to a bucket size: the encoder's input length.
    """

    def __init__(
        self, texts: Sequence[TokenIds], text_indices: Sequence[int], device: Device
    ) -> None:
        """Pack `texts[i]` for each `i` in `text_indices`, which must be by descending length."""

        def to_device(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array).to(device.torch_device, non_blocking=True)

        self.text_indices = list(text_indices)
        self.texts = [texts[index] for index in text_indices]
        self.lengths = list(map(len, self.texts))
        lengths = np.array(self.lengths)
        starts = np.cumsum(lengths) - lengths
        ids = np.concatenate(self.texts).astype(np.int64)
        self.token_ids = to_device(ids)
        self.starts = to_device(starts)
        # Every text ends with a separator, so an earlier separator starts a pair's second text.
        preceding_separators = np.cumsum(ids == ids[-1]) - (ids == ids[-1])
        is_second_text = preceding_separators > np.repeat(preceding_separators[starts], lengths)
        self.token_type_ids = (
            to_device(is_second_text.astype(np.int64)) if is_second_text.any() else None
        )
        self.positions = to_device(np.arange(lengths.sum()) - np.repeat(starts, lengths))

        masks, source_indices = [], []
        for batch_slice in _group_by_length(self.lengths, device.call_cost):
            columns = np.arange(lengths[batch_slice].max())
            masks.append(columns < lengths[batch_slice, None])
            source_indices.append(starts[batch_slice, None] + columns * masks[-1])
        self.masks = [to_device(mask) for mask in masks]
        self.is_unpadded = [bool(mask.all()) for mask in masks]
        self._padded_to_packed = to_device(
            np.concatenate([batch.ravel() for batch in source_indices])
        )
        # The padding up to this size affects no real token's state.
        self.padded_size = kernels.round_up_to_bucket(len(ids))
        padded_indices = np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
        self._packed_to_padded = to_device(np.pad(padded_indices, (0, self.padded_size - len(ids))))

    def to_single_row(self, packed: Tensor) -> Tensor:
        """Convert `[tokens, ...]` to `[1, padded_size, ...]`, padded with zeros."""
        return kernels.pad_rows(packed, self.padded_size)[None]

    def to_padded_batches(self, packed: Tensor) -> list[Tensor]:
        """Convert `[tokens, ...]` to one `[texts, length, ...]` tensor for each of `masks`.

        Padding positions repeat the text's first token, so the caller must mask them.
        """
        has_no_padding = all(self.is_unpadded)
        padded = (
            packed[: len(self.token_ids)]
            if has_no_padding
            else packed.index_select(0, self._padded_to_packed)
        )
        batches = padded.split([mask.numel() for mask in self.masks])
        return [
            batch.unflatten(0, mask.shape) for batch, mask in zip(batches, self.masks, strict=True)
        ]

    def from_padded_batches(
        self, batches: Sequence[Tensor], *, keep_padding: bool = False
    ) -> Tensor:
        """Invert `to_padded_batches`. With `keep_padding`, the result has `padded_size` rows."""
        flat = [batch.flatten(0, 1) for batch in batches]
        padded = torch.cat(flat) if len(flat) > 1 else flat[0]
        return padded.index_select(
            0, self._packed_to_padded[: self.padded_size if keep_padding else len(self.token_ids)]
        )


def _group_by_length(lengths: Sequence[int], call_cost: int) -> Iterator[slice]:
    """Slice descending `lengths` into batches whose padding costs at most `call_cost` each."""
    start, padding_cost = 0, 0
    for index, length in enumerate(lengths):
        padding_cost += lengths[start] ** 2 - length**2
        if padding_cost > call_cost:
            yield slice(start, index)
            start, padding_cost = index, 0
    yield slice(start, len(lengths))


def argsort_longest_first(texts: Sequence[TokenIds]) -> list[int]:
    """Return the indices of `texts` by descending length."""
    return sorted(range(len(texts)), key=lambda index: -len(texts[index]))


def build_next_pack(
    texts: Sequence[TokenIds], order: Sequence[int], start: int, device: Device
) -> Pack:
    """Pack as many texts from `order[start:]` as fit in one micro-batch, and at least one."""
    end, remaining_tokens = start + 1, device.micro_batch_tokens - len(texts[order[start]])
    while end < len(order) and len(texts[order[end]]) <= remaining_tokens:
        remaining_tokens -= len(texts[order[end]])
        end += 1
    return Pack(texts, order[start:end], device)


def iter_packs(texts: Sequence[TokenIds], device: Device) -> Iterator[Pack]:
    """Split `texts` into packs, longest texts first.

    A pack has at most `device.micro_batch_tokens` tokens, unless one text alone is longer. Use
    `pack.text_indices` to select its targets.
    """
    order, done_count = argsort_longest_first(texts), 0
    while done_count < len(order):
        pack = build_next_pack(texts, order, done_count, device)
        done_count += len(pack.text_indices)
        yield pack


def compute_packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pack: Pack,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attend within each text of `pack`. Implements transformers' `AttentionInterface`."""
    projections = (
        pack.to_padded_batches(tensor[0].transpose(0, 1)) for tensor in (query, key, value)
    )
    outputs = []
    for mask, is_unpadded, *qkv in zip(pack.masks, pack.is_unpadded, *projections, strict=True):
        allowed = None if is_unpadded else mask[:, None, None, :]
        if sliding_window is not None and mask.shape[1] > sliding_window:
            positions = torch.arange(mask.shape[1], device=mask.device)
            distance = (positions[:, None] - positions).abs()
            in_window = distance < sliding_window
            # Padding attends to itself, because the softmax of a fully masked row is undefined.
            allowed = in_window if allowed is None else (in_window & allowed) | (distance == 0)
        q, k, v = (tensor.transpose(1, 2) for tensor in qkv)
        outputs.append(
            kernels.compute_attention(q, k, v, allowed, dropout, scaling).transpose(1, 2)
        )
    return pack.from_padded_batches(outputs, keep_padding=True).unsqueeze(0), None
