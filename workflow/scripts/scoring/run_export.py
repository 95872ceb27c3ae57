from dataclasses import asdict

from robustpool.data.scores import list_prompts
from robustpool.export.card import write_card
from robustpool.export.manifest import PromptScale, get_prompt_directory_name
from robustpool.export.saving import build_manifest, finalize_export, save_weights
from robustpool.model.scorers import load_scorer
from robustpool.runtime.task import running
from robustpool.training.runs import open_run

with running("export") as task:
    rows, model = open_run(task, "cpu", outputs=1)
    folder, prompts = task.outputs["export"], []
    for number, name in enumerate(list_prompts(rows.examples)):
        scale = load_scorer(model, task.input("weights"), number)
        save_weights(model, folder / get_prompt_directory_name(number))
        prompts.append(PromptScale(name=name, **asdict(scale)))
    manifest = build_manifest(task.settings, [], None, prompts)
    finalize_export(manifest, task.input("encoder"), folder)
    write_card(task, manifest, rows.roles)
