"""Training on messages with injected words: an uncertified baseline against magic words."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from robustpool.data.word_counts import LinearModel, WordCounts
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds, iter_packs
from robustpool.seeding import derive_seed
from robustpool.settings.defenses import Injected
from robustpool.training.context import TrainingContext
from robustpool.training.objectives import compute_cross_entropy


def train_injected(model: Classifier, context: TrainingContext) -> None:
    settings: Injected = context.settings["defense"]
    assert context.raw_training_data is not None
    (texts, positive), tokenizer = context.raw_training_data, context.tokenizer
    is_positive = pd.Series((context.train.targets == positive).numpy(), texts.index)
    seed = derive_seed("injected", context.seed, context.fold)
    words = LinearModel.fit(WordCounts(texts), is_positive, seed).rank_negative_words()[
        : settings.words
    ]
    if not words:
        raise UserError("no word speaks against the positive class, so there is none to inject")
    objective = partial(
        compute_injected_loss,
        words=[tokenizer.encode(f" {word}").ids for word in words],
        positive=positive,
        settings=settings,
        max_length=tokenizer.max_length,
    )
    context.fine_tune(model, objective)


def compute_injected_loss(
    model: Classifier,
    pack: Pack,
    targets: Tensor,
    words: Sequence[list[int]],
    positive: int,
    settings: Injected,
    max_length: int,
) -> Tensor:
    """Return the summed loss after injecting `words` into `settings.share` of the positives."""
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    texts = [
        insert_random_words(ids, words, settings.budget, max_length, rng)
        if target == positive and rng.random() < settings.share
        else ids
        for ids, target in zip(pack.texts, targets.tolist(), strict=True)
    ]
    injected_packs = iter_packs(texts, model.device)
    return torch.stack(
        [
            compute_cross_entropy(model, injected_pack, targets[injected_pack.text_indices])
            for injected_pack in injected_packs
        ]
    ).sum()


def insert_random_words(
    ids: TokenIds,
    words: Sequence[list[int]],
    budget: int,
    max_length: int,
    rng: np.random.Generator,
) -> TokenIds:
    """Insert randomly sampled words at the start, at the end or at scattered positions.

    Args:
        ids: The token ids of the message, with its special tokens.
        words: The token ids of each candidate word.
        budget: The maximum number of words to insert.
        max_length: The maximum length of the result. The words take at most half of it, and the
            message is truncated to fit.
        rng: Samples the word count, the words and their positions.
    """
    sampled_words = [
        words[index] for index in rng.integers(len(words), size=rng.integers(budget) + 1)
    ]
    while sampled_words and 2 * sum(map(len, sampled_words)) > max_length - 2:
        sampled_words.pop()
    end = min(len(ids), max_length - sum(map(len, sampled_words))) - 1
    scattered = np.sort(rng.integers(1, end + 1, len(sampled_words)))
    word_indices = ([1] * len(sampled_words), [end] * len(sampled_words), scattered)[
        rng.integers(3)
    ]
    tokens = [token for word in sampled_words for token in word]
    token_indices = np.repeat(word_indices, list(map(len, sampled_words))).astype(int)
    return np.append(np.insert(ids[:end], token_indices, tokens), ids[-1:])
