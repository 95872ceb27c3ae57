"""Where the workflow's own files are, and where each job's files go."""

from dataclasses import dataclass
from pathlib import Path

from robustpool.runtime.fingerprint import PACKAGE

# A wheel carries the workflow inside the package; a checkout has it at its root.
HOME = PACKAGE / "home" if (PACKAGE / "home").is_dir() else PACKAGE.parent.parent


def _tables(*names: str, suffix: str = "csv") -> dict[str, str]:
    return {name: f"tables/{name}.{suffix}" for name in names}


# Each rule's outputs, below <results_dir>/<study>/.
OUTPUTS = {
    "preprocess": {"examples": "data/examples.parquet", "origins": "data/sources.parquet"},
    "folds": {"folds": "data/seed{seed}/folds.parquet"},
    "fetch_encoder": {"encoder": "encoder"},
    "fetch_helper": {"helper": "helpers/{helper}"},
    "fixed_set": {"fixed": "data/adv_glue.parquet"},
    "tokenize": {"tokens": "data/tokens.parquet"},
    "magic_words": {"words": "data/seed{seed}/magic_words.parquet"},
    "inject": {"attacked": "data/seed{seed}/attacked.parquet"},
    "train": {"weights": "runs/{model}/seed{seed}/fold{fold}.safetensors"},
    "search": {"found": "runs/{model}/seed{seed}/attacks/{attack}.parquet"},
    "evaluate": {"predictions": "runs/{model}/seed{seed}/predictions.parquet"},
    "transfer": {"transfers": "runs/{model}/seed{seed}/transfers.parquet"},
    "reference": {"reference_predictions": "data/seed{seed}/reference.parquet"},
    "probe": {"probes": "runs/{model}/seed{seed}/probes.parquet"},
    "intrinsic_dimension": {"dimensions": "runs/{model}/seed{seed}/dimensions.parquet"},
    "projection": {"projections": "runs/{model}/seed{seed}/projections.parquet"},
    "encoder_profile": {"profile": "profile"},
    "audit": {
        "all_folds": "data/folds.parquet",
        "showcase": "tables/attacked_examples.parquet",
        **_tables("audit", "magic_words", "giveaway_words", "conflicts"),
    },
    "statistics": {
        "all_predictions": "tables/predictions.parquet",
        **_tables("runs", "summary", "comparisons", "mcnemar", "sweep", "reference"),
        **_tables("clean_summary", "clean_comparisons", "other_runs"),
        **_tables("attacks", "search", "score_gap", "noise_gap", "gains", "confusion", "prompts"),
        **_tables("certificates", "by_length"),
        **_tables("adversarial_examples", suffix="parquet"),
    },
    "analyses": {
        **_tables("cosine_shift", "dimension_entry", "top_tokens", "token_drift"),
        **_tables("intrinsic_dimension", "projection_error", "costs"),
    },
    "figures": {"figures": "figures"},
    "latex": {"latex": "tables/latex"},
    "html_report": {"report": "report.html"},
    # Its "study" is the paper's folder.
    "paper": {
        "claims_page": "claims.html",
        "claims": "claims.csv",
        "paper_tables": "tables",
        "paper_figures": "figures",
    },
    "calibrate": {"threshold": "runs/{model}/seed{seed}/threshold.json"},
    "export": {"export": "export/{model}"},
}
# Too large to read whenever Snakemake starts: checked by size then, and in full before use.
HEAVY = ("weights", "encoder", "helper", "export")
_MODEL_FILES = ("config.json", "model.safetensors", "head.safetensors", "further.safetensors")
# By output: the files that a job writes into a directory in which users keep their own too.
OWNED_FILES = {
    "export": (
        *("README.md", "robustpool.json", "tokenizer.json", *_MODEL_FILES),
        *(f"prompt[0-9]*/{name}" for name in _MODEL_FILES),
    )
}
# The rules that run another script where the labels are scores.
SCORING_SCRIPTS = ("magic_words", "train", "evaluate", "export")
NAMED, NUMBERED = ("model", "attack", "helper"), ("seed", "fold")


@dataclass(frozen=True)
class Job:
    """A rule and its wildcards. Given wildcards such as "{seed}", its paths are patterns."""

    rule: str
    study: str
    model: str | None = None
    seed: int | str | None = None
    fold: int | str | None = None
    attack: str | None = None
    helper: str | None = None

    @classmethod
    def parse(cls, rule: str, wildcards: dict[str, str]) -> "Job":
        seed, fold = (int(wildcards[key]) if key in wildcards else None for key in NUMBERED)
        names = {key: wildcards.get(key) for key in NAMED}
        return cls(rule, wildcards["study"], seed=seed, fold=fold, **names)

    @classmethod
    def pattern(cls, rule: str) -> "Job":
        paths = "".join(OUTPUTS[rule].values())
        used = {key: f"{{{key}}}" for key in (*NAMED, *NUMBERED) if f"{{{key}}}" in paths}
        return cls(rule, "{study}", **used)

    @property
    def wildcards(self) -> dict[str, int | str]:
        return {k: v for k, v in vars(self).items() if k != "rule" and v is not None}

    @property
    def name(self) -> str:
        numbers = [f"{key}{self.wildcards[key]}" for key in NUMBERED if key in self.wildcards]
        return "/".join(filter(None, [self.rule, self.model, *numbers, self.attack, self.helper]))

    @classmethod
    def of_paper(cls, paper: str) -> "Job":
        return cls("paper", f"papers/{paper}")

    def input_name(self, maker: "Job", output: str) -> str:
        """What its record calls an input. A paper reads the same tables of several studies."""
        return f"{maker.study}/" * (self.rule == "paper") + f"{maker.name}:{output}"

    def script(self, folder: str = "") -> Path:
        return HOME / "workflow" / "scripts" / folder / f"run_{self.rule}.py"

    def outputs(self, results: Path) -> dict[str, Path]:
        return {name: self.output(results, name) for name in OUTPUTS[self.rule]}

    def output(self, results: Path, name: str) -> Path:
        return results / self.study / OUTPUTS[self.rule][name].format(**self.wildcards)

    def record(self, results: Path) -> Path:
        return results / self.study / "records" / f"{self.name}.json"

    def log(self, results: Path) -> Path:
        return results / self.study / "logs" / f"{self.name}.log"
