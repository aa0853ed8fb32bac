"""The interface through which analyses read the neuron activity of any encoder."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.query import Query, iter_queries
from signn_sj.engine.store import FeatureStore
from signn_sj.models.encoder import Encoder
from signn_sj.models.network import Network
from signn_sj.nn import BLIFNode
from signn_sj.nn.granularity import Granularity
from signn_sj.nn.neurons import Neuron
from signn_sj.utils.array_types import Array

type LayerKey = tuple[int | str, int]  # The stack, and the depth in it from 1.
type OperationCounts = dict[LayerKey, Counter[str]]
type Collector = Callable[[SpikeRecord], None]


class UpdateCost(NamedTuple):
    """Operations in one step of one neuron. A subtraction or comparison counts as an addition."""

    macs: int
    additions: int


# One multiply-add each to charge and to adapt; one subtraction and two comparisons.
BLIF_COST = UpdateCost(macs=2, additions=3)


@dataclass(frozen=True, eq=False)
class RecordedLayer:
    """The static description of one layer."""

    key: LayerKey
    width: int
    neuron: Neuron | None
    update_cost: UpdateCost
    granularity: Granularity | None = None  # Set if all existing nodes step at fixed snapshots.
    trace_rate: Tensor | None = None  # [C]. Set if the spikes accumulate in a decaying trace.


@dataclass(frozen=True, eq=False)
class SpikeRecord:
    """The complete histories of some nodes in one layer: one row per step, grouped by node."""

    layer: RecordedLayer
    nodes: Tensor  # [rows]. For the neurons of a pair, its source node.
    snapshots: Tensor  # [rows]
    spikes: Tensor  # [rows, C]
    variables: dict[str, Tensor]  # [rows, C] each: "voltage" and "threshold", or "trace".
    times: Array | None = None  # [rows]. Set if steps occur at event times.
    inputs: Tensor | None = None  # [rows, inputs of the layer's linear map]

    @cached_property
    def fired(self) -> Tensor:
        return self.spikes != 0

    @cached_property
    def positive(self) -> Tensor:
        """The mask of positive spikes. A BLIF spike takes the sign of its voltage, if recorded."""
        if isinstance(self.layer.neuron, BLIFNode) and "voltage" in self.variables:
            return self.fired & (self.variables["voltage"] >= 0)
        return self.spikes > 0

    @cached_property
    def node_totals(self) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct nodes [N], their step counts [N, 1] and their spike counts [N, C]."""
        nodes, index, steps = self.nodes.unique_consecutive(return_inverse=True, return_counts=True)
        counts = self.spikes.new_zeros(len(nodes), self.layer.width)
        return nodes, steps[:, None], counts.index_add_(0, index, self.fired.to(counts.dtype))


class SpikeRecorder(ABC):
    """Runs a network's encoder over a graph, and passes `SpikeRecord`s to collectors."""

    stack_column: ClassVar[str]  # The table column for the first item of a `LayerKey`.
    trace_columns: ClassVar[tuple[str, ...]]  # The columns of `analysis.traces`, after the node.
    can_count_operations = True

    def __init__(self, network: Network, layers: Sequence[RecordedLayer]) -> None:
        self.network = network
        self.layers = layers
        self.has_neurons = layers[0].neuron is not None
        self.has_regular_steps = layers[0].granularity is not None

    @abstractmethod
    def record_spikes(
        self,
        features: FeatureStore,
        collectors: Sequence[Collector],
        nodes: Tensor | None = None,
        batch_size: int | None = None,
    ) -> None:
        """Record each step of each layer once, in the view that scores its node.

        With `nodes`, only those nodes' own neurons are recorded, and none of pairs.
        """

    @abstractmethod
    def count_operations(
        self, features: FeatureStore, collectors: Sequence[Collector] = ()
    ) -> OperationCounts:
        """Count the operations of one inference pass. `collectors` share that pass if possible."""

    @abstractmethod
    def estimate_neuron_steps(self, graph: TemporalGraph, nodes: Array) -> int:
        """Return an upper bound on the single-neuron steps that are recorded for `nodes`."""

    def iter_monitored_nodes(self, query: Query) -> Iterator[Tensor]:
        """With `has_regular_steps`, yield the nodes that each layer computes for `query`."""
        raise NotImplementedError

    def get_finest_encoder(self) -> Encoder | None:
        """Return the encoder without any layers that skip snapshots."""
        return self.network.encoder


@singledispatch
def create_recorder(encoder: Encoder | None, network: Network) -> SpikeRecorder | None:
    """Return the recorder for `network.encoder`, or `None` if its class has none."""
    return None


def iter_node_queries(
    features: FeatureStore, nodes: Tensor | None = None, batch_size: int | None = None
) -> Iterator[Query]:
    """Yield queries for the last snapshot that cover `nodes`, or all nodes, exactly once."""
    nodes = torch.arange(features.graph.num_nodes) if nodes is None else nodes.unique()
    for _, query in iter_queries(features, nodes, features.last_snapshot, batch_size):
        yield query
