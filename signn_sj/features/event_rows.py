"""The inputs of a scan: a row for each node, and each pair, at each time when it has events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from signn_sj.data.graph import Relation, TemporalGraph
from signn_sj.features.event_table import EventTable
from signn_sj.features.keyed import KeyedRows, join_ranges, pair_key, sort_by, split_pair_key
from signn_sj.ops.buffers import empty
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.ops.sparse import SparseMatrix
from signn_sj.ops.tables import DiskTable, Table
from signn_sj.utils.array_types import Array
from signn_sj.utils.memory import get_memory_budget

AGE_WIDTH = 2
_MIN_AGE = 1e-8  # In durations of the training period.
_MAX_AGE = 1e6
_COUNTS = 3  # Of a row's events, of its node's partners, and its weight.
_CHUNK_SIZE = 1 << 16  # In events. The work on one chunk stays in cache.

type LastTimes = Callable[[Array], Array]  # From keys to the times of their last rows, or -inf.


def encode_age(age: Array) -> Array:
    """Return [n, AGE_WIDTH] for ages in durations: 1 and a logarithm, or zeros for inf."""
    is_known = age < np.inf
    log_age = np.log(age.clip(0, _MAX_AGE).astype(np.float32) + _MIN_AGE)
    return np.stack([is_known, is_known * (-log_age / 4 - 1)], 1, dtype=np.float32)


def get_row_width(relation_count: int, edge_width: int) -> int:
    """A row's input is the mean of its events' `values`, two counts, a weight and three ages."""
    return relation_count + 1 + edge_width + _COUNTS + 3 * AGE_WIDTH


def encode_edge_labels(graph: TemporalGraph) -> Array:
    """Return [E, columns]: each edge's class as one-hot, and any rating."""
    assert graph.edge_label is not None
    columns = [graph.edge_label[:, None] == np.arange(len(graph.edge_classes))]
    if graph.edge_rating is not None:
        columns.append(np.arcsinh(np.nan_to_num(graph.edge_rating[:, None])))
    return np.hstack(columns, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class ScanEvents(EventTable):
    """An `EventTable` with the two further columns that a scan reads."""

    weight: Array
    values: Array  # [events, columns]: the relation as one-hot, `is_ending`, features and label.

    @classmethod
    def from_table(
        cls,
        events: EventTable,
        relations: tuple[Relation, ...],
        edge_inputs: Array | None = None,
        has_labels: bool = False,
    ) -> Self:
        """Return a table that shares the columns of `events`.

        Args:
            events: The events of one graph.
            relations: The model's relations.
            edge_inputs: [E, any]. The encoded edge features.
            has_labels: Whether an edge's class and rating are values. If edges are directed,
                outgoing and incoming labels have separate columns.
        """
        graph = events.graph
        edge = events.edge
        column = np.array([relations.index(relation) for relation in graph.relations], np.int8)
        # A source receives the reverse message, and a target the forward one.
        forward, reverse = column[graph.edge_relation]
        relation = np.where(events.is_target, forward[edge], reverse[edge])
        values = [relation[:, None] == np.arange(len(relations)), events.is_ending[:, None]]
        if edge_inputs is not None:
            values.append(edge_inputs[edge])
        if has_labels and graph.edge_label is not None:
            label = encode_edge_labels(graph)[edge]
            is_target = events.is_target[:, None]
            values += [label * ~is_target, label * is_target] if graph.directed else [label]
        weight = np.broadcast_to(1.0, len(edge)) if graph.weight is None else graph.weight[edge]
        columns = events.get_columns()
        return cls(graph, weight=weight, values=np.hstack(values, dtype=np.float32), **columns)


class PartnerRows(NamedTuple):
    """A mean over the partners of some node rows. It reads the partners' rows of the same time."""

    ptr: Array
    rows: Array
    weight: Array

    def to_matrix(
        self, columns: Array, row_count: int | None = None, padding: Padding = NO_PADDING
    ) -> Any:
        """Return a `SparseMatrix` of host arrays, for a table in which `rows` are at `columns`.

        With padding it has `row_count` rows. Zeros are spread evenly over the additional ones.
        """
        ptr = self.ptr
        columns = padding.pad(columns.astype(ptr.dtype))
        if row_count is not None and padding.is_enabled:
            ends = np.linspace(ptr[-1], len(columns), row_count + 2 - len(ptr))
            ptr = np.append(ptr[:-1], ends.astype(ptr.dtype))
        arrays: tuple[Any, ...] = (ptr, columns, padding.pad(self.weight, 0))
        return SparseMatrix(*arrays)


class EventRows:
    """Simultaneous events of a key share one row, so their order does not matter.

    Args:
        events: The events.
        duration: The time unit of all gaps and ages.
        earlier: For events that continue a history: when its nodes, and its pairs, last had a row.
        keep_pairs: Whether to keep `pairs`, `pair_gaps` and `pair_inputs`.

    Attributes:
        nodes, pairs: The rows.
        node_gaps, pair_gaps: [rows]. The time since the key's last row, or inf.
        pair_inputs: [rows, row width].
        node_inputs: [rows, row width]. The mean input of the node's pairs at that time, on the
            host or on disk.
    """

    def __init__(
        self,
        events: ScanEvents,
        duration: float,
        earlier: tuple[LastTimes, LastTimes] | None = None,
        keep_pairs: bool = True,
    ) -> None:
        self.duration = duration
        chunks = _split_by_node(events.node)
        self.nodes = KeyedRows.concat(
            [KeyedRows.from_events(events.node[i], events.time[i])[0] for i in chunks]
        )
        self.node_gaps = self._compute_gaps(self.nodes, earlier and earlier[0])
        width = events.values.shape[1] + _COUNTS + 3 * AGE_WIDTH
        prototype = torch.empty(0, dtype=torch.float32)
        is_large = 2 * len(self.nodes) * width * prototype.element_size() > get_memory_budget()
        allocate = DiskTable if is_large else empty
        self.node_inputs: Table = allocate(prototype, len(self.nodes), width)
        self._partners = PartnerRows(
            ptr=np.zeros(len(self.nodes) + 1, np.int64),
            rows=np.empty(len(events), np.int32),
            weight=np.empty(len(events), np.float32),
        )
        pair_parts = []
        for chunk in chunks:
            pair_part = self._fill_chunk(events[chunk.astype(np.intp)], earlier and earlier[1])
            if keep_pairs:
                pair_parts.append(pair_part)
        if keep_pairs:
            pairs, gaps, inputs = zip(*pair_parts, strict=True)
            self.pairs = KeyedRows.concat(pairs)
            self.pair_gaps = np.concatenate(gaps)
            self.pair_inputs = np.concatenate(inputs)

    def _compute_gaps(self, rows: KeyedRows, last_times: LastTimes | None) -> Array:
        gaps = rows.get_gaps(last_times(rows.keys) if last_times else -np.inf)
        return (gaps / self.duration).astype(np.float32)

    def _fill_chunk(
        self, events: ScanEvents, last_times: LastTimes | None
    ) -> tuple[KeyedRows, Array, Array]:
        """Fill the rows of the next nodes. Return their pairs' rows, gaps and inputs."""
        pairs, row = KeyedRows.from_events(pair_key(events.node, events.partner), events.time)
        gaps = self._compute_gaps(pairs, last_times)
        just_after = np.nextafter(pairs.time, np.inf)
        ends = split_pair_key(pairs.keys[pairs.owner])
        node_row, partner_row = (self.nodes.find(end, just_after)[0] for end in ends)
        first = int(node_row.min(initial=len(self.nodes)))
        owner = node_row - first

        count = np.bincount(row)
        weight = np.bincount(row, events.weight) / count
        partner_count = np.bincount(owner)
        columns = [np.bincount(row, values) / count for values in events.values.T]
        columns += [np.log(count), np.log(partner_count)[owner], np.log(weight) / 4]
        ages = (gaps, self.node_gaps[node_row], self.node_gaps[partner_row])
        inputs = np.concatenate([np.stack(columns, 1, dtype=np.float32), *map(encode_age, ages)], 1)

        by_owner = sort_by(owner, np.arange(len(owner)))
        fraction = (weight / np.bincount(owner, weight)[owner]).astype(np.float32)
        ptr = np.append(0, partner_count.cumsum())
        mean = PartnerRows(ptr, partner_row[by_owner], fraction[by_owner])
        stop = first + len(partner_count)
        offset = self._partners.ptr[first]
        matrix = SparseMatrix(*map(torch.from_numpy, mean.to_matrix(by_owner)))
        self.node_inputs[first:stop] = matrix @ torch.from_numpy(inputs)
        self._partners.ptr[first : stop + 1] = offset + mean.ptr
        self._partners.rows[offset : offset + len(owner)] = mean.rows
        self._partners.weight[offset : offset + len(owner)] = mean.weight
        return pairs, gaps, inputs

    def get_partner_rows(self, rows: Array) -> PartnerRows:
        """Return the partners of some node rows."""
        start = self._partners.ptr[rows]
        count = self._partners.ptr[rows + 1] - start
        index = join_ranges(start, count)
        return PartnerRows(np.append(0, count.cumsum()), *(x[index] for x in self._partners[1:]))


def _split_by_node(node: Array) -> list[Array]:
    """Return indices in `node`, in at least one chunk of whole nodes, by ascending node."""
    order = sort_by(node, np.arange(len(node)))
    ordered = node[order]
    starts = np.unique(np.searchsorted(ordered, ordered[::_CHUNK_SIZE]))
    return np.split(order.astype(np.int32), starts[1:])
