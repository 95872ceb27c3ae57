import pandas as pd
import torch

from robustpool.attacks.saved_texts import read_transferred_texts
from robustpool.model.prediction import decide_labels, predict_mean_logits
from robustpool.model.threshold import Threshold
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed
from robustpool.training.runs import each_fold, open_run, tokenizer_of

with running("transfer") as task:
    rows, model = open_run(task)
    threshold = Threshold.from_file(path) if (path := task.optional_input("threshold")) else None
    tokenizer, search_files = tokenizer_of(task, model), task.inputs("found", by="model attack")
    tables = []
    for fold in each_fold(task, rows, model):
        texts = read_transferred_texts(
            task.settings["attacks"], str(task.job.model), search_files, fold, tokenizer
        )
        torch.manual_seed(derive_seed("transfer", task.seed, fold))
        logits = predict_mean_logits(model, texts.pop("input_ids"), texts.pop("draws"))
        tables.append(texts.assign(prediction=decide_labels(logits, rows.labels, threshold)))
    pd.concat(tables).to_parquet(task.outputs["transfers"], index=False)
    task.facts |= model.device.get_record_fields()
