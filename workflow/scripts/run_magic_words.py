from pkgutil import resolve_name

import pandas as pd

from robustpool.data.fold_rows import FoldRows
from robustpool.errors import UserError
from robustpool.progress import track_progress
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed
from robustpool.settings.magic_words import SELECTIONS

with running("magic_words") as task:
    rows = FoldRows.from_files(task.input("examples"), task.input("folds"))
    positive = rows.resolve_class_name(task.settings["positive"])
    seeds = {fold: derive_seed("magic words", task.seed, fold) for fold in rows.folds}
    table = []
    for selection, budget in sorted(task.settings["budgets"].items()):
        chosen = resolve_name(SELECTIONS[selection])(rows, positive, seeds)
        for fold, words in zip(track_progress(rows.folds, "fold"), chosen, strict=True):
            if not words:
                raise UserError(f"selection: {selection} finds no magic word in fold {fold}")
            table += [(selection, fold, *ranked) for ranked in enumerate(words[:budget], start=1)]
    columns = ["selection", "fold", "rank", "word"]
    pd.DataFrame(table, columns=columns).to_parquet(task.outputs["words"])
