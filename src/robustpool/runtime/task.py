"""The frame around every script: arguments, checked inputs, atomic outputs and the record."""

import argparse
import gc
import hashlib
import json
import logging
import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import robustpool
from robustpool.errors import UserError
from robustpool.files import (
    compute_sha256,
    get_total_size,
    remove_path,
    sync_files,
    write_atomically,
)
from robustpool.process import freeze_imported_objects
from robustpool.progress import log
from robustpool.runtime.gpus import ASSIGNED_VARIABLE
from robustpool.runtime.held import find_reusable_record, remove_marker
from robustpool.runtime.layout import OWNED_FILES, Job
from robustpool.runtime.liveness import mark_running
from robustpool.runtime.records import FORMAT_VERSION, Ledger, Record, write_record
from robustpool.settings.config import Config, load_config

CONFIG_VARIABLE = "ROBUSTPOOL_CONFIG"
LIBRARIES = [
    "torch",
    "transformers",
    "tokenizers",
    "safetensors",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "simplemma",
    "statsmodels",
    "matplotlib",
    "rensa",
    "chardet",
    "nltk",
    "textblob",
]


@dataclass
class Task:
    """What a script gets. It writes to `outputs`, which are renamed into place on success."""

    job: Job
    config: Config
    ledger: Ledger
    outputs: dict[str, Path]
    # Names the settings, code and inputs.
    stamp: str
    # Handed down to the records of all later jobs, such as the data's checksum.
    provenance: dict[str, Any]
    # Kept in this job's record only.
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        return self.ledger.recipe(self.job).settings

    @property
    def sources(self) -> dict[str, Path]:
        return self.ledger.recipe(self.job).sources

    @property
    def variants(self) -> list[Any]:
        """The functions and classes that the job's settings select."""
        return list(map(resolve_name, self.ledger.recipe(self.job).variants))

    @property
    def seed(self) -> int:
        return int(self.job.wildcards["seed"])

    @property
    def fold(self) -> int:
        return int(self.job.wildcards["fold"])

    @property
    def side_file(self) -> Path:
        """Unknown to Snakemake, so it outlives a failed job. It is deleted on success."""
        first = next(iter(self.job.outputs(self.config.results_dir).values()))
        suffix = first.suffix.replace(".parquet", ".jsonl")
        return first.with_suffix(f".resume{suffix}")

    def inputs(self, name: str, by: str = "") -> dict[Any, Path]:
        """The files of one input, keyed by the wildcards named in `by`, such as "model seed"."""
        paths = {}
        for maker in self.ledger.recipe(self.job).inputs[name]:
            key = tuple(maker.wildcards[wildcard] for wildcard in by.split())
            paths[key[0] if len(key) == 1 else key] = maker.output(self.config.results_dir, name)
        return paths

    def input(self, name: str) -> Path:
        (path,) = self.inputs(name).values()
        return path

    def optional_input(self, name: str) -> Path | None:
        return next(iter(self.inputs(name).values()), None)

    def named_inputs(self) -> dict[str, Path]:
        return {name: self.input(name) for name in self.ledger.recipe(self.job).inputs}

    def lineage(self) -> list[Record]:
        return list(filter(None, map(self.ledger.record, self.ledger.lineage(self.job))))


@contextmanager
def command_line(rule: str) -> Iterator[tuple[Config, dict[str, str]]]:
    """Read the config and the wildcards, set up the log, and show user errors as one line."""
    if not gc.isenabled():
        # launch.py or the fork server disabled it for the imports.
        freeze_imported_objects()
    parser = argparse.ArgumentParser(description=f"Run one job of the rule {rule}.")
    default = os.environ.get(CONFIG_VARIABLE, "config/config.yaml")
    parser.add_argument("--config", type=Path, default=default)
    parser.add_argument("wildcards", nargs="+", metavar="NAME=VALUE", help="such as study=sms")
    arguments = parser.parse_args()
    wildcards = dict(each.partition("=")[::2] for each in arguments.wildcards)

    label = " ".join([rule, *arguments.wildcards]).replace("%", "%%")
    logging.basicConfig(format=f"%(asctime)s {label}: %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    # Snakemake limits the threads of the other libraries, but does not know of this one.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    mark_running()
    try:
        config = load_config(arguments.config)
        if ASSIGNED_VARIABLE in os.environ:
            # Falling back to the CPU would hold the GPU, and train on one thread.
            config = config.model_copy(update={"device": "cuda"})
        yield config, wildcards
    except UserError as error:
        sys.exit(f"Error: {error}")


@contextmanager
def running(rule: str) -> Iterator[Task]:
    with command_line(rule) as (config, wildcards):
        started = time.monotonic()
        job, ledger = Job.parse(rule, wildcards), Ledger(config)
        _verify_inputs(job, ledger)
        identity = ledger.identity(job)
        stamp = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        provenance: dict[str, Any] = {}
        for maker in ledger.upstream(job):
            provenance |= (ledger.record(maker) or {})["provenance"]

        context = {"provenance": provenance}
        if rule != "paper":
            context["study_settings"] = config.get_study(job.study).model_dump(mode="json")

        earlier = find_reusable_record(job, ledger)
        remove_marker(job, ledger)
        if earlier:
            write_record(job.record(ledger.results), earlier | context)
            log.info("kept the earlier result, since the inputs came out the same")
            sys.exit()

        final = job.outputs(config.results_dir)
        owned = {name: OWNED_FILES.get(name, ()) for name in final}
        with ExitStack() as stack:
            scratch = {
                name: stack.enter_context(write_atomically(path, owned[name]))
                for name, path in final.items()
            }
            task = Task(job, config, ledger, scratch, stamp, provenance)
            yield task
            for name, path in scratch.items():
                sync_files(path, owned[name])
            checksums = {
                name: {
                    "sha256": compute_sha256(path, owned[name]),
                    "bytes": get_total_size(path, owned[name]),
                }
                for name, path in scratch.items()
            }
            # From here until the new record is in place, the job counts as not done.
            remove_path(job.record(config.results_dir))

        record = {
            "format_version": FORMAT_VERSION,
            "rule": rule,
            **job.wildcards,
            **identity,
            "outputs": checksums,
            **context,
            "versions": versions(),
            "device": "cpu",
            "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "seconds": round(time.monotonic() - started, 2),
            **task.facts,
        }
        write_record(job.record(ledger.results), record)
        remove_path(task.side_file)
        log.info("done in %.1f s", record["seconds"])


def _verify_inputs(job: Job, ledger: Ledger) -> None:
    """Refuse to build on files that do not belong together, as after an edit in mid-run."""
    for ancestor in ledger.lineage(job):
        # A deleted file may be being remade just now, in which case it has no record.
        if (record := ledger.record(ancestor)) is None:
            continue
        known = {name: sha for name, sha in ledger.input_checksums(ancestor).items() if sha}
        if not (ledger.same_recipe(ancestor) and record["inputs"].items() >= known.items()):
            raise UserError(
                f"{ancestor.name} was made with other settings, code or inputs: "
                "run the workflow again"
            )
    expected = ledger.input_checksums(job)
    for name, makers in ledger.recipe(job).inputs.items():
        for maker in makers:
            path = maker.output(ledger.results, name)
            if not path.exists() or compute_sha256(path) != expected[job.input_name(maker, name)]:
                raise UserError(
                    f"{path} is not the file that {maker.name} wrote: "
                    "delete it and run the workflow again"
                )


@cache
def versions() -> dict[str, str]:
    own = {"robustpool": robustpool.__version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in LIBRARIES}
