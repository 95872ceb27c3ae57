"""Which jobs rerun after each change: every row of the table in docs/reruns.md."""

import os
import shutil
import sys
import time

import pytest

from helpers.project import (
    REPORT_JOBS,
    STUDY_CONFIG,
    TABLE_AND_REPORT_JOBS,
    count_jobs,
    generate_study_rows,
)
from helpers.synthetic_data import write_sms_file
from robustpool.runtime.layout import OUTPUTS

# Expected job counts by rule, each with all downstream jobs.
RETRAINING_JOBS = {
    "train": 4,
    "evaluate": 2,
    "probe": 2,
    "intrinsic_dimension": 2,
    **TABLE_AND_REPORT_JOBS,
}
SINGLE_MODEL_JOBS = {
    "train": 2,
    "evaluate": 1,
    "probe": 1,
    "intrinsic_dimension": 1,
    **TABLE_AND_REPORT_JOBS,
}
ATTACK_JOBS = {
    "inject": 1,
    "reference": 1,
    "evaluate": 2,
    "probe": 2,
    "audit": 1,
    **TABLE_AND_REPORT_JOBS,
}
# The rules that `STUDY_CONFIG` uses.
STUDY_RULES = set(OUTPUTS) - {"calibrate", "export", "search", "fetch_helper", "fixed_set"}
STUDY_RULES -= {"projection", "encoder_profile", "paper", "transfer"}
PACKAGE_PATH = "src/robustpool"


def delete_snakemake_state(project):
    shutil.rmtree(project.root / ".snakemake")


def test_second_run_does_nothing(project):
    assert "Nothing to be done" in project.run_snakemake()


@pytest.mark.parametrize("without_state", [False, True])
def test_changed_modification_times_rerun_nothing(project, without_state):
    if without_state:
        delete_snakemake_state(project)
    # Reverse the order of modification times, so that every input is newer than its outputs.
    paths = sorted(project.root.rglob("*"), key=lambda path: -path.stat().st_mtime)
    for index, path in enumerate(paths):
        os.utime(path, (time.time(), time.time() - (len(paths) - index) / 100))
    assert not project.count_planned_jobs()


def test_comments_docstrings_and_whitespace_rerun_nothing(project):
    for path in [*project.root.glob("src/**/*.py"), *project.root.glob("workflow/*/*.py")]:
        path.write_text(f"# A comment.\n\n{path.read_text()}")
    project.replace_in_file(
        f"{PACKAGE_PATH}/pooling.py", "The mean over tokens", "The average of the tokens"
    )
    project.replace_in_file("workflow/rules/train.smk", "2>&1 | tee", "2>&1  |  tee")
    assert not project.count_planned_jobs()


def test_execution_settings_rerun_nothing(project):
    project.update_config(device="auto", threads=2, micro_batch_tokens=99, checkpoint_minutes=1)
    assert not project.count_planned_jobs("--cores", "1")


def test_added_study_does_not_rerun_existing_study(project):
    project.update_config(
        studies=[STUDY_CONFIG | {"name": "other", "max_length": 16}, STUDY_CONFIG]
    )
    output = project.run_snakemake("--dry-run")
    assert count_jobs(output)["train"] == 4
    assert "study=small" not in output


def test_moved_data_and_encoder_rerun_only_report(project):
    (project.root / "my data").rename(project.root / "elsewhere")
    (project.root / "my encoder").rename(project.root / "moved")
    project.update_config(data_dir="elsewhere")
    project.update_study(encoder="./moved")
    assert project.count_planned_jobs() == {"html_report": 1}


def test_added_model_trains_only_that_model(project):
    project.update_study(models=["cls", "top5", "cls+top3"])
    assert project.count_planned_jobs() == SINGLE_MODEL_JOBS


def test_added_seed_runs_only_that_seed(project):
    project.update_study(seeds=[1, 0])
    output = project.run_snakemake("--dry-run")
    seed_jobs = {"folds": 1, "magic_words": 1, "inject": 1, "reference": 1, "audit": 1}
    assert count_jobs(output) == RETRAINING_JOBS | seed_jobs
    assert "seed=0" not in output


def test_added_attack_does_not_retrain(project):
    added_attack = {"name": "spread", "kind": "magic_words", "position": "scattered", "budget": 3}
    project.update_study(attacks=[*STUDY_CONFIG["attacks"], added_attack])
    assert project.count_planned_jobs() == ATTACK_JOBS


def test_changed_budget_reselects_magic_words_without_training(project):
    project.update_study(attacks=[{"kind": "magic_words", "budget": 1}, STUDY_CONFIG["attacks"][1]])
    assert count_jobs(project.run_snakemake()) == ATTACK_JOBS | {"magic_words": 1}
    assert project.read_table("magic_words.csv").query("attack == 'magic_words'")["rank"].max() == 1
    assert not project.count_planned_jobs()


