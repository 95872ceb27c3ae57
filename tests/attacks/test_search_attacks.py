"""Properties shared by all search attacks, and those of PGD and adaptive injection."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel

from helpers.attacks import (
    MAX_LENGTH,
    SHORT_MESSAGES,
    TEXT_ATTACKS,
    load_victim,
    predict_with_transformers,
    run_attack,
)
from helpers.models import DEVICES, NoisyHead, build_classifier
from helpers.synthetic_data import ARCHITECTURES, HAM_WORDS, SPAM_WORDS, generate_messages
from robustpool.attacks.search_runner import sample_rows
from robustpool.attacks.victim import GradientRequest, Victim
from robustpool.model.prediction import predict_mean_logits
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer

ALL_ATTACKS = [
    *TEXT_ATTACKS.items(),
    ("adaptive_injection", {"mode": "universal", "budget": 6, "learning_queries": 600}),
    ("embedding_pgd", {"epsilon": 0.04, "steps": 10}),
    ("embedding_pgd", {"epsilon": 0.04, "steps": 10, "features": True}),
]
RESULT_COLUMNS = ["outcome", "queries", "adversarial_text"]


def count_successes(results):
    return (results["outcome"] == "success").sum()


@pytest.mark.parametrize(("kind", "settings"), ALL_ATTACKS)
def test_results_are_invariant_to_logit_scale(attack_assets_directory, kind, settings):
    def attack_scaled_victim(scale):
        model = load_victim(attack_assets_directory, scale)
        results = run_attack(attack_assets_directory, kind, SHORT_MESSAGES, model, **settings)
        return results[RESULT_COLUMNS]

    expected = attack_scaled_victim(1)
    assert "success" in set(expected["outcome"])
    for scale in (8, 1 / 8):
        pd.testing.assert_frame_equal(attack_scaled_victim(scale), expected)


def test_large_logits_saturate_probability_score(attack_assets_directory):
    model = load_victim(attack_assets_directory, scale=64)
    margin_results, probability_results = (
        run_attack(attack_assets_directory, "pwws", SHORT_MESSAGES, model, score=score)
        for score in ("margin", "probability")
    )
    assert probability_results["saturated"].mean() > 0.9
    assert count_successes(probability_results) < count_successes(margin_results)
    assert not run_attack(attack_assets_directory, "pwws", SHORT_MESSAGES)["saturated"].any()


def test_large_logits_zero_probability_gradient(attack_assets_directory):
    options = {"model": load_victim(attack_assets_directory, scale=4096), "part_of_speech": False}
    probability_results = run_attack(
        attack_assets_directory, "hotflip", SHORT_MESSAGES, score="probability", **options
    )
    margin_results = run_attack(attack_assets_directory, "hotflip", SHORT_MESSAGES, **options)
    assert probability_results["zero_gradient"].any()
    assert not margin_results["zero_gradient"].any()


@pytest.mark.parametrize("kind", TEXT_ATTACKS)
def test_outcomes_match_transformers_predictions_on_saved_texts(attack_assets_directory, kind):
    long_rows = [(" ".join([text] * 30), label) for text, label in SHORT_MESSAGES[:2]]
    pair_rows = [(f"{text}\n{text}", label) for text, label in SHORT_MESSAGES[:4]]
    mislabelled_text = "winner prize cash"
    rows = [*SHORT_MESSAGES, *long_rows, *pair_rows, (mislabelled_text, "ham")]
    results = run_attack(attack_assets_directory, kind, rows, **TEXT_ATTACKS[kind])
    predictions = predict_with_transformers(
        attack_assets_directory / "classifier", results["adversarial_text"]
    )
    assert (results["label"] != predictions).tolist() == (results["outcome"] != "fail").tolist()
    assert results["outcome"].iloc[-1] == "skipped"
    assert results["adversarial_text"].iloc[-1] == mislabelled_text


@pytest.mark.parametrize(("kind", "settings"), ALL_ATTACKS)
def test_results_are_independent_of_batch_size_and_other_texts(
    attack_assets_directory, kind, settings
):
    expected = run_attack(attack_assets_directory, kind, SHORT_MESSAGES, **settings)[:7]
    model = load_victim(attack_assets_directory, micro_batch_tokens=20)
    actual = run_attack(attack_assets_directory, kind, SHORT_MESSAGES[:7][::-1], model, **settings)[
        ::-1
    ]
    assert actual[RESULT_COLUMNS].values.tolist() == expected[RESULT_COLUMNS].values.tolist()


def test_queries_are_batched_and_deduplicated(attack_assets_directory):
    model, batches = load_victim(attack_assets_directory), []
    compute_logits = model.compute_logits

    def record_batch(inputs):
        batches.append([ids.tobytes() for ids in inputs])
        return compute_logits(inputs)

    model.compute_logits = record_batch
    results = run_attack(attack_assets_directory, "pwws", SHORT_MESSAGES * 2, model)
    # The first two batches are the victim's test for randomised inference.
    scored_texts = [text for batch in batches[2:] for text in batch]
    assert len(scored_texts) == len(set(scored_texts)) < results["queries"].sum() / 2
    assert len(scored_texts) / len(batches) > 6


def test_noise_is_averaged_and_successes_are_confirmed_by_new_draws(attack_assets_directory):
    rows = generate_messages(60, seed=2, max_words=9)
    noise_free_results = run_attack(attack_assets_directory, "pwws", rows)
    model = load_victim(attack_assets_directory)
    model.head = NoisyHead(model.head)
    torch.manual_seed(0)
    single_draw_results, averaged_results = (
        run_attack(attack_assets_directory, "pwws", rows, model, draws=draws) for draws in (1, 64)
    )
    assert averaged_results["random"].all()
    assert not noise_free_results["random"].any()

    def verify_successes(results):
        successes = results[results["outcome"] == "success"]
        return successes["label"] != predict_with_transformers(
            attack_assets_directory / "classifier", successes["adversarial_text"]
        )

    is_verified = verify_successes(averaged_results)
    assert is_verified.mean() > 0.95
    assert is_verified.sum() >= 0.8 * count_successes(noise_free_results)
    assert is_verified.sum() > verify_successes(single_draw_results).sum()


def test_verification_averages_per_text_draw_count(attack_assets_directory):
    model, texts = load_victim(attack_assets_directory), [text for text, _ in SHORT_MESSAGES]
    tokenizer = TextTokenizer(attack_assets_directory / "classifier", MAX_LENGTH)
    inputs = tokenizer.tokenize_texts(texts)["input_ids"]
    noise_free_scores = predict_mean_logits(model, inputs, None)
    model.head = NoisyHead(model.head)
    model.head.out_features = 2
    torch.manual_seed(0)
    draw_counts = pd.Series([1, 100] * 9)
    errors = (predict_mean_logits(model, inputs, draw_counts) - noise_free_scores).abs().mean(dim=1)
    assert errors[1::2].mean() < 0.3 < 1 < errors[::2].mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_margin_gradients_match_transformers(get_encoder_directory, architecture, device):
    encoder_directory = get_encoder_directory(architecture)
    model = build_classifier(encoder_directory, "cls", device=device)
    tokenizer = TextTokenizer(encoder_directory, MAX_LENGTH)
    inputs = tokenizer.tokenize_texts([text for text, _ in SHORT_MESSAGES[:5]])[
        "input_ids"
    ].tolist()
    victim = Victim(
        model, Retokenizer(tokenizer), None, score_type="margin", draws=1, sample_inputs=inputs
    )
    reference, head = AutoModel.from_pretrained(encoder_directory).eval(), model.head.weight.cpu()
    results = victim.compute_gradients([GradientRequest(ids, 1) for ids in inputs])
    for ids, result in zip(inputs, results, strict=True):
        embedded = (
            reference.get_input_embeddings()(torch.tensor(ids)[None]).detach().requires_grad_()
        )
        (reference(inputs_embeds=embedded).last_hidden_state[0, 0] @ (head[0] - head[1])).backward()
        torch.testing.assert_close(result.gradient, embedded.grad[0], atol=1e-5, rtol=1e-3)


def test_pgd_respects_epsilon_and_succeeds_with_large_epsilon(attack_assets_directory, monkeypatch):
    offset_norms, compute_gradients = [], Victim.compute_gradients

    def record_offset_norms(victim, requests):
        offset_norms.extend(float(request.offset.abs().max()) for request in requests)
        return compute_gradients(victim, requests)

    monkeypatch.setattr(Victim, "compute_gradients", record_offset_norms)
    default_results = run_attack(attack_assets_directory, "embedding_pgd", SHORT_MESSAGES)
    assert max(offset_norms) == pytest.approx(0.003)
    assert set(default_results.loc[default_results["outcome"] == "fail", "queries"]) == {52}
    strong_results = run_attack(
        attack_assets_directory, "embedding_pgd", SHORT_MESSAGES, epsilon=0.3
    )
    assert (strong_results["prediction"] != strong_results["label"]).all()
    assert strong_results["adversarial_text"].isna().all()


@pytest.mark.parametrize(
    ("position", "allowed_layouts", "required_layouts"),
    [
        ("start", {"start"}, {"start"}),
        ("end", {"end"}, {"end"}),
        ("single", {"start", "end", "interior"}, {"interior"}),
        # A scattered attack that succeeds with its first word has one interior offset.
        ("scattered", {"interior", "multiple"}, {"multiple"}),
        ("any", {"start", "end", "interior", "multiple"}, {"start", "interior"}),
    ],
    ids=["start", "end", "single", "scattered", "any"],
)
def test_adaptive_injection_respects_budgets_and_position(
    attack_assets_directory, position, allowed_layouts, required_layouts
):
    rows = [(" ".join(SPAM_WORDS[:5] * 20), "spam"), ("", "ham"), *SHORT_MESSAGES]
    settings = {"budget": 4, "queries": 70, "learning_queries": 100, "position": position}
    results = run_attack(attack_assets_directory, "adaptive_injection", rows, **settings)
    results = results.query("outcome != 'skipped'")
    assert results["queries"].max() <= 70
    layouts = set()
    for text, edits in zip(results["text"], results["edits"], strict=True):
        assert 1 <= len(edits) <= 4
        assert all(edit["start"] == edit["end"] for edit in edits)
        offsets = {edit["start"] for edit in edits}
        # The last offset at which 4 injected and 2 special tokens still fit into MAX_LENGTH.
        end_offset = len(" ".join(text.split()[: MAX_LENGTH - 2 - 4]))
        assert max(offsets) <= end_offset
        if len(offsets) > 1:
            layouts.add("multiple")
        elif text:  # In an empty text, start and end coincide.
            layouts.add({0: "start", end_offset: "end"}.get(offsets.pop(), "interior"))
    assert required_layouts <= layouts <= allowed_layouts


def test_universal_word_lists_are_per_class_and_independent_of_test_texts(attack_assets_directory):
    def learn_word_lists(rows):
        settings = {"mode": "universal", "learning_queries": 600}
        results = run_attack(attack_assets_directory, "adaptive_injection", rows, **settings)
        results = results.query("outcome != 'skipped'")
        assert set(results["queries"]) == {2}
        words = results["edits"].map(lambda edits: tuple(edit["new"].strip() for edit in edits))
        return set(zip(results["label"], words, strict=True))

    word_lists = learn_word_lists(SHORT_MESSAGES)
    assert word_lists == learn_word_lists(generate_messages(9, seed=5))
    assert len(word_lists) == 2
    assert set(dict(word_lists)["spam"]) & set(HAM_WORDS)


def test_samples_are_nested_and_depend_only_on_row_ids():
    rows = pd.DataFrame(index=np.arange(0, 3000, 3))
    small_sample, large_sample = (
        set(sample_rows(rows, size, "random", 0).index) for size in (20, 200)
    )
    assert small_sample < large_sample
    reversed_subset = rows.loc[sorted(large_sample)][::-1]
    assert small_sample == set(sample_rows(reversed_subset, 20, "random", 0).index)
    assert small_sample != set(sample_rows(rows, 20, "random", 1).index)
    assert sample_rows(rows[::-1], 3, "file", 0).index.tolist() == [0, 3, 6]
