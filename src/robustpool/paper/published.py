"""The schema of `published.yaml`."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict

from robustpool.settings.attack_base import NO_ATTACK
from robustpool.settings.base import ensure_list

Names = Annotated[list[str], BeforeValidator(ensure_list)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ResultSelector(_StrictModel):
    """Selects a value in the results. With several studies or attacks, it selects their mean."""

    study: Names
    # Appended to each name in `study`.
    suffix: str = ""
    model: str = ""
    attack: Names = [NO_ATTACK]
    # The name of a result table, `data` or `settings`. Rates from `summary` are in percent.
    source: str = "summary"
    subset: str = ""
    metric: str
    digits: int = 2
    # The largest absolute deviation that counts as reproduced. With None, there is no verdict.
    tolerance: float | None = None

    @property
    def study_attack_pairs(self) -> list[tuple[str, str]]:
        return list(product((study + self.suffix for study in self.study), self.attack))

    def replace_names(self, replacements: Mapping[str, str]) -> Self:
        """Return a copy whose study and attack names are mapped through `replacements`."""
        changes = {
            key: [replacements.get(name, name) for name in getattr(self, key)]
            for key in ("study", "attack")
        }
        return self.model_copy(update=changes)


class PublishedCell(NamedTuple):
    """One cell of a paper's table: its address, its published value and its result selector."""

    block: str
    row: str
    column: str
    published: float | str | None
    selector: ResultSelector


class TableVariant(_StrictModel):
    """The same table from other studies or attacks, alone or `beside` the paper's columns."""

    name: str
    title: str
    rename: dict[str, str]
    beside: bool = False


class PaperTable(_StrictModel):
    number: int
    caption: str
    labels: list[str]
    columns: dict[str, dict[str, Any]]
    blocks: dict[str, dict[str, Any]]
    variants: list[TableVariant] = []

    def iter_cells(self) -> Iterator[PublishedCell]:
        for name, block in self.blocks.items():
            block_fields = {key: value for key, value in block.items() if key != "rows"}
            for title, row, *values in block["rows"]:
                row_fields = block_fields | (row if isinstance(row, dict) else {"model": row})
                for (column, column_fields), value in zip(
                    self.columns.items(), values, strict=True
                ):
                    yield PublishedCell(
                        name, title, column, value, ResultSelector(**column_fields | row_fields)
                    )


class Claim(_StrictModel):
    """A claim about one value, or about the difference or `ratio` of two.

    Without `at_least` or `at_most`, the claim is the published difference.
    """

    says: str
    cells: list[tuple[int, str, str, str]] = []
    # The number of the paper's figure, for a claim that is based on a plot instead of `cells`.
    figure: int | None = None
    measures: list[ResultSelector] = []
    ratio: bool = False
    at_least: float | None = None
    at_most: float | None = None


class PaperScale(_StrictModel):
    """What a study needs to match the paper: minimum `rows` and `seeds`, and exact settings.

    A model that is not in `models` must use the pooling of the same name, without a defence.
    """

    rows: int
    seeds: int = 1
    baseline: str | None = None
    settings: dict[str, Any]
    models: dict[str, dict[str, Any]] = {}
    attacks: dict[str, dict[str, Any]] = {}


class Paper(_StrictModel):
    title: str
    not_covered: list[str] = []
    scales: dict[str, PaperScale]
    tables: list[PaperTable]
    claims: list[Claim]

    @classmethod
    def from_yaml(cls, path: Path, name: str) -> Self:
        return cls.model_validate(yaml.safe_load(path.read_bytes())[name])

    def get_cell(self, number: int, *address: str) -> PublishedCell:
        """Return the cell of table `number` at `address`, which is (block, row, column)."""
        table = next(table for table in self.tables if table.number == number)
        return next(cell for cell in table.iter_cells() if cell[:3] == address)
