"""A tokenizer without truncation, for models that process the entire message."""

from itertools import filterfalse
from pathlib import Path

from robustpool.errors import UserError
from robustpool.text.tokenizer import TextTokenizer

# The longest message in Enron-Spam has 230,000 characters.
MAX_CHARACTERS = 4_000_000
_UNLIMITED_LENGTH = 2**40


def is_within_character_limit(text: str) -> bool:
    return len(text) <= MAX_CHARACTERS


class WholeTextTokenizer(TextTokenizer):
    """Ignores `max_length`, and raises `UserError` for a text longer than `MAX_CHARACTERS`."""

    def __init__(self, encoder_directory: Path, max_length: int | None = None) -> None:
        super().__init__(encoder_directory, max_length)
        self.max_length, self.truncates_left = _UNLIMITED_LENGTH, False

    def _encode_visible(self, texts: list[str]) -> list[list[int]]:
        for text in filterfalse(is_within_character_limit, texts):
            raise UserError(
                f"a message of {len(text):,} characters, which starts with {text[:40]!r}, is over "
                f"this model's limit of {MAX_CHARACTERS:,}. It reads all or nothing"
            )
        return self._encode_batch(texts)
