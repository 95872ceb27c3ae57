rule download:
    """Fetch one corpus file or lexicon that is not in data_dir yet."""
    output:
        str(SETTINGS.data_dir / "{file}"),
    log:
        str(RESULTS / "_downloads/{file}.log"),
    wildcard_constraints:
        file=missing_sources(),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("download"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule preprocess:
    """Read and clean the corpus, mark duplicates, and draw the subsample."""
    input:
        unpack(inputs("preprocess")),
    output:
        **outputs("preprocess"),
        record=record("preprocess"),
    log:
        log_file("preprocess"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("preprocess"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule folds:
    """One seed's stratified folds, each with validation rows."""
    input:
        unpack(inputs("folds")),
    output:
        folds=path("folds", "folds"),
        record=record("folds"),
    log:
        log_file("folds"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("folds"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule fetch_encoder:
    """Copy the encoder into the study, so that later jobs need no network."""
    input:
        unpack(inputs("fetch_encoder")),
    output:
        encoder=directory(path("fetch_encoder", "encoder")),
        record=record("fetch_encoder"),
    log:
        log_file("fetch_encoder"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("fetch_encoder"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"


rule tokenize:
    """Tokenise the corpus once, for all runs."""
    input:
        unpack(inputs("tokenize")),
    output:
        tokens=path("tokenize", "tokens"),
        record=record("tokenize"),
    log:
        log_file("tokenize"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=command("tokenize"),
    shell:
        "{params.command} 2>&1 | tee {log:q}"
