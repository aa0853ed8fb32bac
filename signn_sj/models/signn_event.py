"""Event-driven SiGNN: a spiking memory for each node and each pair, which runs only on their events.

It is ours, and not in the paper. `nn/event_layer.py` has its equations.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.config import setting
from signn_sj.engine.event.inputs import ScanInputs
from signn_sj.engine.event.stack import EventStack, MemoryPlan, NodeStack
from signn_sj.engine.query import EventEmbeddings, EventMemory, KeyTimeQuery, KeyTimes, Query
from signn_sj.engine.staging import DeviceCall
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.features.event_rows import AGE_WIDTH, get_row_width
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, widths
from signn_sj.models.registry import register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Memory, Workload
from signn_sj.models.spiking import NeuronConfig, unread_without_spikes
from signn_sj.nn import BLIFNode, EventLayer
from signn_sj.nn.neurons import get_neurons, make_neuron
from signn_sj.nn.temporal_activation import ACTIVATIONS, SPIKING_ACTIVATIONS
from signn_sj.ops.padding import Padding
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_CHUNK_NODES = 1 << 16
_MAX_RESCANNED_ROWS = 1000  # Of each node of an explained example.
_MAX_DEEP_RESCANNED_ENTRIES = 20_000  # Beyond this, deeper layers rescan only direct partners.


class EventEncoder(Encoder):
    """An embedding is the logarithm of each layer's trace, and the age of the last event.

    Args:
        nodes: The nodes' memory.
        pairs: The pairs' memory, of the same widths, if the task asks about pairs.
        readout: The width of a last layer on the embeddings of nodes, or 0 for none.
        dropout: After that layer.
    """

    nodes_at_once: int

    def __init__(
        self, nodes: NodeStack, pairs: EventStack | None, readout: int, dropout: float
    ) -> None:
        super().__init__()
        self.nodes = nodes
        self.pairs = pairs
        # Deeper layers need the partners' rows, which each part would scan again.
        self.nodes_at_once = _CHUNK_NODES * (1 if len(nodes.layers) == 1 else 64)
        self.out_feats = sum(layer.out_feats for layer in nodes.layers) + AGE_WIDTH
        self.readout = nn.Sequential()
        if readout:
            self.readout.extend(
                [nn.Linear(self.out_feats, readout), nn.ReLU(), nn.Dropout(dropout)]
            )
            self.out_feats = readout

    @property
    def stacks(self) -> dict[str, EventStack]:
        return {"nodes": self.nodes} | ({"pairs": self.pairs} if self.pairs else {})

    def remember(self, features: FeatureStore, whole: bool) -> EventMemory:
        if not features.spec.is_timed:  # The node features then depend on the snapshot.
            return super().remember(features, whole)
        inputs = features.event_inputs.timed
        readers = (stack.create_reader(inputs, whole) for stack in self.stacks.values())
        return EventMemory(features.device, *readers)

    def select_dependencies(self, features: FeatureStore, nodes: KeyTimes) -> Array:
        """Select each node's latest rows, and the rows that give the ages of their partners."""
        entries = features.entries
        is_earlier = entries.time < nodes.time[0]
        if len(self.nodes.layers) > 1 and is_earlier.sum() <= _MAX_DEEP_RESCANNED_ENTRIES:
            return is_earlier
        rows = features.event_inputs.timed.rows
        row, _ = rows.nodes.find(entries.node, np.nextafter(entries.time, np.inf))
        by_node = (np.unique(row[is_earlier & (entries.node == node)]) for node in nodes.key)
        latest = np.concatenate([node_rows[-_MAX_RESCANNED_ROWS:] for node_rows in by_node])
        adjacent = rows.get_partner_rows(latest).rows
        selected = np.concatenate([latest, adjacent, adjacent - 1, adjacent - 2])
        return is_earlier & np.isin(row, selected)

    def embed(self, query: Query) -> Tensor:
        features = query.features
        nodes = query.seeds.numpy()
        if features.spec.is_timed:  # Every snapshot has the same inputs, so one scan serves all.
            times = features.get_end_times(query.snapshots)
            return self._embed(features.event_inputs.timed, nodes, times)
        parts = [
            self._embed(
                features.event_inputs.get_scan_inputs(query.view, t),
                nodes,
                features.get_end_times([t]),
            )
            for t in query.snapshots
        ]
        return torch.cat(parts, 1) if parts[1:] else parts[0]  # `cat` would copy even one.

    def _embed(self, inputs: ScanInputs, nodes: Array, times: Array) -> Tensor:
        read = self.nodes.create_reader(inputs, whole=False)
        out = read.rate.new_empty(len(nodes), len(times), self.out_feats)
        for part in iter_slices(len(nodes), self.nodes_at_once):
            chunk = nodes[part]
            values = read(KeyTimes(chunk.repeat(len(times)), np.tile(times, len(chunk))))
            out[part] = self._read_out(values).unflatten(0, (len(chunk), -1))
        return out

    def _read_out(self, values: Tensor) -> Tensor:
        has_had_event = values[:, -AGE_WIDTH, None]
        return self.readout(values) * has_had_event

    def prepare(self, query: Query | KeyTimeQuery, padding: Padding) -> DeviceCall | None:
        if isinstance(query, KeyTimeQuery):
            plans = [
                stack.plan_memory(query.features.event_inputs.timed, keys, padding[name])
                for (name, stack), keys in zip(
                    self.stacks.items(), (query.nodes, query.pairs), strict=False
                )
            ]
            return DeviceCall(self._recall_plans, (*plans,))
        features = query.features
        if len(query.snapshots) > 1:
            return None
        inputs = features.event_inputs.get_scan_inputs(query.view, query.snapshots[0])
        times = features.get_end_times(query.snapshots).repeat(len(query.seeds))
        keys = KeyTimes(query.seeds.numpy(), times)
        return DeviceCall(self._embed_plan, (self.nodes.plan_memory(inputs, keys, padding),))

    def _recall_plans(
        self, node_plan: MemoryPlan, pair_plan: MemoryPlan | None = None
    ) -> EventEmbeddings:
        nodes = self.nodes.read_memory(node_plan)
        if self.pairs is None or pair_plan is None:
            return EventEmbeddings(nodes, nodes.new_empty(0, 0))
        return EventEmbeddings(nodes, self.pairs.read_memory(pair_plan))

    def _embed_plan(self, plan: MemoryPlan) -> Tensor:
        return self._read_out(self.nodes.read_memory(plan))[:, None]

    @contextmanager
    def showing_spikes(self, show: Callable[[Tensor], None]) -> Iterator[None]:
        with ExitStack() as hooks:
            for neuron in get_neurons(self).values():
                hooks.enter_context(neuron.register_forward_hook(lambda _, x, out: show(out)))
            yield


