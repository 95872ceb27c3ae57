import pandas as pd

from robustpool.analysis.probes import probe_fold
from robustpool.runtime.task import running
from robustpool.training.runs import each_fold, open_run

with running("probe") as task:
    settings = task.settings
    rows, model = open_run(task)
    tables = []
    for fold in each_fold(task, rows, model):
        wanted = [("fold", "==", fold), ("injection", "in", settings["injections"])]
        probes = probe_fold(
            model,
            rows.select_rows(fold, "test"),
            pd.read_parquet(task.input("attacked"), filters=wanted),
            positive=rows.resolve_class_name(settings["positive"]),
            k=settings["k"],
            dimension_count=settings["diagnostic_dimensions"],
        )
        tables.append(pd.DataFrame(probes).assign(fold=fold))
    pd.concat(tables).to_parquet(task.outputs["probes"], index=False)
    task.facts |= model.device.get_record_fields()
