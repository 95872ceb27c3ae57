"""Fine-tuned Hugging Face classifiers, evaluated without further training."""

import shutil

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from helpers.attacks import save_classifier
from helpers.synthetic_data import ARCHITECTURES, generate_messages, save_encoder
from robustpool.attacks.injection import INJECTED, InjectionTarget
from robustpool.errors import UserError
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.hf_classifier import HfClassifier, fetch_classifier
from robustpool.settings.config import validate_config
from robustpool.settings.magic_words import Injection
from robustpool.text.insertion import insert_words
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer, write_truncation

TEXTS = ["", "free\ncash now", *(text for text, _ in generate_messages(8, max_words=70))]


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "albert", "deberta-v2"])
def test_logits_match_transformers_in_label_order(architecture, tmp_path):
    source_directory, fetched_directory = tmp_path / "source", tmp_path / "fetched"
    save_encoder(architecture, tmp_path / "encoder")
    save_classifier(tmp_path / "encoder", source_directory, steps=1)
    fetch_classifier(source_directory, None, 64, fetched_directory)
    device = Device(torch.device("cpu"), False, 100, 300)
    model = HfClassifier(Encoder(fetched_directory), fetched_directory, device)
    model.match_classes(["ham", "spam"], None, None)

    reference = AutoModelForSequenceClassification.from_pretrained(source_directory).eval()
    tokenizer = AutoTokenizer.from_pretrained(source_directory)
    options = {"max_length": 64, "truncation": True, "return_tensors": "pt"}
    encodings = (tokenizer(*text.split("\n"), **options) for text in TEXTS)
    expected = torch.cat([reference(**encoding).logits for encoding in encodings]).flip(1)
    logits = model.compute_logits(
        TextTokenizer(fetched_directory, 64).tokenize_texts(TEXTS)["input_ids"].tolist()
    )
    torch.testing.assert_close(logits, expected, atol=2e-5, rtol=1e-4)


def test_encoder_without_trained_head_is_rejected(get_encoder_directory, tmp_path):
    with pytest.raises(UserError, match="not trained with the head"):
        fetch_classifier(get_encoder_directory(), None, 64, tmp_path)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("max_length", "expected_length"), [(None, 20), (64, 20), (12, 12)])
def test_truncation_follows_saved_tokenizer_config(
    get_encoder_directory, tmp_path, architecture, side, max_length, expected_length
):
    source_directory, fetched_directory = tmp_path / "source", tmp_path / "fetched"
    save_classifier(get_encoder_directory(architecture), source_directory, steps=0)
    reference = AutoTokenizer.from_pretrained(
        source_directory, truncation_side=side, model_max_length=20
    )
    reference.save_pretrained(source_directory)
    fetch_classifier(source_directory, None, max_length, fetched_directory)

    tokenizer = TextTokenizer(fetched_directory, max_length)
    long_text = " ".join(TEXTS[2:])
    texts = [*TEXTS, long_text, f"{long_text}\nfree", f"free\n{long_text}"]
    for text, ids in zip(texts, tokenizer.tokenize_texts(texts)["input_ids"], strict=True):
        encoding = reference(*text.split("\n"), truncation=True, max_length=expected_length)
        expected = encoding["input_ids"]
        assert ids.tolist() == expected
        assert Retokenizer(tokenizer).encode_input(text, by_chunk=True).tolist() == expected


def test_max_length_defaults_to_none_without_training():
    study = {"name": "s", "data": "sst2", "train": "none"}
    assert validate_config({"studies": [study]}).studies[0].max_length is None


@pytest.mark.parametrize("position", ["start", "end", "scattered"])
def test_attacks_edit_tokens_kept_by_left_truncation(get_encoder_directory, tmp_path, position):
    shutil.copytree(get_encoder_directory(), tmp_path, dirs_exist_ok=True)
    write_truncation(tmp_path, 16, "left")
    tokenizer, text = TextTokenizer(tmp_path, None), "cash " * 40 + "prize " * 5 + "offer"
    spans = Retokenizer(tokenizer).locate_tokens(Retokenizer(tokenizer).trim_text(text))[1:-1]
    assert [text[start:end] for start, end in spans] == text.split()[-14:]

    words = ["lunch", "agenda"]
    attacked = InjectionTarget(text, tokenizer).inject_words(
        words, 2, Injection(position=position), seed=0
    )
    (expected,) = tokenizer.tokenize_texts([insert_words(text, attacked.offsets, words)])[
        "input_ids"
    ]
    assert attacked.input_ids.tolist() == expected.tolist()
    injected_ids = attacked.input_ids[attacked.origin == INJECTED]
    assert (list(map(tokenizer.decode_token, injected_ids)), attacked.words_seen) == (words, 2)

    truncated_injection = Injection(position="start", keep_visible=False)
    assert (
        InjectionTarget(text, tokenizer)
        .inject_words(words, 2, truncated_injection, seed=0)
        .words_seen
        == 0
    )
