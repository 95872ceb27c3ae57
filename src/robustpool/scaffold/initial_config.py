"""Generation of a commented config for the user's data, validated by reading the data with it."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import joblib
import pandas as pd
import yaml

from robustpool.data.duplicates import find_near_duplicates
from robustpool.data.examples import build_examples, sample_examples
from robustpool.data.folds import make_folds
from robustpool.data.input_files import InputFile, find_files
from robustpool.data.labels import format_quoted_names
from robustpool.data.reading.mail import contains_mail
from robustpool.data.reading.streams import iter_opened_files
from robustpool.data.reading.tables import TABLE_SUFFIXES
from robustpool.data.user_data import is_readme, read_user_data
from robustpool.runtime.gpus import visible_gpus
from robustpool.scaffold.columns import guess_columns
from robustpool.scaffold.sizing import MODELS, choose_study_size
from robustpool.settings.study import Study
from robustpool.settings.user_data import FileFormat, UserData

HARMFUL_CLASS_PATTERN = r"spam|junk|phish|scam|fraud|toxic|hate|abus|offensive|malicious"
BENIGN_CLASS_PATTERN = r"\b(?:ham|safe|legit\w*|normal|clean|benign|not?|non\w*|0|false)\b"
SMALL_SEARCH_ATTACK = (
    "{kind: adaptive_injection, examples: 50, queries: 60, learning_queries: 1200}"
)
SETTING_COMMENTS = {
    "text": "the message; a list of columns is joined",
    "pair": "the second text of each pair",
    "label": "the class",
    "score": "a number to predict; write label instead if these are classes",
    "prompt": "each of its values gets a model and a scale",
    "positive": "the class that attackers want to get through",
    "group": "rows that share this stay in one fold",
    "split": "use your own train and test rows in place of folds",
    "time": "train on the past and test on the future",
}


def derive_study_name(path: str) -> str:
    """Derive a valid study name from the last component of `path` that is not a glob."""
    parts = [part for part in os.path.abspath(path).split(os.sep) if not set("*?[") & set(part)]
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", parts[-1].partition(".")[0])
    return stem.strip("_")[:40] or "mine"


def generate_initial_config(paths: Sequence[str], file_format: FileFormat) -> tuple[str, str]:
    """Generate a config for the data at `paths`, sized for this machine.

    Args:
        paths: Files, directories or globs.
        file_format: Format options that the user set.

    Returns:
        The config's YAML text, and a one-line summary of the data.
    """
    files = find_files([(path, None) for path in paths])
    column_settings, suggested_settings = _guess_column_settings(files, file_format)
    data_settings: dict[str, Any] = {"path": paths[0] if len(paths) == 1 else list(paths)}
    is_scoring = "score" in column_settings
    if column_settings and "label" not in column_settings and not is_scoring:
        data_settings["path"] = {
            os.path.basename(file.path).partition(".")[0]: file.path for file in files
        }
    data_settings |= file_format.model_dump(exclude_none=True) | column_settings
    # If a directory is named `spam`, this selects its level as the one that names the classes.
    rows = read_user_data(
        files, UserData.model_validate(data_settings | ({} if is_scoring else {"positive": "spam"}))
    )
    examples = build_examples(rows, ascii_only=False, strip_html=False)
    class_counts = examples["label"].value_counts()
    if not is_scoring and (positive := _guess_positive_class(list(class_counts.index))) is not None:
        data_settings["positive"] = positive
    elif not is_scoring:
        suggested_settings = {"positive": class_counts.index[-1], **suggested_settings}

    core_count, gpu_count = joblib.cpu_count(), len(visible_gpus())
    size = choose_study_size(examples, core_count, gpu_count)
    _check_folds(sample_examples(examples, size.sample, 0), size.folds)
    class_list = format_quoted_names(list(class_counts.index))
    summary = f"{len(examples):,} messages in {len(class_counts)} classes: {class_list}"
    if is_scoring:
        summary = (
            f"{len(examples):,} texts with scores, on {examples['prompt'].nunique()} prompt(s)"
        )
    if len(rows) > len(examples):
        summary += f" ({len(rows) - len(examples):,} rows dropped)"
    hardware = f"{gpu_count} GPU(s)" if gpu_count else f"{core_count} CPU core(s)"
    train_settings = f"epochs: {size.epochs}, learning_rate: {size.encoder.learning_rate:.1e}"
    comment_prefix = "" if "positive" in data_settings else "# "
    attack_lines = [
        (f"      {comment_prefix}- magic_words", "needs a positive class"),
        (f"      - {SMALL_SEARCH_ATTACK}", "an attacker who knows the model"),
        ("      # - {kind: textfooler, examples: 50}", "swaps English words for synonyms"),
    ]
    if is_scoring:
        attack_lines = [("      - magic_words", "words that raise a text's score")]
    sample_lines = []
    if size.sample:
        sample_lines.append((f"    sample: {size.sample}", "remove this to use all messages"))
    lines = [
        (f"# {summary}.", ""),
        (f"# Sized for {hardware}: very roughly {max(size.minutes, 1)} minutes.", ""),
        ("# The columns and the positive class are guesses: check them.", ""),
        ("", ""),
        ("studies:", ""),
        (
            f"  - name: {_format_yaml(derive_study_name(paths[0]))}",
            "the report is results/<name>/report.html",
        ),
        ("    data:", ""),
        *(
            (f"      {key}: {_format_yaml(value)}", SETTING_COMMENTS.get(key, ""))
            for key, value in data_settings.items()
        ),
        *(
            (f"      # {key}: {_format_yaml(value)}", SETTING_COMMENTS[key])
            for key, value in suggested_settings.items()
        ),
        *sample_lines,
        (f"    encoder: {size.encoder.name}", size.encoder.description),
        (f"    max_length: {size.max_length}", "tokens that the model reads"),
        (f"    seeds: {size.seeds}", "more seeds give surer verdicts"),
        (f"    folds: {size.folds}", "each model is trained seeds x folds times"),
        (f"    train: {{{train_settings}, batch_size: {size.batch_size}}}", ""),
        (f"    models: {_format_yaml(MODELS)}", "the first is the baseline"),
        ("    attacks:", "docs/attacks.md has all kinds"),
        *attack_lines,
        ("    sweep: {budgets: [5]}", "magic words again, fewer and in other positions"),
        ("    analysis: {dimension_texts: 300}", ""),
        ("    # quote_messages: true", "shows some of your messages in the report"),
        ("    # export: {false_positive_rate: 0.001}", "the threshold of the model to ship"),
    ]
    config_text = "".join(
        f"{line:<30}  # {comment}\n" if comment else f"{line}\n" for line, comment in lines
    )
    return config_text, summary


def _guess_positive_class(classes: Sequence[str]) -> str | None:
    """Guess from the names only, because the rarer class is not necessarily the harmful one."""
    candidates = [
        name
        for name in classes
        if not re.search(BENIGN_CLASS_PATTERN, name.replace("_", " ").lower())
    ]
    if len(classes) > 2 or len(candidates) > 1:
        candidates = [name for name in candidates if re.search(HARMFUL_CLASS_PATTERN, name.lower())]
    return candidates[0] if len(candidates) == 1 else None


def _guess_column_settings(
    files: Sequence[InputFile], file_format: FileFormat
) -> tuple[dict[str, Any], dict[str, Any]]:
    for input_file in files:
        with closing(iter_opened_files(input_file.path)) as opened_files:
            for opened_file in opened_files:
                if is_readme(opened_file.name):
                    continue
                if contains_mail(opened_file):
                    return {}, {"group": "sender", "time": "date"}
                if opened_file.suffix in TABLE_SUFFIXES or (
                    len(files) == 1 and _is_top_level_file(opened_file.name, input_file)
                ):
                    return guess_columns(opened_file, file_format, is_label_optional=len(files) > 1)
                return {}, {}
    return {}, {}


def _is_top_level_file(name: str, input_file: InputFile) -> bool:
    """Return whether `name` is `input_file` itself or an entry at the root of that archive."""
    return name.count("/") <= input_file.path.count("/") + 1


def _check_folds(examples: pd.DataFrame, fold_count: int) -> None:
    defaults = {name: field.default for name, field in Study.model_fields.items()}
    make_folds(
        examples.assign(group=find_near_duplicates(examples, defaults["near_duplicates"])),
        seed=0,
        folds=fold_count,
        validation_fraction=defaults["validation_fraction"],
        group_duplicates=True,
    )


def _format_yaml(value: object) -> str:
    """Format `value` as single-line YAML, quoted where necessary."""
    list_text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**9)
    return str(list_text.strip()[1:-1])
