"""Values attached to events, such as edge features or known labels, and their window sums."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import get_known_time
from signn_sj.features.event_rows import encode_edge_labels
from signn_sj.features.event_table import EventTable
from signn_sj.features.keyed import pair_key
from signn_sj.features.window_sums import WindowSums
from signn_sj.utils.array_types import Array

MAX_LABEL_CLASSES = 32  # A node label of a later class is only counted.
PAIR_LABEL_COLUMNS = 3  # The label columns that are summed by pair: two classes, and a rating.


def side_key(node: Array, side: Array | int) -> Array:
    """Side 1 has a node's incoming directed edges, and side 0 all its other edges."""
    return 2 * node.astype(np.int64) + side


@dataclass(frozen=True, eq=False)
class EventLog:
    """Event i has the values `values[table.edge[i]]`, and counts strictly after its time."""

    table: EventTable
    values: Array
    has_edges: bool = True  # False for node labels, whose `table.edge` numbers the labels.
    pair_columns: int = 0  # The number of leading values that are summed by pair.
    _exclusion: "tuple[EventLog, EventTable] | None" = None  # The full log, and what this omits.
    _windows: dict[bool, WindowSums] = field(default_factory=dict, init=False)

    @classmethod
    def from_edges(cls, events: EventTable, edge_inputs: Array) -> Self:
        """The values are all that is known of an edge at its time: features, type and weight."""
        graph = events.graph
        values = [edge_inputs]
        if len(graph.edge_types) > 1:
            values.append(graph.edge_type[:, None] == np.arange(len(graph.edge_types)))
        if graph.weight is not None:
            values.append(np.log(graph.weight[:, None]))
        return cls(events.filter(~events.is_ending), np.hstack(values, dtype=np.float32))

    @classmethod
    def from_amounts(cls, events: EventTable, names: tuple[str, ...]) -> Self:
        """The values are the edge features `names` and any weight, unscaled, with 0 for NaN."""
        graph = events.graph
        table = graph.edge_features
        columns = [table[name].to_numpy() for name in names if table is not None]
        columns += [] if graph.weight is None else [graph.weight]
        values = np.nan_to_num(np.array(columns).reshape(len(columns), graph.num_edges).T)
        return cls(events.filter(~events.is_ending), values)

    @classmethod
    def from_edge_labels(cls, events: EventTable, horizon: str) -> Self:
        graph = events.graph
        if graph.edge_value is None:
            assert graph.edge_label is not None
            has_label = graph.edge_label >= 0
            values = encode_edge_labels(graph)
        else:
            has_label = ~np.isnan(graph.edge_value)
            values = np.arcsinh(graph.edge_value[:, None])
        events = events.filter(has_label[events.edge] & ~events.is_ending)
        time = _get_label_times(graph, events.time, horizon)
        return cls(replace(events, time=time), values, pair_columns=PAIR_LABEL_COLUMNS)

    @classmethod
    def from_labels(cls, events: EventTable, horizon: str, node_count: int) -> Self:
        """Return the labels of examples that have `node_count` nodes."""
        return (cls.from_edge_labels if node_count > 1 else cls.from_node_labels)(events, horizon)

    @classmethod
    def from_node_labels(cls, events: EventTable, horizon: str) -> Self:
        graph = events.graph
        node, time, label = graph.label_rows or (np.arange(0), np.zeros(0), np.arange(0))
        classes = np.arange(min(len(graph.classes), MAX_LABEL_CLASSES))
        values = label[:, None] == classes if graph.classes else np.arcsinh(label[:, None])
        time = _get_label_times(graph, time, horizon)
        false = np.zeros(len(node), bool)
        labels = EventTable(graph, node, node, time, np.arange(len(node)), false, false)
        return cls(labels, values, has_edges=False)

    @property
    def time(self) -> Array:
        return self.table.time

    def unscale(self) -> Self:
        """Return a log of numeric labels in their original unit."""
        return replace(self, values=np.sinh(self.values))

    def select(self, index: Array) -> Self:
        return replace(self, table=self.table[index])

    def exclude_edge(self, edge: int) -> Self:
        """Return a log whose windows omit `edge`. It shares this log's running totals."""
        index = np.flatnonzero(self.table.edge == edge) if self.has_edges else np.arange(0)
        return replace(self, _exclusion=(self, self.table[index])) if len(index) else self

    def get_windows(self, by_pair: bool = False) -> WindowSums:
        """Return the sums by `side_key`, or by the `pair_key` of each edge. They are cached."""
        if by_pair not in self._windows:
            self._windows[by_pair] = self._build_windows(by_pair)
        return self._windows[by_pair]

    def _get_side_keys(self, node: Array) -> list[Array]:
        side_count = 1 + (self.has_edges and self.table.graph.directed)
        return [side_key(node, side) for side in range(side_count)]

    def sum_by_side(self, node: Array, time: Array, widths: Array) -> list[Array]:
        """Return `WindowSums.get_sums` for each side of some nodes."""
        return [self.get_windows().get_sums(key, time, widths) for key in self._get_side_keys(node)]

    def get_ages(self, node: Array, time: Array) -> list[Array]:
        """Return `WindowSums.get_ages` for each side of some nodes."""
        return [self.get_windows().get_ages(key, time) for key in self._get_side_keys(node)]

    def _build_windows(self, by_pair: bool) -> WindowSums:
        full_log, events = self._exclusion or (None, self.table)
        if by_pair:
            events = events[~events.is_target]
            key = pair_key(events.node, events.partner)
        else:
            key = side_key(events.node, events.is_incoming)
        values = self.values[:, : self.pair_columns] if by_pair else self.values
        if full_log is None:
            return WindowSums(key, events.time, values, events.edge)
        return full_log.get_windows(by_pair).exclude(key, events.time[0], values[events.edge[0]])


def _get_label_times(graph: TemporalGraph, time: Array, horizon: str) -> Array:
    """A query at the time when a label becomes known reads it, unless that is the label's time."""
    return np.maximum(np.nextafter(get_known_time(graph, time, horizon), -np.inf), time)
