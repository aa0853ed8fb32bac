"""The leaky sum on the CPU. `leaky.py` documents the arguments."""

from typing import Any

import numba
import numpy as np
from torch import Tensor

from signn_sj.ops.jit import interleave_part, parallel_jit, uint64
from signn_sj.ops.vector_math import exp
from signn_sj.utils.array_types import Array

KEYS_PER_PART = 32  # Fixed, so that sums over keys do not depend on the thread count.


@parallel_jit
def forward(
    x: Array, dt: Array, rate: Array, first: Array, base: Array, y: Array, steps: int
) -> None:
    keys = len(first)
    width = uint64(len(rate))
    parts = (keys + KEYS_PER_PART - 1) // KEYS_PER_PART
    for iteration in numba.prange(parts):
        part = interleave_part(iteration, parts)
        total = np.empty_like(rate)
        for key in range(part * KEYS_PER_PART, min(keys, (part + 1) * KEYS_PER_PART)):
            total[:] = 0
            start = base[key] + first[key]
            for r in range(start, base[key] + steps):
                row = uint64(r)
                elapsed = dt[row] if r > start else x.dtype.type(0)
                for c in range(width):
                    total[c] = total[c] * exp(-rate[c] * elapsed) + x[row, c]
                    y[row, c] = total[c]


def backward(y: Tensor, dt: Tensor, rate: Tensor, first: Tensor, *args: Any) -> Tensor:
    partial_sums = rate.new_zeros(-(-len(first) // KEYS_PER_PART), len(rate))
    _run_backward(partial_sums, y, dt, rate, first, *args)
    return partial_sums


@parallel_jit
def _run_backward(
    grad_rate: Array, y: Array, dt: Array, rate: Array, first: Array, base: Array, grad_y: Array,
    grad_x: Array, steps: int,
) -> None:  # fmt: skip
    keys = len(first)
    width = uint64(len(rate))
    # Read from an array: in a loop that visibly counts down, LLVM's alias checks reject vectors.
    reversed_rows = np.empty(len(y), np.uint64)
    for iteration in numba.prange(len(grad_rate)):
        part = interleave_part(iteration, len(grad_rate))
        carried = np.empty_like(rate)
        for key in range(part * KEYS_PER_PART, min(keys, (part + 1) * KEYS_PER_PART)):
            start = base[key] + first[key]
            stop = base[key] + steps
            carried[:] = 0
            for i in range(start, stop):
                reversed_rows[i] = start + stop - 1 - i
            for i in range(start, stop):
                row = reversed_rows[i]
                for c in range(width):
                    carried[c] += grad_y[row, c]
                    grad_x[row, c] = carried[c]
                if i + 1 < stop:
                    before = reversed_rows[i + 1]
                    elapsed = dt[row]
                    for c in range(width):
                        carried[c] *= exp(-rate[c] * elapsed)
                        grad_rate[part, c] -= carried[c] * y[before, c] * elapsed
