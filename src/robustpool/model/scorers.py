"""Prediction and storage for scoring runs: one file holds each prompt's weights and scale."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from robustpool.data.scores import ScoreScale
from robustpool.model.classifier import Classifier
from robustpool.model.prediction import predict_logits


def predict_scores(model: Classifier, texts: pd.Series, scale: ScoreScale) -> NDArray[np.float64]:
    """Return the predicted score of each text, on the original `scale`."""
    return scale.denormalise_scores(predict_logits(model, texts)[:, 0].sigmoid().numpy())


def save_scorers(weight_paths: Sequence[Path], scales: Sequence[ScoreScale], path: Path) -> None:
    """Merge one weights file and one scale per prompt into the safetensors file `path`.

    The files are memory-mapped, so memory use does not grow with the number of prompts.
    """
    tensors = {
        f"{prompt_index}/{name}": tensor
        for prompt_index, weight_path in enumerate(weight_paths)
        for name, tensor in load_file(weight_path).items()
    }
    save_file(tensors, path, {"scales": json.dumps(list(map(asdict, scales)))})


def load_scorer(model: Classifier, path: Path, prompt_index: int) -> ScoreScale:
    """Load the weights of prompt `prompt_index` into `model`, and return its scale."""
    with safe_open(path, "pt") as file:
        names = (name for name in file.keys() if name.startswith(f"{prompt_index}/"))  # noqa: SIM118
        state = {name.partition("/")[2]: file.get_tensor(name) for name in names}
        # A weight that several layers share is stored once.
        model.load_state_dict(state, strict=False)
        return ScoreScale(**json.loads(file.metadata()["scales"])[prompt_index])
