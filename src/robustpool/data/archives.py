"""In-memory reading of a known corpus's tar or zip archive. Nothing is extracted to disk."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from robustpool.errors import UserError

ArchiveMember = tuple[re.Match[str], bytes]


def read_members(path: Path, pattern: str) -> list[ArchiveMember]:
    """Return `(match, content)` for each member whose name matches `pattern`, sorted by name."""
    try:
        matching_members = list(
            (_iter_zip_members if path.suffix == ".zip" else _iter_tar_members)(path, pattern)
        )
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to download it again.") from None
    if not matching_members:
        raise UserError(f"{path} holds none of the corpus's messages. Is it the right archive?")
    return sorted(matching_members, key=lambda member: member[0].string)


def _iter_tar_members(path: Path, pattern: str) -> Iterator[ArchiveMember]:
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            match = re.search(pattern, member.name)
            if match and member.isfile() and (stream := archive.extractfile(member)):
                yield match, stream.read()


def _iter_zip_members(path: Path, pattern: str) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if match := re.search(pattern, name):
                yield match, archive.read(name)
