"""SMAAT's figures, which span several studies. The Top-K paper has none."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustpool.paper.measurements import PaperStudies
from robustpool.paper.published import ResultSelector
from robustpool.report.defense_figures import (
    draw_projection_error,
    draw_trained_layer,
    find_layer_sweeps,
)
from robustpool.report.results import Results
from robustpool.report.style import (
    add_legend,
    create_panels,
    finalize_line_plot,
    get_line_style,
    save_named_figures,
)
from robustpool.settings.defenses import Control

ENCODERS = {"bert": "BERT", "roberta": "RoBERTa"}
CORPORA = {"ag_news": "AGNEWS", "imdb": "IMDB", "yelp": "YELP"}
CAPTIONS = {
    "figure1": "Figure 1. BERT on AG News: accuracy, clean and as the mean under the three "
    "searches. A disc's area is the time of an epoch, for models that train in epochs.",
    "figure3": "Figure 3. Intrinsic dimension of the standard models by layer.",
    "figure4": "Figure 4. BERT on Yelp: accuracy by the layer whose input is perturbed.",
    "figure6": "Figure 6. Projection error by layer, as a multiple of the training texts'.",
}


def save_figures(studies: PaperStudies, output_directory: Path) -> None:
    save_named_figures(_draw_figures(studies), output_directory)


def _draw_figures(studies: PaperStudies) -> Iterator[tuple[str, Figure]]:
    results = studies.results
    if "ag_news_bert" in results:
        yield "figure1", _draw_overview(studies, "ag_news_bert")
    main_results = {
        (ENCODERS[encoder], CORPORA[corpus]): results[name]
        for encoder in ENCODERS
        for corpus in CORPORA
        if (name := f"{corpus}_{encoder}") in results
    }
    if main_results:
        yield "figure3", _draw_intrinsic_dimensions(main_results)
    if projection_results := {
        key: study_results
        for key, study_results in main_results.items()
        if len(study_results["projection_error"])
    }:
        yield "figure6", _draw_projection_errors(projection_results)
    if "yelp_layers" in results:
        layer_results, models = results["yelp_layers"], studies.studies["yelp_layers"].models
        if layer_series := find_layer_sweeps(layer_results, models):
            yield "figure4", draw_trained_layer(layer_results, models, layer_series)


def _draw_overview(studies: PaperStudies, study: str) -> Figure:
    def get_value(model: str, metric: str, **filters: object) -> float:
        fields = {"study": study, "model": model, "metric": metric, **filters}
        return studies.get_interval(ResultSelector.model_validate(fields)).value

    figure, (axes,) = create_panels([""], 3.0)
    models = [
        model.name
        for model in studies.studies[study].models
        if not isinstance(model.defense, Control)
    ]
    epoch_seconds = [get_value(model, "epoch_seconds", source="costs") for model in models]
    # TMD has no epoch time (NaN), so it gets a marker but no disc.
    areas = np.nan_to_num(900 * np.divide(epoch_seconds, np.nanmax(epoch_seconds)))
    for index, (model, area) in enumerate(zip(models, areas, strict=True)):
        attacked_accuracy = get_value(
            model, "attacked_accuracy", attack=["pwws", "textfooler", "bert_attack"]
        )
        point = (get_value(model, "clean_accuracy"), attacked_accuracy)
        colour = get_line_style(index)["color"]
        axes.scatter(*point, area, colour, alpha=0.4, linewidths=0)
        axes.plot(*point, "+", color=colour, markersize=8, label=model)
    axes.margins(0.2)
    axes.set(xlabel="Clean accuracy (%)", ylabel="Attacked accuracy (%)")
    add_legend(figure)
    return figure


def _draw_intrinsic_dimensions(main_results: Mapping[tuple[str, str], Results]) -> Figure:
    encoders = list(dict.fromkeys(encoder for encoder, _ in main_results))
    figure, grid = create_panels(encoders, 2.4)
    for (encoder, corpus), results in main_results.items():
        rows = results.select_rows("intrinsic_dimension", model=results.baseline)
        style = get_line_style(list(CORPORA.values()).index(corpus) + 1)
        axes = grid[encoders.index(encoder)]
        axes.plot(rows.groupby("layer")["dimension"].mean(), label=corpus, **style)
        axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    return finalize_line_plot(figure, "Layer", "Intrinsic dimension")


def _draw_projection_errors(main_results: Mapping[tuple[str, str], Results]) -> Figure:
    example_sets = ("training texts", "test texts", "textfooler_margin", "PGD on embeddings")
    tables = {
        ", ".join(key): results["projection_error"][
            lambda rows: rows["examples"].isin(example_sets)
        ]
        for key, results in main_results.items()
    }
    return draw_projection_error(tables)
