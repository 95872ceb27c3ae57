from robustpool.paper.claims import build_claims_table
from robustpool.paper.figures import save_figures
from robustpool.paper.measurements import PaperStudies
from robustpool.paper.page import render_claims
from robustpool.paper.published import Paper
from robustpool.paper.tables import build_paper_tables, save_tables
from robustpool.report.results import Results
from robustpool.runtime.task import running

with running("paper") as task:
    settings, outputs = task.settings, task.outputs
    paper = Paper.from_yaml(task.sources["published"], settings["paper"])
    files = {name: task.inputs(name, by="study") for name in task.ledger.recipe(task.job).inputs}
    results = {
        study: Results({name: paths[study] for name, paths in files.items()})
        for study in settings["studies"]
    }
    studies = PaperStudies(settings["studies"], results, settings["neighbours"])
    claims, tables = build_claims_table(paper, studies), dict(build_paper_tables(paper, studies))
    claims.drop(columns="digits").round(6).to_csv(outputs["claims"], index=False)
    save_tables(tables, outputs["paper_tables"])
    save_figures(studies, outputs["paper_figures"])
    page = render_claims(paper, claims, tables, outputs["paper_figures"], task.sources["templates"])
    outputs["claims_page"].write_text(page, encoding="utf-8")
