"""Selection of magic words: words that move a linear surrogate of the filter towards ham.

A selection is fitted on each fold's training and validation rows, never on its test rows. For each
fold in `seeds` it yields the words best first, so the list for a smaller budget is a prefix of the
list for a larger one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import simplemma
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import Ridge

from robustpool.data.fold_rows import FoldRows
from robustpool.data.word_counts import LinearModel, WordCounts
from robustpool.text.words import split_words

PGD_MESSAGE_COUNT = 100
PGD_FEATURE_COUNT = 100
PGD_RADIUS = 0.06
PGD_STEPS = 20


def select_by_weights(
    rows: FoldRows, positive: str, seeds: Mapping[int, int]
) -> Iterator[list[str]]:
    """Select the words whose weights most favour ham, as the paper describes."""
    counts = WordCounts(rows.examples["text"])
    for fold, seed in seeds.items():
        yield LinearModel.fit(
            counts, rows.select_rows(fold, "train")["label"] == positive, seed
        ).rank_negative_words()


def select_score_raising_words(rows: FoldRows) -> Iterator[tuple[int, str, list[str]]]:
    """Select the words with the largest positive ridge regression weights, for a scoring task.

    Yields:
        `(fold, prompt, words)` for each fold and prompt.
    """
    counts = WordCounts(rows.examples["text"])
    for fold in rows.folds:
        for prompt, train_rows in rows.select_rows(fold, "train").groupby("prompt"):
            model = LinearModel.fit(
                counts, train_rows["label"].astype(float), 0, Ridge(solver="lsqr")
            )
            weights = model.estimator.coef_
            best_columns = np.argsort(-weights, kind="stable")[: max((weights > 0).sum(), 1)]
            yield fold, prompt, list(model.words[best_columns])


def select_by_pgd(rows: FoldRows, positive: str, seeds: Mapping[int, int]) -> Iterator[list[str]]:
    """Select as the authors' code does: the features that PGD changes most and no spam contains."""
    counts = WordCounts(rows.examples["text"], extract_content_lemmas)
    for fold, seed in seeds.items():
        is_spam = rows.select_rows(fold, "train")["label"] == positive
        model = LinearModel.fit(counts, is_spam, seed)
        weights = model.estimator.coef_[0]

        validation_rows = rows.select_rows(fold, "validation")
        spam = validation_rows.loc[validation_rows["label"] == positive, "label"]
        spam = spam.sample(min(PGD_MESSAGE_COUNT, len(spam)), random_state=seed)
        squared_changes = np.zeros_like(weights)
        for message in model.compute_features(counts.get_counts(spam.index)):
            squared_changes += compute_pgd_perturbation(message.toarray()[0], weights) ** 2

        occurs_in_spam = (
            counts.get_counts(is_spam.index[is_spam]).getnnz(axis=0)[model.word_indices] > 0
        )
        top_columns = np.argsort(-squared_changes, kind="stable")[:PGD_FEATURE_COUNT]
        yield list(
            model.words[
                [
                    column
                    for column in top_columns
                    if not occurs_in_spam[column] and weights[column] < 0
                ]
            ]
        )


def compute_pgd_perturbation(
    features: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the change within an L2 ball that lowers the spam score, with features in [0, 1]."""
    # Only features that have a negative weight or a nonzero value can change.
    free_columns = np.flatnonzero((weights < 0) | (features > 0))
    initial_values, gradient = features[free_columns], weights[free_columns]
    step = gradient * (PGD_RADIUS / 4 / max(float(np.linalg.norm(gradient)), 1e-12))
    delta = np.zeros_like(initial_values)
    for _ in range(PGD_STEPS):
        delta = np.clip(delta - step, -initial_values, 1 - initial_values)
        delta *= PGD_RADIUS / max(float(np.linalg.norm(delta)), PGD_RADIUS)
    perturbation = np.zeros_like(features)
    perturbation[free_columns] = delta
    return perturbation


def extract_content_lemmas(text: str) -> Sequence[str]:
    """Return the lemmas of `text`, excluding URLs, digits, punctuation and stop words."""
    words = split_words(re.sub(r"(?:https?://|www\.)\S+|[\d_]", " ", text.lower()))
    return [_lemmatize_word(word) for word in words if word not in ENGLISH_STOP_WORDS]


@cache
def _lemmatize_word(word: str) -> str:
    lemma = simplemma.lemmatize(word, lang="en").lower()
    return lemma if lemma.isalpha() else word
