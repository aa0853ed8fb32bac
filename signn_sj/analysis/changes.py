"""The change of each node's embedding and firing between consecutive snapshots."""

import numpy as np
import torch

from signn_sj.engine.store import FeatureStore
from signn_sj.model import Model
from signn_sj.models.network import Network
from signn_sj.models.recording.recorder import SpikeRecord, SpikeRecorder, create_recorder
from signn_sj.tasks.inference import iter_snapshot_embeddings
from signn_sj.utils.array_types import Array


def compute_changes(model: Model, features: FeatureStore) -> dict[str, Array]:
    """Return `embedding_change` and `firing_change` as [snapshots, N], if the model has them."""
    recorder = create_recorder(model.encoder, model)
    changes = {}
    with model.inferring():
        if model.encoder:
            # Coarser granularities would add a periodic component to the change.
            encoder = recorder.get_finest_encoder() if recorder else model.encoder
            network = Network(encoder, model.head).eval()
            changes["embedding_change"] = _compute_embedding_change(network, features)
        if recorder and recorder.has_neurons and recorder.has_regular_steps:
            changes["firing_change"] = _compute_firing_change(recorder, features)
    return changes


def _compute_embedding_change(network: Network, features: FeatureStore) -> Array:
    change = np.empty((len(features.snapshots), features.graph.num_nodes), np.float32)
    previous = None
    for t, z in iter_snapshot_embeddings(network, features, features.snapshots):
        change[t] = (z if previous is None else z - previous).norm(dim=1).cpu().numpy()
        previous = z
    return change


def _compute_firing_change(recorder: SpikeRecorder, features: FeatureStore) -> Array:
    """Return the share of the finest granularity's neurons that started or stopped firing."""
    layers = [layer for layer in recorder.layers if layer.key[0] == 1]
    flips = torch.zeros(len(features.snapshots), features.graph.num_nodes, device=features.device)

    def add_record(record: SpikeRecord) -> None:
        if record.layer in layers:
            previous = torch.zeros_like(record.fired)
            previous[1:] = record.fired[:-1] & (record.nodes.diff() == 0)[:, None]
            flips[record.snapshots, record.nodes] += (record.fired != previous).sum(1)

    recorder.record_spikes(features, [add_record])
    return flips.cpu().numpy() / sum(layer.width for layer in layers)
