from robustpool.report.page import render_page
from robustpool.report.results import Results
from robustpool.runtime.task import running

with running("html_report") as task:
    page = render_page(
        Results(task.named_inputs(), task.settings["study"].positive),
        task.settings["study"],
        task.input("figures"),
        task.sources["templates"],
        task.lineage(),
        task.job.output(task.config.results_dir, "report").parent,
        task.settings["neighbours"],
        task.settings["sharing"],
    )
    task.outputs["report"].write_text(page, encoding="utf-8")
