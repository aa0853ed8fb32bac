"""Embeddings for inference: from all neighbors, deterministic, and sharded across processes."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.engine import budget
from signn_sj.engine.query import iter_queries
from signn_sj.engine.store import FeatureStore
from signn_sj.models.network import Network
from signn_sj.utils import distributed
from signn_sj.utils.slicing import iter_slices


def choose_nodes(graph: TemporalGraph, nodes: Iterable[object] | None) -> Tensor:
    """Return the numbers of the nodes that have these ids, or of all nodes."""
    return torch.from_numpy(np.arange(graph.num_nodes) if nodes is None else graph.find(nodes))


def embed_at(network: Network, features: FeatureStore, nodes: Tensor, snapshots: range) -> Tensor:
    """Return [nodes, snapshots, width]: each node at the end of each snapshot."""
    nodes = nodes.cpu()
    if not bool((nodes.diff() > 0).all()):
        distinct, inverse = nodes.unique(return_inverse=True)
        return embed_at(network, features, distinct, snapshots)[inverse]
    network.expect_seeds(features, nodes)
    batch_size = network.nodes_at_once
    if batch_size is None and network.encoder and len(snapshots) == 1:
        batch_size = network.encoder.nodes_at_once
    output = features.prototype.new_zeros(len(nodes), len(snapshots), network.width)
    with network.inferring():
        for indices, query in iter_queries(features, nodes, snapshots, batch_size, is_sharded=True):
            output[indices] = network.encode(query)
    return distributed.all_reduce(output)


def embed_last(network: Network, features: FeatureStore, nodes: Tensor) -> Tensor:
    """Return [nodes, width]: each node at the end of the last snapshot."""
    return embed_at(network, features, nodes, features.last_snapshot)[:, 0]


def split_snapshots(network: Network, features: FeatureStore, snapshots: range) -> list[range]:
    """Split `snapshots` into windows for which all nodes' embeddings fit in memory."""
    size = budget.get_max_window_snapshots(
        features.prototype, features.graph.num_nodes, network.width
    )
    return [snapshots[window] for window in iter_slices(len(snapshots), size)]


def iter_snapshot_embeddings(
    network: Network, features: FeatureStore, snapshots: range
) -> Iterator[tuple[int, Tensor]]:
    """Yield each snapshot, with all nodes' embeddings [N, width] at its end."""
    all_nodes = torch.arange(features.graph.num_nodes)
    for window in split_snapshots(network, features, snapshots):
        z = embed_at(network, features, all_nodes, window)
        yield from zip(window, z.unbind(1), strict=True)
