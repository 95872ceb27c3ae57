"""Base classes of the attack settings, and the reserved attack names."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from robustpool.settings.base import Name, Settings
from robustpool.settings.resources import AuxiliaryModel

NO_ATTACK = "none"
WORST_CASE = "worst_case"
# The prediction key of clean decisions at the threshold for `analysis.false_positive_rate`.
THRESHOLD_PREDICTION_KEY = "rate:clean"

# Only the `text` family counts for the worst case: attacks that produce real text from the study's
# test rows. `framing` attacks cause false positives, and are excluded.
Family = Literal["text", "framing", "embedding", "fixed"]


class Attack(Settings):
    # Overrides of the field defaults, keyed by `kind`.
    defaults: ClassVar[dict[str, dict[str, Any]]] = {}

    kind: str = Field(description="One of the kinds below.")
    name: Name = Field(description="The attack's name in tables; defaults to `kind`.")

    @model_validator(mode="before")
    @classmethod
    def _apply_kind_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            "name": values.get("kind"),
            **cls.defaults.get(values.get("kind", ""), {}),
            **values,
        }

    @field_validator("name")
    @classmethod
    def _reject_reserved_name(cls, name: str) -> str:
        if name in (NO_ATTACK, WORST_CASE):
            raise ValueError(f"{name!r} has its own meaning in the tables; choose another name")
        return name

    @property
    def family(self) -> Family:
        return "text"

    @property
    def writes_text(self) -> bool:
        return self.family in ("text", "framing")

    @property
    def needs_training_rows(self) -> bool:
        return False

    @property
    def key(self) -> str:
        """The key of this attack's rows in a run's predictions. Magic-word keys have no colon."""
        return f"attack:{self.name}"


class SearchAttack(Attack):
    """An attack that queries the model, on a sample of the test rows."""

    examples: int = Field(200, ge=1, description="Number of test texts to attack in each run.")
    order: Literal["random", "file"] = Field(
        "random",
        description="Order in which test texts are selected: `random` (seeded by `sample_seed`) "
        "or `file` (the order in the data).",
    )
    score: Literal["margin", "probability"] = Field(
        "margin",
        description="The objective of the search. `probability` is used in the literature; it "
        "saturates with large logits, which stalls the search.",
    )
    draws: int = Field(
        8,
        ge=1,
        description="Number of model outputs averaged per query, if the model's inference is "
        "random.",
    )
    noise: Literal["aware", "ignored"] = Field(
        "aware",
        description="Handling of random inference. `ignored` follows the literature: one model "
        "output per query, and the first misclassification counts as a success.",
    )

    @property
    def rescored_key(self) -> str:
        """The prediction key of new predictions on the adversarial texts.

        It differs from `key` only if the search ignored the randomness of inference.
        """
        return f"rescored:{self.name}" if self.noise == "ignored" and self.writes_text else self.key

    @property
    def entry_point(self) -> str:
        """The function that builds the recipe, as `module:name`."""
        raise NotImplementedError

    @property
    def auxiliary_models(self) -> list[AuxiliaryModel]:
        return []

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        """Return the paths of the lexicons and word lists that the attack reads, by role."""
        return {}

    def get_query_budget(self, word_count: int) -> float:
        """Return the maximum number of queries for a text of `word_count` words."""
        return float("inf")

    def get_transfer_key(self, model_name: str) -> str:
        """Return the prediction key of the adversarial texts found against `model_name`."""
        return f"transfer:{model_name}:{self.name}"
