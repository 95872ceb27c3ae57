rule magic_words:
    """Each fold's magic words, learned without its test rows and shared by all models."""
    input:
        unpack(inputs("magic_words")),
    output:
        words=path("magic_words", "words"),
        record=record("magic_words"),
    log:
        log_file("magic_words"),
    conda:
        ENVIRONMENT
    params:
        command=command("magic_words"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule inject:
    """Put the words into the test spam, for every attack and sweep point."""
    input:
        unpack(inputs("inject")),
    output:
        attacked=path("inject", "attacked"),
        record=record("inject"),
    log:
        log_file("inject"),
    conda:
        ENVIRONMENT
    params:
        command=command("inject"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule fetch_helper:
    """Copy a model that attacks consult into the study."""
    input:
        unpack(inputs("fetch_helper")),
    output:
        helper=directory(path("fetch_helper", "helper")),
        record=record("fetch_helper"),
    log:
        log_file("fetch_helper"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("fetch_helper"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule fixed_set:
    """AdvGLUE's texts for the study's corpus."""
    input:
        unpack(inputs("fixed_set")),
    output:
        **outputs("fixed_set"),
        record=record("fixed_set"),
    log:
        log_file("fixed_set"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("fixed_set"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule search:
    """One search attack on one model's folds. A killed job resumes by example."""
    input:
        unpack(inputs("search")),
    output:
        **outputs("search"),
        record=record("search"),
    log:
        log_file("search"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=search_memory,
    params:
        command=command("search", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule evaluate:
    """Score one model's folds on clean messages, and anew on all attacked ones."""
    input:
        unpack(inputs("evaluate")),
    output:
        predictions=path("evaluate", "predictions"),
        record=record("evaluate"),
    log:
        log_file("evaluate"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("evaluate", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule transfer:
    """Score one model's folds on the texts that searches found against the other models."""
    input:
        unpack(inputs("transfer")),
    output:
        transfers=path("transfer", "transfers"),
        record=record("transfer"),
    log:
        log_file("transfer"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("transfer", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
