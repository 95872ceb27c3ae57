import pandas as pd

from robustpool.analysis.audit import (
    build_audit_table,
    build_conflicts_table,
    build_showcase_table,
    build_words_table,
)
from robustpool.analysis.label_leakage import find_leaking_words
from robustpool.analysis.table_files import write_tables
from robustpool.runtime.task import Task, running


def all_seeds(task: Task, name: str, columns: list[str] | None = None) -> pd.DataFrame:
    files = task.inputs(name, by="seed")
    tables = [pd.read_parquet(path, columns=columns).assign(seed=s) for s, path in files.items()]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


with running("audit") as task:
    attacks = task.settings["attacks"]
    examples = pd.read_parquet(task.input("examples")).merge(
        pd.read_parquet(task.input("tokens"), columns=["id", "truncated", "unreadable"]), on="id"
    )
    folds = all_seeds(task, "folds")
    attacked = all_seeds(task, "attacked", ["injection", "fold", "id", "offsets", "words_seen"])
    words = build_words_table(all_seeds(task, "words"), attacks)
    sources = pd.read_parquet(task.input("origins"))
    giveaways, given_away = find_leaking_words(examples)
    tables = {
        "all_folds": folds,
        "audit": build_audit_table(examples, sources, given_away, folds, attacked, attacks),
        "giveaway_words": giveaways,
        "conflicts": build_conflicts_table(examples, sources),
        "magic_words": words,
        "showcase": build_showcase_table(examples, words, attacked, attacks),
    }
    write_tables(tables, task.outputs)
