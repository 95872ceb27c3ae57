"""Rendering of the report as one HTML file, without scripts or external resources."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from robustpool.report.attack_descriptions import describe_attack
from robustpool.report.captions import CAPTIONS
from robustpool.report.cells import DisplayTable
from robustpool.report.findings import build_findings, build_headline, select_best_model
from robustpool.report.formats import describe_corpus_status, format_percent
from robustpool.report.results import Results
from robustpool.report.tables import build_display_tables
from robustpool.settings.study import Study
from robustpool.text.edits import Edit, iter_diff_segments

# Characters of a message shown on each side of the injected words.
CONTEXT_CHARACTERS = 220
MAX_WORDS_SHOWN = 40
MAX_DIFFS_PER_ATTACK = 3


def render_page(
    results: Results,
    study: Study,
    figure_directory: Path,
    template_directory: Path,
    records: Sequence[Mapping[str, Any]],
    study_directory: Path,
    synonym_filenames: Mapping[str, str],
    shared_synonym_attacks: Mapping[str, Sequence[str]],
) -> str:
    """Return the HTML of a study's report.

    Args:
        results: The study's results.
        study: The study's settings.
        figure_directory: The directory of the PNG figures to embed.
        template_directory: The directory of the Jinja templates.
        records: The provenance records of the jobs that the report depends on.
        study_directory: The study's results directory, as written in Snakemake targets.
        synonym_filenames: By attack name, the file that its synonyms come from.
        shared_synonym_attacks: For each model trained with synonyms, the attacks that use the same
            lexicon.
    """
    return render_template(
        template_directory,
        "report.html",
        study=study,
        results=results,
        attacks={
            attack.name: describe_attack(attack, synonym_filenames.get(attack.name))
            for attack in study.attacks
        },
        headline=build_headline(results),
        findings=build_findings(results, study, shared_synonym_attacks),
        figures=encode_figures(figure_directory, CAPTIONS),
        tables=build_display_tables(results)
        | (_build_top_tokens_table(results) if study.quote_messages else {}),
        quotes=_collect_quotes(results) if study.quote_messages else None,
        export_target=shlex.quote(str(study_directory / "export" / select_best_model(results))),
        settings=yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
        provenance=_collect_provenance(records),
        corpus_note=describe_corpus_status(records[0]["provenance"]),
    )


def render_template(template_directory: Path, template_name: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_directory),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template_name).render(context)


def encode_figures(
    figure_directory: Path, captions: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """Return the base64-encoded PNG and the caption of each figure, by name."""
    return {
        path.stem: (base64.b64encode(path.read_bytes()).decode(), captions[path.stem])
        for path in figure_directory.glob("*.png")
    }


def _collect_quotes(results: Results) -> dict[str, Any]:
    """Return all page content that quotes message text, except the table of top tokens."""
    leakage_words = results["giveaway_words"].groupby("label").head(MAX_WORDS_SHOWN // 2)
    return {
        "words": {
            attack: _count_magic_words(results, attack) for attack in results.magic_word_attacks
        },
        "examples": _collect_examples(results),
        "diffs": _sample_diffs(results),
        "leakage_words": {
            label: list(zip(rows["word"], rows["share"].map(format_percent), strict=True))
            for label, rows in leakage_words.groupby("label")
        },
    }


def _count_magic_words(results: Results, attack: str) -> list[tuple[str, int]]:
    words = (
        results.select_rows("magic_words", attack=attack)
        .groupby("word")["rank"]
        .agg(["size", "mean"])
    )
    ranked = words.sort_values(["size", "mean"], ascending=[False, True])
    return list(ranked["size"].head(MAX_WORDS_SHOWN).items())


def _build_top_tokens_table(results: Results) -> dict[str, DisplayTable]:
    """Tabulate only the first run, since the diagnostic dimensions differ between runs."""
    rows = results.select_rows("top_tokens", subset="all")
    if not len(rows):
        return {}
    first_row = rows.iloc[0]
    rows = results.select_rows("top_tokens", **first_row[["subset", "attack", "seed", "fold"]])
    cells = {"Model": rows["model"], "Dimension": rows["dimension"]}
    for stage in ("before", "after"):
        shares = rows[f"share_{stage}"].map(format_percent)
        cells[stage.capitalize()] = rows[f"token_{stage}"] + " (" + shares + ")"
    cells["Injected token on top"] = rows["injected_on_top"].map(format_percent)
    caption = (
        f"The token that most often tops each diagnostic dimension, before and after "
        f"{first_row['attack']} (seed {first_row['seed']}, fold {first_row['fold']})."
    )
    return {"top_tokens": DisplayTable(caption, pd.DataFrame(cells), 4)}


def _collect_examples(results: Results) -> list[dict[str, Any]]:
    if (showcase := results["showcase"]).empty:
        return []
    predictions = results.read_predictions(showcase["id"].tolist()).groupby(
        ["id", "seed", "attack"]
    )
    return [
        _build_example(results, row, predictions.get_group((row.id, row.seed, row.attack)))
        for row in showcase.itertuples()
    ]


def _build_example(results: Results, row: Any, predictions: pd.DataFrame) -> dict[str, Any]:
    caught = predictions["attacked_prediction"] == predictions["label"]
    missed = predictions["clean_prediction"] != predictions["label"]
    outcome_masks = {
        "Fooled": ~caught & ~missed,
        "Still caught by": caught,
        "Missed even when clean by": ~caught & missed,
    }
    outcomes = {
        label: list(predictions.loc[mask, "model"])
        for label, mask in outcome_masks.items()
        if mask.any()
    }
    if results.is_scoring:
        score_changes = predictions["model"] + " " + predictions["clean_prediction"]
        score_changes += " → " + predictions["attacked_prediction"]
        outcomes = {"Given score": list(predictions["label"][:1]), "Predicted": list(score_changes)}
    return {
        "attack": row.attack,
        "id": row.id,
        "pieces": [
            (text if is_injected else _shorten_text(text), is_injected)
            for text, is_injected in zip(row.pieces, row.injected, strict=True)
        ],
        "outcomes": outcomes,
    }


def _shorten_text(text: str) -> str:
    return (
        text
        if len(text) <= 2 * CONTEXT_CHARACTERS
        else f"{text[:CONTEXT_CHARACTERS]} … {text[-CONTEXT_CHARACTERS:]}"
    )


def _sample_diffs(results: Results) -> list[dict[str, Any]]:
    """Return up to `MAX_DIFFS_PER_ATTACK` randomly chosen successes of each search."""
    rows = results.select_rows("adversarial_examples", outcome="success").dropna(
        subset="adversarial_text"
    )
    shuffled = rows.sample(frac=1, random_state=0).drop_duplicates(["attack", "id"])
    return [
        row | {"pieces": split_diff_pieces(row["text"], row["edits"])}
        for attack in results.attacks
        for row in shuffled[shuffled["attack"] == attack]
        .head(MAX_DIFFS_PER_ATTACK)
        .to_dict("records")
    ]


def split_diff_pieces(
    text: str, edits: Sequence[Mapping[str, Any]]
) -> list[tuple[str, str | None]]:
    """Split `text` into (original, replacement) pairs; the replacement is None if unedited."""
    pieces = iter_diff_segments(text, (Edit(**edit) for edit in edits))
    return [(_shorten_text(old), None) if old == new else (old, new) for old, new in pieces]


def _collect_provenance(records: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return the distinct values of each provenance field, since jobs can record different ones."""
    distinct_values: dict[str, dict[str, None]] = {}
    for record in records:
        fields = {"format_version": record["format_version"], **record["provenance"]}
        if record["rule"] in ("train", "search", "evaluate", "transfer"):
            execution_keys = ("device", "gpu_name", "precision", "threads", "micro_batch_tokens")
            fields |= {key: record[key] for key in execution_keys}
        for key, value in (fields | record["versions"]).items():
            nested = value if isinstance(value, dict) else {"": value}
            for name, entry in nested.items():
                if entry is not None:
                    distinct_values.setdefault(f"{key} {name}".strip(), {})[str(entry)] = None
    return {key: list(values) for key, values in distinct_values.items()}
