from robustpool.analysis.costs import build_cost_table
from robustpool.analysis.mechanisms import build_mechanism_tables, concatenate_runs
from robustpool.analysis.table_files import write_tables
from robustpool.data.fold_rows import read_without_text
from robustpool.data.labels import resolve_class_name
from robustpool.runtime.task import running
from robustpool.text.tokenizer import TextTokenizer

with running("analyses") as task:
    settings = task.settings
    classes = sorted(set(read_without_text(task.input("examples"))["label"]))
    tables = build_mechanism_tables(
        task.inputs("probes", by="model seed"),
        task.inputs("predictions", by="model seed"),
        {attack.name: attack.key for attack in settings["magic_words"]},
        baseline=settings["models"][0].name,
        positive=settings["positive"] and resolve_class_name(settings["positive"], classes),
        decode_token=TextTokenizer(task.input("encoder"), settings["max_length"]).decode_token,
    )
    tables["intrinsic_dimension"] = concatenate_runs(
        task.inputs("dimensions", by="model seed"), ["layer", "dimension"]
    )
    tables["projection_error"] = concatenate_runs(
        task.inputs("projections", by="model seed"),
        ["examples", "layer", "error", "relative_error", "n"],
    )
    tables["costs"] = build_cost_table(task.lineage())
    write_tables(tables, task.outputs)
