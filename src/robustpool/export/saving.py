"""Functions that write a trained model to a self-contained export directory."""

import secrets
import shutil
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING

from robustpool import __version__
from robustpool.data.benchmarks import GLUE_COLUMNS
from robustpool.export.manifest import (
    EXTRA_STATE_FILENAME,
    HEAD_FILENAME,
    MANIFEST_FILENAME,
    DecisionThreshold,
    Manifest,
    Preprocessing,
    PromptScale,
    SegmentationSettings,
)
from robustpool.files import compute_sha256
from robustpool.model.classifier import Classifier
from robustpool.model.monotone import MonotoneClassifier
from robustpool.model.pretrained import suppress_transformers_logging
from robustpool.model.random_inference import RandomClassifier
from robustpool.model.threshold import Threshold


def build_manifest(
    settings: Mapping[str, Any],
    labels: list[str],
    threshold: Threshold | None,
    prompts: Sequence[PromptScale] = (),
) -> Manifest:
    """Build the manifest, without inference settings and checksums.

    Args:
        settings: The settings of the export job.
        labels: Class names; empty for a scoring model.
        threshold: The calibrated threshold, if the study has a positive class.
        prompts: The prompts of a scoring model.
    """
    preprocessing = {name: settings[name] for name in ("max_length", "ascii_only", "strip_html")}
    preprocessing["long_text"] = settings["long_text"] if threshold else "truncate"
    columns = {name: getattr(settings["data"], name, []) for name in ("text", "pair")}
    if (
        isinstance(settings["data"], str)
        and len(glue_columns := GLUE_COLUMNS.get(settings["data"], [])) > 1
    ):
        columns = {"text": glue_columns[:1], "pair": glue_columns[1:]}
    prompt = "essay_set" if settings["data"] == "asap_aes" else None
    prompt, decision = getattr(settings["data"], "prompt", prompt), None
    if settings["data"] == "asap_aes":
        columns["text"] = ["essay"]
    if threshold:
        decision = DecisionThreshold(
            positive=labels[threshold.positive],
            log_odds=threshold.log_odds,
            probability=threshold.probability,
            target_false_positive_rate=threshold.target_rate,
            validation_negatives=threshold.negatives,
            validation_flagged=threshold.flagged,
        )
    return Manifest(
        robustpool=__version__,
        labels=labels,
        prompts=list(prompts),
        pooling=settings["pooling"],
        preprocessing=Preprocessing(**preprocessing, **columns, prompt=prompt),
        threshold=decision,
    )


def build_inference_fields(model: Classifier) -> dict[str, Any]:
    """Return the manifest fields of a defence that changes how `model` predicts."""
    if isinstance(model, MonotoneClassifier):
        return {"segmenting": SegmentationSettings(**dict(model.settings), bias=float(model.bias))}
    if isinstance(model, RandomClassifier):
        # The synonym table is stored with the weights.
        defense = model.settings.model_dump(mode="json", exclude={"synonyms"})
        return {"defense": defense, "seed": secrets.token_hex(16)}
    return {}


def save_weights(model: Classifier, output_directory: Path) -> None:
    """Save the weights. The encoder uses transformers' format, which stays backward compatible."""
    encoder = model.encoder.model
    with suppress_transformers_logging():
        state = encoder.state_dict() | _make_unloadable_head(encoder.config)
        encoder.save_pretrained(output_directory, state_dict=state)
    # `pipeline` would fall back to the class in `architectures`, which has no head.
    encoder.config.architectures = None
    encoder.config.save_pretrained(output_directory)
    save_file(model.head.state_dict(), output_directory / HEAD_FILENAME)
    if extra_state := model.get_additional_state():
        save_file(extra_state, output_directory / EXTRA_STATE_FILENAME)


def _make_unloadable_head(config: Any) -> dict[str, torch.Tensor]:
    """Return empty tensors under the keys of transformers' classification head.

    Without them, `AutoModelForSequenceClassification` would initialise that head at random. With
    them it raises an error, and `AutoModel` still loads.
    """
    if type(config) not in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return {}
    hf_class: Any = MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
    with torch.device("meta"):
        hf_classifier = hf_class(deepcopy(config))
    prefix = f"{hf_classifier.base_model_prefix}."
    return {
        name: torch.empty(0) for name in hf_classifier.state_dict() if not name.startswith(prefix)
    }


def finalize_export(manifest: Manifest, encoder_directory: Path, output_directory: Path) -> None:
    """Copy the tokenizer, and write `manifest` with the checksums of all files."""
    shutil.copyfile(encoder_directory / "tokenizer.json", output_directory / "tokenizer.json")
    files = sorted(
        path
        for path in output_directory.rglob("*")
        if path.is_file() and path.name != MANIFEST_FILENAME
    )
    manifest.checksums = {
        path.relative_to(output_directory).as_posix(): compute_sha256(path) for path in files
    }
    (output_directory / MANIFEST_FILENAME).write_text(
        manifest.model_dump_json(indent=1) + "\n", encoding="utf-8"
    )
    # safetensors creates owner-only files, but a server usually runs as another user.
    for weights_path in output_directory.rglob("*.safetensors"):
        shutil.copymode(output_directory / MANIFEST_FILENAME, weights_path)
