"""RSMI's gradient-guided masking, layer noise and two-stage sampling."""

import pytest
import torch
from torch.nn import functional
from transformers import AutoModel

from helpers.defenses import SPAM_TEXTS, build_defended_model, build_split
from helpers.models import tokenize_texts
from robustpool.model.packing import iter_packs


def test_tokens_with_largest_gradient_norm_are_masked(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    model = build_defended_model(encoder_directory, {"kind": "rsmi", "noise": 0, "salient": 3})
    mask_id = 3
    model.mask_token.fill_(mask_id)
    reference = AutoModel.from_pretrained(encoder_directory).eval()

    def compute_reference_logits(**model_inputs):
        return model.head(reference(**model_inputs).last_hidden_state[:, 0])

    inputs = tokenize_texts(encoder_directory, [*SPAM_TEXTS, "cash", ""])
    for actual, input_ids in zip(model.compute_logits(inputs), inputs, strict=True):
        ids = torch.tensor(input_ids).long()
        embedded = reference.get_input_embeddings()(ids).detach().requires_grad_()
        logits = compute_reference_logits(inputs_embeds=embedded[None])
        functional.cross_entropy(logits, logits.argmax(dim=1)).backward()
        ids[1 + embedded.grad[1:-1].norm(dim=1).argsort(descending=True)[:2]] = mask_id
        expected = compute_reference_logits(input_ids=ids[None])[0]
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_noise_is_added_and_only_disagreeing_texts_are_resampled(get_encoder_directory):
    model = build_defended_model(get_encoder_directory(), {"kind": "rsmi", "masks": 0})
    inputs, block_inputs = build_split(get_encoder_directory(), 30, seed=2).texts, []
    (pack,) = iter_packs(inputs, model.device)
    with model.encoder.blocks[1].register_forward_pre_hook(
        lambda _, arguments: block_inputs.append(arguments[0])
    ):
        model.compute_noisy_logits(pack, None)
        model.compute_pooled(pack)
    assert (block_inputs[0] - block_inputs[1]).std().item() == pytest.approx(0.2, abs=0.01)

    def count_text_passes(bias):
        batch_sizes = []
        model.head.bias.data = torch.tensor([0, bias])
        with model.head.register_forward_hook(
            lambda _, __, logits: batch_sizes.append(len(logits))
        ):
            model.compute_logits(inputs)
        return sum(batch_sizes)

    # Each text costs 1 gradient pass and 5 draws, and 50 more draws if those 5 disagree.
    first_stage_passes = 30 * (1 + 5)
    assert count_text_passes(100.0) == first_stage_passes
    boundary_bias = -(model.head.weight.diff(dim=0) @ model.compute_pooled(pack)[0]).item()
    second_stage_passes = count_text_passes(boundary_bias) - first_stage_passes
    assert second_stage_passes > 0
    assert second_stage_passes % 50 == 0
