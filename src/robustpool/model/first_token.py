"""A faster last layer that computes only each text's first token, as `cls` pooling needs."""

from typing import Any

import torch
from torch import Tensor

from robustpool.model.kernels import apply_dropout
from robustpool.model.packing import Pack

# Architectures whose layers have BERT's submodules, under BERT's names except in DistilBERT.
FIRST_TOKEN_ARCHITECTURES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


def run_last_layer(
    block: Any, hidden_states: Tensor, *args: Any, first_only: bool = False, **kwargs: Any
) -> Any:
    """Replace `block.forward`. With `first_only`, return one state per text, not per token."""
    if not first_only:
        return type(block).forward(block, hidden_states, *args, **kwargs)
    pack, states = kwargs["pack"], hidden_states[0]
    first_states = states.index_select(0, pack.starts)
    return (_run_distilbert_layer if hasattr(block, "ffn") else _run_bert_layer)(
        block, pack, states, first_states
    )[None]


def _run_bert_layer(block: Any, pack: Pack, states: Tensor, first_states: Tensor) -> Any:
    attention = block.attention.self
    query = attention.query(first_states).unflatten(1, (attention.num_attention_heads, -1))
    attended = _attend_from_first_token(
        pack, states, query, attention.key, attention.value, attention.dropout
    )
    return block.feed_forward_chunk(block.attention.output(attended, first_states))


def _run_distilbert_layer(block: Any, pack: Pack, states: Tensor, first_states: Tensor) -> Any:
    attention = block.attention
    query = attention.q_lin(first_states).unflatten(1, (attention.n_heads, -1))
    attended = _attend_from_first_token(
        pack, states, query, attention.k_lin, attention.v_lin, attention.dropout
    )
    attention_output = block.sa_layer_norm(attention.out_lin(attended) + first_states)
    return block.output_layer_norm(block.ffn(attention_output) + attention_output)


def _attend_from_first_token(
    pack: Pack, states: Tensor, query: Tensor, key_layer: Any, value_layer: Any, dropout_layer: Any
) -> Tensor:
    """Compute attention for one `query`, `[texts, heads, head_dim]`, per text.

    With a single query it is cheaper to multiply it by the key weights, and the weighted sum of
    `states` by the value weights, than to project every token.
    """
    head_shape = query.shape[1:]
    query = query * head_shape[1] ** -0.5
    projected_queries = torch.einsum(
        "thw,hwd->thd", query, key_layer.weight.unflatten(0, head_shape)
    )
    score_biases = (query * key_layer.bias.view(head_shape)).sum(dim=2, keepdim=True)
    batch_sizes = [len(mask) for mask in pack.masks]
    weighted_states, weight_sums = [], []
    for batch_states, mask, projected_query, score_bias in zip(
        pack.to_padded_batches(states),
        pack.masks,
        projected_queries.split(batch_sizes),
        score_biases.split(batch_sizes),
        strict=True,
    ):
        scores = (projected_query @ batch_states.mT + score_bias).masked_fill(
            ~mask[:, None], -torch.inf
        )
        weights = apply_dropout(
            scores.softmax(dim=2), dropout_layer.p if dropout_layer.training else 0.0
        )
        weighted_states.append(weights @ batch_states)
        weight_sums.append(weights.sum(dim=2, keepdim=True))
    values = torch.einsum(
        "thd,hwd->thw", torch.cat(weighted_states), value_layer.weight.unflatten(0, head_shape)
    )
    attended: Tensor = values + torch.cat(weight_sums) * value_layer.bias.view(head_shape)
    return attended.flatten(1)
