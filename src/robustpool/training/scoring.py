"""Training of one prompt's scoring model, with epoch selection by validation QWK."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import safe_open

from robustpool.data.scores import ScoreScale, compute_quadratic_weighted_kappa
from robustpool.files import write_atomically
from robustpool.model.classifier import Classifier
from robustpool.model.scorers import predict_scores
from robustpool.settings.models import Train
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.loop import fit_model
from robustpool.training.objectives import BatchObjective
from robustpool.training.r2bert import compute_r2bert_loss


def train_scorer(
    model: Classifier,
    train: pd.DataFrame,
    validation: pd.DataFrame,
    train_settings: Train,
    first_tau: float,
    *,
    seed: int,
    fold: int,
    checkpoint: Checkpoint,
    output_path: Path,
) -> dict[str, Any]:
    """Train `model` with the R2BERT loss, and write the best epoch's weights to `output_path`.

    The best epoch so far is saved next to `output_path`, so that an interrupted job can resume.

    Args:
        model: A model with one output. It is trained in place.
        train: The prompt's training rows, with the columns `input_ids` and `label`.
        validation: Its validation rows, with the same columns.
        train_settings: The epochs, batch size, learning rate and weight decay.
        first_tau: The weight of the regression loss in the first epoch.
        seed: The run's seed.
        fold: The index of the cross-validation fold.
        checkpoint: Saves and restores the training state.
        output_path: The safetensors file to write. If this job already wrote it, training is
            skipped.

    Returns:
        The best "epoch", its "validation_qwk", and the training time as "seconds".
    """
    if finished_summary := _read_summary(output_path, checkpoint):
        return finished_summary
    scale, interim_path = ScoreScale.from_training_rows(train), output_path.with_suffix(".so_far")
    targets = torch.tensor(
        scale.normalise_scores(train["label"].astype(float)), dtype=torch.float32
    )
    best_summary = _read_summary(interim_path, checkpoint)

    def save_best_weights(path: Path) -> None:
        with write_atomically(path) as temporary_path:
            model.save_weights(
                temporary_path, {"stamp": checkpoint.job_hash, "facts": json.dumps(best_summary)}
            )

    def save_if_best(epoch: int) -> None:
        predicted = predict_scores(model, validation["input_ids"], scale)
        kappa = np.nan_to_num(
            compute_quadratic_weighted_kappa(validation["label"].astype(float), predicted)
        )
        # Ties go to the later epoch, because early epochs tie by predicting the mean for all texts.
        if not best_summary or (kappa, epoch) > (
            best_summary["validation_qwk"],
            best_summary["epoch"],
        ):
            best_summary.update(validation_qwk=float(kappa), epoch=epoch)
            save_best_weights(interim_path)

    mean_target = float(targets.mean())
    fit_model(
        model,
        BatchObjective(
            partial(compute_r2bert_loss, epochs=train_settings.epochs, first_tau=first_tau)
        ),
        train["input_ids"].tolist(),
        targets,
        train_settings,
        seed=seed,
        fold=fold,
        checkpoint=checkpoint,
        initial_bias=math.log(mean_target / (1 - mean_target)),
        after_epoch=save_if_best,
    )
    model.load_weights(interim_path)
    best_summary["seconds"] = checkpoint.elapsed_seconds
    save_best_weights(output_path)
    interim_path.unlink()
    return best_summary


def _read_summary(path: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the summary stored in `path`, or {} if the file is missing or from another job."""
    if not path.exists():
        return {}
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    return dict(json.loads(metadata["facts"])) if metadata["stamp"] == checkpoint.job_hash else {}
