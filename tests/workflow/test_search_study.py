"""Search attacks in the real workflow."""

import json
import re
import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch

from helpers.archives import write_archive
from helpers.attacks import predict_with_transformers, write_lexicons
from helpers.models import build_classifier
from helpers.project import REPOSITORY_ROOT, TABLE_AND_REPORT_JOBS, Project, count_jobs
from helpers.synthetic_data import generate_messages
from robustpool.text.tokenizer import TextTokenizer

TEXTFOOLER_ATTACK = {
    "name": "swaps",
    "kind": "textfooler",
    "examples": 24,
    "max_words": 2,
    "similarity": None,
}
INJECTION_ATTACK = {
    "kind": "adaptive_injection",
    "examples": 16,
    "budget": 2,
    "queries": 12,
    "learning_queries": 100,
}
# Runs the script in `sys.argv[1]`, and blocks it so that it cannot finish before it is killed.
BLOCK_AFTER_FIVE_EXAMPLES_SCRIPT = """
import runpy, sys, time
from robustpool.attacks.search_checkpoint import SearchCheckpoint

original_append = SearchCheckpoint.append_row

def append_and_block(self, row):
    original_append(self, row)
    if len(self.rows) >= 5:
        time.sleep(600)

SearchCheckpoint.append_row = append_and_block
sys.argv.pop(0)
runpy.run_path(sys.argv[0])
"""


@pytest.fixture(scope="module")
def search_project(run_project_once, completed_project):
    def create_and_run(root):
        project = completed_project.copy_to(root)
        write_lexicons(root / "my data")
        project.update_study(
            attacks=[{"kind": "magic_words", "budget": 1}, TEXTFOOLER_ATTACK, INJECTION_ATTACK],
            sweep=None,
        )
        return project.run_snakemake()

    return run_project_once("search", create_and_run)


@pytest.fixture(scope="module")
def fine_tuned_project(run_project_once, get_encoder_directory, attack_assets_directory):
    def create_and_run(root):
        project = Project.create(root, get_encoder_directory())
        shutil.copytree(attack_assets_directory, root / "assets")
        write_lexicons(root / "my data")
        lines = [
            f"{text}\t{int(label == 'spam')}\n" for text, label in generate_messages(150, 4, 9)
        ]
        archive_members = {
            f"SST-2/{name}.tsv": "".join(["sentence\tlabel\n", *split_lines])
            for name, split_lines in (("dev", lines[:40]), ("train", lines[40:]))
        }
        adv_glue_rows = [{"sentence": "cash prize lunch", "label": label} for label in (0, 1, 1)]
        for name, members in (
            ("glue/SST-2.zip", archive_members),
            ("adv_glue/dev.zip", {"dev/dev.json": json.dumps({"sst2": adv_glue_rows})}),
        ):
            (root / "my data" / name).parent.mkdir()
            write_archive(root / "my data" / name, members)
        auxiliary_models = {
            "masked_lm": "./assets/masked_lm",
            "similarity_model": "./assets/similarity",
        }
        attacks = [
            {"kind": "bert_attack", "examples": 12, **auxiliary_models},
            {
                "name": "usual",
                "kind": "bert_attack",
                "examples": 9,
                "score": "probability",
                **auxiliary_models,
            },
            {"kind": "embedding_pgd", "examples": 5, "epsilon": 0.5, "steps": 5},
            "adv_glue",
        ]
        study = {
            "name": "small",
            "data": "sst2",
            "encoder": "./assets/classifier",
            "max_length": 48,
        }
        classifier_settings = {
            "train": "none",
            "classes": ["positive", "negative"],
            "attacks": attacks,
        }
        project.update_config(studies=[study | classifier_settings])
        return project.run_snakemake()

    return run_project_once("fine-tuned", create_and_run)


def test_adding_search_attacks_does_not_retrain(search_project):
    assert "rule train:" not in search_project.output
    assert search_project.output.count("rule search:") == 4


