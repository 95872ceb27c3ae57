"""Validation, defaults and documentation of the config file."""

import re

import pytest

from helpers.project import REPOSITORY_ROOT
from robustpool.errors import UserError
from robustpool.settings import defenses
from robustpool.settings.attacks import KINDS
from robustpool.settings.config import Config, load_config, validate_config
from robustpool.settings.magic_words import Sweep
from robustpool.settings.models import Model, Train
from robustpool.settings.study import Analysis, Export, Study
from robustpool.settings.user_data import UserData

MINIMAL_STUDY = {"name": "s", "data": "sms_spam", "models": ["cls"]}


def validate_study(**changes):
    return validate_config({"studies": [MINIMAL_STUDY | changes]}).studies[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "studies[0]: unknown setting 'seed' (did you mean 'seeds'?)"),
        ({"train": {"lr": 1}}, "train: unknown setting 'lr' (known: epochs, learning_rate"),
        ({"train": {"epochs": 0}}, "train.epochs: must be greater than or equal to 1 (got 0)"),
        ({"train": {"learning_rate": "fast"}}, "train.learning_rate: must be a valid number"),
        ({"train": {"learning_rate": float("nan")}}, "train.learning_rate: must be a finite"),
        ({"train": 3}, "train: expected settings as key: value, not 3"),
        ({"models": ["top0"]}, "models[0].pooling: unknown pooling 'top0' (known: cls, mean, max"),
        ({"models": ["cls+cls"]}, "unknown pooling 'cls+cls'"),
        ({"models": [{"name": "x"}]}, "models[0].pooling: this setting is required"),
        ({"models": ["cls", {"name": "CLS", "pooling": "max"}]}, "model 'CLS' is listed twice"),
        ({"models": []}, "studies[0].models"),
        ({"models": "cls"}, "models: must be a valid list"),
        (
            {"attacks": ["magic"]},
            "attacks[0]: unknown attack 'magic' (did you mean 'magic_w",
        ),
        ({"attacks": [{"name": "x"}]}, "this attack needs a kind (known: magic_words, adaptive"),
        ({"attacks": [{"kind": "pwws", "budget": 3}]}, "attacks[0]: unknown setting 'budget'"),
        ({"attacks": [{"kind": "pwws", "score": "logit"}]}, "'margin' or 'probability'"),
        ({"attacks": [{"kind": "pwws", "stop_words": "no.txt"}]}, "there is no file 'no.txt'"),
        ({"attacks": [{"kind": "pwws", "stop_words": [False]}]}, "quote them"),
        ({"attacks": [{"kind": "pwws", "synonyms": "glove"}]}, "neither wordnet nor counter"),
        ({"attacks": ["pwws", {"kind": "hotflip", "order": "file"}]}, "the same `order`"),
        ({"attacks": ["adv_glue"]}, "only for the corpora sst2"),
        ({"data": "imdb", "attacks": ["magic_words"]}, "imdb has none; use adaptive_injection"),
        ({"train": "none", "models": ["top3"]}, "keeps its own head"),
        ({"train": "none", "attacks": ["magic_words"]}, "set `folds: 5`"),
        ({"models": [{"defense": "smat"}]}, "unknown defense 'smat' (did you mean 'smaat'?)"),
        ({"models": [{"defense": {"kind": "smaat", "layer": "last"}}]}, "auto, head or a number"),
        ({"models": [{"defense": {"kind": "smaat", "epsilon": -1}}]}, "defense.epsilon[0]"),
        ({"train": "none", "models": [{"defense": "smaat"}]}, "set `folds: 5`"),
        ({"train": "none", "models": [{"defense": "freelb"}]}, "trained from the start"),
        ({"classes": ["ham", "spam"]}, "is for `train: none`"),
        ({"attacks": [{"kind": "magic_words", "budget": 0}]}, "attacks[0].budget"),
        ({"attacks": [{"kind": "magic_words", "position": "mid"}]}, "'start' or 'scattered'"),
        ({"attacks": [{"kind": "magic_words", "name": "worst_case"}]}, "its own meaning"),
        ({"attacks": ["magic_words"] * 2}, "attack 'magic_words' is listed twice"),
        ({"data": "enron"}, "unknown corpus 'enron' (known: sms_spam, enron_spam, lingspam"),
        ({"data": {"file": "a.csv"}}, "data: unknown setting 'file'"),
        ({"data": {"path": []}}, "expected a path, a list of paths or class: path pairs"),
        ({"data": {"path": "a", "text": 0, "label": "y"}}, "by name or all by position"),
        ({"data": {"path": "a", "split": "s", "time": "t"}}, "keep one"),
        ({"data": {"path": "a", "encoding": "utf-9"}}, "unknown encoding 'utf-9'"),
        ({"data": {"path": "a"}, "attacks": ["magic_words"]}, "need a positive class"),
        ({"data": {"path": "a", "prompt": "p"}}, "`prompt` is for scoring"),
        ({"data": {"path": "a", "score": "s", "positive": "x"}}, "there are no classes"),
        ({"data": "asap_aes", "attacks": ["pwws"]}, "pwws needs classes"),
        ({"data": "asap_aes", "models": [{"defense": "smaat"}]}, "cls+smaat needs classes"),
        ({"models": [{"pooling": "cls", "defense": "monotone"}]}, "leave `pooling` out"),
        ({"data": "imdb", "models": [{"defense": "monotone"}]}, "needs a positive class"),
        ({"protocol": "paper", "models": [{"defense": "monotone"}]}, "`strip_html: false`"),
        ({"ascii_only": True, "models": [{"defense": "monotone"}]}, "`ascii_only: false`"),
        ({"seeds": [1, 1]}, "seed 1 is listed twice"),
        ({"seeds": [-1]}, "seeds[0]"),
        ({"name": "../up"}, "name: '../up' must be up to 64 letters"),
        ({"sample": 5}, "5 rows are too few for 5 folds"),
        ({"encoder": "./nowhere"}, "encoder: there is no folder './nowhere'"),
    ],
)
def test_invalid_setting_raises_one_line_error_that_names_it(changes, message):
    with pytest.raises(UserError, match=re.escape(message)) as error_info:
        validate_study(**changes)
    assert "\n" not in str(error_info.value)


