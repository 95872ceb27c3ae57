"""Predictions of one run: plain, certified, and at a target false positive rate."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import torch

from robustpool.data.fold_rows import FoldRows
from robustpool.model.classifier import Classifier
from robustpool.model.prediction import (
    decide_labels,
    predict_and_certify,
    predict_logits,
    predict_mean_logits,
)
from robustpool.model.threshold import Threshold
from robustpool.settings.attack_base import NO_ATTACK, THRESHOLD_PREDICTION_KEY
from robustpool.settings.defenses import get_bound_key


def predict_fold(
    model: Classifier,
    rows: FoldRows,
    messages: pd.DataFrame,
    settings: Mapping[str, Any],
    calibrated_threshold: Threshold | None,
) -> Iterator[pd.DataFrame]:
    """Predict one fold's `messages`.

    Args:
        model: The fold's trained classifier.
        rows: The examples and their fold assignments.
        messages: The clean and attacked messages, with `injection`, `fold`, `id` and `input_ids`.
        settings: The job's settings; `positive` and `rate` are used.
        calibrated_threshold: The exported model's decision threshold, or None for argmax.

    Yields:
        Prediction tables: one for all `messages`; one per certified threat, in which `prediction`
        is missing for a message without a certificate; and, given a positive class and validation
        rows, one for the clean messages at the false positive rate `rate`.
    """
    keys = messages[["injection", "fold", "id"]]
    is_clean = torch.tensor((keys["injection"] == NO_ATTACK).to_numpy())
    # A prediction and its certificates must come from the same forward pass and random draws.
    needs_certificate = is_clean & bool(model.threats)
    other_messages = messages[~needs_certificate.numpy()]
    logits = torch.empty(len(keys), model.output_count)
    certificates = predict_and_certify(
        model, messages["input_ids"][needs_certificate.numpy()], calibrated_threshold
    )
    logits[needs_certificate] = certificates.pop("clean")
    draws = (
        other_messages["draws"].fillna(1)
        if "draws" in other_messages and len(other_messages)
        else None
    )
    logits[~needs_certificate] = predict_mean_logits(model, other_messages["input_ids"], draws)
    predictions = keys.assign(prediction=decide_labels(logits, rows.labels, calibrated_threshold))
    yield predictions
    clean = predictions[is_clean.numpy()]
    for threat, is_certified in certificates.items():
        certified_predictions = clean["prediction"].where(is_certified.numpy())
        yield clean.assign(injection=get_bound_key(threat), prediction=certified_predictions)
    fold = int(keys["fold"].iloc[0])
    if settings["positive"] is not None and len(rows.select_rows(fold, "validation")):
        positive = rows.resolve_class_name(settings["positive"])
        threshold = fit_validation_threshold(model, rows, fold, positive, settings["rate"])
        predictions_at_rate = decide_labels(logits[is_clean], rows.labels, threshold)
        yield clean.assign(injection=THRESHOLD_PREDICTION_KEY, prediction=predictions_at_rate)


def fit_validation_threshold(
    model: Classifier, rows: FoldRows, fold: int, positive: str, rate: float | None
) -> Threshold:
    """Fit a threshold for the false positive `rate` on the fold's negative validation rows."""
    validation = rows.select_rows(fold, "validation")
    logits = predict_logits(model, validation.loc[validation["label"] != positive, "input_ids"])
    return Threshold.fit(logits, rows.labels.index(positive), rate)
