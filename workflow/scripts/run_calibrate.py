from robustpool.analysis.decisions import fit_validation_threshold
from robustpool.runtime.task import running
from robustpool.training.runs import open_run

with running("calibrate") as task:
    rows, model = open_run(task)
    model.load_weights(task.input("weights"))
    positive = rows.resolve_class_name(task.settings["positive"])
    threshold = fit_validation_threshold(model, rows, 0, positive, task.settings["rate"])
    threshold.write_json(task.outputs["threshold"])
    task.facts |= model.device.get_record_fields()
