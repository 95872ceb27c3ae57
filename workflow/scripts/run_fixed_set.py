import pandas as pd

from robustpool.data.benchmarks import read_adv_glue
from robustpool.data.cleaning import prepare_text
from robustpool.runtime.task import running

with running("fixed_set") as task:
    settings = task.settings
    cleaning = {name: settings[name] for name in ("ascii_only", "strip_html")}
    examples = read_adv_glue(task.sources["archive"], settings["data"], settings["classes"])
    # Negative ids, since these are no rows of the corpus.
    rows = [
        (-number, prepare_text(text, next(iter(pair), None), **cleaning), label)
        for number, ((text, *pair), label) in enumerate(examples, start=1)
    ]
    pd.DataFrame(rows, columns=["id", "text", "label"]).to_parquet(task.outputs["fixed"])
