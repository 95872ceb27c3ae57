# Keeps finished work through failures, signals and `robustpool resume`.

import _thread
import signal

from snakemake.jobs import Job as SnakemakeJob

from robustpool.runtime import liveness


def disable_output_removal(method_name):
    """Snakemake deletes a job's outputs before it starts and after it fails, while our jobs replace
    them atomically and only on success. `update()` is no substitute: it copies each output, fails on
    the copy that a killed run left, and restores a directory by deleting it."""
    method = getattr(SnakemakeJob, method_name)

    async def remove_other_outputs(job, *arguments):
        if job.rule.name not in OUTPUTS:
            await method(job, *arguments)

    setattr(SnakemakeJob, method_name, remove_other_outputs)


def handle_sigterm_in_thread():
    """Snakemake's handler takes the scheduler's locks, and so deadlocks if it interrupts the main
    thread while that holds one. `timeout` sends two signals, of which the second often does."""
    handler = signal.getsignal(signal.SIGTERM)
    if callable(handler):
        signal.signal(signal.SIGTERM, lambda *info: _thread.start_new_thread(handler, info))


def refuse_to_unlock_running_workflow():
    try:
        if liveness.is_running():
            sys.exit(
                f"Error: a workflow or one of its jobs is still running in {Path.cwd()}: wait for "
                "it or stop it, then resume"
            )
    except OSError as error:
        sys.exit(
            f"Error: cannot lock {liveness.LOCK_FILE} ({error.strerror}) to see whether a workflow "
            "is running. If none is, run it once with --unlock, and then as usual"
        )


disable_output_removal("remove_existing_output")
disable_output_removal("cleanup")
if liveness.RESUME_VARIABLE in os.environ:
    refuse_to_unlock_running_workflow()
