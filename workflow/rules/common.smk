# Joins the rules to the package, whose plan.py says what each job depends on.

import hashlib
import os
import re
import shlex
import sys
import time
from functools import cache
from pathlib import Path

from robustpool.errors import UserError
from robustpool.runtime.fingerprint import PACKAGE
from robustpool.runtime.forecast import forecast
from robustpool.runtime.gates import require_gated_files
from robustpool.runtime.held import mark_reusable
from robustpool.runtime.layout import OUTPUTS, Job
from robustpool.runtime.plan import script_of
from robustpool.runtime.previous_results import PreviousResults
from robustpool.runtime.records import Ledger
from robustpool.runtime.task import CONFIG_VARIABLE
from robustpool.settings.base import NAME_PATTERN
from robustpool.settings.config import load_config, validate_config
from robustpool.settings.resources import DOWNLOADS
from robustpool.settings.study import HOLDOUT_SUFFIX

try:
    if not workflow.is_main_process and CONFIG_VARIABLE in os.environ:
        # A submitted job keeps to the config that the study started with.
        SETTINGS = load_config(Path(os.environ[CONFIG_VARIABLE]))
    else:
        SETTINGS = validate_config(config)
except UserError as error:
    sys.exit(str(error))

if workflow.global_resources.get("gpu").value == 0 and workflow.is_main_process:
    if SETTINGS.device == "cuda":
        sys.exit("Error: device is cuda, but --resources gpu=0 allows no GPU: change one of them")
    SETTINGS = SETTINGS.model_copy(update={"device": "cpu"})

RESULTS = SETTINGS.results_dir
STATE = Path(".snakemake/robustpool")
# Newer than any output, so a job reruns if it has this file as an input that is not ancient.
CHANGED = STATE / "settings-code-or-data-changed"
ENVIRONMENT = str(Path(workflow.basedir) / "envs/environment.yaml")
USES_CONDA = any(
    method.name == "CONDA" for method in workflow.deployment_settings.deployment_method
)


wildcard_constraints:
    study="|".join(
        re.escape(s.name + part) for s in SETTINGS.studies for part in ("", HOLDOUT_SUFFIX)
    ),
    model=NAME_PATTERN,
    attack=NAME_PATTERN,
    helper=NAME_PATTERN,
    seed=r"\d+",
    fold=r"\d+",


def prepare_state():
    """Leave the validated config where the scripts find it, safe from edits while they run."""
    STATE.mkdir(parents=True, exist_ok=True)
    if workflow.is_main_process:
        CHANGED.write_text(f"{time.time_ns()}\n")
    text = SETTINGS.model_dump_json()
    path = STATE / f"config-{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        scratch = path.with_suffix(f".{os.getpid()}")
        scratch.write_text(text, encoding="utf-8")
        scratch.replace(path)
    os.environ[CONFIG_VARIABLE] = str(path.absolute())


@cache
def read_previous_results():
    """Read while the DAG is built, since --forcerun is not known before."""
    options = workflow.dag_settings
    forced = set(OUTPUTS) if options.forceall else set(map(str, options.forcerun))
    return PreviousResults(Ledger(SETTINGS, forced))


@cache
def ledger():
    if not workflow.is_main_process:
        return Ledger(SETTINGS)
    try:
        previous = read_previous_results()
        require_gated_files(previous.ledger)
        for study in SETTINGS.studies:
            # A path that names no file is refused before any job starts.
            previous.ledger.source_checksums(Job("preprocess", study.name))
        studies = [study for study in SETTINGS.studies if study.name not in previous.errors]
        notes = [forecast(study, previous.ledger) for study in studies]
    except UserError as error:
        sys.exit(f"Error: {error}")
    for note in filter(None, notes):
        print(note, file=sys.stderr)
    return previous.ledger


@cache
def apply_previous_results(study):
    """For each study that the targets need. There is no executor under --report or --unlock."""
    if workflow.is_main_process and workflow.executor_plugin is not None:
        if error := read_previous_results().errors.get(study):
            sys.exit(f"Error: {error}")
        if not workflow.dryrun:
            read_previous_results().save(study)


def inputs(rule):
    """A job's input files, marked so that Snakemake runs the job only if its record is stale."""

    def resolve(wildcards):
        job = Job.parse(rule, dict(wildcards.items()))
        try:
            recipe = ledger().recipe(job)
        except UserError as error:
            sys.exit(f"Error: {error}")
        apply_previous_results(job.study)
        files = {
            name: [maker.output(RESULTS, name) for maker in makers]
            for name, makers in recipe.inputs.items()
        }
        files["records"] = [maker.record(RESULTS) for maker in ledger().upstream(job)]
        files["sources"] = list(recipe.sources.values())
        files["changed"] = [CHANGED]
        if workflow.is_main_process:
            backdate([*job.outputs(RESULTS).values(), job.record(RESULTS)])
        if not (workflow.is_main_process and ledger().is_current(job)):
            return {name: list(map(str, paths)) for name, paths in files.items()}
        # Remaking a deleted input would otherwise rerun all that was built on it.
        complete = ledger().has_outputs(job)
        return {
            name: [ancient(str(path)) for path in paths if path.exists() or not complete]
            for name, paths in files.items()
        }

    return resolve


