"""Corpora that only the user can fetch."""

from robustpool.errors import UserError
from robustpool.runtime.layout import Job
from robustpool.runtime.records import Ledger


def require_gated_files(ledger: Ledger) -> None:
    """Name all that are missing at once. One that was removed after it had been read is not."""
    missing = {}
    for study in ledger.config.studies:
        job = Job("preprocess", study.name)
        if not (corpus := study.corpus) or (ledger.is_current(job) and ledger.has_outputs(job)):
            continue
        for source in corpus.sources:
            if source.gate and not (path := ledger.recipe(job).sources[source.file]).exists():
                missing[path] = (
                    f"{corpus.title} cannot be downloaded for you. To get it, {source.gate}. "
                    f"Put {' or '.join((source.file, *source.other_names))} into "
                    f"{path.parent.absolute()}."
                )
    if missing:
        raise UserError("\n".join(missing.values()))
