"""Cleaning, exact duplicates, subsampling and stratified folds."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from robustpool.analysis.audit import build_audit_table
from robustpool.data.cleaning import clean_text
from robustpool.data.examples import (
    build_corpus_rows,
    build_examples,
    build_sources_table,
    sample_examples,
)
from robustpool.data.folds import make_folds
from robustpool.errors import UserError


def make_examples(rows):
    return build_examples(build_corpus_rows([("file", rows)]), ascii_only=False, strip_html=False)


def generate_examples_with_duplicates(seed):
    numbers = np.random.default_rng(seed).integers(400, size=600)
    return make_examples(
        (f"message {number}", "spam" if number % 4 == 0 else "ham") for number in numbers
    )


def assign_folds(examples, **overrides):
    """Return one row per example and fold, with its role and the example's columns."""
    settings = {"seed": 0, "folds": 5, "validation_fraction": 0.1, "group_duplicates": True}
    return make_folds(examples, **settings | overrides).merge(examples, on="id")


def test_cleaning_keeps_html_and_non_ascii_by_default():
    text = " Grüße\t<b>免费</b> &amp; 1 < 2\r\n"
    assert clean_text(text) == "Grüße <b>免费</b> &amp; 1 < 2"
    assert clean_text(text, ascii_only=True, strip_html=True) == "Gre & 1 < 2"


def test_duplicate_detection_ignores_case_and_whitespace():
    texts = ["Free  cash", "free\ncash ", "FREECASH", "free cash!"]
    rows = zip([*texts, "a", "b"], ["spam", "spam", "ham", "ham", "spam", "ham"], strict=True)
    assert make_examples(rows)["group"].tolist() == [0, 0, 0, 1, 2, 3]


def test_single_class_is_rejected():
    with pytest.raises(UserError, match="at least two classes"):
        make_examples([("a", "ham"), ("b", "ham")])


def test_subsample_is_stratified_and_determined_by_seed():
    examples = make_examples(
        (str(index), "spam" if index % 10 == 0 else "ham") for index in range(1000)
    )
    sample = sample_examples(examples, 200, seed=3)
    assert Counter(sample["label"]) == {"ham": 180, "spam": 20}
    assert sample.equals(sample_examples(examples, 200, seed=3))
    assert not sample.equals(sample_examples(examples, 200, seed=4))
    assert sample_examples(examples, 5000, seed=3).equals(examples)


@pytest.mark.parametrize("seed", range(5))
def test_folds_partition_stratify_and_group_duplicates(seed):
    examples = generate_examples_with_duplicates(seed)
    folds = assign_folds(examples, seed=seed)
    assert sorted(folds.query("role == 'test'")["id"]) == examples["id"].tolist()
    assert folds.groupby("fold")["id"].nunique().tolist() == [len(examples)] * 5
    assert folds.groupby(["fold", "group"])["role"].nunique().max() == 1
    assert (folds.groupby(["fold", "role"])["label"].nunique() == 2).sum() == 15
    group_counts = folds.query("role == 'test'").groupby(["label", "fold"])["group"].nunique()
    assert group_counts.groupby("label").agg(np.ptp).max() <= 1
    assert folds.equals(assign_folds(examples, seed=seed))
    assert not folds["role"].equals(assign_folds(examples, seed=seed + 1)["role"])


def test_paper_split_is_60_20_20_and_audit_counts_leaked_duplicates():
    examples = generate_examples_with_duplicates(0)
    folds = assign_folds(examples, validation_fraction=0.25, group_duplicates=False)
    sizes = pd.crosstab(folds["fold"], folds["role"])[["train", "validation", "test"]]
    np.testing.assert_allclose(sizes, [[360, 120, 120]] * 5, atol=1)

    leaked_count = sum(
        rows.query("role == 'test'")["text"].isin(rows.query("role == 'train'")["text"]).sum()
        for _, rows in folds.groupby("fold")
    )
    roles = folds[["id", "seed", "fold", "role"]]
    sources = build_sources_table(
        build_corpus_rows([("file", examples[["text", "label"]].to_numpy())])
    )
    tokenized_examples = examples.assign(truncated=False, unreadable=False)
    audit = build_audit_table(tokenized_examples, sources, {}, roles, pd.DataFrame(), [])
    assert audit.set_index("measure").loc["test_copy_in_training", "count"] == leaked_count > 0


def test_error_names_class_too_small_for_fold_count():
    ham_rows = [(f"h{index}", "ham") for index in range(50)]
    examples = make_examples([*ham_rows, *[("same", "spam")] * 20])
    with pytest.raises(
        UserError, match="class 'spam' has 1 distinct messages, but these folds need 5"
    ):
        assign_folds(examples)
