"""Faster CPU implementations of torch's linear layer, dropout and attention."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# oneDNN has float32 kernels for every x86 processor. MKL, torch's default, takes twice as long on
# an AMD EPYC.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
# Below this many multiply-adds, oneDNN's call overhead exceeds the time saved.
MIN_ONEDNN_MULTIPLY_ADDS = 2**22
# oneDNN compiles and caches a kernel per shape, and many distinct sizes fragment the heap. Row
# counts are therefore rounded up to one of this many bucket sizes per power of two.
BUCKETS_PER_OCTAVE = 16


def install_cpu_kernels(model: nn.Module) -> None:
    """Swap the classes of `model`'s linear and dropout layers. Its `state_dict` is unchanged."""
    replacements = {nn.Linear: _FastLinear, nn.Dropout: _FastDropout}
    for module in model.modules():
        module.__class__ = replacements.get(type(module), type(module))


def round_up_to_bucket(row_count: int) -> int:
    return row_count + -row_count % max(2 ** (row_count.bit_length() - 1) // BUCKETS_PER_OCTAVE, 8)


def pad_rows(rows: Tensor, size: int) -> Tensor:
    """Append rows of zeros to `rows` until there are `size`."""
    missing_count = size - len(rows)
    return (
        torch.cat([rows, rows.new_zeros(missing_count, *rows.shape[1:])]) if missing_count else rows
    )


def apply_dropout(values: Tensor, rate: float) -> Tensor:
    if not _should_use_fast_dropout(values, rate):
        return functional.dropout(values, rate) if rate else values
    return _apply_dropout_mask(values, rate) / (1 - rate)


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_rate: float, scale: Any
) -> Tensor:
    """Compute scaled dot-product attention, with a faster path for dropout on a CPU.

    torch's fused CPU kernel does not support dropout, and its fallback is slower than this.

    Args:
        query: `[texts, heads, length, head_dim]`.
        key: Shaped like `query`.
        value: Shaped like `query`.
        mask: True where a query may attend to a key, or None to allow all pairs.
        dropout_rate: Dropout probability of the attention weights.
        scale: Factor on the scores, or None for `head_dim**-0.5`.
    """
    if not _should_use_fast_dropout(query, dropout_rate):
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, dropout_p=dropout_rate, scale=scale
        )
    text_count, _, length, head_dim = query.shape
    query, value = query * (scale or head_dim**-0.5), value / (1 - dropout_rate)
    bias = None if mask is None else torch.where(mask, 0, -torch.inf)
    masks_only_keys = bias is None or bias.shape == (text_count, 1, 1, length)
    if masks_only_keys and _should_use_onednn(query, length * length * head_dim):
        biases = query.new_zeros(text_count, length) if bias is None else bias.flatten(1)
        return _attend_per_head(query, key, value, biases, dropout_rate)
    scores = query @ key.mT
    if bias is not None:
        scores += bias
    return _apply_dropout_mask(scores.softmax(dim=-1), dropout_rate) @ value


def _attend_per_head(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout_rate: float
) -> Tensor:
    """Attend one head at a time, for long texts: this oneDNN operator has no batched product, and
    one head's scores fit in the CPU cache.
    """
    text_count, head_count, length, _ = query.shape
    padding = round_up_to_bucket(length) - length
    biases = functional.pad(bias, (0, padding), value=-torch.inf).repeat_interleave(
        head_count, dim=0
    )
    padded = (
        functional.pad(tensor, (0, 0, 0, padding)).contiguous() for tensor in (query, key, value)
    )
    outputs = [
        _apply_onednn_linear(
            _apply_dropout_mask(_apply_onednn_linear(q, k, head_bias).softmax(dim=1), dropout_rate),
            v.T,
            None,
        )
        for q, k, v, head_bias in zip(
            *(tensor.flatten(0, 1) for tensor in padded), biases, strict=True
        )
    ]
    return torch.stack(outputs).view(text_count, head_count, length + padding, -1)[:, :, :length]


def _should_use_onednn(inputs: Tensor, multiply_adds: int) -> bool:
    is_cpu_without_autocast = inputs.is_cpu and not torch.is_autocast_enabled("cpu")
    return HAS_ONEDNN and is_cpu_without_autocast and multiply_adds >= MIN_ONEDNN_MULTIPLY_ADDS


def _should_use_fast_dropout(values: Tensor, rate: float) -> bool:
    return 0 < rate < 0.99 and values.is_cpu and not torch.is_autocast_enabled("cpu")


def _apply_dropout_mask(values: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, without rescaling the others.

    torch draws a CPU mask one number at a time. This splits each 64 random bits into four numbers,
    which rounds `rate` to a multiple of 1 / 65,536. torch's seed still determines the mask.
    """
    element_count = values.numel()
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-element_count // 4))
    keep_mask = bits.view(np.uint16)[:element_count].reshape(values.shape) >= round(rate * 2**16)
    masked: Tensor = _MaskFunction.apply(values, keep_mask)
    return masked


class _MaskFunction(torch.autograd.Function):
    """Multiplication by a boolean mask, in NumPy, which needs no float copy of the mask."""

    @staticmethod
    def forward(context: Any, values: Tensor, keep_mask: Any) -> Tensor:
        context.keep_mask = keep_mask
        return torch.from_numpy(values.detach().numpy() * keep_mask)

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(grad_outputs[0].numpy() * context.keep_mask), None


class _FastDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p if self.training else 0.0)


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if _should_use_onednn(input, input.numel() * self.out_features):
            return _apply_onednn_linear(input, self.weight, self.bias)
        return super().forward(input)


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = _OneDnnLinearFunction.apply(inputs, weight, bias)
    return product


class _OneDnnLinearFunction(torch.autograd.Function):
    """`functional.linear` and its gradients, computed by oneDNN."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = _pad_to_bucket(inputs)
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return _remove_padding(_multiply_by_transpose(rows, weight, bias), inputs)

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (grad_output,) = context.saved_tensors, grad_outputs
        padded_gradient, needs_gradient = _pad_to_bucket(grad_output), context.needs_input_grad
        return (
            _remove_padding(_multiply_by_transpose(padded_gradient, weight.T), grad_output)
            if needs_gradient[0]
            else None,
            _compute_weight_gradient(padded_gradient, rows) if needs_gradient[1] else None,
            padded_gradient.sum(dim=0) if needs_gradient[2] else None,
        )


def _compute_weight_gradient(grad_output: Tensor, rows: Tensor) -> Tensor:
    """Choose the operand order that copies less: oneDNN reads a transposed right operand in place,
    but copies a transposed left one.
    """
    (row_count, out_features), in_features = grad_output.shape, rows.shape[1]
    if row_count * out_features > (row_count + out_features) * in_features:
        return _multiply_by_transpose(rows.T, grad_output.T).T
    return _multiply_by_transpose(grad_output.T, rows.T)


def _multiply_by_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return product


def _pad_to_bucket(values: Tensor) -> Tensor:
    # oneDNN is fifty times slower on non-contiguous rows.
    rows = values.contiguous().view(-1, values.shape[-1])
    return pad_rows(rows, round_up_to_bucket(len(rows)))


def _remove_padding(rows: Tensor, reference: Tensor) -> Tensor:
    # Detached, because autograd forbids in-place changes to a view that a custom function returns.
    return rows[: reference.shape[:-1].numel()].view(*reference.shape[:-1], -1).detach()
