"""Whether a workflow, or one of its jobs, is still running in the current directory."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

LOCK_FILE = Path(".snakemake/robustpool/running.lock")
# Set while `robustpool resume` removes Snakemake's lock.
RESUME_VARIABLE = "ROBUSTPOOL_RESUME"


def mark_running() -> None:
    """Hold a shared lock, which the kernel releases however this process ends."""
    # A job run by hand may have no state directory, and some file systems have no locks.
    with suppress(OSError):
        fcntl.flock(os.open(LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_SH)


def is_running() -> bool:
    """Raises OSError if the file system has no locks."""
    with LOCK_FILE.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
