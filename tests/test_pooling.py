"""The pooling modules of `robustpool.pooling`."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from robustpool.pooling import ClsPooling, ConcatPooling, MeanPooling, TopKPooling

# [CLS], three tokens, padding. [CLS] and padding have the largest values, to expose bad masking.
HIDDEN = torch.tensor([[[90.0, 90.0], [1.0, -6.0], [5.0, -2.0], [3.0, -4.0], [99.0, 99.0]]])
MASK = torch.tensor([[1, 1, 1, 1, 0]])


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        (ClsPooling(), [90, 90]),
        (MeanPooling(), [3, -4]),
        (TopKPooling(1), [5, -2]),
        (TopKPooling(2), [4, -3]),
        (TopKPooling(4), [3, -4]),
        (TopKPooling(50), [3, -4]),
        (ConcatPooling([ClsPooling(), TopKPooling(2)]), [90, 90, 4, -3]),
    ],
)
def test_pooled_values_with_left_and_right_padding(pooling, expected):
    assert pooling(HIDDEN, MASK).tolist() == [expected]
    assert pooling(HIDDEN.roll(1, 1), MASK.roll(1, 1)).tolist() == [expected]


@pytest.mark.parametrize("seed", range(20))
def test_top_k_matches_per_text_sort(seed):
    rng = np.random.default_rng(seed)
    k, lengths = int(rng.integers(1, 12)), rng.integers(2, 10, size=6)
    hidden = rng.normal(size=(6, 9, 5))
    mask = np.arange(9) < lengths[:, None]
    expected = [
        np.sort(states[1:length], axis=0)[-k:].mean(0)
        for states, length in zip(hidden, lengths, strict=True)
    ]
    hidden[~mask] = np.nan
    np.testing.assert_allclose(TopKPooling(k)(torch.tensor(hidden), torch.tensor(mask)), expected)


@pytest.mark.parametrize("pooling", [TopKPooling(3), MeanPooling()])
@pytest.mark.parametrize("mask", [[[1, 0, 0]], [[0, 0, 0]]])
def test_empty_text_yields_zero_output_and_gradient(pooling, mask):
    hidden = torch.ones(1, 3, 2, requires_grad=True)
    pooled = pooling(hidden, torch.tensor(mask))
    pooled.sum().backward()
    assert pooled.tolist() == [[0, 0]]
    assert not hidden.grad.any()


def test_gradient_reaches_only_the_selected_values():
    hidden = HIDDEN.clone().requires_grad_()
    TopKPooling(2)(hidden, MASK).sum().backward()
    assert hidden.grad[0].tolist() == [[0, 0], [0, 0], [0.5, 0.5], [0.5, 0.5], [0, 0]]


def test_k_below_one_is_rejected():
    with pytest.raises(ValueError, match="at least 1"):
        TopKPooling(0)


def test_import_depends_only_on_torch():
    heavy_modules = "{'transformers', 'pandas', 'pydantic', 'snakemake'}"
    code = f"import sys, robustpool.pooling; assert not {heavy_modules} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("k", [1, 3, 32, 33])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tied_values_each_count_once(k, dtype):
    torch.manual_seed(k)
    hidden = torch.randint(4, (3, 41, 20)).to(dtype).requires_grad_()
    pooled = TopKPooling(k)(hidden, torch.ones(3, 41))
    torch.testing.assert_close(pooled, hidden[:, 1:].topk(k, dim=1).values.mean(dim=1))
    pooled.sum().backward()
    assert ((hidden.grad > 0).sum(dim=1) == k).all()
