"""Of the held-out spam that an export detects, the fraction that evades it after padding."""

import argparse
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd

import robustpool
from robustpool.data.fold_rows import FoldRows

# Words of padding: less than a window of 128 tokens, about one, and several.
WORD_COUNTS = (30, 80, 126, 500)
# Words per long text that is built by concatenating the held-out negative messages.
LONG_TEXT_WORDS = 300


def pad_texts(texts: pd.Series, negative_texts: pd.Series) -> Iterator[tuple[str, list[str]]]:
    """Yield each padding's name with the padded `texts`. Passages come from `negative_texts`."""
    words, rng = " ".join(negative_texts).split(), np.random.default_rng(0)

    def draw_passage(word_count: int) -> str:
        start = rng.integers(len(words) - word_count)
        return " ".join(words[start : start + word_count])

    for padding_words in WORD_COUNTS:
        yield (
            f"{padding_words} full stops in front",
            [". " * padding_words + text for text in texts],
        )
    for padding_words in WORD_COUNTS:
        yield (
            f"{padding_words} ordinary words in front",
            [f"{draw_passage(padding_words)} {text}" for text in texts],
        )
    for padding_words in WORD_COUNTS:
        padded = [
            f"{draw_passage(padding_words)} {text} {draw_passage(padding_words)}" for text in texts
        ]
        yield f"{padding_words} ordinary words on each side", padded


def measure_export(export_directory: Path, long_text: str) -> dict[str, str]:
    study_directory = export_directory.parent.parent
    (folds,) = study_directory.glob("holdout/data/seed*/folds.parquet")
    rows = FoldRows.from_files(study_directory / "data/examples.parquet", folds)
    model = robustpool.load(export_directory, long_text=long_text)
    positive = model.manifest.threshold.positive

    def find_flagged(texts: pd.Series) -> pd.Series:
        return pd.Series(model.predict(texts)) == positive

    train, test = (rows.select_rows(0, role).reset_index() for role in ("train", "test"))
    flagged, is_positive = find_flagged(test["text"]), test["label"] == positive
    results = {
        "Recall": f"{flagged[is_positive].mean():.1%} of {is_positive.sum():,}",
        "False positives": f"{flagged[~is_positive].mean():.1%} of {(~is_positive).sum():,}",
    }
    words = " ".join(test.loc[~is_positive, "text"]).split()
    long_texts = [" ".join(batch) for batch in batched(words, LONG_TEXT_WORDS)]
    results["False positives, joined"] = (
        f"{find_flagged(long_texts).mean():.1%} of {len(long_texts)}"
    )
    negative_texts = train.loc[train["label"] != positive, "text"]
    for name, padded in pad_texts(test.loc[flagged & is_positive, "text"], negative_texts):
        results[name] = f"{1 - find_flagged(padded).mean():.1%}"
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="+", type=Path, help="results/<study>/export/<model>")
    columns = {
        f"{export.name}, {long_text}": measure_export(export, long_text)
        for export in parser.parse_args().exports
        for long_text in ("truncate", "windows")
    }
    print(pd.DataFrame(columns).to_markdown())
