"""Access to the examples of each fold and role, read from the stages' Parquet files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from robustpool.data.labels import resolve_class_name


@dataclass(frozen=True)
class FoldRows:
    """One seed's examples and their role in each fold.

    Attributes:
        examples: The examples, indexed by `id`.
        roles: Result of `make_folds`: the `role` of each `id` in each `fold`.
        classes: Class names of an already trained classifier, which may include classes that the
            data lacks.
    """

    examples: pd.DataFrame
    roles: pd.DataFrame
    classes: list[str] | None = None

    @classmethod
    def from_files(cls, examples_path: Path, folds_path: Path) -> "FoldRows":
        """Read both tables. `examples_path` is the table of either texts or tokens."""
        return cls(pd.read_parquet(examples_path).set_index("id"), pd.read_parquet(folds_path))

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of the model's logits."""
        return self.classes or sorted(set(self.examples["label"]))

    def resolve_class_name(self, name: str) -> str:
        return resolve_class_name(name, self.labels)

    @property
    def folds(self) -> list[int]:
        return sorted(map(int, set(self.roles["fold"])))

    def select_rows(self, fold: int, role: str) -> pd.DataFrame:
        """Return the examples with `role` ("train", "validation" or "test") in `fold`."""
        is_selected = (self.roles["fold"] == fold) & (self.roles["role"] == role)
        return self.examples.loc[self.roles.loc[is_selected, "id"]]


def read_without_text(examples_path: Path) -> pd.DataFrame:
    columns = [name for name in pq.read_schema(examples_path).names if name != "text"]
    return pd.read_parquet(examples_path, columns=columns)
