"""Text normalisation that is applied before any model reads a message."""

import html
import re

# Includes lone surrogates, which come from JSON that was truncated within an emoji.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_HTML_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


def clean_text(text: str, *, ascii_only: bool = False, strip_html: bool = False) -> str:
    """Collapse white space and control characters to single spaces.

    Args:
        text: The raw message.
        ascii_only: Also remove non-ASCII characters.
        strip_html: Also remove HTML tags and unescape entities.
    """
    if strip_html:
        text = html.unescape(_HTML_TAG.sub(" ", text))
    if ascii_only:
        text = text.encode("ascii", "ignore").decode()
    return " ".join(_CONTROL_CHARACTER.sub(" ", text).split())


def prepare_text(text: str, pair: str | None, *, ascii_only: bool, strip_html: bool) -> str:
    """Return the tokenizer's input: the cleaned `text`, followed by the cleaned `pair` if any.

    Cleaning removes line breaks, so a line break is an unambiguous separator between the two.
    """
    parts = [text] if pair is None else [text, pair]
    return "\n".join(
        clean_text(part, ascii_only=ascii_only, strip_html=strip_html) for part in parts
    )
