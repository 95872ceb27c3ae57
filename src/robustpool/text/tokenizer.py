"""Tokenization and truncation for an encoder, without importing transformers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from robustpool.errors import UserError
from robustpool.progress import track_progress

TEXT_BATCH_SIZE = 512
# `max_length` times this many characters nearly always fill the model input, so the remainder of a
# text need not be tokenized.
CHARACTERS_PER_TOKEN = 8
DEFAULT_MAX_LENGTH = 512
# Stored with a fine-tuned classifier: the truncation length and side of its tokenizer.
TRUNCATION_FILE = "truncation.json"


def write_truncation(encoder_directory: Path, max_length: int | None, side: str) -> None:
    (encoder_directory / TRUNCATION_FILE).write_text(
        json.dumps({"max_length": max_length, "side": side})
    )


def read_truncation(encoder_directory: Path, max_length: int | None) -> tuple[int, str]:
    """Return the maximum input length in tokens and the truncation side, "left" or "right".

    The length is the minimum of `max_length` and the value in `TRUNCATION_FILE`, or
    `DEFAULT_MAX_LENGTH` if neither is set.
    """
    path = encoder_directory / TRUNCATION_FILE
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    limits = filter(None, (max_length, stored.get("max_length")))
    return min(limits, default=DEFAULT_MAX_LENGTH), stored.get("side", "right")


@dataclass(frozen=True)
class SpecialTokenTemplate:
    """The tokens that surround a single text, or the second text of a pair, in a model input.

    An overlong pair is truncated in its longer text, until each has half of `max_content_tokens`.

    Attributes:
        prefix: Special token IDs at the start of the input.
        first_ids: Untruncated token IDs of a pair's first text; empty for a single text.
        separator_ids: Special token IDs between the texts of a pair; empty for a single text.
        suffix: Special token IDs at the end of the input.
        max_content_tokens: Maximum number of tokens of both texts together.
        truncates_left: Whether truncation removes the start of a text instead of its end.
    """

    prefix: list[int]
    first_ids: list[int]
    separator_ids: list[int]
    suffix: list[int]
    max_content_tokens: int
    truncates_left: bool

    @property
    def max_text_tokens(self) -> int:
        """Maximum number of tokens of a single text, or of the second text of a pair."""
        return self.max_content_tokens - min(len(self.first_ids), self.max_content_tokens // 2)

    def find_visible_slice(self, length: int) -> slice:
        """Return the slice that remains after truncating a text of `length` tokens."""
        return self._slice_tokens(length, self.max_text_tokens)

    def find_visible_first_slice(self, length: int) -> slice:
        """Return the slice of `first_ids` that remains if the second text has `length` tokens."""
        return self._slice_tokens(
            len(self.first_ids), self.max_content_tokens - min(length, self.max_text_tokens)
        )

    def get_leading_ids(self, length: int) -> list[int]:
        """Return the token IDs that precede a text of `length` tokens in the model input."""
        return [
            *self.prefix,
            *self.first_ids[self.find_visible_first_slice(length)],
            *self.separator_ids,
        ]

    def build_input_ids(self, ids: list[int]) -> NDArray[np.int32]:
        """Truncate the text's `ids` and add the surrounding tokens."""
        visible_ids = ids[self.find_visible_slice(len(ids))]
        return np.array(
            [*self.get_leading_ids(len(ids)), *visible_ids, *self.suffix], dtype=np.int32
        )

    def _slice_tokens(self, length: int, count: int) -> slice:
        start = max(length - count, 0) if self.truncates_left else 0
        return slice(start, start + count)


