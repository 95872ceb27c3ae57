"""Time and memory of preprocessing, folds and magic words, on Enron and on ten times as much.

The larger corpus holds each message ten times with its words shuffled and a twentieth of them
altered, so that neither duplicates nor a fixed vocabulary make it cheaper.
"""

import argparse
import base64
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import yaml

from robustpool.data.spam_corpora import read_enron_spam
from robustpool.runtime.layout import Job

JOBS = (("preprocess",), ("folds", "seed=0"), ("magic_words", "seed=0"))


def generate_messages(data_dir: Path, scale_factor: int) -> Iterator[tuple[str, str]]:
    """Yield (text, label) for each Enron message and for `scale_factor` - 1 altered copies."""
    rng = random.Random(0)
    if not (archives := sorted(data_dir.glob("enron_spam/*.tar.gz"))):
        sys.exit(f"there is no enron_spam in {data_dir}")
    for path in archives:
        for text, label in read_enron_spam(path):
            yield text, label
            for copy_index in range(1, scale_factor):
                words = [
                    f"{word}{copy_index}" if rng.random() < 0.05 else word for word in text.split()
                ]
                yield " ".join(rng.sample(words, len(words))), label


def write_corpus(
    file_format: str, rows: Iterator[tuple[str, str]], directory: Path
) -> dict[str, str]:
    """Write `rows` as csv, mbox or eml under `directory`, and return the study's `data` setting."""
    if file_format == "csv":
        with (directory / "mail.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows(chain([("text", "label")], rows))
        return {"path": "mail.csv"}
    for index, (text, label) in enumerate(rows):
        mail = (
            f"From: sender{index}@example.org\nSubject: message\n"
            "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: base64\n\n"
        ).encode() + base64.encodebytes(text.encode())
        path = (
            directory
            / "mail"
            / (f"{label}.mbox" if file_format == "mbox" else f"{label}/{index}.eml")
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(
                b"From - Mon Jan  1 00:00:00 2001\n" + mail + b"\n"
                if file_format == "mbox"
                else mail
            )
    return {"path": "mail"}


def measure_command(directory: Path, *command: str) -> tuple[float, float]:
    """Run `command` in `directory`; return its duration in seconds and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure_jobs(data: dict[str, str], directory: Path) -> tuple[list[float], float]:
    """Return the seconds of each job, and the highest peak memory of any job in GB."""
    study = {"name": "s", "data": data | {"positive": "spam"}, "models": ["cls"]}
    config = {"studies": [study | {"attacks": ["magic_words"]}]}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    measurements = []
    for rule, *wildcards in JOBS:
        script = str(Job(rule, "s").script())
        arguments = ["--config=config.yaml", "study=s", *wildcards]
        measurements.append(measure_command(directory, sys.executable, script, *arguments))
    return [seconds for seconds, _ in measurements], max(memory for _, memory in measurements)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path("resources/data"))
    parser.add_argument("--forms", nargs="+", default=["csv", "mbox", "eml"])
    arguments = parser.parse_args()
    for file_format in arguments.forms:
        totals = []
        for scale_factor in (1, 10):
            with tempfile.TemporaryDirectory() as directory:
                data = write_corpus(
                    file_format,
                    generate_messages(arguments.data_dir, scale_factor),
                    Path(directory),
                )
                seconds, memory = measure_jobs(data, Path(directory))
            totals.append(sum(seconds))
            breakdown = " + ".join(f"{job_seconds:.1f}" for job_seconds in seconds)
            print(
                f"{file_format} x{scale_factor}: {breakdown} = {totals[-1]:.1f} s, {memory:.1f} GB",
                flush=True,
            )
        print(f"{file_format}: {totals[1] / totals[0]:.1f} times as long", flush=True)
