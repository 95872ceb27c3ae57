"""The tables, figures, report and records that the real workflow writes for a small study."""

import re
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from statsmodels.stats.contingency_tables import mcnemar

from helpers.project import count_jobs, generate_study_rows
from helpers.synthetic_data import HAM_WORDS
from robustpool.report.captions import CAPTIONS

EXPECTED_FIGURES = set(CAPTIONS) - {
    "embedding_success",
    "trained_layer",
    "projection_error",
    "cost",
}
EXPECTED_FIGURES -= {"confusion", "qwk", "range_gained", "score_differences", "gain_by_budget"}
METRIC_COLUMNS = (
    "clean_accuracy clean_macro_f1 attacked_accuracy attacked_macro_f1 attack_success_rate"
)
EXPECTED_COLUMNS = {
    "examples.parquet": "id text label group",
    "folds.parquet": "id seed fold role",
    "runs.csv": f"model attack seed fold {METRIC_COLUMNS} false_positive_rate n",
    "summary.csv": "model attack n "
    + " ".join(f"{name} {name}_low {name}_high" for name in METRIC_COLUMNS.split()),
    "comparisons.csv": "model baseline attack metric difference low high p_value p_holm mcnemar_p "
    "detectable_difference verdict",
    "predictions.parquet": "model attack seed fold id label clean_prediction attacked_prediction",
    "magic_words.csv": "attack seed fold rank word",
    "cosine_shift.csv": "model attack subset mean_shift",
    "dimension_entry.csv": "model attack subset entry_fraction mean_margin",
    "intrinsic_dimension.csv": "model seed fold layer dimension",
}


def test_output_reports_training_run_count_and_report_path(completed_project):
    assert "4 of 4 training runs to do" in completed_project.output
    assert "Report: my results/small/report.html" in completed_project.output.splitlines()[-3:]
    assert count_jobs(completed_project.output)["train"] == 4


@pytest.mark.parametrize("file_name", EXPECTED_COLUMNS)
def test_tables_have_documented_columns(completed_project, file_name):
    table = completed_project.read_table(file_name)
    assert len(table)
    assert set(EXPECTED_COLUMNS[file_name].split()) <= set(table.columns)


def test_every_message_is_kept_and_tested_once(completed_project):
    assert completed_project.read_table("examples.parquet")["text"].tolist() == [
        text for text, _ in generate_study_rows()
    ]
    test_rows = completed_project.read_table("folds.parquet").query("role == 'test'")[
        ["fold", "id"]
    ]
    for _, rows in completed_project.read_table("predictions.parquet").groupby(["model", "attack"]):
        assert sorted(rows[["fold", "id"]].to_numpy().tolist()) == sorted(
            test_rows.to_numpy().tolist()
        )


def test_models_learn_and_attack_succeeds(completed_project):
    summary = completed_project.read_table("summary.csv").query("attack == 'magic_words'")
    assert summary["clean_accuracy"].min() > 0.9
    assert summary["attack_success_rate"].max() > 0.1
    assert set(
        completed_project.read_table("magic_words.csv").query("attack == 'magic_words'")["word"]
    ) <= {
        *HAM_WORDS,
        "na",
    }


def test_run_metrics_match_scikit_learn(completed_project):
    runs = completed_project.read_table("runs.csv").set_index(["model", "attack", "seed", "fold"])
    assert len(runs) == 8
    for key, rows in completed_project.read_table("predictions.parquet").groupby(runs.index.names):
        run, is_spam = runs.loc[key], rows["label"] == "spam"
        for condition in ("clean", "attacked"):
            labels_and_predictions = rows["label"], rows[f"{condition}_prediction"]
            assert run[f"{condition}_accuracy"] == pytest.approx(
                accuracy_score(*labels_and_predictions)
            )
            assert run[f"{condition}_macro_f1"] == pytest.approx(
                f1_score(*labels_and_predictions, average="macro")
            )
        detected_spam, ham_rows = (
            rows[is_spam & (rows["clean_prediction"] == "spam")],
            rows[~is_spam],
        )
        is_evaded = detected_spam["attacked_prediction"] == "ham"
        assert run["attack_success_rate"] == pytest.approx(is_evaded.mean())
        assert run["false_positive_rate"] == pytest.approx(
            (ham_rows["clean_prediction"] == "spam").mean()
        )
        assert ham_rows["attacked_prediction"].equals(ham_rows["clean_prediction"])


