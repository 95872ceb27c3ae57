"""A study's figures. Each is drawn only if the study has data for it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from robustpool.report.confusion import MAX_PLOTTED_CLASSES, draw_confusion_matrices
from robustpool.report.defense_figures import generate_defense_figures
from robustpool.report.guarantees import draw_errors_by_length
from robustpool.report.results import (
    SUBSET_TITLES,
    SUCCESS_METRIC,
    VERDICT_METRIC_TITLES,
    Results,
    format_attack_title,
)
from robustpool.report.style import (
    BLUE,
    GREY,
    VERMILION,
    add_legend,
    compute_percent_error_bars,
    create_model_panels,
    create_panels,
    finalize_line_plot,
    get_line_style,
    save_named_figures,
)
from robustpool.settings.attack_base import NO_ATTACK
from robustpool.settings.models import Model

SUCCESS_LABEL = "Attack success (%)"
GAIN_LABEL = "Score gained (% of range)"


def save_figures(results: Results, models: Sequence[Model], output_directory: Path) -> None:
    save_named_figures(_generate_figures(results, models), output_directory)


def _generate_figures(results: Results, models: Sequence[Model]) -> Iterator[tuple[str, Figure]]:
    if results.is_scoring:
        yield from _generate_scoring_figures(results, models)
        return
    if 2 < results["confusion"]["label"].nunique() <= MAX_PLOTTED_CLASSES:
        yield "confusion", draw_confusion_matrices(results)
    yield (
        "clean_accuracy",
        draw_run_scatter(results, {NO_ATTACK: ""}, "clean_accuracy", "Accuracy (%)"),
    )
    if len(results["intrinsic_dimension"]):
        yield "intrinsic_dimension", draw_intrinsic_dimension(results)
    if len(results.models) > 1:
        yield "differences", draw_differences(results)
    for name, family in (("attack_success", "text"), ("embedding_success", "embedding")):
        if titles := {
            attack: _format_panel_title(results, attack)
            for attack in results.get_attacks_in_family(family)
        }:
            yield name, draw_run_scatter(results, titles, SUCCESS_METRIC, SUCCESS_LABEL)
    yield from generate_defense_figures(results, models)
    if any(model.k and not model.defense for model in models) and results.get_attacks_in_family(
        "text"
    ):
        yield "k_sweep", draw_k_sweep(results, models)
    if results["by_length"]["words"].nunique() > 1:
        yield "errors_by_length", draw_errors_by_length(results)
    if len(results["sweep"]):
        yield (
            "budget_and_position",
            draw_budget_and_position(results, SUCCESS_METRIC, SUCCESS_LABEL),
        )
    if not len(results["cosine_shift"]):
        return
    shift_series = {label: (subset, "mean_shift") for subset, label in SUBSET_TITLES.items()}
    yield (
        "cosine_shift",
        draw_model_markers(results, "cosine_shift", shift_series, "Shift of the pooled vector"),
    )
    drift_series = {"": ("all", "mean_token_shift")}
    yield (
        "token_drift",
        draw_model_markers(
            results, "token_drift", drift_series, "Shift of the message's own tokens"
        ),
    )
    if len(results["dimension_entry"]):
        entry_series = {
            "diagnostic dimensions": ("all", "entry_fraction"),
            "all dimensions": ("all", "entry_fraction_all"),
            "chance": ("all", "entry_by_chance"),
        }
        yield (
            "dimension_entry",
            draw_model_markers(results, "dimension_entry", entry_series, "Share entered"),
        )


def _generate_scoring_figures(
    results: Results, models: Sequence[Model]
) -> Iterator[tuple[str, Figure]]:
    yield "qwk", draw_run_scatter(results, {NO_ATTACK: ""}, "qwk", "QWK x 100")
    if len(results.models) > 1:
        yield "score_differences", draw_differences(results)
    if titles := {
        attack: format_attack_title(attack) for attack in results.get_attacks_in_family("text")
    }:
        yield "range_gained", draw_run_scatter(results, titles, "range_gained", GAIN_LABEL)
    if len(results["sweep"]):
        yield "gain_by_budget", draw_budget_and_position(results, "range_gained", GAIN_LABEL)


def _format_panel_title(results: Results, attack: str) -> str:
    """Append the message count if `attack` ran on a sample of the test set, as searches do."""
    message_count = results.get_summary(attack)["n"].iloc[0]
    is_sample = message_count < results.get_summary(NO_ATTACK)["n"].iloc[0]
    return format_attack_title(attack) + (f"\n(n = {message_count:,})" if is_sample else "")


def draw_run_scatter(
    results: Results, titles: Mapping[str, str], metric: str, x_label: str
) -> Figure:
    """Plot `metric` per model, as one dot per run and the mean with its confidence interval.

    Args:
        results: The study's results.
        titles: Panel titles by attack name; one panel is drawn for each.
        metric: A column of the `runs` and `summary` tables.
        x_label: The label of the x axis.
    """
    figure, grid = create_model_panels(list(titles.values()), results.models)
    for axes, attack in zip(grid, titles, strict=True):
        for model_index, model in enumerate(results.models):
            values = 100 * results.select_rows("runs", attack=attack, model=model)[metric]
            offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
            colour = BLUE if model_index else GREY
            axes.scatter(
                values, model_index + offsets, 16, colour, alpha=0.6, linewidths=0, clip_on=False
            )
        mean, error_bars = compute_percent_error_bars(results.get_summary(attack), metric)
        axes.errorbar(
            mean, range(len(mean)), xerr=error_bars, fmt="|k", markersize=11, mew=1.8, lw=1
        )
    if metric == SUCCESS_METRIC:
        grid[0].set_xlim(0, min(grid[0].get_xlim()[1], 100))
    figure.supxlabel(x_label)
    return figure


def draw_differences(results: Results) -> Figure:
    """Plot each model's difference from the baseline, coloured by verdict."""
    metric_titles = [
        VERDICT_METRIC_TITLES[results.get_verdict_metric(attack)]
        for attack in results.compared_attacks
    ]
    titles = [
        format_attack_title(attack) + (f": {metric_title}" if results.is_scoring else "")
        for attack, metric_title in zip(results.compared_attacks, metric_titles, strict=True)
    ]
    figure, grid = create_model_panels(titles, results.models[1:])
    for axes, attack in zip(grid, results.compared_attacks, strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        for row_index, row in enumerate(results.get_verdicts(attack).itertuples()):
            colour = {"better": BLUE, "worse": VERMILION}.get(row.verdict)
            axes.hlines(row_index, 100 * row.low, 100 * row.high, colour or GREY)
            axes.plot(
                100 * row.difference, row_index, "o", mec=colour or GREY, mfc=colour or "white"
            )
    metric_title = "The figure" if results.is_scoring else metric_titles[0].capitalize()
    figure.supxlabel(f"{metric_title} minus that of {results.baseline} (percentage points)")
    return figure


def draw_k_sweep(results: Results, models: Sequence[Model]) -> Figure:
    """Plot attack success against the K of Top-K pooling."""
    attacks = results.get_attacks_in_family("text")
    figure, grid = create_panels(list(map(format_attack_title, attacks)), 2.2)
    k_by_model = pd.Series(
        {model.name: model.k for model in models if model.k and not model.defense}
    ).sort_values()
    is_hybrid = k_by_model.index.isin(
        [model.name for model in models if model.pooling.startswith("cls+")]
    )
    # The two families are offset along x, so that their error bars do not overlap.
    families = (
        ("Top-K", k_by_model[~is_hybrid], 0.98),
        ("[CLS] + Top-K", k_by_model[is_hybrid], 1.02),
    )
    for axes, attack in zip(grid, attacks, strict=True):
        summary = results.get_summary(attack)
        baseline = (
            100
            * summary.loc[
                results.baseline,
                [SUCCESS_METRIC, f"{SUCCESS_METRIC}_low", f"{SUCCESS_METRIC}_high"],
            ]
        )
        if baseline.notna().all():
            axes.axhline(baseline.iloc[0], color="black", label=f"{results.baseline} (baseline)")
            axes.axhspan(*baseline.iloc[1:], color=GREY, alpha=0.15, linewidth=0)
        for index, (label, k_values, x_scale) in enumerate(families, start=1):
            if len(k_values):
                mean, error_bars = compute_percent_error_bars(
                    summary.loc[k_values.index], SUCCESS_METRIC
                )
                axes.errorbar(
                    k_values * x_scale, mean, error_bars, label=label, lw=1, **get_line_style(index)
                )
    _set_log_x_axis(grid[0], sorted(set(k_by_model)))
    return finalize_line_plot(figure, "K", SUCCESS_LABEL)


def draw_budget_and_position(results: Results, metric: str, y_label: str) -> Figure:
    """Plot `metric` against the word budget, with one panel per injection position."""
    positions = list(results["sweep"]["position"].unique())
    figure, grid = create_panels(positions, 2.4)
    for axes, position in zip(grid, positions, strict=True):
        for index, model in enumerate(results.models):
            rows = results.select_rows("sweep", position=position, model=model)
            axes.plot(rows["budget"], 100 * rows[metric], label=model, **get_line_style(index))
            if index == 0:
                bounds = (100 * rows[f"{metric}_{bound}"] for bound in ("low", "high"))
                axes.fill_between(rows["budget"], *bounds, color=GREY, alpha=0.15, linewidth=0)
    grid[0].set_xticks(sorted(set(results["sweep"]["budget"])))
    return finalize_line_plot(
        figure, f"Budget in words (attack: {results.magic_word_attacks[0]})", y_label
    )


def draw_intrinsic_dimension(results: Results) -> Figure:
    figure, (axes,) = create_panels([""], 2.4)
    for index, model in enumerate(results["intrinsic_dimension"]["model"].unique()):
        layers = results.select_rows("intrinsic_dimension", model=model).groupby("layer")[
            "dimension"
        ]
        mean, style = layers.mean(), get_line_style(index)
        axes.plot(mean.index, mean, label=model, **style)
        axes.fill_between(mean.index, layers.min(), layers.max(), fc=style["color"], alpha=0.12)
    axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    return finalize_line_plot(figure, "Layer", "Intrinsic dimension")


def draw_model_markers(
    results: Results, table_name: str, series: Mapping[str, tuple[str, str]], x_label: str
) -> Figure:
    """Plot one marker per model and series, with one panel per magic-word attack.

    Args:
        results: The study's results.
        table_name: The result table to plot.
        series: For each legend label, the message subset and the column to plot.
        x_label: The label of the x axis.
    """
    models = list(results[table_name]["model"].unique())
    figure, grid = create_model_panels(results.magic_word_attacks, models)
    for axes, attack in zip(grid, results.magic_word_attacks, strict=True):
        for index, (name, (subset, column)) in enumerate(series.items()):
            rows = results.select_rows(table_name, attack=attack, subset=subset).set_index("model")
            y_positions = np.arange(len(models)) + 0.2 * (index - (len(series) - 1) / 2)
            style = get_line_style(index + 1)
            style["linestyle"] = "none"
            axes.plot(rows[column].reindex(models), y_positions, label=name, clip_on=False, **style)
        axes.set_yticks(np.arange(len(models) - 1) + 0.5, minor=True)
        axes.tick_params(axis="y", which="minor", length=0)
        axes.grid(axis="y", which="minor")
    grid[0].set_xlim(0, 1.05 * grid[0].get_xlim()[1])
    figure.supxlabel(x_label)
    if len(series) > 1:
        add_legend(figure)
    return figure


def _set_log_x_axis(axes: Axes, ticks: Sequence[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(ticks[0] / 1.4, ticks[-1] * 1.4)
