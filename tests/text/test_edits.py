"""Splitting texts into words, and applying insertions, deletions and replacements."""

import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from robustpool.report.page import split_diff_pieces
from robustpool.text.edits import Edit, apply_edits, build_deletion_edit, compute_edited_spans
from robustpool.text.insertion import insert_words
from robustpool.text.words import find_word_spans, split_words


@pytest.mark.parametrize(
    ("text", "offsets", "expected"),
    [
        ("a b", [3, 3], "a b x y"),
        ("a b", [0, 0], "x y a b"),
        ("a b", [0, 1], "x a y b"),
        ("ab", [1, 1], "a x y b"),
        ("", [0, 0], "x y"),
    ],
)
def test_inserted_words_are_separated_by_single_spaces(text, offsets, expected):
    assert insert_words(text, offsets, ["x", "y"]) == expected


def test_diff_and_spans_agree_with_random_edits():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices("ab <>&\n免{}%", k=rng.randint(0, 30)))
        offsets = sorted(rng.choices(range(len(text) + 1), k=6))
        edits = [
            Edit(start, end, rng.choice(["", "<b>", "x y"]))
            for start, end in zip(offsets[::2], offsets[1::2], strict=True)
        ]
        pieces = split_diff_pieces(text, [edit._asdict() for edit in edits])
        assert "".join(old for old, _ in pieces) == text
        result = "".join(old if new is None else new for old, new in pieces)
        assert result == apply_edits(text, edits)
        assert [result[start:end] for start, end in compute_edited_spans(edits)] == [
            edit.new for edit in edits
        ]


def test_word_spans_exclude_punctuation_and_deletion_removes_one_space():
    text = "it 's *very* well-made, a@b.c -_- नमस्ते 免费"
    expected_words = ["it", "s", "very", "well-made", "a@b", "c", "नमस्ते", "免", "费"]
    assert [text[start:end] for start, end in find_word_spans(text)] == expected_words
    text = "one two, three"
    shortened_texts = [
        apply_edits(text, [build_deletion_edit(text, *span)]) for span in find_word_spans(text)
    ]
    assert shortened_texts == ["two, three", "one, three", "one two,"]


def test_ascii_and_unicode_word_splitting_match_scikit_learn():
    rng, analyse_text = np.random.default_rng(0), TfidfVectorizer().build_analyzer()
    for _ in range(200):
        text = "".join(map(chr, rng.integers(128, size=80)))
        assert split_words(text) == split_words(f"{text} ¡") == analyse_text(text)
