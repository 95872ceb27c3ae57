"""The small study with the SLURM profile, on a real SLURM cluster without network access."""

import os
import re
import shutil
import sys

import pytest
import yaml

from helpers.project import REPOSITORY_ROOT, Project
from helpers.slurm import REQUIRED_PROGRAMS

IS_SLURM_AVAILABLE = os.geteuid() == 0 and all(map(shutil.which, REQUIRED_PROGRAMS))
# Simulates a node failure in the first attempt, so that the job must be resubmitted.
FAIL_ONCE_SCRIPT = """
import os, pathlib
if os.environ.get("SLURM_JOB_ID") and not pathlib.Path("failed once").exists():
    pathlib.Path("failed once").touch()
    raise SystemExit("a bad node")
"""
RUN_AND_LIST_JOBS_SCRIPT = """
"$0" -m snakemake --profile profiles/slurm --slurm-init-seconds-before-status-checks 1 \
    --slurm-status-command squeue --seconds-between-status-checks 1 \
    && scontrol --oneliner show job > jobs.txt
"""


@pytest.mark.skipif(
    not IS_SLURM_AVAILABLE and "ROBUSTPOOL_REQUIRE_SLURM" not in os.environ,
    reason="needs SLURM and root",
)
def test_study_on_slurm_matches_local_run(completed_project, get_encoder_directory, tmp_path):
    project = Project.create(tmp_path / "a cluster", get_encoder_directory())
    project.update_config(device="auto")
    project.allow_fake_gpus()
    gres_override = '  probe:\n    gpu: 0\n    gres: "gpu:1"\n'
    project.replace_in_file("profiles/slurm/config.yaml", "  probe:\n", gres_override)
    script_path = project.root / "workflow/scripts/run_inject.py"
    script_path.write_text(FAIL_ONCE_SCRIPT + script_path.read_text())
    slurm_command = [
        "unshare",
        "--net",
        "--mount",
        sys.executable,
        REPOSITORY_ROOT / "tests/helpers/slurm.py",
    ]
    project.run_command(*slurm_command, "bash", "-c", RUN_AND_LIST_JOBS_SCRIPT, sys.executable)

    # Only the timings may differ.
    table_paths = [
        path
        for path in completed_project.results_directory.glob("tables/*.*")
        if path.name != "costs.csv"
    ]
    assert len(table_paths) > 10
    for table_path in table_paths:
        assert (
            project.results_directory / "tables" / table_path.name
        ).read_bytes() == table_path.read_bytes()

    jobs_by_rule = {}
    for line in (project.root / "jobs.txt").read_text().splitlines():
        rule = re.search(r"Comment=rule_(\w+?)_wildcards", line)[1]
        jobs_by_rule.setdefault(rule, []).append(line)
    gpu_rules = {"train", "evaluate", "probe", "intrinsic_dimension"}
    assert set(jobs_by_rule) == gpu_rules | {"magic_words", "inject", "reference"}
    for rule, jobs in jobs_by_rule.items():
        assert all(("gres:gpu" in job or "gres/gpu" in job) == (rule in gpu_rules) for job in jobs)
    for name in ("train/cls/seed0/fold0", "evaluate/cls/seed0", "probe/cls+top3/seed0"):
        assert project.read_record(name)["cuda_visible_devices"] in ("0", "1")

    attempts = [
        re.search(r"TimeLimit=(\S+).* MinMemoryNode=(\S+)", job) for job in jobs_by_rule["inject"]
    ]
    assert sorted(match.groups() for match in attempts) == [
        ("01:00:00", "4000M"),
        ("02:00:00", "8000M"),
    ]
    assert "TimeLimit=02:00:00" in jobs_by_rule["train"][0]


def test_profile_leaves_status_queries_to_plugin():
    """With squeue and a short MinJobAge, SLURM purges a finished job before its status is read."""
    profile = yaml.safe_load((REPOSITORY_ROOT / "profiles/slurm/config.yaml").read_text())
    assert not [key for key in profile if "status" in key]
