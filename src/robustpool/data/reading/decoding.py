"""Encoding detection, and decoding of bytes and streams to text."""

import io
from collections.abc import Iterator
from itertools import count, islice

import chardet

from robustpool.data.reading.streams import OpenedFile
from robustpool.errors import UserError

MAX_CELL_CHARACTERS = 10_000_000
SAMPLE_BYTES = 1 << 16
SAMPLE_LINES = 200
# A single short message has too few bytes to distinguish more encodings than these.
MESSAGE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
FILE_ENCODINGS = (*MESSAGE_ENCODINGS, "cp1251", "cp1253", "cp932", "cp949", "gb18030", "big5")


def decode_bytes(data: bytes, encoding: str | None = None) -> str:
    """Decode `data`, replacing invalid bytes. The encoding is detected if `encoding` is None."""
    return data.decode(encoding or _detect_encoding(data, MESSAGE_ENCODINGS), "replace")


def iter_text_lines(file: OpenedFile, encoding: str | None) -> Iterator[str]:
    """Yield decoded lines with their line endings, as the csv module requires."""
    encoding = encoding or _detect_encoding(_sample_non_ascii_lines(file), FILE_ENCODINGS)
    file.stream.seek(0)
    text_stream = io.TextIOWrapper(file.stream, encoding, "replace", newline="")
    try:
        for line_number in count(1):
            if not (line := text_stream.readline(MAX_CELL_CHARACTERS + 1)):
                return
            if len(line) > MAX_CELL_CHARACTERS:
                raise make_length_error(f"{file.name}, line {line_number}")
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise UserError(f"{file.name} is not {encoding} ({error}): correct `encoding`") from None
    finally:
        if not file.stream.closed:
            text_stream.detach()


def make_length_error(location: str) -> UserError:
    return UserError(
        f"{location} is over the limit of {MAX_CELL_CHARACTERS:,} characters: shorten it"
    )


def _sample_non_ascii_lines(file: OpenedFile) -> bytes:
    """Skip ASCII lines: they do not identify an encoding, and a file may start with many."""
    file.stream.seek(0)
    lines = iter(lambda: file.stream.readline(SAMPLE_BYTES), b"")
    informative_lines = (line for line in lines if not line.isascii() or b"\0" in line)
    return b"".join(islice(informative_lines, SAMPLE_LINES))


def _detect_encoding(data: bytes, candidates: tuple[str, ...]) -> str:
    # chardet rejects UTF-8 for the whole file if one message is truncated within a character.
    text = data[:SAMPLE_BYTES].decode(errors="replace")
    if 0 < 5 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    detection = chardet.detect(
        data, max_bytes=SAMPLE_BYTES, include_encodings=candidates, compat_names=False
    )
    return detection["encoding"] or "utf-8"
