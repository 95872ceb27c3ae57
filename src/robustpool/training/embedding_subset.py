"""Restriction of fine-tuning to the rows of the embedding matrix that the training texts use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from robustpool.model.classifier import Classifier
from robustpool.model.packing import TokenIds
from robustpool.settings.models import Train


@contextmanager
def use_embedding_subset(
    model: Classifier, texts: Sequence[TokenIds], train_settings: Train
) -> Iterator[None]:
    """Temporarily replace the embedding matrix by its rows for the tokens in `texts`.

    With a small encoder, AdamW's update of the full matrix takes as long as the rest of a step. A
    row without gradients is changed only by weight decay, which is applied once on exit.
    """
    embedding_layer = model.encoder.model.get_input_embeddings()
    if type(embedding_layer) is not nn.Embedding or not model.encoder.is_packable:
        yield
        return
    full_matrix, padding_index = embedding_layer.weight, embedding_layer.padding_idx
    is_used = np.zeros(len(full_matrix), bool)
    # Packs are padded to `padded_size` with token id 0.
    is_used[[0, padding_index or 0]] = True
    for ids in texts:
        is_used[ids] = True
    used_mask = torch.from_numpy(is_used).to(full_matrix.device)
    subset_indices = used_mask.cumsum(dim=0) - 1
    embedding_layer.weight = nn.Parameter(full_matrix.detach()[used_mask])
    embedding_layer.padding_idx = padding_index and int(subset_indices[padding_index])
    try:
        with embedding_layer.register_forward_pre_hook(lambda _, inputs: subset_indices[inputs[0]]):
            yield
        step_count = train_settings.epochs * -(-len(texts) // train_settings.batch_size)
        full_matrix.detach().mul_(
            (1 - train_settings.learning_rate * train_settings.weight_decay) ** step_count
        )
        full_matrix.detach()[used_mask] = embedding_layer.weight.detach()
    finally:
        embedding_layer.weight, embedding_layer.padding_idx = full_matrix, padding_index
