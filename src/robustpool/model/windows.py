"""Overlapping windows over long texts. The window with the highest positive log-odds decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustpool.model.packing import TokenIds
from robustpool.model.threshold import compute_log_odds
from robustpool.text.tokenizer import TextTokenizer

# Indices into a text's tokens, its special tokens included.
Window = slice | NDArray[np.int64]


@dataclass(frozen=True)
class WindowSplitter:
    """The settings for splitting long texts into windows."""

    # `tokenizer.max_length` is the window size.
    tokenizer: TextTokenizer
    # The index of the positive class among the logits.
    positive_index: int

    def split_tokens(self, ids: TokenIds) -> list[Window]:
        """Return the windows of `ids`, each with the special tokens.

        Windows overlap by half, so any passage of up to half a window is complete in one of them.
        In a pair, each window of a long text is combined with the start of the other text.
        """
        if len(ids) <= self.tokenizer.max_length:
            return [slice(None)]
        template = self.tokenizer.build_template()
        indices = np.arange(len(ids))
        prefix, content, suffix = np.split(
            indices, [len(template.prefix), len(ids) - len(template.suffix)]
        )
        middle = content[np.isin(ids[content], self.tokenizer.separator_ids)]
        if not len(middle):
            return [
                np.concatenate([prefix, window, suffix])
                for window in _slide_window(content, template.max_content_tokens)
            ]
        first, second = content[content < middle[0]], content[content > middle[-1]]
        content_size = self.tokenizer.build_template([]).max_content_tokens
        first_start, second_start = first[: content_size // 2], second[: content_size // 2]
        pairs = []
        if len(first) > len(first_start):
            pairs += [
                (window, second_start)
                for window in _slide_window(first, content_size - len(second_start))
            ]
        if len(second) > len(second_start):
            pairs += [
                (first_start, window)
                for window in _slide_window(second, content_size - len(first_start))
            ]
        return [np.concatenate([prefix, left, middle, right, suffix]) for left, right in pairs]


class WindowBatch:
    """The windows of several texts, in the order of the texts."""

    def __init__(self, windows: WindowSplitter, texts: Sequence[TokenIds]) -> None:
        by_text = list(map(windows.split_tokens, texts))
        self._positive_index = windows.positive_index
        self.window_counts = np.array(list(map(len, by_text)), np.int64)
        self.windows = [window for text_windows in by_text for window in text_windows]
        self._text_indices = np.repeat(np.arange(len(texts)), self.window_counts)

    def slice_values(self, values: Sequence[Any]) -> list[Any]:
        """Return each window's slice of `values`: one array per text, with one row per token."""
        pairs = zip(self._text_indices.tolist(), self.windows, strict=True)
        return [values[text_index][window] for text_index, window in pairs]

    def select_windows(self, logits: Tensor) -> Tensor:
        """Return, for each text, the index of its window with the highest positive log-odds."""
        order = np.lexsort(
            (-compute_log_odds(logits, self._positive_index).numpy(), self._text_indices)
        )
        return torch.from_numpy(order[np.cumsum(self.window_counts) - self.window_counts])


def _slide_window(indices: NDArray[np.int64], full_size: int) -> Iterator[NDArray[np.int64]]:
    """Yield windows of `full_size` and half that: in a full window, filler text around a short
    message dilutes its score.
    """
    for size in filter(None, (full_size, full_size // 2)):
        step = size - size // 2
        for start in range(0, max(len(indices) - size, 0) + step, step):
            yield indices[start : start + size]
