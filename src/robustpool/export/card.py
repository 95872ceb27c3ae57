"""The model card: how these very weights did, beside the study's mean."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from robustpool.analysis.outcomes import Outcomes
from robustpool.analysis.statistics import Statistics, is_worst_case_headline
from robustpool.analysis.table_files import read_table
from robustpool.data.fold_rows import read_without_text
from robustpool.export.manifest import Manifest
from robustpool.report.formats import describe_corpus_status, format_percent, format_with_interval
from robustpool.report.guarantees import CERTIFIED_INSERTION_TITLES
from robustpool.report.randomised import CERTIFIED_SWAP_TITLES
from robustpool.report.results import format_attack_title
from robustpool.report.scoring_tables import ATTACKED_SCORE_TITLES, CLEAN_SCORE_TITLES
from robustpool.report.tables import CLEAN_METRIC_TITLES
from robustpool.runtime.task import Task
from robustpool.settings.attack_base import NO_ATTACK, WORST_CASE
from robustpool.settings.corpora import CORPORA
from robustpool.text.whole_text import MAX_CHARACTERS

ATTACKED = {"attacked_accuracy": "Accuracy", "attack_success_rate": "Attack success"}


def write_card(task: Task, manifest: Manifest, roles: pd.DataFrame) -> None:
    settings, name = task.settings, str(task.job.model)
    examples = read_without_text(task.input("examples"))
    outcomes = Outcomes(
        examples,
        task.inputs("predictions", by="model seed"),
        task.optional_input("fixed"),
        task.inputs("transfers", by="model seed"),
        settings["source_models"],
    )
    truth = outcomes.create_metrics(
        settings["positive"], count_misclassified=settings["attack_success"] == "all"
    )
    summary = pd.concat(read_table(task.input(name)) for name in ("summary", "clean_summary"))
    card = model_card(
        name,
        manifest,
        settings,
        examples.merge(roles, on="id"),
        Statistics(outcomes, truth, settings["attacks"]).build_summary(name),
        summary[summary["model"] == name],
        task.provenance,
    )
    (task.outputs["export"] / "README.md").write_text(card, encoding="utf-8")


def model_card(
    name: str,
    manifest: Manifest,
    settings: Mapping[str, Any],
    rows: pd.DataFrame,
    held_out: pd.DataFrame,
    cross_validated: pd.DataFrame,
    provenance: Mapping[str, Any],
) -> str:
    """`rows` are the examples with their roles; the two tables are rows of a summary."""
    sizes, train, steps = rows["role"].value_counts(), settings["train"], manifest.preprocessing
    defense = settings["defense"]
    rate = (manifest.segmenting and defense.learning_rate) or train.learning_rate
    corpus = CORPORA[settings["data"]] if isinstance(settings["data"], str) else None
    status = describe_corpus_status(provenance)
    source = f"{corpus.title}{status}, by {corpus.credit}" if corpus else "its owner's data"
    example = '("First text", "Second text")' if steps.pair else '"Text of a message"'
    kind = f"A classifier of {', '.join(map(_code, manifest.labels))}"
    calls = [
        f"model.predict([{example}])        # label names",
        f"model.predict_proba([{example}])  # one column for each of model.labels",
    ]
    reach = f"the first {steps.max_length} tokens of a message"
    limit = f"and refuses one of more than {MAX_CHARACTERS:,} characters"
    study_reach = ""
    if steps.long_text == "windows":
        reach = (
            f"all of a message in overlapping windows of up to {steps.max_length} tokens, {limit}"
        )
        if settings["study_long_text"] == "truncate":
            study_reach = f" and reading only the first {steps.max_length} tokens"
    if manifest.segmenting:
        reach = f"all of a message, {limit}"
        calls.append(f"model.predict([{example}], certificates=True)")
    if manifest.prompts:
        several = len(manifest.prompts) > 1
        kind = "A scorer" + f" with a model for each of {len(manifest.prompts)} prompts" * several
        calls = [f"model.predict([{example}]{', [model.prompts[0]]' * several})  # scores"]
    lines = [
        f"# {_code(name)}",
        "",
        f"{kind}: {_code(settings['encoder'])} "
        f"with {_code(manifest.pooling)} pooling, fine-tuned on {sizes['train']:,} messages of "
        f"{source}. It reads {reach}.",
        "",
        "```python",
        "import robustpool",
        "",
        'model = robustpool.load("path/to/this/folder")',
        *calls,
        "```",
        "",
        "Or, for a file: `robustpool predict path/to/this/folder messages.csv`",
        "",
        "## Results",
        "",
        f"In percent, with 95% intervals. **These weights** were scored on {sizes['test']:,} "
        "held-out messages that shaped neither them nor their threshold. Robustness varies widely "
        "from one training run to the next, so this is the column that describes this model. "
        f"**Cross-validated** is the study's mean over {cross_validated['runs'].iloc[0]} runs of "
        f"the same recipe{', each taking its most likely class' * (not manifest.prompts)}"
        f"{study_reach}.",
        "",
        "| Measure | These weights | Cross-validated |",
        "|---|---|---|",
        *_results(
            held_out.set_index("attack"),
            cross_validated.set_index("attack"),
            is_worst_case_headline(settings["attacks"]),
        ),
        "",
        "## Decision",
        "",
        _decision(manifest),
        "",
        "## Limits",
        "",
        *(f"- {limit}" for limit in _limits(settings, manifest, rows)),
        "",
        "## Training",
        "",
        f"- AdamW for {train.epochs} epochs at learning rate {rate:g}, batch size "
        f"{train.batch_size}, weight decay {train.weight_decay:g}, seed {rows['seed'].iloc[0]}",
        *([f"- Defence: {_code(defense.model_dump_json())}"] if defense else []),
        f"- Cleaning: white space and control characters; `ascii_only: {steps.ascii_only}`, "
        f"`strip_html: {steps.strip_html}`",
        f"- Encoder revision: {_code(provenance['encoder_revision'])}",
        *(f"- SHA-256 of {file}: `{sha}`" for file, sha in provenance["data_sha256"].items()),
        f"- robustpool {manifest.robustpool}, format version {manifest.format_version}",
    ]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """Markdown that shows the text as it is."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _results(
    held_out: pd.DataFrame, cross_validated: pd.DataFrame, with_worst_case: bool
) -> Iterator[str]:
    attacks = [each for each in held_out.index if each not in (NO_ATTACK, WORST_CASE)]
    clean, attacked = (
        (CLEAN_SCORE_TITLES, ATTACKED_SCORE_TITLES)
        if "qwk" in held_out
        else (CLEAN_METRIC_TITLES, ATTACKED)
    )
    measures = [(NO_ATTACK, metric, title) for metric, title in clean.items()]
    certified = (CERTIFIED_INSERTION_TITLES | CERTIFIED_SWAP_TITLES).items()
    measures += [(NO_ATTACK, metric, f"Certified: {title.lower()}") for metric, title in certified]
    for attack in [WORST_CASE] * with_worst_case + attacks:
        shown = format_attack_title(attack) if attack == WORST_CASE else _code(attack)
        if (n := held_out.at[attack, "n"]) != held_out.at[NO_ATTACK, "n"]:
            one_class = pd.isna(held_out.at[attack, "attacked_macro_f1"])
            shown += f" ({n:,} held-out messages{' of one class' * one_class})"
        measures += [(attack, metric, f"{title}, {shown}") for metric, title in attacked.items()]
    for attack, metric, title in measures:
        columns = [metric, f"{metric}_low", f"{metric}_high"]
        cells = [table.loc[attack, columns].astype(float) for table in (held_out, cross_validated)]
        if any(cell.notna().any() for cell in cells):
            yield f"| {title} | {' | '.join(format_with_interval(*cell) for cell in cells)} |"


