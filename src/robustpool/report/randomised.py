"""Tables and findings for defences that use synonyms or random inference."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from robustpool.report.cells import (
    COUNT_COLUMN,
    MODEL_COLUMN,
    DisplayTable,
    build_table,
    make_cell_formatter,
    make_rate_formatter,
)
from robustpool.report.formats import format_list, format_percent, format_points, format_range
from robustpool.report.results import Results
from robustpool.settings.attack_base import NO_ATTACK

CERTIFIED_SWAP_TITLES = {
    "certified_one_swap": "One word swapped",
    "certified_all_swaps": "Any words swapped",
}


def build_randomised_tables(results: Results) -> dict[str, DisplayTable]:
    return {
        "noise_gap": build_table(
            "Attacked accuracy in percent under random inference. The literature's way takes one "
            "answer per query and believes the first wrong one. A noise-aware search averages "
            "several, and its texts must fool fresh draws. The gap includes any change of score.",
            results["noise_gap"],
            {"Attack": make_cell_formatter("aware_attack"), **MODEL_COLUMN},
            {
                "Noise-aware": make_cell_formatter("aware_accuracy", format_points),
                "The literature's way": make_cell_formatter("ignoring_accuracy", format_points),
                "Gap": make_rate_formatter("gap", "+"),
                **COUNT_COLUMN,
            },
        ),
        "certified_accuracy": build_table(
            "Certified accuracy: the percentage of test texts that are right and, at the model's "
            "confidence, stay right under swaps of the defender's own synonyms; 95% intervals.",
            _select_certified_rows(results).reset_index(),
            MODEL_COLUMN,
            {title: make_rate_formatter(metric) for metric, title in CERTIFIED_SWAP_TITLES.items()},
        ),
    }


def describe_randomised_defenses(
    results: Results, shared_synonym_attacks: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """Yield findings on shared lexicons, certified accuracy and noise-aware searches.

    Args:
        results: The study's results.
        shared_synonym_attacks: For each model trained with synonyms, the attacks that use the same
            lexicon.
    """
    models_by_attacks: dict[tuple[str, ...], list[str]] = {}
    for model, attacks in shared_synonym_attacks.items():
        models_by_attacks.setdefault(tuple(attacks), []).append(model)
    for shared_attacks, models in models_by_attacks.items():
        if shared_attacks:
            yield (
                f"Shared synonyms: {format_list(models)} trained with the lexicon behind "
                f"{format_list(shared_attacks)}. A real attacker need not keep to it, "
                "so those figures flatter."
            )
        elif results.attacks:
            yield f"No attack draws on the lexicon that {format_list(models)} trained with."
    for model, row in _select_certified_rows(results).iterrows():
        one_swap, all_swaps = (format_percent(row[metric]) for metric in CERTIFIED_SWAP_TITLES)
        yield (
            f"The certified accuracy of {model} is {one_swap} against one swap of its own "
            f"synonyms, and {all_swaps} against any number."
        )
    gaps, searches = results["noise_gap"], results["search"]
    for model, rows in gaps.groupby("model", sort=False):
        gap_range = format_range(
            [format_points(rows["gap"].min(), "+"), format_points(rows["gap"].max(), "+")]
        )
        yield (
            f"Attacking {model} the literature's way, without allowing for its noise, changes its "
            f"attacked accuracy by {gap_range} points."
        )
    if (searches["random"] > 0).any() and not len(gaps):
        yield (
            "To see random inference attacked both ways, list a search twice: once as it is, and "
            "once with `noise: ignored`."
        )


def _select_certified_rows(results: Results) -> pd.DataFrame:
    clean_summary = results.get_summary(NO_ATTACK)
    return clean_summary[clean_summary.filter(CERTIFIED_SWAP_TITLES).notna().any(axis=1)]
