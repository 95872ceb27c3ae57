"""A study of the user's own file, from `robustpool init` to the report."""

import csv
import re

import pandas as pd
import pytest

from helpers.project import ROBUSTPOOL_EXECUTABLE, STUDY_CONFIG, UNESCAPED_TEXT, Project
from helpers.synthetic_data import HAM_WORDS, SPAM_WORDS, generate_messages
from robustpool.analysis.table_files import read_table

POSITIVE_LABEL, THIRD_LABEL = "=cmd() <script>$x$", r"50% \input{x} _{0}"
MESSAGES = pd.DataFrame(generate_messages(240), columns=["text", "label"])


@pytest.fixture(scope="module")
def own_data_project(run_project_once, get_encoder_directory):
    def create_and_run(root):
        project = Project.create(root, get_encoder_directory())
        labels = (
            MESSAGES["label"]
            .replace("spam", POSITIVE_LABEL)
            .mask(MESSAGES.index % 3 == 1, THIRD_LABEL)
        )
        table = pd.DataFrame({"Message": MESSAGES["text"] + f" {UNESCAPED_TEXT}", "Class": labels})
        table.to_csv(root / "small.csv", sep=";", encoding="utf-16")
        (root / "config/config.yaml").unlink()
        project.run_command(ROBUSTPOOL_EXECUTABLE, "init", "small.csv")
        with project.edit_config() as config:
            config["results_dir"] = "my results"
            config["studies"][0]["data"]["positive"] = POSITIVE_LABEL
        small_settings = {
            key: STUDY_CONFIG[key] for key in ("encoder", "max_length", "seeds", "folds", "train")
        }
        project.update_study(**small_settings, models=["top3"], attacks=["magic_words"])
        return project.run_snakemake()

    return run_project_once("own data", create_and_run)


def test_labels_are_preserved_and_escaped_in_every_format(own_data_project):
    assert set(own_data_project.read_table("predictions.parquet")["label"]) == {
        POSITIVE_LABEL,
        THIRD_LABEL,
        "ham",
    }
    report_html = (own_data_project.results_directory / "report.html").read_text()
    assert "&lt;script&gt;$x$" in report_html
    assert "<script" not in report_html
    for path in own_data_project.results_directory.glob("tables/*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]
    assert POSITIVE_LABEL in set(
        read_table(own_data_project.results_directory / "tables/audit.csv")["of"]
    )
    latex = (own_data_project.results_directory / "tables/latex/audit.tex").read_text()
    assert r"50\% \textbackslash input\{x\} \_\{0\}" in latex
    assert r"\$x\$" in latex


def test_report_contains_no_message_text_by_default(own_data_project):
    report_html = re.sub(
        r"base64,\S+", "", (own_data_project.results_directory / "report.html").read_text()
    )
    # "report" is a ham word that also occurs in the template.
    assert set(re.findall(r"\w+", report_html.lower())) & {*HAM_WORDS, *SPAM_WORDS, "alert"} == {
        "report"
    }


@pytest.mark.parametrize(
    ("data_changes", "study_changes", "message"),
    [
        ({"text": "Body"}, {}, "no column 'Body'. Use one of 'Message', 'Class'"),
        ({"positive": "junk"}, {}, "positive is 'junk', which is not a class: use one of"),
        ({"path": "smal.csv"}, {}, "there is no file at 'smal.csv'"),
        ({}, {"folds": 90}, "has 80 distinct messages, but these folds need 90"),
        ({}, {"encoder": "./config"}, "cannot load the encoder"),
    ],
)
def test_invalid_input_fails_before_training_with_one_line_error(
    own_data_project, tmp_path, data_changes, study_changes, message
):
    project = own_data_project.copy_to(tmp_path / "copy")
    with project.edit_config() as config:
        config["studies"][0]["data"] |= data_changes
    project.update_study(name="new", **study_changes)
    output = project.run_snakemake(expect_success=False)
    assert any(message in line for line in output.splitlines()[-6:])
    assert "Traceback" not in output
    assert not list(project.root.glob("my results/new/logs/train/*"))


def test_init_preserves_existing_config(own_data_project, tmp_path):
    project = own_data_project.copy_to(tmp_path / "copy")
    original_config = (project.root / "config/config.yaml").read_bytes()
    assert "--configfile config/small.yaml" in project.run_command(
        ROBUSTPOOL_EXECUTABLE, "init", "small.csv"
    )
    assert (project.root / "config/config.yaml").read_bytes() == original_config
