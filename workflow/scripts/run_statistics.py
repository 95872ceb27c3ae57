import pandas as pd

from robustpool.analysis.gains import build_gain_table
from robustpool.analysis.guarantees import build_guarantee_tables
from robustpool.analysis.outcomes import Outcomes
from robustpool.analysis.searches import build_search_tables
from robustpool.analysis.statistics import Statistics
from robustpool.analysis.table_files import write_tables
from robustpool.data.fold_rows import read_without_text
from robustpool.runtime.task import running

with running("statistics") as task:
    settings, attacks = task.settings, task.settings["attacks"]
    linear = task.inputs("reference_predictions", by="seed")
    named = (pd.read_parquet(path, columns=["model"])["model"].unique() for path in linear.values())
    references = list(next(named, []))
    models = [model.name for model in settings["models"]]
    outcomes = Outcomes(
        read_without_text(task.input("examples")),
        task.inputs("predictions", by="model seed")
        | {(name, seed): path for name in references for seed, path in linear.items()},
        task.optional_input("fixed"),
        task.inputs("transfers", by="model seed"),
        models,
    )
    truth = outcomes.create_metrics(
        settings["positive"], count_misclassified=settings["attack_success"] == "all"
    )
    statistics = Statistics(outcomes, truth, attacks)
    tables = statistics.build_tables(models, settings["sweep_points"])
    tables["reference"] = statistics.build_reference_summary(references)
    tables["gains"] = build_gain_table(statistics, settings["standards"])
    found = task.inputs("found", by="model attack seed")
    texts = pd.read_parquet(task.input("examples"), columns=["id", "text"])
    words = texts.set_index("id")["text"].str.count(" ") + 1
    tables |= build_guarantee_tables(
        statistics, [*models, *references], settings["sweep_points"], words
    )
    write_tables(tables | build_search_tables(statistics, models, found, texts), task.outputs)
