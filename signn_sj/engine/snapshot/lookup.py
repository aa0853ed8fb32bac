"""Embeddings at any time, from an encoder that computes them only at the ends of snapshots."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine import budget
from signn_sj.engine.query import EventMemory, KeyTimes, Query, iter_queries
from signn_sj.engine.store import FeatureStore
from signn_sj.features.keyed import split_pair_key
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


def create_snapshot_memory(
    embed: Callable[[Query], Tensor], width: int, features: FeatureStore, is_cached: bool
) -> EventMemory:
    """Return a memory that reads the last snapshot that has ended by each time.

    A pair's embedding is the elementwise product of those of its two nodes.

    Args:
        embed: The encoder's function for a dense query.
        width: The width of its embeddings.
        features: The graph's features.
        is_cached: Whether to embed all nodes and keep the result, for many reads.
    """
    node_count = features.graph.num_nodes
    end_times = features.get_end_times(features.snapshots)
    window_size = budget.get_max_window_snapshots(features.prototype, node_count, width)

    def embed_nodes(nodes: Array, snapshots: range) -> Tensor:
        output = features.prototype.new_zeros(len(nodes), len(snapshots), width)
        for indices, query in iter_queries(features, torch.from_numpy(nodes), snapshots):
            output[upload(indices, features.device)] = embed(query).to(output)
        return output

    @lru_cache(maxsize=1)
    def embed_all_nodes(snapshots: range) -> Tensor:
        return embed_nodes(np.arange(node_count), snapshots)

    def read_nodes(keys: KeyTimes) -> Tensor:
        snapshot = np.searchsorted(end_times, keys.time, side="right") - 1
        window = np.where(keys.key < node_count, snapshot // window_size, -1)
        output = features.prototype.new_zeros(len(snapshot), width)
        for window_index in np.unique(window[window >= 0]).tolist():
            rows = np.flatnonzero(window == window_index)
            node_index = keys.key[rows].astype(np.int64)
            if is_cached:
                snapshots = features.snapshots[window_index * window_size :][:window_size]
                table = embed_all_nodes(snapshots)
            else:
                snapshots = range(int(snapshot[rows].min()), int(snapshot[rows].max()) + 1)
                nodes, node_index = np.unique(node_index, return_inverse=True)
                table = embed_nodes(nodes, snapshots)
            step = snapshot[rows] - snapshots.start
            index = upload(np.stack([rows, node_index, step]), features.device)
            output[index[0]] = table[index[1], index[2]]
        return output

    def read_pairs(keys: KeyTimes) -> Tensor:
        ends = KeyTimes(np.concatenate(split_pair_key(keys.key)), np.tile(keys.time, 2))
        return read_nodes(ends).unflatten(0, (2, len(keys.key))).prod(0)

    return EventMemory(features.device, read_nodes, read_pairs if features.spec.has_pairs else None)
