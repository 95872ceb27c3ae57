"""The result tables: per run, per model with intervals, and in comparison with the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contingency_tables import mcnemar

from robustpool.analysis.metrics import ABSENT, ClassificationMetrics, Mask
from robustpool.analysis.outcomes import Outcomes
from robustpool.analysis.score_metrics import SCORE_METRICS, ScoringMetrics
from robustpool.analysis.uncertainty import (
    ALPHA,
    Estimate,
    IntArray,
    adjust_holm,
    compare_estimates,
    get_interval_columns,
)
from robustpool.settings.attack_base import NO_ATTACK, WORST_CASE, Attack, SearchAttack
from robustpool.settings.magic_words import Injection, MagicWords

ResultRow = dict[str, Any]


def get_table_columns(metrics: ClassificationMetrics) -> dict[str, list[str]]:
    return {
        "runs": ["model", "attack", "seed", "fold", *metrics.metric_names, "n"],
        "summary": ["model", "attack", *get_interval_columns(*metrics.metric_names), "n", "runs"],
        "comparisons": [
            *("model", "baseline", "attack", "metric", "difference", "low", "high"),
            *("p_value", "p_holm", "mcnemar_p", "detectable_difference", "verdict"),
        ],
        "mcnemar": [
            *("model", "baseline", "attack", "metric", "seed"),
            *("only_model_right", "only_baseline_right", "p_value"),
        ],
        "sweep": ["model", "position", "budget", *get_interval_columns(*metrics.sweep_metrics)],
        "confusion": ["model", "attack", "label", "prediction", "count"],
        "prompts": ["model", "attack", "prompt", *get_interval_columns(*SCORE_METRICS), "n"],
    }


@dataclass(frozen=True)
class AttackEvaluation:
    """The clean and attacked predictions and the metric estimates of one model under one attack."""

    model: str
    attack: str
    clean: IntArray
    attacked: IntArray
    estimates: dict[str, Estimate]

    @property
    def is_covered(self) -> Mask:
        return np.asarray(self.attacked != ABSENT)


@dataclass(frozen=True)
class Statistics:
    """Builds a study's result tables from its aligned predictions."""

    outcomes: Outcomes
    metrics: ClassificationMetrics
    attacks: Sequence[Attack]

    def build_tables(
        self, models: Sequence[str], sweep: Sequence[Injection]
    ) -> dict[str, pd.DataFrame]:
        """Build the result tables, by name. The first of `models` is the baseline."""
        columns = get_table_columns(self.metrics)
        rows: dict[str, list[ResultRow]] = {name: [] for name in columns}
        predictions = []
        baseline: dict[str, AttackEvaluation] = {}
        attack_names = [attack.name for attack in self.attacks] or [NO_ATTACK]
        for model in models:
            predicted = self.outcomes.load_predictions(model)
            rows["sweep"] += self._build_sweep_rows(model, predicted, sweep)
            for evaluation in self.evaluate_model(model, predicted):
                rows["summary"].append(self._build_summary_row(evaluation))
                rows["runs"] += self._build_run_rows(evaluation)
                rows["confusion"] += self._build_confusion_rows(evaluation)
                rows["prompts"] += self._build_prompt_rows(evaluation)
                if evaluation.attack in attack_names:
                    predictions.append(self._build_prediction_table(evaluation))
                if model == models[0]:
                    baseline[evaluation.attack] = evaluation
                elif evaluation.attack != WORST_CASE or is_worst_case_headline(self.attacks):
                    tests = list(self._build_mcnemar_rows(evaluation, baseline[evaluation.attack]))
                    rows["mcnemar"] += (
                        tests if evaluation.attack in [*attack_names, WORST_CASE] else []
                    )
                    rows["comparisons"] += self._build_comparison_rows(
                        evaluation, baseline[evaluation.attack], tests, len(models) - 1
                    )
        tables = {name: pd.DataFrame(rows[name], columns=columns[name]) for name in columns}
        _add_verdicts(tables["comparisons"], *self.metrics.verdict_metrics)
        for name, main_attacks, other_name in (
            ("runs", attack_names, "other_runs"),
            ("summary", [*attack_names, WORST_CASE], "clean_summary"),
            ("comparisons", [*attack_names, WORST_CASE], "clean_comparisons"),
        ):
            is_main = tables[name]["attack"].isin(main_attacks)
            tables[name], tables[other_name] = tables[name][is_main], tables[name][~is_main]
        return tables | {"all_predictions": pd.concat(predictions, ignore_index=True)}

    def build_summary(self, model: str) -> pd.DataFrame:
        """Build `model`'s rows of the summary table, without comparisons."""
        evaluations = self.evaluate_model(model, self.outcomes.load_predictions(model))
        return pd.DataFrame(
            map(self._build_summary_row, evaluations),
            columns=get_table_columns(self.metrics)["summary"],
        )

    def build_reference_summary(self, models: Sequence[str]) -> pd.DataFrame:
        """Build the summary of the reference `models`, which are attacked only with magic words."""
        if not models:
            return pd.DataFrame(columns=get_table_columns(self.metrics)["summary"])
        magic_word_attacks = [attack for attack in self.attacks if isinstance(attack, MagicWords)]
        table = pd.concat(
            map(Statistics(self.outcomes, self.metrics, magic_word_attacks).build_summary, models)
        )
        incomparable_attacks = [WORST_CASE] if any(map(is_text_search, self.attacks)) else []
        return (
            table[~table["attack"].isin([NO_ATTACK, *incomparable_attacks])]
            if magic_word_attacks
            else table
        )

    def get_attacked_predictions(
        self, attack: Attack, predicted: Mapping[str, IntArray], *, rescored: bool = False
    ) -> IntArray:
        """Return the predictions that count as `attack`'s result.

        Rows that magic words do not change keep their clean prediction. A search covers only its
        sample and skips the rows that are already misclassified. A search with `noise: ignored`
        uses its own first prediction, unless `rescored` is true.
        """
        clean, attacked = predicted[NO_ATTACK], predicted[attack.key]
        if isinstance(attack, SearchAttack):
            if attack.noise == "ignored" and not rescored:
                return attacked
            attacked = predicted[attack.rescored_key]
            return np.where((attacked != ABSENT) & (clean != self.metrics.labels), clean, attacked)
        return (
            attacked if attack.family == "fixed" else np.where(attacked == ABSENT, clean, attacked)
        )

    def evaluate_model(
        self, model: str, predicted: Mapping[str, IntArray]
    ) -> Iterator[AttackEvaluation]:
        """Evaluate `model` under each attack, in the worst case of the text attacks, and clean."""
        clean = predicted[NO_ATTACK]
        predictions_by_attack = {
            attack.name: self.get_attacked_predictions(attack, predicted) for attack in self.attacks
        }
        text_attack_predictions = [
            self.get_attacked_predictions(attack, predicted, rescored=True)
            for attack in self.attacks
            if attack.family == "text"
        ]
        if text_attack_predictions:
            predictions_by_attack[WORST_CASE] = self.metrics.combine_worst_case(
                [*text_attack_predictions, *get_transfer_predictions(predicted)]
            )
        fold_estimates = self.metrics.estimate_fold_metrics(predicted)
        for name, attacked in predictions_by_attack.items():
            yield AttackEvaluation(
                model,
                name,
                clean,
                attacked,
                self.metrics.estimate_metrics(clean, attacked) | fold_estimates,
            )
        yield AttackEvaluation(
            model,
            NO_ATTACK,
            clean,
            clean,
            self.metrics.estimate_metrics(clean, None) | fold_estimates,
        )

    def build_interval_columns(self, metric: str, estimate: Estimate) -> ResultRow:
        """Return the columns `<metric>`, `<metric>_low` and `<metric>_high` for `estimate`."""
        values = (estimate.value, *self.metrics.compute_interval(metric, estimate))
        return dict(zip(get_interval_columns(metric), values, strict=True))

    def _build_summary_row(self, evaluation: AttackEvaluation) -> ResultRow:
        row = {
            "model": evaluation.model,
            "attack": evaluation.attack,
            "runs": self.metrics.design.run_count,
        }
        for metric, estimate in evaluation.estimates.items():
            row |= self.build_interval_columns(metric, estimate)
        return row | {"n": self.outcomes.rows["id"][evaluation.is_covered].nunique()}

    def _build_run_rows(self, evaluation: AttackEvaluation) -> list[ResultRow]:
        rows = self.outcomes.rows[["seed", "fold"]].assign(n=evaluation.is_covered)
        runs = rows.groupby(["seed", "fold"], as_index=False).sum()
        values = {metric: estimate.per_run for metric, estimate in evaluation.estimates.items()}
        table = runs.assign(model=evaluation.model, attack=evaluation.attack, **values)
        return list(table.to_dict("records"))

    def _build_prediction_table(self, evaluation: AttackEvaluation) -> pd.DataFrame:
        table = pd.DataFrame(
            {
                "model": evaluation.model,
                "attack": evaluation.attack,
                **self.outcomes.rows[["seed", "fold", "id", "label"]],
                "clean_prediction": self.outcomes.decode_labels(evaluation.clean),
                "attacked_prediction": self.outcomes.decode_labels(evaluation.attacked),
            }
        )
        return table[evaluation.is_covered].astype(
            {"clean_prediction": str, "attacked_prediction": str}
        )

    def _build_sweep_rows(
        self, model: str, predicted: Mapping[str, IntArray], points: Sequence[Injection]
    ) -> Iterator[ResultRow]:
        for point in points:
            clean, attacked = predicted[NO_ATTACK], predicted[point.key]
            estimates = self.metrics.estimate_metrics(clean, attacked)
            row = {"model": model, "position": point.position, "budget": point.budget}
            for metric in self.metrics.sweep_metrics:
                row |= self.build_interval_columns(metric, estimates[metric])
            yield row

    def _build_confusion_rows(self, evaluation: AttackEvaluation) -> Iterator[ResultRow]:
        if self.outcomes.prompts:
            return
        classes, covered = self.outcomes.classes, evaluation.is_covered
        cells = self.metrics.labels[covered] * len(classes) + evaluation.attacked[covered]
        for cell, count in zip(*np.unique(cells, return_counts=True), strict=True):
            label, prediction = (classes[index] for index in divmod(cell, len(classes)))
            keys = {"model": evaluation.model, "attack": evaluation.attack, "label": label}
            yield keys | {"prediction": prediction, "count": count}

    def _build_prompt_rows(self, evaluation: AttackEvaluation) -> Iterator[ResultRow]:
        if not isinstance(self.metrics, ScoringMetrics):
            return
        attacked = None if evaluation.attack == NO_ATTACK else evaluation.attacked
        for prompt_index, prompt in enumerate(self.outcomes.prompts):
            prompt_predictions = np.where(
                self.metrics.prompts == prompt_index, evaluation.clean, ABSENT
            )
            estimates = self.metrics.estimate_metrics(prompt_predictions, attacked)
            row = {"model": evaluation.model, "attack": evaluation.attack, "prompt": prompt}
            for metric, estimate in estimates.items():
                row |= self.build_interval_columns(metric, estimate)
            yield row | {"n": self.outcomes.rows["id"][prompt_predictions != ABSENT].nunique()}

    def _build_mcnemar_rows(
        self, evaluation: AttackEvaluation, baseline: AttackEvaluation
    ) -> Iterator[ResultRow]:
        if self.outcomes.prompts:
            return
        seeds = self.outcomes.rows["seed"].to_numpy()
        subsets = {"pooled": seeds >= 0} | {str(seed): seeds == seed for seed in np.unique(seeds)}
        for metric, model_predictions, baseline_predictions in (
            ("clean_accuracy", evaluation.clean, baseline.clean),
            ("attacked_accuracy", evaluation.attacked, baseline.attacked),
        ):
            if metric in evaluation.estimates:
                covered = model_predictions != ABSENT
                for seed, in_subset in subsets.items():
                    correct_masks = [
                        (predictions == self.metrics.labels)[in_subset & covered]
                        for predictions in (model_predictions, baseline_predictions)
                    ]
                    yield (
                        _get_comparison_keys(evaluation, baseline, metric)
                        | {"seed": seed}
                        | run_mcnemar_test(*correct_masks)
                    )

    def _build_comparison_rows(
        self,
        evaluation: AttackEvaluation,
        baseline: AttackEvaluation,
        mcnemar_rows: Sequence[ResultRow],
        comparison_count: int,
    ) -> Iterator[ResultRow]:
        pooled_p_values = {
            row["metric"]: row["p_value"] for row in mcnemar_rows if row["seed"] == "pooled"
        }
        for metric, estimate in evaluation.estimates.items():
            if metric not in baseline.estimates:
                continue
            difference = compare_estimates(
                estimate, baseline.estimates[metric], self.metrics.design
            )
            low, high = difference.interval
            yield _get_comparison_keys(evaluation, baseline, metric) | {
                "difference": difference.value,
                "low": low,
                "high": high,
                "p_value": difference.p_value,
                "mcnemar_p": pooled_p_values.get(metric),
                "detectable_difference": difference.compute_detectable_difference(comparison_count),
            }


