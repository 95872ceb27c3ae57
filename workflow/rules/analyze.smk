rule probe:
    """Cosine shift, dimension entry and token drift of each attacked message."""
    input:
        unpack(inputs("probe")),
    output:
        probes=path("probe", "probes"),
        record=record("probe"),
    log:
        log_file("probe"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("probe", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule intrinsic_dimension:
    """The intrinsic dimension of each layer of one model's folds."""
    input:
        unpack(inputs("intrinsic_dimension")),
    output:
        dimensions=path("intrinsic_dimension", "dimensions"),
        record=record("intrinsic_dimension"),
    log:
        log_file("intrinsic_dimension"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("intrinsic_dimension", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule projection:
    """How far clean and adversarial texts lie from each layer's training subspace."""
    input:
        unpack(inputs("projection")),
    output:
        **outputs("projection"),
        record=record("projection"),
    log:
        log_file("projection"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("projection", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule encoder_profile:
    """On request: the intrinsic dimension by layer of the study's encoder, as it comes."""
    input:
        unpack(inputs("encoder_profile")),
    output:
        profile=directory(path("encoder_profile", "profile")),
        record=record("encoder_profile"),
    log:
        log_file("encoder_profile"),
    conda:
        ENVIRONMENT
    threads: SETTINGS.threads
    resources:
        gpu=gpus_per_job,
        mem_mb=model_memory,
    params:
        command=command("encoder_profile", gpu=True),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule audit:
    """What the data and the attacked messages look like."""
    input:
        unpack(inputs("audit")),
    output:
        **outputs("audit"),
        record=record("audit"),
    log:
        log_file("audit"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("audit"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule statistics:
    """Metrics with intervals, and each model against the baseline."""
    input:
        unpack(inputs("statistics")),
    output:
        **outputs("statistics"),
        record=record("statistics"),
    log:
        log_file("statistics"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("statistics"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule analyses:
    """The probes and dimensions of all runs, as tables."""
    input:
        unpack(inputs("analyses")),
    output:
        **outputs("analyses"),
        record=record("analyses"),
    log:
        log_file("analyses"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("analyses"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
