"""Logits, certificates and label names from a trained model."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import TokenIds
from robustpool.model.threshold import Threshold, decide_classes
from robustpool.model.windows import WindowBatch
from robustpool.progress import track_progress

TEXT_BATCH_SIZE = 2048
TIMING_SAMPLE_SIZE = 128


def predict_logits(model: Classifier, texts: pd.Series) -> Tensor:
    """Return logits for a column of token ids. Duplicates are scored once, so they agree."""
    return predict_in_batches(model, texts, lambda batch: {"clean": model.compute_logits(batch)})[
        "clean"
    ]


def predict_and_certify(
    model: Classifier, texts: pd.Series, threshold: Threshold | None
) -> dict[str, Tensor]:
    """Like `predict_logits`, but return the result of `Classifier.certify_texts`."""
    return predict_in_batches(model, texts, lambda batch: model.certify_texts(batch, threshold))


def predict_in_batches(
    model: Classifier, texts: pd.Series, predict: Callable[[list[TokenIds]], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """Apply `predict` to the distinct texts in batches, window by window if the model has windows.

    Args:
        model: Provides `windows` and `output_count`.
        texts: A column of token ids.
        predict: Maps a batch to a result in the format of `Classifier.certify_texts`.

    Returns:
        The result for each text, or for its window with the highest positive log-odds. A text with
        several windows is never certified, because an edit can shift all of them.
    """
    if model.windows is None:
        return _predict_unique_texts(model, texts, predict)
    texts = list(texts)
    batch = WindowBatch(model.windows, texts)
    outputs = _predict_unique_texts(model, batch.slice_values(texts), predict)
    selected, has_one_window = (
        batch.select_windows(outputs["clean"]),
        torch.from_numpy(batch.window_counts == 1),
    )
    return {
        name: values[selected] if name == "clean" else values[selected] & has_one_window
        for name, values in outputs.items()
    }


def _predict_unique_texts(
    model: Classifier, texts: pd.Series, predict: Callable[[list[TokenIds]], dict[str, Tensor]]
) -> dict[str, Tensor]:
    codes, unique_texts = pd.factorize(np.array([ids.tobytes() for ids in texts], dtype=object))
    inputs = [np.frombuffer(ids, dtype=np.int32) for ids in unique_texts]
    outputs = {"clean": [torch.empty(0, model.output_count)]}
    for start in track_progress(range(0, len(inputs), TEXT_BATCH_SIZE), "scoring"):
        for name, logits in predict(inputs[start : start + TEXT_BATCH_SIZE]).items():
            outputs.setdefault(name, []).append(logits)
            if not logits.isfinite().all():
                raise UserError("the model's scores are not finite: lower train.learning_rate")
    return {name: torch.cat(batches)[torch.from_numpy(codes)] for name, batches in outputs.items()}


def predict_mean_logits(
    model: Classifier, texts: pd.Series, draw_counts: pd.Series | None
) -> Tensor:
    """Return each text's logits averaged over `draw_counts` passes, or one pass if it is None."""
    total = predict_logits(model, texts)
    if draw_counts is None:
        return total
    for draw_index in range(1, int(draw_counts.max())):
        total[torch.tensor((draw_counts > draw_index).tolist())] += predict_logits(
            model, texts[draw_counts > draw_index]
        )
    return total / torch.tensor(draw_counts.tolist())[:, None]


def decide_labels(
    logits: Tensor, labels: Sequence[str], threshold: Threshold | None = None
) -> list[str]:
    """Return the predicted label name for each row of `logits`."""
    return [labels[index] for index in decide_classes(logits, threshold).tolist()]


def compute_logit_gap(logits: Tensor) -> float:
    """Return the median difference between the two largest logits of a row."""
    first, second = logits.topk(2).values.T
    return float((first - second).median())


def measure_inference(model: Classifier, texts: pd.Series) -> dict[str, float]:
    """Measure milliseconds per text and the logit gap on a sample of `texts`.

    This is a separate pass, so that the timing includes no adversarial texts.
    """
    sample = texts.sample(min(TIMING_SAMPLE_SIZE, len(texts)), random_state=0).tolist()
    start_time = time.perf_counter()
    logits = predict_logits(model, sample) if model.windows else model.compute_logits(sample)
    milliseconds = 1000 * (time.perf_counter() - start_time) / len(sample)
    gap = {"logit_gap": compute_logit_gap(logits)} if logits.shape[1] > 1 else {}
    return {"inference_ms": milliseconds, **gap}
