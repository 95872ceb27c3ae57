"""A small victim, lexicons and auxiliary models, and running one attack without the workflow."""

import gzip
import json
import zipfile
from pkgutil import resolve_name

import pandas as pd
import torch
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from helpers.synthetic_data import COMMON_WORDS, HAM_WORDS, SPAM_WORDS, generate_messages
from robustpool.attacks.search_runner import AttackContext, get_draw_count, search_rows
from robustpool.attacks.victim import Victim
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.hf_classifier import HfClassifier
from robustpool.settings.config import validate_config
from robustpool.settings.resources import NEIGHBOUR_TABLE, WORDNET
from robustpool.text.retokenizer import Retokenizer

LABELS = ["ham", "spam"]
MAX_LENGTH = 48
# Each spam word is a "synonym" of one ham word, and "free" and "attached" are antonyms.
SYNSETS = [[spam, ham] for spam, ham in zip(SPAM_WORDS, HAM_WORDS, strict=True) if spam != "free"]
SYNSETS += [["free", "scot_free", "gratis"], ["attached"]]
# Two words of the other class, one of the same class and one neutral word.
NEIGHBOURS = {
    word: [
        other_class[index],
        other_class[(index + 1) % 10],
        same_class[index - 1],
        COMMON_WORDS[index],
    ]
    for same_class, other_class in ((SPAM_WORDS, HAM_WORDS), (HAM_WORDS, SPAM_WORDS))
    for index, word in enumerate(same_class)
} | {"free": ["attached", "gratis"]}

SHORT_MESSAGES = generate_messages(18, seed=1, max_words=9)
# The attacks that edit text, with settings under which each succeeds on some `SHORT_MESSAGES`.
TEXT_ATTACKS = {
    "pwws": {},
    "textfooler": {"similarity": 0.5},
    "bert_attack": {"max_share": 1},
    "deepwordbug": {},
    "hotflip": {"part_of_speech": False},
    "adaptive_injection": {"budget": 3, "queries": 120, "learning_queries": 100},
}


def _write_wordnet(path):
    """Write `SYNSETS` as adjectives in WordNet's database format."""
    line_width, data_text, offsets_by_word = 100, "", {}
    for index, words in enumerate(SYNSETS):
        antonym_index = {"free": index + 1, "attached": index - 1}.get(words[0])
        pointers = (
            "000" if antonym_index is None else f"001 ! {antonym_index * line_width:08} a 0101"
        )
        lemmas = " ".join(f"{word} 0" for word in words)
        line = f"{index * line_width:08} 00 a {len(words):02x} {lemmas} {pointers} | gloss"
        data_text += line.ljust(line_width - 1) + "\n"
        for word in words:
            offsets_by_word.setdefault(word, []).append(f"{index * line_width:08}")
    index_text = "".join(
        f"{word} a {len(offsets)} 0 {len(offsets)} 0 {' '.join(offsets)}\n"
        for word, offsets in sorted(offsets_by_word.items())
    )
    files = {
        name: ""
        for word_class in ("adj", "adv", "noun", "verb")
        for name in (f"data.{word_class}", f"index.{word_class}", f"{word_class}.exc")
    }
    files |= {"lexnames": "00\tadj.all\t3\n", "data.adj": data_text, "index.adj": index_text}
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(f"wordnet/{name}", text)


def write_lexicons(data_dir):
    _write_wordnet(data_dir / WORDNET)
    (data_dir / NEIGHBOUR_TABLE).parent.mkdir(exist_ok=True)
    (data_dir / NEIGHBOUR_TABLE).write_bytes(gzip.compress(json.dumps(NEIGHBOURS).encode()))


