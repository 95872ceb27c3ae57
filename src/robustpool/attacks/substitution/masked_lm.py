"""BERT-Attack's candidate source: a masked language model's predictions for a word's position.

A single-token word is left unmasked, so that the predictions preserve its meaning. A multi-token
word is replaced by one mask token, because combining predictions for its tokens would take time
exponential in their number.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM

from robustpool.attacks.batching import SearchCoroutine, call_batched
from robustpool.attacks.search_runner import AttackContext
from robustpool.attacks.substitution.auxiliary_model import load_auxiliary_model
from robustpool.attacks.substitution.search_space import CandidateSource, SearchSpace
from robustpool.errors import UserError
from robustpool.model.hf_classifier import HfHead
from robustpool.model.packing import Pack, TokenIds
from robustpool.text.edits import match_case
from robustpool.text.retokenizer import Retokenizer, build_overlap_matrix

# Number of words per forward pass.
WORDS_PER_BLOCK = 48
# Number of context words on each side of a block or a mask.
CONTEXT_WORD_COUNT = 12

# A model input and the token indices at which to predict words.
PredictionRequest = tuple[TokenIds, list[int]]


class _MaskedLm:
    def __init__(self, model_directory: Path, device_name: str, candidate_count: int) -> None:
        self._model, self._tokenizer = load_auxiliary_model(model_directory, device_name)
        self._lm_head = HfHead(model_directory, AutoModelForMaskedLM).to(
            self._model.device.torch_device
        )
        self._mask_ids = self._tokenizer.find_special_token("[MASK]", "<mask>")
        if not self._mask_ids:
            raise UserError("the masked_lm has no mask token: choose another")
        self._retokenizer = Retokenizer(self._tokenizer)
        self._word_token_ids = torch.tensor(list(self._retokenizer.whole_words))
        # Add 1 because the original word is usually among the predictions.
        self._top_k = min(candidate_count + 1, len(self._word_token_ids))

    def propose_candidates(self, space: SearchSpace, index: int) -> SearchCoroutine[Sequence[str]]:
        block_index = index // WORDS_PER_BLOCK
        if ("proposals", block_index) not in space.cache:
            space.cache["proposals", block_index] = yield from self._propose_for_block(
                space, block_index
            )
        if (words := space.cache["proposals", block_index].get(index)) is None:
            ((words,),) = yield from call_batched(
                self._predict_words, [self._build_masked_request(space, index)]
            )
        original_word = space.words[index]
        return [
            match_case(original_word, word)
            for word in words
            if word.lower() != original_word.lower()
        ]

    def _propose_for_block(
        self, space: SearchSpace, block_index: int
    ) -> SearchCoroutine[dict[int, list[str]]]:
        """Return proposals by word index for the block's editable single-token words."""
        indices = [
            index for index in space.editable_indices if index // WORDS_PER_BLOCK == block_index
        ]
        start, end = _find_context_span(space, indices[0], indices[-1])
        text = space.text[start:end].replace("\n", " ")
        token_spans = self._retokenizer.locate_tokens(text)
        spans = [
            (space.spans[index][0] - start, space.spans[index][1] - start) for index in indices
        ]
        overlap_matrix = build_overlap_matrix(spans, token_spans).toarray()
        token_indices = {
            index: int(overlap_row.argmax())
            for index, span, overlap_row in zip(indices, spans, overlap_matrix, strict=True)
            if overlap_row.sum() == 1 and token_spans[overlap_row.argmax(), 1] == span[1]
        }
        if not token_indices:
            return {}
        request = self._retokenizer.encode_input(text, by_chunk=False), list(token_indices.values())
        (proposals,) = yield from call_batched(self._predict_words, [request])
        return dict(zip(token_indices, proposals, strict=True))

    def _build_masked_request(self, space: SearchSpace, index: int) -> PredictionRequest:
        start, end = _find_context_span(space, index, index)
        template = self._tokenizer.build_template()
        left_ids, right_ids = (
            self._tokenizer.encode(part.replace("\n", " ").rstrip()).ids
            for part in (
                space.text[start : space.spans[index][0]],
                space.text[space.spans[index][1] : end],
            )
        )
        left_ids = left_ids[-(template.max_text_tokens // 2) :]
        mask_index = len(template.prefix) + len(left_ids)
        return template.build_input_ids(left_ids + self._mask_ids + right_ids), [mask_index]

    def _predict_words(self, requests: list[PredictionRequest]) -> list[list[list[str]]]:
        """Return whole-word predictions, most likely first, for each request and token index."""

        def predict_pack(pack: Pack) -> Tensor:
            starts = np.cumsum(pack.lengths) - pack.lengths
            state_indices = [
                int(start) + token_index
                for start, row in zip(starts, pack.text_indices, strict=True)
                for token_index in requests[row][1]
            ]
            states = self._model.compute_token_states(pack)[state_indices][None]
            logits = self._lm_head(states, None)[0][:, self._word_token_ids]
            return self._word_token_ids[logits.topk(self._top_k).indices.cpu()]

        proposals, words = {}, self._retokenizer.whole_words
        for pack, predicted_ids in self._model.map_packs(
            [ids for ids, _ in requests], predict_pack
        ):
            parts = predicted_ids.split([len(requests[row][1]) for row in pack.text_indices])
            for row, part in zip(pack.text_indices, parts, strict=True):
                proposals[row] = [
                    [words[token_id] for token_id in top_ids] for top_ids in part.tolist()
                ]
        return [proposals[row] for row in range(len(requests))]


_load_masked_lm = cache(_MaskedLm)


def build_masked_lm_source(context: AttackContext) -> CandidateSource:
    """Propose the `settings.candidates` most likely whole words of the `masked_lm` model."""
    device_name = context.device.torch_device.type
    return _load_masked_lm(
        context.files["masked_lm"], device_name, context.settings.candidates
    ).propose_candidates


def _find_context_span(space: SearchSpace, first_index: int, last_index: int) -> tuple[int, int]:
    """Return the character span from word `first_index` to `last_index`, with context words."""
    start = (
        space.spans[first_index - CONTEXT_WORD_COUNT][0] if first_index > CONTEXT_WORD_COUNT else 0
    )
    reaches_end = last_index + CONTEXT_WORD_COUNT >= len(space.spans) - 1
    end = len(space.text) if reaches_end else space.spans[last_index + CONTEXT_WORD_COUNT][1]
    return start, end
