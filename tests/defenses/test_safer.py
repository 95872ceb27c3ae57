"""SAFER's sampling and certificates, compared with exhaustive enumeration and closed forms."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from helpers.defenses import CHAINED_SYNONYMS, SYNONYM_CHAIN, train_model
from helpers.models import tokenize_texts
from robustpool.defenses.safer import _get_kept_indices, certify_predictions, compute_vote_intervals
from robustpool.model.threshold import Threshold, decide_classes
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.word_sets import WordSets


def get_perturbation_set(word):
    """Return the expected perturbation set of `word` for `neighbours=4`."""
    if word in SYNONYM_CHAIN:
        word_index = SYNONYM_CHAIN.index(word)
        nearest = sorted(
            range(len(SYNONYM_CHAIN)), key=lambda index: (abs(index - word_index), -index)
        )
        return {SYNONYM_CHAIN[index] for index in nearest[:4]}
    pairs = ({"free", "gratis"}, {"lunch", "meeting"})
    return next((pair for pair in pairs if word in pair), {word})


def enumerate_draws(words):
    return set(product(*map(get_perturbation_set, words)))


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_whole_words_are_drawn_uniformly_from_perturbation_sets(
    get_encoder_directory, architecture
):
    encoder_directory = get_encoder_directory(architecture)
    word_sets = WordSets.from_synonyms(CHAINED_SYNONYMS, TextTokenizer(encoder_directory, 64), 4)
    words, rng = ["free", "cashier", "credit"], np.random.default_rng(0)
    (ids,) = tokenize_texts(encoder_directory, [f"{' '.join(words)}!"])
    draw_counts = Counter(word_sets.resample_words(ids, rng)[0].tobytes() for _ in range(2000))
    expected_texts = [f"{' '.join(draw)}!" for draw in enumerate_draws(words)]
    expected_inputs = tokenize_texts(encoder_directory, expected_texts)
    assert set(draw_counts) == {expected_ids.tobytes() for expected_ids in expected_inputs}
    assert stats.chisquare(list(draw_counts.values())).pvalue > 0.001


def test_certificate_agrees_with_exhaustive_search(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    defense = {"kind": "safer", "neighbours": 4, "samples": 1500}
    model = train_model(encoder_directory, defense, synonyms=CHAINED_SYNONYMS)
    vocabulary = [*SYNONYM_CHAIN, "free", "gratis", "lunch", "meeting"]
    pairs = list(product(vocabulary, repeat=2))
    base_logits = model.map_texts(
        tokenize_texts(encoder_directory, map(" ".join, pairs)),
        lambda pack: model.head(model.compute_pooled(pack)),
    )
    is_spam = dict(zip(pairs, base_logits.argmax(dim=1).tolist(), strict=True))
    spam_share = {
        pair: np.mean([is_spam[draw] for draw in enumerate_draws(pair)]) for pair in pairs
    }
    test_pairs = pairs[::5]
    inputs = tokenize_texts(encoder_directory, map(" ".join, test_pairs))
    torch.manual_seed(0)
    results, attackable_count = model.certify_texts(inputs, None), 0
    for index, pair in enumerate(test_pairs):
        prediction = int(results["clean"][index].argmax())
        assert float(results["clean"][index, 1].exp()) == pytest.approx(spam_share[pair], abs=0.06)
        all_swaps = list(product(*([word, *CHAINED_SYNONYMS.get(word, [])] for word in pair)))
        one_swap = [swap for swap in all_swaps if swap[0] == pair[0] or swap[1] == pair[1]]
        distances = model.word_sets.compute_distance_bounds(inputs[index], 64)
        draws = enumerate_draws(pair)
        for threat, swaps, distance in zip(
            model.threats, (one_swap, all_swaps), distances, strict=True
        ):
            min_overlap = min(len(draws & enumerate_draws(swap)) for swap in swaps)
            assert distance == pytest.approx(1 - min_overlap / len(draws))
            is_attackable = any(abs(spam_share[swap] - prediction) >= 0.5 for swap in swaps)
            is_certified = results[threat][index]
            assert not (is_attackable and is_certified)
            # Completeness: a text whose exact margin exceeds the sampling error is certified.
            assert is_certified or abs(spam_share[pair] - 0.5) - distance < 0.07
            attackable_count += is_attackable
    assert attackable_count > 3
    assert results["one_swap"].sum() >= results["all_swaps"].sum() > 3


def test_text_that_swaps_could_truncate_is_not_certified(get_encoder_directory):
    word_sets = WordSets.from_synonyms(
        CHAINED_SYNONYMS, TextTokenizer(get_encoder_directory(), 64), 4
    )
    (ids,) = tokenize_texts(get_encoder_directory(), ["free free"])
    distances = [
        word_sets.compute_distance_bounds(ids, max_length) for max_length in (9, 10, 14, 15)
    ]
    assert distances == [(1, 1), (0, 1), (0, 1), (0, 0)]


@pytest.mark.parametrize(
    ("architecture", "text", "is_covered"),
    [
        ("roberta", "your Free lunch", True),
        ("roberta", "your FREE lunch", False),
        ("bert", "your FREE lunch", True),
        # "résumé" and "resume" have the same token ids, and the synonym of "thanks" is [UNK].
        ("bert", "your résumé", False),
        ("bert", "your resume", False),
        ("bert", "your thanks", False),
    ],
)
def test_swap_missing_from_word_sets_prevents_certification(
    get_encoder_directory, architecture, text, is_covered
):
    encoder_directory = get_encoder_directory(architecture)
    synonyms = CHAINED_SYNONYMS | {"resume": ["cash"], "résumé": ["prize"], "thanks": ["спасибо"]}
    word_sets = WordSets.from_synonyms(synonyms, TextTokenizer(encoder_directory, 64), 4)
    (ids,) = tokenize_texts(encoder_directory, [text])
    assert word_sets.compute_distance_bounds(ids, 64) == ((0, 0) if is_covered else (1, 1))


def test_vote_intervals_are_clopper_pearson():
    votes = torch.tensor([[100, 0, 0], [60, 39, 1]])
    expected = proportion_confint(votes.numpy(), 100, 0.01 / 3, method="beta")
    np.testing.assert_allclose(compute_vote_intervals(votes, 0.99), expected)


@pytest.mark.parametrize("log_odds", [None, -1.0, 1.5])
def test_certified_decision_is_constant_within_share_bounds(log_odds):
    threshold = None if log_odds is None else Threshold(1, log_odds, 0.01, 1, 0)
    torch.manual_seed(0)
    shares = torch.distributions.Dirichlet(torch.ones(3)).sample((1500,))
    predictions = decide_classes(shares.log(), threshold)
    is_certified = certify_predictions(predictions, shares - 0.1, shares + 0.1, threshold)
    is_within_bounds = (shares[:, None] - shares).abs().amax(dim=2) <= 0.1
    is_counterexample = is_within_bounds & (predictions[:, None] != predictions)
    assert not is_counterexample[is_certified].any()
    assert set(predictions[is_certified].tolist()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("first_length", "second_length", "expected_lengths"),
    [(12, None, [8]), (12, 2, [5, 2]), (2, 12, [2, 5]), (9, 9, [4, 3])],
)
def test_truncated_draw_keeps_both_texts_of_pair(first_length, second_length, expected_lengths):
    second_ids = [*[8] * second_length, 2] if second_length else []
    ids = np.array([0, *[7] * first_length, 2, *second_ids])
    truncated = ids[_get_kept_indices(ids, 10)].tolist()
    assert (len(truncated), truncated[0], truncated[-1]) == (10, 0, 2)
    assert [truncated.count(token) for token in (7, 8)[: len(expected_lengths)]] == expected_lengths
