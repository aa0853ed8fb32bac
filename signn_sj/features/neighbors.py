"""Each node's most recent neighbors, and the short walks over them from a source to a target."""

from typing import NamedTuple, Self

import numpy as np

from signn_sj.data.graph.hashing import Hashes
from signn_sj.features.event_table import EventTable
from signn_sj.ops.jit import jit
from signn_sj.utils.array_types import Array

BUFFER_SIZE = 32
CONTEXT_WIDTH = 8
_HALF_WEIGHT_AGE = 1e-3  # In durations: the age at which a step of a walk has the weight 0.5.


class CandidateQuery(NamedTuple):
    """Query q is for `src[q]` at `time[q]`. Candidate i is `dst[i]`, of the query `owner[i]`."""

    src: Array
    time: Array
    owner: Array  # Sorted.
    dst: Array

    @classmethod
    def from_targets(cls, src: Array, time: Array, targets: Array) -> Self:
        """`targets` is [queries, any], padded with -1."""
        is_valid = targets >= 0
        return cls(src, time, np.arange(len(src)).repeat(is_valid.sum(1)), targets[is_valid])


class Contacts(NamedTuple):
    """The contacts of an `EventTable` in time order, as contiguous columns for the kernels."""

    node: Array
    partner: Array
    time: Array

    @classmethod
    def from_events(cls, events: EventTable, keys: Hashes) -> Self:
        """Ties go by the partner's hash in `keys`, as in `EventTable.by_node`."""
        index = events.is_contact.nonzero()[0]
        order = index[np.lexsort((keys[events.partner[index]], events.time[index]))]
        node, partner = (end[order].astype(np.int32) for end in (events.node, events.partner))
        return cls(node, partner, events.time[order])


