from robustpool.data.digests import check_file, describe_checks
from robustpool.data.duplicates import find_near_duplicates
from robustpool.data.examples import (
    build_corpus_rows,
    build_examples,
    build_sources_table,
    sample_each_split,
    sample_examples,
)
from robustpool.data.input_files import find_files
from robustpool.data.labels import resolve_class_name
from robustpool.progress import log
from robustpool.runtime.task import running

with running("preprocess") as task:
    settings, recipe = task.settings, task.ledger.recipe(task.job)
    (read,) = task.variants
    if own := recipe.own_data:
        rows = read(find_files(own.patterns), own)
    else:
        files = {name: list(read(path)) for name, path in task.sources.items()}
        checks = [check_file(name, path, files[name]) for name, path in task.sources.items()]
        task.provenance["corpus_status"] = describe_checks(checks)
        log.info("the corpus is %s", task.provenance["corpus_status"])
        rows = build_corpus_rows(files.items())
        del files
    examples = build_examples(
        rows,
        ascii_only=settings["ascii_only"],
        strip_html=settings["strip_html"],
        for_folds=not settings["tests_all_rows"],
    )
    if own and own.positive is not None:
        resolve_class_name(own.positive, sorted(set(examples["label"])))
    log.info("kept %d messages and dropped %d rows", len(examples), len(rows) - len(examples))
    build_sources_table(rows).to_parquet(task.outputs["origins"], index=False)
    del rows

    task.provenance["corpus_rows"] = len(examples)
    task.provenance["data_sha256"] = task.ledger.source_checksums(task.job)
    draw = sample_each_split if "split" in examples and not own else sample_examples
    examples = draw(examples, settings["sample"], settings["sample_seed"])
    if settings["near_duplicates"] is not None:
        examples["group"] = find_near_duplicates(examples, settings["near_duplicates"])
    examples.to_parquet(task.outputs["examples"], index=False)
