"""Settings of the defences and of SMAAT's control models, and the registry of defence kinds."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from robustpool.settings.base import (
    Name,
    Settings,
    create_kind_validator,
    ensure_list,
    reject_duplicates,
)
from robustpool.settings.resources import Lexicon, get_lexicon_files


class Defense(Settings):
    # Whether training starts from the weights of the standard run with the same pooling.
    refits: ClassVar[bool] = False
    # The class to instantiate instead of `Classifier`, as `module:name`.
    classifier: ClassVar[str | None] = None
    # Whether the defence requires a positive class and the raw text of the messages.
    is_filter: ClassVar[bool] = False

    kind: str = Field(description="One of the kinds below.")

    @property
    def entry_point(self) -> str:
        """The trainer function, as `module:name`."""
        return f"robustpool.defenses.{self.kind}:train_{self.kind}"

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        """Return the paths of the lexicons that training reads, by role."""
        return {}


class FreeLb(Defense):
    steps: int = Field(
        10, ge=1, description="Number of ascent steps, each with a forward and a backward pass."
    )
    step_size: float = Field(0.03, ge=0, description="L2 norm of one ascent step, per text.")
    start: float = Field(0.05, ge=0, description="Scale of the random initial perturbation.")
    max_gradient_norm: float = Field(
        1.0, gt=0, description="Maximum norm of the weight gradient (gradient clipping)."
    )


class SynonymDefense(Defense):
    synonyms: Lexicon = Field(
        "counter_fitted",
        description="The defence's synonym source: `wordnet`, `counter_fitted`, or a file of word "
        "vectors or of neighbours.",
    )
    word_cosine: float = Field(
        0.8,
        ge=0.5,
        le=1,
        description="Minimum cosine similarity between the vectors of a word and its synonym.",
    )

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        return get_lexicon_files(self.synonyms, data_dir)


class Ascc(SynonymDefense):
    neighbours: int = Field(
        50, ge=1, le=1000, description="Maximum number of synonyms in a word's convex combination."
    )
    steps: int = Field(
        5, ge=1, description="Number of Adam steps that optimise the combination weights."
    )
    step_size: float = Field(
        1.0, gt=0, description="Adam's learning rate for the combination weights."
    )
    sparsity: float = Field(
        10.0, ge=0, description="Coefficient of the entropy penalty on the combination weights."
    )
    kl_weight: float = Field(
        4.0, ge=0, description="Coefficient of the KL divergence in the training loss."
    )


class Dne(SynonymDefense):
    classifier: ClassVar = "robustpool.defenses.dne:DneClassifier"

    neighbours: int = Field(
        50,
        ge=1,
        le=1000,
        description="Maximum number of one-hop and two-hop synonyms, in total, in a word's "
        "mixture.",
    )
    concentration: float = Field(
        1.0, ge=0.01, description="Dirichlet concentration of the word and its one-hop synonyms."
    )
    decay: float = Field(
        0.5, ge=0.01, le=1, description="Factor applied to `concentration` for two-hop synonyms."
    )
    steps: int = Field(
        3, ge=0, description="Number of gradient ascent steps on the mixture during training."
    )
    step_size: float = Field(10.0, ge=0, description="L2 norm of one ascent step, per word.")
    max_gradient_norm: float = Field(
        1.0, gt=0, description="Maximum norm of the weight gradient (gradient clipping)."
    )
    samples: int = Field(
        16, ge=1, le=10_000, description="Number of sampled mixtures averaged in one inference."
    )


# SAFER's threat models: one word, or any number of words, replaced by the defender's synonyms.
SUBSTITUTION_THREATS = ("one_swap", "all_swaps")


class Safer(SynonymDefense):
    classifier: ClassVar = "robustpool.defenses.safer:SaferClassifier"

    neighbours: int = Field(
        100, ge=2, le=1000, description="Maximum number of words in a perturbation set."
    )
    samples: int = Field(
        100, ge=1, le=10_000, description="Number of sampled texts that vote in one inference."
    )
    confidence: float = Field(
        0.99,
        ge=0.5,
        lt=1,
        description="Confidence level of the Clopper-Pearson interval used for certification.",
    )


class Tmd(Defense):
    refits: ClassVar[bool] = True
    classifier: ClassVar = "robustpool.defenses.tmd:TmdClassifier"

    latent: int = Field(
        100, ge=1, le=4096, description="Dimension of the generator's noise vector."
    )
    codes: int = Field(
        10, ge=1, le=1000, description="Number of discrete latent codes of the InfoGAN."
    )
    width: int = Field(256, ge=1, le=4096, description="Width of the InfoGAN's hidden layers.")
    steps: int = Field(
        3000,
        ge=1,
        le=10**6,
        description="Number of InfoGAN training steps, with a batch size of 64.",
    )
    learning_rate: float = Field(2e-4, gt=0, description="Adam's learning rate for the InfoGAN.")
    candidates: int = Field(
        30, ge=1, le=1000, description="Number of candidate vectors generated in one inference."
    )


class Rsmi(Defense):
    classifier: ClassVar = "robustpool.defenses.rsmi:RsmiClassifier"

    noise: float = Field(
        0.2,
        ge=0,
        description="Standard deviation of the Gaussian noise added to the hidden states.",
    )
    every: int = Field(
        3,
        ge=1,
        description="Interval between the layers whose output gets noise, starting at the first "
        "layer.",
    )
    salient: int = Field(
        5,
        ge=1,
        le=512,
        description="Number of tokens with the largest gradient norm that are candidates for "
        "masking.",
    )
    masks: int = Field(2, ge=0, description="Number of tokens to mask; at most `salient`.")
    first_samples: int = Field(
        5,
        ge=1,
        le=1000,
        description="Number of first-stage forward passes, which mask the tokens with the largest "
        "gradient norm.",
    )
    samples: int = Field(
        50,
        ge=1,
        le=1000,
        description="Number of second-stage forward passes, which use random masks and run only "
        "if the first-stage predictions disagree.",
    )

    @model_validator(mode="after")
    def _validate_mask_count(self) -> Self:
        if self.masks > self.salient:
            raise ValueError(f"`masks` are drawn from the {self.salient} `salient`: raise that")
        return self


# The threat models of the monotone filter.
INSERTION_THREATS = ("append", "prepend", "insert")
MONOTONE_POOLING = "top12"


def get_bound_key(threat: str) -> str:
    """Return the prediction key of the decisions that are certified against `threat`."""
    return f"bound:{threat}"


class Monotone(Defense):
    classifier: ClassVar = "robustpool.model.monotone:MonotoneClassifier"
    is_filter: ClassVar[bool] = True

    views: int = Field(
        3, ge=1, le=8, description="Number of overlapping segmentations of each message."
    )
    segment: int = Field(
        28,
        ge=1,
        le=1000,
        description="Mean number of tokens between two segment boundaries, averaged over the "
        "vocabulary.",
    )
    longest: int = Field(56, ge=1, le=500, description="Maximum number of tokens in a segment.")
    features: int = Field(8, ge=1, le=128, description="Number of evidence features per token.")
    bound_weight: float = Field(
        0.5,
        ge=0,
        le=1,
        description="Weight of the loss on the certified bound; the clean loss has the remaining "
        "weight.",
    )
    learning_rate: float | None = Field(
        None, gt=0, description="Learning rate before the decay; defaults to `train.learning_rate`."
    )


class Injected(Defense):
    is_filter: ClassVar[bool] = True

    share: float = Field(
        0.5,
        gt=0,
        le=1,
        description="Probability that words are injected into a positive training message.",
    )
    budget: int = Field(15, ge=1, description="Maximum number of words injected into a message.")
    words: int = Field(
        50,
        ge=1,
        description="Number of candidate words: those that a linear model weights most strongly "
        "against the positive class.",
    )


EpsilonGrid = Annotated[
    list[Annotated[float, Field(ge=0)]], Field(min_length=1), BeforeValidator(ensure_list)
]
LearningRateGrid = Annotated[
    list[Annotated[float, Field(gt=0)]], Field(min_length=1), BeforeValidator(ensure_list)
]


class Smaat(Defense):
    refits: ClassVar[bool] = True

    layer: Literal["auto", "head"] | int = Field(
        "auto",
        description="The layer to perturb: `auto` (selected by intrinsic dimension), `head`, or "
        "an index from 0 (the embedding output) to the number of layers (the head).",
    )
    epsilon: EpsilonGrid | None = Field(
        None,
        description="Perturbation radius, or a list of radii to select from on validation rows.",
    )
    learning_rate: LearningRateGrid | None = Field(
        None, description="Learning rate, or a list of rates to select from on validation rows."
    )
    norm: Literal["linf", "l2"] = Field(
        "linf", description="Norm that bounds the perturbation: `linf`, or `l2` per vector."
    )
    steps: int = Field(5, ge=1, description="PGD steps, from a random start.")
    step_size: float | None = Field(
        None,
        gt=0,
        description="PGD step size as a fraction of `epsilon`; defaults to 2.5 / `steps`.",
    )
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="`adamw` or plain `sgd`.")
    epochs: int = Field(10, ge=1, description="Passes over the training rows.")
    batch_size: int = Field(64, ge=1, description="Texts per optimiser step.")
    weight_decay: float = Field(0.01, ge=0, description="The optimiser's weight decay.")
    train_pooler: bool = Field(
        False,
        description="At the head of an already trained classifier: perturb the input of its "
        "pooler, and train the pooler too.",
    )
    controls: bool = Field(True, description="Add the models `<name>.refit` and `<name>.scaled`.")

    @field_validator("layer", mode="before")
    @classmethod
    def _validate_layer(cls, layer: Any) -> Any:
        if layer not in ("auto", "head") and not (type(layer) is int and layer >= 0):
            raise ValueError(f"expected auto, head or a number from 0, not {layer!r}")
        return layer

    @field_validator("epsilon", "learning_rate")
    @classmethod
    def _sort_unique_values(cls, values: list[float] | None) -> list[float] | None:
        reject_duplicates(values or [], "the value")
        return values and sorted(values)


class Control(Defense):
    """A control for the SMAAT model named by `of`.

    The kind `refit` repeats that model's training with epsilon 0. The kind `scaled` is the standard
    model with its logits scaled to that model's magnitude.
    """

    refits: ClassVar[bool] = True

    of: Name

    @property
    def entry_point(self) -> str:
        return f"robustpool.defenses.controls:train_{self.kind}"


KINDS: dict[str, type[Defense]] = {
    "smaat": Smaat,
    "freelb": FreeLb,
    "ascc": Ascc,
    "dne": Dne,
    "safer": Safer,
    "tmd": Tmd,
    "rsmi": Rsmi,
    "monotone": Monotone,
    "injected": Injected,
    "refit": Control,
    "scaled": Control,
}
CONTROLS = ("refit", "scaled")

AnyDefense = Annotated[
    SerializeAsAny[Defense], BeforeValidator(create_kind_validator("defense", KINDS))
]
