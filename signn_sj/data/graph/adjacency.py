"""Each node's neighbours with their snapshot ranges, in O(edges) memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.graph.topology import NEVER, Topology
from signn_sj.errors import InputError
from signn_sj.ops.jit import jit
from signn_sj.ops.messages import COLUMNS_PER_RELATION, COPY, PAST, SELF, Messages, Spans
from signn_sj.ops.rows import Rows
from signn_sj.utils.array_types import Array


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Node n has the pairs `pair_ptr[n] : pair_ptr[n + 1]`: itself, then each distinct neighbour.

    Pair p has the spans `span_ptr[p] : span_ptr[p + 1]`. Within a relation they do not overlap: a
    new one starts whenever the pair has a new edge, or one of its edges ends.
    """

    born: Tensor
    pair_ptr: Tensor
    span_ptr: Tensor
    spans: Spans
    relations: int

    @classmethod
    def from_topology(cls, graph: Topology) -> Self:
        nodes = graph.num_nodes
        relations = len(graph.relations)
        snapshot_count = graph.num_snapshots
        if 2 * nodes**2 * relations * snapshot_count >= 2**63:
            raise InputError(f"{nodes:,} nodes exceed the limit for {snapshot_count} snapshots.")
        # One sort orders the starts (odd) and ends (even) by target, source, relation and time.
        keep = graph.src != graph.dst  # Every mean already includes the node itself.
        endpoints = np.stack([graph.dst[keep], graph.src[keep]]).astype(np.int64)
        link = (endpoints * nodes + endpoints[::-1]) * relations + graph.edge_relation[:, keep]
        link *= snapshot_count
        has_ended = graph.stop[keep] < snapshot_count
        starts = link + graph.start[keep]
        stops = link[:, has_ended] + graph.stop[keep][has_ended]
        events = np.concatenate([starts * 2 + 1, stops * 2], axis=1).ravel()
        del endpoints, link, starts, stops
        if graph.weight is None:
            events.sort()
            weight = np.empty(0)
        else:
            weight = graph.weight[keep]
            weight = np.tile(np.concatenate([weight, weight[has_ended]]), 2)
            order = events.argsort()
            events = events[order]
            weight = weight[order]

        max_spans = len(events) + nodes * (1 + relations)
        dtypes = (np.int32, np.int16, np.int16, np.int16, np.float32, np.float32)
        fields = tuple(np.zeros(max_spans, kind) for kind in dtypes)
        pair_ptr = np.zeros(nodes + 1, np.int64)
        span_ptr = np.zeros(max_spans + 1, np.int64)
        _build_spans(
            events, weight, graph.born, relations, snapshot_count, pair_ptr, span_ptr, *fields
        )
        span_ptr = span_ptr[: pair_ptr[-1] + 1]
        spans = Spans(*(torch.from_numpy(f[: span_ptr[-1]]) for f in fields))
        born, pairs, runs = map(torch.from_numpy, (graph.born, pair_ptr, span_ptr))
        return cls(born, pairs, runs, spans, relations)

    def truncate(self, stop: int) -> "Adjacency":
        """Exclude the spans with `start >= stop`. Node indices do not change."""
        is_kept = (self.spans.start < stop) | (self.spans.column % COLUMNS_PER_RELATION != PAST)
        span_ptr = nn.functional.pad(is_kept.cumsum(0), (1, 0))[self.span_ptr]
        has_spans = span_ptr.diff() > 0
        pair_ptr = nn.functional.pad(has_spans.cumsum(0), (1, 0))[self.pair_ptr]
        spans = self.spans.select(is_kept.nonzero()[:, 0])
        return Adjacency(self.born, pair_ptr, span_ptr.unique_consecutive(), spans, self.relations)

    @cached_property
    def messages(self) -> Messages:
        """The incoming messages of every node."""
        return Messages(self.span_ptr[self.pair_ptr], self.spans, len(self.born))

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        """`pair_ptr`, `span_ptr` and the fields of `spans`, as NumPy views."""
        return tuple(tensor.numpy() for tensor in (self.pair_ptr, self.span_ptr, *self.spans))

    def count_neighbors(self, rows: Rows) -> Tensor:
        """[rows, relations, 2, 2]: the count and weight of the `past` and the `new` neighbours."""
        out = np.zeros((rows.count, self.relations, 2, 2), np.float32)
        arrays = (self.messages.ptr.numpy(), rows.host.base, *self.arrays[3:])
        _count_neighbors(out, rows.snapshots.start, rows.snapshots.stop, *arrays)
        return torch.from_numpy(out)


