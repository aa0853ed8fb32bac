"""Numba kernels that take torch tensors and follow torch's thread count."""

import functools
import hashlib
import inspect
import math
import os
import sys
import threading
import types
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.ufunc.parallel import threading_layer
from torch import Tensor


@functools.cache
def _hash_imports(module_name: str) -> str:
    """A digest of what a module imports from this package: constants, and the sources of functions.

    Numba's disk cache checks only the file that defines a kernel, and compiles these into it.
    """
    digest = hashlib.sha256()
    package = module_name.partition(".")[0]
    for name, value in vars(sys.modules[module_name]).items():
        origin = getattr(value, "__module__", None) or ""
        if isinstance(value, (int, float, np.number)) and not name.startswith("_"):
            digest.update(f"{name}={value!r}".encode())
        elif callable(value) and origin != module_name and origin.partition(".")[0] == package:
            digest.update(Path(inspect.getfile(sys.modules[origin])).read_bytes())
            digest.update(_hash_imports(origin).encode())
    return digest.hexdigest()[:12]


def jit(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a function on its first call, and keep the result on disk if a directory is writable."""
    # Numba's disk cache tells functions apart by name, so the name covers all else that matters.
    name = f"{function.__qualname__}_{int(parallel)}_{_hash_imports(function.__module__)}"
    function = types.FunctionType(function.__code__, function.__globals__)
    function.__qualname__ = name
    # No fastmath: it may reorder a sum, and so flip a spike that sits on its threshold.
    compiled = numba.njit(nogil=True, error_model="numpy", parallel=parallel)(function)
    with suppress(RuntimeError):  # No directory is writable, so each process compiles anew.
        compiled.enable_caching()
    return compiled


@jit
def interleave_part(i: int, parts: int) -> Any:
    """Map index i to one of `parts`, in an order that balances long and short ones over threads."""
    step = int(0.618 * parts)  # Steps of the golden ratio spread most evenly.
    while math.gcd(step, parts) != 1:  # So that each part comes once.
        step += 1
    return numba.int64(i) * step % parts


uint64: Any = numba.uint64  # An unsigned index needs no wrap-around check, so its loop vectorises.


@intrinsic
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # To read, into all caches, as data.
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type),
            [address, *flags],
        )

    return numba.void(array, index), emit


prefetch: Any = _prefetch  # `prefetch(flat, i)` asks for `flat[i]` ahead of time. Any i is safe.

_IMPORTING_PROCESS = os.getpid()
_WORKQUEUE_LOCK = threading.Lock()  # Numba's workqueue aborts if two threads enter it at once.
_MAX_THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]


class parallel_jit:
    """Compile a function with a `numba.prange` loop. Tensors are passed to it as arrays."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.parallel = jit(function, parallel=True)
        self.serial = jit(function)

    def __call__(self, *args: Any) -> None:
        arrays = [a.detach().numpy() if isinstance(a, Tensor) else a for a in args]
        if os.getpid() != _IMPORTING_PROCESS:  # OpenMP aborts in a forked worker.
            self.serial(*arrays)
            return
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, _MAX_THREADS))
        with _WORKQUEUE_LOCK if threading_layer() == "workqueue" else nullcontext():
            self.parallel(*arrays)
        if torch.get_num_threads() != threads:  # Numba shares OpenMP's setting with torch.
            torch.set_num_threads(threads)
