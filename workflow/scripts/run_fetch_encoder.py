from robustpool.files import get_total_size
from robustpool.progress import log
from robustpool.runtime.task import running

with running("fetch_encoder") as task:
    (fetch,) = task.variants
    task.provenance["encoder_revision"] = fetch(
        task.sources.get("encoder") or task.settings["encoder"],
        task.settings.get("encoder_revision"),
        task.settings["max_length"],
        task.outputs["encoder"],
    )
    if (study := task.config.get_study(task.job.study)).trains:
        size = study.run_count * get_total_size(task.outputs["encoder"])
        each = " for each prompt" * study.is_scoring
        log.info("the weights of %d runs take %.1f GB%s", study.run_count, size / 1e9, each)
