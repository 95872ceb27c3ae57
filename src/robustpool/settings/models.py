"""Settings of a study's models and of their training, and the registry of poolings."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from robustpool.settings.base import NAME_PATTERN, Name, Settings
from robustpool.settings.defenses import CONTROLS, MONOTONE_POOLING, AnyDefense, Monotone, Smaat


@dataclass(frozen=True)
class PoolingSpec:
    """A pooling implementation. Only the jobs that select it depend on its code.

    Attributes:
        code: The pooling class, as `module:name`.
        arguments: The keyword arguments of its constructor.
    """

    code: str
    arguments: dict[str, Any] = field(default_factory=dict)


POOLINGS = {
    "cls": PoolingSpec("robustpool.pooling:ClsPooling"),
    "mean": PoolingSpec("robustpool.pooling:MeanPooling"),
    "max": PoolingSpec("robustpool.pooling:TopKPooling", {"k": 1}),
}


def parse_pooling(pooling: str) -> list[PoolingSpec]:
    """Parse a name such as `cls+top3` into the poolings whose outputs are concatenated."""
    is_hybrid = pooling.startswith("cls+") and pooling != "cls+cls"
    name = pooling.removeprefix("cls+") if is_hybrid else pooling
    if top_k_match := re.fullmatch(r"top([1-9][0-9]*)", name):
        part = PoolingSpec("robustpool.pooling:TopKPooling", {"k": int(top_k_match[1])})
    elif name in POOLINGS:
        part = POOLINGS[name]
    else:
        raise ValueError(
            f"unknown pooling {pooling!r} (known: {', '.join(POOLINGS)}, top<K> with K of 1 or "
            "more, and cls+ before any of the others)"
        )
    return [POOLINGS["cls"], part] if is_hybrid else [part]


class Model(Settings):
    pooling: str = Field(description="cls, mean, max, top<K>, cls+mean, cls+max or cls+top<K>.")
    name: Name = Field(
        description="The model's name in tables and paths; defaults to the pooling, followed by "
        "`+` and the defence if there is one."
    )
    defense: AnyDefense | None = Field(None, description="A defence's kind, or its settings.")
    long_text: Literal["windows", "truncate"] | None = Field(
        None,
        description="`windows` or `truncate`, for a text beyond `max_length`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, values: Any) -> Any:
        values = {"pooling": values} if isinstance(values, str) else values
        if not isinstance(values, dict):
            return values
        if not (defense := values.get("defense")):
            return {"name": values.get("pooling"), **values}
        kind = defense.get("kind") if isinstance(defense, dict) else defense
        if kind == "monotone" and "pooling" not in values:
            return {"name": kind, "pooling": MONOTONE_POOLING, **values}
        values = {"pooling": "cls", **values}
        return {"name": f"{values['pooling']}+{kind}", **values}

    @field_validator("pooling")
    @classmethod
    def _validate_pooling(cls, pooling: str) -> str:
        parse_pooling(pooling)
        return pooling

    @model_validator(mode="after")
    def _validate_monotone(self) -> Self:
        if self.certifies and (self.k is None or self.pooling.startswith("cls")):
            raise ValueError(
                f"monotone pools by top<K> or max, not {self.pooling}: leave `pooling` out"
            )
        if self.certifies and self.long_text:
            raise ValueError("monotone reads all of a text by its own segments: remove `long_text`")
        return self

    @property
    def certifies(self) -> bool:
        return isinstance(self.defense, Monotone)

    @property
    def refits(self) -> bool:
        return self.defense is not None and self.defense.refits

    @property
    def k(self) -> int | None:
        """The number of tokens selected per dimension; None unless the pooling is Top-K or max."""
        return parse_pooling(self.pooling)[-1].arguments.get("k")


def add_implied_models(models: list[Model]) -> list[Model]:
    """Return `models` plus the standard models that defences start from and SMAAT's controls."""
    all_models = list(models)
    for model in models:
        shared_fields = {"pooling": model.pooling, "long_text": model.long_text}
        has_standard = any(
            other.pooling == model.pooling and not other.defense for other in all_models
        )
        if model.refits and not has_standard:
            if any(other.name.lower() == model.pooling for other in all_models):
                raise ValueError(
                    f"{model.name} starts from a standard run, which needs the name "
                    f"{model.pooling!r}: rename the model that has it"
                )
            all_models.append(Model.model_validate(shared_fields))
        if isinstance(model.defense, Smaat) and model.defense.controls:
            if not re.fullmatch(NAME_PATTERN, f"{model.name}.scaled"):
                raise ValueError(f"shorten {model.name!r}: its controls add 7 characters to it")
            for kind in CONTROLS:
                control_fields = shared_fields | {"name": f"{model.name}.{kind}"}
                control = Model.model_validate(
                    control_fields | {"defense": {"kind": kind, "of": model.name}}
                )
                if control not in all_models:
                    all_models.append(control)
    return all_models


class Train(Settings):
    epochs: int = Field(
        2,
        ge=1,
        description="Passes over the training rows; the weights of the last epoch are kept.",
    )
    learning_rate: float = Field(5e-5, gt=0, description="AdamW's constant learning rate.")
    batch_size: int = Field(64, ge=1, description="Messages per optimiser step.")
    weight_decay: float = Field(
        0.01, ge=0, description="AdamW's weight decay, applied to all parameters."
    )
