"""Pooling layers, which map padded token states `[batch, tokens, dim]` to one vector per text.

As in Dash et al., the poolings over tokens exclude padding and the leading [CLS] token, and include
[SEP]. This module depends only on torch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# Up to this `k`, extracting maxima one by one is faster on a CPU than `topk`: 9 times at `k=3`.
MOST_ROUNDS = 32


def content_mask(attention_mask: Tensor) -> Tensor:
    """Return a mask of each text's tokens except its first, for left or right padding."""
    attended = attention_mask.bool()
    return attended & (attended.cumsum(dim=1) > 1)


class ClsPooling(nn.Module):
    """The state of the first token."""

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        first_indices = attention_mask.long().argmax(dim=1)
        return hidden[torch.arange(len(hidden), device=hidden.device), first_indices]


class MeanPooling(nn.Module):
    """The mean over tokens (the paper's GAP)."""

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        content = content_mask(attention_mask).unsqueeze(-1)
        return hidden.masked_fill(~content, 0).sum(dim=1) / content.sum(dim=1).clamp(min=1)


class TopKPooling(nn.Module):
    """The mean of the `k` largest values of each dimension; `k=1` is max pooling (GMP).

    A text with fewer than `k` tokens yields the mean of its tokens, and an empty text yields zeros.
    """

    def __init__(self, k: int) -> None:
        super().__init__()
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        self.k = k

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        content = content_mask(attention_mask).unsqueeze(-1)
        k = min(self.k, hidden.shape[1])
        largest = _largest(hidden.masked_fill(~content, -torch.inf), k)
        value_counts = content.sum(dim=1, keepdim=True).clamp(max=k)
        is_padding = torch.arange(k, device=hidden.device).view(1, k, 1) >= value_counts
        return largest.masked_fill(is_padding, 0).sum(dim=1) / value_counts.squeeze(1).clamp(min=1)

    def extra_repr(self) -> str:
        return f"k={self.k}"


def _largest(values: Tensor, k: int) -> Tensor:
    """Return the `k` largest `values` along dim 1, descending.

    Entries after the last finite value are unspecified.
    """
    if not (values.is_cpu and 0 < k <= MOST_ROUNDS):
        return values.topk(k, dim=1).values
    remaining, top_indices = values.detach().clone(), []
    for _ in range(k):
        # Unlike `max`, `max_pool2d` on channels-last input is vectorised across the dimensions.
        image = remaining[:, :, None].permute(0, 3, 1, 2)
        max_indices = functional.max_pool2d(image, (remaining.shape[1], 1), return_indices=True)[1]
        top_indices.append(max_indices[:, None, :, 0, 0])
        remaining.scatter_(1, top_indices[-1], -torch.inf)
    return values.gather(1, torch.cat(top_indices, dim=1))


class ConcatPooling(nn.Module):
    """Concatenates several poolings; `[ClsPooling(), TopKPooling(k)]` is the paper's hybrid."""

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        return torch.cat([part(hidden, attention_mask) for part in self.parts], dim=-1)
