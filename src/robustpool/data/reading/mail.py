"""Reading of text files, e-mails and mboxes as messages.

Attachments and headers other than those in `Mail` are ignored, because they would leak labels.
"""

import codecs
import email
import email.policy
import email.utils
import mimetypes
import re
from collections.abc import Iterator
from email.message import Message
from typing import NamedTuple

from lxml import etree

from robustpool.data.reading.decoding import MAX_CELL_CHARACTERS, decode_bytes, make_length_error
from robustpool.data.reading.rows import ColumnSelection, InputRecord, find_column_index
from robustpool.data.reading.streams import OpenedFile, strip_compression_suffix
from robustpool.errors import UserError

MAIL_SUFFIXES = (".eml", ".emlx", ".mbox", ".mbx")
OUTLOOK_SIGNATURE = b"\xd0\xcf\x11\xe0"
MAX_MESSAGE_BYTES = 200 * 10**6
# The standard library's header parsing takes time quadratic in the header's length.
MAX_HEADER_CHARACTERS = 4000
_HEADER_CHUNK = re.compile(r"(?s).{1,4000}(?:[ \t]|\Z)|.{1,4000}")

_HEADER = re.compile(rb"[!-9;-~]+:")
_HEADER_BLOCK = re.compile(rb"(?:[!-9;-~]+:.*\n(?:[ \t]+\S.*\n)*+)++")
_MAIL_HEADER = re.compile(
    rb"^(from|to|subject|date|received|return-path|message-id|mime-version|(?:content|x)-[\w-]+):",
    re.IGNORECASE | re.MULTILINE,
)
_MIME_TYPES = mimetypes.MimeTypes()


class Mail(NamedTuple):
    """A parsed message. The field names are the columns that a config can select."""

    subject: str
    body: str
    sender: str = ""
    date: str = ""


def read_message_records(
    file: OpenedFile, selection: ColumnSelection, encoding: str | None
) -> Iterator[InputRecord]:
    """Yield a record for each message of an mbox, or one with `line` 0 for any other file."""
    field_indices = [
        find_column_index(file.name, column, Mail._fields) for column in selection.columns
    ]
    for line_number, content in (
        _split_mbox(file) if _is_mbox(file) else [(0, _read_whole_file(file))]
    ):
        location = f"{file.name}, line {line_number}" if line_number else file.name
        content = _unwrap_message(content, file)
        if line_number or file.suffix in MAIL_SUFFIXES or _is_mail(content):
            try:
                mail = _read_mail(content.lstrip() if _is_mail(content) else content, encoding)
            except RecursionError:
                yield InputRecord(file.name, line_number, None, "e-mail nested too deeply")
                continue
        elif (mime_type := _guess_mime_type(file)).startswith("text/"):
            text = decode_bytes(content, encoding)
            mail = Mail(
                "", html_to_text(text) if "html" in mime_type else text.removeprefix("Subject:")
            )
        else:
            yield InputRecord(file.name, line_number, None, "not a text file")
            continue
        if max(len(mail.subject), len(mail.body)) > MAX_CELL_CHARACTERS:
            raise make_length_error(location)
        yield InputRecord(file.name, line_number, [mail[index] for index in field_indices])


def contains_mail(file: OpenedFile) -> bool:
    """Return whether `file` is an e-mail or mbox, by its suffix or first bytes, and rewind it."""
    prefix = file.stream.read(1 << 16)
    file.stream.seek(0)
    return file.suffix in MAIL_SUFFIXES or _is_mbox(file) or _is_mail(prefix)


def _guess_mime_type(file: OpenedFile) -> str:
    return _MIME_TYPES.guess_type(strip_compression_suffix(f"file{file.suffix}"))[0] or "text/plain"


def _is_mail(content: bytes) -> bool:
    """Require two standard headers, since plain text can start with one by coincidence."""
    header_block = _HEADER_BLOCK.match(content.lstrip())
    return header_block is not None and len(_MAIL_HEADER.findall(header_block[0])) > 1


def _unwrap_message(content: bytes, file: OpenedFile) -> bytes:
    """Remove the byte order mark or `.emlx` framing that editors and mail clients add."""
    if content.startswith(OUTLOOK_SIGNATURE) and file.suffix == ".msg":
        raise UserError(f"{file.name} is in Outlook's own format: save the mail as .eml or mbox")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and file.suffix == ".eml":
        return decode_bytes(content).encode()
    length, _, rest = content.partition(b"\n")
    if file.suffix == ".emlx" and length.strip().isdigit():
        return rest[: int(length[:20])]
    return content.removeprefix(codecs.BOM_UTF8)


def _is_mbox(file: OpenedFile) -> bool:
    prefix = file.stream.read(2000).removeprefix(codecs.BOM_UTF8).lstrip()
    file.stream.seek(0)
    return prefix.startswith(b"From ") and bool(_HEADER.match(prefix.partition(b"\n")[2]))


def _read_whole_file(file: OpenedFile) -> bytes:
    size = file.stream.seek(0, 2)
    if size > MAX_MESSAGE_BYTES:
        raise _make_size_error(file.name)
    file.stream.seek(0)
    return file.stream.read()


