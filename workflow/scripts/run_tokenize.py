import pandas as pd

from robustpool.runtime.task import running
from robustpool.text.tokenizer import TextTokenizer

with running("tokenize") as task:
    examples = pd.read_parquet(task.input("examples"))
    tokenizer = TextTokenizer(task.input("encoder"), task.settings["max_length"])
    tokens = examples.filter(["id", "label", "prompt"])
    tokens = tokens.join(tokenizer.tokenize_texts(examples["text"].tolist()))
    tokens.to_parquet(task.outputs["tokens"], index=False)