@register_encoder("event")
@dataclass(frozen=True)
class EventConfig(NeuronConfig, EncoderConfig):
    reads_events = True
    hidden: tuple[int, ...] = widths(16)
    time_decades: float = setting(5.0, 0, 12)
    activation: str = setting("blif", choices=ACTIVATIONS)
    readout: int = setting(256, 0, 4096)
    dropout: float = dropout_rate(0.3)
    spike_penalty: float = setting(0.0, 0, 10**4)

    def unread(self) -> dict[str, str]:
        unread = super().unread() | ({} if self.readout else {"dropout": "with readout=0"})
        return unread | unread_without_spikes(self.activation)

    def build(self, shape: Shape) -> EventEncoder:
        earlier = self.hidden[:-1]
        node_inputs = [shape.event_feats, *(2 * width for width in earlier)]
        nodes = NodeStack([*map(self._layer, node_inputs, self.hidden)], shape.in_feats)
        pairs = None
        if shape.has_pairs:
            pairs = EventStack([*map(self._layer, [shape.event_feats, *earlier], self.hidden)])
        encoder = EventEncoder(nodes, pairs, 0 if shape.is_timed else self.readout, self.dropout)
        encoder.spike_penalty = self.spike_penalty
        return encoder

    def _layer(self, in_feats: int, width: int) -> EventLayer:
        neuron = None
        if self.activation in SPIKING_ACTIVATIONS:
            neuron = make_neuron(self.neuron, width, self.surrogate)
            if not isinstance(neuron, BLIFNode):
                raise InputError(
                    f"{type(neuron).__name__} does not take the time since its last step. Use a "
                    'BLIFNode or a subclass of it, or else `model="signn_plus"`.'
                )
            # Through the resets, a gradient can grow without bound over thousands of events.
            neuron.detach_reset = True
        time_units = torch.logspace(0, -self.time_decades, width)
        return EventLayer(in_feats, time_units, neuron, self.activation)

    def memory(self, size: GraphSize) -> Memory:
        if not size.is_timed:  # It scans in chunks, and keeps only the inputs of the nodes' rows.
            return Memory(0, table=2 * size.edges * get_row_width(size.slots - 1, size.edge_feats))
        # An edge makes up to two rows of nodes and two of pairs, each with inputs and an index.
        row = sum(self.hidden) + size.slots + 30
        return Memory(4 * size.edges * row + 3 * size.nodes * size.in_feats, table=0)

    def step_floats(self, size: GraphSize, workload: Workload) -> float:
        share = min(workload.seeds / size.nodes, 1) if len(self.hidden) == 1 else 1
        return 2 * size.edges * share * (2 * size.in_feats + 8 * sum(self.hidden))


register_model(
    "signn_event",
    encoder="event",
    nodes={
        "structure_dims": 16,
        "structure_rounds": 4,
        "structure_decay": 0.05,
        "warm_start": False,
        "label_inputs": True,
        "propagation": True,
        "folds": 10,
        "hidden": (32,),
        "readout": 64,
        "dropout": 0.5,
        "time_decades": 2.0,
        "epochs": 10,
        "nodes_per_epoch": 100_000,
        "batch_size": 512,
        "lr": 0.02,
    },
    large_graphs={
        "structure_dims": 0,
        "structure_rounds": 8,
        "structure_decay": 0.0,
        "warm_start": True,
        "folds": 5,  # Label propagation takes much of the time, and runs once for each fold.
        "lr": 0.01,
        "weight_decay": 1.0,
    },
    # The structural features must then tell small communities apart on their own.
    without_labels={
        "structure_dims": 384,
        "hidden": (128,),
        "readout": 256,
        "dropout": 0.3,
        "epochs": 20,
    },
    events={"epochs": 9, "batch_size": 1024, "batches": 32, "lr": 0.03, "weight_decay": 0.1},
    questions={
        "hidden": (24,),
        "epochs": 16,
        "batch_size": 1024,
        "batches": 32,
        "lr": 0.02,
        "weight_decay": 0.03,
    },
)
