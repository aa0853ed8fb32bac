"""Rows by key and time: a key, such as a node or a pair, has rows only at its events' times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numba
import numpy as np

from signn_sj.ops.jit import parallel_jit
from signn_sj.utils.array_types import Array

_PAIR_BITS = 32
_LOOKUPS_PER_PART = 1024


def pair_key(src: Array, dst: Array) -> Array:
    """Return the key of each ordered pair of node numbers."""
    return src.astype(np.int64) << _PAIR_BITS | dst


def split_pair_key(key: Array) -> tuple[Array, Array]:
    """The inverse of `pair_key`."""
    return key >> _PAIR_BITS, key & (1 << _PAIR_BITS) - 1


def join_ranges(start: Array, length: Array) -> Array:
    """Concatenate the ranges from each `start`. It is five times as fast as `expand_ranges`."""
    return np.repeat(start + length - length.cumsum(), length) + np.arange(length.sum())


def sort_by(key: Array, order: Array) -> Array:
    """Return `order[key[order].argsort(kind="stable")]`, for non-negative keys.

    NumPy's `sort` is several times as fast as its `argsort`. So each pass sorts some bits of the
    keys, with the indices packed into the bits below them.
    """
    index_bits = len(order).bit_length()
    key_bits = 63 - index_bits
    for shift in range(0, int(key.max(initial=0)).bit_length(), key_bits):
        packed = key[order].astype(np.int64, copy=False)
        packed >>= shift
        packed &= (1 << key_bits) - 1
        packed <<= index_bits
        packed |= np.arange(len(order))
        packed.sort()
        packed &= (1 << index_bits) - 1
        order = order[packed]
    return order


class Prefixes(NamedTuple):
    """The first rows of some keys: all that a scan must run to reach the last of them."""

    rows: Array  # Sorted.
    lengths: Array  # For each key that has any.

    def get_indices(self, rows: Array) -> Array:
        """Return the index of each of `rows` in `self.rows`."""
        return np.searchsorted(self.rows, rows)


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """`keys[k]` has the rows from `ptr[k]` up to `ptr[k + 1]`, in the order of their `time`."""

    keys: Array  # Sorted.
    ptr: Array
    time: Array

    @classmethod
    def from_events(cls, key: Array, time: Array) -> tuple[Self, Array]:
        """Return a row for each distinct (key, time), and the row index of each event."""
        order = sort_by(key, time.argsort())
        key = key[order].astype(np.int64)
        time = time[order].astype(np.float64)
        starts_key = np.diff(key, prepend=-1) != 0
        starts_row = starts_key | (np.diff(time, prepend=-np.inf) != 0)
        row = np.empty_like(order)
        row[order] = starts_row.cumsum() - 1
        ptr = np.append(starts_key[starts_row].nonzero()[0], starts_row.sum())
        return cls(key[starts_key], ptr, time[starts_row]), row

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Each of `parts` must have higher keys than the previous one."""
        lengths = np.concatenate([part.lengths for part in parts])
        keys = np.concatenate([part.keys for part in parts])
        time = np.concatenate([part.time for part in parts])
        return cls(keys, np.append(0, lengths.cumsum()), time)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def lengths(self) -> Array:
        """[keys]: each key's number of rows."""
        return np.diff(self.ptr)

    @cached_property
    def owner(self) -> Array:
        """[rows]: the index of each row's key in `keys`."""
        return np.arange(len(self.keys), dtype=np.int32).repeat(self.lengths)

    def get_gaps(self, earlier: Array | float = -np.inf) -> Array:
        """Return the time since each previous row. A first row counts from `earlier` [keys]."""
        previous = np.roll(self.time, 1)
        previous[self.ptr[:-1]] = earlier
        return self.time - previous

    def find(self, key: Array, time: Array) -> tuple[Array, Array]:
        """Return each key's last row strictly before its time and that row's age, or -1 and inf."""
        row = np.empty(len(key), np.int64)
        age = np.empty(len(key))
        query = (np.ascontiguousarray(key, np.int64), np.ascontiguousarray(time, np.float64))
        _find_rows(self.keys, self.ptr, self.time, *query, row, age)
        return row, age

    def find_range(self, key: Array, time: Array) -> tuple[Array, Array]:
        """Return each key's first row, and `find`'s row. If that is -1, the first is arbitrary."""
        last, _ = self.find(key, time)
        return self.ptr[self.owner[last]] if len(self) else last, last

    def find_latest(self, key: Array, time: Array, count: int) -> Array:
        """Return [keys, count]: the last rows strictly before each time, newest first, then -1."""
        first, last = self.find_range(key, time)
        rows = last[:, None] - np.arange(count)
        return np.where(rows >= first[:, None], rows, -1)

    def get_prefixes(self, rows: Array) -> Prefixes:
        """Return `rows` with all earlier rows of their keys."""
        ordered = np.sort(rows)
        owner = self.owner[ordered]
        is_last = np.diff(owner, append=-1) != 0
        start = self.ptr[owner[is_last]]
        lengths = ordered[is_last] + 1 - start
        return Prefixes(join_ranges(start, lengths), lengths)

    def split_by_key(self, rows: Array, size: int) -> list[Array]:
        """Return indices in `rows`, in groups of whole keys with about `size` prefix rows."""
        order = rows.argsort()
        owner = self.owner[rows[order]]
        is_last = np.diff(owner, append=-1) != 0
        length = (rows[order] + 1 - self.ptr[owner]) * is_last
        chunk = (length.cumsum() - length) // size
        return np.split(order, np.diff(chunk).nonzero()[0] + 1) if len(rows) else []


@parallel_jit
def _find_rows(
    keys: Array, ptr: Array, times: Array, key: Array, time: Array, row: Array, age: Array
) -> None:
    for part in numba.prange((len(key) + _LOOKUPS_PER_PART - 1) // _LOOKUPS_PER_PART):
        k = 0
        for i in range(part * _LOOKUPS_PER_PART, min(len(key), (part + 1) * _LOOKUPS_PER_PART)):
            # Keys often come in order, and then the previous index or the next is right.
            if k < len(keys) and keys[k] < key[i]:
                k += 1
            if (k < len(keys) and keys[k] < key[i]) or (k > 0 and keys[k - 1] >= key[i]):
                # The keys are distinct, so dense ones leave only a short range to search.
                low = min(max(key[i] - keys[-1] + len(keys) - 1, 0), len(keys))
                high = max(min(key[i] - keys[0], len(keys)), low)
                k = low + np.searchsorted(keys[low:high], key[i])
            row[i] = -1
            age[i] = np.inf
            if k < len(keys) and keys[k] == key[i] and times[ptr[k]] < time[i]:
                last = ptr[k]
                span = ptr[k + 1] - last
                while span > 1:
                    half = span // 2
                    last += half * (times[last + half] < time[i])
                    span -= half
                row[i] = last
                age[i] = time[i] - times[last]
