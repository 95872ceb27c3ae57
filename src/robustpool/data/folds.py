"""Train, validation and test roles per fold: stratified, predefined or chronological."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from robustpool.data.duplicates import assign_clusters
from robustpool.data.scores import ScoreScale, get_strata
from robustpool.errors import UserError
from robustpool.seeding import derive_seed

# `folds: 1` uses the first of this many folds as a holdout split.
HOLDOUT_FOLD_COUNT = 5
# A unit is a cluster of rows that share a role. Units are assigned by size if one exceeds both this
# fraction of a fold's rows of its class and this row count.
LARGE_UNIT_FRACTION, LARGE_UNIT_ROW_COUNT = 0.25, 20
ROLES = ("train", "validation", "test")


def make_folds(
    examples: pd.DataFrame,
    *,
    seed: int,
    folds: int,
    validation_fraction: float,
    group_duplicates: bool,
) -> pd.DataFrame:
    """Assign each example a role in each fold.

    Args:
        examples: Result of `build_examples`. A `split` column defines a single fold and a `time`
            column makes the folds chronological; otherwise they are stratified.
        seed: Seed for the assignment to folds and to validation.
        folds: Number of folds; 1 gives a holdout split.
        validation_fraction: Fraction of the non-test data that is used for validation.
        group_duplicates: Give all rows of a duplicate `group` the same role.

    Returns:
        The columns `id`, `seed`, `fold` and `role`. An example that is excluded from a fold has no
        row for it.
    """
    original_examples = examples
    units = assign_clusters(examples, group_duplicates=group_duplicates)
    examples = examples.assign(unit=units, label=get_strata(examples))
    group_columns = ["group"] if group_duplicates else []
    if "user_group" in examples:
        group_columns.append("user_group")
    if "split" in examples:
        roles_per_fold = iter([examples["split"].astype(object)])
    elif "time" in examples:
        roles_per_fold = _split_chronologically(examples, folds, validation_fraction)
    else:
        roles_per_fold = _split_stratified(examples, folds, seed)

    fold_tables = []
    for fold, roles in enumerate(roles_per_fold):
        _exclude_leaking_rows(examples, roles, group_columns)
        if not (roles == "validation").any():
            rng = np.random.default_rng(derive_seed("validation", seed, fold))
            validation_units = _sample_validation_units(
                examples[roles == "train"], validation_fraction, rng
            )
            roles[(roles == "train") & examples["unit"].isin(validation_units)] = "validation"
            _exclude_leaking_rows(examples, roles, group_columns)
        _require_every_class(examples, roles, fold)
        for _, training_rows in (
            original_examples[roles == "train"].groupby("prompt")
            if "prompt" in original_examples
            else ()
        ):
            ScoreScale.from_training_rows(training_rows)
        fold_tables.append(examples[["id"]].assign(seed=seed, fold=fold, role=roles).dropna())
    return pd.concat(fold_tables, ignore_index=True).astype({"role": str})


def make_test_only_fold(examples: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return one fold with every example as a test row, for an already trained classifier."""
    return examples[["id"]].assign(seed=seed, fold=0, role="test")


def _split_stratified(examples: pd.DataFrame, fold_count: int, seed: int) -> Iterator[pd.Series]:
    split_count = fold_count if fold_count > 1 else HOLDOUT_FOLD_COUNT
    _require_enough_units(examples, split_count)
    random_state = derive_seed("folds", seed)
    if _has_uneven_units(examples, 1 / split_count):
        rng = np.random.default_rng(random_state)
        partition_by_unit = _assign_groups(examples, np.full(split_count, 1 / split_count), rng)
        # Partition 0 has the largest unit. Reverse the order, so a holdout tests the last one.
        fold_by_unit = split_count - 1 - partition_by_unit
    else:
        unit_labels = examples.groupby("unit")["label"].first()
        fold_by_unit = pd.Series(0, index=unit_labels.index)
        splitter = StratifiedKFold(split_count, shuffle=True, random_state=random_state)
        for fold, (_, test_indices) in enumerate(splitter.split(unit_labels, unit_labels)):
            fold_by_unit.iloc[test_indices] = fold
    for fold in range(fold_count):
        is_test = examples["unit"].map(fold_by_unit) == fold
        yield pd.Series(np.where(is_test, "test", "train"), examples.index, object)


def _split_chronologically(
    examples: pd.DataFrame, fold_count: int, validation_fraction: float
) -> Iterator[pd.Series]:
    """Split the rows by time into `fold_count + 4` equal periods, and yield roles per fold.

    Each fold tests one of the last `fold_count` periods and trains on all earlier ones.
    """
    period_count = fold_count + HOLDOUT_FOLD_COUNT - 1
    # Rows with equal timestamps fall in the same period.
    periods = (examples["time"].rank(method="min") - 1) * period_count // len(examples)
    for test_period in range(period_count - fold_count, period_count):
        roles = pd.Series(None, examples.index, object)
        roles[periods < test_period], roles[periods == test_period] = "train", "test"
        past_times = examples[periods < test_period].groupby("label")["time"]
        recency_rank = past_times.rank(method="first", ascending=False)
        validation_count = (
            (validation_fraction * past_times.transform("size")).round().clip(lower=1)
        )
        roles[recency_rank.index[recency_rank <= validation_count]] = "validation"
        yield roles


