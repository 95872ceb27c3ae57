"""Killed and failing jobs in the real workflow."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from helpers.project import ROBUSTPOOL_EXECUTABLE, STUDY_CONFIG

WEIGHTS_TARGET = "my results/small/runs/cls+top3/seed0/fold1.safetensors"


def test_resume_after_sigkill_produces_identical_weights(project):
    weights_path = project.root / WEIGHTS_TARGET
    checkpoint_path, expected = (
        weights_path.with_suffix(".resume.safetensors"),
        weights_path.read_bytes(),
    )
    weights_path.unlink()
    project.update_config(checkpoint_minutes=0)
    with subprocess.Popen(
        [ROBUSTPOOL_EXECUTABLE, "run", WEIGHTS_TARGET],
        cwd=project.root,
        env=project.environment,
        start_new_session=True,
    ) as workflow:
        while not checkpoint_path.exists() and workflow.poll() is None:
            time.sleep(0.005)
        os.killpg(workflow.pid, signal.SIGKILL)
    assert not weights_path.exists()

    project.run_command(ROBUSTPOOL_EXECUTABLE, "resume", "--cores", "1", "--", WEIGHTS_TARGET)
    assert project.read_record("train/cls+top3/seed0/fold1")["resumed_from_step"] > 0
    assert weights_path.read_bytes() == expected
    assert not [*weights_path.parent.glob("*resume*"), *weights_path.parent.glob(".partial*")]
    assert not project.count_planned_jobs()


def test_nan_loss_fails_job_and_logs_cause(project):
    project.update_study(train=STUDY_CONFIG["train"] | {"learning_rate": 1e30})
    output = project.run_snakemake(WEIGHTS_TARGET, expect_success=False)
    log = (project.results_directory / "logs/train/cls+top3/seed0/fold1.log").read_text()
    assert "lower the learning_rate" in log
    assert log.splitlines()[-1] in output


def test_failed_rerun_keeps_previous_weights(project):
    weights_path, original_record = (
        project.root / WEIGHTS_TARGET,
        project.read_record("train/cls+top3/seed0/fold1"),
    )
    expected = weights_path.read_bytes()
    project.update_study(train=STUDY_CONFIG["train"] | {"learning_rate": 1e30})
    project.run_snakemake(WEIGHTS_TARGET, expect_success=False)
    assert weights_path.read_bytes() == expected
    assert project.read_record("train/cls+top3/seed0/fold1") == original_record
    project.update_study(train=STUDY_CONFIG["train"])
    assert not project.count_planned_jobs()


@contextmanager
def start_endless_training(project):
    """Yield the workflow's process after its first checkpoint, and kill its group on exit."""
    project.update_config(checkpoint_minutes=0)
    project.update_study(train=STUDY_CONFIG["train"] | {"epochs": 10_000})
    checkpoint_path = (project.root / WEIGHTS_TARGET).with_suffix(".resume.safetensors")
    options = {"cwd": project.root, "env": project.environment, "start_new_session": True}
    with subprocess.Popen([ROBUSTPOOL_EXECUTABLE, "run", WEIGHTS_TARGET], **options) as workflow:
        try:
            while not checkpoint_path.exists():
                assert workflow.poll() is None
                time.sleep(0.05)
            yield workflow
        finally:
            with suppress(ProcessLookupError):
                os.killpg(workflow.pid, signal.SIGKILL)


def test_resume_rejects_running_workflow_and_sigkill_keeps_previous_weights(project):
    expected = (project.root / WEIGHTS_TARGET).read_bytes()
    with start_endless_training(project) as workflow:
        assert "still running" in project.run_command(
            ROBUSTPOOL_EXECUTABLE, "resume", expect_success=False
        )
        assert list(project.root.glob(".snakemake/locks/*"))
        workflow.kill()
        workflow.wait()
        # The training job outlives the killed Snakemake process.
        assert "still running" in project.run_command(
            ROBUSTPOOL_EXECUTABLE, "resume", expect_success=False
        )
    assert (project.root / WEIGHTS_TARGET).read_bytes() == expected
    project.update_study(train=STUDY_CONFIG["train"])
    assert "kept the earlier result" in project.run_command(
        ROBUSTPOOL_EXECUTABLE, "resume", WEIGHTS_TARGET
    )


def test_sigterm_to_process_group_terminates_workflow(project):
    with start_endless_training(project) as workflow:
        os.killpg(workflow.pid, signal.SIGTERM)
        assert workflow.wait(timeout=120) != 0


def test_sigterm_while_scheduler_holds_lock_terminates_workflow(project):
    signal_under_lock = "with workflow.scheduler._lock: signal.raise_signal(signal.SIGTERM)"
    project.replace_in_file(
        "Snakefile", "    warm_up()\n", f"    {signal_under_lock}\n    time.sleep(1)\n"
    )
    command = [ROBUSTPOOL_EXECUTABLE, "run", WEIGHTS_TARGET, "--force"]
    options = {"cwd": project.root, "env": project.environment, "capture_output": True}
    process = subprocess.run(command, timeout=120, check=False, **options)
    assert b"Will exit after finishing" in process.stdout + process.stderr