def test_summary_and_comparisons_match_predictions(completed_project):
    rows = completed_project.read_table("predictions.parquet").eval(
        "correct = label == attacked_prediction"
    )
    worst_case_rows = rows.groupby(["model", "fold", "id"], as_index=False)["correct"].all()
    rows = pd.concat([rows, worst_case_rows.assign(attack="worst_case")]).sort_values("id")
    attacked_accuracy = completed_project.read_table("summary.csv").set_index(["model", "attack"])[
        "attacked_accuracy"
    ]
    expected = (
        rows.groupby(["model", "attack", "fold"])["correct"].mean().groupby(level=[0, 1]).mean()
    )
    np.testing.assert_allclose(attacked_accuracy.sort_index(), expected)

    verdicts = completed_project.read_table("comparisons.csv").dropna(subset="verdict")
    assert verdicts["metric"].tolist() == ["attacked_accuracy"] * 3
    for row in verdicts.itertuples():
        model_correct, baseline_correct = (
            rows.loc[(rows["model"] == name) & (rows["attack"] == row.attack), "correct"].to_numpy()
            for name in (row.model, "cls")
        )
        contingency_table = [
            [
                (row_mask & column_mask).sum()
                for column_mask in (baseline_correct, ~baseline_correct)
            ]
            for row_mask in (model_correct, ~model_correct)
        ]
        assert row.mcnemar_p == pytest.approx(mcnemar(contingency_table).pvalue)
        expected_difference = (
            attacked_accuracy[row.model, row.attack] - attacked_accuracy["cls", row.attack]
        )
        assert row.difference == pytest.approx(expected_difference, abs=1e-12)


def test_cosine_shift_subsets_have_expected_sizes(completed_project):
    rows = completed_project.read_table("predictions.parquet").query(
        "label == 'spam' and attack == 'magic_words'"
    )
    is_evaded = rows.pivot(index="id", columns="model", values="attacked_prediction") == "ham"
    shifts = completed_project.read_table("cosine_shift.csv").query(
        "attack == 'magic_words' and model != 'cls'"
    )
    assert dict(zip(shifts["subset"], shifts["n"], strict=True)) == {
        "all": len(is_evaded),
        "baseline_failed": is_evaded["cls"].sum(),
        "baseline_failed_model_held": (is_evaded["cls"] & ~is_evaded["cls+top3"]).sum(),
    }


def test_audit_counts_duplicates_and_finds_no_leakage(completed_project):
    audit = completed_project.read_table("audit.csv").set_index(["measure", "of"])["count"]
    assert audit["surplus_copies", "all"] == 18
    assert audit["empty", "all"] == 1
    assert audit["test_copy_in_training", "all"] == 0
    assert audit["all_words_seen", "magic_words"] == audit["class_size", "spam"] == 81


def test_report_is_self_contained_and_escapes_messages(completed_project):
    tags, text_nodes = [], []

    class ReportParser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            text_nodes.append(data)

    ReportParser().feed((completed_project.results_directory / "report.html").read_text())
    tag_names = {tag for tag, _ in tags}
    assert "mark" in tag_names
    assert not tag_names & {"script", "link", "iframe", "a"}
    image_sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(image_sources) == len(EXPECTED_FIGURES)
    assert all(source.startswith("data:image/png") for source in image_sources)
    assert "<script>alert(1)</script>" in "".join(text_nodes).lower()
    assert not re.search(r"\bnan\b", "".join(text_nodes))


def test_figures_are_written_as_png_and_pdf_and_tables_as_latex(completed_project):
    file_names = {path.name for path in completed_project.results_directory.glob("figures/[!.]*")}
    assert file_names == {
        f"{name}.{extension}" for name in EXPECTED_FIGURES for extension in ("png", "pdf")
    }
    latex = (completed_project.results_directory / "tables/latex/attacked.tex").read_text()
    assert r"magic\_words & cls+top3 &" in latex


