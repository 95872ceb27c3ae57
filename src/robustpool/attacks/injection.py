"""Injection of magic words into the text of messages, with token-level alignment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from robustpool.data.fold_rows import FoldRows
from robustpool.progress import track_progress
from robustpool.seeding import derive_seed
from robustpool.settings.magic_words import Injection
from robustpool.text.insertion import split_at_insertions
from robustpool.text.tokenizer import TextTokenizer

# Values of `InjectionResult.origin`: an injected token, and any other token that has no match among
# the clean text's tokens.
INJECTED = -1
UNMATCHED = -2

INJECTION_SCHEMA = pa.schema(
    {
        "injection": pa.string(),
        "fold": pa.int64(),
        "id": pa.int64(),
        "offsets": pa.list_(pa.int64()),
        "input_ids": pa.list_(pa.int32()),
        "origin": pa.list_(pa.int32()),
        "words_seen": pa.int64(),
    }
)


@dataclass(frozen=True)
class InjectionResult:
    """One injection into one message. The field names are columns of `INJECTION_SCHEMA`.

    Attributes:
        offsets: Character offset of each word; `insert_words(text, offsets, words)` is the attacked
            message.
        input_ids: The model input for the attacked message.
        origin: For each of `input_ids`, its index in the clean input, `INJECTED` or `UNMATCHED`.
        words_seen: Number of injected words that survive truncation completely.
    """

    offsets: list[int]
    input_ids: NDArray[np.int32]
    origin: NDArray[np.int32]
    words_seen: int


class InjectionTarget:
    """A message, tokenized once for all injections. A pair is injected in its second text."""

    def __init__(self, message: str, tokenizer: TextTokenizer) -> None:
        first_text, separator, text = message.rpartition("\n")
        self.text_start = len(first_text + separator)
        self.template = template = tokenizer.build_template(
            tokenizer.encode(first_text).ids if separator else None
        )
        self.tokenizer = tokenizer
        encoding = tokenizer.encode(text)
        self.token_ends = np.array([end for _, end in encoding.offsets], dtype=np.int64)
        self.word_ends = np.array([word.end() for word in re.finditer(r"\S+", text)], np.int64)
        visible = template.find_visible_slice(len(encoding))
        tokens = zip(self.token_ends[visible].tolist(), encoding.ids[visible], strict=True)
        self.clean_token_indices = {
            token: index
            for index, token in enumerate(tokens, len(template.get_leading_ids(len(encoding))))
        }

        # Tokens do not span whitespace, so words after the first truncated one have no effect.
        self.trimmed_text = text
        if len(self.token_ends) > template.max_text_tokens + 1 and not template.truncates_left:
            later_word_ends = self.word_ends[
                self.word_ends >= self.token_ends[template.max_text_tokens + 1]
            ]
            self.trimmed_text = text[: later_word_ends[0]] if len(later_word_ends) else text

    def inject_words(
        self, words: Sequence[str], token_cost: int, injection: Injection, seed: int
    ) -> InjectionResult:
        """Insert `words` at `injection.position`.

        Args:
            words: The words to insert, in order.
            token_cost: Estimated token count of `words`. With `injection.keep_visible`, the offsets
                are moved until all words survive truncation or no text tokens remain.
            injection: The injection settings.
            seed: Seed of the "scattered" positions.
        """
        relative_positions = np.sort(np.random.default_rng(seed).random(len(words)))
        kept_token_count = (
            self.template.max_text_tokens - token_cost
            if injection.keep_visible
            else len(self.token_ends)
        )
        while True:
            candidate_offsets = self.find_insertion_offsets(max(kept_token_count, 0))
            if injection.position == "scattered":
                offsets = candidate_offsets[
                    (relative_positions * len(candidate_offsets)).astype(int)
                ].tolist()
            else:
                offsets = [
                    int(candidate_offsets[0 if injection.position == "start" else -1])
                ] * len(words)
            result = self._encode_injection(offsets, words)
            if (
                result.words_seen == len(words)
                or not injection.keep_visible
                or kept_token_count <= 0
            ):
                return result
            kept_token_count -= 1

    def find_insertion_offsets(self, kept_token_count: int) -> NDArray[np.int64]:
        """Return word boundaries within `kept_token_count` tokens of the untruncated end."""
        if kept_token_count >= len(self.token_ends):
            return np.append(0, self.word_ends)
        if self.template.truncates_left:
            return self.word_ends[self.word_ends >= self.token_ends[-kept_token_count - 1]]
        first_truncated_end = self.token_ends[kept_token_count]
        offsets = self.word_ends[self.word_ends < first_truncated_end]
        if not len(offsets):
            # No whitespace in range (Chinese, or one very long word): use token boundaries.
            offsets = np.unique(self.token_ends[self.token_ends < first_truncated_end])
        return np.append(0, offsets)

    def _encode_injection(self, offsets: list[int], words: Sequence[str]) -> InjectionResult:
        in_range_count = sum(offset <= len(self.trimmed_text) for offset in offsets)
        segments = split_at_insertions(
            self.trimmed_text, offsets[:in_range_count], words[:in_range_count]
        )
        encoding = self.tokenizer.encode("".join(segment for segment, _ in segments))
        input_ids = self.template.build_input_ids(encoding.ids)
        token_ends = np.array([end for _, end in encoding.offsets], dtype=np.int64)
        visible = self.template.find_visible_slice(len(token_ends))

        lengths = np.array([len(segment) for segment, _ in segments], dtype=np.int64)
        is_inserted = np.array([is_insertion for _, is_insertion in segments], dtype=bool)
        segment_indices = np.searchsorted(np.cumsum(lengths), token_ends).clip(
            max=len(segments) - 1
        )
        is_seen = is_inserted.copy()
        if visible.start:
            is_seen[: segment_indices[visible.start - 1] + 1] = False
        if visible.stop < len(token_ends):
            is_seen[segment_indices[visible.stop] :] = False

        segment_indices = segment_indices[visible]
        clean_ends = token_ends[visible] - np.cumsum(lengths * is_inserted)[segment_indices]
        tokens = zip(clean_ends.tolist(), encoding.ids[visible], strict=True)
        clean_indices = np.array(
            [self.clean_token_indices.get(token, UNMATCHED) for token in tokens], np.int32
        )
        origin = np.full(len(input_ids), UNMATCHED, dtype=np.int32)
        start = len(self.template.get_leading_ids(len(encoding)))
        origin[start : start + len(clean_indices)] = np.where(
            is_inserted[segment_indices], INJECTED, clean_indices
        )
        offsets = [self.text_start + offset for offset in offsets]
        return InjectionResult(offsets, input_ids, origin, int(is_seen.sum()))


def attack_test_rows(
    rows: FoldRows,
    words: pd.DataFrame,
    settings: Mapping[str, Any],
    tokenizer: TextTokenizer,
    *,
    seed: int,
    fold: int,
) -> Iterator[dict[str, Any]]:
    """Yield `INJECTION_SCHEMA` records for the test rows of `fold`.

    Classification attacks the rows of the positive class. A scoring task attacks all rows, each
    with the words of its prompt.
    """
    test_rows, words = rows.select_rows(fold, "test"), words[words["fold"] == fold]
    if "prompt" in words:
        groups = [
            (prompt_rows, words[words["prompt"] == prompt])
            for prompt, prompt_rows in test_rows.groupby("prompt")
        ]
    else:
        groups = [
            (test_rows[test_rows["label"] == rows.resolve_class_name(settings["positive"])], words)
        ]
    for target_rows, group_words in groups:
        ranked_words = group_words.groupby("selection")["word"].agg(list).to_dict()
        yield from attack_fold(
            target_rows["text"],
            ranked_words,
            settings["injections"],
            tokenizer,
            seed=seed,
            fold=fold,
        )


def attack_fold(
    texts: pd.Series,
    ranked_words: Mapping[str, Sequence[str]],
    injections: Sequence[Injection],
    tokenizer: TextTokenizer,
    *,
    seed: int,
    fold: int,
) -> Iterator[dict[str, Any]]:
    """Yield one `INJECTION_SCHEMA` record per text and injection.

    Args:
        texts: The messages to attack, indexed by example ID.
        ranked_words: Magic words, best first, by selection name.
        injections: The injections to apply to each text.
        tokenizer: The victim's tokenizer.
        seed: Seed of the "scattered" positions, combined with `fold` and the example ID.
        fold: The fold number.
    """
    word_lists = [ranked_words[injection.selection][: injection.budget] for injection in injections]
    token_costs = [len(tokenizer.encode(" " + " ".join(words))) for words in word_lists]
    for example_id, text in track_progress(texts.items(), f"fold {fold}", total=len(texts)):
        target = InjectionTarget(text, tokenizer)
        scatter_seed = derive_seed("scatter", seed, fold, example_id)
        for injection, words, token_cost in zip(injections, word_lists, token_costs, strict=True):
            result = target.inject_words(words, token_cost, injection, scatter_seed)
            yield {"injection": injection.key, "fold": fold, "id": example_id, **vars(result)}
