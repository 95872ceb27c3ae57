"""Loading of saved attack outputs as model inputs, for evaluation by a reloaded model."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from robustpool.attacks.injection import attack_test_rows
from robustpool.data.fold_rows import FoldRows
from robustpool.model.classifier import Classifier
from robustpool.runtime.task import Task
from robustpool.settings.attack_base import NO_ATTACK, Attack, SearchAttack
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.runs import tokenizer_of

# Paths of search results, by `(attacked model name, attack name)`.
SearchResultPaths = Mapping[tuple[str, str], Path]


def load_clean_and_injected_inputs(
    task: Task, rows: FoldRows, model: Classifier, fold: int
) -> pd.DataFrame:
    """Return the test inputs of `fold`, both clean and with each injection of magic words."""
    columns = ["injection", "fold", "id", "input_ids"]
    clean = (
        rows.select_rows(fold, "test").reset_index().assign(injection=NO_ATTACK, fold=fold)[columns]
    )
    if "injections" not in task.settings:
        paths = task.inputs("attacked").values()
        saved_tables = (
            pd.read_parquet(path, columns=columns, filters=[("fold", "==", fold)]) for path in paths
        )
        return pd.concat([clean, *saved_tables], ignore_index=True)
    if not (words_path := task.optional_input("words")):
        return clean
    tokenizer = tokenizer_of(task, model)
    injected_rows = attack_test_rows(
        rows, pd.read_parquet(words_path), task.settings, tokenizer, seed=task.seed, fold=fold
    )
    injected = pd.DataFrame([row[name] for name in columns] for row in injected_rows).set_axis(
        columns, axis=1
    )
    # Keep the variants of a message adjacent, because they share most of their segments.
    return pd.concat([clean, injected]).sort_values("id", kind="stable", ignore_index=True)


def read_adversarial_texts(
    attacks: Sequence[Attack],
    model_name: str,
    result_paths: SearchResultPaths,
    fixed_set_path: Path | None,
    fold: int,
    tokenizer: TextTokenizer,
) -> Iterator[pd.DataFrame]:
    """Yield a tokenized table per attack: the texts found against `model_name`, or a fixed set."""
    for attack in attacks:
        if attack.family == "fixed":
            texts = pd.read_parquet(fixed_set_path, columns=["id", "text"])
            yield _tokenize_table(texts.assign(injection=attack.key, fold=fold, draws=1), tokenizer)
        elif attack.writes_text and isinstance(attack, SearchAttack):
            path = result_paths[model_name, attack.name]
            columns = {"injection": attack.rescored_key, "draws": _count_draws(attack, path)}
            yield _tokenize_table(_read_texts(path, fold).assign(**columns), tokenizer)


def read_transferred_texts(
    searches: Sequence[SearchAttack],
    model_name: str,
    result_paths: SearchResultPaths,
    fold: int,
    tokenizer: TextTokenizer,
) -> pd.DataFrame:
    """Return the tokenized texts found against the models other than `model_name`.

    Rows are sorted by ID and text, so that batches and random draws depend on neither the name nor
    the index of the source model.
    """
    tables = []
    for search in searches:
        draws = _count_draws(search, result_paths[model_name, search.name])
        tables += [
            _read_texts(path, fold).assign(
                injection=search.get_transfer_key(source_model), draws=draws
            )
            for (source_model, attack_name), path in result_paths.items()
            if attack_name == search.name and source_model != model_name
        ]
    return _tokenize_table(
        pd.concat(tables).sort_values(["id", "text"], ignore_index=True), tokenizer
    )


def _read_texts(path: Path, fold: int) -> pd.DataFrame:
    columns = ["fold", "id", "adversarial_text"]
    table = pd.read_parquet(path, columns=columns, filters=[("fold", "==", fold)])
    return table.rename(columns={"adversarial_text": "text"})


def _count_draws(search: SearchAttack, path: Path) -> int:
    """Return how many inferences to average per text: `search.draws` if inference is random."""
    return search.draws if pd.read_parquet(path, columns=["random"])["random"].any() else 1


def _tokenize_table(table: pd.DataFrame, tokenizer: TextTokenizer) -> pd.DataFrame:
    tokens = tokenizer.tokenize_texts(table["text"].tolist())
    return table.drop(columns="text").assign(input_ids=tokens["input_ids"])


def read_search_predictions(
    attacks: Sequence[Attack], model_name: str, result_paths: SearchResultPaths
) -> list[pd.DataFrame]:
    """Return the predictions that the searches recorded themselves.

    They are used for searches that produce no text, or that ignore inference noise as in the
    literature.
    """
    columns = ["fold", "id", "prediction"]
    return [
        pd.read_parquet(result_paths[model_name, attack.name], columns=columns).assign(
            injection=attack.key
        )
        for attack in attacks
        if isinstance(attack, SearchAttack)
        and (not attack.writes_text or attack.noise == "ignored")
    ]