class TextTokenizer:
    """Converts text to a model input of at most `max_length` tokens.

    A newline separates the two texts of a pair.
    """

    def __init__(self, encoder_directory: Path, max_length: int | None) -> None:
        self.backend = Tokenizer.from_file(str(encoder_directory / "tokenizer.json"))
        self.backend.no_padding()
        self.backend.no_truncation()
        # A literal "[SEP]" in a message is encoded as text, not as the special token.
        self.backend.encode_special_tokens = True
        self.max_length, side = read_truncation(encoder_directory, max_length)
        self.truncates_left = side == "left"

        sample_pair = self.backend.encode("a", "a")
        first_indices, second_indices = (
            [
                index
                for index, sequence in enumerate(sample_pair.sequence_ids)
                if sequence == sequence_id
            ]
            for sequence_id in (0, 1)
        )
        self._prefix: list[int] = sample_pair.ids[: first_indices[0]]
        self.separator_ids: list[int] = sample_pair.ids[first_indices[-1] + 1 : second_indices[0]]
        self._suffix: list[int] = sample_pair.ids[second_indices[-1] + 1 :]
        if not self._prefix:
            raise UserError("this encoder starts its texts with no [CLS]-like token to pool from")
        self.unknown_ids = self.find_special_token("[UNK]", "<unk>")

    def find_special_token(self, *spellings: str) -> list[int]:
        """Return `[id]` for the first special token that matches one of `spellings`, or `[]`."""
        added_tokens = self.backend.get_added_tokens_decoder()
        return [token_id for token_id, token in added_tokens.items() if token.content in spellings][
            :1
        ]

    def encode(self, text: str) -> Encoding:
        """Encode `text` with character offsets, without truncation or special tokens."""
        return self.backend.encode(text, add_special_tokens=False)

    def build_template(self, first_ids: list[int] | None = None) -> SpecialTokenTemplate:
        """Return the template for a single text, or for the text that follows `first_ids`."""
        separator_ids = [] if first_ids is None else self.separator_ids
        max_content_tokens = (
            self.max_length - len(self._prefix) - len(separator_ids) - len(self._suffix)
        )
        if first_ids is not None and max_content_tokens < 2:
            raise UserError(f"max_length is {self.max_length}, too little for a pair: raise it")
        return SpecialTokenTemplate(
            self._prefix,
            first_ids or [],
            separator_ids,
            self._suffix,
            max_content_tokens,
            self.truncates_left,
        )

    def decode_token(self, token_id: int) -> str:
        text = self.backend.decode([token_id], skip_special_tokens=False).strip()
        return str(text or self.backend.id_to_token(token_id))

    def tokenize_texts(self, texts: Sequence[str]) -> pd.DataFrame:
        """Encode `texts` as model inputs.

        Returns:
            One row per text, with the columns `input_ids`, `truncated`, and `unreadable` (more than
            half of the text's tokens are the unknown token).
        """
        rows = []
        for start in track_progress(range(0, len(texts), TEXT_BATCH_SIZE), "tokenising"):
            batch = [text.split("\n") for text in texts[start : start + TEXT_BATCH_SIZE]]
            encoded_parts = iter(self._encode_visible([part for parts in batch for part in parts]))
            for parts in batch:
                template = self.build_template(next(encoded_parts) if len(parts) > 1 else None)
                ids = next(encoded_parts)
                unreadable = 2 * sum(map(ids.count, self.unknown_ids)) > len(ids)
                truncated = len(template.first_ids) + len(ids) > template.max_content_tokens
                rows.append((template.build_input_ids(ids), truncated, unreadable))
        return pd.DataFrame(rows, columns=["input_ids", "truncated", "unreadable"])

    def _encode_visible(self, texts: list[str]) -> list[list[int]]:
        """Encode at least the part of each text that remains after truncation.

        A text with more than `max_length` tokens yields more than `max_length` IDs, so the caller
        can detect truncation.
        """
        parts = list(map(self._shorten_text, texts))
        return [
            self.encode(text).ids if len(part) < len(text) and len(ids) <= self.max_length else ids
            for text, part, ids in zip(texts, parts, self._encode_batch(parts), strict=True)
        ]

    def _shorten_text(self, text: str) -> str:
        """Cut `text` at a space, because no token spans one."""
        character_limit = CHARACTERS_PER_TOKEN * self.max_length
        if self.truncates_left:
            return text[max(text.rfind(" ", 0, -character_limit), 0) :]
        cut_offset = text.find(" ", character_limit)
        return text[:cut_offset] if cut_offset > 0 else text

    def _encode_batch(self, texts: list[str]) -> list[list[int]]:
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]
