"""Conversion of parsed rows into the table of examples that every later stage reads."""

from collections.abc import Iterable
from itertools import repeat

import pandas as pd

from robustpool.data.cleaning import prepare_text
from robustpool.data.duplicates import find_exact_duplicates
from robustpool.data.labels import format_quoted_names
from robustpool.data.scores import MAX_PROMPT_COUNT, ScoreScale, get_strata, parse_score
from robustpool.errors import UserError

# One example each for training, validation and testing.
MIN_CLASS_SIZE = 3


# A dict of named cells, or `(text, label)` optionally followed by `split` and `pair`.
type CorpusRow = tuple[str, ...] | dict[str, str]


def to_named_cells(row: CorpusRow) -> dict[str, str]:
    column_names = ("text", "label", "split", "pair")
    return row if isinstance(row, dict) else dict(zip(column_names, row, strict=False))


def build_corpus_rows(files: Iterable[tuple[str, Iterable[CorpusRow]]]) -> pd.DataFrame:
    """Combine a known corpus's `(file_name, rows)` pairs in the format of `read_user_data`."""
    rows = [
        {"file": file_name, "line": line_number, **to_named_cells(row)}
        for file_name, file_rows in files
        for line_number, row in enumerate(file_rows, 1)
    ]
    columns = list(rows[0]) if rows else ["file", "line", "text", "label"]
    return pd.DataFrame(rows, columns=columns, dtype=object).assign(kept=True, note="")


def build_sources_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each row's `file`, `line` and `id`. A dropped row has no `id`; `note` says why."""
    ids = (rows["kept"].cumsum() - 1).astype("Int64").where(rows["kept"])
    return rows[["file", "line", "note"]].astype({"line": int}).assign(id=ids)


def build_examples(
    rows: pd.DataFrame, *, ascii_only: bool, strip_html: bool, for_folds: bool = True
) -> pd.DataFrame:
    """Clean the kept rows and mark exact duplicates.

    Args:
        rows: Result of `read_user_data` or `build_corpus_rows`.
        ascii_only: Passed to `clean_text`.
        strip_html: Passed to `clean_text`.
        for_folds: Require at least two classes with `MIN_CLASS_SIZE` examples each.

    Returns:
        One row per example. `id` is the index among the kept rows, and exact duplicates share
        `copy` and `group`.
    """
    kept_rows = rows[rows["kept"]].reset_index(drop=True)
    if "prompt" in kept_rows and len(kept_rows):
        _require_scales(kept_rows)
    elif for_folds or not len(kept_rows):
        _require_classes(kept_rows, rows)
    texts = [
        prepare_text(text, pair, ascii_only=ascii_only, strip_html=strip_html)
        for text, pair in zip(kept_rows["text"], kept_rows.get("pair", repeat(None)), strict=False)
    ]
    copy_ids = find_exact_duplicates(texts)
    examples = pd.DataFrame(
        {
            "id": kept_rows.index,
            "text": texts,
            "label": kept_rows["label"].astype(str),
            "group": copy_ids,
        }
    ).assign(
        copy=copy_ids,
        **{column: kept_rows[column] for column in ("split", "time") if column in kept_rows},
    )
    if "prompt" in kept_rows:
        examples["prompt"] = kept_rows["prompt"].astype(str)
    if "user_group" in kept_rows:
        examples["user_group"] = pd.factorize(kept_rows["user_group"])[0]
    return examples


def sample_examples(examples: pd.DataFrame, size: int | None, seed: int) -> pd.DataFrame:
    """Draw a stratified sample in corpus order, or return all rows if `size` covers them."""
    if size is None or size >= len(examples):
        return examples
    shuffled = examples.sample(frac=1, random_state=seed % 2**32)
    split_columns = ["split"] if "split" in examples else []
    by_stratum = shuffled.groupby([get_strata(shuffled), *split_columns])["id"]
    # Sorted by `quantile`, every prefix contains each stratum in its overall proportion.
    quantile = (by_stratum.cumcount() + 0.5) / by_stratum.transform("size")
    sample = examples.loc[quantile.nsmallest(size).index].sort_index().reset_index(drop=True)
    if missing_strata := sorted(set(get_strata(examples)) - set(get_strata(sample))):
        raise UserError(
            f"a sample of {size} rows has no {format_quoted_names(missing_strata)}: raise `sample`"
        )
    return sample


def sample_each_split(examples: pd.DataFrame, size: int | None, seed: int) -> pd.DataFrame:
    """Sample `size` rows per split, so that a small test split does not shrink proportionally."""
    samples = [
        sample_examples(split_examples, size, seed)
        for _, split_examples in examples.groupby("split")
    ]
    return pd.concat(samples).sort_values("id", ignore_index=True)


def _require_classes(kept_rows: pd.DataFrame, rows: pd.DataFrame) -> None:
    class_sizes = kept_rows["label"].value_counts()
    if len(class_sizes) < 2:
        class_description = (
            f"only one, {format_quoted_names(list(class_sizes.index))}"
            if len(class_sizes)
            else "no usable rows"
        )
        reason_counts = rows.loc[~rows["kept"], "note"].value_counts()
        dropped_description = "".join(
            f"; {count} dropped: {reason}" for reason, count in reason_counts.items()
        )
        raise UserError(
            f"the data needs at least two classes, but has {class_description}"
            f"{dropped_description}. Check `path` and `label`, or add the other class"
        )
    if len(small_class_sizes := class_sizes[class_sizes < MIN_CLASS_SIZE]):
        row = kept_rows[kept_rows["label"].isin(small_class_sizes.index)].iloc[0]
        location = f"{row['file']}, line {row['line']}" if row["line"] else row["file"]
        other_classes_note = (
            f", like {len(small_class_sizes) - 1} other classes"
            if len(small_class_sizes) > 1
            else ""
        )
        has_numeric_labels = len(class_sizes) > 2 and all(map(parse_score, class_sizes.index))
        hint = ". If these are scores, write `score` in its place" if has_numeric_labels else ""
        raise UserError(
            f"class {row['label'][:40]!r} ({location}) has {small_class_sizes[row['label']]} of "
            f"{len(kept_rows)} messages, too few for any folds{other_classes_note}: correct or "
            f"remove those rows, or check `label`{hint}"
        )


def _require_scales(kept_rows: pd.DataFrame) -> None:
    if (prompt_count := kept_rows["prompt"].nunique()) > MAX_PROMPT_COUNT:
        raise UserError(
            f"the data has {prompt_count:,} prompts, and each gets a model of its own: check "
            f"`prompt`, or keep at most {MAX_PROMPT_COUNT}"
        )
    for _, prompt_rows in kept_rows.groupby("prompt"):
        ScoreScale.from_training_rows(prompt_rows)
