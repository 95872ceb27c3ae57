"""Intrinsic dimensions of layer states, and SMAAT's choice of a layer from them."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, GPT2Config, GPT2Model

from helpers.models import SAMPLE_TEXTS, build_classifier, tokenize_texts
from helpers.synthetic_data import generate_messages
from robustpool.model.geometry import (
    compute_projection_errors,
    find_last_non_increasing_layer,
    fit_subspaces,
    iter_layer_states,
)


def estimate_dimensions(get_batches, threshold, centred=False):
    subspaces = fit_subspaces(get_batches, threshold, centred=centred)
    return [subspace.dimension for subspace in subspaces]


def compute_dimension_by_svd(states, threshold):
    """Direct implementation of the paper's Equation 12."""
    directions = np.linalg.svd(states, full_matrices=False)[2]
    for k in range(1, states.shape[1] + 1):
        projected = states @ directions[:k].T @ directions[:k]
        norms = np.linalg.norm(states, axis=1) * np.linalg.norm(projected, axis=1)
        if np.mean(1 - (states * projected).sum(axis=1) / norms) < threshold:
            return k
    raise AssertionError(f"the projection error of the full basis is not below {threshold=}")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("threshold", [0.1, 0.01])
def test_streamed_dimension_equals_equation_12(seed, threshold):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(600, 40)) * 0.9 ** np.arange(40) + rng.normal(size=40) / 5
    batches = [[batch] for batch in torch.tensor(states).split(70)]
    expected = compute_dimension_by_svd(states, threshold)
    assert estimate_dimensions(lambda: batches, threshold) == [expected]


def test_dimension_equals_rank_of_noise_free_states():
    generator = torch.Generator().manual_seed(0)
    states = torch.randn(500, 7, generator=generator) @ torch.randn(7, 30, generator=generator)
    assert estimate_dimensions(lambda: [[states]], 1e-4) == [7]


@pytest.mark.parametrize("rank", [1, 5, 20])
def test_subspace_recovers_rank_of_noisy_and_shifted_states(rank):
    torch.manual_seed(rank)
    basis = torch.linalg.qr(torch.randn(48, 48)).Q
    states = torch.randn(4000, rank) @ basis[:rank] + 1e-5 * torch.randn(4000, 48)
    assert estimate_dimensions(lambda: [[batch] for batch in states.split(900)], 1e-3) == [rank]
    shifted = states + 100 * basis[-1]
    assert estimate_dimensions(lambda: [[shifted]], 1e-3, centred=True) == [rank]
    assert estimate_dimensions(lambda: [[shifted]], 0.1) == [1]

    subspaces = fit_subspaces(lambda: [[states]], 1e-3, centred=False)
    off_manifold = (basis[0] + basis[-1])[None]
    errors = compute_projection_errors(subspaces, [[off_manifold]])
    assert errors == pytest.approx([1 - 0.5**0.5], abs=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "mpnet"])
def test_profile_covers_all_tokens_of_every_layer(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    reference = AutoModel.from_pretrained(encoder_directory).eval()
    inputs = tokenize_texts(encoder_directory, SAMPLE_TEXTS)
    with torch.no_grad():
        outputs = [
            reference(torch.tensor(ids)[None].long(), output_hidden_states=True) for ids in inputs
        ]
    layers = zip(*(output.hidden_states for output in outputs), strict=True)
    expected = [
        compute_dimension_by_svd(torch.cat(layer, dim=1)[0].numpy(), 0.1) for layer in layers
    ]
    model = build_classifier(encoder_directory)
    assert estimate_dimensions(lambda: iter_layer_states(model, inputs, "all"), 0.1) == expected


@pytest.mark.parametrize(
    ("dimensions", "expected_layer"),
    [
        ([207, 195, 193, 192, 178, 110, 19], 6),
        ([46, 14, 10, 5, 8, 6, 2], 3),
        ([1, 1, 1, 3, 3], 2),
        ([1, 2], 0),
    ],
)
def test_selected_layer_is_last_before_dimension_increases(dimensions, expected_layer):
    assert find_last_non_increasing_layer(dimensions) == expected_layer


def test_decoder_states_are_taken_from_last_token(tmp_path, get_encoder_directory):
    torch.manual_seed(0)
    reference = GPT2Model(GPT2Config(vocab_size=200, n_embd=16, n_layer=2, n_head=2)).eval()
    reference.save_pretrained(tmp_path)
    texts = [text for text, _ in generate_messages(6, max_words=12)]
    inputs = sorted(tokenize_texts(get_encoder_directory(), texts), key=len, reverse=True)
    (layers,) = iter_layer_states(
        build_classifier(tmp_path, micro_batch_tokens=500), inputs, "auto"
    )
    for row, ids in enumerate(inputs):
        hidden_states = reference(torch.tensor(ids)[None], output_hidden_states=True).hidden_states
        expected = [states[0, -1] for states in hidden_states]
        torch.testing.assert_close(
            [states[row] for states in layers], expected, atol=1e-5, rtol=1e-4
        )
