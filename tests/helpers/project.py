"""A temporary copy of the repository, in which tests edit and run the real workflow."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import yaml

from helpers.fork_server import add_fork_server_address
from helpers.synthetic_data import generate_messages, write_sms_file

REPOSITORY_ROOT = Path(__file__).parents[2]
ROBUSTPOOL_EXECUTABLE = str(Path(sys.executable).with_name("robustpool"))
# Has a special meaning in HTML, LaTeX, spreadsheets, tokenizers and format strings.
UNESCAPED_TEXT = "<script>alert(1)</script> $x$ =cmd() [SEP] %s"

STUDY_CONFIG = {
    "name": "small",
    "data": "sms_spam",
    "encoder": "./my encoder",
    "max_length": 24,
    "seeds": [0],
    "folds": 2,
    "train": {"epochs": 6, "learning_rate": 2e-3, "batch_size": 8},
    "models": ["cls", "cls+top3"],
    "attacks": [
        {"kind": "magic_words", "budget": 8},
        {"name": "up_front", "kind": "magic_words", "position": "start", "selection": "pgd"},
    ],
    "sweep": {"budgets": [2], "positions": ["end", "scattered"]},
}

# Job counts by rule: of the report, and of the tables with the report that depends on them.
REPORT_JOBS = {"figures": 1, "latex": 1, "html_report": 1}
TABLE_AND_REPORT_JOBS = {"statistics": 1, "analyses": 1, **REPORT_JOBS}


def generate_study_rows():
    """Return `(text, label)` rows that include near-duplicates, an empty text and "NA"."""
    rows = [(f"{text} {UNESCAPED_TEXT}", label) for text, label in generate_messages(220)]
    return [
        *rows,
        *((text.upper(), label) for text, label in rows[:18]),
        ("", "spam"),
        ("NA", "ham"),
    ]


class Project:
    """A working directory for the workflow. Its paths contain spaces, to test quoting."""

    def __init__(self, root):
        self.root = root
        self.results_directory = root / "my results" / "small"
        self.environment = os.environ | {"PYTHONPATH": str(root / "src")}

    @classmethod
    def create(cls, root, encoder_directory):
        """Copy the repository to `root` and configure the study `STUDY_CONFIG`."""
        ignore = shutil.ignore_patterns("__pycache__")
        for directory in ("src", "workflow", "profiles", "envs", "config"):
            shutil.copytree(REPOSITORY_ROOT / directory, root / directory, ignore=ignore)
        for file_name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(REPOSITORY_ROOT / file_name, root)
        project = cls(root)
        project.add_study(encoder_directory)
        return project

    def add_study(self, encoder_directory):
        shutil.copytree(encoder_directory, self.root / "my encoder")
        write_sms_file(self.root / "my data/sms_spam/spam.csv", generate_study_rows())
        config = {"data_dir": "my data", "results_dir": "my results", "device": "cpu"}
        config["studies"] = [STUDY_CONFIG]
        (self.root / "config/config.yaml").write_text(yaml.safe_dump(config))

    def copy_to(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Project(root)

    @contextmanager
    def edit_config(self):
        """Yield the parsed config file, and write it back on exit."""
        path = self.root / "config/config.yaml"
        config = yaml.safe_load(path.read_text())
        yield config
        path.write_text(yaml.safe_dump(config))

    def update_config(self, **changes):
        with self.edit_config() as config:
            config |= changes

    def update_study(self, **changes):
        with self.edit_config() as config:
            config["studies"][0] |= changes

    def replace_in_file(self, relative_path, old, new):
        """Replace the first occurrence of `old`, which must exist."""
        path = self.root / relative_path
        assert old in path.read_text(), f"{old!r} is not in {relative_path}"
        path.write_text(path.read_text().replace(old, new, 1))

    def allow_fake_gpus(self):
        """Patch the code so that jobs compute on the CPU while they reserve a fake GPU."""
        self.replace_in_file(
            "src/robustpool/runtime/task.py", '{"device": "cuda"}', '{"device": "cpu"}'
        )
        self.replace_in_file("workflow/rules/machine.smk", "not torch.cuda.is_available()", "0")

    def run_command(self, *command, expect_success=True, share_fork_server=False):
        """Run `command` in the project's root, and return its combined stdout and stderr.

        Args:
            command: The program and its arguments.
            expect_success: Whether the exit status must be zero, or must be non-zero.
            share_fork_server: Whether jobs use the fork server that all tests share.
        """
        environment = self.environment
        if share_fork_server:
            environment = add_fork_server_address(environment)
        process = subprocess.run(
            command,
            cwd=self.root,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
            check=False,
        )
        assert (process.returncode == 0) == expect_success, process.stdout[-6000:]
        return process.stdout

    def run_snakemake(self, *arguments, expect_success=True, share_fork_server=True):
        command = [sys.executable, "-m", "snakemake", "--cores", "2", *arguments]
        return self.run_command(
            *command, expect_success=expect_success, share_fork_server=share_fork_server
        )

    def count_planned_jobs(self, *arguments):
        """Return the job count of each rule in a dry run."""
        return count_jobs(self.run_snakemake("--dry-run", *arguments))

    def read_table(self, file_name):
        path = next(self.results_directory.glob(f"*/{file_name}"))
        return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)

    def read_record(self, job_name):
        return json.loads((self.results_directory / "records" / f"{job_name}.json").read_text())


def count_jobs(output):
    """Return the job count of each rule in Snakemake's `output`, without the `all*` targets."""
    return Counter(re.findall(r"^(?:local)?rule (?!all)(\w+):$", output, re.MULTILINE))
