"""Settings for user-supplied data: file paths, file format and column roles."""

import io
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from robustpool.settings.base import Settings, ensure_list


def _validate_column(value: Any) -> Any:
    is_index = type(value) is int and value >= 0
    if not (is_index or (isinstance(value, str) and value.strip())):
        raise ValueError(f"expected a column's name, or its position from 0, not {value!r}")
    return value


def _coerce_label(value: Any) -> Any:
    # YAML reads yes, no, true and false as booleans.
    return str(value).lower() if isinstance(value, bool) else value


Column = Annotated[int | str, BeforeValidator(_validate_column)]
Columns = Annotated[list[Column], BeforeValidator(ensure_list)]
Label = Annotated[str, Field(min_length=1), BeforeValidator(_coerce_label)]
Paths = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(ensure_list)]


class FileFormat(Settings):
    """Parsing options. Each is detected from the file unless it is set."""

    encoding: str | None = Field(None, description="A Python codec, such as `cp1250`.")
    separator: str | None = Field(
        None, min_length=1, max_length=1, description="The character between cells."
    )
    quoting: bool | None = Field(
        None, description="`true`: quotes may enclose line breaks. `false`: each line is a row."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook.")

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return encoding

    @field_validator("separator", mode="before")
    @classmethod
    def _parse_separator(cls, separator: Any) -> Any:
        if separator in ('"', "\n", "\r"):
            raise ValueError(f"{separator!r} cannot separate cells")
        return "\t" if separator in ("tab", r"\t") else separator


class UserData(FileFormat):
    path: Paths | dict[Label, Paths] = Field(
        description="A file, directory, archive or glob, a list of them, or `class: path` pairs."
    )
    text: Columns = Field(
        [], description="The column of the message, or several columns to concatenate."
    )
    pair: Columns = Field(
        [], description="The column or columns of the second text of a sentence pair."
    )
    label: Column | None = Field(None, description="The column of the class.")
    score: Column | None = Field(
        None, description="Instead of `label`: a numeric column to predict, such as grades."
    )
    prompt: Column | None = Field(
        None,
        description="With `score`: a column that groups the rows; each group gets a separate "
        "model and score scale.",
    )
    positive: Label | None = Field(
        None, description="The class whose detection attackers try to evade, such as spam."
    )
    group: Column | None = Field(
        None,
        description="A column, such as the sender; rows with the same value are assigned to the "
        "same split.",
    )
    split: Column | None = Field(
        None,
        description="A column with the values train, validation or test, used instead of folds.",
    )
    time: Column | None = Field(
        None,
        description="A column of dates or numbers; each fold trains on rows earlier than its test "
        "rows.",
    )
    time_format: str | None = Field(
        None, description="The format of ambiguous dates, such as `%d/%m/%Y`."
    )

    @field_validator("path", mode="wrap")
    @classmethod
    def _validate_path(cls, value: Any, handler: Any) -> Any:
        """Replace pydantic's errors, one per member of the union type, by a single message."""
        try:
            if paths := handler(value):
                return paths
        except ValueError:
            pass
        raise ValueError(f"expected a path, a list of paths or class: path pairs, not {value!r}")

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if self.score is None and self.prompt is not None:
            raise ValueError("`prompt` is for scoring: give `score` too, or remove it")
        if self.score is not None and (
            self.label is not None or self.positive or self.has_class_paths
        ):
            raise ValueError("with `score` there are no classes: remove label, positive or classes")
        optional_columns = [self.target_column, self.prompt, self.group, self.split, self.time]
        columns = [
            *self.text,
            *self.pair,
            *(column for column in optional_columns if column is not None),
        ]
        if len(set(map(type, columns))) > 1:
            raise ValueError("give all columns by name or all by position; quote a name like '1'")
        has_labels = self.target_column is not None or self.has_class_paths
        if columns and isinstance(columns[0], int) and not (self.text and has_labels):
            raise ValueError("without a header, both text and label need a position")
        if str(self.target_column).lower() in [
            str(column).lower() for column in (*self.text, *self.pair)
        ]:
            raise ValueError(f"the column {self.target_column!r} cannot be both text and label")
        if self.split is not None and self.time is not None:
            raise ValueError("split and time both decide what is tested; keep one")
        if self.has_class_paths and self.label is not None:
            raise ValueError("path already names the classes; remove label")
        return self

    @property
    def target_column(self) -> int | str | None:
        return self.label if self.score is None else self.score

    @property
    def has_class_paths(self) -> bool:
        return isinstance(self.path, dict)

    @property
    def patterns(self) -> list[tuple[str, str | None]]:
        """Pairs of a path pattern and the class that `path` assigns to it, or None."""
        class_patterns = self.path.items() if isinstance(self.path, dict) else [(None, self.path)]
        return [(pattern, label) for label, patterns in class_patterns for pattern in patterns]
