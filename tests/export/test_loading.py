"""`robustpool.load` on the exports that earlier releases stored, intact and corrupted."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import robustpool
from helpers.exports import FORMAT_1_EXPORT, STORED_DIRECTORY
from robustpool.errors import UserError


def test_loading_preserves_global_library_settings():
    def get_settings():
        logging = transformers.logging
        progress_bars = logging.is_progress_bar_enabled(), logging.set_tqdm_hook(None)
        return logging.get_verbosity(), progress_bars, torch.backends.cuda.cudnn_sdp_enabled()

    robustpool.load(FORMAT_1_EXPORT).predict(["free cash"])
    assert get_settings() == (transformers.logging.WARNING, (True, None), True)


def test_format_1_export_reproduces_stored_predictions():
    expected = json.loads((STORED_DIRECTORY / "export-1.json").read_text())
    model = robustpool.load(FORMAT_1_EXPORT, "cpu", long_text="truncate")
    labels, probabilities = model.classify(expected["texts"])
    assert labels == expected["labels"]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)


def test_format_2_exports_reproduce_stored_predictions():
    stored_predictions = json.loads((STORED_DIRECTORY / "export-2.json").read_text())
    model = robustpool.load(STORED_DIRECTORY / "export-2-monotone", "cpu")
    expected = stored_predictions["monotone"]
    assert (
        list(map(list, model.predict(expected["texts"], certificates=True)))
        == expected["certificates"]
    )
    np.testing.assert_allclose(
        model.predict_proba(expected["texts"]), expected["probabilities"], atol=1e-4
    )
    scorer = robustpool.load(STORED_DIRECTORY / "export-2-scorer", "cpu")
    expected = stored_predictions["scorer"]
    assert scorer.predict(expected["texts"], expected["prompts"]) == expected["scores"]


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        (
            "robustpool.json",
            lambda content: content.replace(b'version": 1', b'version": 9'),
            "newer robustpool",
        ),
        ("robustpool.json", lambda content: b"[]", "is damaged"),
        ("model.safetensors", lambda content: content[:5000], "is damaged"),
        ("tokenizer.json", lambda content: b"", "is damaged"),
        ("model.safetensors", None, "lacks model.safetensors"),
        ("robustpool.json", None, "is not an exported model"),
    ],
)
def test_corrupted_or_incomplete_export_is_rejected(tmp_path, file_name, corrupt, message):
    path = shutil.copytree(FORMAT_1_EXPORT, tmp_path / "copy") / file_name
    if corrupt:
        path.write_bytes(corrupt(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(UserError, match=message):
        robustpool.load(path.parent)


def test_predict_rejects_input_other_than_list_of_strings():
    model = robustpool.load(FORMAT_1_EXPORT)
    assert model.predict([]) == []
    for invalid_input in ("one text", [None], [("a", "b")]):
        with pytest.raises(TypeError):
            model.predict(invalid_input)


@pytest.mark.parametrize("kind", ["dne", "safer", "tmd", "rsmi"])
def test_format_3_randomized_exports_load_and_predict(kind):
    model = robustpool.load(STORED_DIRECTORY / f"export-3-{kind}")
    texts = ["cash prize winner claim bonus offer", "lunch agenda meeting report thanks project"]
    assert model.manifest.defense["kind"] == kind
    assert model.predict(texts) == ["spam", "ham"]


def test_stored_randomized_export_defaults_to_secret_seed():
    def predict_probabilities(**options):
        return robustpool.load(STORED_DIRECTORY / "export-3-rsmi", **options).predict_proba(
            ["cash"]
        )

    assert np.array_equal(predict_probabilities(), predict_probabilities())
    assert not np.array_equal(predict_probabilities(), predict_probabilities(seed=0))


def test_format_4_export_reproduces_stored_predictions():
    expected = json.loads((STORED_DIRECTORY / "export-4.json").read_text())
    model = robustpool.load(STORED_DIRECTORY / "export-4")
    labels, probabilities = model.classify(expected["texts"])
    assert labels == expected["labels"]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)
