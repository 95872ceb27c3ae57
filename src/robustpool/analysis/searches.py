"""Tables of the searches' results and query costs, and of the indicators of false robustness."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from robustpool.analysis.metrics import ABSENT
from robustpool.analysis.statistics import (
    ResultRow,
    Statistics,
    get_transfer_predictions,
    is_worst_case_headline,
)
from robustpool.analysis.uncertainty import IntArray, compare_estimates, get_interval_columns
from robustpool.settings.attack_base import NO_ATTACK, Attack, SearchAttack

FLAG_COLUMNS = ["saturated", "random", "zero_gradient", "exhausted", "no_candidates", "unverified"]
COLUMNS = {
    "attacks": ["attack", "kind", "family", "score", "in_leading_worst_case"],
    "adversarial_examples": [
        *("model", "attack", "seed", "fold", "id", "outcome", "queries", "words_changed"),
        *("text", "adversarial_text", "edits"),
    ],
    "search": [
        *("model", "attack", "searched", "successes", "mean_queries"),
        *(
            "mean_words_changed",
            "mean_share_changed",
            *FLAG_COLUMNS,
            "transfer_successes",
            "transfer_only",
            "best_source_successes",
        ),
    ],
    "score_gap": [
        *("model", "margin_attack", "probability_attack"),
        *("margin_accuracy", "probability_accuracy", *get_interval_columns("gap"), "n"),
    ],
    "noise_gap": [
        *("model", "aware_attack", "ignoring_attack"),
        *("aware_accuracy", "ignoring_accuracy", *get_interval_columns("gap"), "n"),
    ],
}


def build_search_tables(
    statistics: Statistics,
    models: Sequence[str],
    search_files: Mapping[tuple[str, str, int], Path],
    texts: pd.DataFrame,
) -> dict[str, pd.DataFrame]:
    """Build the tables of `COLUMNS`, by name.

    Args:
        statistics: The study's predictions and metrics.
        models: The names of the attacked models.
        search_files: The search result files by model, attack and seed.
        texts: The `id` and clean `text` of each example.
    """
    searches = [attack for attack in statistics.attacks if isinstance(attack, SearchAttack)]
    seeds = sorted({seed for _, _, seed in search_files})
    examples, summaries = [], []
    gaps: dict[str, list[list[object]]] = {"score_gap": [], "noise_gap": []}
    for model in models if searches else ():
        predicted = statistics.outcomes.load_predictions(model)
        for attack in searches:
            seed_tables = (
                pd.read_parquet(search_files[model, attack.name, seed]).assign(seed=seed)
                for seed in seeds
            )
            rows = _verify_outcomes(
                statistics, attack, pd.concat(seed_tables, ignore_index=True), predicted
            )
            examples.append(rows.assign(model=model, attack=attack.name).merge(texts, on="id"))
            summary = _summarize_search(rows) | _count_transfers(
                statistics, attack, rows, predicted
            )
            summaries.append({"model": model, "attack": attack.name} | summary)
        for name, pair in _find_attack_pairs(searches, is_randomized=bool(rows["random"].any())):
            gaps[name].append([model, *_compute_accuracy_gap(statistics, pair, predicted)])
    is_headline = is_worst_case_headline(statistics.attacks)
    tables = {
        "attacks": [_describe_attack(attack, is_headline) for attack in statistics.attacks],
        "adversarial_examples": pd.concat(examples, ignore_index=True) if examples else [],
        "search": summaries,
        **gaps,
    }
    return {name: pd.DataFrame(rows, columns=COLUMNS[name]) for name, rows in tables.items()}


def _describe_attack(attack: Attack, is_headline: bool) -> list[object]:
    score = attack.score if isinstance(attack, SearchAttack) else None
    return [
        attack.name,
        attack.kind,
        attack.family,
        score,
        is_headline and attack.family == "text",
    ]


def _verify_outcomes(
    statistics: Statistics,
    attack: SearchAttack,
    rows: pd.DataFrame,
    predicted: Mapping[str, IntArray],
) -> pd.DataFrame:
    """Recompute `outcome` from the reloaded model's predictions on the saved texts.

    This overrides what the search reported, except for a search with `noise: ignored`, which
    follows the literature's protocol.
    """
    indices = statistics.outcomes.get_row_indices(rows)

    def is_misclassified(predictions: IntArray) -> pd.Series:
        return pd.Series((predictions != statistics.metrics.labels)[indices])

    is_skipped = is_misclassified(predicted[NO_ATTACK])
    is_fooled = is_misclassified(predicted[attack.key])
    if attack.noise == "ignored":
        is_skipped = rows["outcome"] == "skipped"
    is_confirmed = is_misclassified(predicted[attack.rescored_key])
    return rows.assign(
        outcome=np.select([is_skipped, is_fooled], ["skipped", "success"], "fail"),
        unverified=(rows["outcome"] != "fail") & ~is_skipped & ~is_confirmed,
        words_changed=rows["edits"].map(len) if attack.writes_text else np.nan,
    )


def _summarize_search(rows: pd.DataFrame) -> ResultRow:
    searched = rows[rows["outcome"] != "skipped"]
    is_success = searched["outcome"] == "success"
    changed_counts = searched.loc[is_success, "words_changed"]
    return {
        "searched": len(searched),
        "successes": is_success.sum(),
        "mean_queries": searched["queries"].mean(),
        "mean_words_changed": changed_counts.mean(),
        "mean_share_changed": (
            changed_counts / searched.loc[is_success, "words"].clip(lower=1)
        ).mean(),
        **searched[FLAG_COLUMNS].mean(),
    }


def _count_transfers(
    statistics: Statistics,
    attack: SearchAttack,
    rows: pd.DataFrame,
    predicted: Mapping[str, IntArray],
) -> ResultRow:
    """Count the searched texts that transfer attacks flip: from any source, and from the best."""
    if not (by_source := get_transfer_predictions(predicted, attack.name)):
        return {}
    searched = rows[rows["outcome"] != "skipped"]
    indices = statistics.outcomes.get_row_indices(searched)
    fooled = np.stack([(values != statistics.metrics.labels)[indices] for values in by_source])
    return {
        "transfer_successes": fooled.any(axis=0).sum(),
        "transfer_only": (fooled.any(axis=0) & (searched["outcome"] != "success")).sum(),
        "best_source_successes": fooled.sum(axis=1).max(),
    }


def _find_attack_pairs(
    searches: Sequence[SearchAttack], *, is_randomized: bool
) -> Iterator[tuple[str, list[SearchAttack]]]:
    """Yield each [strong, conventional] pair of one attack with the name of its gap table."""
    ignored_fields = {"name", "score", "examples", "noise", "draws"}
    for strong, conventional in permutations(searches, 2):
        if strong.model_dump(exclude=ignored_fields) != conventional.model_dump(
            exclude=ignored_fields
        ):
            continue
        if is_randomized and (strong.noise, conventional.noise) == ("aware", "ignored"):
            yield "noise_gap", [strong, conventional]
        same_noise_handling = not is_randomized or (strong.noise, strong.draws) == (
            conventional.noise,
            conventional.draws,
        )
        if same_noise_handling and (strong.score, conventional.score) == ("margin", "probability"):
            yield "score_gap", [strong, conventional]


def _compute_accuracy_gap(
    statistics: Statistics, pair: Sequence[SearchAttack], predicted: Mapping[str, IntArray]
) -> list[object]:
    metrics = statistics.metrics
    pair_predictions = [statistics.get_attacked_predictions(attack, predicted) for attack in pair]
    covered_by_both = (pair_predictions[0] != ABSENT) & (pair_predictions[1] != ABSENT)
    strong, conventional = (
        metrics.estimate_rate(predictions == metrics.labels, covered_by_both)
        for predictions in pair_predictions
    )
    gap = compare_estimates(conventional, strong, metrics.design)
    message_count = statistics.outcomes.rows["id"][covered_by_both].nunique()
    return [
        *(attack.name for attack in pair),
        strong.value,
        conventional.value,
        gap.value,
        *gap.interval,
        message_count,
    ]
