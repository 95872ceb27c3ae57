"""Splitting long texts into overlapping windows, and certification of such texts."""

import numpy as np
import pytest
import torch

from helpers.defenses import train_model
from helpers.windows import (
    LONG_TEXTS,
    SPAM_TEXT,
    build_overflow_windows,
    tokenize_without_truncation,
)
from robustpool.model.prediction import predict_and_certify
from robustpool.model.windows import WindowSplitter
from robustpool.text.tokenizer import TextTokenizer


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("max_length", [5, 16, 33])
def test_windows_match_tokenizer_overflow(get_encoder_directory, architecture, max_length):
    encoder_directory = get_encoder_directory(architecture)
    windows = WindowSplitter(TextTokenizer(encoder_directory, max_length), 1)
    for text, input_ids in zip(
        LONG_TEXTS, tokenize_without_truncation(encoder_directory, LONG_TEXTS), strict=True
    ):
        expected = build_overflow_windows(encoder_directory, text, max_length)
        assert [
            input_ids[window].tolist() for window in windows.split_tokens(input_ids)
        ] == expected


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_windows_cover_both_texts_of_pair_in_linear_size(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    windows = WindowSplitter(TextTokenizer(encoder_directory, 20), 1)
    pairs = [
        f"{first}\n{second}"
        for first in ("", "free", *LONG_TEXTS[:5])
        for second in ("", *LONG_TEXTS[5:10])
    ]
    for input_ids in tokenize_without_truncation(encoder_directory, pairs):
        indices = [np.arange(len(input_ids))[window] for window in windows.split_tokens(input_ids)]
        assert set(np.concatenate(indices)) == set(range(len(input_ids)))
        assert max(map(len, indices)) <= 20
        assert sum(map(len, indices)) <= 14 * len(input_ids)
        assert all(
            (input_ids[window] == input_ids[-1]).sum() == (input_ids == input_ids[-1]).sum()
            for window in indices
        )


def test_safer_certifies_only_single_window_texts(get_encoder_directory):
    model = train_model(get_encoder_directory(), {"kind": "safer", "samples": 50})
    model.windows = WindowSplitter(TextTokenizer(get_encoder_directory(), 64), 1)
    # The last window of the long text would be certified if it were a separate text.
    input_ids = tokenize_without_truncation(
        get_encoder_directory(), [SPAM_TEXT, "lunch " * 62 + "cash " * 40]
    )
    torch.manual_seed(0)
    outputs = predict_and_certify(model, input_ids, None)
    assert outputs["clean"].argmax(dim=1).tolist() == [1, 1]
    assert outputs["one_swap"].tolist() == [True, False]