class RecentNeighborBuffer:
    """Each node's latest `BUFFER_SIZE` distinct neighbors, in either direction, newest first.

    It consumes its contacts as it is queried, so the times of queries must not decrease.

    Attributes:
        neighbors: [nodes + 1, BUFFER_SIZE], padded with -1. The last row stays empty.
        times: The time of the last contact with each of `neighbors`.
        counts: [nodes + 1]. Each node's number of contacts.
    """

    def __init__(self, node_count: int, contacts: Contacts, duration: float) -> None:
        self.neighbors = np.full((node_count + 1, BUFFER_SIZE), -1, np.int32)
        self.times = np.zeros((node_count + 1, BUFFER_SIZE))
        self.counts = np.zeros(node_count + 1, np.int64)
        self._half_age = _HALF_WEIGHT_AGE * duration
        self._walks = np.zeros((node_count + 1, 3), np.float32)  # Scratch, zero between queries.
        self.set_contacts(contacts)

    @property
    def state(self) -> list[Array]:
        """The columns that a stream stores."""
        return [self.neighbors, self.times, self.counts]

    def reserve(self, node_count: int) -> None:
        """Grow to at least `node_count` nodes, by a factor of 1.5 to amortize the copies."""
        if node_count >= len(self.neighbors):
            padding = ((0, node_count * 3 // 2 + 1 - len(self.neighbors)), (0, 0))
            self.neighbors = np.pad(self.neighbors, padding, constant_values=-1)
            self.times = np.pad(self.times, padding)
            self.counts = np.pad(self.counts, padding[0])
            self._walks = np.pad(self._walks, padding)

    def set_contacts(self, contacts: Contacts) -> None:
        """Continue with `contacts`, none of which may precede those consumed so far."""
        self._contacts = contacts
        self._cursor = 0  # The number of consumed contacts.

    def advance(self, time: float) -> None:
        """Consume the contacts strictly before `time`."""
        self._cursor = _advance(*self.state, *self._contacts, self._cursor, time)

    def get_latest(self, src: Array, time: Array, count: int) -> Array:
        """Return [queries, count]: each source's neighbors strictly before its time."""
        out = np.empty((len(src), count), np.int64)
        query = (src.astype(np.int64), time.astype(np.float64))
        self._cursor = _fill_latest(*self.state, *self._contacts, self._cursor, *query, out)
        return out

    def compute_context(self, query: CandidateQuery) -> Array:
        """Return [candidates, CONTEXT_WIDTH]: how each candidate is related to its source.

        Column 0 says whether they are one node. Column 1 is the candidate's reciprocal rank among
        the source's neighbors, column 2 the same in reverse, and column 3 whether it is among them.
        Columns 4 to 7 count the walks of two and of three steps, each weighted by rank and by age.
        """
        src, owner, dst = (x.astype(np.int64) for x in (query.src, query.owner, query.dst))
        time = query.time.astype(np.float64)
        out = np.zeros((len(dst), CONTEXT_WIDTH), np.float32)
        state = (*self.state, *self._contacts, self._cursor, self._walks, self._half_age)
        self._cursor = _fill_context(*state, src, time, owner, dst, out)
        return out


@jit
def _advance(
    neighbors: Array, times: Array, counts: Array, node: Array, partner: Array,
    contact_time: Array, cursor: int, stop_time: float,
) -> int:  # fmt: skip
    while cursor < len(contact_time) and contact_time[cursor] < stop_time:
        u = node[cursor]
        slot = 0
        while (
            slot < BUFFER_SIZE - 1
            and neighbors[u, slot] >= 0
            and neighbors[u, slot] != partner[cursor]
        ):
            slot += 1
        for i in range(slot, 0, -1):
            neighbors[u, i] = neighbors[u, i - 1]
            times[u, i] = times[u, i - 1]
        neighbors[u, 0] = partner[cursor]
        times[u, 0] = contact_time[cursor]
        counts[u] += 1
        cursor += 1
    return cursor


@jit
def _fill_latest(
    neighbors: Array, times: Array, counts: Array, node: Array, partner: Array,
    contact_time: Array, cursor: int, src: Array, time: Array, out: Array,
) -> int:  # fmt: skip
    for q in range(len(src)):
        cursor = _advance(neighbors, times, counts, node, partner, contact_time, cursor, time[q])
        for i in range(out.shape[1]):
            out[q, i] = neighbors[src[q], i]
    return cursor


@jit
def _count_walks(
    neighbors: Array, times: Array, walks: Array, half_age: float, u: int, now: float
) -> None:
    """Write each node's two-step walks from u, and its reciprocal rank among u's neighbors."""
    rank = 0
    for i in range(BUFFER_SIZE):
        a = neighbors[u, i]
        if a < 0:
            break
        if times[u, i] < times[u, rank]:  # Simultaneous neighbors share a rank.
            rank = i
        walks[a, 2] = 1 / (1 + rank)
        by_age = half_age / (half_age + now - times[u, i])
        for j in range(BUFFER_SIZE):
            b = neighbors[a, j]
            if b < 0:
                break
            if b != u:
                walks[b, 0] += 1 / ((1 + i) * (1 + j))
                walks[b, 1] += by_age * half_age / (half_age + now - times[a, j])


@jit
def _clear_walks(neighbors: Array, walks: Array, u: int) -> None:
    for i in range(BUFFER_SIZE):
        a = neighbors[u, i]
        if a < 0:
            break
        walks[a, 2] = 0
        for j in range(BUFFER_SIZE):
            b = neighbors[a, j]
            if b < 0:
                break
            walks[b, 0] = walks[b, 1] = 0


@jit
def _fill_context(
    neighbors: Array, times: Array, counts: Array, node: Array, partner: Array,
    contact_time: Array, cursor: int, walks: Array, half_age: float,
    src: Array, time: Array, owner: Array, dst: Array, out: Array,
) -> int:  # fmt: skip
    c = 0
    for q in range(len(src)):
        u = src[q]
        now = time[q]
        cursor = _advance(neighbors, times, counts, node, partner, contact_time, cursor, now)
        _count_walks(neighbors, times, walks, half_age, u, now)
        while c < len(dst) and owner[c] == q:
            v = dst[c]
            by_rank = 0.0
            by_age = 0.0
            for j in range(BUFFER_SIZE):
                b = neighbors[v, j]
                if b < 0:
                    break
                if b == u:
                    out[c, 2] = 1 / (1 + j)
                elif walks[b, 0]:
                    by_rank += walks[b, 0] / (1 + j)
                    by_age += walks[b, 1] * half_age / (half_age + now - times[v, j])
            out[c, 0] = u == v
            out[c, 1] = walks[v, 2]
            out[c, 3] = walks[v, 2] > 0
            for k, total in enumerate((walks[v, 0] * 1.0, walks[v, 1] * 1.0, by_rank, by_age)):
                if total:
                    out[c, 4 + k] = np.log1p((1e5 if k % 2 else 1e3) * total) / 4
            c += 1
        _clear_walks(neighbors, walks, u)
    return cursor
