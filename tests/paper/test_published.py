"""`published.yaml` against the text of the papers and against the configs in config/paper/."""

import re

import pytest

from helpers.project import REPOSITORY_ROOT
from robustpool.paper.published import Paper
from robustpool.paper.scale import (
    find_attack_shortfalls,
    find_model_shortfalls,
    find_study_shortfalls,
)
from robustpool.settings.config import load_config

PUBLISHED_PATH = REPOSITORY_ROOT / "src/robustpool/paper/published.yaml"
# The one table of the Top-K paper whose values are strings.
HYPERPARAMETER_TABLE_NUMBER = 9


def load_config_and_paper(name):
    return load_config(REPOSITORY_ROOT / f"config/paper/{name}.yaml"), Paper.from_yaml(
        PUBLISHED_PATH, name
    )


@pytest.mark.parametrize("name", ["topk", "smaat"])
def test_paper_config_covers_every_published_value_at_full_scale(name):
    config, paper = load_config_and_paper(name)
    cells = [cell for table in paper.tables for cell in table.iter_cells()]
    cells += [paper.get_cell(*cell_key) for claim in paper.claims for cell_key in claim.cells]
    measures = [cell.selector for cell in cells if cell.selector.model]
    for measure in measures + [measure for claim in paper.claims for measure in claim.measures]:
        for study_name, attack in measure.study_attack_pairs:
            study, scale = config.get_study(study_name), paper.scales[study_name]
            assert not [
                *find_study_shortfalls(scale, study, scale.rows),
                *find_model_shortfalls(scale, study, measure.model),
                *find_attack_shortfalls(scale, study, attack, "vectors.txt"),
            ]


@pytest.mark.parametrize(
    ("name", "file_name"), [("topk", "topk-pooling.md"), ("smaat", "smaat.md")]
)
def test_published_numeric_rows_occur_in_paper_text(corpora_directory, name, file_name):
    text = (corpora_directory.parent / "papers" / file_name).read_text().replace("45 1", "45.1")
    text = re.sub(r"NA ?\^?.|±.?0\.\d|,", "", text)
    numbers = [f"{float(number):g}" for number in re.findall(r"\d+(?:\.\d+)?", text)]
    # The text of SMAAT's table 5 interleaves its two rows.
    sequences = [f" {' '.join(order)} " for order in (numbers, numbers[::2], numbers[1::2])]
    for table in Paper.from_yaml(PUBLISHED_PATH, name).tables:
        if (name, table.number) == ("topk", HYPERPARAMETER_TABLE_NUMBER):
            continue
        for row in (row for block in table.blocks.values() for row in block["rows"]):
            values = [f"{value:g}" for value in row[2:] if value is not None]
            assert values, row
            # The surrounding spaces prevent a match with part of a number.
            assert any(f" {' '.join(values)} " in sequence for sequence in sequences), row


def test_published_hyperparameters_match_paper_text(corpora_directory):
    text = (corpora_directory.parent / "papers/topk-pooling.md").read_text()
    # Convert the paper's notation to that of published.yaml.
    text = re.sub(r"\$(\d) \\times 10\^\{-(\d)\}\$", r"\1e-0\2", text)
    text = re.sub(r"CV protocol\t(\d).(\d)-fold\t(\d)-fold", r"Seeds\t\1\t1\nFolds\t\2\t\3", text)
    text = re.sub(r" \((spam|hate)\)| tokens|N/A", "", text)
    tables = {table.number: table for table in Paper.from_yaml(PUBLISHED_PATH, "topk").tables}
    rows = tables[HYPERPARAMETER_TABLE_NUMBER].blocks[""]["rows"]
    assert rows
    for label, _, *values in rows:
        # A value may be followed by a remark.
        spam, hate, essays = (value.split()[0] if value else "" for value in values)
        # The paper has one column for spam and hate speech.
        classification = spam if hate in (spam, "") else f"{spam}, {hate}"
        assert f"{label}\t{classification}\t{essays}" in text.splitlines()
