"""Convex hulls of synonym embeddings, shared by ASCC and DNE."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack
from robustpool.model.perturbation import get_embedding_matrix


def build_vertex_table(
    model: Classifier, synonyms: Mapping[int, Sequence[int]], max_synonyms: int
) -> Tensor:
    """Build the table of hull vertices for every token of the vocabulary.

    Returns:
        Token ids, shape `[vocabulary, vertices]`. Each row holds the token itself, then up to
        `max_synonyms` of its synonyms, then -1 as padding.
    """
    embeddings = get_embedding_matrix(model.encoder)
    table = np.full(
        (len(embeddings), 1 + min(max_synonyms, max(map(len, synonyms.values())))), -1, np.int32
    )
    table[:, 0] = np.arange(len(table))
    for token, synonym_ids in synonyms.items():
        table[token, 1 : 1 + len(synonym_ids[:max_synonyms])] = synonym_ids[:max_synonyms]
    return torch.from_numpy(table).to(embeddings.device)


class ConvexHulls:
    """The hull vertices of all tokens of a pack, flattened into one dimension.

    Attributes:
        token_indices: For each vertex, the index in the pack of the token that it belongs to.
        rank: For each vertex, its column in the vertex table; 0 is the token itself.
        vertex_ids: For each vertex, its token id.
    """

    def __init__(self, vertex_table: Tensor, pack: Pack) -> None:
        vertex_ids = vertex_table[pack.token_ids]
        self.token_indices, self.rank = (vertex_ids >= 0).nonzero(as_tuple=True)
        self.vertex_ids = vertex_ids[self.token_indices, self.rank].long()
        self._start_indices = (self.rank == 0).nonzero()[:, 0]

    def sum_per_token(self, values: Tensor) -> Tensor:
        """Sum `values` over each token's vertices, and broadcast the sum back to each vertex."""
        return values.new_zeros(len(self._start_indices)).index_add(0, self.token_indices, values)[
            self.token_indices
        ]

    def compute_log_weights(self, scores: Tensor) -> Tensor:
        """Return the log-softmax of `scores` over each token's vertices."""
        max_scores = scores.new_full((len(self._start_indices),), -torch.inf)
        shifted_scores = (
            scores
            - max_scores.scatter_reduce(0, self.token_indices, scores.detach(), "amax")[
                self.token_indices
            ]
        )
        return shifted_scores - self.sum_per_token(shifted_scores.exp()).log()

    def compute_offset(self, model: Classifier, weights: Tensor) -> Tensor:
        """Return each token's mixture under `weights` minus its embedding, `[tokens, dim]`."""
        embedding = model.encoder.model.get_input_embeddings()
        return functional.embedding_bag(
            self.vertex_ids,
            embedding.weight,
            self._start_indices,
            mode="sum",
            sparse=embedding.sparse,
            per_sample_weights=weights - (self.rank == 0).float(),
        )
