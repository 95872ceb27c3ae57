"""Shared figure style: fonts, a colour-blind-safe palette, panel layout and saving."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, with Tol's wine in place of its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#882255")
BLUE, VERMILION = COLOURS[:2]
GREY = "#666666"
MARKERS = "osD^vPXh"
FIGURE_WIDTH = 7.0

RC_PARAMS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "lines.markersize": 4.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "figure.labelsize": 9,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


def get_line_style(index: int) -> dict[str, Any]:
    """Return plot options for series `index`.

    Index 0, the baseline, is black. The others differ in marker and dash as well as in colour.
    """
    if index == 0:
        return {"color": "black", "marker": MARKERS[0]}
    cycle, colour_index = divmod(index - 1, len(COLOURS))
    dashes = ("-", "--", ":", "-.")
    return {
        "color": COLOURS[colour_index],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": dashes[cycle % len(dashes)],
    }


def create_panels(titles: Sequence[str], row_height: float) -> tuple[Figure, list[Axes]]:
    """Create one panel per title, with shared axes and at most three panels per row."""
    row_count = math.ceil(len(titles) / 3)
    column_count = math.ceil(len(titles) / row_count)
    figure = Figure(figsize=(FIGURE_WIDTH, 0.7 + row_count * row_height), layout="constrained")
    grid = list(
        figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).flat
    )
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(title)
        axes.tick_params(labelbottom=True)
    for unused_axes in grid[len(titles) :]:
        unused_axes.remove()
    return figure, grid[: len(titles)]


def create_model_panels(titles: Sequence[str], models: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Create panels with one y tick per model, the first at the top."""
    figure, grid = create_panels(titles, 0.55 + 0.27 * len(models))
    grid[0].set_yticks(range(len(models)), models)
    grid[0].set_ylim(len(models) - 0.5, -0.5)
    for axes in grid:
        axes.grid(axis="y", visible=False)
    return figure, grid


def add_legend(figure: Figure) -> None:
    handles_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label |= dict(zip(labels, handles, strict=True))
    column_count = math.ceil(len(handles_by_label) / math.ceil(len(handles_by_label) / 5))
    figure.legend(
        handles_by_label.values(), handles_by_label, loc="outside upper center", ncols=column_count
    )


def finalize_line_plot(figure: Figure, x_label: str, y_label: str) -> Figure:
    """Extend the y axis to zero, add axis labels and a legend, and return `figure`."""
    figure.axes[0].set_ylim(bottom=min(0, *(axes.dataLim.y0 for axes in figure.axes)))
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    add_legend(figure)
    return figure


def compute_percent_error_bars(table: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.DataFrame]:
    """Return `metric` in percent, and its error bar lengths with shape (2, rows)."""
    mean = 100 * table[metric]
    bounds = 100 * table[[f"{metric}_low", f"{metric}_high"]]
    return mean, bounds.sub(mean, axis=0).abs().T


def save_figure(figure: Figure, output_directory: Path, name: str) -> None:
    figure.savefig(output_directory / f"{name}.png")
    figure.savefig(output_directory / f"{name}.pdf", metadata={"CreationDate": None})


def save_named_figures(figures: Iterable[tuple[str, Figure]], output_directory: Path) -> None:
    """Save each (name, figure) pair as PNG and PDF.

    `figures` must be a generator: `RC_PARAMS` apply only to figures created during this call.
    """
    output_directory.mkdir()
    with matplotlib.rc_context(RC_PARAMS):
        for name, figure in figures:
            save_figure(figure, output_directory, name)
