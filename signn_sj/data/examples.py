"""The table of labelled examples that a task trains and scores on."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.utils.array_types import Array


def _create_empty_column() -> Array:
    return np.arange(0)


@dataclass(frozen=True, eq=False)
class Examples:
    """A table with a row for each example. Index it with a mask, indices or a slice.

    The columns after `target` are optional.

    Attributes:
        nodes: `[examples, 1]` with a node number, or `[examples, 2]` with a source and a target.
        time: An example is predicted from the events strictly before its time.
        target: Its class index, or its number.
        edge: The index of the edge that it labels.
        snapshot: The snapshot that contains `time`.
        label_snapshot: The snapshot in which its target becomes known.
        attributes: `[examples, any]`. Further values for the head.
    """

    nodes: Array
    time: Array
    target: Array
    edge: Array = field(default_factory=_create_empty_column)
    snapshot: Array = field(default_factory=_create_empty_column)
    label_snapshot: Array = field(default_factory=_create_empty_column)
    attributes: Array = field(default_factory=_create_empty_column)

    @classmethod
    def from_nodes(cls, nodes: Array, time: Array | float, target: Array | None = None) -> Self:
        """Create examples about single nodes.

        Args:
            nodes: `[examples]`. The node numbers.
            time: One time for all examples, or one for each.
            target: The targets. Prediction needs none.
        """
        target = np.full(len(nodes), -1) if target is None else target
        return cls(nodes[:, None], np.full(len(nodes), time, np.float64), target)

    @classmethod
    def from_edges(cls, graph: TemporalGraph) -> Self:
        """Create an example for each edge, in file order. A missing label is -1, or NaN for numbers.

        Args:
            graph: The graph.
        """
        target = graph.edge_label if graph.edge_value is None else graph.edge_value
        target = np.full(graph.num_edges, -1) if target is None else target
        snapshot = graph.start.astype(np.int64)
        nodes = np.column_stack([graph.src, graph.dst])
        return cls(nodes, graph.time, target, np.arange(graph.num_edges), snapshot, snapshot)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, index: Array | slice) -> Self:
        columns = (getattr(self, column.name) for column in fields(self))
        return type(self)(*(values[index] if len(values) else values for values in columns))

    @property
    def src(self) -> Array:
        """The first node of each example."""
        return self.nodes[:, 0]

    @property
    def dst(self) -> Array:
        """The last node of each example."""
        return self.nodes[:, -1]

    def select_snapshots(self, snapshots: range) -> Self:
        """Return the examples whose `label_snapshot` is in a range.

        Args:
            snapshots: That range.
        """
        snapshot = self.label_snapshot
        return self[(snapshots.start <= snapshot) & (snapshot < snapshots.stop)]

    def sort_by_time(self, graph: TemporalGraph) -> Self:
        """Return the examples by time, with ties in an order that is independent of the file's.

        Args:
            graph: The graph that numbers the nodes.
        """
        keys = graph.keys[self.nodes]
        keys = keys if graph.directed else np.sort(keys, 1)
        return self[np.lexsort((self.target, *keys.T, self.time))]


class Links(NamedTuple):
    """Directed pairs of nodes, each with a time."""

    src: Array
    dst: Array
    time: Array

    def select(self, index: Array | slice) -> "Links":
        return Links(*(column[index] for column in self))


def subsample_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.arange(min(count, max_count)) * count // max(min(count, max_count), 1)


class NodeIdSource(Protocol):
    def node_table(self, nodes: Array) -> pd.DataFrame: ...


def create_pair_table(graph: NodeIdSource, **columns: Array) -> pd.DataFrame:
    """Return the user's ids for each column of node numbers, and their types in a typed graph."""
    tables = (
        graph.node_table(nodes).rename(columns={"node": name, "node_type": f"{name}_type"})
        for name, nodes in columns.items()
    )
    return pd.concat(tables, axis=1)


def create_edge_table(graph: TemporalGraph, edges: Array) -> pd.DataFrame:
    """Return `src`, `dst` and `time` of some edges, in the user's ids and units."""
    table = create_pair_table(graph, src=graph.src[edges], dst=graph.dst[edges])
    residuals = None if graph.time_residual is None else graph.time_residual[edges]
    return table.assign(time=graph.timeline.export_times(graph.time[edges], residuals))
