"""The recorder of `SpikingEncoder`, whose neurons step at fixed snapshots."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from spikingjelly.activation_based import neuron
from torch import Tensor, nn

from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.query import Query
from signn_sj.engine.snapshot import neurons
from signn_sj.engine.snapshot.probes import LayerActivity, install_probe
from signn_sj.engine.snapshot.sampling import sample_subgraph
from signn_sj.engine.store import FeatureStore
from signn_sj.models.network import Network
from signn_sj.models.recording.recorder import (
    BLIF_COST,
    Collector,
    OperationCounts,
    RecordedLayer,
    SpikeRecord,
    SpikeRecorder,
    UpdateCost,
    create_recorder,
    iter_node_queries,
)
from signn_sj.models.spiking import SpikingEncoder
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import take_rows
from signn_sj.utils.array_types import Array

_UPDATE_COSTS = {  # Any other neuron has `BLIF_COST`.
    neuron.IFNode: UpdateCost(macs=0, additions=2),
    neuron.LIFNode: UpdateCost(macs=1, additions=2),
    neuron.ParametricLIFNode: UpdateCost(macs=1, additions=2),
}


@create_recorder.register(SpikingEncoder)
class SnapshotRecorder(SpikeRecorder):
    stack_column = "granularity"
    trace_columns = ("granularity", "layer", "snapshot", "channel", "voltage", "threshold", "spike")

    def __init__(self, encoder: SpikingEncoder, network: Network) -> None:
        self.encoder = encoder
        self.can_count_operations = all(
            module.aggregator is None and module.neuron is not None for module in encoder.layers
        )
        self._layer_by_module = {
            module: RecordedLayer(
                (granularity.stride, depth),
                module.out_feats,
                module.neuron,
                _UPDATE_COSTS.get(type(module.neuron), BLIF_COST),
                granularity,
            )
            for granularity in encoder.granularities
            for depth, module in enumerate(granularity.layers, 1)
        }
        super().__init__(network, list(self._layer_by_module.values()))

    def record_spikes(
        self,
        features: FeatureStore,
        collectors: Sequence[Collector],
        nodes: Tensor | None = None,
        batch_size: int | None = None,
    ) -> None:
        encoder = self.encoder
        depth = len(encoder.layers)
        is_scored = torch.zeros_like(features.snapshot_inputs.rows.born, dtype=torch.bool)

        def emit_record(nodes_by_depth: list[Tensor], activity: LayerActivity) -> None:
            layer = self._layer_by_module[activity.layer]
            chunk_nodes = nodes_by_depth[layer.key[1] - 1][activity.nodes].to(features.device)
            columns = [*activity.rows.pairs, activity.x, *activity.trace]
            node_mask = is_scored[chunk_nodes]
            if not node_mask.all():  # Neighbors are recorded in their own query.
                scored_rows = node_mask.index_select(0, columns[0]).nonzero()[:, 0]
                columns = [column.index_select(0, scored_rows) for column in columns]
            node_index, step, x, spikes, voltage, threshold = columns
            row_nodes = chunk_nodes.index_select(0, node_index)
            snapshots = activity.rows.snapshots.start + activity.rows.snapshots.step * step
            variables = {"voltage": voltage, "threshold": threshold}
            record = SpikeRecord(layer, row_nodes, snapshots, spikes, variables, inputs=x)
            for collect in collectors:
                collect(record)

        self.network.expect_seeds(features, nodes)
        with self.network.inferring():
            for query in iter_node_queries(features, nodes, batch_size):
                is_scored.zero_().index_fill_(0, query.nodes, True)
                if self.network.engine == "fast" and encoder.is_packable(features.spec.inputs.p):
                    subgraph = sample_subgraph(query, encoder.layers)
                    with install_probe(partial(emit_record, subgraph.nodes[-depth:])):
                        encoder.embed_subgraph(subgraph, query.snapshots)
                else:
                    all_nodes = torch.arange(len(is_scored), device=features.device)
                    for activity in self._iter_dgl_activity(query):
                        emit_record([all_nodes] * depth, activity)

    def _iter_dgl_activity(self, query: Query) -> Iterator[LayerActivity]:
        """The DGL engine calls no probe, so replay the neurons on the linear maps' outputs."""
        calls = defaultdict[nn.Module, list[tuple[Tensor, Tensor]]](list)

        def save_call(linear: nn.Module, x: tuple[Tensor], z: Tensor) -> None:
            calls[linear].append((x[0][0], z[0]))  # One row per existing node.

        with ExitStack() as hooks:
            for module in self._layer_by_module:
                hooks.enter_context(module.linear.register_forward_hook(save_call))
            self.encoder.embed_on_dgl(query)
        all_rows = query.features.snapshot_inputs.rows
        for granularity in self.encoder.granularities:
            rows = Rows(all_rows.born, granularity.select_snapshots(all_rows.snapshots))
            order = rows.pairs[1].argsort(stable=True).argsort()  # Step-major to node-major.
            for module in granularity.layers if rows.count else ():
                x, z = (torch.cat(side)[order] for side in zip(*calls[module.linear], strict=True))
                neuron_trace = neurons.trace_neuron(
                    module.neuron, z[:, : module.out_feats], rows, None
                )
                yield LayerActivity(module, slice(None), rows, x, neuron_trace)

    def count_operations(
        self, features: FeatureStore, collectors: Sequence[Collector] = ()
    ) -> OperationCounts:
        counts: OperationCounts = defaultdict(Counter)
        modules = {layer: module for module, layer in self._layer_by_module.items()}

        def count_record(record: SpikeRecord) -> None:
            output_count = modules[record.layer].linear.out_features
            counts[record.layer.key].update(_count_operations(features, record, output_count))

        self.record_spikes(features, [*collectors, count_record])
        return counts

    def estimate_neuron_steps(self, graph: TemporalGraph, nodes: Array) -> int:
        steps = sum(graph.num_snapshots // each.stride for each in self.encoder.granularities)
        return len(nodes) * steps * sum(module.out_feats for module in self.encoder.layers)

    def iter_monitored_nodes(self, query: Query) -> Iterator[Tensor]:
        layers = self.encoder.layers
        yield from sample_subgraph(query, layers).nodes[-len(layers) :]

    def get_finest_encoder(self) -> SpikingEncoder:
        return SpikingEncoder(self.encoder.granularities[:1], "average")


def _count_operations(
    features: FeatureStore, record: SpikeRecord, output_count: int
) -> dict[str, int]:
    """Count the neighbor means, and a linear map with `output_count` outputs."""
    x = record.inputs
    assert x is not None
    channels = record.layer.width
    relation_count = len(features.graph.relations)
    self_width = x.shape[1] // (1 + relation_count)

    # A row is multiplied once per neighbor (past and new together), and once per own mean.
    inputs = features.snapshot_inputs
    row_index = inputs.rows.base[record.nodes] + record.snapshots - inputs.rows.snapshots.start
    fan_out = take_rows(inputs.degrees, row_index)[:, 0].long() + relation_count
    self_nonzero = x[:, :self_width].count_nonzero(1)
    dense_mean_macs = int(fan_out.sum()) * self_width
    sparse_mean_macs = int((self_nonzero * fan_out).sum())

    nonzero_count = int(x.count_nonzero())
    binary_products = 0
    if record.layer.key[1] == 1:
        plain_macs = sparse_mean_macs + nonzero_count * channels
    else:
        plain_macs = dense_mean_macs + x.numel() * channels
        if output_count == channels:  # Without a gate, the previous layer's output is binary.
            binary_products = int(self_nonzero.sum()) * output_count
    return {
        "dense_macs": dense_mean_macs + x.numel() * output_count,
        "nonzero_macs": sparse_mean_macs + nonzero_count * output_count - binary_products,
        "additions": len(x) * output_count + binary_products,
        "neuron_updates": len(x) * channels,
        "plain_macs": plain_macs,
        "plain_additions": len(x) * channels,
    }