def test_unused_new_attack_defense_and_pooling_code_reruns_nothing(project):
    package_directory = project.root / PACKAGE_PATH
    (package_directory / "defenses/shield.py").write_text(
        "def loss(model, pack, targets):\n    return 0\n"
    )
    (package_directory / "attacks/typos.py").write_text(
        "def attack(text):\n    return text[::-1]\n"
    )
    additions = {
        "pooling.py": "class LastPooling(nn.Module):\n    pass",
        "training/objectives.py": "import math\n\ndef compute_hinge():\n    return math.pi",
        "attacks/magic_words.py": "def select_randomly():\n    return []",
        "settings/magic_words.py": "SELECTIONS['chance'] = "
        "'robustpool.attacks.magic_words:select_randomly'"
        "\n\nclass Typos(Settings):\n    kind: Literal['typos']",
        "settings/models.py": "POOLINGS['last'] = PoolingSpec('robustpool.pooling:LastPooling')",
    }
    for relative_path, code in additions.items():
        (package_directory / relative_path).write_text(
            f"{(package_directory / relative_path).read_text()}\n\n{code}\n"
        )
    assert not project.count_planned_jobs()


def test_figure_code_edit_reruns_only_figures_and_report(project):
    original_image = (project.results_directory / "figures/attack_success.png").read_bytes()
    project.replace_in_file(f"{PACKAGE_PATH}/report/style.py", "#0072B2", "#000099")
    assert count_jobs(project.run_snakemake()) == {"figures": 1, "html_report": 1}
    assert (project.results_directory / "figures/attack_success.png").read_bytes() != original_image
    assert not project.count_planned_jobs()


@pytest.mark.parametrize(
    ("relative_path", "old", "new", "expected"),
    [
        ("report/templates/report.html", "Findings", "Results", {"html_report": 1}),
        ("report/findings.py", "harder to fool", "tougher", {"html_report": 1}),
        ("analysis/uncertainty.py", "POWER = 0.8", "POWER = 0.9", {"statistics": 1, **REPORT_JOBS}),
        ("pooling.py", "-torch.inf", "-1e9", SINGLE_MODEL_JOBS),
        ("pooling.py", "argmax(dim=1)", "argmax(1)", RETRAINING_JOBS),
        # No model of the study uses mean pooling.
        ("pooling.py", "hidden.masked_fill(~content, 0)", "hidden", {}),
        (
            "settings/models.py",
            '[POOLINGS["cls"], part]',
            '[part, POOLINGS["cls"]]',
            SINGLE_MODEL_JOBS,
        ),
        ("settings/models.py", "Messages per optimiser step", "Texts per step", {}),
        ("settings/attacks.py", "return self.queries", "return 100 * self.queries", {}),
        ("settings/user_data.py", "return self.label if", "return self.text if", {}),
        ("training/loop.py", "fused=True", "fused=False", RETRAINING_JOBS),
        ("model/packing.py", "dropout, scaling)", "dropout, None)", RETRAINING_JOBS),
    ],
)
def test_code_edit_reruns_only_dependent_jobs(project, relative_path, old, new, expected):
    project.replace_in_file(f"{PACKAGE_PATH}/{relative_path}", old, new)
    assert project.count_planned_jobs() == expected


def test_attack_settings_code_edit_reruns_attacks_without_training(project):
    project.replace_in_file(
        f"{PACKAGE_PATH}/settings/magic_words.py", '"visible" if self', '"visible" if not self'
    )
    planned_jobs = project.count_planned_jobs()
    assert planned_jobs.items() >= ATTACK_JOBS.items()
    assert "train" not in planned_jobs


def test_changed_training_setting_retrains_all_models(project):
    project.update_study(train=STUDY_CONFIG["train"] | {"weight_decay": 0})
    assert project.count_planned_jobs() == RETRAINING_JOBS


def test_changed_data_file_is_detected_despite_old_modification_time(project):
    path = project.root / "my data/sms_spam/spam.csv"
    write_sms_file(path, generate_study_rows()[1:])
    os.utime(path, (0, 0))
    assert set(project.count_planned_jobs()) == STUDY_RULES - {"fetch_encoder"}


def test_changed_local_encoder_retrains_all_models(project):
    project.replace_in_file(
        "my encoder/config.json", '"hidden_dropout_prob": 0.1', '"hidden_dropout_prob": 0.2'
    )
    assert project.count_planned_jobs().items() >= (RETRAINING_JOBS | {"fetch_encoder": 1}).items()


@pytest.mark.parametrize("target", ["all", "my results/small/tables/runs.csv"])
def test_changed_setting_is_detected_without_snakemake_state(project, target):
    delete_snakemake_state(project)
    assert not project.count_planned_jobs(target)
    delete_snakemake_state(project)
    project.update_study(train=STUDY_CONFIG["train"] | {"epochs": 1})
    assert project.count_planned_jobs(target).items() >= {"train": 4, "statistics": 1}.items()


