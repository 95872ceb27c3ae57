import pandas as pd

from robustpool.model.geometry import estimate_training_subspaces
from robustpool.runtime.task import running
from robustpool.training.runs import each_fold, open_run

with running("intrinsic_dimension") as task:
    rows, model = open_run(task)
    table = []
    for fold in each_fold(task, rows, model):
        train = rows.select_rows(fold, "train")["input_ids"]
        subspaces = estimate_training_subspaces(model, train, task.settings, task.seed, fold)
        table += [(fold, layer, each.dimension) for layer, each in enumerate(subspaces)]
    columns = ["fold", "layer", "dimension"]
    pd.DataFrame(table, columns=columns).to_parquet(task.outputs["dimensions"])
    task.facts |= model.device.get_record_fields()
