"""Verdicts and the report's headline, on synthetic predictions with known error rates."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from robustpool.analysis.metrics import ClassificationMetrics
from robustpool.analysis.outcomes import Outcomes
from robustpool.analysis.searches import build_search_tables
from robustpool.analysis.statistics import Statistics
from robustpool.analysis.table_files import write_tables
from robustpool.report.findings import build_headline
from robustpool.report.results import Results
from robustpool.settings.magic_words import MagicWords

MAGIC_WORDS_ATTACK = MagicWords(kind="magic_words", name="words")


def simulate_results(output_directory, **models):
    """Return results for `name=(false positive rate, clean recall, attacked recall)` models."""
    rng, ids, prediction_paths = np.random.default_rng(0), np.arange(3000), {}
    is_spam = ids % 5 == 0
    for model, (false_positive_rate, clean_recall, attacked_recall) in models.items():
        for seed in (0, 1):
            uniform_draws = rng.random(len(ids))
            clean, attacked = (
                pd.DataFrame({"fold": ids % 3, "id": ids, "injection": key}).assign(
                    prediction=np.where(
                        uniform_draws < np.where(is_spam, recall, false_positive_rate),
                        "spam",
                        "ham",
                    )
                )
                for key, recall in (
                    ("none", clean_recall),
                    (MAGIC_WORDS_ATTACK.key, attacked_recall),
                )
            )
            prediction_paths[model, seed] = output_directory / f"{model}{seed}.parquet"
            pd.concat([clean, attacked[is_spam]]).to_parquet(prediction_paths[model, seed])
    examples = pd.DataFrame({"id": ids, "label": np.where(is_spam, "spam", "ham"), "group": ids})
    outcomes = Outcomes(examples, prediction_paths)
    metrics = ClassificationMetrics(outcomes.labels, 1, outcomes.design, False)
    tables = Statistics(outcomes, metrics, [MAGIC_WORDS_ATTACK]).build_tables(list(models), [])
    tables |= build_search_tables(
        Statistics(outcomes, metrics, [MAGIC_WORDS_ATTACK]), list(models), {}, None
    )
    table_paths = {name: output_directory / f"{name}.csv" for name in tables}
    write_tables(tables, table_paths)
    return Results(table_paths, "spam")


def test_verdicts_match_simulated_differences(tmp_path):
    attacked_recalls = {"base": 0.5, "strong": 0.9, "weak": 0.1, "twin": 0.5}
    results = simulate_results(
        tmp_path, **{name: (0, 1, recall) for name, recall in attacked_recalls.items()}
    )
    verdicts = results.get_verdicts("words")
    assert verdicts["verdict"].tolist() == ["better", "worse", "inconclusive"]
    np.testing.assert_allclose(verdicts["difference"], [0.08, -0.08, 0], atol=0.01)
    np.testing.assert_allclose(
        verdicts["p_holm"], multipletests(verdicts["p_value"], method="holm")[1]
    )
    assert (verdicts["detectable_difference"] > verdicts["high"] - verdicts["difference"]).all()
    assert set(results["mcnemar"]["seed"]) == {"pooled", "0", "1"}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ((0.1, 1, 0.8), "new is harder to fool than old under words."),
        (
            (0.2, 1, 1),
            "new is harder to fool than old under words, at a cost in clean accuracy for new.",
        ),
        ((0.1, 1, 0.2), "No model is shown to be harder to fool than old under words."),
        ((0, 1, 0.1), "new is more accurate than old under words, but not harder to fool."),
        ((0, 0, 0), "new is more accurate than old under words, but not harder to fool."),
    ],
)
def test_headline_distinguishes_robustness_from_accuracy(tmp_path, rates, expected):
    assert build_headline(simulate_results(tmp_path, old=(0.1, 1, 0.2), new=rates)) == expected
