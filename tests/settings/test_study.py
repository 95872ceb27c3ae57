"""Settings that a study derives from its models, and combinations that it rejects."""

import pytest

from robustpool.errors import UserError
from robustpool.settings.config import validate_config


def test_long_text_defaults_and_conflicts():
    def validate_study(data, *models):
        return validate_config(
            {"studies": [{"name": "s", "data": data, "models": models}]}
        ).studies[0]

    long_text_models = [
        {"name": name, "pooling": "cls", "long_text": name} for name in ("windows", "truncate")
    ]
    study = validate_study("sms_spam", "cls", *long_text_models, {"defense": "monotone"})
    assert list(map(study.uses_windows, study.models)) == [False, True, False, False]
    assert list(map(study.holdout.uses_windows, study.models)) == [True, True, False, False]
    study = validate_study("sms_spam", {"defense": "smaat", "long_text": "windows"})
    assert list(map(study.uses_windows, study.models)) == [True] * 4
    with pytest.raises(UserError, match="`long_text` of windows needs a positive class"):
        validate_study("ag_news", long_text_models[0])
    with pytest.raises(UserError, match="remove `long_text`"):
        validate_study("sms_spam", {"defense": "monotone", "long_text": "windows"})


def test_smaat_adds_standard_model_and_controls_once():
    study = {
        "name": "s",
        "data": "sms_spam",
        "models": ["cls", {"pooling": "top3", "defense": "smaat"}],
    }
    config = validate_config({"studies": [study]})
    names = [model.name for model in config.studies[0].models]
    assert names == ["cls", "top3+smaat", "top3", "top3+smaat.refit", "top3+smaat.scaled"]
    assert validate_config(config.model_dump(mode="json")) == config
    (study,) = config.studies
    assert study.get_transfer_sources(study.models[1]) == ["cls", *names[2:]]
    assert study.holdout.get_transfer_sources(study.models[1]) == ["cls", "top3"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": [{"defense": {"kind": "dne", "synonyms": "glove"}}]}, "'glove' is no file"),
        ({"models": [{"defense": {"kind": "rsmi", "masks": 9}}]}, "drawn from the 5 `salient`"),
        ({"models": [{"defense": "tmd"}], "train": "none", "folds": 2}, "a model trained here"),
        ({"attacks": [{"kind": "hotflip", "ranking": "gradient"}]}, "by the gradient already"),
    ],
)
def test_invalid_defense_and_attack_combinations_are_rejected(changes, message):
    with pytest.raises(UserError, match=message):
        validate_config(
            {"studies": [{"name": "s", "data": "sms_spam", "models": ["cls"]} | changes]}
        )
