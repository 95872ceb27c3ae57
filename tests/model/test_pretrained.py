"""Fetching encoders in their published formats, and rejecting unusable ones."""

import io
import json
import os
import shutil
import subprocess
import sys

import pytest
import sentencepiece
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoTokenizer

from helpers.models import build_classifier
from helpers.synthetic_data import generate_messages
from robustpool.errors import UserError
from robustpool.model.pretrained import fetch_encoder, load_saved_model
from robustpool.text.tokenizer import TextTokenizer

COMMIT = "a" * 40
FETCH_SCRIPT = """
import pathlib, sys
from robustpool.model.pretrained import fetch_encoder
fetch_encoder("owner/model", None, 32, pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def source_directory(get_encoder_directory, tmp_path):
    return shutil.copytree(get_encoder_directory(), tmp_path / "source")


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_deberta_v3_loads_from_its_sentencepiece_model(tmp_path):
    source_directory, stream = tmp_path / "source", io.BytesIO()
    special_tokens = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for text, _ in generate_messages(200)),
        model_writer=stream,
        vocab_size=45,
        minloglevel=2,
        **{f"{role}_piece": piece for role, piece in special_tokens.items()},
        **{f"{role}_id": index for index, role in enumerate(special_tokens)},
    )
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model("deberta-v2", vocab_size=50, intermediate_size=8, **sizes)
    AutoModel.from_config(config).save_pretrained(source_directory)
    (source_directory / "spm.model").write_bytes(stream.getvalue())
    (source_directory / "tokenizer_config.json").write_text(
        '{"do_lower_case": false, "vocab_type": "spm"}'
    )

    fetch_encoder(source_directory, None, 32, tmp_path / "fetched")
    (ids,) = TextTokenizer(tmp_path / "fetched", 32).tokenize_texts(["free lunch today"])[
        "input_ids"
    ]
    processor = sentencepiece.SentencePieceProcessor(model_proto=stream.getvalue())
    assert ids.tolist() == [1, *processor.encode("free lunch today"), 2]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_error_names_damaged_file(source_directory, tmp_path, name):
    (source_directory / name).write_bytes((source_directory / name).read_bytes()[:200])
    with pytest.raises(UserError, match=f"{source_directory / name} is damaged") as error:
        fetch_encoder(source_directory, None, 32, tmp_path / "fetched")
    assert "network" not in str(error.value)


def test_error_names_damaged_hub_cache_blob(source_directory, tmp_path):
    repository = tmp_path / "cache/models--owner--model"
    shutil.copytree(source_directory, repository / "blobs")
    snapshot = repository / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    for blob in (repository / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(blob)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    os.truncate(repository / "blobs/model.safetensors", 5000)

    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", FETCH_SCRIPT, tmp_path / "fetched"]
    stderr = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert f"Delete {repository / 'blobs/model.safetensors'} to" in stderr.splitlines()[-1]


def test_tokenizer_larger_than_the_embeddings_is_rejected(source_directory, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(source_directory)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<never in a text>"]})
    tokenizer.save_pretrained(source_directory)
    fetch_encoder(source_directory, None, 32, tmp_path / "fetched")
    tokenizer.add_tokens(["bitcoin"])
    tokenizer.save_pretrained(source_directory)
    with pytest.raises(UserError, match="embedding matrix has only"):
        fetch_encoder(source_directory, None, 32, tmp_path / "fetched")


def test_quantization_config_is_rejected(source_directory, tmp_path):
    update_config(source_directory, quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(UserError, match="has a quantization_config"):
        fetch_encoder(source_directory, None, 32, tmp_path / "fetched")
    with pytest.raises(UserError, match="has a quantization_config"):
        load_saved_model(source_directory)


def test_bin_model_is_loaded_with_the_conversion_service_disabled(
    source_directory, tmp_path, monkeypatch
):
    torch.save(
        load_file(source_directory / "model.safetensors"), source_directory / "pytorch_model.bin"
    )
    (source_directory / "model.safetensors").unlink()
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    recorded_values, from_pretrained = [], AutoModel.from_pretrained

    def record_and_load(*arguments, **options):
        recorded_values.append(os.environ.get("DISABLE_SAFETENSORS_CONVERSION"))
        return from_pretrained(*arguments, **options)

    monkeypatch.setattr(AutoModel, "from_pretrained", record_and_load)
    fetch_encoder(source_directory, None, 32, tmp_path / "fetched")
    assert recorded_values == ["1"]
    assert (tmp_path / "fetched/model.safetensors").exists()


@pytest.mark.parametrize(("architecture", "limit"), [("bert", 66), ("roberta", 64)])
def test_max_length_is_validated_against_position_limit(
    get_encoder_directory, tmp_path, architecture, limit
):
    encoder_directory = get_encoder_directory(architecture)
    with pytest.raises(UserError, match=f"at most {limit} tokens"):
        fetch_encoder(encoder_directory, None, limit + 1, tmp_path)
    assert fetch_encoder(encoder_directory, None, limit, tmp_path).startswith("sha256:")
    inputs = TextTokenizer(tmp_path, limit).tokenize_texts(["free " * 99])["input_ids"].tolist()
    assert build_classifier(tmp_path).compute_logits(inputs).isfinite().all()


def test_error_names_directory_without_model(tmp_path):
    with pytest.raises(UserError, match=f"cannot load the encoder '{tmp_path}'"):
        fetch_encoder(tmp_path, None, 32, tmp_path / "out")
