import pyarrow as pa
import pyarrow.parquet as pq
import torch

from robustpool.attacks.search_checkpoint import open_search_checkpoint
from robustpool.attacks.search_runner import (
    SEARCH_RESULT_SCHEMA,
    AttackContext,
    get_draw_count,
    sample_rows,
    search_rows,
)
from robustpool.attacks.victim import Victim
from robustpool.model.threshold import Threshold
from robustpool.progress import track_progress
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed
from robustpool.text.retokenizer import Retokenizer
from robustpool.training.runs import add_texts, each_fold, open_run, tokenizer_of

with running("search") as task, open_search_checkpoint(task.side_file, task.stamp) as journal:
    settings, attack, recipe = task.settings, task.settings["attack"], task.variants[-1]
    rows, model = open_run(task)
    labels = rows.labels
    add_texts(task, rows)
    reader = Retokenizer(tokenizer_of(task, model))
    threshold = Threshold.from_file(path) if (path := task.optional_input("threshold")) else None
    helpers = task.inputs("helper", by="helper")
    files = task.sources | {helper.role: helpers[helper.name] for helper in attack.auxiliary_models}

    for fold in each_fold(task, rows, model):
        test = rows.select_rows(fold, "test")
        if settings["positive"] is not None:
            is_positive = test["label"] == rows.resolve_class_name(settings["positive"])
            test = test[~is_positive if attack.family == "framing" else is_positive]
        sample = sample_rows(test, attack.examples, attack.order, settings["sample_seed"])
        left = sample.drop(journal.get_finished_ids(fold))
        seed = derive_seed("search", task.seed, fold)
        torch.manual_seed(seed)
        trial = sample["input_ids"].head(8).tolist()
        victim = Victim(
            model,
            reader,
            threshold,
            score_type=attack.score,
            draws=get_draw_count(attack),
            sample_inputs=trial,
        )
        train = rows.select_rows(fold, "train")
        setup = AttackContext(
            attack, victim, model.device, files, train, settings["ascii_only"], seed
        )
        found = search_rows(setup, recipe(setup), left, labels)
        for row in track_progress(
            found, f"fold {fold}", initial=len(sample) - len(left), total=len(sample)
        ):
            journal.append_row({"fold": fold, **row})

    ordered = sorted(journal.rows, key=lambda row: (row["fold"], row["id"]))
    pq.write_table(pa.Table.from_pylist(ordered, SEARCH_RESULT_SCHEMA), task.outputs["found"])
    task.facts |= model.device.get_record_fields()
