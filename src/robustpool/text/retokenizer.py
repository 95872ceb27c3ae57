"""Cached tokenization of many variants of a text, and mapping of tokens to characters."""

import json
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from robustpool.text.tokenizer import TextTokenizer

# Encoded as the unknown token. Cleaning removes this character, so no message contains it.
UNKNOWN_PLACEHOLDER = "\x00"
CHUNK_CACHE_SIZE = 2**18


class Retokenizer:
    """Tokenizer wrapper that caches the token IDs of each space-delimited chunk.

    If no token spans a space, a text's tokens are the concatenation of its chunks' tokens, so only
    uncached chunks go through the tokenizer.
    """

    def __init__(self, tokenizer: TextTokenizer) -> None:
        self.tokenizer = tokenizer
        self._is_space_delimited = _splits_at_spaces(
            json.loads(tokenizer.backend.to_str())["pre_tokenizer"]
        )
        self._encode_first_chunk = lru_cache(CHUNK_CACHE_SIZE)(
            lambda chunk: tokenizer.encode(chunk).ids
        )
        # Returns the token IDs of a chunk that is preceded by a space.
        self.encode_after_space = lru_cache(CHUNK_CACHE_SIZE)(
            lambda chunk: tokenizer.encode(f" {chunk}").ids
        )

    def is_chunking_exact(self, text: str) -> bool:
        """Return whether `by_chunk=True` gives the same IDs for `text` as `by_chunk=False`.

        Both encodings are compared because a normaliser can act across chunk boundaries.
        """
        return self._is_space_delimited and np.array_equal(
            self.encode_input(text, by_chunk=True), self.encode_input(text, by_chunk=False)
        )

    def encode_input(self, text: str, *, by_chunk: bool) -> NDArray[np.int32]:
        """Return the model input for `text`, truncated and with special tokens.

        Args:
            text: One text, or a text pair separated by a newline.
            by_chunk: Use the chunk cache. Valid only if `is_chunking_exact` holds.
        """
        *first_ids, last_ids = (self._encode_part(part, by_chunk) for part in text.split("\n"))
        return self.tokenizer.build_template(*first_ids).build_input_ids(last_ids)

    def _encode_part(self, part: str, by_chunk: bool) -> list[int]:
        ids: list[int] = []
        for segment_index, segment in enumerate(part.split(UNKNOWN_PLACEHOLDER)):
            ids += self.tokenizer.unknown_ids if segment_index else ()
            if by_chunk:
                first_chunk, *later_chunks = segment.split(" ")
                ids += chain(
                    self._encode_first_chunk(first_chunk),
                    *map(self.encode_after_space, filter(None, later_chunks)),
                )
            else:
                ids += self.tokenizer.encode(segment.rstrip(" ")).ids
        return ids

    def trim_text(self, text: str) -> str:
        """Drop the end of `text` after `2 * max_length` tokens; edits cannot make it visible.

        Only the second text of a pair is trimmed. With left truncation, `text` is returned
        unchanged.
        """
        if self.tokenizer.truncates_left:
            return text
        start = text.find("\n") + 1
        offsets = self.tokenizer.encode(text[start:]).offsets
        token_limit = 2 * self.tokenizer.max_length
        return text if len(offsets) <= token_limit else text[: start + offsets[token_limit][1]]

    def locate_tokens(self, text: str) -> NDArray[np.int64]:
        """Return the character span of each token of the model input, shape `[tokens, 2]`.

        Special tokens have the span `(0, 0)`.
        """
        start = text.find("\n") + 1
        first_encoding = self.tokenizer.encode(text[: start - 1]) if start else None
        template = self.tokenizer.build_template(
            None if first_encoding is None else first_encoding.ids
        )
        offsets = self.tokenizer.encode(text[start:]).offsets
        text_spans = [
            (start + token_start, start + token_end) for token_start, token_end in offsets
        ]
        spans = [
            *[(0, 0)] * len(template.prefix),
            *(
                []
                if first_encoding is None
                else first_encoding.offsets[template.find_visible_first_slice(len(text_spans))]
            ),
            *[(0, 0)] * len(template.separator_ids),
            *text_spans[template.find_visible_slice(len(text_spans))],
            *[(0, 0)] * len(template.suffix),
        ]
        return np.array(spans, np.int64)

    @cached_property
    def whole_words(self) -> dict[int, str]:
        """The word of each token ID that encodes a complete alphabetic word."""
        backend = self.tokenizer.backend
        decoded = backend.decode_batch([[token_id] for token_id in range(backend.get_vocab_size())])
        words = {
            token_id: text.strip()
            for token_id, text in enumerate(decoded)
            if text.strip().isalpha()
        }
        spaced_words = [f" {word}" for word in words.values()]
        encodings = backend.encode_batch_fast(spaced_words, add_special_tokens=False)
        return {
            token_id: word
            for (token_id, word), encoding in zip(words.items(), encodings, strict=True)
            if encoding.ids == [token_id]
        }


def build_overlap_matrix(spans: list[tuple[int, int]], token_spans: NDArray[np.int64]) -> Any:
    """Return a sparse `[spans, tokens]` matrix that is 1 where the two share a character.

    Args:
        spans: `(start, end)` character offsets, for example of words.
        token_spans: The result of `Retokenizer.locate_tokens`, in ascending order.
    """
    span_bounds, content_indices = (
        np.array(spans, np.int64).reshape(-1, 2),
        np.flatnonzero(token_spans[:, 1]),
    )
    first_tokens = np.searchsorted(token_spans[content_indices, 1], span_bounds[:, 0], side="right")
    token_counts = (
        np.searchsorted(token_spans[content_indices, 0], span_bounds[:, 1]) - first_tokens
    ).clip(min=0)
    row_pointers = np.append(0, np.cumsum(token_counts))
    columns = content_indices[
        np.repeat(first_tokens - row_pointers[:-1], token_counts) + np.arange(row_pointers[-1])
    ]
    return csr_array(
        (np.ones(row_pointers[-1], np.float32), columns, row_pointers),
        (len(span_bounds), len(token_spans)),
    )


def _splits_at_spaces(pre_tokenizer: dict[str, Any] | None) -> bool:
    match pre_tokenizer:
        case {"type": "Sequence", "pretokenizers": steps}:
            return any(map(_splits_at_spaces, steps))
        case {"type": "BertPreTokenizer" | "Whitespace" | "WhitespaceSplit"}:
            return True
        case {"type": "ByteLevel", "use_regex": True} | {"type": "Metaspace", "split": True}:
            return True
    return False
