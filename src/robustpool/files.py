"""Atomic writes, sizes and SHA-256 checksums of files and directories."""

import glob
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, patterns: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds.

    Args:
        path: The destination file or directory.
        patterns: Glob patterns. If given and `path` is an existing directory, only its matching
            files are replaced, and all others are kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # A killed job leaves its temporary path behind.
    for stale_path in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
        remove_path(stale_path)
    temporary_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        sync_files(temporary_path, patterns)
        if patterns and path.is_dir():
            _replace_matching_files(temporary_path, path, patterns)
        else:
            if path.is_dir():
                remove_path(path)
            temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


def sync_files(path: Path, patterns: Sequence[str] = ()) -> None:
    for file in list_files(path, patterns):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())


def _replace_matching_files(source: Path, target: Path, patterns: Sequence[str]) -> None:
    obsolete = set(list_files(target, patterns))
    for file in list_files(source, patterns):
        destination = target / file.relative_to(source)
        destination.parent.mkdir(exist_ok=True)
        file.replace(destination)
        obsolete.discard(destination)
    for file in obsolete:
        file.unlink()
        if not any(file.parent.iterdir()):
            file.parent.rmdir()


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def list_files(path: Path, patterns: Sequence[str] = ()) -> list[Path]:
    """Return `[path]` for a file, or a directory's files that match `patterns`, sorted.

    Without `patterns`, all non-hidden files directly in the directory match.
    """
    if not path.is_dir():
        return [path]
    matches = {file for pattern in patterns or ["[!.]*"] for file in path.glob(pattern)}
    return sorted(file for file in matches if file.is_file())


def get_total_size(path: Path, patterns: Sequence[str] = ()) -> int:
    return sum(file.stat().st_size for file in list_files(path, patterns))


def compute_sha256(path: Path, patterns: Sequence[str] = ()) -> str:
    """Return the SHA-256 of a file, or of a listing of a directory's file names and checksums."""
    if path.is_dir():
        listing = "".join(
            f"{compute_sha256(file)} {file.name}\n" for file in list_files(path, patterns)
        )
        return hashlib.sha256(listing.encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
