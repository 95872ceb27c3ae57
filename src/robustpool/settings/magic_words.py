"""Settings of the magic-words attack and of its sweep over budgets and positions."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from robustpool.settings.attack_base import Attack
from robustpool.settings.base import Settings

Position = Literal["end", "start", "scattered"]
Selection = Literal["weights", "pgd"]

SELECTIONS = {
    "weights": "robustpool.attacks.magic_words:select_by_weights",
    "pgd": "robustpool.attacks.magic_words:select_by_pgd",
}


class Injection(Settings):
    """The selection and placement of words. Equal injections are evaluated only once."""

    selection: Selection = Field(
        "weights",
        description="`weights`: the words that a linear model weights most strongly towards ham, "
        "as the paper describes. `pgd`: PGD with the ham-only filter, as the authors' "
        "code does.",
    )
    budget: int = Field(15, ge=1, description="Maximum number of words to inject.")
    position: Position = Field("end", description="`end`, `start` or `scattered`.")
    keep_visible: bool = Field(
        True,
        description="Inject the words within the first `max_length` tokens. If false, truncation "
        "removes them from long messages.",
    )

    @property
    def key(self) -> str:
        visibility = "visible" if self.keep_visible else "anywhere"
        return f"{self.selection}-{self.budget}-{self.position}-{visibility}"


class MagicWords(Injection, Attack):
    @property
    def needs_training_rows(self) -> bool:
        return True

    def create_injection(self, **overrides: Any) -> Injection:
        return Injection(**self.model_dump(include=set(Injection.model_fields)) | overrides)


class Sweep(Settings):
    budgets: list[PositiveInt] = Field(
        [2, 5, 10], description="Budgets to evaluate in addition to the attack's `budget`."
    )
    positions: list[Position] = Field(
        ["end", "start", "scattered"], min_length=1, description="Injection positions to evaluate."
    )
