"""Per-snapshot hashes that ignore row order, to detect changes in a graph's history."""

from typing import NamedTuple

import numpy as np

from signn_sj.data.graph.hashing import Hashes, hash_text, mix
from signn_sj.data.graph.temporal import CHUNK_ROWS, TemporalGraph, feature_to_numbers
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_TIME_STEPS = 1 << 24  # Times are compared at this resolution of their span.


class EdgeFingerprints(NamedTuple):
    """Each has an entry for each snapshot, except `by_feature`."""

    counts: Array
    endpoints: Hashes  # With the types, weights and ends.
    times: Hashes
    features: Hashes
    by_feature: Hashes  # Of all snapshots together.


def _to_bits(values: Array) -> Array:
    """The float32 bit patterns, with canonical NaN and zero."""
    values = values.astype(np.float32) + np.float32(0)
    return np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)


def _sum_by_snapshot(hashes: Hashes, snapshot: Array, count: int) -> Hashes:
    total = np.zeros(count + 1, np.uint64)
    np.add.at(total, np.minimum(snapshot, count), hashes)
    return total[:count]


def fingerprint_edges(graph: TemporalGraph, until: float, count: int) -> EdgeFingerprints:
    """Of the starts and ends of edges up to the time `until`, in the first `count` snapshots."""
    endpoints, times, features = np.zeros((3, count), np.uint64)
    columns = [] if graph.edge_features is None else [*graph.edge_features.items()]
    bits = [_to_bits(feature_to_numbers(column)) for _, column in columns]
    names = hash_text([name for name, _ in columns])
    by_feature = np.zeros(len(bits), np.uint64)
    counts = np.zeros(count + 1, np.int64)
    steps_per_unit = _TIME_STEPS / (until - graph.timeline.origin or 1)
    types = hash_text(graph.edge_types)
    for rows in iter_slices(graph.num_edges, CHUNK_ROWS):
        a, b = graph.keys[graph.src[rows]], graph.keys[graph.dst[rows]]
        if not graph.directed:
            a, b = np.minimum(a, b), np.maximum(a, b)
        hashes = mix(mix(a, b), types[graph.edge_type[rows]])
        if graph.weight is not None:
            hashes = mix(hashes, graph.weight[rows].astype(np.float32).view(np.uint32))
        snapshot = np.where(graph.time[rows] <= until, np.minimum(graph.start[rows], count), count)
        counts += np.bincount(snapshot, minlength=count + 1)
        endpoints += _sum_by_snapshot(hashes, snapshot, count)
        if graph.end is not None:
            stop = np.where(graph.end[rows] <= until, graph.stop[rows], count)
            endpoints += _sum_by_snapshot(mix(hashes, 1), stop, count)
        # The offset keeps round times away from the boundary between two steps.
        step = (graph.time[rows] - graph.timeline.origin) * steps_per_unit + 0.382
        hashes = mix(hashes, step.clip(0, 2 * _TIME_STEPS))
        times += _sum_by_snapshot(hashes, snapshot, count)
        for index, column in enumerate(bits):
            feature_hashes = mix(hashes ^ names[index], column[rows])
            features += _sum_by_snapshot(feature_hashes, snapshot, count)
            by_feature[index : index + 1] += feature_hashes[snapshot < count].sum()
    return EdgeFingerprints(counts[:count], endpoints, times, features, by_feature)


def fingerprint_features(graph: TemporalGraph, until: float, count: int) -> Hashes:
    """Of the feature rows that had reached the encoder by the time `until`."""
    total = np.zeros(count, np.uint64)
    features = graph.features
    if features is None:
        return total
    has_edge = np.zeros(graph.num_nodes, bool)
    factors = hash_text(features.names) | np.uint64(1)
    has_edge[graph.src[graph.time <= until]] = has_edge[graph.dst[graph.time <= until]] = True
    for rows in features.iter_chunks():
        node = features.node[rows]
        time = features.time[rows]
        chunk = features.values[rows]
        snapshot = np.maximum(graph.snapshot_of(time), graph.born[node])
        snapshot[~has_edge[node] | (time > until)] = count
        hashes = mix(graph.keys[node], _to_bits(chunk).astype(np.uint64) @ factors)
        total += _sum_by_snapshot(hashes, snapshot, count)
    return total
