"""The optimised dropout and attention kernels, compared with their definitions."""

import json
import shutil
from contextlib import nullcontext

import pytest
import torch
from scipy import stats
from torch.nn import functional
from transformers import AutoModel

from helpers.models import SAMPLE_TARGETS, SAMPLE_TEXTS, build_classifier, tokenize_texts
from robustpool.model import kernels
from robustpool.model.packing import iter_packs
from robustpool.model.pretrained import load_pretrained_model, load_saved_model
from robustpool.training.loop import accumulate_gradients
from robustpool.training.objectives import compute_cross_entropy


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_independent_unbiased_and_seeded(rate):
    torch.manual_seed(0)
    values = torch.ones(50_001, 3, requires_grad=True)
    first, second = (kernels.apply_dropout(values, rate) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert torch.autograd.grad(first.sum(), values)[0].equal(first)
    bitmasks = (torch.cat([first, second[:, :1]], dim=1) == 0).long() @ 2 ** torch.arange(4)
    drop_counts = [bitmask.bit_count() for bitmask in range(16)]
    probabilities = [rate**count * (1 - rate) ** (4 - count) for count in drop_counts]
    expected_counts = [len(values) * probability for probability in probabilities]
    assert stats.chisquare(bitmasks.bincount(), expected_counts).pvalue > 0.001
    torch.manual_seed(0)
    assert kernels.apply_dropout(values, rate).equal(first)


@pytest.mark.parametrize("size_threshold", [0, 2**22])
def test_attention_dropout_matches_torch_in_mean_and_std(size_threshold, monkeypatch):
    monkeypatch.setattr(kernels, "MIN_ONEDNN_MULTIPLY_ADDS", size_threshold)
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 5, 4).expand(-1, 4000, -1, -1, -1)
    mask = torch.tensor([True, True, True, False, False]).expand(4000, 1, 1, -1)
    actual = kernels.compute_attention(query, key, value, mask, 0.3, None)
    expected = functional.scaled_dot_product_attention(query, key, value, mask, 0.3)
    for moment in (torch.mean, torch.std):
        torch.testing.assert_close(
            moment(actual, dim=0), moment(expected, dim=0), atol=0.07, rtol=0
        )


@pytest.mark.parametrize("architecture", ["bert", "distilbert"])
@torch.no_grad()
def test_first_token_last_layer_has_same_dropout_as_full_layer(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    model = build_classifier(encoder_directory, "cls", micro_batch_tokens=10**6).train()
    (pack,) = iter_packs(tokenize_texts(encoder_directory, ["free"]) * 6000, model.device)
    actual, expected = (
        model.compute_pooled(pack),
        model.pool_states(model.compute_token_states(pack), pack),
    )
    torch.testing.assert_close(actual.mean(dim=0), expected.mean(dim=0), atol=0.03, rtol=0)
    assert (actual.std(dim=0) / expected.std(dim=0)).mean().item() == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("padded", [False, True])
def test_long_attention_matches_torch_values_and_gradients(padded, monkeypatch):
    monkeypatch.setattr(kernels, "MIN_ONEDNN_MULTIPLY_ADDS", 0)
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 21, 3, 8, requires_grad=True)
    mask = torch.arange(21) < torch.tensor([21, 9]).view(2, 1, 1, 1) if padded else None
    # A dropout rate of 1e-9 selects the custom kernel, but rounds to no dropout.
    actual = kernels.compute_attention(*inputs.transpose(2, 3), mask, 1e-9, 0.2)
    expected = functional.scaled_dot_product_attention(*inputs.transpose(2, 3), mask, scale=0.2)
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, output_gradient),
        torch.autograd.grad(expected, inputs, output_gradient),
    )


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "modernbert"])
@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+top3"])
def test_training_step_has_no_device_synchronization(
    get_encoder_directory, architecture, pooling, monkeypatch
):
    """Reading a tensor's value, which synchronises a GPU, raises on torch's meta device."""
    encoder_directory = get_encoder_directory(architecture)
    model = build_classifier(encoder_directory, pooling, device="meta").train()
    monkeypatch.setattr(model.device, "autocast", nullcontext)
    inputs = tokenize_texts(encoder_directory, SAMPLE_TEXTS)
    loss = accumulate_gradients(model, compute_cross_entropy, inputs, SAMPLE_TARGETS)
    assert loss.is_meta
    assert all(weight.grad is not None for weight in model.parameters())


def test_hub_kernels_are_disabled(get_encoder_directory):
    assert not build_classifier(get_encoder_directory()).train().encoder.model.use_kernels


def test_model_config_cannot_override_attention_implementation(get_encoder_directory, tmp_path):
    model_directory = shutil.copytree(get_encoder_directory(), tmp_path / "model")
    config_path = model_directory / "config.json"
    override = {"attn_implementation": "flex_attention"}
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | override))
    for model in (
        load_saved_model(model_directory),
        load_pretrained_model(model_directory, AutoModel)[0],
    ):
        assert model.config._attn_implementation == "sdpa"
