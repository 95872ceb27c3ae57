"""Which jobs of a rule a study has."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from robustpool.runtime.layout import Job
from robustpool.settings.models import Model
from robustpool.settings.study import HOLDOUT_SUFFIX, Study

# A study's holdout takes these from the study itself.
SHARED_WITH_HOLDOUT = ("preprocess", "fetch_encoder", "fetch_helper", "tokenize", "fixed_set")


def makers(rule: str, consumer: Job, study: Study) -> list[Job]:
    """The jobs that agree with the consumer's wildcards and cover all their other ones."""
    if not _is_used(rule, study):
        return []
    own, used = consumer.wildcards, Job.pattern(rule).wildcards
    every: dict[str, Iterable[Any]] = {
        "model": (
            model.name
            for model in study.models
            if own.get("model", model.name) == model.name and _concerns(rule, model, study)
        ),
        "seed": [own["seed"]] if "seed" in own else study.seeds,
        "fold": [own["fold"]] if "fold" in own else range(study.folds),
        "attack": (search.name for search in study.searches),
        "helper": study.auxiliary_models,
    }
    choices = {key: values for key, values in every.items() if key in used}
    name = study.name.removesuffix(HOLDOUT_SUFFIX) if rule in SHARED_WITH_HOLDOUT else study.name
    return [
        Job(rule, name, **dict(zip(choices, values, strict=True)))
        for values in product(*choices.values())
    ]


def _is_used(rule: str, study: Study) -> bool:
    if study.is_scoring and rule in ("probe", "reference", "intrinsic_dimension"):
        return False
    match rule:
        case "magic_words" | "inject" | "probe":
            return bool(study.magic_words)
        case "transfer":
            return any(search.family == "text" for search in study.searches)
        case "fixed_set":
            return bool(study.fixed_sets)
        case "reference":
            return not study.tests_all_rows
        case "calibrate":
            return study.has_export_threshold
    return True


def _concerns(rule: str, model: Model, study: Study) -> bool:
    if rule == "train":
        return study.is_trained(model)
    if rule == "transfer":
        return bool(study.get_transfer_sources(model))
    if model.certifies and rule in ("probe", "intrinsic_dimension"):
        return False
    if rule not in ("intrinsic_dimension", "projection"):
        return True
    is_origin = any(study.get_initial_model(each) is model for each in study.models)
    # A refitted model has the lower layers of its origin.
    return is_origin or (rule == "intrinsic_dimension" and study.trains and not model.refits)
