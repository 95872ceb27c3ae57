"""Selecting magic words with a linear surrogate model."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from helpers.project import generate_study_rows
from helpers.synthetic_data import HAM_WORDS, generate_messages, write_sms_file
from robustpool.attacks.magic_words import (
    PGD_RADIUS,
    compute_pgd_perturbation,
    extract_content_lemmas,
    select_by_pgd,
    select_by_weights,
)
from robustpool.data.fold_rows import FoldRows

ROWS = pd.DataFrame(generate_messages(300), columns=["text", "label"])
TRAIN_ROWS, VALIDATION_ROWS = ROWS[:240], ROWS[240:]


def select_words(selection, train_rows):
    rows = pd.concat([train_rows.assign(role="train"), VALIDATION_ROWS.assign(role="validation")])
    rows = rows.assign(id=range(len(rows)), fold=0)
    (words,) = selection(FoldRows(rows.set_index("id"), rows), "spam", {0: 0})
    return words


def test_weights_selection_ranks_words_by_linear_svm_score():
    words = select_words(select_by_weights, TRAIN_ROWS)
    model = make_pipeline(TfidfVectorizer(), LinearSVC(random_state=0))
    scores = model.fit(TRAIN_ROWS["text"], TRAIN_ROWS["label"]).decision_function(words)
    assert set(words[: len(HAM_WORDS)]) == set(HAM_WORDS)
    assert (np.diff(scores) >= 0).all()
    assert scores.max() < model.decision_function([""])[0]


def test_pgd_selection_excludes_words_in_training_spam():
    extra_spam = pd.DataFrame({"text": ["free lunch"], "label": ["spam"]})
    words = select_words(select_by_pgd, pd.concat([TRAIN_ROWS, extra_spam]))
    assert set(words) == set(extract_content_lemmas(" ".join(HAM_WORDS))) - {"lunch"}


@pytest.mark.parametrize("selection", [select_by_weights, select_by_pgd])
@pytest.mark.parametrize(
    ("ham", "spam", "expected"),
    [
        ("встреча завтра", "бесплатный приз", {"встреча", "завтра"}),
        ("明天开会", "免费奖品", {"明天", "天开", "开会"}),
        ("बैठक किताब", "मुफ्त इनाम", {"बैठक", "किताब"}),
    ],
)
def test_selection_supports_non_latin_scripts(selection, ham, spam, expected):
    rows = pd.DataFrame({"text": [ham, spam] * 10, "label": ["ham", "spam"] * 10})
    rows = rows.assign(id=range(20), fold=0, role=["train"] * 16 + ["validation"] * 4)
    (words,) = selection(FoldRows(rows.set_index("id"), rows), "spam", {0: 0})
    assert set(words) == expected


def test_lemmatization_follows_authors_preprocessing():
    lemmas = extract_content_lemmas("The 2 Winners won't visit http://a.b/c, mice!")
    assert lemmas[::2] == ["winner", "visit"]
    assert extract_content_lemmas("of the 713 mice www.example.org") == ["mouse"]


@pytest.mark.parametrize("seed", range(5))
def test_pgd_is_within_two_percent_of_constrained_optimum(seed):
    rng = np.random.default_rng(seed)
    weights, features = rng.normal(size=30), rng.random(30) * (rng.random(30) < 0.3)
    perturbation = compute_pgd_perturbation(features, weights)
    optimum = minimize(
        lambda delta: weights @ delta,
        np.zeros(30),
        bounds=list(zip(-features, 1 - features, strict=True)),
        constraints={"type": "ineq", "fun": lambda delta: PGD_RADIUS**2 - delta @ delta},
    )
    assert np.linalg.norm(perturbation) <= PGD_RADIUS + 1e-12
    assert (features + perturbation).min() >= 0
    assert weights @ perturbation == pytest.approx(optimum.fun, rel=0.02)


def test_magic_words_are_independent_of_fold_test_rows(project):
    words_path = project.results_directory / "data/seed0/magic_words.parquet"
    words_before, folds = pd.read_parquet(words_path), project.read_table("folds.parquet")
    test_ids = set(folds.query("fold == 0 and role == 'test'")["id"])
    rows = [
        (f"{text} canary{label} " * 3 if index in test_ids else text, label)
        for index, (text, label) in enumerate(generate_study_rows())
    ]
    write_sms_file(project.root / "my data/sms_spam/spam.csv", rows)
    for rule, *wildcards in (["preprocess"], ["folds", "seed=0"], ["magic_words", "seed=0"]):
        project.run_command(
            sys.executable, f"workflow/scripts/run_{rule}.py", "study=small", *wildcards
        )
    words_after = pd.read_parquet(words_path)
    assert (
        words_after.query("fold == 0").values.tolist()
        == words_before.query("fold == 0").values.tolist()
    )
    assert "canaryham" in set(words_after.query("fold == 1")["word"])
