from robustpool.report.latex import save_latex
from robustpool.report.results import Results
from robustpool.runtime.task import running

with running("latex") as task:
    save_latex(Results(task.named_inputs(), task.settings["positive"]), task.outputs["latex"])
