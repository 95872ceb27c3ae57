"""The figure of confusion matrices, with one panel per model."""

import numpy as np
from matplotlib.figure import Figure

from robustpool.report.results import Results
from robustpool.report.style import create_panels
from robustpool.settings.attack_base import NO_ATTACK

# The cells of a larger matrix are too small to read; confusion.csv has them.
MAX_PLOTTED_CLASSES = 12
MAX_LABEL_LENGTH = 18


def draw_confusion_matrices(results: Results) -> Figure:
    rows = results.select_rows("confusion", attack=NO_ATTACK)
    classes = sorted({*rows["label"], *rows["prediction"]})
    figure, grid = create_panels(results.models, 2.1)
    ticks = range(len(classes))
    for axes, model in zip(grid, results.models, strict=True):
        counts = rows[rows["model"] == model].pivot(
            index="label", columns="prediction", values="count"
        )
        counts = counts.reindex(index=classes, columns=classes).fillna(0).to_numpy()
        percentages = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(percentages, "Blues", vmin=0, vmax=100, aspect="auto")
        axes.grid(visible=False)
        for (row, column), percentage in np.ndenumerate(percentages):
            colour, font_size = (
                "white" if percentage > 60 else "black",
                7 if len(classes) < 9 else 5,
            )
            axes.text(
                column, row, f"{percentage:.0f}", c=colour, size=font_size, ha="center", va="center"
            )
    # The x axis shows class numbers, since the names do not fit.
    grid[0].set_xticks(ticks, [str(tick + 1) for tick in ticks])
    grid[0].set_yticks(
        ticks, [f"{name[:MAX_LABEL_LENGTH]} {number}" for number, name in enumerate(classes, 1)]
    )
    figure.supxlabel("Predicted class")
    figure.supylabel("True class")
    return figure
