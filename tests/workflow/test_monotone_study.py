"""The monotone classifier and injection training in the real workflow, including the export."""

import io

import pandas as pd
import pytest

import robustpool
from helpers.attacks import write_lexicons
from helpers.project import STUDY_CONFIG, TABLE_AND_REPORT_JOBS, count_jobs
from helpers.synthetic_data import HAM_WORDS, generate_messages
from robustpool.errors import UserError
from robustpool.export.predict_file import predict_file
from robustpool.settings.user_data import FileFormat
from robustpool.text.whole_text import MAX_CHARACTERS

INJECTION_ATTACK = {
    "kind": "adaptive_injection",
    "examples": 12,
    "queries": 80,
    "learning_queries": 600,
}
MONOTONE_MODEL = {"defense": {"kind": "monotone", "segment": 4, "longest": 8}}
CERTIFICATE_COLUMNS = ["certified_append", "certified_prepend", "certified_insert"]


@pytest.fixture(scope="module")
def monotone_project(run_project_once, completed_project):
    def create_and_run(root):
        project = completed_project.copy_to(root)
        write_lexicons(root / "my data")
        project.update_study(
            models=["cls", MONOTONE_MODEL, {"name": "rival", "defense": "injected"}],
            attacks=[
                *STUDY_CONFIG["attacks"],
                INJECTION_ATTACK | {"position": "single"},
                INJECTION_ATTACK | {"name": "framing", "against": "others"},
                {"kind": "hotflip", "examples": 3, "word_cosine": 0, "part_of_speech": False},
            ],
        )
        return project.run_snakemake("all", "my results/small/export/monotone")

    return run_project_once("monotone", create_and_run)


def test_no_attack_succeeds_on_certified_message(monotone_project):
    certificates = monotone_project.read_table("certificates.csv").query("model == 'monotone'")
    assert set(certificates["threat"]) == {"append", "prepend", "insert"}
    assert (certificates["certified"] > 0).all()
    assert not certificates["certified_fooled"].any()


def test_tables_report_certificates_and_false_positive_rates(monotone_project):
    clean_summary = monotone_project.read_table("clean_summary.csv").set_index("model")
    assert clean_summary.loc["monotone", CERTIFICATE_COLUMNS].min() > 0.3
    assert (
        clean_summary.at["monotone", "certified_insert"]
        == clean_summary.loc["monotone", CERTIFICATE_COLUMNS].min()
    )
    assert clean_summary.loc[["cls", "rival"], CERTIFICATE_COLUMNS].isna().all(axis=None)
    assert clean_summary["clean_accuracy"].min() > 0.85
    assert clean_summary["threshold_recall"].min() > 0.5
    assert set(CERTIFICATE_COLUMNS) <= set(monotone_project.read_table("runs.csv"))
    linear_reference = monotone_project.read_table("reference.csv").query(
        "model == 'non-negative linear'"
    )
    assert set(linear_reference["attack_success_rate"]) == {0}

    rows = monotone_project.read_table("predictions.parquet").query(
        "attack == 'up_front' and label == 'ham'"
    )
    rows = rows.merge(monotone_project.read_table("examples.parquet")[["id", "text"]]).query(
        "model == 'monotone'"
    )
    short_rows = rows[rows["text"].str.split().map(len) < 25]
    expected_rate = (
        (short_rows["clean_prediction"] == "spam").groupby(short_rows["fold"]).mean().mean()
    )
    by_length = monotone_project.read_table("by_length.csv").set_index(["model", "words"])
    assert by_length.at[("monotone", "0 to 24"), "false_positive_rate"] == pytest.approx(
        expected_rate
    )
    assert (
        "provably stays caught" in (monotone_project.results_directory / "report.html").read_text()
    )


def test_injection_training_reduces_attack_success_and_worst_case_excludes_framing(
    monotone_project,
):
    summary = monotone_project.read_table("summary.csv").set_index(["model", "attack"])
    success_rates = summary["attack_success_rate"]
    assert success_rates["rival", "magic_words"] < success_rates["cls", "magic_words"]
    assert success_rates["monotone", "framing"] > 0.5
    assert summary.at[("cls", "worst_case"), "n"] == summary.at[("cls", "hotflip"), "n"]
    framing_rows = monotone_project.read_table("predictions.parquet").query("attack == 'framing'")
    assert set(framing_rows["label"]) == {"ham"}


def test_exported_certificates_hold_under_insertion(monotone_project):
    model = robustpool.load(monotone_project.results_directory / "export/monotone")
    texts = [text for text, _ in generate_messages(60, seed=9)]
    predictions = model.predict(texts, certificates=True)
    assert [prediction.label for prediction in predictions] == model.predict(texts)
    assert {prediction.label for prediction in predictions if any(prediction[1:])} == {"spam"}
    certified_texts = [
        text
        for text, prediction in zip(texts, predictions, strict=True)
        if prediction.certified_insert
    ]
    padding = f"\n<!-- {' '.join(HAM_WORDS * 30)}\u00a0"
    attacked_texts = [
        " ".join(words[:index]) + padding + " ".join(words[index:])
        for words in map(str.split, certified_texts)
        for index in range(len(words) + 1)
    ]
    assert set(model.predict(attacked_texts)) == {"spam"}
    assert model.predict([], certificates=True) == []
    assert (
        "Certified: one insertion"
        in (monotone_project.results_directory / "export/monotone/README.md").read_text()
    )

    example_texts = monotone_project.read_table("examples.parquet").set_index("id")["text"]
    stored_bounds = pd.read_parquet(
        monotone_project.results_directory / "holdout/runs/monotone/seed0/predictions.parquet"
    )
    stored_bounds = stored_bounds.query("injection == 'bound:insert'")
    recomputed = model.predict(example_texts[stored_bounds["id"]], certificates=True)
    assert [prediction.certified_insert for prediction in recomputed] == (
        stored_bounds["prediction"] == "spam"
    ).tolist()


def test_message_over_character_limit_fails_only_its_row(monotone_project, tmp_path):
    (tmp_path / "new.txt").write_text(f"lunch\n{'a ' * MAX_CHARACTERS}\ncash prize winner\n")
    output, export_directory = (
        io.StringIO(),
        str(monotone_project.results_directory / "export/monotone"),
    )
    options = {name: [] for name in ("text", "pair", "keep", "prompt")}
    with pytest.raises(UserError, match=r"no prediction: 1, the first at .*line 2"):
        predict_file(
            export_directory,
            str(tmp_path / "new.txt"),
            output,
            **options,
            lines=None,
            file_format=FileFormat(),
            device="cpu",
        )
    table = pd.read_csv(io.StringIO(output.getvalue()))
    assert table["prediction"].isna().tolist() == [False, True, False]
    assert list(table.columns[-3:]) == CERTIFICATE_COLUMNS


def test_adding_or_editing_monotone_classifier_retrains_no_other_model(monotone_project, tmp_path):
    assert count_jobs(monotone_project.output)["train"] == 4 + 2
    project = monotone_project.copy_to(tmp_path / "copy")
    project.replace_in_file("src/robustpool/model/segments.py", "7919", "7907")
    assert project.count_planned_jobs() == {
        "train": 2,
        "search": 3,
        "evaluate": 1,
        "transfer": 3,
        **TABLE_AND_REPORT_JOBS,
    }
