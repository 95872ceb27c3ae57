"""Each job leaves a record of what made its outputs. Records, not timestamps or `.snakemake/`,
decide what is current, so that the answer survives `touch`, copying and a lost cache."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from robustpool.data.input_files import compute_files_checksum, find_files
from robustpool.errors import UserError
from robustpool.files import compute_sha256, get_total_size, write_atomically
from robustpool.runtime.fingerprint import fingerprint
from robustpool.runtime.layout import HEAVY, OWNED_FILES, Job
from robustpool.runtime.plan import Recipe, recipe_of, script_of
from robustpool.settings.config import Config
from robustpool.settings.resources import DOWNLOADS
from robustpool.settings.study import HOLDOUT_SUFFIX

FORMAT_VERSION = 1

Record = dict[str, Any]


class Ledger:
    """The records under `results_dir`, read once. Jobs of `forced` rules count as changed."""

    def __init__(self, config: Config, forced: Collection[str] = ()) -> None:
        self.config = config
        self.results = config.results_dir
        self._forced = forced
        self._recipes: dict[Job, Recipe] = {}
        self._records: dict[Job, Record | None] = {}
        self._sources: dict[Job, dict[str, str | None]] = {}
        self._matching: dict[Job, bool] = {}
        self._current: dict[Job, bool] = {}
        self._retraining: dict[str, set[Job]] = {}

    def with_records(self, records: Mapping[Job, Record]) -> "Ledger":
        """A ledger in which `records` take the place of the stored ones."""
        ledger = Ledger(self.config, self._forced)
        ledger._recipes, ledger._sources = self._recipes, self._sources
        ledger._records = self._records | dict(records)
        return ledger

    def recipe(self, job: Job) -> Recipe:
        if job not in self._recipes:
            self._recipes[job] = recipe_of(job, self.config)
        return self._recipes[job]

    def record(self, job: Job) -> Record | None:
        if job not in self._records:
            self._records[job] = read_record(job.record(self.results))
        return self._records[job]

    def upstream(self, job: Job) -> list[Job]:
        makers = self.recipe(job).inputs.values()
        return list(dict.fromkeys(maker for jobs in makers for maker in jobs))

    def lineage(self, job: Job) -> list[Job]:
        """All jobs that `job` rests on, directly or not."""
        found = self.upstream(job)
        seen = set(found)
        for ancestor in found:
            new = [each for each in self.upstream(ancestor) if each not in seen]
            seen.update(new)
            found.extend(new)
        return found

    def identity(self, job: Job) -> Record:
        """The part of a record that must still hold for the job's outputs to be current."""
        inputs = self.input_checksums(job)
        return self.describe_recipe(job) | {"inputs": inputs, "sources": self.source_checksums(job)}

    def source_checksums(self, job: Job) -> dict[str, str | None]:
        if job not in self._sources:
            recipe = self.recipe(job)
            self._sources[job] = {name: self._source_checksum(job, name) for name in recipe.sources}
            if recipe.own_data:
                self._sources[job]["own files"] = compute_files_checksum(
                    find_files(recipe.own_data.patterns)
                )
        return self._sources[job]

    def same_recipe(self, job: Job) -> bool:
        """Whether the job last ran with today's settings and code, whatever its inputs were."""
        return (self.record(job) or {}).items() >= self.describe_recipe(job).items()

    def describe_recipe(self, job: Job) -> Record:
        recipe = self.recipe(job)
        classes = frozenset(find_settings_classes(recipe.settings))
        code = fingerprint(script_of(job, self.config), recipe.variants, classes=classes)
        return {"settings": to_jsonable_python(recipe.settings), "code": code}

    def input_checksums(self, job: Job) -> dict[str, str | None]:
        """The checksums of the job's inputs, as their makers recorded them."""
        checksums = {}
        for output, makers in self.recipe(job).inputs.items():
            for maker in makers:
                made = (self.record(maker) or {}).get("outputs", {}).get(output, {})
                checksums[job.input_name(maker, output)] = made.get("sha256")
        return checksums

    def has_outputs(self, job: Job) -> bool:
        return all(path.exists() for path in job.outputs(self.results).values())

    def is_current(self, job: Job) -> bool:
        if job not in self._current:
            self._current[job] = (
                self.matches(job)
                and all(map(self.is_current, self.upstream(job)))
                # Weights that are trained again may differ, and all their results must follow.
                and not (
                    job.rule == "train"
                    and not self.has_outputs(job)
                    and job in self._retrained(job.study)
                )
            )
        return self._current[job]

    def matches(self, job: Job) -> bool:
        """Whether the records of the job, and of all jobs before it, still hold."""
        if job not in self._matching:
            record = self.record(job)
            self._matching[job] = (
                record is not None
                and not self.is_forced(job)
                and all(map(self.matches, self.upstream(job)))
                and self._has_identity(job, record)
                and all(self._untouched(job, *output) for output in record["outputs"].items())
            )
        return self._matching[job]

    def _has_identity(self, job: Job, record: Record) -> bool:
        identity = self.identity(job)
        if job.rule == "transfer":
            # It may have scored the texts of a model that has since been removed, which the tables
            # ignore. Running it again would need its weights.
            inputs = {name: record["inputs"].get(name) for name in identity["inputs"]}
            record = record | {"inputs": inputs}
        return record.items() >= identity.items()

    def _retrained(self, study: str) -> set[Job]:
        """The runs whose deleted weights some job needs. Training one again makes all that rests on
        it stale, which may need further weights."""
        if study not in self._retraining:
            jobs = self.list_jobs(study)
            consumers: dict[Job, list[Job]] = {}
            for job in jobs:
                for maker in self.upstream(job):
                    consumers.setdefault(maker, []).append(job)
            pending = [(job, True) for job in jobs if not self.matches(job)]
            seen: set[tuple[Job, bool]] = set()
            while pending:
                job, stale = entry = pending.pop()
                if entry not in seen:
                    seen.add(entry)
                    deleted = (each for each in self.upstream(job) if not self.has_outputs(each))
                    pending += [(maker, maker.rule == "train") for maker in deleted]
                    pending += [(later, True) for later in consumers.get(job, []) if stale]
            self._retraining[study] = {job for job, _ in seen if job.rule == "train"}
        return self._retraining[study]

    def list_jobs(self, study: str) -> list[Job]:
        if not study.endswith(HOLDOUT_SUFFIX):
            return self.lineage(Job("html_report", study))
        models = self.config.get_study(study).models
        exports = [
            Job("export", study.removesuffix(HOLDOUT_SUFFIX), model.name) for model in models
        ]
        return [job for export in exports for job in (export, *self.lineage(export))]

    def is_forced(self, job: Job) -> bool:
        names = {job.rule, *map(str, job.outputs(self.results).values())} if self._forced else set()
        return not names.isdisjoint(self._forced)

    def _untouched(self, job: Job, name: str, made: Record) -> bool:
        path = job.output(self.results, name)
        if not path.exists():
            # Snakemake makes a missing file again if, and only if, something needs it.
            return True
        return get_total_size(path, OWNED_FILES.get(name, ())) == made["bytes"] and (
            name in HEAVY or compute_sha256(path) == made["sha256"]
        )

    def _source_checksum(self, job: Job, name: str) -> str | None:
        path = self.recipe(job).sources[name]
        if path.exists():
            return compute_sha256(path)
        # A corpus that was removed to save space has not changed, unless it had been edited.
        download = DOWNLOADS.get(f"{path.parent.name}/{path.name}")
        published = download.sha256 if download else None
        return published or (self.record(job) or {}).get("sources", {}).get(name)


def find_settings_classes(value: object) -> Iterator[str]:
    """The dotted names of the classes whose methods a job can call on these settings."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        yield f"{type(value).__module__}.{type(value).__name__}"
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_settings_classes(item)


def write_record(path: Path, record: Record) -> None:
    with write_atomically(path) as scratch:
        scratch.write_text(json.dumps(record, indent=1) + "\n")


def read_record(path: Path) -> Record | None:
    try:
        record: Record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} is from a newer robustpool; upgrade, or use another results_dir")
    return record
