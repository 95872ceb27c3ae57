"""Injecting magic words: the resulting text, its token ids, and truncation."""

import random

import numpy as np
import pandas as pd
import pytest

from helpers.synthetic_data import COMMON_WORDS, SPAM_WORDS
from robustpool.attacks.injection import INJECTED, attack_fold
from robustpool.data.cleaning import clean_text
from robustpool.settings.magic_words import Injection
from robustpool.text.insertion import insert_words
from robustpool.text.tokenizer import TextTokenizer

MAGIC_WORDS = ["meeting", "agenda", "zq7", "lunch", "thanks"]
POSITIONS = ["end", "start", "scattered"]
LONG_TEXT = "free cash now for you winner click this offer"


def tokenize_text(tokenizer, text):
    return tokenizer.tokenize_texts([text])["input_ids"][0]


def inject_words(tokenizer, text, seed=0, **settings):
    """Inject `MAGIC_WORDS` into `text`; return the result row and the attacked text."""
    (row,) = attack_fold(
        pd.Series([text]),
        {"weights": MAGIC_WORDS},
        [Injection(**settings)],
        tokenizer,
        seed=seed,
        fold=0,
    )
    return row, insert_words(text, row["offsets"], MAGIC_WORDS[: len(row["offsets"])])


def test_words_are_injected_at_position_within_max_length(get_encoder_directory):
    tokenizer = TextTokenizer(get_encoder_directory(), 8)
    _, attacked_text = inject_words(tokenizer, "free cash", budget=2)
    assert attacked_text == "free cash meeting agenda"
    _, attacked_text = inject_words(tokenizer, "free cash", budget=2, position="start")
    assert attacked_text == "meeting agenda free cash"
    row, attacked_text = inject_words(tokenizer, LONG_TEXT, budget=2)
    assert attacked_text == "free cash now for meeting agenda you winner click this offer"
    assert row["origin"].tolist()[1:-1] == [1, 2, 3, 4, INJECTED, INJECTED]


def test_appended_words_are_truncated_without_keep_visible(get_encoder_directory):
    """This is the paper's attack."""
    tokenizer = TextTokenizer(get_encoder_directory(), 8)
    row, attacked_text = inject_words(tokenizer, LONG_TEXT, budget=2, keep_visible=False)
    assert attacked_text == f"{LONG_TEXT} meeting agenda"
    assert row["words_seen"] == 0
    assert row["input_ids"].tolist() == tokenize_text(tokenizer, LONG_TEXT).tolist()


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize("keep_visible", [True, False])
def test_input_ids_equal_tokenized_attacked_text(
    get_encoder_directory, architecture, position, keep_visible
):
    tokenizer, rng = TextTokenizer(get_encoder_directory(architecture), 32), random.Random(0)
    vocabulary = [
        *SPAM_WORDS,
        *COMMON_WORDS,
        "don't",
        "x" * 40,
        "£5!!",
        "免费奖品",
        "😀",
        "[SEP]",
        "\u200b",
    ]
    texts = ["", "!" * 500, "免费奖品" * 50, "\u200b"]
    texts += [" ".join(rng.choices(vocabulary, k=rng.randint(1, 60))) for _ in range(150)]
    for seed, text in enumerate(texts):
        row, attacked_text = inject_words(
            tokenizer, text, seed, position=position, keep_visible=keep_visible
        )
        assert clean_text(attacked_text) == attacked_text
        assert row["input_ids"].tolist() == tokenize_text(tokenizer, attacked_text).tolist()
        original_words = [word for word in attacked_text.split() if word not in MAGIC_WORDS]
        assert "".join(original_words) == text.replace(" ", "")

        is_original = row["origin"] >= 0
        clean_ids = tokenize_text(tokenizer, text)
        assert np.array_equal(row["input_ids"][is_original], clean_ids[row["origin"][is_original]])
        if keep_visible:
            injected_ids = row["input_ids"][row["origin"] == INJECTED]
            decoded = "".join(
                tokenizer.decode_token(token).removeprefix("##") for token in injected_ids
            )
            assert decoded.replace("Ġ", "") == "".join(MAGIC_WORDS)
            assert row["words_seen"] == len(MAGIC_WORDS)


@pytest.mark.parametrize("position", POSITIONS)
def test_budget_above_max_length_fills_input(get_encoder_directory, position):
    tokenizer = TextTokenizer(get_encoder_directory(), 4)
    row, _ = inject_words(tokenizer, "free cash now", budget=99, position=position)
    assert row["words_seen"] == 2


def test_seed_determines_scattered_offsets(get_encoder_directory):
    tokenizer, text = TextTokenizer(get_encoder_directory(), 64), " ".join(SPAM_WORDS * 4)
    (row, attacked_text), (_, same_seed_text), (_, other_seed_text) = (
        inject_words(tokenizer, text, seed, position="scattered") for seed in (0, 0, 1)
    )
    assert attacked_text == same_seed_text != other_seed_text
    assert len(set(row["offsets"])) > 1


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize(
    ("first_length", "second_length"), [(3, 3), (40, 3), (3, 40), (40, 40), (3, 0)]
)
def test_words_are_injected_into_second_text_of_pair(
    get_encoder_directory, position, first_length, second_length
):
    tokenizer = TextTokenizer(get_encoder_directory(), 32)
    pair = " ".join(["free"] * first_length) + "\n" + " ".join(["cash"] * second_length)
    row, attacked_text = inject_words(tokenizer, pair, position=position)
    assert attacked_text.split("\n")[0] == pair.split("\n")[0]
    assert row["input_ids"].tolist() == tokenize_text(tokenizer, attacked_text).tolist()
    assert row["words_seen"] == len(MAGIC_WORDS)
