"""Running a spiking encoder on further snapshots, from an initial state to a final one."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import Hashes, mix
from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.layers import run_layers
from signn_sj.engine.snapshot.pooling import merge_in_chunks
from signn_sj.engine.snapshot.sampling import sample_subgraph
from signn_sj.engine.state import EncoderState, KeyedTensors
from signn_sj.engine.store import FeatureStore
from signn_sj.features.diffusion import DiffusionState
from signn_sj.models.encoder import Encoder
from signn_sj.models.spiking import SpikingEncoder
from signn_sj.nn import TAConv
from signn_sj.nn.stepping import State, get_rest_state
from signn_sj.ops.buffers import empty
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import take_rows
from signn_sj.utils.devices import upload

_DIFFUSION: tuple[int, ...] = (0,)  # Its index in `EncoderState.inputs`.


@dataclass(frozen=True)
class SnapshotScan:
    """Its state has `neurons` by (view, granularity, layer), and `outputs` by (granularity, snapshot).

    `outputs` are the last layer's, within the pooling window. `inputs` has the structural features
    from which a warm start continues.
    An unlabelled node has state in its fold's view and in the full one, so it can get a label later.
    """

    encoder: SpikingEncoder

    def advance(self, features: FeatureStore, state: EncoderState, stop: int) -> EncoderState:
        """Return the state after the first `stop` snapshots."""
        if state.snapshot_count >= stop:
            return state
        features = features.select_snapshots(range(state.snapshot_count, stop))
        width = max(layer.out_feats for layer in self.encoder.layers)
        windows = features.snapshot_inputs.builder.split_snapshots(width)
        for window in windows:
            window_features = features if len(windows) == 1 else features.select_snapshots(window)
            state = self._run_window(window_features, state)
        return state

    def _run_window(self, features: FeatureStore, state: EncoderState) -> EncoderState:
        encoder = self.encoder
        diffusion = features.snapshot_inputs.diffusion
        diffusion.state = _restore_diffusion(features.graph, state)
        neurons = dict(state.neurons)
        new_outputs = defaultdict[tuple[int, ...], list[KeyedTensors]](list)
        for view, seeds in _get_nodes_by_view(features):
            # Any node may become a seed's neighbor, so the layers before the last run on all.
            query = Query(features, seeds, features.snapshots, view)
            subgraph = sample_subgraph(query, encoder.layers, keep_all=True)
            layer_nodes = subgraph.nodes[-len(encoder.layers) :]
            keys = [features.graph.keys[nodes.numpy()] for nodes in layer_nodes]
            output_keys = mix(keys[-1], view)
            for g, granularity in enumerate(encoder.granularities):
                if not (snapshots := granularity.select_snapshots(features.snapshots)):
                    continue
                layers = granularity.layers
                initial = [
                    _gather_state(neurons.get((view, g, i)), keys[i], layer)
                    for i, layer in enumerate(layers)
                ]
                output, final = run_layers(layers, subgraph.build_blocks(snapshots), starts=initial)
                output = output[:]  # It may be on disk.
                neurons |= {(view, g, i): KeyedTensors(keys[i], x) for i, x in enumerate(final)}
                rows = Rows(features.snapshot_inputs.rows.born[query.nodes], snapshots)
                for step in range(rows.steps)[-granularity.pooling.window :]:
                    exists = rows.first <= step
                    values = (output[rows.base[exists] + step],)
                    table = KeyedTensors(output_keys[exists.cpu().numpy()], values)
                    new_outputs[g, snapshots[step]].append(table)

        stop = features.snapshots.stop
        outputs = state.outputs | {key: _concatenate(parts) for key, parts in new_outputs.items()}
        windows = [
            g.select_snapshots(range(stop))[-g.pooling.window :] for g in encoder.granularities
        ]
        outputs = {key: table for key, table in outputs.items() if key[1] in windows[key[0]]}
        inputs = {}
        if diffusion.state:
            existing_keys = features.graph.keys[features.graph.born < stop]
            inputs[_DIFFUSION] = KeyedTensors(existing_keys, (diffusion.state.values,))
        return EncoderState(stop, neurons, inputs, outputs)

    def read_embeddings(self, features: FeatureStore, state: EncoderState) -> Tensor:
        """Return [N, width]: every node pooled over its window, in its own view."""
        views = features.views
        view = views.node_view.numpy() if features.spec.labels.as_inputs else views.full
        node_keys = pd.Index(mix(features.graph.keys, view))
        pooled = []
        for g, granularity in enumerate(self.encoder.granularities):
            pooling = granularity.pooling
            snapshots = granularity.select_snapshots(range(state.snapshot_count))
            latest_first = snapshots[::-1][: pooling.window]
            ages = torch.arange(len(latest_first), device=features.device)
            # Row 0 collects the rows of other views.
            total = features.prototype.new_zeros(1 + len(node_keys), pooling.out_feats)
            for age, t in zip(ages, latest_first, strict=True):
                keys, (values,) = state.outputs[g, t]
                row = torch.from_numpy(node_keys.get_indexer(keys) + 1).to(features.device)
                total.index_add_(0, row, pooling.weigh(values, age[None]))
            pooled.append(total[1:])
        return merge_in_chunks(self.encoder.merge, pooled)

    def estimate_bytes(self, features: FeatureStore) -> int:
        """Estimate two states, from before and after the latest snapshot, and the pooling window."""
        encoder = self.encoder
        *lower_widths, last_width = (
            layer.out_feats * len(list(layer.neuron.memories())) if layer.neuron else 0
            for layer in encoder.layers
        )
        has_views = features.spec.labels.as_inputs
        lower_copies, last_copies = (features.views.full + 1, 2) if has_views else (1, 1)
        width = lower_copies * sum(lower_widths) + last_copies * last_width
        row_count = sum(
            features.snapshot_inputs.rows.count // g.stride for g in encoder.granularities
        )
        window = row_count * last_copies * encoder.layers[-1].out_feats
        state_width = len(encoder.granularities) * width + features.spec.inputs.structure_dims
        return 4 * (2 * features.graph.num_nodes * state_width + window)


def create_snapshot_scan(encoder: Encoder | None, p: float) -> SnapshotScan | None:
    """Return the scan, if the encoder can continue from a state with neighbor means of this `p`."""
    if isinstance(encoder, SpikingEncoder) and encoder.is_packable(p):
        return SnapshotScan(encoder)
    return None


def _restore_diffusion(graph: TemporalGraph, state: EncoderState) -> DiffusionState | None:
    if _DIFFUSION not in state.inputs:
        return None
    keys, (values,) = state.inputs[_DIFFUSION]
    index = pd.Index(keys).get_indexer(graph.keys[graph.born < state.snapshot_count])
    return DiffusionState(state.snapshot_count, take_rows(values, upload(index, values.device)))


def _concatenate(parts: list[KeyedTensors]) -> KeyedTensors:
    keys = np.concatenate([part.keys for part in parts])
    return KeyedTensors(keys, (torch.cat([part.values[0] for part in parts]),))


def _get_nodes_by_view(features: FeatureStore) -> list[tuple[int, Tensor]]:
    """Return each view, with the nodes whose last layer has state in it."""
    views = features.views
    if not features.spec.labels.as_inputs:
        return [(views.full, torch.arange(len(views.node_view)))]
    masks = [*(views.fold == fold for fold in range(views.full)), views.node_view == views.full]
    return [(view, mask.nonzero()[:, 0]) for view, mask in enumerate(masks)]


def _gather_state(stored: KeyedTensors | None, keys: Hashes, layer: TAConv) -> State | None:
    """Return the state of the nodes with these `keys`. New nodes are at rest."""
    if stored is None or layer.neuron is None or not len(stored.keys):
        return None
    if np.array_equal(stored.keys, keys):
        return stored.values
    prototype = stored.values[0]
    index = torch.from_numpy(pd.Index(stored.keys).get_indexer(keys)).to(prototype.device)
    new_nodes = (index < 0).nonzero()[:, 0]
    at_rest = get_rest_state(layer.neuron, prototype.new_zeros(len(new_nodes), layer.out_feats))

    def gather(values: Tensor, rest: Tensor) -> Tensor:
        output = empty(values, len(keys), *values.shape[1:])
        torch.index_select(values, 0, index.clamp_min(0), out=output)
        return output.index_copy_(0, new_nodes, rest)

    return tuple(map(gather, stored.values, at_rest))
