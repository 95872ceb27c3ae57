"""`Results`: lazy access to a study's result tables, for figures, findings and the page."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from robustpool.analysis.metrics import ClassificationMetrics
from robustpool.analysis.score_metrics import ScoringMetrics
from robustpool.analysis.table_files import read_table
from robustpool.settings.attack_base import NO_ATTACK, WORST_CASE

SUCCESS_METRIC = "attack_success_rate"
# Display names of the metrics that verdicts are based on.
VERDICT_METRIC_TITLES = {
    "clean_accuracy": "accuracy",
    "attacked_accuracy": "attacked accuracy",
    "qwk": "QWK",
    "range_gained": "range gained",
}
SUBSET_TITLES = {
    "all": "all attacked messages",
    "baseline_failed": "baseline failed",
    "baseline_failed_model_held": "baseline failed, this model held",
}


# For each main table, the table with the worst-case and no-attack rows that it lacks.
SUPPLEMENTARY_TABLES = {
    "runs": "other_runs",
    "summary": "clean_summary",
    "comparisons": "clean_comparisons",
}


FAMILY_ORDER = {"text": 0, "embedding": 1, "fixed": 1, "framing": 2}


class Results:
    """A study's result tables, indexed by name and read on first use.

    Attributes:
        models: Model names, starting with the baseline.
        baseline: The model that the others are compared with.
        attacks: Attack names, ordered by family.
        magic_word_attacks: The names of the attacks of kind `magic_words`.
        family_by_attack: The family of each attack, and of the worst case.
        reported_attacks: `attacks`, preceded by the worst case if that leads the report.
            `[NO_ATTACK]` for a study without attacks.
        positive: The label of the positive class, if any.
        target_description: The noun phrase for the attacked messages, such as "spam".
        is_scoring: Whether the models predict scores instead of classes.
        compared_attacks: The attacks under which models get a verdict.
        headline_attack: The attack that determines the headline and the best model.
        run_count: Number of training runs per model.
    """

    def __init__(self, files: Mapping[str, Path], positive: str | None = None) -> None:
        self._files = files
        self._tables: dict[str, pd.DataFrame] = {}
        self.models: list[str] = list(self["runs"]["model"].unique())
        self.baseline = self.models[0]
        # Attacks that produce real text come first.
        attacks = self["attacks"].sort_values(
            "family", key=lambda families: families.map(FAMILY_ORDER), kind="stable"
        )
        self.attacks: list[str] = list(attacks["attack"])
        self.magic_word_attacks: list[str] = list(
            attacks.loc[attacks["kind"] == "magic_words", "attack"]
        )
        self.family_by_attack: dict[str, str] = dict(
            zip(self.attacks, attacks["family"], strict=True)
        )
        self.family_by_attack[WORST_CASE] = "text"
        worst_case = [WORST_CASE] if attacks["in_leading_worst_case"].any() else []
        self.reported_attacks = [*worst_case, *self.attacks] or [NO_ATTACK]
        self.positive = positive
        self.target_description = (
            "spam" if (positive or "").lower() == "spam" else f"class “{positive}”"
        )
        if positive is None:
            self.target_description = "texts"
        self.is_scoring = "qwk" in self["summary"]
        # Scoring models are compared first by their agreement with the gold scores.
        clean = [NO_ATTACK] if self.is_scoring else []
        self.compared_attacks = list(dict.fromkeys(clean + self.reported_attacks))
        leads_with_clean = (
            self.is_scoring or self.family_by_attack.get(self.reported_attacks[0]) == "framing"
        )
        self.headline_attack = NO_ATTACK if leads_with_clean else self.reported_attacks[0]
        self.run_count = int(self["summary"]["runs"].iloc[0])

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            table = read_table(self._files[name])
            if name in SUPPLEMENTARY_TABLES and len(
                extra_rows := read_table(self._files[SUPPLEMENTARY_TABLES[name]])
            ):
                table = pd.concat([table, extra_rows], ignore_index=True)
            self._tables[name] = table
        return self._tables[name]

    def select_rows(self, table_name: str, **column_values: object) -> pd.DataFrame:
        """Return the rows of `table_name` that equal all of `column_values`."""
        table = self[table_name]
        for column, value in column_values.items():
            table = table[table[column] == value]
        return table

    def read_predictions(self, message_ids: list[int]) -> pd.DataFrame:
        """Read only the rows of `message_ids`, since a large study has tens of millions."""
        return pd.read_parquet(self._files["all_predictions"], filters=[("id", "in", message_ids)])

    def get_verdict_metric(self, attack: str) -> str:
        """Return the column by which models are compared under `attack`."""
        return (ScoringMetrics if self.is_scoring else ClassificationMetrics).verdict_metrics[
            attack != NO_ATTACK
        ]

    def get_attacks_in_family(self, family: str) -> list[str]:
        return [
            attack
            for attack in self.reported_attacks
            if self.family_by_attack.get(attack) == family
        ]

    def get_summary(self, attack: str) -> pd.DataFrame:
        """Return the summary rows of `attack`, indexed by model."""
        return self.select_rows("summary", attack=attack).set_index("model")

    def get_verdicts(self, attack: str) -> pd.DataFrame:
        """Return the comparisons under `attack` that have a verdict, indexed by model."""
        return (
            self.select_rows("comparisons", attack=attack)
            .dropna(subset="verdict")
            .set_index("model")
        )


def format_attack_title(attack: str) -> str:
    return {WORST_CASE: "worst case", NO_ATTACK: "no attack"}.get(attack, attack)


def format_attack_opening(attack: str) -> str:
    return "In the worst case" if attack == WORST_CASE else f"Under {attack}"
