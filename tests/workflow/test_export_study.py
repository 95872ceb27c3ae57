"""The model that the workflow exports: its weights, threshold and model card."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import logit
from tokenizers import Tokenizer
from transformers import AutoModel, pipeline

import robustpool
from helpers.project import count_jobs
from robustpool.errors import UserError

EXPORT_TARGET = "my results/small/export/cls+top3"
PREDICT_WITHOUT_NETWORK_OR_PICKLE_SCRIPT = """
import sys, robustpool

def reject_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "pickle.find_class"):
        raise SystemExit(event)

import robustpool.export.inference
sys.addaudithook(reject_event)
print(*robustpool.load(sys.argv[1]).predict(["free cash prize", "lunch meeting agenda"]))
"""


@pytest.fixture(scope="module")
def exported_project(run_project_once, completed_project):
    return run_project_once(
        "exported", lambda root: completed_project.copy_to(root).run_snakemake(EXPORT_TARGET)
    )


@pytest.fixture(scope="module")
def exported_model(exported_project):
    return robustpool.load(exported_project.root / EXPORT_TARGET, "cpu")


def read_rows_with_role(project, role):
    folds = pd.read_parquet(project.results_directory / "holdout/data/seed0/folds.parquet")
    return project.read_table("examples.parquet").merge(folds[folds["role"] == role], on="id")


def test_export_trains_once_and_leaves_study_up_to_date(exported_project):
    assert count_jobs(exported_project.output)["train"] == 1
    assert f"Model: {EXPORT_TARGET}" in exported_project.output
    assert not exported_project.count_planned_jobs("all", EXPORT_TARGET)


def test_model_card_reports_metrics_of_exported_weights(exported_project, exported_model):
    test_rows = read_rows_with_role(exported_project, "test")
    model_card = (exported_project.root / EXPORT_TARGET / "README.md").read_text()
    train_rows = read_rows_with_role(exported_project, "train")
    assert not set(test_rows["group"]) & set(train_rows["group"])
    is_correct = test_rows["label"] == exported_model.predict(test_rows["text"])
    assert f"| Accuracy | {100 * is_correct.mean():.1f} (" in model_card

    words = pd.read_parquet(
        exported_project.results_directory / "holdout/data/seed0/magic_words.parquet"
    )
    prefix = " ".join(words.query("selection == 'pgd'")["word"])
    detected_spam = test_rows[is_correct & (test_rows["label"] == "spam")]
    is_evaded = np.array(exported_model.predict(prefix + " " + detected_spam["text"])) == "ham"
    summary_row = exported_project.read_table("summary.csv").query(
        "model == 'cls+top3' and attack == 'up_front'"
    )
    (table_row,) = [
        line for line in model_card.splitlines() if "Attack success, `up_front`" in line
    ]
    assert [cell.split()[0] for cell in table_row.split("|")[2:4]] == [
        f"{100 * is_evaded.mean():.1f}",
        f"{100 * summary_row['attack_success_rate'].item():.1f}",
    ]


def test_threshold_is_calibrated_on_validation_rows(exported_project, exported_model):
    ham_texts = read_rows_with_role(exported_project, "validation").query("label == 'ham'")["text"]
    assert exported_model.manifest.threshold.validation_negatives == len(ham_texts)
    assert set(exported_model.predict(ham_texts)) == {"ham"}


def test_transformers_reproduces_exported_probabilities(exported_project, exported_model):
    export_directory, text = exported_project.root / EXPORT_TARGET, "free lunch for you tomorrow"
    tokenizer = Tokenizer.from_file(str(export_directory / "tokenizer.json"))
    encoder = AutoModel.from_pretrained(export_directory)
    input_ids = torch.tensor([tokenizer.encode(text).ids])
    hidden_states = encoder(input_ids).last_hidden_state[0].detach()
    pooled = torch.cat([hidden_states[0], hidden_states[1:].topk(3, dim=0).values.mean(dim=0)])
    head = load_file(export_directory / "head.safetensors")
    expected = (head["weight"] @ pooled + head["bias"]).softmax(0)
    np.testing.assert_allclose(
        exported_model.predict_proba([f" {text}\r\n"])[0], expected, atol=1e-5
    )


def test_transformers_pipeline_rejects_export(exported_project):
    with pytest.raises((ValueError, RuntimeError), match="mismatch"):
        pipeline("text-classification", str(exported_project.root / EXPORT_TARGET))


@pytest.mark.parametrize("file_name", ["model.safetensors", "head.safetensors"])
def test_partly_zeroed_weights_are_rejected(exported_project, tmp_path, file_name):
    path = shutil.copytree(exported_project.root / EXPORT_TARGET, tmp_path / "copy") / file_name
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(UserError, match=f"{file_name} does not have its recorded SHA-256"):
        robustpool.load(path.parent)


def test_rerun_replaces_export_only_on_success_and_keeps_user_files(exported_project, tmp_path):
    project = exported_project.copy_to(tmp_path / "copy")
    export_directory = project.root / EXPORT_TARGET

    def read_files():
        return {
            path: path.read_bytes() for path in export_directory.rglob("[!.]*") if path.is_file()
        }

    (export_directory / "deploy").mkdir()
    user_files = [export_directory / "notes.txt", export_directory / "deploy/config.json"]
    for path in user_files:
        path.write_text("mine")
    assert not project.count_planned_jobs(EXPORT_TARGET)
    expected = read_files()

    script = "workflow/scripts/run_export.py"
    project.replace_in_file(
        script, "    write_card(", "    raise SystemExit('disk full')\n    write_card("
    )
    project.run_snakemake(EXPORT_TARGET, expect_success=False)
    assert read_files() == expected

    project.replace_in_file(script, "    raise SystemExit('disk full')\n", "")
    project.update_study(export={"false_positive_rate": 0.2})
    project.run_snakemake(EXPORT_TARGET)
    assert robustpool.load(export_directory).manifest.threshold.target_false_positive_rate == 0.2
    assert [path.read_text() for path in user_files] == ["mine", "mine"]


def test_threshold_is_calibrated_on_windows_in_float32(exported_project, tmp_path):
    project = exported_project.copy_to(tmp_path / "copy")
    project.update_study(export={"false_positive_rate": 0.3})
    project.run_snakemake(EXPORT_TARGET)
    model = robustpool.load(project.root / EXPORT_TARGET, "cpu")
    ham_texts = read_rows_with_role(project, "validation").query("label == 'ham'")["text"]
    log_odds = np.sort(logit(model.predict_proba(ham_texts)[:, 1]))[::-1]
    expected = log_odds[int(0.3 * (len(ham_texts) + 1)) - 1] + 1e-3
    assert model.manifest.threshold.log_odds == pytest.approx(expected, abs=1e-4)
    truncating_model = robustpool.load(project.root / EXPORT_TARGET, "cpu", long_text="truncate")
    assert not np.allclose(
        truncating_model.predict_proba(ham_texts), model.predict_proba(ham_texts)
    )
    record_path = project.results_directory / "holdout/records/calibrate/cls+top3/seed0.json"
    assert json.loads(record_path.read_text())["settings"]["precision"] == "float32"


def test_copied_export_loads_without_network_or_pickle(exported_project, tmp_path):
    shutil.copytree(exported_project.root / EXPORT_TARGET, tmp_path / "copy")
    output = exported_project.run_command(
        sys.executable, "-c", PREDICT_WITHOUT_NETWORK_OR_PICKLE_SCRIPT, tmp_path / "copy"
    )
    assert output.splitlines()[-1] == "spam ham"
