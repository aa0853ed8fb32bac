"""Which implementation of an operation runs. A named backend never falls back to another."""

import functools
import importlib.util
import logging
from types import ModuleType

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

BACKENDS = ("auto", "torch", "numba", "cupy")
DEVICES = {"cupy": "cuda", "numba": "cpu"}
HAS_CUPY = importlib.util.find_spec("cupy") is not None


def resolve_backend(backend: str, x: Tensor) -> str:
    """Return the concrete backend for tensors on the device of `x`."""
    device_type = x.device.type
    if backend == "auto":
        if device_type != DEVICES["cupy"]:
            return "numba" if device_type == DEVICES["numba"] else "torch"
        if not HAS_CUPY and not torch.compiler.is_compiling():
            _warn_once("CuPy is not installed, so CUDA tensors use the slower torch backend.")
        return "cupy" if HAS_CUPY else "torch"
    if backend != "torch" and device_type != DEVICES[backend]:
        raise RuntimeError(
            f"backend={backend!r} runs on {DEVICES[backend]} tensors, but the input is on "
            f"{x.device}. Move the model and its input, or use backend='auto'."
        )
    return backend


def is_traced() -> bool:
    """Whether a compiler or a dispatch mode must see each operator."""
    return torch.compiler.is_compiling() or is_in_torch_dispatch_mode()


def is_op_counter_active() -> bool:
    """Whether a tool such as SpikingJelly's `op_counter` looks at each torch operation."""
    if torch.compiler.is_compiling():
        return False
    return is_in_torch_dispatch_mode(include_infra_modes=False)


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("signn_sj").warning(message)


@functools.cache
def import_kernels(operation: str, backend: str) -> ModuleType:
    return importlib.import_module(f"signn_sj.ops.{operation}_{backend}")
