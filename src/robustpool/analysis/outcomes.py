"""The predictions of all runs of a study, aligned row by row across models and attacks."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from robustpool.analysis.metrics import ABSENT, ClassificationMetrics
from robustpool.analysis.score_metrics import ScoringMetrics
from robustpool.analysis.uncertainty import Design, IntArray
from robustpool.data.duplicates import assign_clusters
from robustpool.data.labels import resolve_class_name
from robustpool.data.scores import list_prompts

KEY_COLUMNS = ["seed", "fold", "id"]


class Outcomes:
    """Reads prediction files into arrays that are aligned with `rows`.

    Attributes:
        rows: One row per seed and test message, sorted by seed, fold and id.
        classes: The class names. Labels and predictions are indices into this list.
        labels: The gold class index of each row.
        prompts: The prompts of a scoring task; empty for classification.
        design: The run and the message cluster of each row.
    """

    def __init__(
        self,
        examples: pd.DataFrame,
        files: Mapping[tuple[str, int], Path],
        fixed_set_path: Path | None = None,
        transfer_files: Mapping[tuple[str, int], Path] | None = None,
        source_models: Collection[str] = (),
    ) -> None:
        """Index the test rows.

        Args:
            examples: The study's examples.
            files: The prediction files by model and seed.
            fixed_set_path: Additional examples, which only the attack of a fixed set covers.
            transfer_files: Like `files`, for the texts that were found against other models.
            source_models: The models whose texts in `transfer_files` are used.
        """
        self._source_models = source_models
        self.classes: list[str] = sorted(set(examples["label"]))
        self._files = [*files.items(), *(transfer_files or {}).items()]
        metadata = examples.filter(["id", "label", "prompt"]).assign(
            group=assign_clusters(examples)
        )
        self.prompts = list_prompts(examples) if "prompt" in examples else []
        if self.prompts:
            scores = metadata["label"].astype(float).groupby(metadata["prompt"])
            metadata["range"] = scores.transform("max") - scores.transform("min")
        if fixed_set_path:
            fixed_examples = pd.read_parquet(fixed_set_path, columns=["id", "label"])
            metadata = pd.concat([metadata, fixed_examples.assign(group=fixed_examples["id"])])
        row_keys = self._read_predictions(next(iter(files))[0])[KEY_COLUMNS].drop_duplicates()
        self.rows = row_keys.merge(metadata, on="id").sort_values(KEY_COLUMNS, ignore_index=True)
        self._index = pd.MultiIndex.from_frame(self.rows[KEY_COLUMNS])
        self.labels = self._encode_labels(self.rows["label"])
        self.design = Design(
            self.rows.groupby(["seed", "fold"]).ngroup().to_numpy(),
            pd.factorize(self.rows["group"])[0],
        )

    def create_metrics(
        self, positive: str | None, *, count_misclassified: bool
    ) -> ClassificationMetrics:
        """Create the metrics for these rows: `ScoringMetrics` if the study has prompts."""
        if self.prompts:
            return ScoringMetrics(
                self.labels,
                None,
                self.design,
                count_misclassified,
                lambda class_indices: np.array(self.classes, float)[class_indices],
                pd.Index(self.prompts).get_indexer(self.rows["prompt"]),
                self.rows["range"].to_numpy(),
            )
        positive_index = (
            None
            if positive is None
            else self.classes.index(resolve_class_name(positive, self.classes))
        )
        return ClassificationMetrics(self.labels, positive_index, self.design, count_misclassified)

    def load_predictions(self, model: str) -> dict[str, IntArray]:
        """Read `model`'s predictions by attack key, with the clean ones under `NO_ATTACK`.

        A row without a prediction is `ABSENT`.
        """
        predictions = {}
        for key, attack_rows in self._read_predictions(model).groupby("injection"):
            if key.startswith("transfer:") and key.split(":")[1] not in self._source_models:
                continue
            predictions[key] = np.full(len(self.rows), ABSENT)
            predictions[key][self.get_row_indices(attack_rows)] = self._encode_labels(
                attack_rows["prediction"]
            )
        return predictions

    def get_row_indices(self, table: pd.DataFrame) -> IntArray:
        """Return the index in `rows` of each row of `table`, matched on seed, fold and id."""
        return np.asarray(self._index.get_indexer(pd.MultiIndex.from_frame(table[KEY_COLUMNS])))

    def decode_labels(self, predicted: IntArray) -> pd.Categorical:
        return pd.Categorical.from_codes(predicted, self.classes)

    def _read_predictions(self, model: str) -> pd.DataFrame:
        tables = [
            pd.read_parquet(path).assign(seed=seed)
            for (name, seed), path in self._files
            if name == model
        ]
        table = pd.concat(tables, ignore_index=True)
        # The reference models share one file per seed, which has a `model` column.
        return table[table["model"] == model] if "model" in table else table

    def _encode_labels(self, names: pd.Series) -> IntArray:
        # A pretrained classifier may predict a class that does not occur in the data.
        self.classes += sorted(set(names.dropna().unique()) - set(self.classes))
        return np.asarray(pd.Index(self.classes).get_indexer(names))
