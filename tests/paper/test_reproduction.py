"""Verdicts on the papers' claims, and the tables and figures that reproduce theirs."""

import math
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from helpers.project import REPOSITORY_ROOT
from robustpool.paper.claims import build_claims_table, check_bounds, check_published_difference
from robustpool.paper.figures import save_figures
from robustpool.paper.measurements import Interval, PaperStudies
from robustpool.paper.published import Paper
from robustpool.paper.tables import build_paper_tables
from robustpool.report.results import Results
from robustpool.settings.config import load_config
from robustpool.settings.defenses import Control

PUBLISHED_PATH = REPOSITORY_ROOT / "src/robustpool/paper/published.yaml"
BELOW_SCALE_VERDICT = "not run at the paper's scale"


def load_config_and_paper(name):
    return load_config(REPOSITORY_ROOT / f"config/paper/{name}.yaml"), Paper.from_yaml(
        PUBLISHED_PATH, name
    )


def test_verdict_compares_interval_with_claimed_range():
    assert check_bounds(Interval(5, 4, 6), 3, 7) == "reproduced"
    assert check_bounds(Interval(5, 2, 8), 3, 7) == "inconclusive"
    assert check_bounds(Interval(9, 8, 10), 3, 7) == "not reproduced"
    assert check_bounds(Interval(5), 3, math.inf) == "inconclusive"
    assert check_published_difference(Interval(-25, -40, -10), -33) == "reproduced"
    assert check_published_difference(Interval(-25, -60, 10), -33) == "inconclusive"
    assert check_published_difference(Interval(-3, -5, -1), -33) == "not reproduced"
    assert check_published_difference(Interval(20, 10, 30), -33) == "not reproduced"
    assert check_published_difference(Interval(-30), -33) == "inconclusive"


def write_study_results(output_directory, study, tables):
    summary = tables["summary"]
    tables |= {
        "runs": summary,
        "attacks": pd.DataFrame(columns=["attack", "kind", "family", "in_leading_worst_case"]),
        **dict.fromkeys(["other_runs", "clean_summary", "clean_comparisons"], summary[:0]),
    }
    for name, table in tables.items():
        table.to_csv(output_directory / name, index=False)
    results = Results({name: output_directory / name for name in tables})
    return PaperStudies({study.name: study}, {study.name: results}, {study.name: {}})


@pytest.mark.parametrize(
    ("searches", "expected_accuracy"), [(["pwws", "textfooler", "bert_attack"], 40), ([], math.nan)]
)
def test_overview_figure_plots_every_model_and_no_disc_for_tmd(
    tmp_path, searches, expected_accuracy
):
    study = load_config_and_paper("smaat")[0].get_study("ag_news_bert")
    models = pd.DataFrame({"model": [model.name for model in study.models]})
    summary = models.merge(pd.DataFrame({"attack": ["none", *searches]}), how="cross")
    tables = {
        "summary": summary.assign(runs=1, clean_accuracy=0.9, attacked_accuracy=0.4),
        "costs": models.assign(epoch_seconds=np.where(models["model"] == "tmd", np.nan, 2)),
        "intrinsic_dimension": models.assign(layer=0, dimension=5),
        "projection_error": models[:0],
    }
    with patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as savefig:
        save_figures(write_study_results(tmp_path, study, tables), tmp_path / "figures")
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"figure1", "figure3"}

    (axes,) = savefig.call_args_list[0].args[0].axes
    names = [model.name for model in study.models if not isinstance(model.defense, Control)]
    assert "tmd" in names
    assert [marker.get_label() for marker in axes.lines] == names
    for name, marker, disc in zip(names, axes.lines, axes.collections, strict=True):
        np.testing.assert_allclose(marker.get_xydata(), [[90, expected_accuracy]])
        # A disc's area is proportional to `epoch_seconds`, which is NaN for TMD.
        assert disc.get_sizes().tolist() == [0 if name == "tmd" else 900]


def evaluate_hate_speech_claims(tmp_path, row_count=6266, **changes):
    """Return the claims and tables when CLS matches table 4 and top3 is 5 points lower."""
    config, paper = load_config_and_paper("topk")
    summary = pd.DataFrame(
        [("cls", 0.62, 0.61, 0.63), ("top3", 0.57, 0.56, 0.58)],
        columns=["model", "clean_accuracy", "clean_accuracy_low", "clean_accuracy_high"],
    ).assign(attack="none", runs=5)
    comparison_keys = {
        "model": "top3",
        "baseline": "cls",
        "attack": "none",
        "metric": "clean_accuracy",
    }
    tables = {
        "summary": summary,
        "comparisons": pd.DataFrame(
            [comparison_keys | {"difference": -0.05, "low": -0.06, "high": -0.04}]
        ),
        "examples": pd.DataFrame({"text": ["two words"] * row_count, "label": "irony"}),
    }
    studies = write_study_results(
        tmp_path, config.get_study("implicit_hate").model_copy(update=changes), tables
    )
    return build_claims_table(paper, studies).set_index("claim"), dict(
        build_paper_tables(paper, studies)
    )


def test_claims_at_paper_scale_get_verdicts(tmp_path):
    claims, tables = evaluate_hate_speech_claims(tmp_path)
    claim = claims.loc["On hate speech, Top-K (K=3) costs no accuracy against CLS."]
    values = claim[["published", "measured", "low", "high"]].tolist()
    assert (values, claim["verdict"]) == (pytest.approx([-0.12, -5, -6, -4]), "not reproduced")
    assert claims.at["CLS, Accuracy", "verdict"] == "reproduced"
    assert set(claims.query("source != 'table 4'")["verdict"]) == {BELOW_SCALE_VERDICT}
    assert tables["table4"].cells.iloc[0].tolist() == ["CLS", "62.00", "n/a"]
    assert tables["table4_published"].cells.iloc[0].tolist() == ["CLS", "62.06", "58.59"]


@pytest.mark.parametrize(
    ("changes", "shortfall"),
    [({"encoder": "tiny"}, "encoder is tiny"), ({"row_count": 3000}, "rows is 3,000, below 6,266")],
)
def test_small_encoder_or_subsample_gets_no_verdict(tmp_path, changes, shortfall):
    claims, _ = evaluate_hate_speech_claims(tmp_path, **changes)
    assert set(claims["verdict"]) == {BELOW_SCALE_VERDICT}
    assert shortfall in claims.at["CLS, Accuracy", "shortfalls"]
