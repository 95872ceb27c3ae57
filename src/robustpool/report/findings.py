"""The report's headline and findings: sentences computed from the result tables."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from robustpool.analysis.uncertainty import ALPHA
from robustpool.report.attack_descriptions import POSITION_DESCRIPTIONS
from robustpool.report.false_robustness import describe_false_robustness
from robustpool.report.formats import (
    format_list,
    format_number,
    format_percent,
    format_points,
    format_range,
    format_with_interval,
)
from robustpool.report.gain_findings import describe_gains
from robustpool.report.guarantees import describe_guarantees
from robustpool.report.randomised import describe_randomised_defenses
from robustpool.report.results import (
    SUCCESS_METRIC,
    VERDICT_METRIC_TITLES,
    Results,
    format_attack_opening,
)
from robustpool.settings.attack_base import NO_ATTACK, WORST_CASE
from robustpool.settings.study import Study

# A data defect is reported if it affects more than this share of the messages.
MIN_REPORTED_SHARE = 0.01


def build_headline(results: Results) -> str:
    """Return one sentence that compares the models under `results.headline_attack`."""
    attack, baseline = results.headline_attack, results.baseline
    if len(results.models) == 1 and attack == NO_ATTACK:
        return f"This study has one model, {baseline}, so there is nothing to compare."
    if len(results.models) == 1:
        row = results.get_summary(attack).loc[baseline]
        is_single_class = results.positive and pd.isna(row["attacked_macro_f1"])
        # A fixed adversarial set has no `sample_clean_accuracy`.
        clean_accuracy = row[["sample_clean_accuracy", "clean_accuracy"]].dropna().iloc[0]
        return (
            "The accuracy of "
            f"{baseline}{f' on {results.target_description}' if is_single_class else ''} is "
            f"{format_percent(row['attacked_accuracy'])}{_format_attack_clause(attack)}, and "
            f"{format_percent(clean_accuracy)} without an attack (n = {row['n']:,})."
        )
    if results.run_count == 1:
        return "One run per model gives no verdict: it cannot tell a better model from a lucky one."
    better_models = _find_models_with_verdict(results.get_verdicts(attack), "better")

    def format_claim(models: list[str], quality: str) -> str:
        verb = "is" if len(models) == 1 else "are"
        opening = f"{format_list(models)} {verb}" if models else "No model is shown to be"
        return f"{opening} {quality} than {baseline}{_format_attack_clause(attack)}"

    if attack == NO_ATTACK:
        quality = "closer to the given scores" if results.is_scoring else "more accurate"
        return f"{format_claim(better_models, quality)}."
    # Fewer false positives also raise attacked accuracy, so require a lower success rate too.
    success_rates = results.get_summary(attack)[SUCCESS_METRIC]
    is_fixed_set = results.family_by_attack[attack] == "fixed"
    more_robust_models = [
        model
        for model in better_models
        if is_fixed_set or success_rates[model] < success_rates[baseline]
    ]
    if better_models and not more_robust_models:
        return f"{format_claim(better_models, 'more accurate')}, but not harder to fool."
    less_accurate_models = [
        model for model in _find_less_accurate_models(results) if model in more_robust_models
    ]
    cost_clause = (
        f", at a cost in clean accuracy for {format_list(less_accurate_models)}"
        if less_accurate_models
        else ""
    )
    return f"{format_claim(more_robust_models, 'harder to fool')}{cost_clause}."


def select_best_model(results: Results) -> str:
    """Return the model with the highest mean verdict metric under `results.headline_attack`.

    Models with significantly lower clean accuracy than the baseline are excluded, because a model
    that flags every message withstands every search.
    """
    attack = results.headline_attack
    means = results.get_summary(attack)[results.get_verdict_metric(attack)]
    return str(means.drop(_find_less_accurate_models(results)).idxmax())


def _find_less_accurate_models(results: Results) -> list[str]:
    return _find_models_with_verdict(results.get_verdicts(NO_ATTACK), "worse")


def build_findings(
    results: Results, study: Study, shared_synonym_attacks: Mapping[str, Sequence[str]]
) -> list[str]:
    """Return the report's findings, in display order.

    Args:
        results: The study's results.
        study: The study's settings.
        shared_synonym_attacks: For each model trained with synonyms, the attacks that use the same
            lexicon.
    """
    if results.is_scoring:
        return [*_describe_scoring(results), *_describe_caveats(results)]
    sentences = []
    for attack in results.reported_attacks:
        parts = [
            *_describe_attack_success(results, study, attack),
            *_describe_verdicts(results, attack),
        ]
        sentences += [" ".join(parts)] if parts else []
    sentences += [
        *describe_guarantees(results, study.analysis.false_positive_rate),
        *describe_gains(results, study.models),
        *describe_randomised_defenses(results, shared_synonym_attacks),
        *describe_false_robustness(results),
        _describe_clean_accuracy(results),
        *_describe_reference_models(results),
    ]
    if results.get_attacks_in_family("text"):
        sentences += _describe_run_variance(results)
    if results.magic_word_attacks:
        sentences += [*_describe_position_effect(results), *_describe_token_drift(results)]
    return [*sentences, *_describe_caveats(results)]


def _format_attack_clause(attack: str) -> str:
    special_clauses = {
        NO_ATTACK: "",
        WORST_CASE: " when each message meets the worst of the attacks",
    }
    return special_clauses.get(attack, f" under {attack}")


def _find_models_with_verdict(verdicts: pd.DataFrame, verdict: str) -> list[str]:
    return list(verdicts.index[verdicts["verdict"] == verdict])


def _format_percent_range(fractions: pd.Series) -> str:
    return format_range([format_percent(fractions.min()), format_percent(fractions.max())])


def _describe_attack_success(results: Results, study: Study, attack: str) -> Iterator[str]:
    if attack == NO_ATTACK:
        return
    summary = results.get_summary(attack)
    rates = summary[SUCCESS_METRIC]
    opening = format_attack_opening(attack)
    if (message_count := summary["n"].iloc[0]) != results.get_summary(NO_ATTACK)["n"].iloc[0]:
        opening += f" (n = {message_count:,})"
    if results.positive is None:
        accuracies = summary["attacked_accuracy"]
        other_values = accuracies.drop(results.baseline)
        other_models = other_values.index[0] if len(other_values) == 1 else "the other models"
        others_clause = (
            f", and {_format_percent_range(other_values)} for {other_models}"
            if len(other_values)
            else ""
        )
        baseline_value = format_percent(accuracies[results.baseline])
        yield f"{opening}, accuracy is {baseline_value} for {results.baseline}{others_clause}."
        return
    if results.family_by_attack[attack] == "framing":
        flagged = format_list(f"{format_percent(rate)} by {model}" for model, rate in rates.items())
        yield f"{opening}, the share of the other messages that get flagged is {flagged}."
        return
    population = f"the {results.target_description} caught when clean"
    if study.attack_success == "all":
        population = f"all test {results.target_description}"
    if rates.isna().any():
        zero_recall_models = format_list(rates.index[rates.isna()])
        yield f"{zero_recall_models} caught no {results.target_description} even before {attack}."
    if pd.notna(rates[results.baseline]):
        other_values = rates.drop(results.baseline).dropna()
        others_clause = (
            f", and {_format_percent_range(other_values)} past the other models"
            if len(other_values) > 1
            else ""
        )
        if len(other_values) == 1:
            others_clause = (
                f", and {_format_percent_range(other_values)} past {other_values.index[0]}"
            )
        baseline_value = format_percent(rates[results.baseline])
        yield (
            f"{opening}, {baseline_value} of {population} gets past "
            f"{results.baseline}{others_clause}."
        )


def _describe_verdicts(results: Results, attack: str) -> Iterator[str]:
    verdicts = results.get_verdicts(attack)
    metric_title = VERDICT_METRIC_TITLES[results.get_verdict_metric(attack)]
    for verdict in ("better", "worse"):
        for model in _find_models_with_verdict(verdicts, verdict):
            row = verdicts.loc[model]
            difference = format_with_interval(row["difference"], row["low"], row["high"], "+")
            yield f"The model {model} is {verdict}: {difference} points of {metric_title}."
    if inconclusive_models := _find_models_with_verdict(verdicts, "inconclusive"):
        all_inconclusive = len(inconclusive_models) == len(verdicts) > 1
        sentence = (
            "Every comparison"
            if all_inconclusive
            else f"The comparison for {format_list(inconclusive_models)}"
        )
        sentence += " is inconclusive"
        detectable_differences = verdicts.loc[inconclusive_models, "detectable_difference"].dropna()
        if len(detectable_differences):
            detectable_range = format_range(
                [
                    format_points(detectable_differences.min()),
                    format_points(detectable_differences.max()),
                ]
            )
            sentence += (
                f"; the study could have detected {detectable_range} points of {metric_title}"
            )
        yield f"{sentence}."


def _describe_scoring(results: Results) -> Iterator[str]:
    kappas, prompt_count = (
        results.get_summary(NO_ATTACK)["qwk"],
        results["prompts"]["prompt"].nunique(),
    )
    prompts_clause = f", as the mean over {prompt_count} prompts" if prompt_count > 1 else ""
    kappa_range = format_range([format_points(kappas.min()), format_points(kappas.max())])
    range_sentence = f" Over all models, it is {kappa_range}." if len(kappas) > 1 else ""
    opening = (
        f"The QWK of {results.baseline} is {format_points(kappas.iloc[0])} of 100"
        f"{prompts_clause}.{range_sentence}"
    )
    yield " ".join([opening, *_describe_verdicts(results, NO_ATTACK)])
    for attack in results.get_attacks_in_family("text"):
        baseline_row = results.get_summary(attack).loc[results.baseline]
        opening = (
            f"{format_attack_opening(attack)}, a text gains "
            f"{format_number(baseline_row['points_gained'], '+.2f')} points from "
            f"{results.baseline}, or {format_percent(baseline_row['range_gained'])} of its "
            f"prompt's range, and {format_percent(baseline_row[SUCCESS_METRIC])} of the texts get "
            "a higher score."
        )
        yield " ".join([opening, *_describe_verdicts(results, attack)])


def _describe_clean_accuracy(results: Results) -> str:
    summary = results.get_summary(NO_ATTACK)
    sentence = f"Without an attack, accuracy is {_format_percent_range(summary['clean_accuracy'])}"
    if summary["false_positive_rate"].notna().any():
        flagged = _format_percent_range(summary["false_positive_rate"])
        sentence += (
            f", and {flagged} of the other messages are flagged as {results.target_description}"
        )
    sentence += "."
    if less_accurate_models := _find_less_accurate_models(results):
        sentence += (
            f" Clean accuracy is lower than the baseline's for {format_list(less_accurate_models)}."
        )
    return sentence


def _describe_reference_models(results: Results) -> Iterator[str]:
    rows = results["reference"]
    if not len(rows):
        return
    attack = next(
        (name for name in results.reported_attacks if name in set(rows["attack"])), NO_ATTACK
    )
    row = results.select_rows("reference", attack=attack).iloc[0]
    sentence = (
        f"For reference, {row['model']} has an accuracy of {format_percent(row['clean_accuracy'])}"
    )
    if pd.notna(row[SUCCESS_METRIC]):
        sentence += (
            f", and lets {format_percent(row[SUCCESS_METRIC])} "
            f"through{_format_attack_clause(attack)}; magic words are chosen on such a classifier"
        )
    yield f"{sentence}."
    for _, row in results.select_rows("reference", attack=attack).iloc[1:].iterrows():
        yield (
            f"A {row['model']} model, which no insertion can fool, has an accuracy of "
            f"{format_percent(row['clean_accuracy'])}."
        )


def _describe_run_variance(results: Results) -> Iterator[str]:
    attack = results.attacks[0]
    rates = results.select_rows("runs", attack=attack, model=results.baseline)[
        SUCCESS_METRIC
    ].dropna()
    if len(rates) < 2:
        return
    sentence = (
        f"Across the {len(rates)} runs of {results.baseline} alone, the success of {attack} "
        f"is {_format_percent_range(rates)}."
    )
    verdicts = pd.concat([results.get_verdicts(name) for name in results.attacks])
    if len(verdicts):
        sentence += (
            " McNemar's test cannot see this variation: it puts "
            f"{(verdicts['mcnemar_p'] < ALPHA).sum()} of {len(verdicts)} comparisons below "
            f"p = {ALPHA}, where {(verdicts['p_holm'] < ALPHA).sum()} reach a verdict."
        )
    yield sentence


def _describe_position_effect(results: Results) -> Iterator[str]:
    budget = results["sweep"]["budget"].max()
    rates = (
        results.select_rows("sweep", budget=budget)
        .groupby("position", sort=False)[SUCCESS_METRIC]
        .mean()
    )
    if len(rates.dropna()) > 1:
        position_rates = format_list(
            f"{format_percent(rate)} {POSITION_DESCRIPTIONS[str(position)]}"
            for position, rate in rates.items()
        )
        yield (
            f"With the words of {results.magic_word_attacks[0]} and a budget of {budget}, attack "
            f"success averaged over models is {position_rates}."
        )


def _describe_token_drift(results: Results) -> Iterator[str]:
    drift = results.select_rows("token_drift", attack=results.magic_word_attacks[0], subset="all")
    shifts = drift["mean_token_shift"].dropna()
    if len(shifts):
        yield (
            f"Under {results.magic_word_attacks[0]}, the states of the message's own tokens turn "
            f"by {format_range([format_number(shifts.min()), format_number(shifts.max())])} (1 - "
            f"cosine) and move by {_format_percent_range(drift['mean_token_distance'])} of their "
            "length. The Top-K paper's Theorem 1 assumes that they stay put."
        )


def _describe_caveats(results: Results) -> Iterator[str]:
    leaked_share = results.select_rows("audit", measure="test_copy_in_training")["fraction"].iloc[0]
    if leaked_share > 0:
        yield (
            f"{format_percent(leaked_share)} of test messages have a copy in training, "
            "which flatters scores."
        )
    yield from _describe_data_caveats(results)
    truncated_rows = results.select_rows("audit", measure="no_word_seen").query("count > 0")
    if len(truncated_rows):
        yield (
            f"Under {format_list(truncated_rows['of'])}, truncation cuts all injected words off "
            f"{_format_percent_range(truncated_rows['fraction'])} of the "
            f"{results.target_description}, so the model never sees them there."
        )


def _describe_data_caveats(results: Results) -> Iterator[str]:
    def get_audit_row(measure: str) -> pd.Series:
        return results.select_rows("audit", measure=measure).iloc[0]

    if (dropped := get_audit_row("dropped"))["count"]:
        yield f"Rows dropped: {dropped['count']:,} of {dropped['total']:,}. The audit says why."
    if (unreadable_share := get_audit_row("unreadable")["fraction"]) > MIN_REPORTED_SHARE:
        yield (
            f"The encoder does not know most tokens of {format_percent(unreadable_share)} of the "
            "messages: choose one that reads their script."
        )
    if (conflict_share := get_audit_row("conflicting_labels")["fraction"]) > MIN_REPORTED_SHARE:
        yield f"{format_percent(conflict_share)} of the messages have a copy with another label."
    leakage_rows = results.select_rows("audit", measure="giveaway_word").query("fraction > 0.5")
    if len(leakage_rows):
        yield (
            f"Single words give away {_format_percent_range(leakage_rows['fraction'])} of the "
            f"messages labelled {format_list(leakage_rows['of'])}. If those words tell where the "
            "data came from, expect lower scores elsewhere."
        )
