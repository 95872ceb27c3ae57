"""The schema of `robustpool.json`, which holds an export's metadata.

Users keep their exports, so every release must read all earlier format versions.
"""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from robustpool.errors import UserError
from robustpool.files import compute_sha256

FORMAT_VERSION = 4
MANIFEST_FILENAME, HEAD_FILENAME, EXTRA_STATE_FILENAME = (
    "robustpool.json",
    "head.safetensors",
    "further.safetensors",
)
MODEL_FILENAMES = (HEAD_FILENAME, "config.json", "model.safetensors")


class DecisionThreshold(BaseModel):
    """The decision threshold of the positive class, and its calibration statistics."""

    positive: str
    # Predictions use `log_odds`, because a `probability` near 1 rounds to 1.
    log_odds: float
    probability: float
    target_false_positive_rate: float
    validation_negatives: int
    validation_flagged: int


class Preprocessing(BaseModel):
    """Text cleaning, length handling and input columns, as used in training."""

    max_length: int
    ascii_only: bool
    strip_html: bool
    # The input columns of the study; empty if it used the defaults.
    text: list[int | str]
    pair: list[int | str]
    prompt: int | str | None = None
    # Applies only to models that have a threshold and are not monotone.
    long_text: Literal["windows", "truncate"] = "windows"


class PromptScale(BaseModel):
    """The name and score scale of one prompt of a scoring model."""

    name: str
    low: float
    high: float
    step: float = Field(gt=0)


class SegmentationSettings(BaseModel):
    """The segmentation settings and bias of a monotone classifier."""

    views: int = Field(ge=1)
    segment: int = Field(ge=1)
    longest: int = Field(ge=1)
    features: int = Field(ge=1)
    bias: float


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    robustpool: str
    # A classifier has `labels`; a scoring model has `prompts`.
    labels: list[str]
    prompts: list[PromptScale] = []
    pooling: str
    preprocessing: Preprocessing
    threshold: DecisionThreshold | None
    segmenting: SegmentationSettings | None = None
    # The settings of a defence whose inference is random.
    defense: dict[str, Any] | None = None
    # The secret default seed for random inference, in hexadecimal.
    seed: str | None = Field(None, pattern="^[0-9a-f]+$", repr=False)
    # The SHA-256 of each file that is loaded, by its path within the directory.
    checksums: dict[str, str] = {}

    @model_validator(mode="after")
    def _check_labels_or_prompts(self) -> Self:
        if len(self.labels) < 2 and not self.prompts:
            raise ValueError("it needs two labels or more")
        return self

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the manifest in `directory`, and verify the export's files and their checksums."""
        if not (directory / MANIFEST_FILENAME).is_file():
            raise UserError(
                f"{directory} is not an exported model: give a folder with a {MANIFEST_FILENAME}, "
                "such as results/<study>/export/<model>"
            )
        try:
            raw_manifest = json.loads((directory / MANIFEST_FILENAME).read_bytes())
            if raw_manifest["format_version"] > FORMAT_VERSION:
                raise UserError(f"{directory} is from a newer robustpool: upgrade to open it")
            manifest = cls.model_validate(raw_manifest)
        except (ValidationError, ValueError, LookupError, TypeError) as error:
            raise make_damaged_export_error(directory, error) from None
        prefixes = [
            f"{get_prompt_directory_name(index)}/" for index in range(len(manifest.prompts))
        ] or [""]
        required_files = [
            *(prefix + name for prefix in prefixes for name in MODEL_FILENAMES),
            "tokenizer.json",
        ]
        required_files += [EXTRA_STATE_FILENAME] if manifest.defense else []
        if missing := [
            name
            for name in (*required_files, *manifest.checksums)
            if not (directory / name).is_file()
        ]:
            raise UserError(f"{directory} lacks {missing[0]}: copy the whole folder")
        for name, checksum in manifest.checksums.items():
            if compute_sha256(directory / name) != checksum:
                raise make_damaged_export_error(
                    directory, ValueError(f"{name} does not have its recorded SHA-256")
                )
        return manifest


def get_prompt_directory_name(prompt_index: int) -> str:
    return f"prompt{prompt_index + 1}"


def make_damaged_export_error(directory: Path, error: Exception) -> UserError:
    return UserError(
        f"{directory} is damaged ({' '.join(str(error).split())[:300]}): copy it again"
    )
