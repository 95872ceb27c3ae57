import pandas as pd
import torch

from robustpool.analysis.decisions import predict_fold
from robustpool.attacks.saved_texts import (
    load_clean_and_injected_inputs,
    read_adversarial_texts,
    read_search_predictions,
)
from robustpool.model.prediction import measure_inference
from robustpool.model.threshold import Threshold
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed
from robustpool.training.runs import each_fold, open_run, tokenizer_of

with running("evaluate") as task:
    rows, model = open_run(task)
    threshold = Threshold.from_file(path) if (path := task.optional_input("threshold")) else None
    tokenizer = tokenizer_of(task, model)
    attacks, own = task.settings["attacks"], str(task.job.model)
    found = task.inputs("found", by="model attack")
    tables: list[pd.DataFrame] = []
    task.facts["folds"] = []
    for fold in each_fold(task, rows, model):
        saved = read_adversarial_texts(
            attacks, own, found, task.optional_input("fixed"), fold, tokenizer
        )
        messages = pd.concat(
            [load_clean_and_injected_inputs(task, rows, model, fold), *saved], ignore_index=True
        )
        torch.manual_seed(derive_seed("evaluate", task.seed, fold))
        tables += predict_fold(model, rows, messages, task.settings, threshold)
        timed = measure_inference(model, rows.select_rows(fold, "test")["input_ids"])
        task.facts["folds"].append({"fold": fold, **timed})
    tables += read_search_predictions(attacks, own, found)
    pd.concat(tables).to_parquet(task.outputs["predictions"], index=False)
    task.facts |= model.device.get_record_fields()
