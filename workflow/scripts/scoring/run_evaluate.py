import pandas as pd

from robustpool.attacks.saved_texts import load_clean_and_injected_inputs
from robustpool.data.scores import format_score, list_prompts
from robustpool.model.prediction import measure_inference
from robustpool.model.scorers import load_scorer, predict_scores
from robustpool.runtime.task import running
from robustpool.training.runs import open_run

with running("evaluate") as task:
    rows, model = open_run(task, outputs=1)
    tables, task.facts["folds"] = [], []
    for fold, weights in task.inputs("weights", by="fold").items():
        messages = load_clean_and_injected_inputs(task, rows, model, fold)
        prompt_of = messages["id"].map(rows.examples["prompt"])
        for number, prompt in enumerate(list_prompts(rows.examples)):
            scale, own = load_scorer(model, weights, number), messages[prompt_of == prompt]
            scores = predict_scores(model, own.pop("input_ids"), scale)
            tables.append(own.assign(prediction=list(map(format_score, scores))))
        timed = measure_inference(model, rows.select_rows(fold, "test")["input_ids"])
        task.facts["folds"].append({"fold": fold, **timed})
    pd.concat(tables).to_parquet(task.outputs["predictions"], index=False)
    task.facts |= model.device.get_record_fields()