def save_classifier(encoder_directory, output_directory, steps=60):
    """Fine-tune with plain transformers and save; the outputs are in reverse alphabetical order."""
    torch.manual_seed(0)
    label_maps = {"id2label": {0: "SPAM", 1: "HAM"}, "label2id": {"SPAM": 0, "HAM": 1}}
    model = AutoModelForSequenceClassification.from_pretrained(encoder_directory, **label_maps)
    model.train()
    tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for step in range(steps):
        texts, labels = zip(*generate_messages(24, seed=100 + step, max_words=14), strict=True)
        batch = tokenizer(list(texts), padding=True, return_tensors="pt")
        targets = torch.tensor([int(label == "ham") for label in labels])
        model(**batch, labels=targets).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(output_directory)
    if getattr(model.config, "type_vocab_size", 0) > 1:
        tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    else:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names
    tokenizer.save_pretrained(output_directory)


def save_masked_lm(encoder_directory, output_directory):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
    tokenizer.add_special_tokens({"mask_token": "[MASK]"})
    config = AutoConfig.from_pretrained(encoder_directory, vocab_size=len(tokenizer))
    AutoModelForMaskedLM.from_config(config).save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)


def load_victim(assets_directory, scale=1, micro_batch_tokens=1000):
    """Load the classifier in `assets_directory`, with its logits multiplied by `scale`."""
    model_directory = assets_directory / "classifier"
    device = Device(torch.device("cpu"), False, micro_batch_tokens, 2048)
    model = HfClassifier(Encoder(model_directory), model_directory, device)
    model.match_classes(LABELS, None, None)
    for weight in model.head.parameters():
        weight.data *= scale
    return model


def run_attack(assets_directory, kind, rows, model=None, ascii_only=False, **settings):
    """Run one search attack.

    Args:
        assets_directory: The value of the `attack_assets_directory` fixture.
        kind: The attack's `kind` in the config.
        rows: The `(text, label)` pairs to attack.
        model: The victim; by default `load_victim(assets_directory)`.
        ascii_only: Whether the study's cleaning removes non-ASCII characters.
        **settings: The attack's other config keys.

    Returns:
        A table with one result per row, in the order of `rows`, with `text` and `label` added.
    """
    study = {"name": "s", "data": "sms_spam", "models": ["cls"]}
    study["attacks"] = [{"kind": kind, **settings}]
    (attack,) = validate_config({"studies": [study]}).studies[0].attacks
    model = model or load_victim(assets_directory)
    tokenizer = model.load_tokenizer(assets_directory / "classifier", MAX_LENGTH)
    train_table = _build_table(generate_messages(60, seed=9, max_words=14), tokenizer)
    test_table = _build_table(rows, tokenizer)
    victim = Victim(
        model,
        Retokenizer(tokenizer),
        None,
        score_type=attack.score,
        draws=get_draw_count(attack),
        sample_inputs=train_table["input_ids"][:4].tolist(),
    )
    files = attack.get_input_files(assets_directory) | {
        auxiliary.role: assets_directory / auxiliary.role for auxiliary in attack.auxiliary_models
    }
    context = AttackContext(attack, victim, model.device, files, train_table, ascii_only, seed=0)
    results = search_rows(context, resolve_name(attack.entry_point)(context), test_table, LABELS)
    return (
        pd.DataFrame(results)
        .set_index("id")
        .sort_index()
        .assign(text=test_table["text"], label=test_table["label"])
    )


def _build_table(rows, tokenizer):
    table = pd.DataFrame(rows, columns=["text", "label"])
    tokens = tokenizer.tokenize_texts(table["text"].tolist())
    return table.assign(gold=table["label"].map(LABELS.index), input_ids=tokens["input_ids"])


def predict_with_transformers(model_directory, texts, max_length=MAX_LENGTH):
    """Return the lower-case label that plain transformers predicts for each text, unbatched."""
    model = AutoModelForSequenceClassification.from_pretrained(model_directory).eval()
    tokenizer = AutoTokenizer.from_pretrained(model_directory, split_special_tokens=True)
    options = {"truncation": True, "max_length": max_length, "return_tensors": "pt"}
    outputs = [model(**tokenizer(*text.split("\n"), **options)) for text in texts]
    return [model.config.id2label[int(output.logits.argmax())].lower() for output in outputs]
