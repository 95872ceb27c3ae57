import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robustpool.attacks.injection import INJECTION_SCHEMA, attack_test_rows
from robustpool.data.fold_rows import FoldRows
from robustpool.runtime.task import running
from robustpool.text.tokenizer import TextTokenizer

with (
    running("inject") as task,
    pq.ParquetWriter(task.outputs["attacked"], INJECTION_SCHEMA, compression="zstd") as writer,
):
    rows = FoldRows.from_files(task.input("examples"), task.input("folds"))
    tokenizer = TextTokenizer(task.input("encoder"), task.settings["max_length"])
    words = pd.read_parquet(task.input("words"))
    for fold in rows.folds:
        attacked = attack_test_rows(
            rows, words, task.settings, tokenizer, seed=task.seed, fold=fold
        )
        writer.write_table(pa.Table.from_pylist(list(attacked), INJECTION_SCHEMA))
