"""Probes of hidden states: cosine shift, and entry of injected tokens into the top k."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel

from helpers.synthetic_data import generate_messages
from robustpool.analysis.probes import (
    TextRepresentation,
    measure_shift,
    measure_top_k_entry,
    probe_fold,
)
from robustpool.attacks.injection import INJECTED, UNMATCHED, attack_fold
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.settings.magic_words import Injection
from robustpool.text.tokenizer import TextTokenizer

# The clean text is [CLS], two words and [SEP]. The attack injects one token before [SEP].
CLEAN_STATES = TextRepresentation(
    np.array([0, 10, 11, 2]),
    torch.tensor([[9.0, 9], [3, 0], [0, 4], [1, 1]]),
    torch.tensor([1.0, 0]),
)
ATTACKED_STATES = TextRepresentation(
    np.array([0, 10, 11, 77, 2]),
    torch.tensor([[9.0, 9], [3, 0], [4, 0], [5, -2], [1, 1]]),
    torch.tensor([1.0, 1]),
)
TOKEN_ORIGINS = np.array([UNMATCHED, 1, 2, INJECTED, UNMATCHED])


def test_shift_metrics_match_worked_example():
    expected = {"shift": 1 - 0.5**0.5, "token_shift": 0.5, "token_distance": 2**0.5 / 2}
    assert measure_shift(CLEAN_STATES, ATTACKED_STATES, TOKEN_ORIGINS) == pytest.approx(expected)


def test_entry_metrics_match_worked_example():
    metrics = measure_top_k_entry(
        CLEAN_STATES, ATTACKED_STATES, TOKEN_ORIGINS, 2, torch.tensor([0])
    )
    # Dimension 0 selects 5 and 4, and 5 is injected. Dimension 1 selects 1 and 0, not -2.
    assert (metrics["entry_fraction"], metrics["margin"]) == (1, 4 - 5)
    assert (metrics["entry_fraction_all"], metrics["margin_all"]) == (0.5, (-1 + 2) / 2)
    assert metrics["entry_by_chance"] == pytest.approx(1 - math.comb(3, 2) / math.comb(4, 2))
    assert (metrics["token_before"], metrics["token_after"], metrics["injected_on_top"]) == (
        10,
        77,
        True,
    )


def test_k_above_text_length_selects_every_token():
    metrics = measure_top_k_entry(
        CLEAN_STATES, ATTACKED_STATES, TOKEN_ORIGINS, 50, torch.tensor([0])
    )
    assert (metrics["entry_fraction_all"], metrics["entry_by_chance"]) == (1, 1)


def test_truncated_injection_enters_no_dimension():
    metrics = measure_top_k_entry(
        CLEAN_STATES, CLEAN_STATES, np.array([UNMATCHED, 1, 2, UNMATCHED]), 2, torch.tensor([0])
    )
    assert (metrics["entry_fraction"], metrics["entry_by_chance"]) == (0, 0)
    assert math.isnan(metrics["margin"])


def test_fold_probes_match_unbatched_transformers_model(get_encoder_directory):
    tokenizer = TextTokenizer(get_encoder_directory(), 64)
    test_rows = pd.DataFrame(generate_messages(210), columns=["text", "label"])
    test_rows["input_ids"] = tokenizer.tokenize_texts(test_rows["text"].tolist())["input_ids"]
    spam_rows, words = test_rows[test_rows["label"] == "spam"], {"weights": ["lunch", "agenda"]}
    rows = attack_fold(
        spam_rows["text"], words, [Injection(position="start")], tokenizer, seed=0, fold=0
    )
    attacked_rows = pd.DataFrame(rows).set_index("id", drop=False)
    model = Classifier(
        Encoder(get_encoder_directory()), "cls+top3", 2, Device(torch.device("cpu"), False, 90, 99)
    )
    probes = list(
        probe_fold(model, test_rows, attacked_rows, positive="spam", k=3, dimension_count=12)
    )

    reference_model = (
        AutoModel.from_pretrained(get_encoder_directory()).eval().requires_grad_(False)
    )

    def compute_hidden_states(input_ids):
        return reference_model(torch.tensor(input_ids).long()[None]).last_hidden_state[0].numpy()

    def pool_top3(hidden_states):
        return np.sort(hidden_states[1:], axis=0)[-3:].mean(axis=0)

    def compute_cosine_distance(first, second):
        return 1 - (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(
            second, axis=-1
        )

    pooled = pd.DataFrame(
        [pool_top3(compute_hidden_states(input_ids)) for input_ids in test_rows["input_ids"]]
    ).groupby(test_rows["label"])
    dimensions = pooled.mean().diff().loc["spam"].nlargest(12).index
    assert [row["id"] for row in probes] == spam_rows.index.tolist()
    for row in probes:
        clean_states, attacked_states = (
            compute_hidden_states(table["input_ids"][row["id"]])
            for table in (test_rows, attacked_rows)
        )
        vectors = (
            np.concatenate([hidden_states[0], pool_top3(hidden_states)])
            for hidden_states in (clean_states, attacked_states)
        )
        has_entered = np.isin(np.argsort(attacked_states[1:], axis=0)[-3:], [0, 1]).any(axis=0)
        assert row["dimension"].tolist() == dimensions.tolist()
        assert row["shift"] == pytest.approx(compute_cosine_distance(*vectors), abs=1e-5)
        assert row["token_shift"] == pytest.approx(
            compute_cosine_distance(clean_states[1:-1], attacked_states[3:-1]).mean(), abs=1e-5
        )
        assert row["entry_fraction"] == pytest.approx(has_entered[dimensions].mean())