def compute_mean_scale(counts: Tensor, p: float) -> Tensor:
    """The `scale` table for `p * mean(past and self) + (1 - p) * mean(new and self)`.

    A node has the mean weight of its neighbours, so the result is invariant to the weights' scale.
    """
    count, weight = counts.unbind(-1)
    self_scale = counts.new_tensor([p, 1 - p]) / (count + 1)
    neighbor_scale = self_scale * count / weight.where(weight > 0, 1)
    self_total = self_scale[..., :1] + self_scale[..., 1:]
    columns = torch.cat([neighbor_scale, self_total], dim=-1).flatten(1)
    return torch.cat([counts.new_ones(len(counts), 1), columns], dim=1)


@jit
def _build_spans(
    events: Array,
    event_weight: Array,
    born: Array,
    relations: int,
    snapshot_count: int,
    pair_ptr: Array,
    span_ptr: Array,
    other: Array,
    start: Array,
    stop: Array,
    column: Array,
    weight: Array,
    fresh: Array,
) -> None:
    nodes = len(born)
    weighted = len(event_weight) > 0
    i = pair = span = 0
    for n in range(nodes):
        for r in range(-1, relations):
            other[span] = n
            start[span] = born[n]
            stop[span] = NEVER
            weight[span] = 1
            column[span] = COPY if r < 0 else SELF + COLUMNS_PER_RELATION * r
            span += 1
        last_link = -1
        source = n
        active_count = 0
        total = 0.0
        while i < len(events) and events[i] < 2 * snapshot_count * relations * nodes * (n + 1):
            event_key = events[i] >> 1
            link, t = divmod(event_key, snapshot_count)
            if link != last_link:
                last_link = link
                active_count = 0
                total = 0.0
                if link // relations - n * nodes != source:
                    source = link // relations - n * nodes
                    pair += 1
                    span_ptr[pair] = span
            elif active_count:
                stop[span - 1] = t
            new_weight = 0.0
            while i < len(events) and events[i] >> 1 == event_key:
                amount = event_weight[i] if weighted else 1.0
                if events[i] & 1:
                    active_count += 1
                    new_weight += amount
                else:
                    active_count -= 1
                    total = max(total - amount, 0.0) if active_count else 0.0
                i += 1
            total += new_weight
            if active_count:
                other[span] = source
                start[span] = t
                stop[span] = NEVER
                column[span] = PAST + COLUMNS_PER_RELATION * (link % relations)
                weight[span] = total if weighted else 1.0
                fresh[span] = new_weight if weighted else min(new_weight, 1.0)
                span += 1
        pair += 1
        span_ptr[pair] = span
        pair_ptr[n + 1] = pair


@jit
def _count_neighbors(
    out: Array,
    low: int,
    high: int,
    ptr: Array,
    base: Array,
    start: Array,
    stop: Array,
    column: Array,
    weight: Array,
    fresh: Array,
) -> None:
    for n in range(len(base)):
        for i in range(ptr[n], ptr[n + 1]):
            if column[i] % COLUMNS_PER_RELATION != PAST:
                continue
            relation = column[i] // COLUMNS_PER_RELATION
            for t in range(max(low, start[i]), min(high, stop[i])):
                out[base[n] + t - low, relation, 0, 0] += 1
                out[base[n] + t - low, relation, 0, 1] += weight[i]
            if fresh[i] > 0 and low <= start[i] < high:
                out[base[n] + start[i] - low, relation, 1, 0] += 1
                out[base[n] + start[i] - low, relation, 1, 1] += fresh[i]
