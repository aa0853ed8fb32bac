"""The activity and the edge labels of nodes and pairs, as of the end of a snapshot."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from signn_sj.data.graph.horizon import get_known_time, is_immediate
from signn_sj.features.decayed_sums import DecayedSums
from signn_sj.features.event_table import EventTable
from signn_sj.features.keyed import KeyedRows, join_ranges
from signn_sj.utils.array_types import Array

_HALF_LIVES = (0.1, 0.5, 2.0, 8.0, 64.0)  # In snapshots.
_LABEL_HALF_LIVES = (np.inf, 4.0, 0.5)
ACTIVITY_WIDTH = 4 * len(_HALF_LIVES) + 2


def get_label_history_width(class_count: int, signed: bool) -> int:
    return 2 * len(_LABEL_HALF_LIVES) * (2 * class_count + signed)


class HistorySums(NamedTuple):
    """Each has its columns twice: for outgoing events, and then for incoming ones."""

    by_node: DecayedSums
    by_pair: DecayedSums  # Its keys come from `History.get_pair_key`.


class History:
    """Decayed sums over the contacts among `events`. An edge's label counts after `horizon`."""

    def __init__(self, events: EventTable, horizon: str = "0") -> None:
        self.graph = events.graph
        self.events = events.filter(events.is_contact)
        self.horizon = horizon

    def get_pair_key(self, node: Array, partner: Array | int) -> Array:
        """It has fewer bits than `pair_key`, and so sorts in fewer passes."""
        return node.astype(np.int64) * self.graph.num_nodes + partner

    @property
    def _pair_keys(self) -> Array:
        return self.get_pair_key(self.events.node, self.events.partner)

    def _build_sums(
        self, values: Array, half_lives: tuple[float, ...], end_snapshot: Array | None = None
    ) -> HistorySums:
        """Each event counts from its edge's time, or else from the end of `end_snapshot[edge]`."""
        edge = self.events.edge
        snapshot = (self.graph.start if end_snapshot is None else end_snapshot)[edge]
        clock = self.graph.clock[edge] if end_snapshot is None else snapshot + 1.0
        is_incoming = self.events.is_incoming[:, None]
        values = np.hstack([values * ~is_incoming, values * is_incoming], dtype=np.float32)
        keys = self.events.node, self._pair_keys
        return HistorySums(*(DecayedSums(k, snapshot, clock, values, half_lives) for k in keys))

    @cached_property
    def _is_last_contact(self) -> Array:
        """Whether each event is its pair's last in its snapshot and direction."""
        graph = self.graph
        group = self._pair_keys * 2 + self.events.is_incoming
        group = group * graph.num_snapshots + graph.start[self.events.edge]
        order = np.lexsort((graph.clock[self.events.edge], group))
        is_last = np.zeros(len(group), bool)
        is_last[order] = np.diff(group[order], append=-1) != 0
        return is_last

    @cached_property
    def _activity_sums(self) -> HistorySums:
        values = np.column_stack([np.ones(len(self.events), bool), self._is_last_contact])
        return self._build_sums(values, _HALF_LIVES)

    @cached_property
    def _label_sums(self) -> HistorySums:
        graph = self.graph
        edge = self.events.edge
        assert graph.edge_label is not None
        values = graph.edge_label[edge, None] == np.arange(len(graph.edge_classes))
        if graph.edge_rating is not None:
            values = np.column_stack([values, np.nan_to_num(graph.edge_rating[edge])])
        end_snapshot = None
        if not is_immediate(self.horizon):
            end_snapshot = graph.snapshot_of(get_known_time(graph, graph.time, self.horizon))
        return self._build_sums(values.astype(np.float32), _LABEL_HALF_LIVES, end_snapshot)

    def count_contacts(self, half_life: float) -> HistorySums:
        """Count the snapshots and directions in which each pair has an edge."""
        return self._build_sums(self._is_last_contact[:, None], (half_life,), self.graph.start)

    def _look_up(
        self, sums: HistorySums, node: Array, partner: Array | None, t: Array | int
    ) -> tuple[Array, Array]:
        if partner is None:
            return sums.by_node.look_up(node, t)
        return sums.by_pair.look_up(self.get_pair_key(node, partner), t)

    def get_activity(self, node: Array, partner: Array | None, t: Array | int) -> Array:
        """Return [nodes, ACTIVITY_WIDTH] for some nodes, or with `partner` for some pairs."""
        sums, age = self._look_up(self._activity_sums, node, partner, t)
        columns = np.column_stack([sums.reshape(-1, ACTIVITY_WIDTH - 2), age[:, ::2]])
        return np.log(columns + 0.01) / 3

    def get_labels(self, node: Array, partner: Array | None, t: Array | int) -> Array:
        """Return [nodes, columns]: each class's count and fraction, and mean ratings."""
        sums, _ = self._look_up(self._label_sums, node, partner, t)
        sums = sums.reshape(len(node), 2, sums.shape[1] // 2, sums.shape[2])  # By direction.
        counts = sums[:, :, : len(self.graph.edge_classes)]
        means = np.arcsinh(sums / (counts.sum(2, keepdims=True) + 0.1))
        columns = np.concatenate([np.log1p(counts), means], 2)
        return columns.reshape(len(node), int(np.prod(columns.shape[1:])))

    @cached_property
    def _first_contacts(self) -> tuple[Array, Array]:
        """The sorted pair keys, and the snapshot of each pair's first edge."""
        rows, _ = KeyedRows.from_events(self._pair_keys, self.graph.start[self.events.edge])
        return rows.keys, rows.time[rows.ptr[:-1]]

    def get_neighbors(self, nodes: Array, t: int) -> tuple[Array, Array]:
        """Return the neighbors up to snapshot t, in either direction, after indices in `nodes`."""
        keys, first_snapshot = self._first_contacts
        start, stop = (np.searchsorted(keys, self.get_pair_key(nodes + i, 0)) for i in (0, 1))
        index = np.arange(len(nodes)).repeat(stop - start)
        pair = join_ranges(start, stop - start)
        exists = first_snapshot[pair] <= t
        return index[exists], keys[pair[exists]] % self.graph.num_nodes
