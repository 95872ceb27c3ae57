"""FreeLB++'s inner ascent, and training on texts with injected words."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers import AutoModel

from helpers.models import build_classifier, tokenize_texts
from helpers.synthetic_data import generate_messages
from robustpool.defenses.freelb import generate_ascent_losses
from robustpool.defenses.injected import insert_random_words
from robustpool.settings.defenses import FreeLb
from robustpool.training.loop import accumulate_gradients


@pytest.mark.parametrize("architecture", ["bert", "electra", "mpnet"])
def test_freelb_accumulates_gradients_of_all_ascent_steps(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    settings = FreeLb(kind="freelb", steps=3, start=0, step_size=0.2)
    model = build_classifier(encoder_directory, "cls")
    reference = AutoModel.from_pretrained(encoder_directory).eval()
    texts = [text for text, _ in generate_messages(5, max_words=12)]
    inputs, targets = tokenize_texts(encoder_directory, texts), torch.tensor([0, 1, 1, 0, 1])
    head = deepcopy(model.head)
    accumulate_gradients(
        model, lambda *arguments: generate_ascent_losses(*arguments, settings), inputs, targets
    )
    embeddings = reference.get_input_embeddings()
    for ids, target in zip(inputs, targets, strict=True):
        offset = torch.zeros(1, len(ids), embeddings.embedding_dim)
        losses = []
        for _ in range(settings.steps):
            embedded = embeddings(torch.tensor(ids)[None]) + offset.requires_grad_()
            logits = head(reference(inputs_embeds=embedded).last_hidden_state[0, 0])
            losses.append(functional.cross_entropy(logits, target))
            (losses[-1] / (settings.steps * len(inputs))).backward()
            offset = (offset + 0.2 * offset.grad / offset.grad.norm()).detach()
        assert losses[-1] > losses[0]
    for name, weight in model.encoder.model.named_parameters():
        expected = reference.get_parameter(name).grad
        torch.testing.assert_close(weight.grad, expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("length", "expected_starts"),
    [(2, {"injected"}), (9, {"injected", "original"}), (24, {"injected", "original"})],
    ids=["2", "9", "24"],
)
def test_injected_words_fit_max_length_and_preserve_token_order(length, expected_starts):
    ids = np.array([0, *range(10, 8 + length), 2], np.int32)
    starts = set()
    for seed in range(40):
        # Injected token ids are >= 90.
        augmented = insert_random_words(ids, [[90], [91, 92]], 15, 24, np.random.default_rng(seed))
        original = augmented[augmented < 90]
        assert (augmented[0], augmented[-1], augmented.dtype) == (0, 2, ids.dtype)
        assert len(original) < len(augmented) <= 24
        assert original[:-1].tolist() == ids[: len(original) - 1].tolist()
        assert (augmented[1:] == 92).tolist() == (augmented[:-1] == 91).tolist()
        starts.add("injected" if augmented[1] >= 90 else "original")
    assert starts == expected_starts