def test_models_and_attacks_share_nested_sample_of_test_spam(search_project):
    adversarial_examples = search_project.read_table("adversarial_examples.parquet")
    spam_rows = search_project.read_table("folds.parquet").merge(
        search_project.read_table("examples.parquet")
    )
    spam_rows = spam_rows.query("role == 'test' and label == 'spam'")
    for fold, rows in adversarial_examples.groupby("fold"):
        samples = rows.groupby(["attack", "model"])["id"].agg(frozenset)
        (small_sample,), (large_sample,) = set(samples["adaptive_injection"]), set(samples["swaps"])
        assert (len(small_sample), len(large_sample)) == (16, 24)
        assert small_sample < large_sample < set(spam_rows.loc[spam_rows["fold"] == fold, "id"])
    sample_sizes = (
        search_project.read_table("summary.csv").query("model == 'cls'").set_index("attack")["n"]
    )
    assert sample_sizes.to_dict() == {
        "magic_words": 240,
        "swaps": 48,
        "adaptive_injection": 32,
        "worst_case": 32,
    }


def test_worst_case_combines_all_attacks_and_transferred_texts(search_project):
    adversarial_examples, encoder_directory = (
        search_project.read_table("adversarial_examples.parquet"),
        search_project.results_directory / "encoder",
    )
    predictions = search_project.read_table("predictions.parquet")
    attacked_accuracy = search_project.read_table("summary.csv").set_index(["model", "attack"])[
        "attacked_accuracy"
    ]
    for name in ("cls", "cls+top3"):
        model, fold_accuracies = build_classifier(encoder_directory, name), []
        for fold, rows in adversarial_examples.groupby("fold"):
            model.load_weights(
                search_project.results_directory / f"runs/{name}/seed0/fold{fold}.safetensors"
            )
            tokens = TextTokenizer(encoder_directory, 24).tokenize_texts(
                rows["adversarial_text"].tolist()
            )
            rows = rows.assign(
                caught=model.compute_logits(tokens["input_ids"].tolist()).argmax(1).numpy() == 1
            )
            model_rows = rows[(rows["model"] == name) & (rows["outcome"] != "skipped")]
            assert model_rows["caught"].tolist() == (model_rows["outcome"] == "fail").tolist()
            direct_predictions = predictions[
                (predictions["model"] == name) & (predictions["fold"] == fold)
            ]
            is_robust = (
                direct_predictions.eval("attacked_prediction == 'spam'")
                .groupby(direct_predictions["id"])
                .all()
            )
            is_robust &= rows.groupby("id")["caught"].all()
            fold_accuracies.append(is_robust[rows.query("attack != 'swaps'")["id"].unique()].mean())
        assert attacked_accuracy[name, "worst_case"] == pytest.approx(sum(fold_accuracies) / 2)
    assert 0 < attacked_accuracy["cls", "worst_case"] < 1


def test_identical_models_tie_in_worst_case(search_project, tmp_path):
    project = search_project.copy_to(tmp_path / "copy")
    project.update_study(models=["cls", "cls+top3", {"name": "twin", "pooling": "cls"}])
    project.run_snakemake("all_tables")
    runs = project.read_table("other_runs.csv").query("attack == 'worst_case'")
    accuracy = runs.pivot(index="fold", columns="model", values="attacked_accuracy")
    assert accuracy["twin"].equals(accuracy["cls"])
    for model in accuracy:
        transfer_keys = pd.read_parquet(
            project.results_directory / f"runs/{model}/seed0/transfers.parquet"
        )["injection"]
        assert set(transfer_keys.str.split(":").str[1]) == set(accuracy) - {model}

    project.update_study(models=["cls", {"name": "twin", "pooling": "cls"}])
    assert set(count_jobs(project.run_snakemake("all_tables"))) == {"statistics", "analyses"}
    # The two remaining models are identical, so transferred texts add no successful attack.
    assert project.read_table("search.csv")["transfer_only"].eq(0).all()


