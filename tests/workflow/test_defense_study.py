"""SMAAT and FreeLB++ in the real workflow."""

import pandas as pd
import pytest
from safetensors.torch import load_file

import robustpool
from helpers.attacks import write_lexicons
from helpers.project import STUDY_CONFIG, TABLE_AND_REPORT_JOBS, count_jobs

PWWS_ATTACK = {"kind": "pwws", "examples": 12, "max_words": 2}
SMAAT_MODEL = {
    "name": "hardened",
    "pooling": "cls+top3",
    "defense": {"kind": "smaat", "layer": "head"},
}
MODELS = ["cls", "cls+top3", SMAAT_MODEL]


@pytest.fixture(scope="module")
def defended_project(run_project_once, completed_project):
    def create_and_run(root):
        project = completed_project.copy_to(root)
        write_lexicons(root / "my data")
        attacks = [PWWS_ATTACK, PWWS_ATTACK | {"name": "usual", "score": "probability"}]
        project.update_study(models=MODELS, attacks=attacks, analysis={"projection_texts": 4})
        return project.run_snakemake()

    return run_project_once("defended", create_and_run)


def test_smaat_starts_from_shared_standard_run(defended_project):
    assert count_jobs(defended_project.output)["train"] == 6
    standard_weights, hardened_weights = (
        load_file(defended_project.results_directory / f"runs/{name}/seed0/fold1.safetensors")
        for name in ("cls+top3", "hardened")
    )
    assert {
        name
        for name in standard_weights
        if not standard_weights[name].equal(hardened_weights[name])
    } == {
        "head.weight",
        "head.bias",
    }
    transfers = pd.read_parquet(
        defended_project.results_directory / "runs/hardened/seed0/transfers.parquet"
    )
    assert {"transfer:cls:pwws", "transfer:cls+top3:pwws"} <= set(transfers["injection"])


def test_logit_scaling_gains_nothing_against_margin_attack_and_is_reported(defended_project):
    gains = defended_project.read_table("gains.csv").set_index(["model", "attack"])
    attacked_accuracy = defended_project.read_table("summary.csv").set_index(["model", "attack"])[
        "attacked_accuracy"
    ]
    assert gains.at[("hardened.scaled", "pwws"), "gain"] == 0
    expected = attacked_accuracy["hardened", "usual"] - attacked_accuracy["cls+top3", "usual"]
    assert gains.at[("hardened", "usual"), "gain"] == pytest.approx(expected)
    report_html = (defended_project.results_directory / "report.html").read_text()
    assert f"Scored by probability (usual), hardened gains {100 * expected:+.1f}" in report_html
    assert "scaling the logits alone gains" in report_html
    assert "With transferred texts too" in report_html


def test_projection_error_and_cost_outputs_are_written(defended_project):
    projection_errors = defended_project.read_table("projection_error.csv")
    assert set(projection_errors["examples"]) == {
        "training texts",
        "test texts",
        "pwws",
        "PGD on embeddings",
    }
    assert set(projection_errors.query("examples == 'training texts'")["relative_error"]) == {1}
    costs = defended_project.read_table("costs.csv").set_index("model")
    assert (
        costs.loc["hardened", ["layer", "epsilon", "learning_rate"]].values.tolist()
        == [[2, 0.1, 0.1]] * 2
    )
    assert set(costs.loc["hardened.refit", "epsilon"]) == {0}
    assert (costs[["training_seconds", "inference_ms"]] > 0).all(axis=None)
    for name in ("cost", "projection_error"):
        assert (defended_project.results_directory / f"figures/{name}.pdf").exists()


def test_defense_changes_rerun_only_dependent_jobs(defended_project, tmp_path):
    project = defended_project.copy_to(tmp_path / "copy")
    project.replace_in_file("src/robustpool/defenses/freelb.py", "1e-150", "1e-140")
    assert not project.count_planned_jobs()
    project.update_study(
        models=[
            *MODELS[:2],
            SMAAT_MODEL | {"defense": SMAAT_MODEL["defense"] | {"controls": False}},
        ]
    )
    assert project.count_planned_jobs() == TABLE_AND_REPORT_JOBS
    project.update_study(models=MODELS)
    project.replace_in_file(
        "src/robustpool/defenses/pgd.py", "TOTAL_STEP_SIZE = 2.5", "TOTAL_STEP_SIZE = 2"
    )
    assert project.count_planned_jobs() == {
        "train": 6,
        "search": 6,
        "evaluate": 3,
        "transfer": 5,
        **TABLE_AND_REPORT_JOBS,
    }


def test_retraining_deleted_weights_reruns_all_downstream_jobs(defended_project, tmp_path):
    project = defended_project.copy_to(tmp_path / "copy")
    for weights_path in project.results_directory.glob("runs/*/*/*.safetensors"):
        weights_path.unlink()
    assert not project.count_planned_jobs()
    # The baseline's new adversarial texts are transferred to every model. That needs every model's
    # weights, and retraining a model invalidates its searches.
    project.update_study(analysis={"projection_texts": 4, "dimension_texts": 7})
    planned_jobs = project.count_planned_jobs()
    assert (planned_jobs["train"], planned_jobs["search"], planned_jobs["evaluate"]) == (10, 10, 5)


def test_defended_model_is_exported_and_encoder_is_profiled(project):
    models = [
        {"name": "free", "defense": {"kind": "freelb", "steps": 2}},
        {"name": "auto", "defense": {"kind": "smaat", "controls": False}},
    ]
    project.update_study(
        models=models[::-1], attacks=[], folds=1, train=STUDY_CONFIG["train"] | {"epochs": 3}
    )
    project.run_snakemake("my results/small/export/auto", "my results/small/profile")
    export_directory = project.results_directory / "export/auto"
    assert robustpool.load(export_directory).predict(["cash prize winner", "lunch agenda"]) == [
        "spam",
        "ham",
    ]
    assert '"kind":"smaat"' in (export_directory / "README.md").read_text()
    assert project.read_table("dimension.csv")["layer"].tolist() == [0, 1, 2]
    assert project.read_record("train/free/seed0/fold0")["validation_accuracy"] > 0.9
