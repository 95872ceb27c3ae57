"""Insertion of words at character offsets, with the spaces that separate them."""

from collections.abc import Sequence

from robustpool.text.edits import Edit


def split_at_insertions(
    text: str, offsets: Sequence[int], words: Sequence[str]
) -> list[tuple[str, bool]]:
    """Insert `words[i]` at `offsets[i]`, and return the resulting text in segments.

    Args:
        text: The original text.
        offsets: Character offsets in `text`, in ascending order. They may repeat.
        words: One word per offset.

    Returns:
        `(segment, is_inserted)` pairs. Inserted segments include their separating spaces, so the
        other segments concatenate to `text`.
    """
    segments = []
    previous_offset = 0
    for index, (offset, word) in enumerate(zip(offsets, words, strict=True)):
        if offset > previous_offset:
            segments.append((text[previous_offset:offset], False))
            previous_offset = offset
        is_last_at_offset = index + 1 == len(offsets) or offsets[index + 1] != offset
        leading_space = " " if segments and not segments[-1][0].endswith("\n") else ""
        trailing_space = " " if is_last_at_offset and text[offset : offset + 1].strip() else ""
        segments.append((leading_space + word + trailing_space, True))
    if previous_offset < len(text):
        segments.append((text[previous_offset:], False))
    return segments


def insert_words(text: str, offsets: Sequence[int], words: Sequence[str]) -> str:
    """Return `text` with `words[i]` inserted at `offsets[i]`, which must be ascending."""
    return "".join(segment for segment, _ in split_at_insertions(text, offsets, words))


def build_insertion_edits(text: str, offsets: Sequence[int], words: Sequence[str]) -> list[Edit]:
    """Return one `Edit` per word; applying them gives the result of `insert_words`."""
    inserted_segments = (
        segment for segment, is_inserted in split_at_insertions(text, offsets, words) if is_inserted
    )
    return [
        Edit(offset, offset, segment)
        for offset, segment in zip(offsets, inserted_segments, strict=True)
    ]
