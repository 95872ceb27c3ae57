"""Scores as labels: parsing, scales, folds and quadratic weighted kappa (QWK)."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from robustpool.data.folds import make_folds
from robustpool.data.input_files import find_files
from robustpool.data.scores import (
    ScoreScale,
    compute_quadratic_weighted_kappa,
    parse_score,
    parse_scores,
)
from robustpool.data.user_data import read_user_data
from robustpool.errors import UserError
from robustpool.settings.user_data import UserData


def test_score_notations_are_normalized():
    raw_scores = [" 3 ", "3.0", "3,50", "+3.5", "−1", "-0", ".5", "0,125", "100"]
    assert list(map(parse_score, raw_scores)) == [
        "3",
        "3",
        "3.5",
        "3.5",
        "-1",
        "0",
        "0.5",
        "0.125",
        "100",
    ]
    assert not any(map(parse_score, ["", "n/a", "nan", "inf", "3/5", "1e9"]))
    assert parse_scores(pd.Series(["3,333", "4"])).tolist() == ["3.333", "4"]
    assert parse_scores(pd.Series(["1,250", "800"])).isna().tolist() == [True, False]


def test_score_columns_are_selected_by_name_or_index(tmp_path):
    def read_labels_and_prompts(content, **columns):
        (tmp_path / "a.csv").write_text(content)
        data = UserData(path=str(tmp_path / "a.csv"), **columns)
        rows = read_user_data(find_files(data.patterns), data).query("kept")
        return rows[["label", "prompt"]].to_numpy().tolist()

    csv_text = "Essay;Grade;Task\none;3,5;A\n\ntwo;;a\nthree;4.0; a\nfour;1;a\n"
    expected = [["3.5", "a"], ["4", "a"], ["1", "a"]]
    assert read_labels_and_prompts(csv_text, text="essay", score="grade", prompt="task") == expected
    assert read_labels_and_prompts(csv_text, text=0, score=1, prompt=2) == expected
    assert read_labels_and_prompts("one,7\ntwo,1\n", text=0, score=1) == [
        ["7", "all"],
        ["1", "all"],
    ]
    with pytest.raises(UserError, match=re.escape("line 3: the score is 'B+'")):
        read_labels_and_prompts("text,grade\none,1\ntwo,B+\n", score="grade")


def test_scale_rounds_predictions_to_its_step():
    scale = ScoreScale.from_training_rows(pd.DataFrame({"label": ["4", "5.5", "9", "6.5"]}))
    assert scale == ScoreScale(4, 9, 0.5)
    assert scale.denormalise_scores([0, 0.31, 0.36, 1]).tolist() == [4, 5.5, 6, 9]
    assert scale.normalise_scores([4, 6.5]).tolist() == [0, 0.5]
    scale_in_thirds = ScoreScale.from_training_rows(
        pd.DataFrame({"label": ["1", "1.333333", "2.666667", "4"]})
    )
    assert scale_in_thirds.denormalise_scores([0.1, 0.55]).tolist() == [1.333333, 2.666667]
    with pytest.raises(UserError, match="prompt 'b' have the score 2"):
        ScoreScale.from_training_rows(pd.DataFrame({"label": ["2", "2"], "prompt": "b"}))


@pytest.mark.parametrize("seed", range(20))
def test_qwk_matches_scikit_learn_when_some_scores_are_absent(seed):
    rng = np.random.default_rng(seed)
    gold_scores = rng.integers(10, 61, 25)
    predicted_scores = (gold_scores + rng.integers(-15, 9, 25)).clip(10, 60)
    expected = cohen_kappa_score(
        gold_scores, predicted_scores, labels=range(10, 61), weights="quadratic"
    )
    assert compute_quadratic_weighted_kappa(gold_scores, predicted_scores) == pytest.approx(
        expected
    )


def test_qwk_is_nan_for_constant_gold_scores():
    assert all(
        math.isnan(compute_quadratic_weighted_kappa([2, 2], predicted_scores))
        for predicted_scores in ([2, 2], [2, 3])
    )


def test_fold_with_constant_training_scores_is_rejected():
    rows = pd.DataFrame({"id": range(50), "label": ["1"] + ["2"] * 49, "prompt": "b"})
    options = {"seed": 0, "folds": 5, "validation_fraction": 0.25, "group_duplicates": True}
    with pytest.raises(UserError, match="all training texts of prompt 'b'"):
        make_folds(rows.assign(group=rows["id"]), **options)
