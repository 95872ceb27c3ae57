"""Detection and locking of GPUs, with a fake `nvidia-smi`."""

import subprocess
import sys

import pytest

from robustpool.runtime.gpus import visible_gpus

PRINT_GPU_AND_WAIT_SCRIPT = (
    "import os; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
)


@pytest.mark.parametrize(
    ("gpu_count", "visible_devices", "expected"),
    [
        (2, None, ["0", "1"]),
        (8, "5, 3", ["5", "3"]),
        (8, "", []),
        (8, "1,-1,2", ["1"]),
        (8, "GPU-a,GPU-b", ["GPU-a", "GPU-b"]),
        (0, "0", []),
    ],
)
def test_visible_gpus_follow_cuda_visible_devices(
    install_fake_gpus, gpu_count, visible_devices, expected
):
    install_fake_gpus(gpu_count, visible_devices)
    assert visible_gpus() == expected


def test_job_waits_for_free_gpu_and_sigkill_releases_lock(install_fake_gpus):
    install_fake_gpus(8, "6,2")
    command = [sys.executable, "-m", "robustpool.runtime.gpus", sys.executable, "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def start_job():
        job = subprocess.Popen([*command, PRINT_GPU_AND_WAIT_SCRIPT], text=True, **pipes)
        return job, job.stdout.readline().strip()

    first_job, first_line = start_job()
    second_job, second_line = start_job()
    third_job, third_line = start_job()
    with first_job, second_job, third_job:
        assert (first_line, second_line) == ("6", "2")
        assert third_line == "waiting for one of the GPUs 6, 2"
        second_job.kill()
        assert third_job.stdout.readline().strip() == "2"
