"""Detection of exact and near duplicates, and clustering of rows that must share a role."""

import hashlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rensa import RMinHash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from robustpool.progress import track_progress
from robustpool.text.words import split_words

IntArray = NDArray[np.int64]

# Two texts with Jaccard similarity 0.6 collide in at least one LSH band with probability 0.99.
BAND_COUNT, HASHES_PER_BAND = 32, 4
# Shorter messages match by chance, and no model reads far beyond `MAX_COMPARED_CHARACTERS`.
MIN_WORD_COUNT, MAX_COMPARED_CHARACTERS = 8, 4000
SIGNATURE_BATCH_SIZE = 2000


def find_exact_duplicates(texts: Sequence[str]) -> IntArray:
    """Return one id per text, shared by texts that differ only in letter case and spaces."""
    id_by_digest: dict[bytes, int] = {}
    digests = (hashlib.sha256(text.casefold().replace(" ", "").encode()).digest() for text in texts)
    return np.fromiter(
        (id_by_digest.setdefault(digest, len(id_by_digest)) for digest in digests),
        np.int64,
        len(texts),
    )


def find_near_duplicates(examples: pd.DataFrame, threshold: float) -> IntArray:
    """Group near-duplicate texts with MinHash locality-sensitive hashing.

    Args:
        examples: Table with the columns `text` and `copy`, the exact-duplicate id.
        threshold: Minimum Jaccard similarity between the word bigrams of two near-duplicates.

    Returns:
        For each row, the lowest `copy` in its connected component of near-duplicates.
    """
    distinct_examples = examples.drop_duplicates("copy").sort_values("copy")
    text_indices, signatures = _compute_signatures(distinct_examples["text"])
    edges = []
    for band in np.split(signatures, BAND_COUNT, axis=1):
        bucket_keys = np.ascontiguousarray(band).view(f"V{band.itemsize * HASHES_PER_BAND}").ravel()
        order = np.argsort(bucket_keys, kind="stable")
        is_bucket_start = np.append(True, bucket_keys[order][1:] != bucket_keys[order][:-1])[
            : len(order)
        ]
        later_indices = np.flatnonzero(~is_bucket_start)
        # Compare only with the bucket's first and previous text: all pairs would be quadratic.
        for earlier_indices in (
            np.flatnonzero(is_bucket_start)[np.cumsum(is_bucket_start)[later_indices] - 1],
            later_indices - 1,
        ):
            pairs = np.stack([order[later_indices], order[earlier_indices]])
            similarity = (signatures[pairs[0]] == signatures[pairs[1]]).mean(axis=1)
            edges.append(text_indices[pairs[:, similarity >= threshold]])
    component_ids = _find_connected_components(
        np.concatenate(edges, axis=1), len(distinct_examples)
    )
    lowest_copy_ids = distinct_examples["copy"].groupby(component_ids).transform("min")
    return np.asarray(
        examples["copy"].map(dict(zip(distinct_examples["copy"], lowest_copy_ids, strict=True)))
    )


def assign_clusters(examples: pd.DataFrame, *, group_duplicates: bool = True) -> IntArray:
    """Return one id per row, shared by rows that must have the same role in a fold.

    A cluster joins the rows of a `user_group` and, if `group_duplicates`, of a `group`. Duplicates
    can connect most user groups into one cluster that is too large for any fold. In that case only
    `user_group` is used, and `make_folds` excludes duplicates of test rows from training.
    """
    if "user_group" not in examples:
        return np.asarray(examples["group" if group_duplicates else "id"])
    user_group_ids = pd.factorize(examples["user_group"])[0]
    if not group_duplicates:
        return np.asarray(user_group_ids)
    first_user_group_ids = (
        pd.Series(user_group_ids).groupby(examples["group"].to_numpy()).transform("first")
    )
    merged_ids = _find_connected_components(
        np.stack([user_group_ids, first_user_group_ids]), user_group_ids.max() + 1
    )[user_group_ids]
    max_cluster_size = max(int(np.bincount(user_group_ids).max()), len(user_group_ids) / 10)
    return np.asarray(
        merged_ids if np.bincount(merged_ids).max() <= max_cluster_size else user_group_ids
    )


def _compute_signatures(texts: pd.Series) -> tuple[IntArray, NDArray[np.uint32]]:
    """Return the indices and MinHash signatures of texts with at least `MIN_WORD_COUNT` words."""
    hash_count = BAND_COUNT * HASHES_PER_BAND
    text_indices, signature_batches = [], [np.empty((0, hash_count), np.uint32)]
    for start in track_progress(
        range(0, len(texts), SIGNATURE_BATCH_SIZE), "finding near-duplicates"
    ):
        shingles = []
        for index, text in enumerate(texts.iloc[start : start + SIGNATURE_BATCH_SIZE], start):
            # Truncate each text of a pair separately, so a long first text keeps the second.
            truncated_text = " ".join(part[:MAX_COMPARED_CHARACTERS] for part in text.split("\n"))
            if len(words := split_words(truncated_text)) >= MIN_WORD_COUNT:
                text_indices.append(index)
                shingles.append(list(map(" ".join, pairwise(words))))
        digests = RMinHash.digests_from_token_sets(shingles, hash_count, 0)
        signature_batches.append(np.array(digests, np.uint32).reshape(-1, hash_count))
    return np.array(text_indices, np.int64), np.concatenate(signature_batches)


def _find_connected_components(edges: IntArray, node_count: int) -> IntArray:
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