def _split_mbox(file: OpenedFile) -> Iterator[tuple[int, bytes]]:
    """Yield `(first_line_number, content)` for each message.

    Unlike `mailbox.mbox`, this reads a stream and does not start a new message at a body line that
    begins with an unescaped "From ".
    """
    message, first_line_number, previous_line = bytearray(), 0, b"\n"
    lines = iter(lambda: file.stream.readline(MAX_MESSAGE_BYTES + 1), b"")
    envelope_line = b""
    for line_number, line in enumerate(lines, 1):
        if envelope_line and _HEADER.match(line):
            if first_line_number:
                yield first_line_number, bytes(message[: -len(envelope_line)])
            message.clear()
            first_line_number = line_number - 1
        starts_with_from = line.startswith((b"From ", codecs.BOM_UTF8 + b"From "))
        envelope_line = (
            line
            if starts_with_from and (previous_line.isspace() or re.search(rb"\d:\d\d", line))
            else b""
        )
        message += line[1:] if line.startswith(b">From ") else line
        previous_line = line
        if len(message) > MAX_MESSAGE_BYTES:
            raise _make_size_error(f"{file.name}, line {first_line_number}")
    yield first_line_number, bytes(message)


def _make_size_error(location: str) -> UserError:
    limit = MAX_MESSAGE_BYTES // 10**6
    return UserError(f"{location} is over the limit of {limit} MB for one message: remove it")


def _read_mail(content: bytes, encoding: str | None) -> Mail:
    # The default policy would parse every header, at ten times the cost.
    message = email.message_from_bytes(content)
    headers = {name.lower(): value for name, value in message.raw_items()}

    def decode_header(name: str) -> str:
        value = headers.get(name, "")[: MAX_CELL_CHARACTERS + 1]
        if not value.isascii():
            value = decode_bytes(value.encode("ascii", "surrogateescape"), encoding)
        # Parse in chunks, since the parser's time is quadratic in the length.
        return "".join(
            str(email.policy.default.header_fetch_parse("subject", chunk))
            if "=?" in chunk
            else chunk
            for chunk in _HEADER_CHUNK.findall(value)
        )

    try:
        date = email.utils.parsedate_to_datetime(
            decode_header("date")[:MAX_HEADER_CHARACTERS]
        ).isoformat()
    except (ValueError, OverflowError):
        date = ""
    sender = email.utils.parseaddr(headers.get("from", "")[:MAX_HEADER_CHARACTERS])[1]
    return Mail(decode_header("subject"), _extract_body(message, encoding), sender, date)


def _extract_body(part: Message, encoding: str | None) -> str:
    if part.get_content_disposition() == "attachment":
        return ""
    if part.is_multipart():
        subparts = [subpart for subpart in part.get_payload() if isinstance(subpart, Message)]
        if part.get_content_subtype() != "alternative":
            return "\n".join(_extract_body(subpart, encoding) for subpart in subparts)
        subparts.sort(key=lambda subpart: subpart.get_content_type() != "text/plain")
        return next(
            filter(str.strip, (_extract_body(subpart, encoding) for subpart in subparts)), ""
        )
    # A multipart whose boundary is missing has its text as the payload.
    is_text = part.get_content_type() in ("text/plain", "text/html") and not part.get_filename()
    content = part.get_payload(decode=True)
    if not (is_text or part.get_content_maintype() == "multipart") or not isinstance(
        content, bytes
    ):
        return ""
    text = decode_bytes(content, _get_declared_charset(part) or encoding)
    return html_to_text(text) if part.get_content_subtype() == "html" else text


def _get_declared_charset(part: Message) -> str | None:
    """Resolve the charset as mail clients do; None if ASCII or unknown, as is common in spam."""
    try:
        name = codecs.lookup(part.get_content_charset("ascii")).name
        b"x".decode(name, "replace")
    except (LookupError, ValueError):
        return None
    return {"ascii": None, "iso8859-1": "cp1252", "gb2312": "gb18030"}.get(name, name)


class _VisibleTextCollector:
    """An lxml parser target. It builds no tree, so nesting depth is unlimited."""

    HIDDEN_TAGS = ("script", "style", "title")
    # These tags render without a gap, and spammers use them to split words.
    INLINE_TAGS = frozenset(
        {"a", "b", "big", "em", "font", "i", "s", "small", "span", "strong", "sub", "sup", "u"}
    )

    def __init__(self) -> None:
        self.fragments: list[str] = []
        self.hidden_depth = 0

    def start(self, tag: str, attributes: object) -> None:
        self._handle_tag(tag, 1)

    def end(self, tag: str) -> None:
        self._handle_tag(tag, -1)

    def data(self, text: str) -> None:
        if self.hidden_depth <= 0:
            self.fragments.append(text)

    def close(self) -> str:
        return "".join(self.fragments)

    def _handle_tag(self, tag: str, depth_change: int) -> None:
        if tag in self.HIDDEN_TAGS:
            self.hidden_depth += depth_change
        if tag not in self.INLINE_TAGS:
            self.fragments.append(" ")


def html_to_text(html: str) -> str:
    parser = etree.HTMLParser(target=_VisibleTextCollector(), encoding="utf-8", huge_tree=True)
    parser.feed(html.encode(errors="replace") or b" ")
    return str(parser.close())
