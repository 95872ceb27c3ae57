"""Tables that aggregate the probes of all runs, on all attacked spam and on the paper's subsets.

The subsets hold messages on which the baseline failed, so by construction they favour the other
models. A message counts once per seed.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustpool.analysis.uncertainty import compute_interval_over_runs, get_interval_columns

RunKey = tuple[str, int]

_KEY_COLUMNS = ["model", "attack", "subset"]
# Per output table: its column names, mapped to the probe column that each one averages.
MEAN_COLUMNS = {
    "cosine_shift": {"mean_shift": "shift"},
    "token_drift": {"mean_token_shift": "token_shift", "mean_token_distance": "token_distance"},
    "dimension_entry": {
        "entry_fraction": "entry_fraction",
        "mean_margin": "margin",
        "entry_fraction_all": "entry_fraction_all",
        "mean_margin_all": "margin_all",
        "entry_by_chance": "entry_by_chance",
    },
}
TOP_TOKEN_COLUMNS = [
    *(*_KEY_COLUMNS, "seed", "fold", "rank", "dimension"),
    *("token_before", "share_before", "token_after", "share_after", "injected_on_top"),
]


def build_mechanism_tables(
    probes: Mapping[RunKey, Path],
    predictions: Mapping[RunKey, Path],
    attacks: Mapping[str, str],
    *,
    baseline: str,
    positive: str,
    decode_token: Callable[[int], str],
) -> dict[str, pd.DataFrame]:
    """Aggregate the probe files, holding one of them in memory at a time.

    Args:
        probes: The probe files by model and seed.
        predictions: The prediction files by model and seed.
        attacks: Maps attack names to injection keys.
        baseline: The name of the baseline model, whose failures define the subsets.
        positive: The label of the attacked class.
        decode_token: Maps a token id to its text.

    Returns:
        The tables of `MEAN_COLUMNS` and `top_tokens`, by name.
    """

    def read_evasion_mask(model: str, seed: int) -> pd.Series:
        table = pd.read_parquet(predictions[model, seed], filters=filters)
        return table.set_index(["injection", "id"])["prediction"] != positive

    filters = [("injection", "in", list(attacks.values()))]
    totals: dict[tuple[str, ...], list[pd.DataFrame]] = {}
    top_tokens = []
    for (model, seed), path in probes.items():
        table = pd.read_parquet(path).set_index(["injection", "id"])
        table["baseline_failed"] = read_evasion_mask(baseline, seed)
        table["failed"] = read_evasion_mask(model, seed)
        probe_columns = [
            column
            for means in MEAN_COLUMNS.values()
            for column in means.values()
            if column in table
        ]
        for attack, key in attacks.items():
            for subset, rows in _split_subsets(table.xs(key), model == baseline):
                sums = rows.groupby("fold")[probe_columns].agg(["sum", "count"])
                totals.setdefault((model, attack, subset), []).append(sums)
                if "dimension" in rows:
                    keys = {"model": model, "attack": attack, "subset": subset, "seed": seed}
                    top_tokens += [keys | row for row in _find_top_tokens(rows, decode_token)]

    tables = {name: _compute_means(totals, means) for name, means in MEAN_COLUMNS.items()}
    return tables | {"top_tokens": pd.DataFrame(top_tokens, columns=TOP_TOKEN_COLUMNS)}


def concatenate_runs(files: Mapping[RunKey, Path], value_columns: list[str]) -> pd.DataFrame:
    """Concatenate the per-run `files` into a table of model, seed, fold and `value_columns`."""
    tables = [
        pd.read_parquet(path).assign(model=model, seed=seed)
        for (model, seed), path in files.items()
    ]
    columns = ["model", "seed", "fold", *value_columns]
    return pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns)


def _split_subsets(rows: pd.DataFrame, is_baseline: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "all", rows
    yield "baseline_failed", rows[rows["baseline_failed"]]
    if not is_baseline:
        yield "baseline_failed_model_held", rows[rows["baseline_failed"] & ~rows["failed"]]


def _compute_means(
    totals: Mapping[tuple[str, ...], list[pd.DataFrame]], means: dict[str, str]
) -> pd.DataFrame:
    """Average over messages. The interval width comes from the variance of the per-run means."""
    rows = []
    for key, seed_totals in totals.items():
        run_totals = pd.concat(seed_totals)
        sums, counts = (run_totals.xs(aggregate, axis=1, level=1) for aggregate in ("sum", "count"))
        if set(means.values()) <= set(sums):
            row = dict(zip(_KEY_COLUMNS, key, strict=True)) | {"n": int(counts["shift"].sum())}
            for name, column in means.items():
                mean = sums[column].sum() / (counts[column].sum() or np.nan)
                centre, _, high = compute_interval_over_runs(sums[column] / counts[column])
                values = (mean, mean - (high - centre), mean + (high - centre))
                row |= dict(zip(get_interval_columns(name), values, strict=True))
            rows.append(row)
    return pd.DataFrame(rows, columns=[*_KEY_COLUMNS, *get_interval_columns(*means), "n"])


def _find_top_tokens(
    rows: pd.DataFrame, decode_token: Callable[[int], str]
) -> Iterator[dict[str, Any]]:
    """Per fold and diagnostic dimension, find the most frequent argmax token before and after."""
    for fold, fold_rows in rows.groupby("fold"):
        top_ids = {stage: np.stack(fold_rows[f"token_{stage}"]) for stage in ("before", "after")}
        injected_fraction = np.stack(fold_rows["injected_on_top"]).mean(axis=0)
        for index, dimension in enumerate(fold_rows["dimension"].iloc[0]):
            row = {"fold": fold, "rank": index + 1, "dimension": dimension}
            for stage, ids in top_ids.items():
                distinct_ids, counts = np.unique(ids[:, index], return_counts=True)
                row[f"token_{stage}"] = decode_token(int(distinct_ids[counts.argmax()]))
                row[f"share_{stage}"] = counts.max() / len(fold_rows)
            yield row | {"injected_on_top": injected_fraction[index]}
