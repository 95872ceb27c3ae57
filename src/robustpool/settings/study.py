"""Settings of one study: a corpus, an encoder, the models to compare and the attacks on them."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from robustpool.settings.attack_base import SearchAttack
from robustpool.settings.attacks import AdvGlue, AnyAttack
from robustpool.settings.base import Name, Settings, reject_duplicates
from robustpool.settings.corpora import CORPORA, Corpus
from robustpool.settings.defenses import Control, Smaat
from robustpool.settings.magic_words import Injection, MagicWords, Sweep
from robustpool.settings.models import Model, Train, add_implied_models
from robustpool.settings.resources import AuxiliaryModel, ModelSource
from robustpool.settings.user_data import Label, UserData

PAPER_PROTOCOL = {
    "duplicates": "keep",
    "near_duplicates": None,
    "ascii_only": True,
    "strip_html": True,
    "validation_fraction": 0.25,
    "attack_success": "all",
}
PAPER_ATTACK_DEFAULTS = {"keep_visible": False}
# The defaults under `train: none`.
EVALUATION_ONLY_DEFAULTS = {
    "seeds": [0],
    "folds": 1,
    "max_length": None,
    "models": [{"name": "classifier", "pooling": "cls"}],
}
# The defaults of a scoring task, which are the Top-K paper's.
SCORING_DEFAULTS = {"validation_fraction": 0.25}
SCORING_TRAIN_DEFAULTS = {"epochs": 60, "learning_rate": 2e-5, "batch_size": 32}
# Appended to a study's name to name its holdout study, which has one run per model for export.
HOLDOUT_SUFFIX = "/holdout"


class Analysis(Settings):
    diagnostic_dimensions: int = Field(
        12,
        ge=1,
        description="Number of dimensions in the dimension entry analysis: those whose mean "
        "pooled value for spam most exceeds the mean for ham.",
    )
    dimension_texts: int = Field(
        1000, ge=1, description="Number of training texts used to estimate the intrinsic dimension."
    )
    dimension_threshold: float = Field(
        0.1, gt=0, lt=1, description="Mean projection error that defines the intrinsic dimension."
    )
    dimension_tokens: Literal["auto", "all", "cls", "mean", "last"] = Field(
        "auto",
        description="The tokens whose hidden states are used: `all`, `cls`, `mean` or `last`. "
        "`auto` is `last` for a decoder and `all` otherwise.",
    )
    dimension_centred: bool = Field(
        False,
        description="Subtract the mean hidden state before estimating the intrinsic dimension.",
    )
    projection_texts: int = Field(
        50,
        ge=1,
        description="Number of test texts used to measure the projection error, clean and under "
        "PGD.",
    )
    false_positive_rate: float = Field(
        0.01,
        gt=0,
        lt=1,
        description="Target false-positive rate of the threshold used for `threshold_recall`.",
    )


class Export(Settings):
    false_positive_rate: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Target false-positive rate of the exported threshold. By default it is at "
        "most 0.01, with a threshold no lower than 0.5.",
    )


class Study(Settings):
    name: Name = Field(description="The study's directory under `results_dir`.")
    data: str | UserData = Field(
        description=f"A known corpus ({', '.join(CORPORA)}), or your own files."
    )
    protocol: Literal["default", "paper"] = Field(
        "default", description="`paper` changes the defaults to the Top-K paper's protocol."
    )
    sample: int | None = Field(
        None,
        ge=2,
        description="Number of rows in a stratified subsample; per split, if a known corpus has "
        "predefined splits.",
    )
    sample_seed: int = Field(
        0,
        ge=0,
        description="Seed of the subsample and of the selection of texts for search attacks.",
    )
    ascii_only: bool = Field(False, description="Remove non-ASCII characters.")
    strip_html: bool = Field(False, description="Remove HTML tags and decode entities.")
    duplicates: Literal["group", "keep"] = Field(
        "group",
        description="`group`: duplicates are assigned to the same split in each fold. `keep`: "
        "they are split like any rows, so test messages leak into training.",
    )
    near_duplicates: float | None = Field(
        0.6,
        ge=0.5,
        le=1,
        description="Minimum similarity at which messages count as duplicates; null for exact "
        "duplicates only.",
    )
    seeds: list[NonNegativeInt] = Field(
        [0, 1, 2, 3, 4],
        min_length=1,
        description="Random seeds; each gives different folds and training runs.",
    )
    folds: int = Field(5, ge=1, description="Stratified folds; 1 holds out a fifth for testing.")
    validation_fraction: float = Field(
        0.1, gt=0, lt=1, description="Share of each fold's non-test rows kept for validation."
    )
    encoder: ModelSource = Field(
        "google-bert/bert-base-uncased",
        min_length=1,
        description="A Hugging Face model name or a local directory.",
    )
    encoder_revision: str | None = Field(
        None, description="A commit or tag on the hub; the newest when first fetched if left out."
    )
    max_length: int | None = Field(
        512, ge=4, description="Maximum input length in tokens, including special tokens."
    )
    train: Train | Literal["none"] = Field(
        Train(),
        description="Training settings of all models; `none` if `encoder` is a classifier to "
        "evaluate without training.",
    )
    first_tau: float = Field(
        1e-6,
        ge=1e-30,
        lt=0.5,
        description="In a scoring task: the weight of the regression loss in the first epoch.",
    )
    classes: list[Label] | None = Field(
        None,
        description="With `train: none`: the data's label for each of the classifier's outputs, "
        "if the classifier's label names do not identify them.",
    )
    models: list[Model] = Field(
        min_length=1, description="The models to compare; the first is the baseline."
    )
    attacks: list[AnyAttack] = Field([], description="Attacks on the test rows.")
    sweep: Sweep | None = Field(
        Sweep(),
        description="Repeats the first `magic_words` attack over budgets and positions; null "
        "disables the sweep.",
    )
    attack_success: Literal["caught", "all"] = Field(
        "caught",
        description="Denominator of the attack success rate. `caught`: the spam detected without "
        "attack. `all`: all test spam, so spam missed without attack counts as a "
        "success too.",
    )
    analysis: Analysis = Field(Analysis(), description="Settings of the analyses.")
    quote_messages: bool = Field(
        True,
        description="If false, the report shows no message and no word from one.",
    )
    export: Export = Field(Export(), description="Settings of the exported models.")

    @model_validator(mode="before")
    @classmethod
    def _apply_conditional_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        is_paper_protocol = values.get("protocol") == "paper"
        study = (PAPER_PROTOCOL if is_paper_protocol else {}) | values
        if is_paper_protocol and isinstance(attacks := study.get("attacks"), list):
            expanded_attacks = [
                attack if isinstance(attack, dict) else {"kind": attack} for attack in attacks
            ]
            study["attacks"] = [
                (PAPER_ATTACK_DEFAULTS if attack.get("kind") == "magic_words" else {}) | attack
                for attack in expanded_attacks
            ]
        if str(study.get("train")).lower() == "none" and study.get("train"):
            study = EVALUATION_ONLY_DEFAULTS | study | {"train": "none"}
        data = study.get("data")
        corpus = CORPORA.get(data) if isinstance(data, str) else None
        study.setdefault("quote_messages", corpus is not None)
        if (corpus and corpus.split) or (isinstance(data, dict) and data.get("split") is not None):
            study["folds"] = 1
        if (corpus and corpus.prompts) or (
            isinstance(data, dict) and data.get("score") is not None
        ):
            study = SCORING_DEFAULTS | study
            if isinstance(train := study.get("train", {}), dict):
                study["train"] = SCORING_TRAIN_DEFAULTS | train
        return study

    @field_validator("train", mode="before")
    @classmethod
    def _validate_train(cls, train: Any) -> Any:
        return train if train == "none" else Train.model_validate(train)

    @field_validator("data", mode="before")
    @classmethod
    def _validate_data(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return UserData.model_validate(data)
        if not isinstance(data, str) or data not in CORPORA:
            raise ValueError(
                f"unknown corpus {data!r} (known: {', '.join(CORPORA)}); for your own file, write "
                "{path: FILE, text: COLUMN, label: COLUMN}"
            )
        return data

    @field_validator("models")
    @classmethod
    def _add_implied_models(cls, models: list[Model]) -> list[Model]:
        smaat_poolings = {
            model.name: model.pooling for model in models if isinstance(model.defense, Smaat)
        }
        for model in models:
            if (
                isinstance(model.defense, Control)
                and smaat_poolings.get(model.defense.of) != model.pooling
            ):
                raise ValueError(f"{model.name} controls no SMAAT model of its pooling: remove it")
        return add_implied_models(models)

    @field_validator("seeds")
    @classmethod
    def _sort_unique_seeds(cls, seeds: list[int]) -> list[int]:
        reject_duplicates(seeds, "seed")
        return sorted(seeds)

    @model_validator(mode="after")
    def _validate_scoring_task(self) -> Self:
        if not self.is_scoring:
            return self
        unsupported = [f"the defence of {model.name}" for model in self.models if model.defense]
        unsupported += [
            attack.name for attack in self.attacks if not isinstance(attack, MagicWords)
        ]
        unsupported += [
            "`selection: pgd`" for attack in self.magic_words if attack.selection == "pgd"
        ]
        if not self.trains:
            unsupported.append("`train: none`")
        if self.export.false_positive_rate:
            unsupported.append("a false-positive rate")
        if unsupported:
            raise ValueError(
                f"{unsupported[0]} needs classes, and this data has scores: remove it. A scoring "
                "task takes any pooling, and magic_words as its attack"
            )
        return self

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        reject_duplicates([model.name for model in self.models], "model")
        reject_duplicates([attack.name for attack in self.attacks], "attack")
        if self.sample is not None and self.sample < 2 * self.folds:
            raise ValueError(f"sample: {self.sample} rows are too few for {self.folds} folds")
        injects_words = bool(self.magic_words) and not self.is_scoring
        if self.positive is None and (injects_words or self.export.false_positive_rate):
            subject = "magic words need" if injects_words else "a false-positive rate needs"
            hint = "add one to data, as in `positive: spam`"
            hint = f"{self.data} has none; use adaptive_injection" if self.corpus else hint
            raise ValueError(f"{subject} a positive class: {hint}")
        if len({search.order for search in self.searches}) > 1:
            raise ValueError("all searches share one sample of texts: give them the same `order`")
        if self.fixed_sets and not (self.corpus and self.corpus.folder == "glue"):
            raise ValueError("adv_glue has texts only for the corpora sst2, rte, qnli and qqp")
        return self

    @model_validator(mode="after")
    def _validate_filter_requirements(self) -> Self:
        filter_models = [
            model for model in self.models if model.defense and model.defense.is_filter
        ]
        dependents = [model.name for model in filter_models]
        dependents += [
            f"`long_text` of {model.name}" for model in self.models if model.long_text == "windows"
        ]
        dependents += [attack.name for attack in self.attacks if attack.family == "framing"]
        if dependents and self.positive is None:
            hint = (
                f"{self.data} has none" if self.corpus else "add `positive: spam` or such to data"
            )
            raise ValueError(f"{dependents[0]} needs a positive class: {hint}")
        if filter_models and getattr(self.data, "pair", None):
            raise ValueError(
                f"{filter_models[0].name} takes single texts: list the columns under `text`"
            )
        for model in (model for model in self.models if model.certifies):
            if self.strip_html or self.ascii_only:
                raise ValueError(
                    f"{model.name} needs `strip_html: false` and `ascii_only: false`: with them, "
                    "inserted text could erase or alter the message's own words"
                )
            if any(getattr(attack, "features", False) for attack in self.attacks):
                raise ValueError(f"{model.name} pools no layers for `features: true`: remove that")
        return self

    @model_validator(mode="after")
    def _validate_evaluation_only(self) -> Self:
        if self.trains:
            if self.max_length is None:
                raise ValueError("max_length must be a number, except with `train: none`")
            if self.classes is not None:
                raise ValueError("`classes` is for `train: none`; a new head takes the data's")
            return self
        if other_poolings := [model.pooling for model in self.models if model.pooling != "cls"]:
            raise ValueError(
                "with `train: none` the classifier keeps its own head, so there is no "
                f"{other_poolings[0]} pooling: remove it from models, or train"
            )
        if retrained_names := [
            model.name for model in self.models if model.defense and not model.refits
        ]:
            raise ValueError(
                f"{retrained_names[0]} is trained from the start, so `train` cannot be none"
            )
        if custom_classifier_names := [
            model.name for model in self.models if model.defense and model.defense.classifier
        ]:
            raise ValueError(
                f"{custom_classifier_names[0]} builds on a model trained here, so `train` cannot "
                "be none"
            )
        learner_names = [attack.name for attack in self.attacks if attack.needs_training_rows]
        learner_names += [model.name for model in self.models if model.refits]
        if self.tests_all_rows and learner_names:
            raise ValueError(
                f"{learner_names[0]} learns from other rows than it is tested on, and all rows "
                "are test rows here: set `folds: 5`"
            )
        return self

    @property
    def is_scoring(self) -> bool:
        """Whether the labels are scores."""
        data = self.data
        return bool(CORPORA[data].prompts) if isinstance(data, str) else data.score is not None

    @property
    def trains(self) -> bool:
        return self.train != "none"

    @property
    def tests_all_rows(self) -> bool:
        """Whether there are no training rows."""
        data = self.data
        has_split = CORPORA[data].split if isinstance(data, str) else data.split is not None
        return not (self.trains or has_split or self.folds > 1)

    @property
    def magic_words(self) -> list[MagicWords]:
        return [attack for attack in self.attacks if isinstance(attack, MagicWords)]

    @property
    def searches(self) -> list[SearchAttack]:
        return [attack for attack in self.attacks if isinstance(attack, SearchAttack)]

    @property
    def fixed_sets(self) -> list[AdvGlue]:
        return [attack for attack in self.attacks if isinstance(attack, AdvGlue)]

    def get_standard_model(self, model: Model) -> Model | None:
        """Return the undefended model with the pooling of `model`, or None.

        A model with the same `long_text` is preferred. The monotone filter has no standard model.
        """
        same_pooling = (
            candidate for candidate in self.models if candidate.pooling == model.pooling
        )
        candidates = (
            candidate for candidate in same_pooling if not (candidate.defense or model.certifies)
        )
        return min(
            candidates, key=lambda candidate: candidate.long_text != model.long_text, default=None
        )

    def get_initial_model(self, model: Model) -> Model | None:
        """Return the model whose weights initialize `model`, or None."""
        return self.get_standard_model(model) if model.refits else None

    def get_transfer_sources(self, model: Model) -> list[str]:
        """Return the names of the models whose adversarial texts are transferred to `model`.

        In a regular study these are all other models, so that every model is evaluated on the same
        texts. A holdout study uses only the baseline and the initial model: an export is not
        compared with other models, and must not require training all of them.
        """
        is_holdout = self.name.endswith(HOLDOUT_SUFFIX)
        models = [self.models[0], self.get_initial_model(model)] if is_holdout else self.models
        names = (donor.name for donor in models if donor)
        return [name for name in dict.fromkeys(names) if name != model.name]

    def uses_windows(self, model: Model) -> bool:
        default = self.has_export_threshold and not model.certifies
        return model.long_text == "windows" if model.long_text else default

    @property
    def has_export_threshold(self) -> bool:
        return self.name.endswith(HOLDOUT_SUFFIX) and self.positive is not None

    def is_trained(self, model: Model) -> bool:
        return self.trains or model.refits

    @property
    def auxiliary_models(self) -> dict[str, AuxiliaryModel]:
        return {
            helper.name: helper for search in self.searches for helper in search.auxiliary_models
        }

    @property
    def corpus(self) -> Corpus | None:
        return CORPORA[self.data] if isinstance(self.data, str) else None

    @property
    def positive(self) -> str | None:
        """The positive class as spelled in the config, before it is matched to a data label."""
        return (CORPORA[self.data] if isinstance(self.data, str) else self.data).positive

    @property
    def holdout(self) -> "Study":
        overrides = {
            "name": self.name + HOLDOUT_SUFFIX,
            "seeds": self.seeds[:1],
            "folds": 1,
            "sweep": None,
        }
        return self.model_copy(update=overrides)

    @property
    def run_count(self) -> int:
        return sum(map(self.is_trained, self.models)) * len(self.seeds) * self.folds

    @property
    def sweep_points(self) -> list[Injection]:
        if self.sweep is None or not self.magic_words:
            return []
        attack = self.magic_words[0]
        return [
            attack.create_injection(position=position, budget=budget)
            for position in dict.fromkeys(self.sweep.positions)
            for budget in sorted({*self.sweep.budgets, attack.budget})
        ]
