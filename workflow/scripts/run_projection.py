import pandas as pd

from robustpool.analysis.projection import compute_projection_rows
from robustpool.attacks.search_runner import AttackContext, sample_rows
from robustpool.attacks.victim import Victim
from robustpool.model.geometry import estimate_training_subspaces
from robustpool.runtime.task import running
from robustpool.text.retokenizer import Retokenizer
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.runs import add_texts, each_fold, open_run

with running("projection") as task:
    settings = task.settings
    rows, model = open_run(task)
    add_texts(task, rows)
    reader = Retokenizer(TextTokenizer(task.input("encoder"), settings["max_length"]))
    table = []
    for fold in each_fold(task, rows, model):
        train = rows.select_rows(fold, "train")
        test = sample_rows(
            rows.select_rows(fold, "test"),
            settings["projection_texts"],
            "random",
            settings["sample_seed"],
        )
        trial, pgd = test["input_ids"].head(8).tolist(), settings["pgd"]
        victim = Victim(
            model, reader, None, score_type="margin", draws=pgd.draws, sample_inputs=trial
        )
        setup = AttackContext(pgd, victim, model.device, {}, train, False, task.seed)
        found = {
            attack: pd.read_parquet(path, filters=[("fold", "==", fold)])
            for attack, path in task.inputs("found", by="attack").items()
        }
        subspaces = estimate_training_subspaces(
            model, train["input_ids"], settings, task.seed, fold
        )
        own = compute_projection_rows(model, subspaces, settings["tokens"], setup, test, found)
        table += [{"fold": fold, **row} for row in own]
    pd.DataFrame(table).to_parquet(task.outputs["projections"])
    task.facts |= model.device.get_record_fields()
