"""Exponentially decayed sums by key, as of the end of any snapshot."""

from collections.abc import Sequence

import numpy as np
import torch

from signn_sj.features.keyed import KeyedRows
from signn_sj.ops.jit import jit
from signn_sj.ops.leaky import leaky_sum
from signn_sj.ops.rows import Rows
from signn_sj.utils.array_types import Array

MAX_AGE = 1e4  # In snapshots: the age that is reported if there is no event.


class DecayedSums:
    """Event i adds `values[i]` to the sums of `key[i]`, at the time `clock[i]` in `snapshot[i]`.

    A clock counts snapshots, so snapshot t ends at t + 1. Each key has one sum for each column of
    the values and each of `half_lives`. This is the scan of an `EventLayer`, with fixed rates and
    without neurons. It has one row for each key and snapshot with events.
    """

    def __init__(
        self, key: Array, snapshot: Array, clock: Array, values: Array, half_lives: Sequence[float]
    ) -> None:
        self._rates = np.log(2) / np.array(half_lives, np.float64)
        self._rows, row = KeyedRows.from_events(key, snapshot)
        columns = values.shape[1]
        # The additional last row is the result for unknown keys.
        self._sums = np.zeros((len(self._rows) + 1, columns, len(half_lives)), np.float32)
        self._latest = np.full((len(self._rows) + 1, columns), -MAX_AGE, np.float32)
        order = np.lexsort((*values.T, clock))  # Makes the sums independent of the event order.
        _add_events(self._sums, self._latest, self._rates, row, snapshot, clock, values, order)
        _accumulate_max(self._latest, self._rows.ptr)
        sums = torch.from_numpy(self._sums[:-1]).flatten(1)
        dt = torch.from_numpy(self._rows.get_gaps())
        rates = torch.from_numpy(np.tile(self._rates, columns))
        sums.copy_(leaky_sum(sums, dt, rates, Rows.of_lengths(torch.tensor(self._rows.lengths))))

    def look_up(self, key: Array, snapshot: Array | int) -> tuple[Array, Array]:
        """Return the sums [keys, columns, half-lives], and each column's age [keys, columns]."""
        end = np.broadcast_to(snapshot, key.shape) + 1.0
        row, row_age = self._rows.find(key, end)
        elapsed = np.where(row < 0, 0, row_age - 1).astype(np.int64)
        decay = np.exp(-np.arange(elapsed.max(initial=0) + 1)[:, None] * self._rates)
        age = end[:, None].astype(np.float32) - self._latest[row]
        return self._sums[row] * decay.astype(np.float32)[elapsed][:, None], age.clip(0, MAX_AGE)


@jit
def _add_events(
    sums: Array,
    latest: Array,
    rates: Array,
    row: Array,
    snapshot: Array,
    clock: Array,
    values: Array,
    order: Array,
) -> None:
    """Add each event to its row, decayed to the end of its snapshot."""
    for i in order:
        for h in range(len(rates)):
            decay = np.exp(-rates[h] * (snapshot[i] + 1 - clock[i]))
            for c in range(values.shape[1]):
                sums[row[i], c, h] += values[i, c] * decay
        for c in range(values.shape[1]):
            if values[i, c]:
                latest[row[i], c] = clock[i]


@jit
def _accumulate_max(latest: Array, ptr: Array) -> None:
    for key in range(len(ptr) - 1):
        for row in range(ptr[key] + 1, ptr[key + 1]):
            for c in range(latest.shape[1]):
                latest[row, c] = max(latest[row, c], latest[row - 1, c])
