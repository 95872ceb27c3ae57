"""Saving the weights and the manifest of an exported model."""

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from helpers.defenses import build_defended_model
from helpers.models import build_classifier
from helpers.synthetic_data import ARCHITECTURES
from robustpool.export.saving import build_inference_fields, build_manifest, save_weights


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "albert", "deberta-v2"])
def test_sequence_classification_loader_rejects_every_architecture(
    architecture, get_encoder_directory, tmp_path
):
    model = build_classifier(get_encoder_directory(architecture), "cls")
    save_weights(model, tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        AutoModelForSequenceClassification.from_pretrained(tmp_path)
    saved_weights = AutoModel.from_pretrained(tmp_path).state_dict()
    for name, weight in model.encoder.model.state_dict().items():
        assert torch.equal(saved_weights[name], weight)


@pytest.mark.parametrize(
    ("corpus", "expected_pair"), [("rte", ["sentence2"]), ("sst2", []), ("imdb", [])]
)
def test_manifest_records_pair_column_of_builtin_corpus(corpus, expected_pair):
    preprocessing = {"max_length": 9, "ascii_only": False, "strip_html": False}
    manifest = build_manifest({"data": corpus, "pooling": "cls", **preprocessing}, ["a", "b"], None)
    assert manifest.preprocessing.pair == expected_pair


def test_each_export_gets_distinct_seed(get_encoder_directory):
    model = build_defended_model(get_encoder_directory(), "rsmi")
    assert build_inference_fields(model)["seed"] != build_inference_fields(model)["seed"]
