"""Fixed summaries of the history of a node, its latest neighbors, a pair, and triangles."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from signn_sj.data.graph import TemporalGraph
from signn_sj.features.event_log import PAIR_LABEL_COLUMNS, EventLog
from signn_sj.features.event_rows import AGE_WIDTH, encode_age
from signn_sj.features.keyed import pair_key
from signn_sj.ops.sparse import SparseMatrix
from signn_sj.utils.array_types import Array

# The window widths, in durations of the training period.
_NODE_WINDOWS = np.array([np.inf, 1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 4096])
_NEIGHBOR_WINDOWS = np.array([np.inf, 1 / 8, 1 / 32, 1 / 128])
_ALL_TIME = np.array([np.inf])
_RAMP_STARTS = np.arange(-12, 0)  # Logarithms of ages.
_NEIGHBOR_EVENTS = 64  # A node's neighbors are the partners of this many of its latest events.


def get_summary_width(ends: int, directed: bool, values: int, labels: int | None) -> int:
    """Return the width of all `Summaries` of a node, or of an edge with its two `ends`.

    `values` and `labels` are the widths of the two logs. With None, there is no log of labels.
    """
    sides = 1 + directed
    window_width = sides * (1 + values)
    if labels is not None:
        window_width += (sides if ends > 1 else 1) * (1 + labels)
    node_width = (len(_NODE_WINDOWS) + len(_NEIGHBOR_WINDOWS)) * window_width
    node_width += sides * (2 * AGE_WIDTH + len(_RAMP_STARTS))
    if ends == 1:
        return node_width
    triangle_width = sides * (1 + min(labels or 0, PAIR_LABEL_COLUMNS)) ** 2
    return 2 * (node_width + triangle_width) + sides * len(_NODE_WINDOWS)


class NeighborList(NamedTuple):
    """The distinct latest neighbors of some queried nodes."""

    query_index: Array  # Sorted.
    neighbor: Array


@dataclass(frozen=True, eq=False)
class Summaries:
    """Each summary is [nodes, columns], and covers the events strictly before each node's time."""

    graph: TemporalGraph
    events: EventLog  # The values of the edges.
    labels: EventLog | None  # The labels that may be inputs.
    duration: float  # The time unit of the windows and the ages.
    _excluded_edge: int = -1

    @property
    def logs(self) -> list[EventLog]:
        return [self.events, self.labels] if self.labels else [self.events]

    def exclude_edge(self, edge: int) -> Self:
        """Return the summaries of the graph without `edge`."""
        events = self.events.exclude_edge(edge)
        labels = self.labels and self.labels.exclude_edge(edge)
        return replace(self, events=events, labels=labels, _excluded_edge=edge)

    def _sum_by_pair(
        self, log: EventLog, src: Array, dst: Array, time: Array, widths: Array = _ALL_TIME
    ) -> Array:
        """Return [pairs, sides, widths, 1 + columns], for the edges from `src` and those back."""
        windows = log.get_windows(by_pair=True)
        keys = pair_key(src, dst), pair_key(dst, src)
        sums = np.stack([windows.get_sums(key, time, widths * self.duration) for key in keys], 1)
        return sums if self.graph.directed else sums.sum(1, keepdims=True)

    def summarize_nodes(self, node: Array, time: Array, widths: Array = _NODE_WINDOWS) -> Array:
        """For each log, side and window: the logarithm of the count, and the means, shrunk to 0."""
        widths = widths * self.duration
        parts = [sums for log in self.logs for sums in log.sum_by_side(node, time, widths)]
        for sums in parts:
            sums[..., 1:] /= sums[..., :1] + 0.5
            sums[..., 0] = np.log1p(sums[..., 0])
        return np.hstack([_flatten(sums) for sums in parts])

    def count_events(self, node: Array, time: Array) -> Array:
        """Return [nodes]: each node's number of edges."""
        return np.sum(self.events.sum_by_side(node, time, _ALL_TIME), 0)[:, 0, 0]

    def encode_ages(self, node: Array, time: Array) -> Array:
        """For each side, the ages of the first event and of the last."""
        ages = np.hstack(self.events.get_ages(node, time)) / self.duration
        return np.hstack([encode_age(age) for age in ages.T])

    def encode_age_ramps(self, node: Array, time: Array) -> Array:
        """The last events' ages as ramps from 0 to 1, so that a perceptron can select a range."""
        ages = np.stack(self.events.get_ages(node, time), 1)[..., 1:] / self.duration
        return _flatten((np.log(ages) - _RAMP_STARTS).clip(0, 1))

    def summarize_pairs(self, src: Array, dst: Array, time: Array) -> Array:
        """For each direction and window, the logarithm of the number of edges."""
        return np.log1p(_flatten(self._sum_by_pair(self.events, src, dst, time, _NODE_WINDOWS)))

    def get_recent_events(
        self, node: Array, time: Array, count: int = _NEIGHBOR_EVENTS
    ) -> tuple[Array, Array]:
        """Return the partners and edges of each node's latest `count` events, padded with -1."""
        table = self.events.table
        row = table.by_node.rows.find_latest(node, time, count + 1)
        event = table.by_node.order[row]
        edge = table.edge[event]
        is_valid = (row >= 0) & (edge != self._excluded_edge)
        is_valid &= is_valid.cumsum(1) <= count
        return np.where(is_valid, table.partner[event], -1), np.where(is_valid, edge, -1)

    def get_neighbors(self, node: Array, time: Array) -> NeighborList:
        partners = np.sort(self.get_recent_events(node, time)[0], 1)
        is_first = np.diff(partners, axis=1, prepend=-1) != 0
        return NeighborList(is_first.nonzero()[0], partners[is_first].astype(np.int64))

    def summarize_neighbors(self, neighbors: NeighborList, time: Array) -> Array:
        """The weighted mean of the neighbors' `summarize_nodes`, at the time of the query.

        A neighbor with many edges, such as a shop, says little about one node, and weighs less.
        """
        # Queries with the same time share their neighbors' summaries.
        query = neighbors.query_index
        times, time_index = np.unique(time, return_inverse=True)
        codes = neighbors.neighbor * len(times) + time_index[query]
        distinct_codes, column = np.unique(codes, return_inverse=True)
        neighbor, time_index = np.divmod(distinct_codes, len(times))
        weight = (1.0 + self.count_events(neighbor, times[time_index])[column]) ** -0.5
        weight = weight / np.bincount(query, weight)[query]
        summaries = self.summarize_nodes(neighbor, times[time_index], _NEIGHBOR_WINDOWS)
        return _sum_by_query(query, len(time), summaries, column, weight)

    def summarize_triangles(
        self, node: Array, neighbors: NeighborList, other: Array, time: Array
    ) -> Array:
        """Sum over a node's neighbors: its mean label with each, times that one's with `other`.

        Both factors begin with a count. For signs, this tells friends' friends from their enemies.
        """
        query, neighbor = neighbors
        counts = self._sum_by_pair(self.events, neighbor, other[query], time[query])[:, :, 0]
        closed = np.flatnonzero(counts.any((1, 2)))
        query = query[closed]
        neighbor = neighbor[closed]
        far = self._sum_by_pair(self.logs[-1], neighbor, other[query], time[query])[:, :, 0]
        far[..., :1] = counts[closed]
        near = self._sum_by_pair(self.logs[-1], node[query], neighbor, time[query]).sum((1, 2))
        near /= np.maximum(near[:, :1], 1)
        near[:, 0] = 1
        products = _flatten(near[:, None, :, None] * far[:, :, None, :])
        rows = np.arange(len(query))
        return np.arcsinh(_sum_by_query(query, len(node), products, rows, np.ones(len(rows))))


def _flatten(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _sum_by_query(query: Array, count: int, values: Array, row: Array, weight: Array) -> Array:
    """Return [count, columns]: the sums of `weight * values[row]` by the sorted index `query`."""
    ptr = np.searchsorted(query, np.arange(count + 1))
    matrix = SparseMatrix(*map(torch.from_numpy, (ptr, row, weight.astype(np.float32))))
    return (matrix @ torch.from_numpy(values)).numpy()
