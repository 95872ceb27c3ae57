from robustpool.data.fold_rows import read_without_text
from robustpool.data.folds import make_folds, make_test_only_fold
from robustpool.runtime.task import running

with running("folds") as task:
    examples = read_without_text(task.input("examples"))
    if task.settings["tests_all_rows"]:
        folds = make_test_only_fold(examples, task.seed)
    else:
        folds = make_folds(
            examples,
            seed=task.seed,
            folds=task.settings["folds"],
            validation_fraction=task.settings["validation_fraction"],
            group_duplicates=task.settings["duplicates"] == "group",
        )
    folds.to_parquet(task.outputs["folds"], index=False)
