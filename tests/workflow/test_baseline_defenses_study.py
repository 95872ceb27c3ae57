"""ASCC, DNE, SAFER, TMD and RSMI in the real workflow, including their exports."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import robustpool
from helpers.attacks import write_lexicons
from helpers.defenses import FAST_DEFENSES, SAME_CLASS_SYNONYMS
from helpers.project import ROBUSTPOOL_EXECUTABLE
from robustpool.errors import UserError

DEFENSE_KINDS = list(FAST_DEFENSES)
RANDOMIZED_KINDS = DEFENSE_KINDS[1:]
PWWS_ATTACK = {"kind": "pwws", "examples": 8, "max_words": 1, "draws": 2}
TEXTS = ["cash prize winner claim bonus offer", "lunch agenda meeting report thanks project"]


@pytest.fixture(scope="module")
def defenses_project(run_project_once, completed_project):
    def create_and_run(root):
        project = completed_project.copy_to(root)
        write_lexicons(root / "my data")
        (root / "synonyms.json").write_text(json.dumps(SAME_CLASS_SYNONYMS))
        lexicons = {"ascc": "wordnet", "dne": "synonyms.json", "safer": "synonyms.json"}
        defenses = {kind: dict(settings) for kind, settings in FAST_DEFENSES.items()}
        for kind, lexicon in lexicons.items():
            defenses[kind]["synonyms"] = lexicon
        # The synthetic WordNet pairs words of opposite classes.
        defenses["ascc"] |= {"kl_weight": 0.1}
        defenses["safer"] |= {"samples": 30, "neighbours": 10}
        project.update_study(
            models=["cls", *({"name": kind, "defense": defenses[kind]} for kind in DEFENSE_KINDS)],
            attacks=[
                PWWS_ATTACK,
                PWWS_ATTACK | {"name": "usual", "score": "probability", "noise": "ignored"},
            ],
            folds=1,
            max_length=64,
            analysis={"projection_texts": 2, "dimension_texts": 20},
        )
        export_targets = [f"my results/small/export/{kind}" for kind in DEFENSE_KINDS]
        return project.run_snakemake("all", *export_targets)

    return run_project_once("baseline defenses", create_and_run)


def test_report_shows_noise_gap_shared_synonyms_and_certified_accuracy(defenses_project):
    assert defenses_project.read_table("noise_gap.csv")["model"].tolist() == RANDOMIZED_KINDS
    assert defenses_project.read_table("score_gap.csv")["model"].tolist() == ["cls", "ascc"]
    clean_summary = defenses_project.read_table("clean_summary.csv").set_index("model")
    assert clean_summary["certified_one_swap"].dropna().index.tolist() == ["safer"]
    safer_row = clean_summary.loc["safer"]
    assert (
        0.3
        < safer_row["certified_all_swaps"]
        <= safer_row["certified_one_swap"]
        <= safer_row["clean_accuracy"]
    )
    report_html = (defenses_project.results_directory / "report.html").read_text()
    assert "Shared synonyms: ascc trained with the lexicon behind pwws and usual." in report_html
    assert "No attack draws on the lexicon that dne and safer trained with." in report_html
    assert f"certified accuracy of safer is {safer_row['certified_one_swap']:.1%}" in report_html


def test_noise_ignoring_attack_keeps_its_outcome_but_worst_case_uses_fresh_draws(defenses_project):
    search_results = pd.read_parquet(
        defenses_project.results_directory / "runs/rsmi/seed0/attacks/usual.parquet"
    ).set_index("id")
    predictions = pd.read_parquet(
        defenses_project.results_directory / "runs/rsmi/seed0/predictions.parquet"
    )
    predictions = predictions.pivot(index="id", columns="injection", values="prediction").loc[
        search_results.index
    ]
    assert predictions["attack:usual"].equals(search_results["prediction"])
    worst_case_predictions = predictions.filter(regex="^(none|attack:pwws|rescored:|transfer:)")
    worst_case_row = defenses_project.read_table("summary.csv").query(
        "model == 'rsmi' and attack == 'worst_case'"
    )
    assert (
        worst_case_row["attacked_accuracy"].item()
        == (worst_case_predictions == "spam").all(axis=1).mean()
    )


def test_changed_lexicon_retrains_only_models_that_use_it(defenses_project, tmp_path):
    project = defenses_project.copy_to(tmp_path / "copy")
    (project.root / "synonyms.json").write_text(
        json.dumps(SAME_CLASS_SYNONYMS | {"cash": ["bonus"]})
    )
    assert project.count_planned_jobs()["train"] == 2


@pytest.mark.parametrize("kind", DEFENSE_KINDS)
def test_export_is_self_contained_and_seeded(defenses_project, tmp_path, kind):
    export_directory = shutil.copytree(
        defenses_project.results_directory / "export" / kind, tmp_path / kind
    )
    with torch.inference_mode():
        model = robustpool.load(export_directory)
        assert model.predict(TEXTS) == ["spam", "ham"]
    assert model.predict([]) == []
    reloaded_probabilities, reseeded_probabilities = (
        robustpool.load(export_directory, seed=seed).predict_proba(TEXTS[::-1])
        for seed in (None, 0)
    )
    np.testing.assert_allclose(model.predict_proba(TEXTS), reloaded_probabilities[::-1], rtol=1e-5)
    assert np.array_equal(reloaded_probabilities, reseeded_probabilities) == (kind == "ascc")
    model_card = (export_directory / "README.md").read_text()
    assert ("secret `seed`" in model_card) == (kind != "ascc")
    if kind != "ascc":
        assert len(model.manifest.seed) == 32
        assert model.manifest.seed not in model_card


def test_safer_certifies_in_python_and_on_command_line(defenses_project, tmp_path):
    export_directory = shutil.copytree(
        defenses_project.results_directory / "export/safer", tmp_path / "safer"
    )
    texts = [*TEXTS, "cash " * 99]
    model = robustpool.load(export_directory, seed=7)
    predictions = pd.DataFrame(model.predict(texts, certificates=True))
    assert predictions["certified_all_swaps"].tolist()[1:] == [True, False]
    (tmp_path / "new.txt").write_text("\n".join(texts))
    arguments = f"'{export_directory}' '{tmp_path}/new.txt' --seed 7"
    command = f"'{ROBUSTPOOL_EXECUTABLE}' predict {arguments} 2>/dev/null"
    command_predictions = pd.read_csv(
        io.StringIO(defenses_project.run_command("sh", "-c", command))
    )
    assert command_predictions.filter(like="certified").equals(predictions.filter(like="certified"))
    np.testing.assert_allclose(
        command_predictions["probability_spam"], model.predict_proba(texts)[:, 1], 1e-4
    )
    (export_directory / "further.safetensors").unlink()
    with pytest.raises(UserError, match=r"lacks further\.safetensors"):
        robustpool.load(export_directory)
