from robustpool.report.captions import CAPTIONS


rule figures:
    """Every figure, as PNG and PDF."""
    input:
        unpack(inputs("figures")),
    output:
        figures=report(
            directory(path("figures", "figures")),
            patterns=["{figure}.png"],
            caption="../report/figure.rst",
            category="{study}",
            subcategory="Figures",
            labels={"figure": "{figure}"},
        ),
        record=record("figures"),
    log:
        log_file("figures"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("figures"),
        captions=lambda wildcards: CAPTIONS,
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule latex:
    """The main tables as LaTeX."""
    input:
        unpack(inputs("latex")),
    output:
        latex=directory(path("latex", "latex")),
        record=record("latex"),
    log:
        log_file("latex"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("latex"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule html_report:
    """One self-contained page."""
    input:
        unpack(inputs("html_report")),
    output:
        page=report(
            path("html_report", "report"),
            caption="../report/page.rst",
            category="{study}",
            subcategory="Report",
            labels={"page": "report.html"},
        ),
        record=record("html_report"),
    log:
        log_file("html_report"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("html_report"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule paper:
    """A paper's claims page, tables and figures, from all studies."""
    input:
        unpack(inputs("paper")),
    output:
        page=path("paper", "claims_page"),
        claims=path("paper", "claims"),
        tables=directory(path("paper", "paper_tables")),
        figures=directory(path("paper", "paper_figures")),
        record=record("paper"),
    log:
        log_file("paper"),
    wildcard_constraints:
        study=Job.of_paper(SETTINGS.paper).study,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("paper"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
