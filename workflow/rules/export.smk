# Models to ship come from <study>/holdout/, where the other rules train and attack one run each.


rule calibrate:
    """Set the threshold of a model to ship, on its validation rows."""
    input:
        unpack(inputs("calibrate")),
    output:
        **outputs("calibrate"),
        record=record("calibrate"),
    log:
        log_file("calibrate"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("calibrate", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule export:
    """One model to ship, with its card."""
    input:
        unpack(inputs("export")),
    output:
        folder=directory(path("export", "export")),
        record=record("export"),
    log:
        log_file("export"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("export"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
