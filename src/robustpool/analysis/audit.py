"""Model-independent audit tables for the corpus, the folds and the attacked messages."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from robustpool.data.scores import get_strata
from robustpool.settings.magic_words import MagicWords
from robustpool.text.insertion import split_at_insertions

SHOWCASE_SIZE = 3

# One row of the audit table: (measure, scope, count, total).
AuditCount = tuple[str, str, int, int]


def build_audit_table(
    examples: pd.DataFrame,
    origins: pd.DataFrame,
    leakage_masks: Mapping[str, pd.Series],
    folds: pd.DataFrame,
    attacked: pd.DataFrame,
    attacks: Sequence[MagicWords],
) -> pd.DataFrame:
    """Count the properties of the data and the injections that can distort a study's results.

    Args:
        examples: The examples, with the `truncated` and `unreadable` columns of the token table.
        origins: One row per input record, with a `note`; `id` is missing if it was dropped.
        leakage_masks: Per label, which of its messages contain a word that leaks the label.
        folds: The fold assignments of all seeds.
        attacked: The injected messages of all seeds.
        attacks: The study's magic-word attacks.

    Returns:
        A table with the columns `measure`, `of`, `count`, `total` and `fraction`.
    """
    counts = [
        *_count_dropped_and_repaired(origins),
        *_count_corpus_properties(examples),
        *(
            _count_matches("giveaway_word", label, has_leaking_word)
            for label, has_leaking_word in leakage_masks.items()
        ),
        *_count_fold_problems(examples, folds),
    ]
    for attack in attacks:
        attack_rows = attacked[attacked["injection"] == attack.key]
        seen_counts, injected_counts = attack_rows["words_seen"], attack_rows["offsets"].map(len)
        counts.append(_count_matches("all_words_seen", attack.name, seen_counts == injected_counts))
        counts.append(_count_matches("no_word_seen", attack.name, seen_counts == 0))
    table = pd.DataFrame(counts, columns=["measure", "of", "count", "total"])
    return table.assign(fraction=table["count"] / table["total"])


def _count_matches(measure: str, scope: str, matches: pd.Series) -> AuditCount:
    return measure, scope, int(matches.sum()), len(matches)


def _count_corpus_properties(examples: pd.DataFrame) -> Iterator[AuditCount]:
    stratum_labels = get_strata(examples)
    for label in sorted(set(stratum_labels)):
        yield _count_matches(
            "prompt_size" if "prompt" in examples else "class_size", label, stratum_labels == label
        )
    for label, rows in examples.groupby(stratum_labels):
        yield _count_matches("truncated", label, rows["truncated"])
    yield _count_matches("unreadable", "all", examples["unreadable"])
    yield _count_matches("empty", "all", examples["text"].str.strip() == "")
    is_duplicate = examples["copy"].duplicated()
    yield _count_matches("surplus_copies", "all", is_duplicate)
    yield _count_matches("near_duplicates", "all", examples["group"].duplicated() & ~is_duplicate)
    yield _count_matches("largest_group", "all", examples["group"] == examples["group"].mode()[0])
    yield _count_matches("conflicting_labels", "all", _has_conflicting_labels(examples))


def _count_dropped_and_repaired(origins: pd.DataFrame) -> Iterator[AuditCount]:
    is_dropped = origins["id"].isna()
    yield _count_matches("dropped", "all", is_dropped)
    for measure, mask in (("dropped", is_dropped), ("repaired", ~is_dropped)):
        for note in sorted(set(origins.loc[mask, "note"]) - {""}):
            yield _count_matches(measure, note, mask & (origins["note"] == note))


def _has_conflicting_labels(examples: pd.DataFrame) -> pd.Series:
    return examples.groupby("group")["label"].transform("nunique") > 1


def _count_fold_problems(examples: pd.DataFrame, folds: pd.DataFrame) -> Iterator[AuditCount]:
    examples_by_id = examples.set_index("id")
    leak_masks, unassigned_masks = [], []
    for _, rows in folds.groupby(["seed", "fold"]):
        train, test = (
            examples_by_id.loc[rows.loc[rows["role"] == role, "id"]] for role in ("train", "test")
        )
        leak_masks.append(test["group"].isin(train["group"]))
        eligible = (
            examples_by_id[examples_by_id["time"] <= test["time"].max()]
            if "time" in examples_by_id
            else examples_by_id
        )
        unassigned_masks.append(pd.Series(~eligible.index.isin(rows["id"])))
    yield _count_matches("test_copy_in_training", "all", pd.concat(leak_masks))
    if (is_unassigned := pd.concat(unassigned_masks)).any():
        yield _count_matches("left_out", "all", is_unassigned)


def build_conflicts_table(examples: pd.DataFrame, origins: pd.DataFrame) -> pd.DataFrame:
    """List the duplicates whose labels disagree, with the source file and line of each."""
    rows = examples.loc[_has_conflicting_labels(examples), ["group", "id", "label"]]
    locations = origins.dropna(subset="id").astype({"id": int})[["id", "file", "line"]]
    return rows.merge(locations, on="id").sort_values(["group", "id"])


def build_words_table(words: pd.DataFrame, attacks: Sequence[MagicWords]) -> pd.DataFrame:
    """List the words that each attack injects: the top `budget` ranks of its selection."""
    columns = ["attack", "seed", "fold", "rank", "word"]
    if "prompt" in words:
        columns.append("prompt")
    tables = [
        words[(words["selection"] == attack.selection) & (words["rank"] <= attack.budget)].assign(
            attack=attack.name
        )[columns]
        for attack in attacks
    ]
    return pd.concat(tables) if tables else pd.DataFrame(columns=columns)


def build_showcase_table(
    examples: pd.DataFrame,
    words: pd.DataFrame,
    attacked: pd.DataFrame,
    attacks: Sequence[MagicWords],
) -> pd.DataFrame:
    """Sample `SHOWCASE_SIZE` attacked messages per attack, independently of any prediction.

    Args:
        examples: The examples with their texts.
        words: The result of `build_words_table`.
        attacked: The injected messages of all seeds.
        attacks: The study's magic-word attacks.

    Returns:
        One row per message. Its `pieces` concatenate to `text`, and `injected` has one flag per
        piece.
    """
    examples_by_id, rows = examples.set_index("id"), []
    for attack in attacks:
        attack_rows = attacked[attacked["injection"] == attack.key]
        for row in attack_rows.sample(
            min(SHOWCASE_SIZE, len(attack_rows)), random_state=0
        ).itertuples():
            is_same_run = (words["seed"] == row.seed) & (words["fold"] == row.fold)
            if "prompt" in words:
                is_same_run &= words["prompt"] == examples_by_id.at[row.id, "prompt"]
            injected_words = words.loc[
                is_same_run & (words["attack"] == attack.name), "word"
            ].tolist()
            text = examples_by_id.at[row.id, "text"]
            pieces, is_injected = zip(
                *split_at_insertions(text, row.offsets, injected_words), strict=True
            )
            rows.append(
                (attack.name, row.seed, row.fold, row.id, "".join(pieces), pieces, is_injected)
            )
    columns = ["attack", "seed", "fold", "id", "text", "pieces", "injected"]
    return pd.DataFrame(rows, columns=columns)
