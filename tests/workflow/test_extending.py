"""The worked example in docs/extending.md."""

import re

import yaml
from safetensors.torch import load_file

from helpers.project import REPOSITORY_ROOT, count_jobs


def test_documented_example_adds_pooling_defense_and_attack(project):
    markdown = (REPOSITORY_ROOT / "docs/extending.md").read_text()
    code_blocks = re.findall(
        r"(?:Append to|Create) `(.+?)`.*\n\n```python\n((?s:.+?))```", markdown
    )
    assert len(code_blocks) == markdown.count("```python")
    for relative_path, code in code_blocks:
        with (project.root / relative_path).open("a") as source_file:
            source_file.write(f"\n\n{code}")
    assert not project.count_planned_jobs()

    project.update_study(**yaml.safe_load(re.search(r"```yaml\n(.+?)```", markdown, re.DOTALL)[1]))
    assert count_jobs(project.run_snakemake())["train"] == 4
    summary = project.read_table("summary.csv").query("attack == 'omission'").set_index("model")
    assert (summary.loc[["rms", "shaken"], "clean_accuracy"] > 0.8).all()
    standard_weights, defended_weights = (
        load_file(project.results_directory / f"runs/{name}/seed0/fold0.safetensors")["head.weight"]
        for name in ("rms", "shaken")
    )
    assert not standard_weights.equal(defended_weights)
    attacked_rows = project.read_table("adversarial_examples.parquet").query("outcome != 'skipped'")
    assert attacked_rows.query("text != ''")["words_changed"].unique().tolist() == [1]
    assert "The deletion of one word." in (project.results_directory / "report.html").read_text()
