"""Large CPU tensors from recycled memory.

The system zeroes fresh pages on first touch, which costs more than most of our kernels do. So, as
torch does on a GPU, freed blocks are kept for the next request, up to a share of the budget.
"""

import math
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from signn_sj.utils.memory import get_memory_budget

_MAX_IDLE_FRACTION = 3 / 8
_MIN_POOLED_BYTES = 1 << 20
_ALIGNMENT = 64
_NUMPY_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}

_idle: dict[int, np.ndarray] = {}  # By id, oldest first. Taking one is a single, atomic pop.


def empty(prototype: Tensor, *shape: int) -> Tensor:
    """Return `prototype.new_empty(shape)`, from the pool if it is large and on the CPU."""
    if not prototype.is_cpu or torch.compiler.is_compiling():
        return prototype.new_empty(shape)
    size = prototype.element_size() * math.prod(shape)
    if size < _MIN_POOLED_BYTES:
        return prototype.new_empty(shape)
    block = _acquire_block(size + _ALIGNMENT)
    lease = block[-block.ctypes.data % _ALIGNMENT :][:size]
    dtype = _NUMPY_DTYPES.get(prototype.dtype)
    lease = lease.view(dtype or f"i{prototype.element_size()}").reshape(shape)
    idle_limit = _MAX_IDLE_FRACTION * get_memory_budget()
    # The tensor's storage keeps `lease` alive.
    weakref.finalize(lease, _release_block, block, idle_limit).atexit = False
    tensor = torch.from_numpy(lease)
    return tensor if dtype else tensor.view(prototype.dtype).detach()  # Autograd must see no view.


def allocate_rows(prototype: Tensor, shape: Sequence[int], has_gaps: bool) -> Tensor:
    """A kernel's output. It is zeroed only if it `has_gaps`: rows that the kernel does not write."""
    tensor = empty(prototype, *shape)
    return tensor.zero_() if has_gaps else tensor


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype).contiguous()`, which dispatches no operator if x already is that."""
    return (x if x.dtype == dtype else x.to(dtype)).contiguous()


def get_state_dtype(x: Tensor) -> torch.dtype:
    """The type of a kernel's state and arithmetic for an input: at least float32."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def concat_columns(parts: list[Tensor]) -> Tensor:
    """`torch.cat` along the last axis, into recycled memory."""
    if len(parts) == 1:
        return parts[0]
    out = empty(parts[0], *parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
    return torch.cat(parts, -1, out=out)


def _acquire_block(size: int) -> np.ndarray:
    candidates = [(len(b), key) for key, b in _idle.copy().items() if size <= len(b) <= 2 * size]
    with suppress(ValueError, KeyError):  # None fits, or another thread was quicker.
        return _idle.pop(min(candidates)[1])
    return np.empty(size + size // 8, np.uint8)  # NumPy asks for huge pages; torch does not.


def _release_block(block: np.ndarray, limit: float) -> None:
    if len(block) <= limit:
        _idle[id(block)] = block
    while sum(map(len, (idle := _idle.copy()).values())) > limit:
        _idle.pop(next(iter(idle)), None)
