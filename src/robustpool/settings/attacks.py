"""Settings of adaptive injection, embedding PGD and AdvGLUE, and the registry of attack kinds."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from robustpool.settings.attack_base import Attack, Family, SearchAttack
from robustpool.settings.base import create_kind_validator
from robustpool.settings.magic_words import MagicWords
from robustpool.settings.substitution import BertAttack, DeepWordBug, HotFlip, SynonymSwap


class AdaptiveInjection(SearchAttack):
    mode: Literal["message", "universal"] = Field(
        "message",
        description="`universal`: one word list for all texts of a class, learned on training "
        "rows. `message`: the universal list, then refined for each text.",
    )
    budget: int = Field(15, ge=1, description="Maximum number of words to inject.")
    position: Literal["any", "single", "start", "end", "scattered"] = Field(
        "any",
        description="`start`, `end`, `scattered`, `single` (any one position), or `any` of these.",
    )
    queries: int = Field(500, ge=1, description="Maximum number of queries per text.")
    learning_queries: int = Field(
        10_000, ge=100, description="Maximum number of queries for learning a universal list."
    )
    against: Literal["positive", "others"] = Field(
        "positive",
        description="The messages to attack. `others` injects words into messages outside the "
        "positive class, to cause false positives.",
    )

    @property
    def family(self) -> Family:
        return "framing" if self.against == "others" else "text"

    @property
    def needs_training_rows(self) -> bool:
        return self.mode == "universal"

    @property
    def entry_point(self) -> str:
        return "robustpool.attacks.adaptive_injection:build_adaptive_injection"

    def get_query_budget(self, word_count: int) -> float:
        return self.queries


class EmbeddingPgd(SearchAttack):
    epsilon: float = Field(
        0.003,
        gt=0,
        description="Maximum absolute change of each embedding value (the L-infinity radius).",
    )
    steps: int = Field(50, ge=1, description="Number of gradient steps.")
    features: bool = Field(
        False,
        description="Retry the texts on which PGD fails, with the feature-level attack added.",
    )

    @property
    def family(self) -> Family:
        return "embedding"

    @property
    def needs_training_rows(self) -> bool:
        return self.features

    @property
    def entry_point(self) -> str:
        return "robustpool.attacks.embedding:build_embedding_pgd"


class AdvGlue(Attack):
    @property
    def family(self) -> Family:
        return "fixed"


KINDS: dict[str, type[Attack]] = {
    "magic_words": MagicWords,
    "adaptive_injection": AdaptiveInjection,
    "pwws": SynonymSwap,
    "textfooler": SynonymSwap,
    "bert_attack": BertAttack,
    "deepwordbug": DeepWordBug,
    "hotflip": HotFlip,
    "embedding_pgd": EmbeddingPgd,
    "adv_glue": AdvGlue,
}


AnyAttack = Annotated[
    SerializeAsAny[Attack], BeforeValidator(create_kind_validator("attack", KINDS))
]
