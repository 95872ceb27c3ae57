"""Exported models on texts longer than `max_length`: windows, truncation and limits."""

import pytest
from tokenizers import Tokenizer

import robustpool
from helpers.exports import FORMAT_1_EXPORT, STORED_DIRECTORY, predict_rows
from helpers.models import DEVICES
from helpers.windows import (
    LONG_TEXTS,
    SPAM_TEXT,
    build_overflow_windows,
)
from robustpool.errors import UserError
from robustpool.text.whole_text import MAX_CHARACTERS


@pytest.mark.parametrize("device", DEVICES)
def test_export_returns_maximum_probability_over_windows(device):
    model = robustpool.load(FORMAT_1_EXPORT, device)
    truncating_model = robustpool.load(FORMAT_1_EXPORT, long_text="truncate")
    tokenizer = Tokenizer.from_file(str(FORMAT_1_EXPORT / "tokenizer.json"))
    max_length = model.manifest.preprocessing.max_length
    for text, probabilities in zip(LONG_TEXTS, model.predict_proba(LONG_TEXTS), strict=True):
        window_texts = tokenizer.decode_batch(
            build_overflow_windows(FORMAT_1_EXPORT, text, max_length)
        )
        assert probabilities[1] == pytest.approx(
            truncating_model.predict_proba(window_texts)[:, 1].max(), abs=1e-5
        )


def test_padding_evades_truncation_but_not_windows():
    padded_texts = ["lunch " * count + " ".join([SPAM_TEXT] * 3) for count in (44, 126, 5000)]
    assert (
        robustpool.load(FORMAT_1_EXPORT, long_text="truncate").predict(padded_texts) == ["ham"] * 3
    )
    assert robustpool.load(FORMAT_1_EXPORT).predict(padded_texts) == ["spam"] * 3


def test_truncating_export_reports_truncated_rows(tmp_path, capsys):
    texts = ["free cash", "lunch " * 200]
    (tmp_path / "new.txt").write_text("\n".join(texts))
    assert robustpool.load(FORMAT_1_EXPORT).is_truncated(texts) == [False, False]
    assert "truncated" not in predict_rows(tmp_path / "new.txt")[0]
    rows = predict_rows(tmp_path / "new.txt", long_text="truncate")
    assert [row["truncated"] for row in rows] == ["false", "true"]
    assert "Truncated 1:" in capsys.readouterr().err
    scorer = robustpool.load(STORED_DIRECTORY / "export-2-scorer")
    assert scorer.is_truncated(texts) == [False, True]


def test_text_over_character_limit_fails_only_its_row(tmp_path):
    (tmp_path / "new.txt").write_text(f"{'a ' * MAX_CHARACTERS}\n{SPAM_TEXT}\n")
    with pytest.raises(UserError, match=r"have no prediction: 1, the first at .*line 1"):
        predict_rows(tmp_path / "new.txt")
    with pytest.raises(UserError, match="over this model's limit"):
        robustpool.load(FORMAT_1_EXPORT).predict(["a " * MAX_CHARACTERS])


@pytest.mark.parametrize(
    ("export_name", "long_text", "message"),
    [
        ("export-1", "head", "must be windows or truncate"),
        ("export-2-scorer", "windows", "needs a model with a positive class"),
        ("export-2-monotone", "truncate", "remove long_text"),
    ],
)
def test_unsupported_long_text_is_rejected_at_load(export_name, long_text, message):
    with pytest.raises(UserError, match=message):
        robustpool.load(STORED_DIRECTORY / export_name, long_text=long_text)
