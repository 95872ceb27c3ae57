"""The base class of all settings, and shared validators."""

import difflib
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

# Names become directory names and Snakemake wildcards.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_+.-]{0,63}"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        known_keys = list(cls.model_fields)
        for key in values if isinstance(values, dict) else ():
            if key not in known_keys:
                raise ValueError(f"unknown setting {key!r} ({_suggest_name(key, known_keys)})")
        return values


def reject_duplicates(values: list[Any], noun: str) -> None:
    """Raise ValueError if `values` has a duplicate; `noun` names an item in the message."""
    # Letter case is ignored because some file systems ignore it.
    seen = set()
    for value in values:
        if str(value).lower() in seen:
            raise ValueError(f"{noun} {value!r} is listed twice")
        seen.add(str(value).lower())


def ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def create_kind_validator(
    noun: str, kinds: Mapping[str, type[Settings]]
) -> Callable[[Any], Settings]:
    """Create a validator that selects the settings class by an entry's `kind`.

    Args:
        noun: What an entry is called in error messages, such as "attack".
        kinds: The settings class of each kind.

    Returns:
        A validator that accepts the name of a kind, or a mapping with the key `kind`.
    """

    def validate_entry(entry: Any) -> Settings:
        kind = entry.get("kind") if isinstance(entry, dict) else entry
        if not isinstance(kind, str) or kind not in kinds:
            cause = f"this {noun} needs a kind" if kind is None else f"unknown {noun} {kind!r}"
            raise ValueError(f"{cause} ({_suggest_name(kind, list(kinds))})")
        return kinds[kind].model_validate(entry if isinstance(entry, dict) else {"kind": kind})

    return validate_entry


def _suggest_name(name: Any, known_names: list[str]) -> str:
    matches = difflib.get_close_matches(str(name).lower(), known_names, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"known: {', '.join(known_names)}"
