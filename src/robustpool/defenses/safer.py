"""SAFER (Ye et al., 2020): a majority vote over random synonym substitutions.

A sufficiently large vote margin certifies that no synonym substitution changes the prediction.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor, nn
from torch.nn import functional

from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds, argsort_longest_first
from robustpool.model.perturbation import Offsets
from robustpool.model.random_inference import RandomClassifier
from robustpool.model.threshold import Threshold, decide_classes
from robustpool.settings.defenses import SUBSTITUTION_THREATS, Safer
from robustpool.text.word_sets import IntArray, WordSets
from robustpool.training.context import TrainingContext
from robustpool.training.objectives import compute_cross_entropy


class SaferClassifier(RandomClassifier):
    threats = SUBSTITUTION_THREATS
    settings: Safer

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        for name in WordSets._fields:
            setattr(self, name, nn.Buffer(torch.empty(0)))

    @property
    def word_sets(self) -> WordSets:
        return WordSets(*(self.get_buffer(name).numpy() for name in WordSets._fields))

    def set_word_sets(self, word_sets: WordSets) -> None:
        """Store the arrays of `word_sets` as buffers, so that they are saved with the weights."""
        for name, array in word_sets._asdict().items():
            setattr(self, name, torch.from_numpy(array))

    def sample_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        ids = np.concatenate(pack.texts)
        tokens, source_indices = self.word_sets.resample_words(
            ids, np.random.default_rng(int(torch.randint(2**62, ())))
        )
        ends = np.searchsorted(source_indices, np.cumsum(pack.lengths))
        kept_indices = [
            start + _get_kept_indices(tokens[start:end], self.max_length)
            for start, end in zip([0, *ends], ends, strict=False)
        ]
        texts = [tokens[indices].astype(np.int32) for indices in kept_indices]
        sampled_pack = Pack(texts, argsort_longest_first(texts), self.device)
        if offset is not None:
            offset_indices = source_indices[
                np.concatenate([kept_indices[row] for row in sampled_pack.text_indices])
            ]
            offset = offset[torch.from_numpy(offset_indices)]
        logits: Tensor = self.head(self.compute_perturbed_pooled(sampled_pack, offset))
        return logits[torch.from_numpy(np.argsort(sampled_pack.text_indices))]

    def infer_logits(self, texts: Sequence[TokenIds], offsets: Offsets) -> Tensor:
        return self._count_votes(texts, offsets)[0]

    def certify_texts(
        self, texts: Sequence[TokenIds], threshold: Threshold | None
    ) -> dict[str, Tensor]:
        logits, votes = self._count_votes(texts, None)
        low, high = compute_vote_intervals(votes, self.settings.confidence)
        word_sets, predictions = self.word_sets, decide_classes(logits, threshold)
        distances = torch.tensor(
            [word_sets.compute_distance_bounds(ids, self.max_length) for ids in texts]
        )
        results = {"clean": logits}
        for threat, distance in zip(SUBSTITUTION_THREATS, distances.T[:, :, None], strict=True):
            results[threat] = certify_predictions(
                predictions, low - distance, high + distance, threshold
            )
        return results

    def _count_votes(self, texts: Sequence[TokenIds], offsets: Offsets) -> tuple[Tensor, Tensor]:
        """Return the log vote fractions and the vote counts, both of shape `[texts, classes]`.

        In the fractions, the mean probabilities count as one additional vote. This breaks ties, and
        lets a threshold distinguish between texts whose votes are unanimous.
        """
        sample_count = self.settings.samples
        sampled_logits = self.sample_repeated_logits(texts, offsets, sample_count)
        votes = functional.one_hot(sampled_logits.argmax(dim=2), self.output_count).sum(dim=1)
        log_mean_probs = sampled_logits.log_softmax(dim=2).logsumexp(dim=1) - math.log(sample_count)
        return votes.log().logaddexp(log_mean_probs) - math.log(sample_count + 1), votes


def train_safer(model: Classifier, context: TrainingContext) -> None:
    assert isinstance(model, SaferClassifier)
    model.set_word_sets(
        WordSets.from_synonyms(context.synonyms, context.tokenizer, model.settings.neighbours)
    )
    context.fine_tune(model, compute_cross_entropy)


def compute_vote_intervals(votes: Tensor, confidence: float) -> tuple[Tensor, Tensor]:
    """Compute Clopper-Pearson intervals that hold simultaneously for all classes.

    Args:
        votes: Vote counts, shape `[texts, classes]`.
        confidence: The joint confidence level.

    Returns:
        The lower and upper bounds of each class's vote fraction.
    """
    successes, tail_probability = votes.double().numpy(), (1 - confidence) / (2 * votes.shape[1])
    failures = successes.sum(axis=1, keepdims=True) - successes
    low, complement_low = (
        np.nan_to_num(betaincinv(a, b + 1, tail_probability))
        for a, b in ((successes, failures), (failures, successes))
    )
    return torch.from_numpy(low), torch.from_numpy(1 - complement_low)


def certify_predictions(
    predictions: Tensor, low: Tensor, high: Tensor, threshold: Threshold | None
) -> Tensor:
    """Return, per text, whether all vote fractions in [`low`, `high`] give `predictions`."""
    other_high = high.scatter(1, predictions[:, None], -torch.inf)
    predicted_low = low.gather(1, predictions[:, None])[:, 0]
    if threshold is None:
        return predicted_low > other_high.amax(dim=1)
    positive, min_probability = threshold.positive, threshold.probability
    other_high[:, positive] = -torch.inf
    stays_negative = (high[:, positive] < min_probability) & (
        predicted_low > other_high.amax(dim=1)
    )
    return torch.where(predictions == positive, predicted_low > min_probability, stays_negative)


def _get_kept_indices(ids: IntArray, max_length: int) -> IntArray:
    """Return the indices of the tokens that remain after truncation to `max_length`.

    A single text is truncated at its end, and a pair at the end of its longer text.
    """
    indices = np.arange(len(ids))
    if len(ids) <= max_length:
        return indices
    separator_index = int(np.argmax(ids == ids[-1]))
    excess = len(ids) - max_length
    first_excess = int(
        np.clip(
            separator_index - max(max_length // 2, max_length - len(ids) + separator_index),
            0,
            excess,
        )
    )
    first, second = (
        indices[: separator_index - first_excess],
        indices[separator_index : len(ids) - 1 - excess + first_excess],
    )
    return np.concatenate([first, second, indices[-1:]])
