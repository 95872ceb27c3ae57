"""Bag-of-words counts, computed once for all folds, and a TF-IDF linear model that uses them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from robustpool.errors import UserError
from robustpool.text.words import split_words

NO_WORDS_MESSAGE = (
    "the messages hold no words: check the `text` column, and that `ascii_only` is off"
)


class WordCounts:
    """A sparse document-term matrix of `texts`, a series indexed by example id.

    Attributes:
        words: The word of each column.
    """

    def __init__(
        self, texts: pd.Series, analyzer: Callable[[str], Sequence[str]] = split_words
    ) -> None:
        self._ids = texts.index
        self._vectorizer = CountVectorizer(analyzer=analyzer, dtype=np.int32)
        try:
            self._matrix = self._vectorizer.fit_transform(texts)
        except ValueError:
            raise UserError(NO_WORDS_MESSAGE) from None
        self.words: NDArray[np.object_] = self._vectorizer.get_feature_names_out()

    def get_counts(self, ids: Iterable[int]) -> Any:
        """Return the matrix rows of the examples with these `ids`."""
        return self._matrix[self._ids.get_indexer(ids)]

    def count_words(self, texts: Iterable[str]) -> Any:
        """Return count rows for new `texts`, ignoring words that are not in `words`."""
        return self._vectorizer.transform(texts)


@dataclass(frozen=True)
class LinearModel:
    """A linear model on TF-IDF features, restricted to the vocabulary of its training rows.

    Attributes:
        word_indices: The columns of `WordCounts` that occur in the training rows.
        words: The word of each of those columns.
        tfidf: The fitted TF-IDF weighting.
        estimator: The fitted scikit-learn estimator.
    """

    word_indices: NDArray[np.intp]
    words: NDArray[np.object_]
    tfidf: TfidfTransformer
    estimator: Any

    @classmethod
    def fit(
        cls, counts: WordCounts, targets: pd.Series, seed: int, estimator: Any = None
    ) -> "LinearModel":
        """Fit the TF-IDF weighting and the estimator.

        Args:
            counts: Word counts that include the training rows.
            targets: Labels or scores, indexed by the ids of the training rows.
            seed: Random state of the default estimator.
            estimator: A scikit-learn estimator to use instead of `LinearSVC`.
        """
        rows = counts.get_counts(targets.index)
        word_indices = np.flatnonzero(rows.getnnz(axis=0))
        if not len(word_indices):
            raise UserError(NO_WORDS_MESSAGE)
        tfidf = TfidfTransformer()
        rows = tfidf.fit_transform(rows[:, word_indices])
        estimator = estimator or LinearSVC(C=1.0, random_state=seed)
        return cls(
            word_indices, counts.words[word_indices], tfidf, estimator.fit(rows, targets.to_numpy())
        )

    def rank_negative_words(self) -> list[str]:
        """Return the words with negative weight in a binary model, the most negative first."""
        weights = self.estimator.coef_[0]
        return list(self.words[np.argsort(weights, kind="stable")[: (weights < 0).sum()]])

    def compute_features(self, count_rows: Any) -> Any:
        return self.tfidf.transform(count_rows[:, self.word_indices])

    def predict(self, count_rows: Any) -> NDArray[Any]:
        return np.asarray(self.estimator.predict(self.compute_features(count_rows)))
