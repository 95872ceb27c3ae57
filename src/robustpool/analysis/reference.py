"""Reference results: bag-of-words models on the same folds and injections as the study's models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from robustpool.data.fold_rows import FoldRows
from robustpool.data.word_counts import LinearModel, WordCounts
from robustpool.progress import track_progress
from robustpool.settings.attack_base import NO_ATTACK
from robustpool.settings.magic_words import Injection

# Not a valid model name, so it cannot collide with a configured model.
REFERENCE_MODEL_NAME = "TF-IDF + LinearSVC"


@dataclass(frozen=True)
class BagOfWordsFold:
    """The word counts of one fold. They are not truncated, so they include every injected word.

    Attributes:
        test_inputs: By injection key, the ids of the test rows that it covers and their sparse word
            counts.
    """

    fold: int
    counts: WordCounts
    train: pd.DataFrame
    validation: pd.DataFrame
    test_inputs: dict[str, tuple[pd.Index, Any]]


def build_bag_of_words_folds(
    rows: FoldRows, words: pd.DataFrame, injections: Sequence[Injection], positive: str | None
) -> Iterator[BagOfWordsFold]:
    """Yield each fold's word counts, with the magic `words` added to its `positive` test rows."""
    counts = WordCounts(rows.examples["text"])
    for fold in track_progress(rows.folds, "fold"):
        test = rows.select_rows(fold, "test")
        test_inputs = {NO_ATTACK: (test.index, counts.get_counts(test.index))}
        for injection in injections:
            target_ids = test.index[test["label"] == positive]
            selected_words = words[
                (words["fold"] == fold) & (words["selection"] == injection.selection)
            ]
            injected_counts = counts.count_words(
                [" ".join(selected_words["word"][: injection.budget])]
            )
            test_inputs[injection.key] = (
                target_ids,
                counts.get_counts(target_ids) + injected_counts[[0] * len(target_ids)],
            )
        yield BagOfWordsFold(
            fold,
            counts,
            rows.select_rows(fold, "train"),
            rows.select_rows(fold, "validation"),
            test_inputs,
        )


def predict_linear_svm(fold_data: BagOfWordsFold, seed: int) -> Iterator[pd.DataFrame]:
    """Fit TF-IDF + LinearSVC on one fold and yield a prediction table per injection."""
    model = LinearModel.fit(fold_data.counts, fold_data.train["label"], seed)
    for key, (ids, word_counts) in fold_data.test_inputs.items():
        keys = {"model": REFERENCE_MODEL_NAME, "injection": key}
        yield pd.DataFrame(keys | {"id": ids, "prediction": model.predict(word_counts)})
