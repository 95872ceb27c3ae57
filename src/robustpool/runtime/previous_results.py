"""Results of another release, which are adopted or replaced only when the config says which."""

from collections.abc import Iterator, Mapping

from robustpool import __version__
from robustpool.runtime.held import EXPENSIVE
from robustpool.runtime.layout import Job
from robustpool.runtime.records import Ledger, Record, write_record
from robustpool.settings.study import HOLDOUT_SUFFIX

# These take seconds, and must show today's definitions.
NEVER_ADOPTED = ("audit", "statistics", "analyses", "figures", "latex", "html_report", "export")


class PreviousResults:
    """Applies `previous_results` to the records of `stored`.

    Attributes:
        ledger: The records that decide what runs.
        errors: By study name, why none of its jobs may start.
    """

    def __init__(self, stored: Ledger) -> None:
        choice, names = stored.config.previous_results, [s.name for s in stored.config.studies]
        names += [
            name + HOLDOUT_SUFFIX for name in names if (stored.results / name / "holdout").is_dir()
        ]
        records = {
            job: record
            for name in names
            for job in stored.list_jobs(name)
            if job.rule not in NEVER_ADOPTED and (record := stored.record(job))
        }
        if choice == "retrain":
            stored = stored.with_records(dict(_undo_adoptions(records)))
        adopted = dict(_adopt_records(records, stored))
        kept = stored.with_records(adopted)
        runs = [job for job in adopted if job.rule in EXPENSIVE and kept.matches(job)]

        self.ledger, self.errors = kept if choice == "keep" else stored, {}
        for job in runs:
            if choice is None and not stored.matches(job):
                self.errors[job.study] = _describe_choice(job, stored)
            is_retrained = job.rule == "train" and not (
                kept.has_outputs(job) or kept.is_current(job)
            )
            if choice == "keep" and is_retrained:
                self.errors[job.study] = _describe_deleted_weights(job, stored)
        # Those that are current anyway are saved too, or a code edit would look like an upgrade.
        self._unsaved = {job: new for job, new in adopted.items() if self.ledger.same_recipe(job)}

    def save(self, study: str) -> None:
        """Store today's code hash in a study's adopted records, so that edits make them stale."""
        for job in [job for job in self._unsaved if job.study == study]:
            write_record(job.record(self.ledger.results), self._unsaved.pop(job))


def _adopt_records(records: Mapping[Job, Record], ledger: Ledger) -> Iterator[tuple[Job, Record]]:
    """The records of other releases that have today's settings, with today's code hash."""
    for job, record in records.items():
        if _get_release(record) != __version__:
            recipe = ledger.describe_recipe(job)
            if _migrate_settings(record["settings"], recipe["settings"]) == recipe["settings"]:
                adoption = {"adopted_by": __version__, "original_code": _get_original_code(record)}
                yield job, record | recipe | adoption


def _undo_adoptions(records: Mapping[Job, Record]) -> Iterator[tuple[Job, Record]]:
    for job, record in records.items():
        yield job, record | {"code": _get_original_code(record)}


def _get_original_code(record: Record) -> str:
    return str(record.get("original_code", record["code"]))


def _migrate_settings(stored: Record, current: Record) -> Record:
    """Up to 0.4.1, `train: none` recorded its default `max_length` as 512."""
    is_default = (stored.get("max_length"), current.get("max_length")) == (512, None)
    return stored | {"max_length": None} if is_default else stored


def _get_release(record: Record) -> str:
    return str(record.get("adopted_by") or record["versions"]["robustpool"])


def _describe_origin(job: Job, ledger: Ledger) -> str:
    release = _get_release(ledger.record(job) or {})
    return f"{ledger.results / job.study} holds finished runs of robustpool {release}"


def _describe_choice(job: Job, ledger: Ledger) -> str:
    return (
        f"{_describe_origin(job, ledger)}, and the code of {__version__} differs. Add one of these "
        "to the top level of the config, or pass it as in `--config previous_results=keep`:\n"
        "  previous_results: keep     # adopt those runs, and remake the tables and the report\n"
        "  previous_results: retrain  # replace them\n"
        "The changelog names the cases in which the earlier results are wrong."
    )


def _describe_deleted_weights(job: Job, ledger: Ledger) -> str:
    return (
        f"{_describe_origin(job, ledger)}, but `previous_results: keep` cannot complete them: "
        f"a job needs {job.output(ledger.results, 'weights')}, which was deleted. Set "
        "`previous_results: retrain` to replace those runs, with this study's report as the target "
        "so that other studies stay as they are"
    )
