from robustpool.report.figures import save_figures
from robustpool.report.results import Results
from robustpool.runtime.task import running

with running("figures") as task:
    save_figures(Results(task.named_inputs()), task.settings["models"], task.outputs["figures"])