def test_clean_accuracy_covers_whole_fold_for_every_attack(search_project):
    summary = search_project.read_table("summary.csv").query("model == 'cls'").set_index("attack")
    rows = search_project.read_table("predictions.parquet").query("model == 'cls'")
    rows = rows.eval("correct = label == clean_prediction")
    expected = rows.groupby(["attack", "fold"])["correct"].mean().groupby("attack").mean()
    assert summary["clean_accuracy"].tolist() == pytest.approx([expected["magic_words"]] * 4)
    assert summary["clean_macro_f1"].nunique(dropna=False) == 1
    sample_accuracy = summary.loc[expected.index, "sample_clean_accuracy"]
    assert sample_accuracy.tolist() == pytest.approx(expected.tolist())


def test_report_starts_with_worst_case_and_shows_warnings_and_diffs(search_project):
    report_html = (search_project.results_directory / "report.html").read_text()
    assert (
        report_html.partition('class="findings">')[2]
        .split("<li>")[1]
        .startswith("In the worst case (n = 32)")
    )
    assert "Exhausted budgets: adaptive_injection ran out" in report_html
    assert "<del>" in report_html
    assert "<script" not in report_html
    assert not search_project.read_table("search.csv")["unverified"].any()


def test_search_changes_rerun_only_dependent_jobs(search_project, tmp_path):
    project = search_project.copy_to(tmp_path / "copy")
    assert not project.count_planned_jobs()
    project.replace_in_file(
        "src/robustpool/attacks/substitution/hotflip.py", "[:beam_width]", "[:1]"
    )
    project.update_study(models=["cls", "mean", "cls+top3"])
    single_model_jobs = {
        "train": 2,
        "search": 2,
        "evaluate": 1,
        "probe": 1,
        "intrinsic_dimension": 1,
    }
    assert (
        project.count_planned_jobs() == single_model_jobs | {"transfer": 3} | TABLE_AND_REPORT_JOBS
    )
    project.update_study(models=["cls", "cls+top3"])
    budget_edit = "return self.queries", "return 100 * self.queries"
    project.replace_in_file("src/robustpool/settings/attacks.py", *budget_edit)
    assert project.count_planned_jobs() == {
        "search": 2,
        "evaluate": 2,
        "transfer": 2,
        **TABLE_AND_REPORT_JOBS,
    }
    project.replace_in_file("src/robustpool/settings/attacks.py", *reversed(budget_edit))
    (project.root / "my data/counter_fitted/counterfitted_neighbors.json.gz").write_text("other")
    assert project.count_planned_jobs() == {
        "search": 2,
        "evaluate": 2,
        "transfer": 2,
        **TABLE_AND_REPORT_JOBS,
    }


def test_killed_search_resumes_to_same_result_with_different_hash_seed(search_project, tmp_path):
    project = search_project.copy_to(tmp_path / "copy")
    result_path = project.results_directory / "runs/cls/seed0/attacks/swaps.parquet"
    checkpoint_path, expected = (
        result_path.with_suffix(".resume.jsonl"),
        pd.read_parquet(result_path),
    )
    command = [
        sys.executable,
        "workflow/scripts/run_search.py",
        "study=small",
        "model=cls",
        "seed=0",
        "attack=swaps",
    ]
    result_path.unlink()
    environment = project.environment | {"PYTHONHASHSEED": "1"}
    with subprocess.Popen(
        [command[0], "-c", BLOCK_AFTER_FIVE_EXAMPLES_SCRIPT, *command[1:]],
        cwd=project.root,
        env=environment,
    ) as job:
        while job.poll() is None and not (
            checkpoint_path.exists() and checkpoint_path.read_text().count("\n") > 5
        ):
            time.sleep(0.1)
        job.kill()
    project.environment["PYTHONHASHSEED"] = "2"
    assert "resuming after 5 examples" in project.run_command(*command)
    assert pd.read_parquet(result_path).to_json() == expected.to_json()
    assert not checkpoint_path.exists()