def is_text_search(attack: Attack) -> bool:
    return isinstance(attack, SearchAttack) and attack.family == "text"


def is_worst_case_headline(attacks: Sequence[Attack]) -> bool:
    """Return whether the worst case is the headline result.

    It is not if one magic-word attack is the only text attack, since it would repeat that result.
    """
    return sum(attack.family == "text" for attack in attacks) > 1 or any(
        map(is_text_search, attacks)
    )


def get_transfer_predictions(
    predicted: Mapping[str, IntArray], attack: str | None = None
) -> list[IntArray]:
    """Return the predictions on texts found against other models by `attack`, or by any attack."""
    return [
        values
        for key, values in predicted.items()
        if key.startswith("transfer:") and attack in (None, key.rpartition(":")[2])
    ]


def run_mcnemar_test(model_correct: Mask, baseline_correct: Mask) -> ResultRow:
    wins = int((model_correct & ~baseline_correct).sum())
    losses = int((~model_correct & baseline_correct).sum())
    p_value = float(mcnemar([[0, wins], [losses, 0]], exact=True).pvalue)
    return {"only_model_right": wins, "only_baseline_right": losses, "p_value": p_value}


def _get_comparison_keys(
    evaluation: AttackEvaluation, baseline: AttackEvaluation, metric: str
) -> ResultRow:
    keys = {"model": evaluation.model, "baseline": baseline.model, "attack": evaluation.attack}
    return keys | {"metric": metric}


def _add_verdicts(table: pd.DataFrame, clean_metric: str, attacked_metric: str) -> None:
    """Add `p_holm` to all rows, and `verdict` to those of `clean_metric` and `attacked_metric`."""
    table["p_holm"] = (
        table.groupby(["attack", "metric"])["p_value"].transform(adjust_holm).astype(float)
    )
    is_better = (table["difference"] > 0) != (table["metric"] == "range_gained")
    verdict = np.select(
        [table["p_holm"].isna(), table["p_holm"] >= ALPHA, is_better],
        ["no verdict", "inconclusive", "better"],
        "worse",
    )
    verdict_metric = np.where(table["attack"] == NO_ATTACK, clean_metric, attacked_metric)
    table["verdict"] = np.where(table["metric"] == verdict_metric, verdict, "")
