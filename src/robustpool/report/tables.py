"""A study's display tables, shared by the HTML page and the LaTeX files."""

from collections.abc import Mapping, Sequence

import pandas as pd

from robustpool.report.cells import (
    ATTACK_AND_MODEL_COLUMNS,
    COUNT_COLUMN,
    MODEL_COLUMN,
    SUBSET_COLUMNS,
    CellFormatter,
    DisplayTable,
    build_table,
    make_cell_formatter,
    make_rate_formatter,
    order_by_attack,
)
from robustpool.report.defense_tables import (
    build_costs_table,
    build_gains_table,
    build_side_by_side_table,
)
from robustpool.report.formats import (
    format_number,
    format_p_value,
    format_points,
    format_with_interval,
)
from robustpool.report.guarantees import build_guarantee_tables
from robustpool.report.randomised import build_randomised_tables
from robustpool.report.results import VERDICT_METRIC_TITLES, Results
from robustpool.report.scoring_tables import build_scoring_tables
from robustpool.report.search_tables import (
    build_false_robustness_table,
    build_score_gap_table,
    build_search_table,
)
from robustpool.settings.attack_base import NO_ATTACK

CLEAN_METRIC_TITLES = {
    "clean_accuracy": "Accuracy",
    "clean_macro_f1": "Macro-F1",
    "false_positive_rate": "False positives",
}
ATTACKED_METRIC_TITLES = {
    "attack_success_rate": "Attack success",
    "attacked_accuracy": "Accuracy",
    "attacked_macro_f1": "Macro-F1",
}
AUDIT_MEASURE_TITLES = {
    "dropped": "Rows dropped: {}",
    "repaired": "Rows repaired: {}",
    "prompt_size": "Texts of {}",
    "class_size": "Messages labelled {}",
    "truncated": "Longer than the model reads: {}",
    "unreadable": "Mostly tokens that the encoder does not know",
    "empty": "Empty messages",
    "surplus_copies": "Surplus copies (equal up to case and white space)",
    "near_duplicates": "Further surplus near-duplicates",
    "largest_group": "The largest group of copies",
    "conflicting_labels": "Copies whose labels disagree",
    "giveaway_word": "Distinct messages with a word that gives away the label {}",
    "left_out": "Left out as copy or group mate of a test or validation message, over all runs",
    "test_copy_in_training": "Test messages with a copy in training, over all runs",
    "all_words_seen": "Attacked messages with every injected word read: {}",
    "no_word_seen": "Attacked messages with no injected word read: {}",
}


def build_display_tables(results: Results) -> dict[str, DisplayTable]:
    """Build all display tables and return the non-empty ones, by name."""
    tables = {
        "clean": _build_clean_table(results),
        "attacked": _build_attacked_table(results, "text", "Under attack"),
        "framing": _build_attacked_table(
            results, "framing", "With words put into the other messages"
        ),
        "embedding": _build_attacked_table(results, "embedding", "With moved embeddings"),
        "fixed": _build_attacked_table(results, "fixed", "On fixed adversarial texts"),
        "search": build_search_table(results),
        "false_robustness": build_false_robustness_table(results),
        "score_gap": build_score_gap_table(results),
        **build_randomised_tables(results),
        "side_by_side": build_side_by_side_table(results),
        "gains": build_gains_table(results),
        "costs": build_costs_table(results),
        "comparisons": _build_comparisons_table(results),
        "mcnemar": _build_mcnemar_table(results),
        "sweep": _build_sweep_table(results),
        "cosine_shift": _build_cosine_shift_table(results),
        "dimension_entry": _build_dimension_entry_table(results),
        "intrinsic_dimension": _build_intrinsic_dimension_table(results),
        "audit": _build_audit_table(results),
        **build_guarantee_tables(results, _select_rows_with_reference(results, [NO_ATTACK])),
    }
    if results.is_scoring:
        tables |= build_scoring_tables(results)
    return {name: table for name, table in tables.items() if len(table.cells)}


def _select_rows_with_reference(results: Results, attacks: Sequence[str]) -> pd.DataFrame:
    """Return the summary rows of `attacks`, including the reference models' rows."""
    reference = results["reference"].assign(model=results["reference"]["model"] + " (reference)")
    # A reference model's clean metrics are repeated in the row of every attack.
    clean_rows = reference.drop_duplicates("model").assign(attack=NO_ATTACK)
    rows = pd.concat([results["summary"], reference[reference["attack"] != NO_ATTACK], clean_rows])
    return pd.concat([rows[:0], *(rows[rows["attack"] == attack] for attack in attacks)])


def _make_rate_columns(rows: pd.DataFrame, titles: Mapping[str, str]) -> dict[str, CellFormatter]:
    return {
        title: make_rate_formatter(metric)
        for metric, title in titles.items()
        if rows[metric].notna().any()
    }


def _build_clean_table(results: Results) -> DisplayTable:
    rows = _select_rows_with_reference(results, [NO_ATTACK])
    caption = "Without an attack: means over runs in percent, with 95% intervals."
    return build_table(caption, rows, MODEL_COLUMN, _make_rate_columns(rows, CLEAN_METRIC_TITLES))


