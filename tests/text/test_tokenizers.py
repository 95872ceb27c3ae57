"""Tokenising whole texts, chunk by chunk, and word by word."""

import random

import numpy as np
import pytest

from robustpool.text.retokenizer import UNKNOWN_PLACEHOLDER, Retokenizer
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.word_by_word import WordByWordTokenizer

CLS_ID, PAD_ID, SEP_ID, UNK_ID = range(4)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_special_token_strings_are_tokenized_as_plain_text(get_encoder_directory, architecture):
    tokenizer = TextTokenizer(get_encoder_directory(architecture), 64)
    ids = tokenizer.tokenize_texts(["free [SEP] [CLS] [PAD]"])["input_ids"][0].tolist()
    assert (ids[0], ids[-1]) == (CLS_ID, SEP_ID)
    assert not {CLS_ID, PAD_ID, SEP_ID} & set(ids[1:-1])


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_chunked_tokenization_matches_whole_text_tokenization(get_encoder_directory, architecture):
    tokenizer = TextTokenizer(get_encoder_directory(architecture), 16)
    retokenizer, rng = Retokenizer(tokenizer), random.Random(0)
    chunks = ["cash", "Prize,", "it's", "'ll", "[SEP]", "免费", "é", "\u200b", ">>", "12.5", "😀"]
    chunks.append("x" * 120)
    for _ in range(400):
        text = "\n".join(
            " ".join(rng.choices(chunks, k=rng.randint(0, 20))) for _ in range(rng.randint(1, 2))
        )
        expected = tokenizer.tokenize_texts([text])["input_ids"][0]
        assert retokenizer.is_chunking_exact(text)
        actual = retokenizer.encode_input(retokenizer.trim_text(text), by_chunk=True)
        np.testing.assert_array_equal(actual, expected)
        assert len(retokenizer.locate_tokens(text)) == len(expected)
    chunked_ids, unchunked_ids = (
        retokenizer.encode_input(f"the {UNKNOWN_PLACEHOLDER}, cash", by_chunk=by_chunk).tolist()
        for by_chunk in (True, False)
    )
    assert chunked_ids == unchunked_ids
    assert chunked_ids.count(UNK_ID) == 1


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_word_by_word_offsets_cover_all_non_space_characters(get_encoder_directory, architecture):
    text = "cash prize, now"
    encoding = WordByWordTokenizer(get_encoder_directory(architecture)).encode(text)
    assert "".join(text[start:end] for start, end in encoding.offsets) == text.replace(" ", "")
    assert len(encoding.offsets) == len(encoding)
