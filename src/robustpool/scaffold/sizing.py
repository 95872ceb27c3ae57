"""Choice of settings with which an initial study takes about `TARGET_MINUTES` on this machine."""

from dataclasses import dataclass

import pandas as pd
import regex

from robustpool.data.scores import get_strata

MODELS = ["cls", "mean", "top3", "cls+top3"]
TARGET_MINUTES = 30
CHARACTERS_PER_TOKEN = 4
# With fewer optimiser steps than `MIN_STEP_COUNT`, the encoder barely changes.
MIN_STEP_COUNT, MAX_EPOCHS = 150, 20
MIN_SAMPLE_SIZE = 1000
# Job startup, scoring and analyses: a fixed cost, and a multiplier of the training time.
OVERHEAD_SECONDS_PER_RUN, OVERHEAD_FACTOR = 6, 1.5
# Cost of the initial config's search attack, as a number of training texts. One query costs a third
# of a training text.
SEARCH_COST_IN_TEXTS = 1400


@dataclass(frozen=True)
class EncoderPreset:
    """An encoder that the initial config can use.

    Attributes:
        name: Model id on the Hugging Face hub.
        description: Comment that is written next to it in the config.
        learning_rate: Learning rate for fine-tuning.
        tokens_per_second: Approximate training throughput on one core or one GPU, used only to size
            the study.
    """

    name: str
    description: str
    learning_rate: float
    tokens_per_second: int


CPU_ENCODER = EncoderPreset(
    "google/bert_uncased_L-2_H-128_A-2", "BERT-tiny, for CPUs", 3e-4, 16_000
)
CPU_MULTILINGUAL_ENCODER = EncoderPreset(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "reads any script", 5e-5, 500
)
GPU_ENCODER = EncoderPreset("google-bert/bert-base-uncased", "BERT-base, for a GPU", 5e-5, 100_000)
GPU_MULTILINGUAL_ENCODER = EncoderPreset(
    "FacebookAI/xlm-roberta-base", "reads any script", 2e-5, 80_000
)


@dataclass(frozen=True)
class StudySize:
    """Study settings and the estimated run time. `sample` is None if all rows are used."""

    encoder: EncoderPreset
    max_length: int
    sample: int | None
    seeds: list[int]
    folds: int
    epochs: int
    batch_size: int
    minutes: int


def choose_study_size(examples: pd.DataFrame, core_count: int, gpu_count: int) -> StudySize:
    """Choose the encoder and study size for `examples` on the given hardware."""
    sampled_texts = examples["text"].sample(min(len(examples), 2000), random_state=0)
    letters = "".join(regex.findall(r"\p{L}+", " ".join(sampled_texts.str[:500])))
    is_non_latin = len(regex.sub(r"\p{Latin}+", "", letters)) > len(letters) / 4
    encoder = ((CPU_ENCODER, CPU_MULTILINGUAL_ENCODER), (GPU_ENCODER, GPU_MULTILINGUAL_ENCODER))[
        bool(gpu_count)
    ][is_non_latin]

    token_counts = sampled_texts.str.len() / (CHARACTERS_PER_TOKEN / (1 + is_non_latin)) + 2
    # Reserve 30 tokens for injected words.
    candidate_lengths = (128, 256, 512) if gpu_count else (128,)
    max_length = next(
        (length for length in candidate_lengths if length >= token_counts.quantile(0.95) + 30),
        candidate_lengths[-1],
    )
    seeds, fold_count = ([0, 1, 2], 5) if gpu_count else ([0, 1], 3)
    min_class_size = int(examples.groupby(get_strata(examples))["group"].nunique().min())
    fold_count = max(min(fold_count, min_class_size), 2)

    run_count, worker_count = len(MODELS) * len(seeds) * fold_count, gpu_count or core_count
    training_fraction = 0.9 * (fold_count - 1) / fold_count
    seconds_per_row = (
        OVERHEAD_FACTOR * training_fraction * token_counts.clip(upper=max_length).mean()
    )
    seconds_per_row /= encoder.tokens_per_second
    search_seconds = (
        SEARCH_COST_IN_TEXTS
        * token_counts.clip(upper=max_length).mean()
        / encoder.tokens_per_second
    )
    fixed_seconds = OVERHEAD_SECONDS_PER_RUN + search_seconds
    affordable_row_count = (60 * TARGET_MINUTES * worker_count / run_count - fixed_seconds) / (
        2 * seconds_per_row
    )
    # The sample must keep about 100 messages of the rarest class.
    rarest_class_fraction = get_strata(examples).value_counts(normalize=True).min()
    target_row_count = int(
        round(max(affordable_row_count, MIN_SAMPLE_SIZE, 100 / rarest_class_fraction), -2)
    )
    row_count = min(target_row_count, len(examples))

    rows_per_model = row_count / (examples["prompt"].nunique() if "prompt" in examples else 1)
    batch_size = 32 if rows_per_model >= 2000 else 16 if rows_per_model >= 500 else 8
    epochs = min(
        max(round(MIN_STEP_COUNT * batch_size / (training_fraction * rows_per_model)), 2),
        MAX_EPOCHS,
    )
    total_seconds = (
        run_count
        / min(worker_count, run_count)
        * (fixed_seconds + epochs * row_count * seconds_per_row)
    )
    sample_size = row_count if row_count < len(examples) else None
    return StudySize(
        encoder,
        max_length,
        sample_size,
        seeds,
        fold_count,
        epochs,
        batch_size,
        round(total_seconds / 60),
    )
