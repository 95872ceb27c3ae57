"""The encoder, sample size and epoch count that `robustpool init` chooses."""

import pandas as pd

from helpers.synthetic_data import generate_messages
from robustpool.scaffold.sizing import choose_study_size

MESSAGES = pd.DataFrame(generate_messages(240), columns=["text", "label"])


def test_study_size_depends_on_data_and_hardware():
    large_corpus = pd.concat([MESSAGES] * 2000, ignore_index=True).assign(group=range(480_000))
    laptop_size, server_size = (
        choose_study_size(large_corpus, 2, 0),
        choose_study_size(large_corpus, 16, 1),
    )
    assert laptop_size.sample < choose_study_size(large_corpus, 8, 0).sample < len(large_corpus)
    assert (laptop_size.encoder.name, server_size.encoder.name) == (
        "google/bert_uncased_L-2_H-128_A-2",
        "google-bert/bert-base-uncased",
    )
    small_corpus_size = choose_study_size(large_corpus[:200], 2, 0)
    assert small_corpus_size.sample is None
    assert small_corpus_size.epochs > laptop_size.epochs
    assert (
        "multilingual"
        in choose_study_size(large_corpus[:200].assign(text="Привет"), 2, 0).encoder.name
    )
