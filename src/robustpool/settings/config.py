"""The top-level config: loading, validation and one-line error messages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from robustpool.errors import UserError
from robustpool.settings.base import Settings, reject_duplicates
from robustpool.settings.rehearsal import build_rehearsal_study
from robustpool.settings.study import HOLDOUT_SUFFIX, Study


class Config(Settings):
    data_dir: Path = Field(
        Path("resources/data"),
        description="Downloads are stored in `<data_dir>/<corpus>/`; existing files are reused.",
    )
    results_dir: Path = Field(
        Path("results"), description="Output directory, with one subdirectory per study."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="`auto` uses CUDA if a GPU is available; `cuda` requires one."
    )
    threads: int = Field(1, ge=1, description="CPU threads of each job that runs a model.")
    micro_batch_tokens: int | None = Field(
        None, ge=1, description="Tokens per forward pass; chosen by device and encoder if left out."
    )
    checkpoint_minutes: float = Field(5, ge=0, description="Minutes between training checkpoints.")
    keep_weights: bool = Field(
        True, description="If false, a run's weights are deleted once it has been evaluated."
    )
    previous_results: Literal["keep", "retrain"] | None = Field(
        None,
        description="Needed only when finished runs come from another release: `keep` adopts them, "
        "and `retrain` replaces them.",
    )
    paper: Literal["topk", "smaat"] | None = Field(
        None, description="`topk` or `smaat`: also write that paper's tables and claims page."
    )
    rehearsal: bool = Field(
        False,
        description="Run every study with BERT-tiny on 400 rows, into `<results_dir>/_rehearsal`.",
    )
    studies: list[Study] = Field(min_length=1, description="The studies to run.")

    @field_validator("data_dir", "results_dir")
    @classmethod
    def _validate_directory(cls, directory: Path) -> Path:
        if set("{}") & set(str(directory)):
            raise ValueError("Snakemake reads braces in a path as wildcards")
        if directory.expanduser().is_file():
            raise ValueError(f"{directory} is a file, not a folder")
        return directory.expanduser()

    @model_validator(mode="after")
    def _reject_duplicate_studies(self) -> Self:
        reject_duplicates([study.name for study in self.studies], "study")
        return self

    def get_study(self, name: str) -> Study:
        """Return the study called `name`, or its holdout study if `name` ends in `/holdout`."""
        for study in self.studies:
            if study.name == name.removesuffix(HOLDOUT_SUFFIX):
                return study.holdout if name.endswith(HOLDOUT_SUFFIX) else study
        raise UserError(f"the config has no study named {name!r}")


def validate_config(values: Mapping[str, Any]) -> Config:
    """Validate `values`, apply `rehearsal`, and raise UserError for the first invalid setting."""
    try:
        config = Config.model_validate(values)
        if config.rehearsal:
            rehearsal_overrides = {
                "studies": list(map(build_rehearsal_study, config.studies)),
                "rehearsal": False,
            }
            directory_override = {"results_dir": config.results_dir / "_rehearsal"}
            return Config.model_validate({**values, **rehearsal_overrides, **directory_override})
        return config
    except ValidationError as error:
        raise UserError(f"Invalid config: {describe_error(error.errors()[0])}") from None


def load_config(path: Path) -> Config:
    return validate_config(yaml.safe_load(path.read_bytes()))


def describe_error(error: Mapping[str, Any]) -> str:
    """Format one entry of pydantic's `ValidationError.errors()` as `location: cause`."""
    location = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]
    )
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "this setting is required"
    elif error["type"] == "model_type":
        cause = f"expected settings as key: value, not {error['input']!r}"
    elif error["type"] == "string_pattern_mismatch":
        cause = f"{error['input']!r} must be up to 64 letters, digits and _ + . -"
    else:
        cause = f"{error['msg'].replace('Input should', 'must')} (got {error['input']!r})"
    return f"{location.lstrip('.')}: {cause}" if location else cause
