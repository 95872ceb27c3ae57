import pandas as pd

from robustpool.attacks.magic_words import select_score_raising_words
from robustpool.data.fold_rows import FoldRows
from robustpool.runtime.task import running

with running("magic_words") as task:
    rows = FoldRows.from_files(task.input("examples"), task.input("folds"))
    table = [
        ("weights", fold, *ranked, prompt)
        for fold, prompt, words in select_score_raising_words(rows)
        for ranked in enumerate(words[: task.settings["budgets"]["weights"]], start=1)
    ]
    columns = ["selection", "fold", "rank", "word", "prompt"]
    pd.DataFrame(table, columns=columns).to_parquet(task.outputs["words"])
