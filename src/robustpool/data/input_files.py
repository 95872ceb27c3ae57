"""Expansion of the user's path patterns to files, and a combined checksum of those files."""

import glob
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from robustpool.errors import UserError

MAX_FILE_BYTES = 20 * 10**9


class InputFile(NamedTuple):
    """A user's file, with the class that the config assigns to it, if any."""

    # A string, not a `Path`, because a mailbox may contain a million files.
    path: str
    label: str | None = None


def find_files(patterns: Sequence[tuple[str, str | None]]) -> list[InputFile]:
    """Expand `patterns` to the visible files that they match or contain.

    Args:
        patterns: `(pattern, label)` pairs. A pattern is a file, a directory or a glob.

    Returns:
        Each file once, sorted by path.
    """
    label_by_path: dict[str, str | None] = {}
    for pattern, label in patterns:
        path = os.path.expanduser(pattern)
        matches = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
        files = [file for match in matches for file in _walk_files(os.path.normpath(match), ())]
        if not files:
            raise UserError(
                f"there is no file at {pattern!r}, seen from {os.getcwd()}: correct the path"
            )
        for file in files:
            if label_by_path.setdefault(file, label) != label:
                raise UserError(f"{file} is listed as both {label_by_path[file]!r} and {label!r}")
    for file in label_by_path:
        if os.path.getsize(file) > MAX_FILE_BYTES:
            raise UserError(f"{file} is over the limit of {MAX_FILE_BYTES // 10**9} GB: split it")
    return [InputFile(*item) for item in sorted(label_by_path.items())]


def compute_files_checksum(files: Sequence[InputFile]) -> str:
    """Return a SHA-256 over contents and paths, since directory names can determine classes."""
    combined_hash = hashlib.sha256()
    for file in files:
        try:
            with open(file.path, "rb") as stream:
                content_hash = hashlib.sha256()
                while block := stream.read(1 << 16):
                    content_hash.update(block)
        except OSError as error:
            raise UserError(f"cannot read {file.path}: {error.strerror}") from None
        combined_hash.update(os.fsencode(file.path) + b"\0" + content_hash.digest())
    return combined_hash.hexdigest()


def is_visible(name: str) -> bool:
    """Return False for hidden, lock and metadata files of operating systems and office programs."""
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _walk_files(path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    # A symbolic link to an ancestor directory would recurse infinitely.
    elif os.path.isdir(path) and (real_path := os.path.realpath(path)) not in ancestors:
        for name in filter(is_visible, os.listdir(path)):
            yield from _walk_files(os.path.join(path, name), (*ancestors, real_path))
