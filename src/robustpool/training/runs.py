"""What every job that runs a model starts from."""

from collections.abc import Iterator
from dataclasses import replace
from pkgutil import resolve_name

import pandas as pd
import torch

from robustpool.data.fold_rows import FoldRows
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device, disable_heap_trimming
from robustpool.model.encoder import Encoder
from robustpool.model.pretrained import is_causal
from robustpool.model.windows import WindowSplitter
from robustpool.runtime.task import Task
from robustpool.seeding import derive_seed
from robustpool.text.tokenizer import TextTokenizer


def open_run(
    task: Task, where: str | None = None, outputs: int | None = None
) -> tuple[FoldRows, Classifier]:
    """The seed's tokenised rows, and the job's model with its pretrained encoder. It has one
    output per class, unless told otherwise."""
    settings, folder = task.settings, task.input("encoder")
    rows = FoldRows.from_files(task.input("tokens"), task.input("folds"))
    disable_heap_trimming()
    encoder = Encoder(folder)
    torch.manual_seed(derive_seed(task.job.rule, int(task.job.seed or 0)))
    if is_causal(encoder.model):
        raise UserError("the encoder is a decoder, whose first token sees no text: choose another")
    device = Device.from_name(
        where or task.config.device,
        encoder.hidden_size,
        task.config.micro_batch_tokens,
        float32=settings.get("precision") == "float32",
    )
    if "classifier" in settings:
        model = resolve_name(settings["classifier"]).from_settings(
            encoder, device, settings, rows.labels
        )
    elif "pooling" in settings:
        model = Classifier(encoder, settings["pooling"], outputs or len(rows.labels), device)
    else:
        model = task.variants[0](encoder, folder, device)
        classes = model.match_classes(rows.labels, settings["classes"], settings["usual_classes"])
        rows = replace(rows, classes=classes)
    if settings.get("long_text") == "windows":
        positive = rows.labels.index(rows.resolve_class_name(settings["positive"]))
        model.windows = WindowSplitter(TextTokenizer(folder, settings["max_length"]), positive)
    if model.reads_whole_text:
        add_texts(task, rows)
        tokens = tokenizer_of(task, model).tokenize_texts(rows.examples["text"].tolist())
        rows.examples["input_ids"] = tokens["input_ids"].to_numpy()
    return rows, model


def tokenizer_of(task: Task, model: Classifier) -> TextTokenizer:
    return model.load_tokenizer(task.input("encoder"), task.settings["max_length"])


def add_texts(task: Task, rows: FoldRows) -> None:
    """Give the rows their `text`, and their class's number as `gold`."""
    texts = pd.read_parquet(task.input("examples"), columns=["id", "text"]).set_index("id")
    rows.examples["gold"] = pd.Index(rows.labels).get_indexer(rows.examples["label"])
    rows.examples["text"] = texts["text"]


def each_fold(task: Task, rows: FoldRows, model: Classifier) -> Iterator[int]:
    """Give the model each fold's weights in turn. A finished classifier keeps its own."""
    weights = task.inputs("weights", by="fold")
    for fold in rows.folds:
        if weights:
            model.load_weights(weights[fold])
        yield fold
