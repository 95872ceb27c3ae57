import json

import torch

from robustpool.model.prediction import decide_labels, predict_logits
from robustpool.progress import log
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed
from robustpool.settings.defenses import Control, SynonymDefense
from robustpool.text.synonyms import Synonyms, read_synonyms
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.context import DatasetSplit, RawTrainingData, TrainingContext
from robustpool.training.runs import add_texts, open_run, tokenizer_of

with running("train") as task:
    rows, model = open_run(task)
    labels, defense = rows.labels, task.settings.get("defense")
    validation = rows.select_rows(task.fold, "validation")
    earlier = task.inputs("weights", by="model")
    controlled = earlier.pop(defense.of) if isinstance(defense, Control) else None
    for origin in earlier.values():
        model.load_weights(origin, strict=False)
    tokenizer, reading = tokenizer_of(task, model), None
    synonyms: Synonyms = {}
    if defense and defense.is_filter:
        add_texts(task, rows)
        positive = labels.index(rows.resolve_class_name(task.settings["positive"]))
        reading = RawTrainingData(rows.select_rows(task.fold, "train")["text"], positive)
    if isinstance(defense, SynonymDefense):
        synonyms = read_synonyms(task.sources, defense.word_cosine, tokenizer)
    checkpoint = Checkpoint(task.side_file, task.stamp, 60 * task.config.checkpoint_minutes)
    lesson = TrainingContext(
        task.settings,
        DatasetSplit.from_rows(rows.select_rows(task.fold, "train"), labels),
        DatasetSplit.from_rows(validation, labels),
        task.seed,
        task.fold,
        checkpoint,
        tokenizer,
        task.optional_input("dimensions"),
        controlled,
        reading,
        synonyms,
    )
    task.variants[-1](model, lesson)
    seconds = checkpoint.elapsed_seconds
    torch.manual_seed(derive_seed("validation", task.seed, task.fold))
    accuracy = (
        validation["label"] == decide_labels(predict_logits(model, validation["input_ids"]), labels)
    ).mean()
    log.info("validation accuracy %.4f", accuracy)
    model.save_weights(
        task.outputs["weights"],
        {"chosen": json.dumps(lesson.selected_hyperparameters)}
        if lesson.selected_hyperparameters
        else None,
    )
    task.facts |= model.device.get_record_fields() | {
        "labels": labels,
        "validation_accuracy": float(accuracy),
        "resumed_from_step": checkpoint.resumed_from_step,
        "training_seconds": seconds,
        **lesson.selected_hyperparameters,
        **lesson.record_fields,
    }
