"""Logits and decisions of node classification, without gradients."""

from collections.abc import Iterator

import torch
from torch import Tensor

from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.calibration import Calibration, Decisions, decide_classes
from signn_sj.models.network import Network
from signn_sj.tasks.inference import embed_last
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_CHUNK_LOGITS = 2**15  # It keeps the head's intermediates in cache.


def get_head_inputs(features: FeatureStore, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nodes' own features, and their propagated labels."""
    return features.node_features[upload(nodes, features.device)], features.propagated(nodes)


def _iter_logits(
    network: Network, features: FeatureStore, nodes: Tensor, embeddings: Tensor
) -> Iterator[Tensor]:
    chunk_size = max(1, _CHUNK_LOGITS // len(features.graph.classes))
    features.propagated.prepare_for(nodes)
    with network.inferring():
        for chunk, z in zip(nodes.split(chunk_size), embeddings.split(chunk_size), strict=True):
            yield network.head(z, *get_head_inputs(features, chunk))


def compute_logits(network: Network, features: FeatureStore, nodes: Array | Tensor) -> Tensor:
    """Return [nodes, classes], from all neighbors and without gradients."""
    indices = torch.as_tensor(nodes)
    embeddings = embed_last(network, features, indices)
    return torch.cat([*_iter_logits(network, features, indices, embeddings)])


def classify_embeddings(
    network: Network,
    features: FeatureStore,
    nodes: Tensor,
    embeddings: Tensor,
    calibration: Calibration | None,
) -> Decisions:
    # Preallocated, because small results between large temporaries would fragment the heap.
    decisions = Decisions.allocate(len(nodes), len(features.graph.classes))
    start = 0
    for logits in _iter_logits(network, features, nodes, embeddings):
        for column, values in zip(decisions, decide_classes(logits, calibration), strict=True):
            column[start : start + len(logits)] = values
        start += len(logits)
    return decisions


def classify_nodes(
    network: Network, features: FeatureStore, nodes: Array, calibration: Calibration | None
) -> Decisions:
    indices = torch.as_tensor(nodes)
    embeddings = embed_last(network, features, indices)
    return classify_embeddings(network, features, indices, embeddings, calibration)
