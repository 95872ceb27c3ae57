"""Every rule and command on Enron, at one size and at ten times that.

`rows`: a whole study and its export on 3,000 and on 30,000 messages, with ten times the texts for
searches and analyses.
`runs`: the rules that join all runs, for 75 and for 750, as many as both spam studies of the Top-K
paper have, on 34,000 messages. They are copies of 75 real runs on 340 messages.

Run it as `python -m benchmarks.rule_scale`.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
import yaml

from benchmarks.data_scale import generate_messages, measure_command
from robustpool.runtime.layout import HOME, Job

ROBUSTPOOL = str(Path(sys.executable).with_name("robustpool"))
RUN_COMMAND = (ROBUSTPOOL, "run", "--configfile=study.yaml")
# The claims page looks a study up by its name.
STUDY = {
    "name": "enron",
    "data": {"path": "mail.csv", "positive": "spam"},
    "encoder": "google/bert_uncased_L-2_H-128_A-2",
    "seeds": [0],
    "train": {"epochs": 1, "learning_rate": 1e-3, "batch_size": 32},
}
AGGREGATION_RULES = ("audit", "statistics", "analyses", "figures", "latex", "html_report")
REAL_MESSAGE_COUNT, COPY_COUNT = 340, 100
# Runs a job script without verifying its inputs, since the copies do not match their records.
UNVERIFIED_RUNNER = (
    "import runpy, sys, robustpool.runtime.task as t; t._verify_inputs = lambda *_: None; "
    "del sys.argv[0]; runpy.run_path(sys.argv[0])"
)

Measurements = dict[str, float]


def write_config(directory: Path, data_dir: Path, **study: Any) -> None:
    config = {"data_dir": str(data_dir), "device": "cpu", "paper": "topk"}
    (directory / "study.yaml").write_text(yaml.safe_dump(config | {"studies": [STUDY | study]}))


def measure_row_scaling(
    messages: pd.DataFrame, directory: Path, data_dir: Path, scale_factor: int
) -> Measurements:
    directory.mkdir()
    messages[: 3000 * scale_factor].to_csv(directory / "mail.csv", index=False)
    write_config(
        directory,
        data_dir,
        max_length=64,
        folds=1,
        models=["cls", {"defense": {"kind": "smaat", "controls": False}}],
        attacks=["magic_words", {"kind": "pwws", "examples": 20 * scale_factor, "queries": 100}],
        sweep={"budgets": [15], "positions": ["start"]},
        analysis={"dimension_texts": 1000 * scale_factor, "projection_texts": 20 * scale_factor},
    )
    export_path, seconds = "results/enron/export/cls", defaultdict[str, float](float)
    measure_command(
        directory, *RUN_COMMAND, "--cores=1", "--", "all", export_path, "results/enron/profile"
    )
    for file in directory.glob("results/**/records/**/*.json"):
        record = json.loads(file.read_bytes())
        seconds[record["rule"]] += record["seconds"]
    commands = {
        "robustpool init": (ROBUSTPOOL, "init", "mail.csv"),
        "robustpool predict": (ROBUSTPOOL, "predict", export_path, "mail.csv"),
        "robustpool run, with nothing to do": RUN_COMMAND,
    }
    command_seconds = {
        name: measure_command(directory, *command)[0] for name, command in commands.items()
    }
    return dict(sorted(seconds.items())) | command_seconds


def measure_run_scaling(
    messages: pd.DataFrame, directory: Path, data_dir: Path
) -> list[Measurements]:
    messages[:REAL_MESSAGE_COUNT].to_csv(directory / "mail.csv", index=False)
    paper = yaml.safe_load((HOME / "config/paper/topk.yaml").read_bytes())["studies"][0]
    study = {name: paper[name] for name in ("models", "attacks")}
    study |= {"max_length": 32, "folds": 5, "analysis": {"dimension_texts": 20}}
    write_config(directory, data_dir, **study)
    measure_command(directory, *RUN_COMMAND, "--", "all_tables")
    _replicate_results(directory / "results/enron")
    results = []
    for seeds in (1, 10):
        write_config(directory, data_dir, **study, seeds=list(range(seeds)))
        commands: dict[str, tuple[str, ...]] = {
            "planning": (*RUN_COMMAND, "--dry-run", "--config", "results_dir=empty")
        }
        for rule in AGGREGATION_RULES:
            script = str(Job(rule, "enron").script())
            arguments = ("--config=study.yaml", "study=enron")
            commands[rule] = (sys.executable, "-c", UNVERIFIED_RUNNER, script, *arguments)
        measurements = Measurements()
        results.append(measurements)
        for name, command in commands.items():
            measurements[name], measurements[f"{name}, GB"] = measure_command(directory, *command)
    return results


def _replicate_results(results_directory: Path) -> None:
    """Copy each row `COPY_COUNT` times under new ids, and symlink seeds 1 to 9 to seed 0."""
    for file in [
        *results_directory.glob("data/**/*.parquet"),
        *results_directory.glob("runs/**/*.parquet"),
    ]:
        columns = [
            name for name in pq.read_schema(file).names if name not in ("input_ids", "origin")
        ]
        if "id" in (table := pd.read_parquet(file, columns=columns)):
            keys = table.filter(["id", "group", "copy"])
            copies = (
                table.assign(**(keys + REAL_MESSAGE_COUNT * copy_index))
                for copy_index in range(COPY_COUNT)
            )
            pd.concat(copies).to_parquet(file, index=False)
    for first_seed_path in [
        *results_directory.glob("**/seed0"),
        *results_directory.glob("**/seed0.json"),
    ]:
        for seed in range(1, 10):
            first_seed_path.with_stem(f"seed{seed}").symlink_to(first_seed_path)


def print_comparison(small: Measurements, large: Measurements) -> None:
    print("| Work | Seconds | At ten times | Ratio |\n|---|---|---|---|")
    for name, value in small.items():
        print(f"| {name} | {value:.1f} | {large[name]:.1f} | {large[name] / value:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axis", choices=["rows", "runs"])
    parser.add_argument("--data-dir", type=Path, default=Path("resources/data"))
    options = parser.parse_args()
    data_dir = options.data_dir.absolute()
    messages = pd.DataFrame(generate_messages(data_dir, 1), columns=["text", "label"])
    messages = messages.sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if options.axis == "runs":
            print_comparison(*measure_run_scaling(messages, Path(temporary_directory), data_dir))
        else:
            print_comparison(
                *(
                    measure_row_scaling(
                        messages,
                        Path(temporary_directory, str(scale_factor)),
                        data_dir,
                        scale_factor,
                    )
                    for scale_factor in (1, 10)
                )
            )
