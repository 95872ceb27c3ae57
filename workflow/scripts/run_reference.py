import pandas as pd

from robustpool.analysis.reference import build_bag_of_words_folds, predict_linear_svm
from robustpool.data.fold_rows import FoldRows
from robustpool.runtime.task import running
from robustpool.seeding import derive_seed

with running("reference") as task:
    rows, settings = FoldRows.from_files(task.input("examples"), task.input("folds")), task.settings
    words = pd.read_parquet(path) if (path := task.optional_input("words")) else pd.DataFrame()
    positive, tables = settings["positive"] and rows.resolve_class_name(settings["positive"]), []
    for bags in build_bag_of_words_folds(rows, words, settings["injections"], positive):
        own = list(predict_linear_svm(bags, derive_seed("reference", task.seed, bags.fold)))
        for rival in task.variants:
            own += rival(bags, positive, settings["rate"])
        tables.append(pd.concat(own).assign(fold=bags.fold))
    pd.concat(tables).to_parquet(task.outputs["reference_predictions"], index=False)
