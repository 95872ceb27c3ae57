"""Findings on how much of SMAAT's gain remains under margin-scored and transfer attacks."""

from collections.abc import Iterator, Sequence

import pandas as pd

from robustpool.report.cells import make_rate_formatter
from robustpool.report.formats import format_points
from robustpool.report.results import Results, format_attack_opening
from robustpool.settings.defenses import Control, Smaat
from robustpool.settings.models import Model

CONTROL_DESCRIPTIONS = {"refit": "refitting with epsilon 0", "scaled": "scaling the logits alone"}


def describe_gains(results: Results, models: Sequence[Model]) -> Iterator[str]:
    for model_name in (model.name for model in models if isinstance(model.defense, Smaat)):
        controls = {
            CONTROL_DESCRIPTIONS[model.defense.kind]: model.name
            for model in models
            if isinstance(model.defense, Control) and model.defense.of == model_name
        }
        gains = results.select_rows("gains", model=model_name).set_index("attack")
        if not len(gains):
            continue
        standard_model = gains["standard"].iloc[0]
        attack_pairs = results.select_rows("score_gap", model=model_name)[
            ["probability_attack", "margin_attack"]
        ]
        for probability_attack, margin_attack in attack_pairs.to_numpy():
            sentence = (
                f"Scored by probability ({probability_attack}), {model_name} gains "
                f"{_format_gain(gains.loc[probability_attack])} points over {standard_model}"
                f"{_describe_controls(results, controls, probability_attack)}. "
                f"Scored by margin, the gain is {_format_gain(gains.loc[margin_attack])}"
                f"{_describe_controls(results, controls, margin_attack)}."
            )
            if pd.notna(gains.at[margin_attack, "transfer_gain"]):
                transfer_gain = _format_gain(gains.loc[margin_attack], "transfer_gain")
                sentence += (
                    f" With transferred texts too, it is {transfer_gain}"
                    f"{_describe_controls(results, controls, margin_attack, 'transfer_gain')}."
                )
            yield sentence
        if not len(attack_pairs):
            primary_attack = results.reported_attacks[0]
            yield (
                f"{format_attack_opening(primary_attack)}, {model_name} gains "
                f"{_format_gain(gains.loc[primary_attack])} points "
                f"over {standard_model}{_describe_controls(results, controls, primary_attack)}."
            )


def _format_gain(row: pd.Series, column: str = "gain") -> str:
    return make_rate_formatter(column, "+")(row)


def _describe_controls(
    results: Results, controls: dict[str, str], attack: str, column: str = "gain"
) -> str:
    """Return a clause with the gain of each of `controls`, which maps descriptions to models."""
    gains = results.select_rows("gains", attack=attack).set_index("model")[column]
    clauses = [
        f"{description} gains {format_points(gains[model_name], '+')}"
        for description, model_name in controls.items()
    ]
    return f"; {' and '.join(clauses)}" if clauses else ""
