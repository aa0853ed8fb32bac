"""Sizes of tables and chunks, as fractions of `get_memory_budget()`.

A `prototype` is any tensor with the device and the dtype of the table in question.
"""

import torch
from torch import Tensor

from signn_sj.utils.memory import get_memory_budget

WORKING_COPIES = 4  # The peak memory of computing a table, as a multiple of its size.
_CPU_CHUNK_SIZE = 16384  # A layer's intermediates for this many rows fit in the CPU cache.
_GPU_CHUNK_FACTOR = 128  # A GPU needs this many times more rows to be saturated.
_TYPICAL_WIDTH = 128


def get_table_limit(prototype: Tensor) -> int:
    """Return the maximum number of elements of a table that stays on its device."""
    if prototype.is_cuda and torch.cuda.is_available():
        device_memory = torch.cuda.get_device_properties(prototype.device).total_memory
        budget = get_memory_budget(device_memory // 8)
    else:
        budget = get_memory_budget()
    return max(budget // prototype.element_size(), 1)


def get_chunk_size(prototype: Tensor) -> int:
    """Return the number of rows that a layer computes in one call, without gradients."""
    fastest = _CPU_CHUNK_SIZE * (1 if prototype.is_cpu else _GPU_CHUNK_FACTOR)
    return max(min(fastest, get_table_limit(prototype) // _TYPICAL_WIDTH), 1)


def get_io_chunk_size(prototype: Tensor, width: int) -> int:
    """Return the number of rows of `width` columns in one file read or write."""
    return max(get_table_limit(prototype) // (32 * width), 1)


def get_max_window_rows(prototype: Tensor, width: int) -> int:
    """Return how many rows of `width` columns can be computed together."""
    return get_table_limit(prototype) // (WORKING_COPIES * max(width, 1))


def get_max_window_snapshots(prototype: Tensor, node_count: int, width: int) -> int:
    """Return for how many snapshots the embeddings of all nodes can be computed together."""
    return max(get_max_window_rows(prototype, width) // (2 * node_count), 1)
