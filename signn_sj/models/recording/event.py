"""The recorder of `EventEncoder`, whose neurons step at the events of their node or pair."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.event.inputs import ScanInputs
from signn_sj.engine.store import FeatureStore
from signn_sj.features.keyed import split_pair_key
from signn_sj.models.network import Network
from signn_sj.models.recording.recorder import (
    BLIF_COST,
    Collector,
    LayerKey,
    OperationCounts,
    RecordedLayer,
    SpikeRecord,
    SpikeRecorder,
    create_recorder,
    iter_node_queries,
)
from signn_sj.models.signn_event import EventEncoder
from signn_sj.nn import EventLayer
from signn_sj.utils.array_types import Array

_UPDATE_COST = BLIF_COST._replace(macs=BLIF_COST.macs + 1)  # The voltage also leaks.

# From a module's positional arguments to the operation counts of that call.
type _CountRule = Callable[..., dict[str, int]]


@create_recorder.register(EventEncoder)
class EventRecorder(SpikeRecorder):
    stack_column = "memory"
    trace_columns = ("layer", "time", "channel", "spike", "trace")

    def __init__(self, encoder: EventEncoder, network: Network) -> None:
        self.encoder = encoder
        layers = [
            RecordedLayer(
                (name, depth), module.out_feats, module.neuron, _UPDATE_COST, trace_rate=module.rate
            )
            for name, stack in encoder.stacks.items()
            for depth, module in enumerate(stack.layers, 1)
        ]
        super().__init__(network, layers)

    def record_spikes(
        self,
        features: FeatureStore,
        collectors: Sequence[Collector],
        nodes: Tensor | None = None,
        batch_size: int | None = None,
    ) -> None:
        node_numbers = np.arange(features.graph.num_nodes)
        is_requested = nodes is None or np.isin(node_numbers, nodes.numpy())
        for inputs, is_scored in _iter_view_inputs(features):
            for name in self.encoder.stacks if nodes is None else ["nodes"]:
                for record in self._iter_records(features, inputs, name, is_scored & is_requested):
                    for collect in collectors:
                        collect(record)

    def _iter_records(
        self, features: FeatureStore, inputs: ScanInputs, stack_name: str, node_mask: Array
    ) -> Iterator[SpikeRecord]:
        stack = self.encoder.stacks[stack_name]
        layers = [layer for layer in self.layers if layer.key[0] == stack_name]
        to_device = partial(torch.as_tensor, dtype=torch.long, device=features.device)
        keyed = stack.get_keyed_rows(inputs)
        key_nodes = keyed.keys if stack is self.encoder.nodes else split_pair_key(keyed.keys)[0]
        selected_rows = node_mask[key_nodes][keyed.owner].nonzero()[0]
        for chunk in stack.split_rows(inputs, selected_rows):
            rows = selected_rows[chunk]
            times = keyed.time[rows]
            nodes = to_device(key_nodes[keyed.owner[rows]])
            snapshots = to_device(features.graph.timeline.get_index(times))
            layer_spikes: list[Tensor] = []
            with self.network.inferring(), self.encoder.showing_spikes(layer_spikes.append):
                passes = stack.run(inputs, rows)
            for layer, (prefixes, output), spikes in zip(layers, passes, layer_spikes, strict=True):
                index = to_device(prefixes.get_indices(rows))
                variables = {"trace": output.trace[index]}
                yield SpikeRecord(layer, nodes, snapshots, spikes[index], variables, times)

    def count_operations(
        self, features: FeatureStore, collectors: Sequence[Collector] = ()
    ) -> OperationCounts:
        if collectors:  # Recording repeats rows across chunks, so it cannot share the counted pass.
            self.record_spikes(features, collectors)
        counts: OperationCounts = defaultdict(Counter)

        def count_call(key: LayerKey, rule: _CountRule, _: nn.Module, arguments: Any) -> None:
            counts[key].update(rule(*arguments))

        network = self.network
        with ExitStack() as hooks, network.inferring():
            for module, key, rule in self._iter_count_rules():
                hook = partial(count_call, key, rule)
                hooks.enter_context(module.register_forward_pre_hook(hook))
            if features.spec.is_timed:
                network.remember(features, whole=True)
            else:
                batch_size = network.nodes_at_once or self.encoder.nodes_at_once
                for query in iter_node_queries(features, batch_size=batch_size):
                    network.encode(query)
        return counts

    def _iter_count_rules(self) -> Iterator[tuple[nn.Module, LayerKey, _CountRule]]:
        """Yield each module that computes, with the layer that it counts for and its rule."""
        nodes = self.encoder.nodes
        pathways = nodes.layers[0].linear.out_features // nodes.layers[0].out_feats
        for name, stack in self.encoder.stacks.items():
            for depth, layer in enumerate(stack.layers, 1):
                rule = partial(_count_linear, layer.linear, pathways, reads_spikes=depth > 1)
                yield layer.linear, (name, depth), rule
                yield layer, (name, depth), partial(_count_updates, layer)
        for linear in (nodes.own, nodes.partners) if nodes.in_feats else ():
            yield linear, ("nodes", 1), partial(_count_linear, linear, pathways)
        for depth, mean in enumerate(nodes.means, 1):
            yield mean, ("nodes", depth), partial(_count_mean, pathways if depth == 1 else 1)
        for readout in self.encoder.readout[:1].children():
            yield readout, ("readout", 1), partial(_count_linear, readout, 1)

    def estimate_neuron_steps(self, graph: TemporalGraph, nodes: Array) -> int:
        event_count = np.isin(graph.src, nodes).sum() + np.isin(graph.dst, nodes).sum()
        return int(event_count) * len(self.encoder.nodes.rate)


def _iter_view_inputs(features: FeatureStore) -> Iterator[tuple[ScanInputs, Array]]:
    """Yield each view's inputs, with the mask of the nodes that are scored in that view."""
    if features.spec.is_timed:
        yield features.event_inputs.timed, np.ones(features.graph.num_nodes, bool)
        return
    node_views = features.views.node_view.numpy()
    for view in np.unique(node_views).tolist():
        inputs = features.event_inputs.get_scan_inputs(view, features.last_snapshot[0])
        yield inputs, node_views == view


def _count_linear(
    linear: Any, pathways: int, x: Tensor, reads_spikes: bool = False
) -> dict[str, int]:
    """The plain layer has one of the `pathways` (current and gate), and no zeros from spikes."""
    output_count = linear.out_features
    nonzero_count = int(x.count_nonzero())
    binary_count = int((x == 1).sum()) if reads_spikes else 0
    return {
        "dense_macs": x.numel() * output_count,
        "nonzero_macs": (nonzero_count - binary_count) * output_count,
        "additions": binary_count * output_count,
        "plain_macs": (x.numel() if reads_spikes else nonzero_count) * output_count // pathways,
    }


def _count_mean(pathways: int, matrix: Any, x: Tensor) -> dict[str, int]:
    dense_macs = len(matrix.column) * x.shape[1]
    return {
        "dense_macs": dense_macs,
        "nonzero_macs": int(x.count_nonzero(1)[matrix.column].sum()),
        "plain_macs": dense_macs // pathways,
    }


def _count_updates(layer: EventLayer, x: Tensor, *_: object) -> dict[str, int]:
    """Each channel's trace decays by one multiply-add per row."""
    update_count = len(x) * layer.out_feats
    counts = dict.fromkeys(("dense_macs", "nonzero_macs", "plain_macs"), update_count)
    return counts | {"neuron_updates": 0 if layer.neuron is None else update_count}