def test_records_contain_settings_provenance_and_versions(completed_project):
    record = completed_project.read_record("train/cls+top3/seed0/fold1")
    assert record["settings"]["train"]["weight_decay"] == 0.01
    assert (record["seed"], record["fold"], record["threads"]) == (0, 1, 1)
    assert record["micro_batch_tokens"] > 0
    for job_name in ("train/cls/seed0/fold0", "evaluate/cls/seed0", "statistics", "html_report"):
        record = completed_project.read_record(job_name)
        assert (record["format_version"], record["device"]) == (1, "cpu")
        assert record["study_settings"]["max_length"] == 24
        assert len(record["provenance"]["data_sha256"]["spam.csv"]) == 64
        assert record["provenance"]["encoder_revision"].startswith("sha256:")
        assert {"torch", "transformers", "robustpool"} <= set(record["versions"])


def test_snakemake_report_contains_captions(project):
    project.run_snakemake("--report", "snakemake.html")
    assert "Each dot is one training run" in (project.root / "snakemake.html").read_text()


def test_script_run_directly_reproduces_weights(project):
    weights_path = project.results_directory / "runs/cls/seed0/fold0.safetensors"
    expected = weights_path.read_bytes()
    weights_path.unlink()
    wildcards = ["study=small", "model=cls", "seed=0", "fold=0"]
    project.run_command(sys.executable, "workflow/scripts/run_train.py", *wildcards)
    assert weights_path.read_bytes() == expected
    assert not project.count_planned_jobs()


def test_misspelled_setting_fails_with_one_line_error(project):
    project.update_study(train={"epocs": 3})
    output = project.run_snakemake(expect_success=False)
    assert output.splitlines()[-1] == (
        "Invalid config: studies[0].train: unknown setting 'epocs' (did you mean 'epochs'?)"
    )
    assert "Traceback" not in output


def test_single_run_without_attacks_has_no_verdict_and_can_delete_weights(project):
    project.update_config(keep_weights=False)
    project.update_study(folds=1, attacks=[], models=["cls", "mean"], protocol="paper")
    project.run_snakemake()
    assert set(project.read_table("runs.csv")["attack"]) == {"none"}
    assert project.read_table("comparisons.csv")["verdict"].dropna().tolist() == ["no verdict"]
    assert (
        "One run per model gives no verdict"
        in (project.results_directory / "report.html").read_text()
    )
    assert not any(project.results_directory.glob("runs/mean/*/*.safetensors"))
    assert not project.count_planned_jobs()

    project.update_study(models=["cls", "mean", "max"])
    assert project.count_planned_jobs()["train"] == 1


def test_reference_row_matches_scikit_learn_pipeline(completed_project):
    rows = completed_project.read_table("examples.parquet").merge(
        completed_project.read_table("folds.parquet"), on="id"
    )
    words, accuracies = (
        completed_project.read_table("magic_words.csv").query("attack == 'magic_words'"),
        [],
    )
    for fold, fold_rows in rows.groupby("fold"):
        train_rows, test_rows = (fold_rows[fold_rows["role"] == role] for role in ("train", "test"))
        pipeline = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(
            train_rows["text"], train_rows["label"]
        )
        suffix = " " + " ".join(words.loc[words["fold"] == fold, "word"].fillna("na"))
        attacked_texts = test_rows["text"].mask(
            test_rows["label"] == "spam", test_rows["text"] + suffix
        )
        accuracies.append(
            [
                pipeline.score(texts, test_rows["label"])
                for texts in (test_rows["text"], attacked_texts)
            ]
        )
    reference = completed_project.read_table("reference.csv").set_index("attack").loc["magic_words"]
    assert reference[["clean_accuracy", "attacked_accuracy"]].tolist() == pytest.approx(
        pd.DataFrame(accuracies).mean().tolist()
    )
    assert (
        "TF-IDF + LinearSVC (reference)"
        in (completed_project.results_directory / "report.html").read_text()
    )


def test_confusion_matrices_match_scikit_learn(completed_project):
    rows = completed_project.read_table("predictions.parquet").query(
        "model == 'cls' and attack == 'up_front'"
    )
    counts = completed_project.read_table("confusion.csv").query("model == 'cls'")
    for attack, column in (("none", "clean_prediction"), ("up_front", "attacked_prediction")):
        matrix = counts[counts["attack"] == attack].pivot(index="label", columns="prediction")[
            "count"
        ]
        assert (matrix.fillna(0).to_numpy() == confusion_matrix(rows["label"], rows[column])).all()