def _sample_validation_units(
    training_rows: pd.DataFrame, fraction: float, rng: np.random.Generator
) -> list[int]:
    if len(training_rows) and _has_uneven_units(training_rows, fraction):
        partition_by_unit = _assign_groups(training_rows, np.array([1 - fraction, fraction]), rng)
        return list(partition_by_unit.index[partition_by_unit == 1])
    sampled_units: list[int] = []
    unit_labels = training_rows.groupby("unit")["label"].first()
    for _, units in unit_labels.groupby(unit_labels):
        sample_size = np.clip(round(fraction * len(units)), 1, len(units) - 1)
        sampled_units += list(rng.choice(units.index, sample_size, replace=False))
    return sampled_units


def _has_uneven_units(examples: pd.DataFrame, fraction: float) -> bool:
    """Return whether partitions with equal unit counts would differ much in row count."""
    unit_sizes = examples.groupby(["label", "unit"]).size()
    partition_sizes = fraction * unit_sizes.groupby("label").transform("sum")
    return "user_group" in examples or bool(
        (
            (unit_sizes > LARGE_UNIT_FRACTION * partition_sizes)
            & (unit_sizes > LARGE_UNIT_ROW_COUNT)
        ).any()
    )


def _assign_groups(
    examples: pd.DataFrame, fractions: np.ndarray, rng: np.random.Generator
) -> pd.Series:
    """Assign units to partitions whose relative sizes are `fractions`.

    Large units go first, each to the partition in which its classes are most underrepresented.

    Returns:
        The partition index of each unit.
    """
    row_counts = examples.groupby(["unit", "label"]).size().unstack(fill_value=0)
    weights = (row_counts / row_counts.sum()).to_numpy()
    # Noise makes the assignment of similarly sized units depend on the seed.
    order = np.argsort(-weights.sum(axis=1) * rng.uniform(0.5, 1, len(weights)))
    assigned_weights = np.zeros((len(fractions), weights.shape[1]))
    partition_by_unit = np.empty(len(weights), int)
    for unit in order:
        partition_by_unit[unit] = partition = np.argmin(
            (assigned_weights + weights[unit] / 2) @ weights[unit] / fractions
        )
        assigned_weights[partition] += weights[unit]
    # The last partition needs each class, even if every unit is too large for it.
    for class_weights in weights.T:
        if (
            not class_weights[partition_by_unit == len(fractions) - 1].any()
            and np.count_nonzero(class_weights) > 1
        ):
            partition_by_unit[np.where(class_weights > 0, weights.sum(axis=1), np.inf).argmin()] = (
                len(fractions) - 1
            )
    return pd.Series(partition_by_unit, row_counts.index)


def _exclude_leaking_rows(
    examples: pd.DataFrame, roles: pd.Series, group_columns: list[str]
) -> None:
    """Where a group has several roles, keep only the last in `ROLES`. Modifies `roles`."""
    for kept_role, excluded_roles in (("test", ROLES[:2]), ("validation", ROLES[:1])):
        for column in group_columns:
            is_leaking = examples[column].isin(examples.loc[roles == kept_role, column])
            roles[is_leaking & roles.isin(excluded_roles)] = None


def _require_enough_units(examples: pd.DataFrame, split_count: int) -> None:
    # Each fold needs a test, a validation and a training message of every class.
    required_count = max(split_count, 4)
    for label, rows in examples.groupby("label"):
        if (unit_count := rows["unit"].nunique()) >= required_count:
            continue
        unit_description, advice = "distinct messages", "use more data or fewer folds"
        if "user_group" in examples:
            unit_description, advice = "groups", "use more data, fewer folds or a finer `group`"
        elif "copy" in examples and rows["copy"].nunique() >= required_count:
            advice = "its messages are near-duplicates; add others, or set `near_duplicates: null`"
        raise UserError(
            f"{_describe_stratum(examples, label)} has {unit_count} {unit_description}, but these "
            f"folds need {required_count}: {advice}"
        )


def _require_every_class(examples: pd.DataFrame, roles: pd.Series, fold: int) -> None:
    for role in ("test", "train", "validation"):
        if missing_labels := sorted(
            set(examples["label"]) - set(examples.loc[roles == role, "label"])
        ):
            advice = "use more data or fewer folds"
            if "split" in examples:
                advice = "correct the `split` column; copies of test rows do not count"
            elif "time" in examples:
                advice = "every class must span the whole period; use fewer folds, or remove `time`"
            raise UserError(
                f"fold {fold} has no {role} message of "
                f"{_describe_stratum(examples, missing_labels[0])}: {advice}"
            )


def _describe_stratum(examples: pd.DataFrame, stratum: str) -> str:
    return stratum[:47] if "prompt" in examples else f"class {stratum[:40]!r}"
