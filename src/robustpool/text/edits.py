"""The `Edit` type, in which attacks express changes to a text, and functions on edits.

All offsets index characters of the original text. A sequence of edits must be sorted by `start` and
must not overlap; the functions here do not check this.

Example:
    >>> text = "Win free cash"
    >>> edits = [Edit(0, 3, match_case("Win", "earn")), build_deletion_edit(text, 4, 8)]
    >>> apply_edits(text, edits)
    'Earn cash'
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Edit(NamedTuple):
    """The replacement of `text[start:end]` by `new`.

    Attributes:
        start: Offset of the first replaced character in the original text.
        end: Exclusive end offset. Equal to `start` for an insertion.
        new: Replacement string. Empty for a deletion.
    """

    start: int
    end: int
    new: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with `edits` applied. `edits` must be sorted and must not overlap."""
    return "".join(segment for _, segment in iter_diff_segments(text, edits))


def iter_diff_segments(text: str, edits: Iterable[Edit]) -> Iterator[tuple[str, str]]:
    """Yield `(original, edited)` pairs for consecutive segments of `text`.

    Unchanged segments, which may be empty, alternate with one segment per edit.
    """
    previous_end = 0
    for start, end, new in edits:
        yield (text[previous_end:start],) * 2
        yield text[start:end], new
        previous_end = end
    yield (text[previous_end:],) * 2


def compute_edited_spans(edits: Iterable[Edit]) -> list[tuple[int, int]]:
    """Return the `(start, end)` offsets of each edit's `new` string in the edited text."""
    spans, shift = [], 0
    for start, end, new in edits:
        spans.append((start + shift, start + shift + len(new)))
        shift += len(new) - (end - start)
    return spans


def build_deletion_edit(text: str, start: int, end: int) -> Edit:
    """Return an edit that deletes `text[start:end]` and one adjacent space, if there is one.

    The preceding space is preferred. Deletions of two adjacent words can therefore overlap, if the
    first word has no preceding space.
    """
    if text[start - 1 : start] == " " and start:
        return Edit(start - 1, end, "")
    return Edit(start, end + (text[end : end + 1] == " "), "")


def match_case(original: str, word: str) -> str:
    """Return `word` in upper case or capitalised if `original` is, and otherwise unchanged."""
    if len(original) > 1 and original.isupper():
        return word.upper()
    return word[:1].upper() + word[1:] if original[:1].isupper() else word
