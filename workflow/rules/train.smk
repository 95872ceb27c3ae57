rule train:
    """Fine-tune or refit one model on one fold. A killed job resumes from its checkpoint."""
    input:
        unpack(inputs("train")),
    output:
        weights=(str if SETTINGS.keep_weights else temp)(path("train", "weights")),
        record=record("train"),
    log:
        log_file("train"),
    priority: training_order
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("train", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule reference:
    """Fit and score the TF-IDF + LinearSVC classifier on one seed's folds."""
    input:
        unpack(inputs("reference")),
    output:
        **outputs("reference"),
        record=record("reference"),
    log:
        log_file("reference"),
    conda:
        ENVIRONMENT
    params:
        command=command("reference"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
