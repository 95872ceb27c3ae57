"""Figures for the SMAAT paper's analyses: trained layer, projection error and cost."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustpool.report.results import Results, format_attack_title
from robustpool.report.style import (
    RC_PARAMS,
    add_legend,
    compute_percent_error_bars,
    create_panels,
    finalize_line_plot,
    get_line_style,
    save_figure,
)
from robustpool.settings.attack_base import NO_ATTACK
from robustpool.settings.defenses import Control, Smaat
from robustpool.settings.models import Model


def generate_defense_figures(
    results: Results, models: Sequence[Model]
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and figure of each defence plot for which the study has data."""
    if len(results["projection_error"]):
        by_model = results["projection_error"].groupby("model", sort=False)
        yield "projection_error", draw_projection_error(dict(iter(by_model)))
    if len(results["gains"]):
        yield "cost", draw_cost(results, models)
    if layer_sweeps := find_layer_sweeps(results, models):
        yield "trained_layer", draw_trained_layer(results, models, layer_sweeps)


def find_layer_sweeps(results: Results, models: Sequence[Model]) -> dict[str, pd.Series]:
    """Find the SMAAT models that form a sweep over the perturbed layer.

    Returns:
        For each pooling, the layer by model name. Only models that chose the same layer in all
        runs are included, and only poolings with at least two distinct layers.
    """
    layers = (
        results["costs"].groupby("model")["layer"].agg(["min", "max"]).query("min == max")["min"]
    )
    layer_sweeps: dict[str, dict[str, float]] = {}
    for model in models:
        if isinstance(model.defense, Smaat) and model.name in layers:
            layer_sweeps.setdefault(model.pooling, {})[model.name] = layers[model.name]
    return {
        pooling: pd.Series(layer_by_model)
        for pooling, layer_by_model in layer_sweeps.items()
        if len(set(layer_by_model.values())) > 1
    }


def draw_trained_layer(
    results: Results, models: Sequence[Model], layer_sweeps: dict[str, pd.Series]
) -> Figure:
    """Plot accuracy against the perturbed layer, for the result of `find_layer_sweeps`."""
    attacks = [NO_ATTACK, *results.get_attacks_in_family("text")]
    figure, grid = create_panels(list(map(format_attack_title, attacks)), 2.0)
    for axes, attack in zip(grid, attacks, strict=True):
        summary = results.get_summary(attack)
        metric = "clean_accuracy" if attack == NO_ATTACK else "attacked_accuracy"
        for index, (pooling, layer_by_model) in enumerate(layer_sweeps.items(), start=1):
            layers, style = layer_by_model.sort_values(), get_line_style(index)
            mean, error_bars = compute_percent_error_bars(summary.loc[layers.index], metric)
            axes.errorbar(layers, mean, error_bars, label=f"SMAAT on {pooling}", lw=1, **style)
            standard_model = next(
                model.name for model in models if model.pooling == pooling and not model.defense
            )
            axes.axhline(
                100 * summary.at[standard_model, metric],
                c=style["color"],
                ls="--",
                lw=1,
                label=standard_model,
            )
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    return finalize_line_plot(figure, "Layer whose input is perturbed", "Accuracy (%)")


def draw_projection_error(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot relative projection error by layer, with one panel per entry of `tables`."""
    figure, grid = create_panels(list(tables), 2.4)
    names = pd.concat(tables)["examples"].unique()
    for axes, table in zip(grid, tables.values(), strict=True):
        for index, name in enumerate(names):
            rows = table[table["examples"] == name]
            axes.plot(
                rows.groupby("layer")["relative_error"].mean(), label=name, **get_line_style(index)
            )
        axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    figure.supxlabel("Layer")
    figure.supylabel("Relative projection error")
    add_legend(figure)
    return figure


def draw_cost(results: Results, models: Sequence[Model]) -> Figure:
    """Plot attacked accuracy against training time."""
    primary_attack = results.reported_attacks[0]
    figure, (axes,) = create_panels([format_attack_title(primary_attack)], 2.8)
    # A classifier that was loaded already fine-tuned has no training time.
    seconds = results["costs"].groupby("model")["training_seconds"].mean().fillna(0)
    standard_models = results["gains"].groupby("model")["standard"].first()
    plotted_models = [model for model in models if not isinstance(model.defense, Control)]
    for index, model in enumerate(plotted_models):
        total_seconds = seconds[model.name] + (
            seconds[standard_models[model.name]] if model.refits else 0
        )
        mean, error_bars = compute_percent_error_bars(
            results.get_summary(primary_attack).loc[[model.name]], "attacked_accuracy"
        )
        style = get_line_style(index)
        style["linestyle"] = "none"
        axes.errorbar([total_seconds], mean, error_bars, label=model.name, lw=1, **style)
    axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    return finalize_line_plot(figure, "Training time of one run (s)", "Attacked accuracy (%)")


def save_dimension_profile(dimensions: Sequence[int], title: str, output_directory: Path) -> None:
    """Write an encoder's intrinsic dimension by layer as a CSV file and a figure."""
    output_directory.mkdir()
    table = pd.DataFrame({"layer": range(len(dimensions)), "dimension": dimensions})
    table.to_csv(output_directory / "dimension.csv", index=False)
    with matplotlib.rc_context(RC_PARAMS):
        figure, (axes,) = create_panels([title], 2.4)
        axes.plot(dimensions, **get_line_style(1))
        axes.set(xlabel="Layer (0 is the embeddings)", ylabel="Intrinsic dimension")
        axes.set_ylim(0, 1.08 * max(dimensions))
        axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
        save_figure(figure, output_directory, "dimension")
