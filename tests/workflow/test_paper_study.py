"""The papers' configs in the real workflow."""

import re

import pandas as pd
import pytest

from helpers.project import STUDY_CONFIG, count_jobs


def test_workflow_writes_claims_page_and_tables(project):
    project.results_directory.rename(project.results_directory.with_name("enron_paper_protocol"))
    project.update_config(paper="topk", studies=[STUDY_CONFIG | {"name": "enron_paper_protocol"}])
    output = project.run_snakemake()
    assert count_jobs(output) == {"html_report": 1, "paper": 1}
    assert "Claims: my results/papers/topk/claims.html" in output
    paper_directory = project.root / "my results/papers/topk"
    clean_summary = pd.read_csv(
        paper_directory.parent.parent / "enron_paper_protocol/tables/clean_summary.csv"
    )
    expected_row = f"| Enron | CLS (Baseline) | {100 * clean_summary['clean_accuracy'][0]:.2f} |"
    assert expected_row in (paper_directory / "tables/table2.md").read_text()
    assert "Hybrid (K=3) &" in (paper_directory / "tables/table2_default_protocol.tex").read_text()
    assert "data is sms_spam, not enron_spam" in (paper_directory / "claims.html").read_text()
    assert not project.count_planned_jobs()


def test_missing_gated_corpora_are_reported_before_any_job(project):
    output = project.run_snakemake("--configfile", "config/paper/topk.yaml", expect_success=False)
    assert "kaggle.com/c/asap-aes" in output
    assert f"into {project.root}/my data/implicit_hate." in output
    assert not count_jobs(output)


@pytest.mark.parametrize(("name", "run_count"), [("topk", 1650), ("smaat", 327)])
def test_paper_configs_plan_expected_runs_on_real_corpora(
    project, corpora_directory, name, run_count
):
    options = (
        "--configfile",
        f"config/paper/{name}.yaml",
        "--config",
        f"data_dir={corpora_directory}",
    )
    output = project.run_snakemake("--dry-run", "--quiet", "rules", *options)
    assert re.search(rf"^train +{run_count}$", output, re.MULTILINE)
    assert "download " not in output
