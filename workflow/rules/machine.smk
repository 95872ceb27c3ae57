# Fits the jobs to the machine: its cores, its memory and its GPUs.

import subprocess
from contextlib import suppress

import joblib

from robustpool.files import get_total_size
from robustpool.runtime import fork_server
from robustpool.runtime.forecast import BERT_BASE_BYTES
from robustpool.runtime.gpus import visible_gpus
from robustpool.runtime.memory import get_memory_limit

GPUS = visible_gpus() if workflow.is_main_process and SETTINGS.device != "cpu" else []
# joblib counts the cores that affinity and cgroups leave. No GPU should wait for a core.
CORES = max(joblib.cpu_count(), len(GPUS))
CUDA_PROBE = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
FEWEST_WARM_JOBS = 4
# Holds the process that jobs are forked from, which would end with its handle.
WARM = []


def gpus_per_job(wildcards):
    """Asking for a GPU where there is none would run the jobs one at a time for nothing."""
    here = workflow.is_main_process and workflow.local_exec
    return int(SETTINGS.device != "cpu" and bool(GPUS or not here))


def cap_resource(name, available):
    """Snakemake believes --cores 8 on two cores, and sets no limit that it is not given."""
    given = workflow.global_resources.get(name).value
    workflow.register_resource(name, min(given or available, available))


def model_memory(wildcards, input, attempt):
    """Libraries and data, then weights, gradients, two moments and a micro-batch."""
    encoder = Job("fetch_encoder", wildcards.study.removesuffix(HOLDOUT_SUFFIX)).output(
        RESULTS, "encoder"
    )
    size = get_total_size(encoder) if encoder.exists() else BERT_BASE_BYTES
    return attempt * (2000 + 8 * size // 10**6)


def search_memory(wildcards, input, attempt):
    """With room for word vectors and the helper models."""
    return model_memory(wildcards, input, attempt) + 1500 * attempt


def training_order(wildcards):
    """After every other job, and one model and seed at a time: a run is evaluated, and its
    weights can go, only when all of its sibling folds are there."""
    study = SETTINGS.get_study(wildcards.study)
    groups = [(seed, model.name) for seed in study.seeds for model in study.models]
    place = groups.index((int(wildcards.seed), wildcards.model)) / len(groups)
    names = [each.name for each in SETTINGS.studies]
    return -1 - names.index(study.name.removesuffix(HOLDOUT_SUFFIX)) - place


def check_machine():
    """Runs when the executor is known, and before any job."""
    if not workflow.local_exec:
        return
    if workflow.nodes is not None:
        # Given --jobs as well, Snakemake stops counting cores.
        cap_resource("_cores", CORES)
    if SETTINGS.device == "cuda" and not GPUS:
        sys.exit("Error: device is cuda, but this machine shows no GPU; use device: auto or cpu")
    if GPUS and not USES_CONDA and subprocess.run(CUDA_PROBE, check=False).returncode:
        sys.exit(
            "Error: the installed torch cannot use this machine's GPU (a CPU build, or an old "
            "driver): correct that, or set device: cpu to run on all cores"
        )


def calm_scheduler():
    """Under a rate limit, each finished job leaves a timer that wakes the scheduler every second,
    and a few hundred of them take a whole core. No run reaches the default limit."""
    limit = workflow.scheduling_settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None


def warm_up():
    """Not beside a GPU: CUDA does not survive a fork, and a forked job would hold no card."""
    here = workflow.local_exec and sys.platform == "linux" and not (GPUS or USES_CONDA)
    wanted = here and fork_server.ADDRESS_VARIABLE not in os.environ
    if wanted and len(list(workflow.dag.needrun_jobs())) >= FEWEST_WARM_JOBS:
        # Where there can be no socket, each job imports for itself.
        with suppress(OSError):
            WARM.append(fork_server.start())


# Cluster executors always count nodes.
if workflow.is_main_process and workflow.nodes is None:
    cap_resource("_cores", CORES)
    cap_resource("mem_mb", get_memory_limit() // 10**6)
    if GPUS:
        cap_resource("gpu", len(GPUS))
