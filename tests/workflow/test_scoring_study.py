"""A scoring task in the real workflow, from the user's file to the exported model."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import robustpool
from helpers.essays import ESSAY_PROMPTS, generate_essays
from helpers.project import ROBUSTPOOL_EXECUTABLE, Project
from helpers.synthetic_data import HAM_WORDS
from robustpool.errors import UserError


@pytest.fixture(scope="module")
def scoring_project(run_project_once, get_encoder_directory):
    def create_and_run(root):
        project = Project.create(root, get_encoder_directory())
        generate_essays().to_csv(root / "essays.csv", sep=";", decimal=",", index=False)
        project.update_study(
            data={"path": "essays.csv", "text": "essay", "score": "grade", "prompt": "task"},
            near_duplicates=None,
            models=["cls", "mean"],
            train={"epochs": 8, "learning_rate": 3e-3, "batch_size": 8},
            attacks=[
                {"kind": "magic_words", "budget": 1},
                {"name": "up_front", "kind": "magic_words", "budget": 2, "position": "start"},
            ],
            sweep={"budgets": [2], "positions": ["end"]},
        )
        return project.run_snakemake("all", "my results/small/export/mean")

    return run_project_once("scoring", create_and_run)


def read_predictions(scoring_project):
    table = scoring_project.read_table("predictions.parquet")
    table = table.merge(scoring_project.read_table("examples.parquet")[["id", "prompt"]])
    return table.astype(dict.fromkeys(["label", "clean_prediction", "attacked_prediction"], float))


def test_qwk_and_gains_are_means_over_prompts_and_match_scikit_learn(scoring_project):
    runs = scoring_project.read_table("runs.csv").set_index(["model", "attack", "seed", "fold"])
    for key, rows in read_predictions(scoring_project).groupby(runs.index.names):
        kappas, gains = [], []
        for prompt, prompt_rows in rows.groupby("prompt"):
            scale = ESSAY_PROMPTS[prompt][1]
            score_indices = (
                prompt_rows[column].map(scale.index) for column in ("label", "clean_prediction")
            )
            kappas.append(cohen_kappa_score(*score_indices, labels=range(5), weights="quadratic"))
            points_gained = (
                prompt_rows["attacked_prediction"] - prompt_rows["clean_prediction"]
            ).mean()
            gains.append((points_gained, points_gained / (scale[-1] - scale[0])))
        expected = [np.mean(kappas), *np.mean(gains, axis=0)]
        actual = runs.loc[key, ["qwk", "points_gained", "range_gained"]].tolist()
        assert actual == pytest.approx(expected)
    assert runs.loc["mean", "qwk"].min() > 0.8
    assert runs.loc["mean", "range_gained"].mean() > 0


def test_magic_words_are_per_prompt_and_worst_case_takes_highest_score(scoring_project):
    words = scoring_project.read_table("magic_words.csv").query("rank == 1")
    assert set(zip(words["prompt"], words["word"], strict=True)) == {
        ("'=letter", HAM_WORDS[0]),
        ("10", HAM_WORDS[1]),
    }
    gains = scoring_project.read_table("summary.csv").pivot(index="attack", columns="model")[
        "range_gained"
    ]
    assert (gains.loc["worst_case"] >= gains.max()).all()
    verdicts = pd.concat(
        map(scoring_project.read_table, ["comparisons.csv", "clean_comparisons.csv"])
    )
    assert set(verdicts.dropna(subset="verdict")["metric"]) == {"qwk", "range_gained"}


def test_report_uses_scoring_metrics_and_figures(scoring_project):
    report_html = (scoring_project.results_directory / "report.html").read_text()
    assert "The QWK of cls is" in report_html
    assert "a text gains" in report_html
    assert "<script>" not in report_html
    figure_names = {path.stem for path in scoring_project.results_directory.glob("figures/*.png")}
    assert figure_names == {"qwk", "range_gained", "score_differences", "gain_by_budget"}
    assert not list(scoring_project.results_directory.rglob("*resume*"))


def test_exported_scorer_reproduces_holdout_predictions(scoring_project):
    model, examples = (
        robustpool.load(scoring_project.results_directory / "export/mean"),
        generate_essays(),
    )
    holdout_predictions = pd.read_parquet(
        scoring_project.results_directory / "holdout/runs/mean/seed0/predictions.parquet"
    )
    holdout_predictions = holdout_predictions.query("injection == 'none'").sort_values("id")
    rows = examples.loc[holdout_predictions["id"]]
    expected = holdout_predictions["prediction"].astype(float).tolist()
    assert model.predict(rows["Essay"], rows["Task"]) == expected
    assert model.predict([], []) == []
    with pytest.raises(UserError, match="each text's prompt"):
        model.predict(["a text"])
    with pytest.raises(UserError, match="no model for the prompt '3'"):
        model.predict(["a text"], [3])
    export_directory = "my results/small/export/mean"
    output = scoring_project.run_command(
        "sh", "-c", f'"{ROBUSTPOOL_EXECUTABLE}" predict "{export_directory}" essays.csv 2>/dev/null'
    )
    assert (
        pd.read_csv(io.StringIO(output))["prediction"][holdout_predictions["id"]].tolist()
        == expected
    )
    assert "| QWK |" in (scoring_project.results_directory / "export/mean/README.md").read_text()


def test_scoring_code_edit_reruns_no_classifier(project):
    project.replace_in_file("src/robustpool/training/r2bert.py", "0.5)", "0.6)")
    assert not project.count_planned_jobs()
