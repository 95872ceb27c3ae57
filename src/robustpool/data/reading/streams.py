"""Opening of plain, compressed and archived files as streams.

No entry is extracted to the path that it names, so an archive cannot write to arbitrary paths.
"""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from xopen import xopen

from robustpool.data.input_files import MAX_FILE_BYTES, is_visible
from robustpool.errors import UserError

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
TAR_SUFFIXES = (
    ".tar",
    ".tgz",
    ".tbz2",
    ".txz",
    *(f".tar{suffix}" for suffix in COMPRESSION_SUFFIXES),
)
# Text typically has a compression ratio between 3 and 30.
MAX_COMPRESSION_RATIO = 200
MIN_LIMIT_BYTES = 256 * 10**6
MAX_IN_MEMORY_BYTES = 32 * 10**6
# zipfile raises RuntimeError for an encrypted entry or an unknown compression method.
READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError)


@dataclass(frozen=True)
class OpenedFile:
    """A file or archive entry. `stream` is open and seekable until the next one is requested."""

    name: str
    stream: IO[bytes]

    @property
    def suffix(self) -> str:
        return os.path.splitext(strip_compression_suffix(self.name))[1].lower()


def strip_compression_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name


class DecompressionLimit:
    """A limit on the total decompressed size of one file, derived from `compressed_bytes`."""

    def __init__(self, name: str, compressed_bytes: int) -> None:
        self._name = name
        self._max_bytes = min(
            max(MAX_COMPRESSION_RATIO * compressed_bytes, MIN_LIMIT_BYTES), MAX_FILE_BYTES
        )
        self._consumed_bytes = 0

    def consume_bytes(self, byte_count: int) -> None:
        """Add `byte_count` to the total, and raise `UserError` if that exceeds the limit."""
        self._consumed_bytes += byte_count
        if self._consumed_bytes > self._max_bytes:
            raise UserError(
                f"{self._name} unpacks to more than the limit of {self._max_bytes // 10**6:,} MB "
                "for a file of its size: if that is right, unpack it or save it as CSV"
            )


def iter_opened_files(path: str) -> Generator[OpenedFile, None, None]:
    """Yield the file at `path`, or each visible entry if it is an archive, decompressed."""
    # Escape undecodable bytes, because names are stored in UTF-8 tables.
    name = os.fsencode(path).decode(errors="backslashreplace")
    try:
        with open(path, "rb") as stream:
            limit = DecompressionLimit(name, os.fstat(stream.fileno()).st_size)
            if name.lower().endswith((".zip", *TAR_SUFFIXES)):
                for entry_name, entry_stream in _iter_archive_entries(name, stream, limit):
                    parts = [part for part in entry_name.split("/") if part not in ("", ".", "..")]
                    if all(map(is_visible, parts)):
                        with _open_decompressed(
                            "/".join([name, *parts]), entry_stream, limit
                        ) as file:
                            yield file
            elif name.lower().endswith(COMPRESSION_SUFFIXES):
                with _open_decompressed(name, stream, limit) as file:
                    yield file
            else:
                yield OpenedFile(name, stream)
    except (*READ_ERRORS, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {name} ({error}): copy or export it again") from None


def _iter_archive_entries(
    name: str, stream: Any, limit: DecompressionLimit
) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield regular files only. zipfile and tarfile read at most an entry's declared size."""
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(stream) as archive:
            limit.consume_bytes(sum(entry.file_size for entry in archive.infolist()))
            for entry in archive.infolist():
                if not entry.is_dir():
                    with archive.open(entry) as entry_stream:
                        yield entry.filename.replace("\\", "/"), entry_stream
        return
    with (
        xopen(stream, "rb", threads=0) as decompressed_stream,
        tarfile.open(fileobj=decompressed_stream, mode="r|", errors="backslashreplace") as tar,
    ):
        for tar_entry in tar:
            limit.consume_bytes(tar_entry.size + tarfile.BLOCKSIZE)
            if tar_entry.isfile() and (content := tar.extractfile(tar_entry)):
                yield tar_entry.name, content


@contextmanager
def _open_decompressed(name: str, stream: Any, limit: DecompressionLimit) -> Iterator[OpenedFile]:
    is_compressed = name.lower().endswith(COMPRESSION_SUFFIXES)
    with SpooledTemporaryFile(MAX_IN_MEMORY_BYTES) as spooled_file:
        if is_compressed:
            compression_format: Any = name.lower().rpartition(".")[2]
            stream = xopen(stream, "rb", threads=0, format=compression_format)
        while block := stream.read(1 << 20):
            limit.consume_bytes(len(block) if is_compressed else 0)
            spooled_file.write(block)
        spooled_file.seek(0)
        yield OpenedFile(name, spooled_file)
