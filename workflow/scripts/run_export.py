from robustpool.export.card import write_card
from robustpool.export.saving import (
    build_inference_fields,
    build_manifest,
    finalize_export,
    save_weights,
)
from robustpool.model.threshold import Threshold
from robustpool.runtime.task import running
from robustpool.training.runs import open_run

with running("export") as task:
    rows, model = open_run(task, "cpu")
    model.load_weights(task.input("weights"))
    threshold = Threshold.from_file(path) if (path := task.optional_input("threshold")) else None
    manifest = build_manifest(task.settings, rows.labels, threshold)
    manifest = manifest.model_copy(update=build_inference_fields(model))
    save_weights(model, task.outputs["export"])
    finalize_export(manifest, task.input("encoder"), task.outputs["export"])
    write_card(task, manifest, rows.roles)
