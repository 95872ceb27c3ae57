"""How many runs a study has left, and the disk that they need."""

import shutil

from robustpool.runtime.layout import Job
from robustpool.runtime.records import Ledger
from robustpool.settings.study import Study

# Float32 weights, for forecasts made before the study's encoder has been fetched.
BERT_TINY_BYTES = 17_500_000
BERT_BASE_BYTES = 436_000_000


def encoder_bytes(study: str, ledger: Ledger) -> int | None:
    """The size of one run's weights, once the encoder has been fetched."""
    job = Job("fetch_encoder", study)
    record = ledger.record(job)
    return record["outputs"]["encoder"]["bytes"] if record and ledger.is_current(job) else None


def forecast(study: Study, ledger: Ledger) -> str | None:
    """One line about the training that is still to do, if there is any."""
    lineage = ledger.lineage(Job("statistics", study.name))
    left = sum(job.rule == "train" and not ledger.is_current(job) for job in lineage)
    if not left:
        return None
    models = sum(map(study.is_trained, study.models))
    grid = f"{models} models x {len(study.seeds)} seeds x {study.folds} folds"
    line = f"Study {study.name}: {left} of {study.run_count} training runs to do ({grid})."
    if not ledger.config.keep_weights:
        return f"{line} Weights are deleted once evaluated, so any new attack or analysis retrains."

    folder = ledger.results.absolute()
    free = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free
    copies = left * ((study.corpus and study.corpus.prompts) or 1)
    if size := encoder_bytes(study.name, ledger):
        need = _gigabytes(copies * size)
    else:
        tiny, base = _gigabytes(copies * BERT_TINY_BYTES), _gigabytes(copies * BERT_BASE_BYTES)
        need = f"{base} at BERT-base's size ({tiny} at BERT-tiny's)"
    need += " for each prompt" * (getattr(study.data, "prompt", None) is not None)
    return (
        f"{line} Their weights need {need} of disk, and {_gigabytes(free)} are free; "
        "`keep_weights: false` keeps only results, but then a new attack retrains."
    )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.{1 if size < 1e10 else 0}f} GB"
