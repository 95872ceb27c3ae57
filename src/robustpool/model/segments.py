"""Content-defined segmentation of messages, for the monotone classifier.

Each view hashes token ids to select its cut tokens, and a stretch ends after every cut token. An
insertion therefore changes one stretch per view. A stretch of more than `longest` tokens is split
further into segments by length, and those boundaries do shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robustpool.model.packing import TokenIds
from robustpool.settings.defenses import Monotone

IntArray = NDArray[np.int64]

# Constants of Knuth's multiplicative hash. Exported models depend on them.
_HASH_MULTIPLIER, _SALT_STEP = 2654435761, 7919


def is_cut(ids: TokenIds, mean_length: int, salt: int = 0) -> NDArray[np.bool_]:
    """Return whether each token ends a stretch. One token id in `mean_length` does."""
    hashed = (
        (ids.astype(np.uint64) + np.uint64(salt * _SALT_STEP)) * np.uint64(_HASH_MULTIPLIER) % 2**32
    )
    return np.asarray(hashed * np.uint64(mean_length) < 2**32)


@dataclass(frozen=True)
class Segments:
    """The segments of several messages, ordered by message, view and position.

    All positions are indices into `token_ids`.

    Attributes:
        token_ids: The concatenated messages. Each has one special token at each end, which belongs
            to no segment.
        starts: Per segment, its first position.
        lengths: Per segment, its token count.
        stretch_indices: Per segment, the index of its stretch.
        break_ranges: Per stretch, an inclusive range of positions. An insertion directly before any
            of them breaks the stretch.
        stretch_counts: Per message, its number of stretches.
        end_positions: Per message, the positions before which text is appended and prepended.
    """

    token_ids: TokenIds
    starts: IntArray
    lengths: IntArray
    stretch_indices: IntArray
    break_ranges: IntArray
    stretch_counts: list[int]
    end_positions: IntArray

    @classmethod
    def from_texts(cls, texts: Sequence[TokenIds], settings: Monotone, salt: int) -> Self:
        ids, lengths = np.concatenate(texts), np.array(list(map(len, texts)))
        closing_positions = np.cumsum(lengths) - 1
        opening_positions = closing_positions - lengths + 1
        is_content = np.ones(len(ids), bool)
        is_content[opening_positions] = is_content[closing_positions] = False

        spans = []
        for view in range(settings.views):
            ends_stretch = is_cut(ids, settings.segment, salt + view) & is_content
            first = np.flatnonzero(is_content & np.roll(ends_stretch | ~is_content, 1))
            last = np.flatnonzero(is_content & (ends_stretch | np.roll(~is_content, -1)))
            # A final stretch that does not end in a cut would extend into appended text.
            spans.append(np.stack([first, last, last + ~ends_stretch[last]], axis=1))
        all_spans = np.concatenate(spans)
        message_indices = np.searchsorted(closing_positions, all_spans[:, 0])
        first, last, last_break = all_spans[np.argsort(message_indices, kind="stable")].T

        segment_counts = (last - first) // settings.longest + 1
        stretch_indices = np.repeat(np.arange(len(first)), segment_counts)
        index_in_stretch = (
            np.arange(len(stretch_indices))
            - (np.cumsum(segment_counts) - segment_counts)[stretch_indices]
        )
        starts = first[stretch_indices] + index_in_stretch * settings.longest
        return cls(
            ids,
            starts,
            np.minimum(last[stretch_indices] - starts + 1, settings.longest),
            stretch_indices,
            np.stack([first, last_break], axis=1),
            np.bincount(message_indices, minlength=len(texts)).tolist(),
            np.stack([closing_positions, opening_positions + 1], axis=1),
        )

    def build_encoder_inputs(self, segment_indices: IntArray) -> tuple[list[TokenIds], IntArray]:
        """Deduplicate the selected segments, and add the special tokens to each.

        Returns:
            The distinct encoder inputs, and for each of `segment_indices` the index of its input.
        """
        index_by_content: dict[bytes, int] = {}
        buffer, item_size = self.token_ids.tobytes(), self.token_ids.itemsize
        spans = zip(
            self.starts[segment_indices].tolist(),
            self.lengths[segment_indices].tolist(),
            strict=True,
        )
        input_indices = [
            index_by_content.setdefault(
                buffer[item_size * start : item_size * (start + length)], len(index_by_content)
            )
            for start, length in spans
        ]
        prefix, suffix = buffer[:item_size], buffer[-item_size:]
        inputs = [
            np.frombuffer(prefix + key + suffix, self.token_ids.dtype) for key in index_by_content
        ]
        return inputs, np.array(input_indices, np.int64)
