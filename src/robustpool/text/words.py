"""Word segmentation for any Unicode script."""

from itertools import pairwise

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# Unlike `\w` in `re`, this class includes the vowel signs of Indic and other scripts.
_LETTER = r"\p{L}\p{N}\p{M}_"
_WORD_PATTERN = regex.compile(
    rf"([[{_LETTER}]&&[{_UNSPACED}]][[[{_LETTER}]&&[{_UNSPACED}]]\p{{M}}]*)"
    rf"|([[{_LETTER}]--[{_UNSPACED}]]{{2,}})",
    regex.V1,
)
_GRAPHEME_PATTERN = regex.compile(r"\X")
_ASCII_SEPARATORS = {
    code: " " for code in range(128) if not regex.match(rf"[{_LETTER}]", chr(code))
}


def split_words(text: str) -> list[str]:
    """Return the lower-cased words of `text` that have at least two characters.

    Scripts that are written without spaces yield character bigrams instead, as in search engine
    indices.
    """
    text = text.lower()
    if text.isascii():
        # Fast path: same result, four times as fast.
        return [word for word in text.translate(_ASCII_SEPARATORS).split() if len(word) > 1]
    words = []
    for unspaced, word in _WORD_PATTERN.findall(text):
        if word:
            words.append(word)
        else:
            words += list(map("".join, pairwise(_GRAPHEME_PATTERN.findall(unspaced)))) or [unspaced]
    return words


_HAN = r"\p{Han}"
_WORD_EDGE, _WORD_INTERIOR = rf"[[\w`]--[_{_HAN}]]", rf"[[\w`'\-*@]--{_HAN}]"
_EDITABLE_WORD_PATTERN = regex.compile(
    rf"{_HAN}|{_WORD_EDGE}(?:{_WORD_INTERIOR}*{_WORD_EDGE})?", regex.V1
)


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the `(start, end)` offsets of the words that an attack may replace.

    As in TextAttack, `' - _ * @` can occur inside a word but not at its start or end. Each Chinese
    character is a separate word.
    """
    return [word.span() for word in _EDITABLE_WORD_PATTERN.finditer(text)]
