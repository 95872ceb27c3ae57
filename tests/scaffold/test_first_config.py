"""The config that `robustpool init` infers from the user's files."""

import pandas as pd
import pytest
import yaml

from helpers.essays import generate_essays
from helpers.synthetic_data import generate_messages
from robustpool.scaffold.initial_config import generate_initial_config
from robustpool.settings.config import validate_config
from robustpool.settings.user_data import FileFormat

MESSAGES = pd.DataFrame(generate_messages(240), columns=["text", "label"])


@pytest.mark.parametrize(
    ("columns", "has_header", "expected"),
    [
        ({"v1": "label", "v2": "text"}, True, {"text": "v2", "label": "v1"}),
        ({"a": "label", "b": "text"}, False, {"text": 1, "label": 0}),
        (
            {"Body": "text", "Subject": "text", "Spam/Ham": "label"},
            True,
            {"text": ["Subject", "Body"], "label": "Spam/Ham"},
        ),
        (
            {"premise": "text", "hypothesis": "text", "label": "label"},
            True,
            {"text": "premise", "pair": "hypothesis", "label": "label"},
        ),
        ({"a: #b": "text", "no": "label"}, True, {"text": "a: #b", "label": "no"}),
    ],
)
def test_init_infers_columns(tmp_path, columns, has_header, expected):
    path = str(tmp_path / "my mail.csv")
    table = pd.DataFrame({name: MESSAGES[source_column] for name, source_column in columns.items()})
    table.to_csv(path, index=False, header=has_header)
    config = yaml.safe_load(generate_initial_config([path], FileFormat())[0])
    assert config["studies"][0]["data"] == {"path": path, **expected, "positive": "spam"}
    assert validate_config(config).studies[0].name == "my_mail"


@pytest.mark.parametrize(
    ("majority_class", "minority_class", "expected"),
    [
        ("Phishing Email", "Safe Email", "Phishing Email"),
        ("offensive", "not_offensive", "offensive"),
        ("1", "0", "1"),
        ("cats", "dogs", None),
    ],
)
def test_init_infers_positive_class_only_from_recognized_names(
    tmp_path, majority_class, minority_class, expected
):
    paths = [str(tmp_path / f"{name}.csv") for name in (majority_class, minority_class)]
    for path, (_, rows) in zip(paths, MESSAGES.groupby("label"), strict=True):
        rows[["text"]].to_csv(path, index=False)
    config_text, description = generate_initial_config(paths, FileFormat())
    assert description.startswith("240 messages in 2 classes")
    assert validate_config(yaml.safe_load(config_text)).studies[0].positive == expected


def test_init_infers_score_and_prompt_columns(tmp_path):
    generate_essays().to_csv(tmp_path / "essays.csv", index=False)
    config_text, description = generate_initial_config([str(tmp_path / "essays.csv")], FileFormat())
    study = validate_config(yaml.safe_load(config_text)).studies[0]
    assert (study.data.text, study.data.score, study.data.prompt) == (["Essay"], "Grade", "Task")
    assert description == "300 texts with scores, on 2 prompt(s)"