def _decision(manifest: Manifest) -> str:
    if manifest.prompts:
        return "A score is rounded to the scale of its prompt's training texts:\n" + "".join(
            f"\n- {_code(each.name)}: {each.low:g} to {each.high:g}, in steps of {each.step:g}"
            for each in manifest.prompts
        )
    if not (rule := manifest.threshold):
        return "It gives the most likely class. The study had no positive class, so no threshold."
    target, negatives = rule.target_false_positive_rate, rule.validation_negatives
    text = (
        f"A message is {_code(rule.positive)} if that probability exceeds {rule.probability:.6g}, "
        f"and otherwise the most likely other class. The threshold aims at false positives of at "
        f"most {100 * target:g}%. It was set on {negatives:,} validation messages of the other "
        f"classes, and flags {rule.validation_flagged:,} of them."
    )
    if manifest.preprocessing.long_text == "windows":
        text += " A message's probabilities are those of its most positive window."
    if target * (negatives + 1) < 1:
        text += (
            f" **That is too few to assure the aim:** they support only "
            f"{format_percent(1 / (negatives + 1))}. Use more data or a larger "
            "`validation_fraction`."
        )
    return text


def _limits(settings: Mapping[str, Any], manifest: Manifest, rows: pd.DataFrame) -> Iterator[str]:
    if settings["attacks"]:
        yield "It has met only the attacks above. Another attacker may do better."
    else:
        yield "It has met no attack."
    if manifest.preprocessing.long_text == "windows":
        yield (
            "Padding cannot push a message out of view, but can still dilute it, most of all in a "
            "text that fits one window. "
            "On messages of many windows, the searches had fewer queries."
        )
    elif not manifest.segmenting:
        yield "It truncates a long message, so padding in front can hide the content."
    if manifest.defense:
        yield (
            "Its inference is random, and a text's draws follow from the text and from the secret "
            "`seed` in robustpool.json. The figures are for draws that an attacker cannot foresee: "
            "if this export is public, load it with a secret `seed` of your own."
        )
    if manifest.defense and "confidence" in manifest.defense:
        yield (
            f"A certificate holds at confidence {manifest.defense['confidence']:g}, for the vote "
            "of endlessly many draws, and only against the synonyms stored with this model."
        )
    if manifest.segmenting:
        yield (
            "A certificate covers one insertion into plain text, set off by white space. It does "
            "not cover replaced words, several insertions, or words put into good messages."
        )
    yield (
        "The study's folds included the held-out messages, so if this model was picked as the "
        "best of several, both columns flatter it slightly."
    )
    train, test = (rows.loc[rows["role"] == role, "group"] for role in ("train", "test"))
    if leak := test.isin(train).mean():
        yield f"{format_percent(leak)} of the held-out messages have a copy in training."
    yield "Weights can reveal training text. Share them as you would share the data."