def test_results_copied_from_study_with_other_settings_are_recomputed(project):
    shutil.copytree(
        project.results_directory,
        project.results_directory.with_name("other"),
        copy_function=shutil.copy,
    )
    project.update_study(name="other", validation_fraction=0.3)
    planned_jobs = project.count_planned_jobs()
    assert planned_jobs.items() >= (RETRAINING_JOBS | {"folds": 1}).items()
    assert "preprocess" not in planned_jobs


def test_output_replaced_by_another_file_is_recomputed(project):
    runs_directory = project.results_directory / "runs"
    shutil.copy2(
        runs_directory / "cls/seed0/predictions.parquet", runs_directory / "cls+top3/seed0"
    )
    assert project.count_planned_jobs() == {"evaluate": 1, **TABLE_AND_REPORT_JOBS}


def test_weights_with_wrong_checksum_are_rejected(project):
    run_directory = project.results_directory / "runs/cls/seed0"
    shutil.copy2(run_directory / "fold0.safetensors", run_directory / "fold1.safetensors")
    (run_directory / "predictions.parquet").unlink()
    output = project.run_snakemake(
        str((run_directory / "predictions.parquet").relative_to(project.root)), expect_success=False
    )
    assert "fold1.safetensors is not the file that train/cls/seed0/fold1 wrote" in output


def test_deleted_files_are_regenerated_without_retraining(project):
    shutil.rmtree(project.results_directory / "encoder")
    (project.results_directory / "data/examples.parquet").unlink()
    assert not project.count_planned_jobs()
    shutil.rmtree(project.results_directory / "tables")
    executed_jobs = count_jobs(project.run_snakemake("all_tables"))
    assert set(executed_jobs) == {"preprocess", "fetch_encoder", "audit", "statistics", "analyses"}
    assert project.count_planned_jobs() == {"latex": 1}


def test_reverted_setting_restores_cached_weights(project):
    target = "my results/small/runs/cls/seed0/fold0.safetensors"
    original_record = project.read_record("train/cls/seed0/fold0")
    project.update_study(max_length=2400)
    assert "reads at most 66 tokens" in project.run_snakemake(target, expect_success=False)
    project.update_study(max_length=24)
    assert not project.count_planned_jobs()
    project.update_study(validation_fraction=0.3)
    project.run_snakemake("my results/small/data/seed0/folds.parquet")
    project.update_study(validation_fraction=0.1)
    assert "kept the earlier result" in project.run_snakemake(target)
    assert project.read_record("train/cls/seed0/fold0") == original_record
    assert not list(project.results_directory.rglob("*.held"))
    assert not project.count_planned_jobs()
    assert "kept the earlier result" not in project.run_snakemake(target, "--force")


def test_changed_input_checksums_cause_retraining(project):
    original_record = project.read_record("train/cls/seed0/fold0")
    project.update_study(validation_fraction=0.3)
    project.run_snakemake("my results/small/runs/cls/seed0/fold0.safetensors")
    assert project.read_record("train/cls/seed0/fold0")["outputs"] != original_record["outputs"]
    assert not list(project.results_directory.rglob("*.held"))


def test_deleted_weights_are_retrained_on_demand_with_downstream_jobs(project):
    for weights_path in project.results_directory.glob("runs/cls/seed0/*.safetensors"):
        weights_path.unlink()
    assert not project.count_planned_jobs()
    project.update_study(analysis={"dimension_texts": 5})
    output = project.run_snakemake("--dry-run")
    assert count_jobs(output) == SINGLE_MODEL_JOBS | {"intrinsic_dimension": 2}
    assert "2 of 4 training runs to do" in output


def test_changed_setting_is_detected_despite_future_modification_times(project):
    for path in project.results_directory.rglob("*"):
        os.utime(path, (time.time() + 9000,) * 2)
    project.update_study(attack_success="all")
    assert count_jobs(project.run_snakemake("all_tables")) == {"statistics": 1}


def test_job_rejects_inputs_produced_before_code_edit(project):
    project.replace_in_file(f"{PACKAGE_PATH}/training/loop.py", "fused=True", "fused=False")
    script = "workflow/scripts/run_statistics.py"
    output = project.run_command(sys.executable, script, "study=small", expect_success=False)
    assert "train/cls/seed0/fold0 was made with other settings, code or inputs" in output


def test_forced_run_includes_downstream_jobs_but_not_download(project):
    assert project.count_planned_jobs("--forcerun", "train") == RETRAINING_JOBS
    assert set(project.count_planned_jobs("--forceall")) == STUDY_RULES


def test_results_with_newer_format_version_are_preserved(project):
    path = "my results/small/records/train/cls/seed0/fold0.json"
    project.replace_in_file(path, '"format_version": 1', '"format_version": 2')
    assert "is from a newer robustpool" in project.run_snakemake(expect_success=False)
    assert (project.results_directory / "runs/cls/seed0/fold0.safetensors").exists()