def _build_attacked_table(results: Results, family: str, caption_prefix: str) -> DisplayTable:
    rows = _select_rows_with_reference(results, results.get_attacks_in_family(family))
    caption = (
        f"{caption_prefix}: means over runs in percent, with 95% intervals, on n distinct messages."
    )
    if results.positive is not None and family != "framing":
        caption += f" Only {results.target_description} is attacked."
        if len(results["search"]):
            caption += " Accuracy under a search or in the worst case is on those messages alone."
    extra_metrics = {"clean_accuracy": "Accuracy on the test rows"} if family == "fixed" else {}
    return build_table(
        caption,
        rows,
        ATTACK_AND_MODEL_COLUMNS,
        _make_rate_columns(rows, extra_metrics | ATTACKED_METRIC_TITLES) | COUNT_COLUMN,
    )


def _build_comparisons_table(results: Results) -> DisplayTable:
    attacks = results.compared_attacks
    rows = pd.concat([results.get_verdicts(attack).reset_index() for attack in attacks])
    metric_titles = dict.fromkeys(
        VERDICT_METRIC_TITLES[results.get_verdict_metric(attack)] for attack in attacks
    )
    mcnemar_column = (
        {}
        if results.is_scoring
        else {"McNemar p": make_cell_formatter("mcnemar_p", format_p_value)}
    )
    return build_table(
        f"Against {results.baseline}, in percentage points of {', then of '.join(metric_titles)}. "
        "Detectable is the smallest true difference found with 80% power.",
        rows,
        {**ATTACK_AND_MODEL_COLUMNS, "Verdict": make_cell_formatter("verdict")},
        {
            "Difference": lambda row: format_with_interval(
                row["difference"], row["low"], row["high"], "+"
            ),
            "Holm p": make_cell_formatter("p_holm", format_p_value),
            "Detectable": make_cell_formatter("detectable_difference", format_points),
            **mcnemar_column,
        },
    )


def _build_mcnemar_table(results: Results) -> DisplayTable:
    metric = results.get_verdict_metric(results.reported_attacks[0])
    return build_table(
        f"McNemar's exact test against {results.baseline}, pooled as in the paper and per seed. "
        "It treats the trained models as fixed, so it overstates the evidence.",
        order_by_attack(results.select_rows("mcnemar", metric=metric), results),
        {**ATTACK_AND_MODEL_COLUMNS, "Seed": make_cell_formatter("seed")},
        {
            "Only model right": make_cell_formatter("only_model_right"),
            "Only baseline right": make_cell_formatter("only_baseline_right"),
            "p": make_cell_formatter("p_value", format_p_value),
        },
    )


def _build_sweep_table(results: Results) -> DisplayTable:
    return build_table(
        "Success of the first magic words in percent by position and budget, with 95% intervals.",
        results["sweep"],
        {**MODEL_COLUMN, "Position": make_cell_formatter("position")},
        {
            "Budget": make_cell_formatter("budget"),
            "Attack success": make_rate_formatter("attack_success_rate"),
        },
    )


def _build_cosine_shift_table(results: Results) -> DisplayTable:
    shifts = results["cosine_shift"].merge(results["token_drift"])
    return build_table(
        "Mean shift (1 - cosine) of the pooled vector and of the message's own tokens, and the "
        "distance that those tokens move relative to their length.",
        order_by_attack(shifts, results),
        SUBSET_COLUMNS,
        {
            "Pooled shift": make_cell_formatter("mean_shift", format_number),
            "Token shift": make_cell_formatter("mean_token_shift", format_number),
            "Token distance": make_cell_formatter("mean_token_distance", format_number),
            **COUNT_COLUMN,
        },
    )


def _build_dimension_entry_table(results: Results) -> DisplayTable:
    return build_table(
        "Share of the diagnostic dimensions, and of all, in which injected tokens enter the top K. "
        "The margin is the K-th value minus the largest injected one.",
        order_by_attack(results["dimension_entry"], results),
        SUBSET_COLUMNS,
        {
            "Entry": make_cell_formatter("entry_fraction", format_number),
            "Margin": make_cell_formatter("mean_margin", format_number),
            "Entry, all": make_cell_formatter("entry_fraction_all", format_number),
            "Margin, all": make_cell_formatter("mean_margin_all", format_number),
            "Chance": make_cell_formatter("entry_by_chance", format_number),
            **COUNT_COLUMN,
        },
    )


def _build_intrinsic_dimension_table(results: Results) -> DisplayTable:
    dimensions = results["intrinsic_dimension"].astype({"dimension": float})
    means = dimensions.pivot_table("dimension", "model", "layer", sort=False)
    return build_table(
        "Intrinsic dimension by layer, as the mean over runs.",
        means.reset_index(),
        MODEL_COLUMN,
        {str(layer): make_cell_formatter(layer, "{:.1f}".format) for layer in means.columns},
    )


def _build_audit_table(results: Results) -> DisplayTable:
    return build_table(
        "The rows that were read, then the messages after cleaning and any subsampling.",
        results["audit"],
        {"What": lambda row: AUDIT_MEASURE_TITLES[row["measure"]].format(row["of"])},
        {
            "Count": make_cell_formatter("count", "{:,}".format),
            "Of": make_cell_formatter("total", "{:,}".format),
            "Percent": make_cell_formatter("fraction", format_points),
        },
    )
