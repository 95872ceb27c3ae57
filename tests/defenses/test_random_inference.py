"""Properties shared by ASCC, DNE, SAFER, TMD and RSMI, and attacks on randomised inference."""

import pytest
import torch

from helpers.attacks import load_victim, predict_with_transformers, run_attack
from helpers.defenses import (
    FAST_DEFENSES,
    SPAM_TEXTS,
    build_defended_model,
    build_split,
    train_model,
)
from helpers.models import DEVICES, NoisyHead, tokenize_texts
from helpers.synthetic_data import generate_messages
from robustpool.attacks.victim import GradientRequest, Victim
from robustpool.model.random_inference import predict_with_text_seeds
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer


@pytest.mark.parametrize("kind", FAST_DEFENSES)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("architecture", "pooling"), [("bert", "cls"), ("roberta", "cls+top3"), ("mpnet", "mean")]
)
def test_defense_learns_and_reloaded_weights_reproduce_logits(
    get_encoder_directory, tmp_path, kind, architecture, pooling, device
):
    encoder_directory = get_encoder_directory(architecture)
    model = train_model(encoder_directory, FAST_DEFENSES[kind], pooling, device)
    test_split = build_split(encoder_directory, 60, seed=2)
    model.save_weights(tmp_path / "weights")
    reloaded_model = build_defended_model(encoder_directory, FAST_DEFENSES[kind], pooling, device)
    reloaded_model.load_weights(tmp_path / "weights")

    def compute_logits(classifier, seed):
        torch.manual_seed(seed)
        return classifier.compute_logits(test_split.texts)

    logits = compute_logits(model, seed=1)
    assert (logits.argmax(dim=1) == test_split.targets).float().mean() > 0.8
    assert logits.equal(compute_logits(reloaded_model, seed=1))
    assert logits.equal(compute_logits(reloaded_model, seed=2)) != model.is_random


@pytest.mark.parametrize("kind", FAST_DEFENSES)
def test_gradient_step_reduces_margin_of_defended_model(get_encoder_directory, kind):
    encoder_directory = get_encoder_directory()
    model = train_model(encoder_directory, FAST_DEFENSES[kind])
    inputs = tokenize_texts(encoder_directory, SPAM_TEXTS)
    retokenizer = Retokenizer(TextTokenizer(encoder_directory, 64))
    victim = Victim(model, retokenizer, None, score_type="margin", draws=16, sample_inputs=inputs)
    results = victim.compute_gradients([GradientRequest(ids, 1) for ids in inputs])
    perturbed_requests = [
        GradientRequest(ids, 1, offset=0.3 * result.gradient.sign())
        for ids, result in zip(inputs, results, strict=True)
    ]
    clean_margins = victim.compute_logits(inputs) @ [-1, 1]
    perturbed_margins = victim.compute_perturbed_logits(perturbed_requests) @ [-1, 1]
    assert perturbed_margins.mean() < clean_margins.mean() - 1
    feature_request = GradientRequest(
        inputs[0], 1, guide_features=victim.compute_features(inputs[1:])
    )
    assert victim.compute_feature_gradients([feature_request])[0].gradient.any()


@pytest.mark.parametrize("noise", ["aware", "ignored"])
def test_pgd_outcome_uses_majority_vote_instead_of_single_draws(
    attack_assets_directory, get_encoder_directory, noise
):
    model = train_model(get_encoder_directory(), FAST_DEFENSES["safer"])
    compute_logits = model.compute_perturbed_logits
    model.compute_perturbed_logits = lambda inputs, offsets: -compute_logits(inputs, offsets)
    rows = [(text, "spam") for text in SPAM_TEXTS]
    results = run_attack(
        attack_assets_directory, "embedding_pgd", rows, model, epsilon=1e-6, steps=2, noise=noise
    )
    assert set(results["outcome"]) == {"success"}


def test_draws_of_multiple_texts_share_one_forward_pass(get_encoder_directory):
    model, forward_calls = (
        train_model(get_encoder_directory(), FAST_DEFENSES["safer"], epochs=1),
        [],
    )
    model.encoder.model.register_forward_hook(lambda *_: forward_calls.append(1))
    model.compute_logits(build_split(get_encoder_directory(), 40, seed=2).texts)
    assert len(forward_calls) == 1


def test_seeded_inference_depends_only_on_text_and_seed(get_encoder_directory):
    model = train_model(get_encoder_directory(), FAST_DEFENSES["dne"], epochs=1)
    inputs = tokenize_texts(get_encoder_directory(), SPAM_TEXTS)

    def compute_logits(seed, batch):
        return predict_with_text_seeds(
            lambda texts: {"clean": model.compute_logits(texts)}, seed, batch
        )["clean"]

    rng_state = torch.get_rng_state()
    assert compute_logits(0, inputs)[1:].equal(compute_logits(0, inputs[:0:-1]).flip(0))
    assert not compute_logits(0, inputs).equal(compute_logits(1, inputs))
    assert torch.get_rng_state().equal(rng_state)


def test_ignoring_noise_reports_false_successes(attack_assets_directory):
    model = load_victim(attack_assets_directory, scale=0.5)
    model.head = NoisyHead(model.head)
    rows = generate_messages(80, seed=2, max_words=9)
    torch.manual_seed(0)
    false_successes = {}
    for noise in ("ignored", "aware"):
        results = run_attack(
            attack_assets_directory, "deepwordbug", rows, model, noise=noise, draws=64, max_words=1
        )
        successes = results[results["outcome"] == "success"]
        noise_free_labels = predict_with_transformers(
            attack_assets_directory / "classifier", successes["adversarial_text"]
        )
        false_successes[noise] = (successes["label"] == noise_free_labels).sum()
    assert false_successes["ignored"] > 5 * (1 + false_successes["aware"])
