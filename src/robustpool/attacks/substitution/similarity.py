"""Sentence embeddings from a sentence-transformers model with mean pooling."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from robustpool.attacks.substitution.auxiliary_model import load_auxiliary_model
from robustpool.model.packing import Pack

# Number of words around an edit whose embeddings are compared.
SIMILARITY_WINDOW_WORDS = 15


class SentenceEncoder:
    def __init__(self, model_directory: Path, device_name: str) -> None:
        self._model, self._tokenizer = load_auxiliary_model(model_directory, device_name)

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return unit-norm embeddings, so that dot products are cosine similarities."""
        template = self._tokenizer.build_template()
        inputs = [template.build_input_ids(self._tokenizer.encode(text).ids) for text in texts]
        return functional.normalize(self._model.map_texts(inputs, self._pool_mean))

    def _pool_mean(self, pack: Pack) -> Tensor:
        states = self._model.compute_token_states(pack)
        return torch.stack([text_states.mean(dim=0) for text_states in states.split(pack.lengths)])


load_sentence_encoder = cache(SentenceEncoder)
