"""Counts and sums of events, over several windows that end just before a time."""

import copy
from typing import NamedTuple, Self

import numba
import numpy as np

from signn_sj.features.keyed import KeyedRows
from signn_sj.ops.jit import parallel_jit
from signn_sj.utils.array_types import Array


class _ExcludedEdge(NamedTuple):
    keys: Array
    time: float
    totals: Array  # What it adds for each of its keys.


class WindowSums:
    """Running totals for each key. A window's sum is the difference of two of them.

    Event i has the key `key[i]`, the time `time[i]` and the values `values[value_row[i]]`.
    """

    def __init__(self, key: Array, time: Array, values: Array, value_row: Array) -> None:
        self.rows, row = KeyedRows.from_events(key, time)
        self.totals = np.zeros((len(self.rows), 1 + values.shape[1]), np.float32)
        for i in range(self.totals.shape[1]):
            weights = values[:, i - 1].take(value_row) if i else None  # Column 0 is the count.
            sums = np.bincount(row, weights, len(self.rows)).astype(np.float64)
            _accumulate(self.rows.ptr, sums)
            self.totals[:, i] = sums
        self._excluded: _ExcludedEdge | None = None

    def exclude(self, keys: Array, time: float, values: Array) -> Self:
        """Return these sums without the events of one edge, in constant time."""
        other = copy.copy(self)
        other._excluded = _ExcludedEdge(keys, time, np.append(1, values).astype(np.float32))
        return other

    def get_sums(self, key: Array, time: Array, widths: Array) -> Array:
        """Return [keys, widths, 1 + values]: the count and the sums in `[time - width, time)`.

        The widths must descend.
        """
        sums = np.zeros((len(key), len(widths), self.totals.shape[1]), np.float32)
        first, last = self.rows.find_range(key, time)
        _subtract_totals(self.rows.time, self.totals, first, last, time, widths, sums)
        if edge := self._excluded:
            counts = (key[:, None] == edge.keys).sum(1) * (edge.time < time)
            counts = counts[:, None] * (edge.time >= time[:, None] - widths)
            sums -= counts[..., None] * edge.totals
        return sums

    def get_ages(self, key: Array, time: Array) -> Array:
        """Return [keys, 2]: the time since each key's first event and since its last, or inf."""
        span = np.column_stack(self.rows.find_range(key, time))
        if edge := self._excluded:  # Its row is skipped unless simultaneous events share it.
            row, _ = self.rows.find(key, np.full(len(key), np.nextafter(edge.time, np.inf)))
            size = self.totals[row, 0] - self.totals[row - 1, 0] * (row > span[:, 0])
            is_empty = (row >= 0) & (size == (key[:, None] == edge.keys).sum(1))
            span += (is_empty[:, None] & (span == row[:, None])) * [1, -1]
        has_any = span[:, 1] >= np.maximum(span[:, 0], 0)
        ages = np.full(span.shape, np.inf)
        ages[has_any] = time[has_any, None] - self.rows.time[span[has_any]]
        return ages


@parallel_jit
def _accumulate(ptr: Array, values: Array) -> None:
    """Each key has its own total, so that not even its rounding depends on other keys' events."""
    for key in numba.prange(len(ptr) - 1):
        for row in range(ptr[key] + 1, ptr[key + 1]):
            values[row] += values[row - 1]


@parallel_jit
def _subtract_totals(
    times: Array, totals: Array, first: Array, last: Array, time: Array, widths: Array, sums: Array
) -> None:
    for i in numba.prange(len(last)):
        start = first[i]
        for w in range(len(widths) if last[i] >= 0 else 0):
            if times[start] < time[i] - widths[w]:
                start += np.searchsorted(times[start : last[i] + 1], time[i] - widths[w])
            if start > last[i]:
                break
            for c in range(totals.shape[1]):
                earlier = totals[start - 1, c] if start > first[i] else 0
                sums[i, w, c] = totals[last[i], c] - earlier
