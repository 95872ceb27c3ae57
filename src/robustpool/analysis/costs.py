"""Run times and selected hyperparameters of each run, from job records: table 2 of SMAAT."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

COST_COLUMNS = [
    *("layer", "epsilon", "learning_rate"),
    *("training_seconds", "epoch_seconds", "forward_passes", "inference_ms", "logit_gap"),
]


def build_cost_table(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Join the `train` and `evaluate` job records into one row per model, seed and fold."""
    training_records = {
        (record["model"], record["seed"], record["fold"]): record
        for record in records
        if record["rule"] == "train"
    }
    rows = []
    evaluation_records = [record for record in records if record["rule"] == "evaluate"]
    for record in evaluation_records:
        for fold_timings in record["folds"]:
            row = {
                **record,
                **training_records.get((record["model"], record["seed"], fold_timings["fold"]), {}),
            }
            if row.get("training_seconds") and row.get("epochs"):
                row["epoch_seconds"] = row["training_seconds"] / row["epochs"]
            rows.append(row | fold_timings)
    return pd.DataFrame(rows, columns=["model", "seed", "fold", *COST_COLUMNS])
