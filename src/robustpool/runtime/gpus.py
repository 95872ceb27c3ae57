"""Giving each job a GPU of its own: `python -m robustpool.runtime.gpus COMMAND...`.

Snakemake's `gpu` resource only counts. This claims a card, shows the command no other, and
becomes the command, so that the kernel frees the card however the job ends.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Set for a job that holds a GPU, and so must use it.
ASSIGNED_VARIABLE = "ROBUSTPOOL_GPU_ASSIGNED"


def visible_gpus() -> list[str]:
    """This process's GPUs, named as `CUDA_VISIBLE_DEVICES` names them."""
    if shutil.which("nvidia-smi") is None:
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    present = [str(index) for index in range(count)]
    if not present or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return present
    visible = []
    for entry in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        # CUDA, too, stops at the first entry that names no device.
        if entry not in present and not entry.startswith(("GPU-", "MIG-")):
            break
        visible.append(entry)
    return list(dict.fromkeys(visible))


def claim(gpus: list[str]) -> str:
    """Wait for a free GPU and hold it until this process ends."""
    folder = Path(tempfile.gettempdir()) / f"robustpool-gpus-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    # SLURM may call a different card "0" in each of a node's jobs.
    scope = os.environ.get("SLURM_JOB_ID", "")
    names = {gpu: hashlib.sha256(f"{scope} {gpu}".encode()).hexdigest()[:16] for gpu in gpus}
    locks = {gpu: os.open(folder / name, os.O_CREAT | os.O_RDWR) for gpu, name in names.items()}
    announced = False
    while True:
        for gpu, lock in locks.items():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            os.set_inheritable(lock, True)
            return gpu
        if not announced:
            print(f"waiting for one of the GPUs {', '.join(gpus)}", file=sys.stderr, flush=True)
            announced = True
        time.sleep(0.5)


if __name__ == "__main__":
    if found := visible_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = claim(found)
    if found or os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"):
        os.environ[ASSIGNED_VARIABLE] = "1"
    os.execvp(sys.argv[1], sys.argv[1:])
