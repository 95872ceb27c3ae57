"""How the workflow allocates cores, memory and GPUs, with a fake `nvidia-smi`."""

import re
import sys

import joblib
import pytest

from helpers.project import STUDY_CONFIG, count_jobs
from robustpool.runtime.memory import get_memory_limit

POOLINGS = ["mean", "max", *(f"top{k}" for k in (3, 5, 10, 20, 50))]


def test_four_jobs_get_distinct_visible_gpus(project, install_fake_gpus):
    project.environment |= install_fake_gpus(8, "7,1,4,2")
    project.allow_fake_gpus()
    project.update_config(device="auto")
    runs = [f"{model}/seed0/fold{fold}" for model in STUDY_CONFIG["models"] for fold in (0, 1)]
    targets = [f"my results/small/runs/{run}.safetensors" for run in runs]
    project.run_snakemake("--cores", "8", "--resources", "gpu=4", "--force", *targets)
    assigned_gpus = [project.read_record(f"train/{run}")["cuda_visible_devices"] for run in runs]
    assert sorted(assigned_gpus) == ["1", "2", "4", "7"]


def test_gpu_resource_defaults_to_gpu_count(project, install_fake_gpus):
    project.environment |= install_fake_gpus(1)
    project.allow_fake_gpus()
    project.update_config(device="auto")
    output = project.run_snakemake("--touch", "--forcerun", "train")
    assert re.search(r"Provided resources:.*gpu=\D*1\b", output)
    assert output.count("gpu=1,") >= 4


def test_cpu_jobs_are_limited_only_by_available_cores(completed_project):
    assert f"Provided cores: {min(8, joblib.cpu_count())}" in completed_project.output
    assert "gpu=1," not in completed_project.output.partition("Job stats")[2]


@pytest.mark.parametrize(
    ("gpu_count", "device", "message"),
    [(0, "cuda", "this machine shows no GPU"), (8, "auto", "the installed torch cannot use")],
)
def test_unavailable_cuda_fails_before_any_job(
    project, install_fake_gpus, gpu_count, device, message
):
    project.environment |= install_fake_gpus(gpu_count, "GPU-fake")
    project.update_config(device=device)
    output = project.run_snakemake("--jobs", "4", "--forcerun", "train", expect_success=False)
    assert message in output
    assert not count_jobs(output)
    project.update_config(device="cpu")
    assert "Nothing to be done" in project.run_snakemake()


@pytest.mark.parametrize(("gpu_count", "variables"), [(8, {}), (0, {"SLURM_JOB_GPUS": "0"})])
def test_job_fails_if_torch_cannot_use_its_gpu(project, install_fake_gpus, gpu_count, variables):
    project.environment |= install_fake_gpus(gpu_count, "GPU-fake") | variables
    project.update_config(device="auto")
    gpu_lock_command = [sys.executable, "-m", "robustpool.runtime.gpus"]
    job_arguments = [
        "workflow/scripts/run_train.py",
        "study=small",
        "model=cls",
        "seed=0",
        "fold=0",
    ]
    assert "no CUDA device" in project.run_command(
        *gpu_lock_command, sys.executable, *job_arguments, expect_success=False
    )


def test_zero_gpu_resource_runs_on_cpu(project, install_fake_gpus):
    project.environment |= install_fake_gpus(8, "GPU-fake")
    project.update_config(device="auto")
    target = "my results/small/runs/cls/seed0/dimensions.parquet"
    output = project.run_snakemake(target, "--force", "--printshellcmds", "--resources", "gpu=0")
    assert "robustpool.runtime.gpus" not in output
    assert project.read_record("intrinsic_dimension/cls/seed0")["device"] == "cpu"
    project.update_config(device="cuda")
    assert "allows no GPU" in project.run_snakemake("--resources", "gpu=0", expect_success=False)


def test_scheduler_receives_memory_limit(completed_project):
    assert re.search(
        rf"Provided resources:.*mem_mb=\D*{get_memory_limit() // 10**6}\b", completed_project.output
    )


def test_paper_grid_is_planned_without_torch_and_reports_disk_estimate(project):
    models = ["cls", *POOLINGS, *(f"cls+{pooling}" for pooling in POOLINGS)]
    grid = {"models": models, "attacks": ["magic_words"]}
    project.update_config(
        studies=[grid | {"name": name, "data": name} for name in ("enron_spam", "lingspam")]
    )
    (project.root / "src/torch.py").write_text("raise SystemExit('the DAG imported torch')")
    output = project.run_snakemake("--dry-run")
    assert count_jobs(output).items() >= {"train": 750, "download": 7, "fetch_encoder": 2}.items()
    assert output.count("375 of 375 training runs to do") == 2
    assert "164 GB at BERT-base's size" in output
