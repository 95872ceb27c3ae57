"""Breakdown of the quick start's CPU time.

It reads system-wide CPU counters, so the machine must be otherwise idle.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.speed.bench import BenchmarkContext, Row
from robustpool.runtime.layout import HOME


def benchmark_quick_start(bench: BenchmarkContext) -> Iterator[Row]:
    def get_cpu_seconds() -> float:
        times = psutil.cpu_times()
        return float(times.user + times.system + times.nice)

    if bench.device != "cpu":
        return
    with tempfile.TemporaryDirectory() as results_directory:
        command = [sys.executable, "-m", "snakemake", "--cores", "all", "--config", "device=cpu"]
        command += [f"results_dir={results_directory}", f"data_dir={bench.data_dir.absolute()}"]
        initial_cpu_seconds, start = get_cpu_seconds(), time.perf_counter()
        subprocess.run(command, cwd=HOME, stdout=sys.stderr, check=True)
        cpu_seconds, seconds = get_cpu_seconds() - initial_cpu_seconds, time.perf_counter() - start
        records = [
            json.loads(path.read_bytes())
            for path in Path(results_directory).glob("*/records/**/*.json")
        ]
    training_seconds = sum(record.get("training_seconds", 0) for record in records)
    scoring_seconds = sum(
        record.get("model_seconds", 0) for record in records if record["rule"] != "train"
    )
    yield {
        "Seconds": f"{seconds:.0f}",
        "CPU seconds": f"{cpu_seconds:.0f}",
        "In training": f"{training_seconds:.0f}",
        "In the models' other passes": f"{scoring_seconds:.0f}",
        "Outside both": f"{1 - (training_seconds + scoring_seconds) / cpu_seconds:.0%}",
    }