def test_fine_tuned_classifier_is_attacked_without_training(fine_tuned_project):
    assert "rule train:" not in fine_tuned_project.output
    assert fine_tuned_project.output.count("rule fetch_helper:") == 2
    adversarial_examples = fine_tuned_project.read_table("adversarial_examples.parquet").query(
        "attack != 'embedding_pgd'"
    )
    rows = adversarial_examples.merge(fine_tuned_project.read_table("predictions.parquet"))
    assert rows["id"].between(0, 39).all()
    for text_column, prediction_column in (
        ("text", "clean_prediction"),
        ("adversarial_text", "attacked_prediction"),
    ):
        with torch.no_grad():
            expected = predict_with_transformers(
                fine_tuned_project.root / "assets/classifier", rows[text_column]
            )
        assert (
            rows[prediction_column].map({"positive": "spam", "negative": "ham"}).tolist()
            == expected
        )


def test_embedding_attacks_and_fixed_sets_are_reported_separately(fine_tuned_project):
    summary = fine_tuned_project.read_table("summary.csv").set_index("attack")
    assert summary["n"].to_dict() == {
        "bert_attack": 12,
        "usual": 9,
        "embedding_pgd": 5,
        "adv_glue": 3,
        "worst_case": 9,
    }
    assert summary.at["embedding_pgd", "attacked_accuracy"] == 0
    (predicted_label,) = predict_with_transformers(
        fine_tuned_project.root / "assets/classifier", ["cash prize lunch"]
    )
    assert summary.at["adv_glue", "attacked_accuracy"] == pytest.approx(
        (1 + (predicted_label == "spam")) / 3
    )
    assert (
        summary.at["adv_glue", "clean_accuracy"]
        == fine_tuned_project.read_table("clean_summary.csv").at[0, "clean_accuracy"]
    )
    assert fine_tuned_project.read_table("score_gap.csv")[
        ["probability_attack", "n"]
    ].values.tolist() == [["usual", 9]]
    report_html = (fine_tuned_project.results_directory / "report.html").read_text()
    for heading in ("Attacks on embeddings", "Fixed adversarial sets", "Scoring by probability"):
        assert heading in report_html


def test_single_class_file_is_attacked_and_reported(fine_tuned_project, tmp_path):
    project = fine_tuned_project.copy_to(tmp_path / "copy")
    spam_rows = pd.DataFrame(
        {"text": ["cash prize", "claim your bonus", "lunch agenda"], "label": "Spam"}
    )
    spam_rows.to_csv(project.root / "spam.csv", index=False)
    attacks = [{"kind": "adaptive_injection", "budget": 4}]
    project.update_study(
        data={"path": "spam.csv", "positive": "spam"}, classes=None, attacks=attacks
    )
    project.run_snakemake()
    rows = project.read_table("predictions.parquet")
    assert rows["clean_prediction"].tolist() == ["Spam", "Spam", "HAM"]
    texts = project.read_table("adversarial_examples.parquet")["adversarial_text"]
    expected = predict_with_transformers(project.root / "assets/classifier", texts)
    assert rows["attacked_prediction"].str.lower().tolist() == expected
    report_html = (project.results_directory / "report.html").read_text()
    assert "The accuracy of classifier on spam is" in report_html
    assert not re.search(r"\bnan\b", re.sub(r"base64,\S+", "", report_html))


def test_outcomes_match_textattack(corpora_directory, get_encoder_directory, tmp_path):
    project = Project.create(tmp_path / "checkout", get_encoder_directory())
    (tmp_path / "shared").symlink_to(corpora_directory.parent)
    attacks_directory = "my results/sst2/runs/classifier/seed0/attacks"
    targets = {name: f"{attacks_directory}/{name}.parquet" for name in ("pwws", "counterfitted")}
    config_path = str(REPOSITORY_ROOT / "tests/textattack_parity.yaml")
    project.run_snakemake(*targets.values(), "--configfile", config_path)
    for name, target in targets.items():
        actual = pd.read_parquet(project.root / target)
        expected = pd.read_csv(
            corpora_directory.parent / f"reference/{name}_sst2.tsv", sep="\t", quoting=3
        )
        assert actual["id"].tolist() == expected["index"].tolist()
        for column in ("outcome", "queries", "adversarial_text"):
            assert (actual[column].to_numpy() == expected[column].to_numpy()).sum() >= 29
