"""Conversion between packed and dense layouts, and splitting of packed `Rows`."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from torch import Tensor

from signn_sj.ops.rows import Rows


def unpack_rows(rows: Rows, x: Tensor) -> Tensor:
    """Convert [rows, ...] to [steps, N, ...], with zeros before a node's first step."""
    node, step = rows.pairs
    return x.new_zeros(rows.steps, len(rows.born), *x.shape[1:]).index_put((step, node), x)


def pack_rows(rows: Rows, x: Tensor) -> Tensor:
    """Convert [steps, N, ...] to [rows, ...]."""
    node, step = rows.pairs
    return x[step, node]


def iter_node_chunks(rows: Rows, size: int) -> Iterator[tuple[slice, slice]]:
    """Yield (nodes, rows) slices for chunks of about `size` rows. No node is divided."""
    starts = rows.host.base + rows.host.first
    boundaries = np.unique(np.searchsorted(starts, np.arange(size, rows.count, size)))
    boundaries = boundaries[boundaries < len(starts)]
    node_ranges = pairwise([0, *boundaries.tolist(), len(starts)])
    row_ranges = pairwise([0, *starts[boundaries].tolist(), rows.count])
    for node_range, row_range in zip(node_ranges, row_ranges, strict=True):
        yield slice(*node_range), slice(*row_range)


def split_snapshot_windows(rows: Rows, size: int) -> list[range]:
    """Split the snapshots into windows that have at most `size` rows, or a single snapshot."""
    counts = rows.first.bincount(minlength=rows.steps + 1).cumsum(0)[:-1].tolist()
    starts = [0]
    total = 0
    for step, count in enumerate(counts):
        if total and total + count > size:
            starts.append(step)
            total = 0
        total += count
    return [rows.snapshots[a:b] for a, b in pairwise([*starts, rows.steps])]
