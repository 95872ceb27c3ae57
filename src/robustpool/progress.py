"""The package logger and progress reporting, in whole lines since jobs share one terminal."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("robustpool")

LOG_INTERVAL_SECONDS = 15

# tqdm's default lock is a named semaphore, for which Python starts a resource tracker process.
tqdm.set_lock(threading.RLock())


class _LogWriter:
    """A file-like object that forwards tqdm output to the logger."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


def track_progress[T](items: Iterable[T] | None, description: str, **options: Any) -> Any:
    """Return a tqdm meter that logs every `LOG_INTERVAL_SECONDS`, and not at all before that."""
    return tqdm(
        items,
        desc=description,
        file=_LogWriter(),
        delay=LOG_INTERVAL_SECONDS,
        mininterval=LOG_INTERVAL_SECONDS,
        maxinterval=float("inf"),
        bar_format="{desc}: {n_fmt}/{total_fmt}, {remaining} left{postfix}",
        **options,
    )
