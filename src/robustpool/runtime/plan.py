"""What each job depends on. A job is handed these settings and inputs and no others, and it
reruns when they, or the code that it reaches, change."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robustpool.errors import UserError
from robustpool.runtime.fingerprint import PACKAGE
from robustpool.runtime.layout import OUTPUTS, SCORING_SCRIPTS, Job
from robustpool.runtime.makers import makers
from robustpool.settings.attack_base import SearchAttack
from robustpool.settings.attacks import EmbeddingPgd
from robustpool.settings.config import Config
from robustpool.settings.corpora import CORPORA
from robustpool.settings.defenses import Control, Defense, Smaat
from robustpool.settings.magic_words import SELECTIONS
from robustpool.settings.models import Model, parse_pooling
from robustpool.settings.resources import ADV_GLUE, get_lexicon_files, get_local_directory
from robustpool.settings.study import Study
from robustpool.settings.user_data import UserData

MAKER_OF = {output: rule for rule, outputs in OUTPUTS.items() for output in outputs}
CLEANING = ("ascii_only", "strip_html")
TEMPLATES = {"templates": PACKAGE / "report" / "templates"}
OWN_READER = "robustpool.data.user_data:read_user_data"
AS_IT_IS = "robustpool.model.hf_classifier:HfClassifier"
NON_NEGATIVE = "robustpool.analysis.non_negative:predict_non_negative"
STANDARD = "robustpool.training.context:train_standard"
# By whether the study trains.
FETCHERS = {
    True: "robustpool.model.pretrained:fetch_encoder",
    False: "robustpool.model.hf_classifier:fetch_classifier",
}


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Any]
    # Output names of other rules, each with the jobs whose output it is.
    inputs: dict[str, list[Job]]
    # Files from outside the workflow, which count by their content.
    sources: dict[str, Path] = field(default_factory=dict)
    # Code that a setting selects, as `module:name`.
    variants: tuple[str, ...] = ()
    # The user's files, which count as one source however many they are.
    own_data: UserData | None = None


def recipe_of(job: Job, config: Config) -> Recipe:
    if job.rule == "paper":
        return _paper(job, config)
    recipe: Recipe = getattr(_Plan(job, config.get_study(job.study), config), job.rule)()
    return recipe


def _paper(job: Job, config: Config) -> Recipe:
    plans = {study.name: _Plan(job, study, config) for study in config.studies}
    inputs: dict[str, list[Job]] = {}
    for plan in plans.values():
        for name, jobs in (plan._tables | plan._needs("examples")).items():
            inputs.setdefault(name, []).extend(jobs)
    settings = {
        "paper": config.paper,
        "studies": {name: plan.study for name, plan in plans.items()},
        "neighbours": {name: plan._neighbours for name, plan in plans.items()},
    }
    return Recipe(settings, inputs, TEMPLATES | {"published": PACKAGE / "paper/published.yaml"})


def script_of(job: Job, config: Config) -> Path:
    has_own = job.rule in SCORING_SCRIPTS and config.get_study(job.study).is_scoring
    return job.script("scoring" if has_own else "")


def _shaping(defense: Defense | None) -> Defense | None:
    """Whether a model has controls does not change its weights."""
    return defense.model_copy(update={"controls": True}) if isinstance(defense, Smaat) else defense


@dataclass(frozen=True)
class _Plan:
    """One method per rule."""

    job: Job
    study: Study
    config: Config

    def preprocess(self) -> Recipe:
        data = self.study.data
        settings = self._pick(
            "data", "sample", "sample_seed", "near_duplicates", "tests_all_rows", *CLEANING
        )
        if isinstance(data, UserData):
            return Recipe(settings, {}, variants=(OWN_READER,), own_data=data)
        corpus = CORPORA[data]
        folder = self.config.data_dir / (corpus.folder or data)
        return Recipe(
            settings,
            {},
            sources={source.file: source.resolve_path(folder) for source in corpus.sources},
            variants=(corpus.reader,),
        )

    def folds(self) -> Recipe:
        settings = self._pick("folds", "validation_fraction", "duplicates", "tests_all_rows")
        return Recipe(settings, self._needs("examples"))

    def fetch_encoder(self) -> Recipe:
        settings, variants = self._pick("max_length"), (FETCHERS[self.study.trains],)
        if folder := get_local_directory(self.study.encoder):
            return Recipe(settings, {}, {"encoder": folder}, variants)
        return Recipe(settings | self._pick("encoder", "encoder_revision"), {}, variants=variants)

    def fetch_helper(self) -> Recipe:
        helper = self._named("helper", self.study.auxiliary_models)
        if folder := get_local_directory(helper.source):
            return Recipe({"role": helper.role}, {}, sources={"model": folder})
        return Recipe({"role": helper.role, "model": helper.source}, {})

    def fixed_set(self) -> Recipe:
        settings = self._pick("data", *CLEANING) | {
            "classes": CORPORA[str(self.study.data)].classes
        }
        return Recipe(settings, {}, sources={"archive": self.config.data_dir / ADV_GLUE})

    def tokenize(self) -> Recipe:
        return Recipe(self._pick("max_length"), self._needs("examples", "encoder"))

    def magic_words(self) -> Recipe:
        budgets: dict[str, int] = {}
        for each in (*self.study.magic_words, *self.study.sweep_points):
            budgets[each.selection] = max(each.budget, budgets.get(each.selection, 0))
        return Recipe(
            {"budgets": budgets, **self._positive},
            self._needs("examples", "folds"),
            variants=tuple(SELECTIONS[selection] for selection in sorted(budgets)),
        )

    def inject(self) -> Recipe:
        wanted = [
            *(each.create_injection() for each in self.study.magic_words),
            *self.study.sweep_points,
        ]
        injections = sorted(set(wanted), key=lambda injection: injection.key)
        return Recipe(
            {"injections": injections, **self._positive, **self._pick("max_length")},
            self._needs("examples", "folds", "words", "encoder"),
        )

    def train(self) -> Recipe:
        model, defense = self._model, self._model.defense
        if not self.study.is_trained(model):
            raise UserError(f"with `train: none`, {model.name} has no weights of its own")
        if self.study.is_scoring:
            return self._with_model(self._pick("train", "first_tau"), "tokens", "folds", "encoder")
        settings = self._pick("max_length", *([] if model.refits else ["train"]))
        settings |= {"defense": _shaping(defense)} if defense else {}
        inputs: dict[str, list[Job]] = {"weights": [], "dimensions": []}
        if origin := self.study.get_initial_model(model):
            inputs["weights"] = self._about(origin)._makers("train")
            if isinstance(defense, Smaat) and defense.layer == "auto":
                inputs["dimensions"] = self._about(origin)._makers("intrinsic_dimension")
        if isinstance(defense, Control):
            controlled = self._about(self._models[defense.of])
            inputs["weights"] += controlled._makers("train")
            settings["controlled"] = _shaping(controlled._model.defense)
        needs = ["tokens", "folds", "encoder"]
        if defense and defense.is_filter:
            settings, needs = settings | self._reading, [*needs, "examples"]
        recipe = self._with_model(settings, *needs)
        variants = (*recipe.variants, defense.entry_point if defense else STANDARD)
        sources = defense.get_input_files(self.config.data_dir) if defense else {}
        return replace(recipe, inputs=recipe.inputs | inputs, sources=sources, variants=variants)

    def search(self) -> Recipe:
        attack: SearchAttack = self._named(
            "attack", {each.name: each for each in self.study.searches}
        )
        settings = self._pick("max_length", "sample_seed", "ascii_only") | self._positive
        needs = ("examples", "tokens", "folds", "encoder", "weights", "threshold")
        recipe = self._with_inference(settings | {"attack": attack}, *needs)
        own = {helper.name for helper in attack.auxiliary_models}
        helpers = [job for job in self._makers("fetch_helper") if job.helper in own]
        return replace(
            recipe,
            inputs=recipe.inputs | {"helper": helpers},
            sources=attack.get_input_files(self.config.data_dir),
            variants=(*recipe.variants, attack.entry_point),
        )

    def evaluate(self) -> Recipe:
        needs = ["tokens", "folds", "encoder", "weights", "attacked", "threshold", "found", "fixed"]
        attacks = [*self.study.searches, *self.study.fixed_sets]
        settings = self._reading | self._rate | {"attacks": attacks}
        if self._model.certifies or self.study.uses_windows(self._model):
            # It reads past `max_length`, so injection offsets are recomputed from the word list.
            needs[needs.index("attacked")] = "words"
            settings["injections"] = self.inject().settings["injections"]
        return self._with_inference(settings, *needs)

    def transfer(self) -> Recipe:
        searches = [search for search in self.study.searches if search.family == "text"]
        needs = ("tokens", "folds", "encoder", "weights", "threshold")
        recipe = self._with_inference(self._reading | {"attacks": searches}, *needs)
        found = [
            Job("search", self.study.name, model, self.job.seed, attack=search.name)
            for model in (self._model.name, *sorted(self.study.get_transfer_sources(self._model)))
            for search in searches
        ]
        return replace(recipe, inputs=recipe.inputs | {"found": found})

    def reference(self) -> Recipe:
        wanted = {each.create_injection() for each in self.study.magic_words}
        injections = sorted(wanted, key=lambda injection: injection.key)
        needs = self._needs("examples", "folds", "words")
        settings = {"injections": injections, **self._positive}
        if any(model.certifies for model in self.study.models):
            return Recipe(settings | self._rate, needs, variants=(NON_NEGATIVE,))
        return Recipe(settings, needs)

    def calibrate(self) -> Recipe:
        settings = {"rate": self.study.export.false_positive_rate, **self._positive}
        return self._with_inference(settings, "tokens", "folds", "encoder", "weights")

    def export(self) -> Recipe:
        if not self.study.trains:
            raise UserError("with `train: none` there is no model to export: only one trained here")
        holdout = replace(self, study=self.study.holdout)
        names = ("data", "encoder", "max_length", "train", "attacks", "attack_success", *CLEANING)
        needs = ("examples", "tokens", "folds", "encoder", "weights", "threshold", "predictions")
        settings = self._pick(*names) | self._positive | {"defense": self._model.defense}
        for key, study in (("long_text", holdout.study), ("study_long_text", self.study)):
            settings[key] = "windows" if study.uses_windows(self._model) else "truncate"
        settings["source_models"] = holdout.study.get_transfer_sources(self._model)
        recipe = holdout._with_model(settings, *needs, "transfers", "fixed")
        return replace(recipe, inputs=recipe.inputs | self._needs("summary", "clean_summary"))

    def probe(self) -> Recipe:
        settings = {
            "injections": sorted({attack.key for attack in self.study.magic_words}),
            "k": self._model.k,
            "diagnostic_dimensions": self.study.analysis.diagnostic_dimensions,
            **self._positive,
        }
        return self._with_model(settings, "tokens", "folds", "encoder", "weights", "attacked")

    def intrinsic_dimension(self) -> Recipe:
        return self._with_model(self._geometry, "tokens", "folds", "encoder", "weights")

    def projection(self) -> Recipe:
        searches = [each for each in self.study.searches if each.score == "margin"]
        moving = [each for each in searches if isinstance(each, EmbeddingPgd)]
        settings = self._geometry | self._pick("max_length", "sample_seed")
        settings["projection_texts"] = self.study.analysis.projection_texts
        settings["pgd"] = moving[0] if moving else EmbeddingPgd(kind="embedding_pgd", name="pgd")
        needs = ("examples", "tokens", "folds", "encoder", "weights")
        recipe = self._with_model(settings, *needs)
        made_of_text = {each.name for each in searches if each.family == "text"}
        found = [job for job in self._makers("search") if job.attack in made_of_text]
        return replace(recipe, inputs=recipe.inputs | {"found": found})

    def encoder_profile(self) -> Recipe:
        settings = self._geometry | self._pick("max_length", "sample_seed", "encoder")
        return Recipe(settings, self._needs("examples", "encoder"))

    def audit(self) -> Recipe:
        needs = self._needs("examples", "origins", "tokens", "folds", "words", "attacked")
        return Recipe({"attacks": self.study.magic_words}, needs)

    def statistics(self) -> Recipe:
        settings = self._pick("models", "attacks", "sweep_points", "attack_success")
        standards = ((model, self.study.get_standard_model(model)) for model in self.study.models)
        settings["standards"] = {m.name: own.name for m, own in standards if own and m.defense}
        needs = self._needs("examples", "fixed", "predictions", "found", "reference_predictions")
        return Recipe(settings | self._positive, needs | self._needs("transfers"))

    def analyses(self) -> Recipe:
        return Recipe(
            self._pick("models", "magic_words", "max_length") | self._positive,
            self._needs(
                "examples", "encoder", "predictions", "probes", "dimensions", "projections"
            ),
        )

    def figures(self) -> Recipe:
        return Recipe(self._pick("models"), self._tables)

    def latex(self) -> Recipe:
        return Recipe(self._positive, self._tables)

    def html_report(self) -> Recipe:
        return Recipe(
            {
                "study": self.study,
                "corpus": self.study.corpus,
                "neighbours": self._neighbours,
                "sharing": self._sharing,
            },
            self._tables | self._needs("figures"),
            sources=TEMPLATES,
        )

    @property
    def _neighbours(self) -> dict[str, str]:
        files = {
            each.name: each.get_input_files(self.config.data_dir) for each in self.study.searches
        }
        return {name: own["neighbours"].name for name, own in files.items() if "neighbours" in own}

    @property
    def _sharing(self) -> dict[str, list[str]]:
        """For each model that trains with synonyms, the attacks that draw on the same file."""

        def lexicon(owner: Any) -> set[Path]:
            named = getattr(owner, "synonyms", None)
            files = get_lexicon_files(named, self.config.data_dir) if named else {}
            return {file.resolve() for file in files.values()}

        return {
            model.name: [each.name for each in self.study.attacks if lexicon(each) == own]
            for model in self.study.models
            if (own := lexicon(model.defense))
        }

    @property
    def _model(self) -> Model:
        return self._named("model", self._models)

    @property
    def _models(self) -> dict[str, Model]:
        return {model.name: model for model in self.study.models}

    def _about(self, model: Model) -> "_Plan":
        return replace(self, job=replace(self.job, model=model.name))

    @property
    def _geometry(self) -> dict[str, Any]:
        names = ("texts", "threshold", "tokens", "centred")
        return {name: getattr(self.study.analysis, f"dimension_{name}") for name in names}

    def _named[T](self, wildcard: str, known: dict[str, T]) -> T:
        if (name := str(self.job.wildcards.get(wildcard))) not in known:
            raise UserError(f"the study has no {wildcard} {name!r}: use one of {[*known]}")
        return known[name]

    @property
    def _positive(self) -> dict[str, str | None]:
        return {"positive": self.study.positive}

    @property
    def _reading(self) -> dict[str, Any]:
        return self._pick("max_length") | self._positive

    @property
    def _rate(self) -> dict[str, float]:
        return {"rate": self.study.analysis.false_positive_rate}

    @property
    def _tables(self) -> dict[str, list[Job]]:
        return self._needs(*OUTPUTS["audit"], *OUTPUTS["statistics"], *OUTPUTS["analyses"])

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self.study, name) for name in names}

    def _with_inference(self, settings: dict[str, Any], *outputs: str) -> Recipe:
        """For the jobs that must get the answers of the model as it is used."""
        if self.study.has_export_threshold:
            settings = settings | {"precision": "float32"}
        if self.study.uses_windows(self._model):
            settings = settings | self._reading | {"long_text": "windows"}
            outputs = (*outputs, "examples")
        return self._with_model(settings, *outputs)

    def _with_model(self, settings: dict[str, Any], *outputs: str) -> Recipe:
        if not self.study.trains:
            corpus = self.study.corpus
            classes = {"classes": self.study.classes, "usual_classes": corpus and corpus.classes}
            return Recipe(classes | settings, self._needs(*outputs), variants=(AS_IT_IS,))
        parts, defense = parse_pooling(self._model.pooling), self._model.defense
        variants = tuple(part.code for part in parts)
        if defense and defense.classifier:
            settings = {"classifier": defense.classifier, "defense": defense} | settings
            settings = self._pick("max_length") | settings
            if defense.is_filter:
                settings, outputs = self._positive | settings, (*outputs, "examples")
            variants += (defense.classifier,)
        return Recipe(
            {"pooling": self._model.pooling, "pooling_parts": parts, **settings},
            self._needs(*outputs),
            variants=variants,
        )

    def _needs(self, *outputs: str) -> dict[str, list[Job]]:
        return {output: self._makers(MAKER_OF[output]) for output in outputs}

    def _makers(self, rule: str) -> list[Job]:
        return makers(rule, self.job, self.study)
