"""Reusing an expensive job's outputs when its regenerated inputs have unchanged checksums.

Snakemake must schedule such a job before anyone can know. The workflow marks each one that the
user did not force, and a marked job keeps its outputs if its record still matches.
"""

from pathlib import Path

from robustpool.files import compute_sha256, remove_path
from robustpool.runtime.layout import Job
from robustpool.runtime.records import Ledger, Record

EXPENSIVE = (
    "train",
    "search",
    "evaluate",
    "transfer",
    "probe",
    "intrinsic_dimension",
    "projection",
    "calibrate",
)


def mark_reusable(job: Job, ledger: Ledger, *, forced: bool) -> None:
    """Call before Snakemake starts the job."""
    remove_marker(job, ledger)
    if job.rule in EXPENSIVE and not forced and ledger.same_recipe(job):
        _get_marker(job, ledger).touch()


def find_reusable_record(job: Job, ledger: Ledger) -> Record | None:
    """The job's record, if it is marked and its outputs are what it would write again."""
    record = ledger.record(job)
    if not (record and _get_marker(job, ledger).exists() and ledger.has_outputs(job)):
        return None
    is_intact = (
        compute_sha256(path) == record["outputs"][name]["sha256"]
        for name, path in job.outputs(ledger.results).items()
    )
    return record if record.items() >= ledger.identity(job).items() and all(is_intact) else None


def remove_marker(job: Job, ledger: Ledger) -> None:
    remove_path(_get_marker(job, ledger))


def _get_marker(job: Job, ledger: Ledger) -> Path:
    return job.record(ledger.results).with_suffix(".held")
