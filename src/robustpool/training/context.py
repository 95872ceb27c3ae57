"""The inputs of a training run, and standard training without a defence.

A defence's trainer has the signature of `train_standard`: it receives a `Classifier` and a
`TrainingContext`, and trains the model in place. The caller saves the weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from robustpool.model.classifier import Classifier
from robustpool.model.packing import TokenIds
from robustpool.text.synonyms import Synonyms
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.embedding_subset import use_embedding_subset
from robustpool.training.loop import fit_model
from robustpool.training.objectives import Objective, compute_cross_entropy


@dataclass(frozen=True)
class DatasetSplit:
    """The training or validation examples of one fold.

    Attributes:
        texts: The token ids of each example, special tokens included.
        targets: `[examples]`, the class index of each example, on the CPU.
    """

    texts: list[TokenIds]
    targets: Tensor

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, labels: Sequence[str]) -> Self:
        """Build a split from the columns `input_ids` and `label`. `labels` is the class order."""
        targets = torch.tensor(pd.Index(labels).get_indexer(rows["label"]))
        return cls(rows["input_ids"].tolist(), targets)


class RawTrainingData(NamedTuple):
    """The untokenised training data.

    Attributes:
        texts: The training texts, indexed by example id, in the order of `TrainingContext.train`.
        positive_index: The index of the positive class.
    """

    texts: pd.Series
    positive_index: int


@dataclass(frozen=True)
class TrainingContext:
    """The data and settings that a defence trains with. Test examples are excluded by design.

    Attributes:
        settings: The job's settings. "train" holds the `Train` settings, and "defense" the
            defence's settings, if the model has one.
        train: The training examples.
        validation: The validation examples, for selecting hyperparameters.
        seed: The run's seed. Pass it and `fold` to `derive_seed` to seed another generator.
        fold: The index of the cross-validation fold.
        checkpoint: Saves and restores the training state. `fine_tune` uses it.
        tokenizer: The tokenizer that produced the token ids.
        dimensions_path: Parquet file with the intrinsic dimensions of the run that the model is
            initialised from, if the defence needs them.
        controlled_weights_path: For a control, the weights of the model that it is a control for.
        raw_training_data: Set only if the defence needs a positive class and untokenised texts.
        synonyms: Empty unless the defence's settings derive from `SynonymDefense`.
        selected_hyperparameters: Output. Add the JSON-serialisable values that the defence selects.
            They are saved with the weights and in the job's record.
        record_fields: Output. Add values that belong in the job's record only.
    """

    settings: Mapping[str, Any]
    train: DatasetSplit
    validation: DatasetSplit
    seed: int
    fold: int
    checkpoint: Checkpoint
    tokenizer: TextTokenizer
    dimensions_path: Path | None = None
    controlled_weights_path: Path | None = None
    raw_training_data: RawTrainingData | None = None
    synonyms: Synonyms = field(default_factory=dict)
    selected_hyperparameters: dict[str, Any] = field(default_factory=dict)
    record_fields: dict[str, Any] = field(default_factory=dict)

    def fine_tune(
        self,
        model: Classifier,
        objective: Objective,
        learning_rate: float | None = None,
        **options: Any,
    ) -> None:
        """Reinitialise the head, and train all of `model` on `train` with `settings["train"]`.

        Args:
            model: The model to train in place. It is left in evaluation mode.
            objective: Called as `objective(model, pack, targets)` for each micro-batch. Returns the
                loss summed over the pack's texts, or yields one such loss per pass.
            learning_rate: If set, overrides the learning rate in `settings["train"]`.
            **options: Passed to `fit_model`, such as `max_gradient_norm`.
        """
        train_settings = self.settings["train"].model_copy(
            update={"learning_rate": learning_rate} if learning_rate else {}
        )
        options |= {"seed": self.seed, "fold": self.fold, "checkpoint": self.checkpoint}
        texts, targets = self.train.texts, self.train.targets
        fit_model(model, objective, texts, targets, train_settings, **options)
        self.record_fields["epochs"] = train_settings.epochs


def train_standard(model: Classifier, context: TrainingContext) -> None:
    """Fine-tune `model` with the cross-entropy loss."""
    with use_embedding_subset(model, context.train.texts, context.settings["train"]):
        context.fine_tune(model, compute_cross_entropy)
