"""Compiling the sources in `kernels/` with CuPy, and launching them on torch's tensors and stream."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

BLOCK = 128
ALIGNMENT = 16  # In bytes: the widest vector load.
SATURATING_THREADS = 1 << 16  # With fewer, latency bounds a kernel rather than bandwidth.


class Tile(NamedTuple):
    """The work of one thread. `kernels/common.cuh` describes the constants of the same names."""

    vec: int
    span: int
    min_blocks: int = 1


class Variant(NamedTuple):
    """Everything that one compilation of a kernel depends on, apart from its null arguments."""

    file: str
    name: str
    dtype: torch.dtype
    width: int
    tile: Tile
    constants: tuple[tuple[str, float], ...] = ()
    pointer_names: tuple[str, ...] = ()  # Each gives a constant `HAS_<NAME>`.

    @property
    def vec(self) -> int:
        return math.gcd(self.tile.vec, self.width)

    def get_options(self, is_present: Sequence[bool]) -> tuple[str, ...]:
        """The compiler's options, given which pointer arguments are not null."""
        flags = zip(self.pointer_names, is_present, strict=False)
        definitions = {
            "SCALAR": str(self.dtype).removeprefix("torch."),
            "WIDTH": self.width,
            "VEC": self.vec,
            "SPAN": self.tile.span,
            "BLOCK": BLOCK,
            "MIN_BLOCKS": self.tile.min_blocks,
            **{f"HAS_{name.upper()}": int(flag) for name, flag in flags},
            **{name: value + 0 for name, value in self.constants},  # Turns a bool into 0 or 1.
        }
        return ("--std=c++17", *(f"-D{name}={value}" for name, value in definitions.items()))


def read_source(file: str) -> str:
    directory = Path(__file__).parent / "kernels"
    return "".join((directory / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))


def count_parts(item_count: int, variant: Variant, max_threads: int) -> int:
    """The number of partial sums for a kernel whose threads each visit equally many items.

    It does not depend on the device, and therefore neither does the order of summation.
    """
    items_per_part = math.ceil(item_count * (variant.width // variant.vec) / max_threads)
    return math.ceil(item_count / max(items_per_part, 1))


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            f"backend='cupy' needs CuPy, which cannot be imported: {error}\nInstall signn_sj with "
            "its cuda12 or cuda13 extra, or use backend='torch'."
        ) from error
    return cupy


@functools.cache
def compile_kernel(variant: Variant, is_present: tuple[bool, ...], device_index: int) -> Any:
    options = variant.get_options(is_present)
    module = _import_cupy().RawModule(code=read_source(variant.file), options=options)
    return module.get_function(variant.name)


class _StreamHandle(NamedTuple):
    """CUDA's stream protocol, which older torch releases lack."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.cache
def _wrap_stream(handle: int, device_index: int) -> Any:
    return _import_cupy().cuda.Stream.from_external(_StreamHandle(handle))


def launch(
    variant: Variant, item_count: int, tensors: Sequence[Tensor | None], *scalars: float
) -> None:
    """Run one thread for every `variant.vec` channels of `item_count` work items.

    Args:
        variant: The kernel.
        item_count: The number of work items, such as nodes.
        tensors: Its pointer arguments, which are contiguous. The first determines the device.
        scalars: Its other arguments. An int is passed as 64 bits, and a float as a double.
    """
    if not item_count * variant.width:
        return
    assert tensors[0] is not None
    device_index = tensors[0].get_device()
    if device_index != torch.cuda.current_device():
        with torch.cuda.device(device_index):
            return launch(variant, item_count, tensors, *scalars)
    pointers = []
    aligned_copies = []  # Alive until the launch is queued.
    for tensor in tensors:
        if tensor is None:
            pointers.append(0)
            continue
        if tensor.get_device() != device_index or not tensor.is_contiguous():
            raise RuntimeError(
                f"Expected contiguous tensors on {tensors[0].device}, but one is on {tensor.device}."
            )
        pointer = tensor.data_ptr()
        if pointer % ALIGNMENT and tensor.is_floating_point():  # Only an input can be a view.
            aligned_copies.append(tensor.clone())
            pointer = aligned_copies[-1].data_ptr()
        pointers.append(pointer)
    is_present = tuple([tensor is not None for tensor in tensors])
    kernel = compile_kernel(variant, is_present, device_index)
    block_count = -(-item_count * (variant.width // variant.vec) // BLOCK)
    stream = _wrap_stream(torch.cuda.current_stream(device_index).cuda_stream, device_index)
    kernel((block_count,), (BLOCK,), (*pointers, *scalars), stream=stream)
    return None
