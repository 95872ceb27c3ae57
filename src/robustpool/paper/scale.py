"""Descriptions of how a study differs from the paper's scale and settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from robustpool.paper.published import PaperScale
from robustpool.settings.attack_base import NO_ATTACK
from robustpool.settings.study import Study

# The Hugging Face Hub also resolves its oldest models without these owner prefixes.
OWNER_PREFIXES = ("google-bert/", "FacebookAI/")


def find_study_shortfalls(scale: PaperScale, study: Study, row_count: int) -> Iterator[str]:
    yield from _describe_differences(scale.settings, study.model_dump(mode="json"))
    for name, actual, minimum in (
        ("the number of rows", row_count, scale.rows),
        ("the number of seeds", len(study.seeds), scale.seeds),
    ):
        if actual < minimum:
            yield f"{name} is {actual:,}, below {minimum:,}"
    if scale.baseline not in (None, study.models[0].name):
        yield f"the first model is not {scale.baseline}"


def find_model_shortfalls(scale: PaperScale, study: Study, name: str) -> Iterator[str]:
    expected = scale.models.get(name, {"pooling": name, "defense": None})
    if model := next((candidate for candidate in study.models if candidate.name == name), None):
        yield from _describe_differences(expected, model.model_dump(mode="json"), f"{name}.")
    else:
        yield f"it has no model {name}"


def find_attack_shortfalls(
    scale: PaperScale, study: Study, name: str, neighbours_file: str
) -> Iterator[str]:
    """Yield the differences of attack `name`; `neighbours_file` is "" if it uses no synonyms."""
    if attack := next((candidate for candidate in study.attacks if candidate.name == name), None):
        yield from _describe_differences(
            scale.attacks[name], attack.model_dump(mode="json"), f"{name}."
        )
    elif name != NO_ATTACK:
        yield f"it has no attack {name}"
    if ".json" in neighbours_file:
        yield f"{name} has a short table of neighbours, and not the word vectors"


def _describe_differences(
    expected: Mapping[str, Any], actual: Any, path: str = ""
) -> Iterator[str]:
    for key, expected_value in expected.items():
        actual_value = actual.get(key) if isinstance(actual, dict) else None
        if isinstance(expected_value, dict):
            yield from _describe_differences(expected_value, actual_value, f"{path}{key}.")
        elif expected_value not in (
            actual_value,
            *(f"{owner}{actual_value}" for owner in OWNER_PREFIXES),
        ):
            actual_text, expected_text = (
                "unset" if value is None else value for value in (actual_value, expected_value)
            )
            yield f"{path}{key} is {actual_text}, not {expected_text}"
