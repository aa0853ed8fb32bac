"""Neighbour aggregation on the CPU. `messages.py` defines it."""

import numba
import numpy as np

from signn_sj.ops.jit import parallel_jit, prefetch, uint64
from signn_sj.ops.messages import COLUMNS_PER_RELATION
from signn_sj.utils.array_types import Array

# Old nodes have the most rows and neighbours, so each task takes every 16th block of nodes.
TASK_COUNT = 16
BLOCK_SIZE = 16
PREFETCH_DISTANCE = 6  # In spans.
PREFETCH_FLOATS = 64  # For each span.
_GROUP_SIZE = np.uint64(COLUMNS_PER_RELATION)


@parallel_jit
def aggregate(
    x: Array, out: Array, ptr: Array, other: Array, start: Array, stop: Array, column: Array,
    weight: Array, fresh: Array, first: Array, base: Array, other_base: Array, scale: Array,
    origin: int, stride: int, steps: int, transposed: bool,
) -> None:  # fmt: skip
    nodes = len(first)
    width = uint64(x.shape[2])
    end = origin + steps * stride
    step_from = np.empty(end + 1, np.int64)  # A table is faster than a division for every span.
    for snapshot in range(end + 1):
        step_from[snapshot] = max(0, (snapshot - origin + stride - 1) // stride)
    reads = uint64(x.shape[1])
    writes = uint64(out.shape[1])
    flat_x = x.reshape(x.size)
    flat_out = out.reshape(out.size)
    last = uint64(len(other) - 1)
    for task in numba.prange(TASK_COUNT):
        for block in range(task * BLOCK_SIZE, nodes, TASK_COUNT * BLOCK_SIZE):
            for n in range(block, min(nodes, block + BLOCK_SIZE)):
                size = writes * width
                for c in range(uint64(base[n] + first[n]) * size, uint64(base[n] + steps) * size):
                    flat_out[c] = 0
                for i in range(uint64(ptr[n]), uint64(ptr[n + 1])):
                    # Both a neighbor's rows and its entry of `other_base` are random accesses.
                    prefetch(other_base, other[min(i + uint64(2 * PREFETCH_DISTANCE), last)])
                    ahead = min(i + uint64(PREFETCH_DISTANCE), last)
                    ahead = uint64(other_base[other[ahead]] + step_from[min(start[ahead], end)])
                    for c in range(0, min(PREFETCH_FLOATS, steps * x.shape[2]), 16):
                        prefetch(flat_x, ahead * reads * width + uint64(c))
                    low = step_from[uint64(min(start[i], end))]
                    high = step_from[uint64(min(stop[i], end))]
                    if low == high:
                        continue
                    scale_column = uint64(column[i])
                    slot = (scale_column + _GROUP_SIZE - uint64(1)) // _GROUP_SIZE
                    source = uint64(other_base[uint64(other[i])] + low)
                    target = uint64(base[n] + low)
                    scaled = source if transposed else target
                    read = (source * reads + (slot if transposed else uint64(0))) * width
                    write = (target * writes + (uint64(0) if transposed else slot)) * width
                    extra = np.float32(0)
                    if fresh[i] != 0 and origin + low * stride == start[i]:
                        extra = fresh[i] * scale[scaled, scale_column + uint64(1)]
                    for row in range(scaled, scaled + uint64(high - low)):
                        factor = weight[i] * scale[row, scale_column] + extra
                        for c in range(width):
                            flat_out[write + c] += factor * flat_x[read + c]
                        read = read + reads * width
                        write = write + size
                        extra = np.float32(0)
