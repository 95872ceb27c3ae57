"""The current workflow on results that robustpool 0.4.1 stored."""

import json
import shutil

import pytest

import robustpool
from helpers.project import REPOSITORY_ROOT, Project, count_jobs

STORED_RESULTS = REPOSITORY_ROOT / "tests/stored/results-0.4.1"
EXPORT_TARGET = "results/trained/export/cls"
TRAINING_LOOP_EDIT = "src/robustpool/training/loop.py", "fused=True", "fused=False"


@pytest.fixture
def upgraded_project(get_encoder_directory, tmp_path):
    project = Project.create(tmp_path / "upgraded", get_encoder_directory())
    shutil.copytree(STORED_RESULTS, project.root, dirs_exist_ok=True)
    project.results_directory = project.root / "results/trained"
    return project


def read_files(root, pattern="results/**/*"):
    paths = [path for path in root.glob(pattern) if path.is_file()]
    assert paths, f"no file in {root} matches {pattern}"
    return {path.relative_to(root): path.read_bytes() for path in paths}


def test_upgrade_stops_before_any_job_and_lists_options(upgraded_project):
    output = upgraded_project.run_snakemake(expect_success=False)
    for fragment in ("robustpool 0.4.1", "previous_results: keep", "previous_results: retrain"):
        assert fragment in output
    assert not count_jobs(output)
    assert read_files(upgraded_project.root) == read_files(STORED_RESULTS)


def test_keep_adopts_runs_and_later_code_edit_retrains(upgraded_project):
    upgraded_project.update_config(previous_results="keep")
    assert "train" not in upgraded_project.count_planned_jobs()
    assert read_files(upgraded_project.root) == read_files(STORED_RESULTS)

    jobs = count_jobs(upgraded_project.run_snakemake("all", EXPORT_TARGET))
    assert jobs["html_report"] == jobs["statistics"] == 2
    assert "train" not in jobs
    # The export's search reruns, because exports have used windows since 0.5.0.
    assert jobs["search"] == 1
    for pattern in ("results/**/fold*.safetensors", "results/*/runs/**/attacks/*"):
        assert read_files(upgraded_project.root, pattern) == read_files(STORED_RESULTS, pattern)
    assert "sample_clean_accuracy" in upgraded_project.read_table("summary.csv")
    assert robustpool.load(upgraded_project.root / EXPORT_TARGET).manifest.checksums
    assert (
        upgraded_project.read_record("train/cls/seed0/fold0")["versions"]["robustpool"] == "0.4.1"
    )

    assert not upgraded_project.count_planned_jobs("all", EXPORT_TARGET)
    assert upgraded_project.count_planned_jobs("--config", "previous_results=retrain")["train"] == 4
    upgraded_project.replace_in_file(*TRAINING_LOOP_EDIT)
    assert upgraded_project.count_planned_jobs()["train"] == 4
    upgraded_project.update_config(previous_results=None)
    assert upgraded_project.count_planned_jobs()["train"] == 4


def test_keep_adopts_only_studies_that_targets_need(upgraded_project):
    upgraded_project.run_snakemake(
        "results/trained/tables/audit.csv", "--config", "previous_results=keep"
    )
    pattern = "results/finished/**/*"
    assert read_files(upgraded_project.root, pattern) == read_files(STORED_RESULTS, pattern)


def test_retrain_replaces_previous_runs(upgraded_project):
    assert upgraded_project.count_planned_jobs("--config", "previous_results=retrain")["train"] == 4


def test_changed_setting_does_not_require_previous_results(upgraded_project):
    with upgraded_project.edit_config() as config:
        del config["studies"][1]
        config["studies"][0]["train"]["epochs"] = 3
    assert upgraded_project.count_planned_jobs()["train"] == 4


def test_fine_tuned_classifier_requires_previous_results(upgraded_project):
    output = upgraded_project.run_snakemake("results/finished/report.html", expect_success=False)
    assert "results/finished holds finished runs" in output


def test_keep_never_retrains_deleted_weights(upgraded_project):
    upgraded_project.update_config(previous_results="keep")
    (upgraded_project.results_directory / "runs/cls/seed0/fold0.safetensors").unlink()
    output = upgraded_project.run_snakemake(expect_success=False)
    assert "fold0.safetensors, which was deleted" in output
    assert not count_jobs(output)


def test_release_with_same_code_does_not_require_previous_results(project):
    for path in project.results_directory.glob("records/**/*.json"):
        record = json.loads(path.read_text())
        record["versions"]["robustpool"] = "0.0.1"
        path.write_text(json.dumps(record))
    assert "Nothing to be done" in project.run_snakemake()
    project.replace_in_file(*TRAINING_LOOP_EDIT)
    assert project.count_planned_jobs()["train"] == 4