def backdate(paths):
    """Results copied from a machine whose clock is ahead must not look newer than CHANGED."""
    now = CHANGED.stat().st_mtime
    for each in paths:
        for file in (each, each / ".snakemake_timestamp"):
            if file.exists() and file.stat().st_mtime >= now:
                os.utime(file, (now - 2, now - 2))


def mark_reusable_outputs():
    for job in workflow.dag.needrun_jobs():
        if job.rule.name in OUTPUTS:
            own = Job.parse(job.rule.name, job.wildcards_dict)
            # Snakemake also calls a job forced if it was interrupted.
            is_forced_target = (
                workflow.dag_settings.forcetargets and workflow.dag.reason(job).forced
            )
            mark_reusable(own, ledger(), forced=is_forced_target or ledger().is_forced(own))


def path(rule, name):
    return str(Job.pattern(rule).output(RESULTS, name))


def outputs(rule):
    return {name: path(rule, name) for name in OUTPUTS[rule]}


def record(rule):
    return str(Job.pattern(rule).record(RESULTS))


def log_file(rule):
    return str(Job.pattern(rule).log(RESULTS))


def targets(*rules):
    jobs = [Job(rule, study.name) for study in SETTINGS.studies for rule in rules]
    return [str(file) for job in jobs for file in job.outputs(RESULTS).values()]


def paper_files():
    files = Job.of_paper(SETTINGS.paper).outputs(RESULTS).values()
    return list(map(str, files)) if SETTINGS.paper else []


def attack_inputs():
    files = []
    for study in SETTINGS.studies:
        jobs = [Job("fetch_helper", study.name, helper=name) for name in study.auxiliary_models]
        jobs += [Job("fixed_set", study.name)] if study.fixed_sets else []
        files += [file for job in jobs for file in job.outputs(RESULTS).values()]
        readers = [*study.searches, *(model.defense for model in study.models if model.defense)]
        files += [
            file for each in readers for file in each.get_input_files(SETTINGS.data_dir).values()
        ]
    return list(map(str, files))


def command(rule, gpu=False):
    """The shell command of a job. It also runs by hand, with --config."""
    python = [sys.executable]
    if USES_CONDA:
        # The environment holds the libraries; this lends it the package and nothing else.
        lent = (STATE / f"path-{hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16]}").absolute()
        if workflow.is_main_process and not (lent / PACKAGE.name).exists():
            lent.mkdir(exist_ok=True)
            (lent / PACKAGE.name).symlink_to(PACKAGE)
        python = ["env", f"PYTHONPATH={lent}", "python"]
    claim = [*python, "-m", "robustpool.runtime.gpus"] if gpu and SETTINGS.device != "cpu" else []
    start = [*claim, *python, "-m", "robustpool.runtime.launch"]

    def resolve(wildcards):
        script = script_of(Job(rule, wildcards.get("study", "")), SETTINGS)
        return shlex.join([*start, str(script), *(f"{k}={v}" for k, v in wildcards.items())])

    return resolve


def missing_sources():
    """Only these are outputs of `download`, so that no option makes it delete a user's file."""
    missing = [name for name in DOWNLOADS if not (SETTINGS.data_dir / name).exists()]
    return "|".join(map(re.escape, missing)) or "(?!)"


def name_reports():
    finished = Ledger(SETTINGS)
    for study in SETTINGS.studies:
        job = Job("html_report", study.name)
        if finished.is_current(job) and finished.has_outputs(job):
            print(f"Report: {job.output(RESULTS, 'report')}", file=sys.stderr)
    for job in workflow.dag.jobs:
        if title := {"export": "Model", "paper": "Claims"}.get(job.rule.name):
            print(f"{title}: {job.output[0]}", file=sys.stderr)


def repeat_errors():
    """Snakemake's account of a failed job would otherwise bury the line that says what to do."""
    started = CHANGED.stat().st_mtime
    logs = [Path(log) for job in workflow.dag.needrun_jobs() for log in job.log]
    fresh = [log for log in logs if log.is_file() and log.stat().st_mtime >= started]
    lines = [log.read_text(errors="replace").rstrip().rpartition("\n")[2] for log in fresh]
    for line in dict.fromkeys(line for line in lines if line.startswith("Error: ")):
        print(line, file=sys.stderr)


prepare_state()
