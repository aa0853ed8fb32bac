"""The event table, from which all features of a node's or a pair's history are computed."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.features.keyed import KeyedRows
from signn_sj.utils.array_types import Array


class NodeIndex(NamedTuple):
    """Row i of `rows` is the event `order[i]`."""

    rows: KeyedRows
    order: Array


@dataclass(frozen=True, eq=False)
class EventTable:
    """Each edge once for each endpoint. An edge that ends has two more events at its end time."""

    graph: TemporalGraph  # All other fields are columns.
    node: Array
    partner: Array
    time: Array
    edge: Array  # The index among the edges of `graph`.
    is_target: Array  # Whether `node` is the edge's `dst`.
    is_ending: Array

    @staticmethod
    def from_graph(graph: TemporalGraph) -> "EventTable":
        """Return the events of all sources in edge order, followed by those of all targets."""
        edge = np.arange(graph.num_edges, dtype=np.int32)
        src, dst, time = graph.src, graph.dst, graph.time
        is_ending = np.broadcast_to(False, 2 * len(edge))
        if graph.end is not None:
            ended = edge[np.isfinite(graph.end)]
            edge = np.append(edge, ended)
            src, dst, time = src[edge], dst[edge], np.append(time, graph.end[ended])
            is_ending = np.tile(np.arange(len(edge)) >= graph.num_edges, 2)
        return EventTable(
            graph,
            node=np.append(src, dst),
            partner=np.append(dst, src),
            time=np.tile(time, 2),
            edge=np.tile(edge, 2),
            is_target=np.repeat([False, True], len(edge)),
            is_ending=is_ending,
        )

    def get_columns(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(self.graph, *(column[index] for column in self.get_columns().values()))

    def filter(self, mask: Array) -> Self:
        """Return `self[mask]`, without a copy if `mask` selects every event."""
        return self if mask.all() else self[mask]

    def concat(self, other: Self) -> Self:
        """Append the events of `other`. Each event's `edge` still refers to its original graph."""
        pairs = zip(self.get_columns().values(), other.get_columns().values(), strict=True)
        return type(self)(other.graph, *map(np.concatenate, pairs))

    @property
    def is_incoming(self) -> Array:
        """In an undirected graph, all events are outgoing."""
        return self.is_target & self.graph.directed

    @property
    def is_contact(self) -> Array:
        """Whether each event starts an edge between two different nodes."""
        return ~self.is_ending & (self.node != self.partner)

    @cached_property
    def by_node(self) -> NodeIndex:
        """The events by node and time. Ties go by the partner's hash, which ignores file order."""
        order = np.lexsort((self.graph.keys[self.partner], self.time, self.node))
        counts = np.bincount(self.node)
        keys = counts.nonzero()[0]
        rows = KeyedRows(keys, np.append(0, counts[keys].cumsum()), self.time[order])
        return NodeIndex(rows, order.astype(np.int32))
