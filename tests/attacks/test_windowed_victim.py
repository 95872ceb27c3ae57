"""Attacks on a victim that splits long texts into windows."""

import numpy as np
import pytest

from helpers.attacks import MAX_LENGTH, load_victim, run_attack
from helpers.windows import (
    SPAM_TEXT,
    tokenize_without_truncation,
)
from robustpool.attacks.victim import GradientRequest, Victim
from robustpool.model.prediction import predict_logits
from robustpool.model.windows import WindowSplitter
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.whole_text import WholeTextTokenizer


def load_windowed_victim(attack_assets_directory):
    model = load_victim(attack_assets_directory)
    model.windows = WindowSplitter(
        TextTokenizer(attack_assets_directory / "classifier", MAX_LENGTH), 1
    )
    return model


def test_gradient_matches_finite_differences(attack_assets_directory):
    model = load_windowed_victim(attack_assets_directory)
    model_directory = attack_assets_directory / "classifier"
    (input_ids,) = tokenize_without_truncation(
        model_directory, ["the meeting " * 40 + "cash today " * 9 + "for lunch " * 40]
    )
    retokenizer = Retokenizer(WholeTextTokenizer(model_directory))
    victim = Victim(
        model, retokenizer, None, score_type="margin", draws=1, sample_inputs=[input_ids]
    )
    (result,) = victim.compute_gradients([GradientRequest(input_ids, gold=1)])
    np.testing.assert_allclose(result.logits, predict_logits(model, [input_ids])[0], atol=1e-5)
    assert result.gradient.any(dim=1).sum() in (MAX_LENGTH, MAX_LENGTH // 2 + 1)

    step = 1e-3 * result.gradient / result.gradient.norm()
    logits_after, logits_before = victim.compute_perturbed_logits(
        [GradientRequest(input_ids, 1, offset=sign * step) for sign in (1, -1)]
    )
    margin_change = -np.diff(logits_after - logits_before).item() / 2
    assert margin_change == pytest.approx(float((step * result.gradient).sum()), rel=0.05)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("textfooler", {"similarity": None}),
        ("adaptive_injection", {"learning_queries": 100, "queries": 30}),
    ],
)
def test_searches_attack_windowed_model(attack_assets_directory, kind, settings):
    model, text = load_windowed_victim(attack_assets_directory), "the " * 60 + SPAM_TEXT
    (row,) = run_attack(
        attack_assets_directory, kind, [(text, "spam")], model, **settings
    ).itertuples()
    assert row.outcome != "skipped"
    final_text = row.adversarial_text or text
    is_flagged = (
        predict_logits(
            model, tokenize_without_truncation(attack_assets_directory / "classifier", [final_text])
        ).argmax()
        == 1
    )
    assert is_flagged == (row.outcome == "fail")


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-6, "fail"), (0.5, "success")])
def test_embedding_attack_on_windowed_model_depends_on_epsilon(
    attack_assets_directory, epsilon, expected
):
    model, text = load_windowed_victim(attack_assets_directory), "the " * 60 + SPAM_TEXT
    settings = {"epsilon": epsilon, "steps": 5, "features": True}
    (row,) = run_attack(
        attack_assets_directory, "embedding_pgd", [(text, "spam")], model, **settings
    ).itertuples()
    assert row.outcome == expected


def test_query_budget_is_divided_by_window_count(attack_assets_directory, monkeypatch):
    monkeypatch.setattr("robustpool.attacks.search_runner.MAX_WINDOW_QUERIES", 400)
    rows = run_attack(
        attack_assets_directory,
        "deepwordbug",
        [(" ".join([SPAM_TEXT] * 92), "spam")],
        load_windowed_victim(attack_assets_directory),
    )
    # 920 tokens make 39 full windows and 76 of half the size.
    assert rows[["queries", "exhausted"]].to_numpy().tolist() == [[400 // (39 + 76), True]]
