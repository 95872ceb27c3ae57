"""A JSON Lines checkpoint from which an interrupted search attack resumes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from robustpool.files import write_atomically
from robustpool.progress import log


class SearchCheckpoint:
    """Append-only log of results. `rows` has the finished examples; partial work is not saved."""

    def __init__(self, rows: list[dict[str, Any]], stream: IO[str]) -> None:
        self.rows = rows
        self._stream = stream

    def get_finished_ids(self, fold: int) -> set[int]:
        return {row["id"] for row in self.rows if row["fold"] == fold}

    def append_row(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        print(json.dumps(row), file=self._stream, flush=True)


@contextmanager
def open_search_checkpoint(path: Path, fingerprint: str) -> Iterator[SearchCheckpoint]:
    """Open the checkpoint at `path` for appending, and load its finished rows.

    Args:
        path: The checkpoint file, created if missing.
        fingerprint: Identifies the settings, code and inputs. Rows that were saved under another
            fingerprint are discarded.
    """
    lines = []
    # A killed job can leave an incomplete last line.
    with suppress(FileNotFoundError, ValueError), path.open("rb") as existing_file:
        for line in existing_file:
            lines.append(json.loads(line))
    rows = lines[1:] if lines[:1] == [fingerprint] else []
    if rows:
        log.info("resuming after %d examples", len(rows))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"{json.dumps(line)}\n" for line in (fingerprint, *rows)))
    with path.open("a") as stream:
        yield SearchCheckpoint(rows, stream)