def test_duplicate_study_names_are_rejected():
    with pytest.raises(UserError, match="study 's' is listed twice"):
        validate_config({"studies": [MINIMAL_STUDY, MINIMAL_STUDY]})


def test_defaults_select_safe_protocol():
    study = validate_study(attacks=["magic_words"])
    assert (study.duplicates, study.attack_success, study.ascii_only) == ("group", "caught", False)
    assert study.attacks[0].keep_visible


def test_paper_protocol_changes_defaults_but_not_explicit_settings():
    study = validate_study(protocol="paper", attacks=["magic_words"], strip_html=False)
    assert (study.duplicates, study.attack_success, study.ascii_only) == ("keep", "all", True)
    assert (study.folds, study.validation_fraction) == (5, 0.25)
    assert not study.attacks[0].keep_visible
    assert not study.strip_html


def test_scientific_notation_string_is_parsed_as_number():
    assert validate_study(train={"learning_rate": "5e-5"}).train.learning_rate == 5e-5


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY_ROOT.glob("config/**/*.yaml")), ids=lambda path: path.name
)
def test_bundled_configs_are_valid_and_round_trip_through_json(path, tmp_path):
    config = load_config(path)
    (tmp_path / "config.json").write_text(config.model_dump_json())
    assert load_config(tmp_path / "config.json") == config


@pytest.mark.parametrize(
    "settings_class",
    [
        Config,
        Study,
        UserData,
        Train,
        Model,
        Sweep,
        Analysis,
        Export,
        *(
            defense_class
            for kind, defense_class in defenses.KINDS.items()
            if kind not in defenses.CONTROLS
        ),
        *KINDS.values(),
    ],
)
def test_every_setting_is_documented(settings_class):
    markdown = (REPOSITORY_ROOT / "docs/configuration.md").read_text()
    for name, field in settings_class.model_fields.items():
        assert re.search(
            rf"^\| `{name}` \|.*{re.escape(field.description)}", markdown, re.MULTILINE
        )
