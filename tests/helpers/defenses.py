"""Building and training small defended models without the workflow."""

from pathlib import Path
from pkgutil import resolve_name

import torch

from helpers.models import tokenize_texts
from helpers.synthetic_data import HAM_WORDS, SPAM_WORDS, generate_messages
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.settings.models import Model, Train
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.context import DatasetSplit, TrainingContext, train_standard

SPAM_TEXTS = ["cash prize for you", "claim your bonus now please", "urgent offer"]
SAME_CLASS_SYNONYMS = {
    word: [class_words[index - 1]]
    for class_words in (SPAM_WORDS, HAM_WORDS)
    for index, word in enumerate(class_words)
}
# Synonyms that form a chain, two pairs, and a word of several tokens ("gratis"). Along the chain,
# SAFER's perturbation sets of size 4 overlap partially.
SYNONYM_CHAIN = ["cash", "prize", "bonus", "credit", "offer", "report", "review", "agenda"]
CHAINED_SYNONYMS = {
    word: [SYNONYM_CHAIN[index + 1]] for index, word in enumerate(SYNONYM_CHAIN[:-1])
} | {"free": ["gratis"], "gratis": ["free"], "lunch": ["meeting"]}

# Settings with which each defence trains in seconds.
FAST_DEFENSES = {
    "ascc": {"kind": "ascc", "steps": 1},
    "dne": {"kind": "dne", "steps": 1, "samples": 4},
    "safer": {"kind": "safer", "samples": 5, "neighbours": 3},
    "tmd": {
        "kind": "tmd",
        "steps": 300,
        "width": 32,
        "latent": 4,
        "codes": 4,
        "learning_rate": 2e-3,
    },
    "rsmi": {"kind": "rsmi", "samples": 5, "masks": 1},
}


def build_split(encoder_directory, row_count, seed):
    """Return `row_count` tokenised synthetic messages with their targets (1 is spam)."""
    texts, labels = zip(*generate_messages(row_count, seed, max_words=9), strict=True)
    targets = torch.tensor([int(label == "spam") for label in labels])
    return DatasetSplit(tokenize_texts(encoder_directory, texts), targets)


def _validate_defense(defense):
    return Model.model_validate({"pooling": "cls", "defense": defense}).defense


def build_defended_model(encoder_directory, defense, pooling="cls", device="cpu"):
    """Build the untrained classifier for `defense`: a `defense` config value, or None."""
    torch.manual_seed(0)
    encoder = Encoder(encoder_directory)
    arguments = encoder, pooling, 2, Device(torch.device(device), False, 4096, 2048)
    if (settings := _validate_defense(defense)) and settings.classifier:
        return resolve_name(settings.classifier)(*arguments, settings, 64)
    return Classifier(*arguments)


def train_model(
    encoder_directory, defense, pooling="cls", device="cpu", synonyms=SAME_CLASS_SYNONYMS, epochs=4
):
    """Train a classifier on 160 synthetic messages; `defense=None` is standard training."""
    model = build_defended_model(encoder_directory, defense, pooling, device)
    settings = _validate_defense(defense)
    context = TrainingContext(
        {"train": Train(epochs=epochs, learning_rate=3e-3, batch_size=16), "defense": settings},
        build_split(encoder_directory, 160, seed=0),
        build_split(encoder_directory, 30, seed=1),
        0,
        0,
        Checkpoint(Path("unused"), "", float("inf")),
        TextTokenizer(encoder_directory, 64),
        synonyms=synonyms,
    )
    if settings and settings.refits:
        base_model = train_model(encoder_directory, None, pooling, device, epochs=epochs)
        model.load_state_dict(base_model.state_dict(), strict=False)
    run_training = resolve_name(settings.entry_point) if settings else train_standard
    run_training(model, context)
    return model
