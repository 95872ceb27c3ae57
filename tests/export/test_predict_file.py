"""Predictions for the texts in a file, as `robustpool predict` makes them."""

import shutil
import subprocess

import pytest

from helpers.exports import FORMAT_1_EXPORT, predict_rows
from helpers.project import ROBUSTPOOL_EXECUTABLE
from robustpool.errors import UserError


def test_predict_reads_tables_lines_and_mail(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id;Text\n=cmd();free cash prize\n\n2;lunch meeting\n", "utf-16"
    )
    rows = predict_rows(tmp_path / "a.csv", keep=["id"])
    assert [(row["line"], row["id"], row["prediction"]) for row in rows] == [
        ("2", "'=cmd()", "spam"),
        ("4", "2", "ham"),
    ]
    (tmp_path / "a.txt").write_text("free cash prize\nlunch meeting\n")
    (tmp_path / "a.eml").write_text("Subject: free\nTo: lunch@example.org\n\ncash prize")
    for equivalent_row in (predict_rows(tmp_path / "a.txt")[0], *predict_rows(tmp_path / "a.eml")):
        assert float(equivalent_row["probability_spam"]) == pytest.approx(
            float(rows[0]["probability_spam"]), abs=1e-4
        )
    with pytest.raises(UserError, match="no column 'body'"):
        predict_rows(tmp_path / "a.csv", text=["body"])


def test_command_streams_rows_and_exits_quietly_on_broken_pipe(tmp_path):
    (tmp_path / "a.txt").write_text("free cash prize\n" * 200_000)
    command = [ROBUSTPOOL_EXECUTABLE, "predict", FORMAT_1_EXPORT, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert (
            process.stdout.readline() == b"file,line,prediction,probability_ham,probability_spam\n"
        )
        assert b",1,spam," in process.stdout.readline()
        process.stdout.close()
        stderr = process.stderr.read().decode()
    assert "messages" in stderr
    assert "Traceback" not in stderr
    assert "leaked" not in stderr
    assert "200000" not in stderr


def test_text_files_are_read_by_line_or_as_one_text(tmp_path):
    (tmp_path / "a.txt").write_text("Subject: free\n\nlunch\n")
    assert len(predict_rows(tmp_path / "a.txt")) == len(predict_rows(tmp_path, lines=True)) == 3
    assert (
        len(predict_rows(tmp_path / "*.txt"))
        == len(predict_rows(tmp_path / "a.txt", lines=False))
        == 1
    )


def test_training_column_indices_are_not_applied_to_new_file(tmp_path):
    manifest_path = shutil.copytree(FORMAT_1_EXPORT, tmp_path / "copy") / "robustpool.json"
    manifest_path.write_text(manifest_path.read_text().replace('"text": []', '"text": [1]'))
    (tmp_path / "a.csv").write_text("text,id\nfree cash prize,lunch\n")
    assert [
        row["prediction"] for row in predict_rows(tmp_path / "a.csv", manifest_path.parent)
    ] == ["spam"]
