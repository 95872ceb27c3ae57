# robustpool: which pooling or defence really makes a text classifier harder to fool?

from snakemake.utils import min_version

min_version("9.27")


configfile: "config/config.yaml"


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/machine.smk"
include: "workflow/rules/interruption.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/attack.smk"
include: "workflow/rules/analyze.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/export.smk"


rule all:
    """Every study's report, figures and tables."""
    default_target: True
    input:
        targets("html_report", "latex", "figures", "audit", "statistics", "analyses"),
        paper_files(),


rule all_inputs:
    """Corpora, lexicons and models only: all that needs the network."""
    input:
        targets("preprocess", "fetch_encoder"),
        attack_inputs(),


rule all_tables:
    """The tables, without figures or report."""
    input:
        targets("audit", "statistics", "analyses"),


onstart:
    check_machine()
    liveness.mark_running()
    handle_sigterm_in_thread()
    mark_reusable_outputs()
    calm_scheduler()
    warm_up()


onsuccess:
    name_reports()


onerror:
    repeat_errors()
