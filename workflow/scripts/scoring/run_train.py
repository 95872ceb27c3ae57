from copy import deepcopy

from robustpool.data.scores import ScoreScale, list_prompts
from robustpool.files import remove_path
from robustpool.model.scorers import save_scorers
from robustpool.progress import log
from robustpool.runtime.task import running
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.runs import open_run
from robustpool.training.scoring import train_scorer

with running("train") as task:
    rows, pretrained = open_run(task, outputs=1)
    recipe, prompts = task.settings["train"], list_prompts(rows.examples)
    train, validation = (
        dict(iter(rows.select_rows(task.fold, role).groupby("prompt")))
        for role in ("train", "validation")
    )
    scales = [ScoreScale.from_training_rows(train[prompt]) for prompt in prompts]
    folder = task.side_file.with_suffix("")
    weights = [folder / f"{number}.safetensors" for number in range(len(prompts))]
    facts = {}
    for prompt, kept in zip(prompts, weights, strict=True):
        interval = 60 * task.config.checkpoint_minutes
        facts[prompt] = train_scorer(
            deepcopy(pretrained),
            train[prompt],
            validation[prompt],
            recipe,
            task.settings["first_tau"],
            seed=task.seed,
            fold=task.fold,
            checkpoint=Checkpoint(task.side_file, f"{task.stamp} {kept.stem}", interval),
            output_path=kept,
        )
        log.info("prompt %r: epoch %d is best", prompt[:40], facts[prompt]["epoch"])
    save_scorers(weights, scales, task.outputs["weights"])
    remove_path(folder)
    task.facts |= pretrained.device.get_record_fields() | {
        "prompts": facts,
        "epochs": recipe.epochs,
        "training_seconds": sum(each["seconds"] for each in facts.values()),
    }
