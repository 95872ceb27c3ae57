"""Detection of words that leak the label. It is descriptive: no model or attack depends on it."""

import numpy as np
import pandas as pd

from robustpool.data.word_counts import WordCounts

# A word leaks a label if it occurs in at least this fraction and number of the class's messages,
MIN_CLASS_FRACTION, MIN_MESSAGE_COUNT = 0.05, 10
# and its document frequency is at least this many times lower in all other messages.
MIN_FREQUENCY_RATIO = 50
COLUMNS = ["label", "word", "messages", "share", "other_messages", "other_share"]


def find_leaking_words(examples: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Find the words that occur almost only in one class. Duplicate messages count once.

    Returns:
        The table of these words and, per label, a mask of its messages that contain any of them.
        Both are empty for a scoring task.
    """
    if "prompt" in examples:
        return pd.DataFrame(columns=COLUMNS), {}
    distinct = examples.drop_duplicates(["group", "label"]).set_index("id")
    counts = WordCounts(distinct["text"])
    total_frequency = counts.get_counts(distinct.index).getnnz(axis=0)
    tables, leakage_masks = [], {}
    for label, rows in distinct.groupby("label"):
        class_counts, other_message_count = (
            counts.get_counts(rows.index),
            max(len(distinct) - len(rows), 1),
        )
        class_frequency = class_counts.getnnz(axis=0)
        frequent_indices = np.flatnonzero(
            class_frequency >= max(MIN_MESSAGE_COUNT, MIN_CLASS_FRACTION * len(rows))
        )
        class_frequency, other_frequency = (
            class_frequency[frequent_indices],
            (total_frequency - class_frequency)[frequent_indices],
        )
        # Adding 0.5 keeps the ratio finite for a word that is absent from a small sample.
        is_leaking = (
            class_frequency / len(rows)
            >= MIN_FREQUENCY_RATIO * (other_frequency + 0.5) / other_message_count
        )
        values = (
            label,
            counts.words[frequent_indices],
            class_frequency,
            class_frequency / len(rows),
            other_frequency,
            other_frequency / other_message_count,
        )
        table = pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))[is_leaking]
        tables.append(table.sort_values("messages", ascending=False, kind="stable"))
        leakage_masks[label] = pd.Series(
            class_counts[:, frequent_indices[is_leaking]].getnnz(axis=1) > 0
        )
    return pd.concat(tables, ignore_index=True), leakage_masks
