"""Rehearsal mode: reduces a study to a smoke test of every rule."""

from typing import Any

from robustpool.settings.study import Study

TINY_ENCODER, TINY_LAYERS, BASE_LAYERS = "google/bert_uncased_L-2_H-128_A-2", 2, 12
STUDY_LIMITS = {"sample": 400, "max_length": 48, "folds": 2}
ANALYSIS_LIMITS = {"dimension_texts": 50, "projection_texts": 4}
SEARCH_LIMITS = {"examples": 4, "queries": 100, "learning_queries": 600, "steps": 5, "draws": 2}
DEFENSE_LIMITS = {"epochs": 1, "steps": 2, "samples": 3, "first_samples": 2}


def build_rehearsal_study(study: Study) -> dict[str, Any]:
    """Return the config values of `study`, with sizes capped and BERT-tiny as trained encoder."""
    values = study.model_dump(mode="json")
    _apply_limits(values, STUDY_LIMITS)
    _apply_limits(values["analysis"], ANALYSIS_LIMITS)
    values["seeds"] = values["seeds"][:1]
    if study.trains:
        values |= {"encoder": TINY_ENCODER, "encoder_revision": None}
        values["train"] |= {"epochs": 2, "learning_rate": 1e-3, "batch_size": 16}
    for attack in values["attacks"]:
        _apply_limits(attack, SEARCH_LIMITS)
        attack |= {"masked_lm": TINY_ENCODER} if "masked_lm" in attack else {}
    for defense in filter(None, (model["defense"] for model in values["models"])):
        _apply_limits(defense, DEFENSE_LIMITS)
        defense |= {key: grid[:2] for key, grid in defense.items() if isinstance(grid, list)}
        if isinstance(layer := defense.get("layer"), int) and study.encoder != values["encoder"]:
            defense["layer"] = min(layer * TINY_LAYERS // BASE_LAYERS, TINY_LAYERS)
    return values


def _apply_limits(settings: dict[str, Any], limits: dict[str, int]) -> None:
    for key in limits.keys() & settings.keys():
        settings[key] = min(settings[key] or limits[key], limits[key])
