"""Matching configured class names and classifier outputs to the labels of the data."""

import pytest

from robustpool.data.labels import resolve_class_name, resolve_output_classes
from robustpool.errors import UserError

DEFAULT_NAMES = ["LABEL_0", "LABEL_1"]


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [("SPAM", ["ham", "Spam"], "Spam"), ("1.0", ["0", "1"], "1"), ("true", ["no", "yes"], "yes")],
)
def test_class_name_matches_across_case_number_and_boolean_spelling(name, classes, expected):
    assert resolve_class_name(name, classes) == expected


@pytest.mark.parametrize(
    ("output_names", "configured_classes", "corpus_classes", "labels", "expected_indices"),
    [
        (
            ["POSITIVE", "Negative"],
            None,
            ["negative", "positive"],
            ["negative", "positive"],
            [1, 0],
        ),
        (
            DEFAULT_NAMES,
            None,
            ["not_duplicate", "duplicate"],
            ["duplicate", "not_duplicate"],
            [1, 0],
        ),
        (DEFAULT_NAMES, None, None, ["0", "1"], [0, 1]),
        (DEFAULT_NAMES, ["true", "false"], None, ["no", "yes"], [1, 0]),
        (["ham", "spam"], ["spam", "ham"], None, ["ham", "spam"], [1, 0]),
    ],
)
def test_outputs_are_matched_to_classes(
    output_names, configured_classes, corpus_classes, labels, expected_indices
):
    classes = resolve_output_classes(output_names, configured_classes, corpus_classes, labels)
    assert classes == [labels[index] for index in expected_indices]


@pytest.mark.parametrize(
    ("output_names", "configured_classes", "corpus_classes", "message"),
    [
        (DEFAULT_NAMES, None, None, "under `classes`, name the class of each"),
        (["junk", "fine"], None, ["ham", "spam"], "the outputs are 'junk', 'fine'"),
        (DEFAULT_NAMES, ["ham", "ham"], None, "`classes` is 'ham', 'ham'"),
        (["LABEL_0", "LABEL_1", "LABEL_2"], None, ["ham", "spam"], "classifier's 3 outputs"),
        (["a", "b", "c"], ["ham", "spam"], None, "classifier's 3 outputs"),
    ],
)
def test_ambiguous_class_order_is_rejected(
    output_names, configured_classes, corpus_classes, message
):
    with pytest.raises(UserError, match=message):
        resolve_output_classes(output_names, configured_classes, corpus_classes, ["ham", "spam"])
