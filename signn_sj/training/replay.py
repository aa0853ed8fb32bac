"""Replaying a function of a batch as a CUDA graph, with one graph for each signature of batches."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.staging import Leaf, flatten_tree, map_leaves

_MAX_SIGNATURES = 64
_ALIGNMENT = 256  # In bytes.


def _is_on_host(leaf: Leaf) -> bool:
    return isinstance(leaf, np.ndarray) or leaf.is_cpu


class StaticInputs:
    """A copy of a tree at fixed device addresses. All of its host leaves arrive in one transfer."""

    def __init__(self, tree: Any, leaves: list[Leaf], device: torch.device) -> None:
        host_leaves = [np.asarray(leaf) for leaf in leaves if _is_on_host(leaf)]
        sizes = [-(-leaf.nbytes // _ALIGNMENT) * _ALIGNMENT for leaf in host_leaves]
        self._offsets = np.cumsum([0, *sizes]).tolist()
        self._buffer = torch.empty(self._offsets[-1], dtype=torch.uint8, device=device)
        # `.data` gives each view its own version counter, and is no view to autograd.
        views = (
            self._buffer[offset : offset + leaf.nbytes]
            .view(getattr(torch, leaf.dtype.name))
            .view(leaf.shape)
            .data
            for leaf, offset in zip(host_leaves, self._offsets, strict=False)
        )
        copies = {
            id(leaf): next(views) if _is_on_host(leaf) else torch.empty_like(leaf)  # type: ignore[arg-type]
            for leaf in leaves
        }
        self._device_copies = [copies[id(leaf)] for leaf in leaves if not _is_on_host(leaf)]
        self._tree = map_leaves(lambda leaf: copies[id(leaf)], tree)

    def get_tree(self) -> Any:
        """A new tree around the buffers, so that no value cached on its nodes outlives a call."""
        return map_leaves(lambda leaf: leaf, self._tree)

    def load(self, leaves: list[Leaf]) -> None:
        """Queue the copies of the leaves of a tree that has the same signature."""
        # Torch's allocator reuses pinned memory only after the transfer that reads it.
        pinned = torch.empty(self._offsets[-1], dtype=torch.uint8, pin_memory=self._buffer.is_cuda)
        memory = pinned.numpy()
        offsets = iter(self._offsets)
        device_leaves: list[Any] = []
        for leaf in leaves:
            if _is_on_host(leaf):
                array = leaf.numpy() if isinstance(leaf, Tensor) else leaf
                np.ndarray(array.shape, array.dtype, memory, next(offsets))[...] = array
            else:
                device_leaves.append(leaf)
        self._buffer.copy_(pinned, non_blocking=True)
        if device_leaves:
            torch._foreach_copy_(self._device_copies, device_leaves)


class CudaGraphs:
    """Captures graphs that share one memory pool, and so must not run concurrently."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._first_graph: torch.cuda.CUDAGraph | None = None  # It keeps the pool alive.

    @contextmanager
    def use_capture_stream(self) -> Iterator[None]:
        """Run on the stream of the captures, in order with the current one."""
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)

    def capture[Result](self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Record the kernels of `function`. Calling the result replays them into the same outputs."""
        graph = torch.cuda.CUDAGraph()
        pool = self._first_graph.pool() if self._first_graph else None
        was_collecting = gc.isenabled()
        gc.disable()  # Destroying an unreachable graph during a capture is an error in CUDA.
        try:
            # `torch.cuda.graph` would also wait for the device and empty the allocator's cache.
            with self.use_capture_stream():
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    outputs = function()
                finally:
                    graph.capture_end()
        finally:
            if was_collecting:
                gc.enable()
        self._first_graph = self._first_graph or graph

        def replay() -> Result:
            graph.replay()
            return outputs

        return replay


class Replayer[Result]:
    """Runs a function on trees of arrays: eagerly for a new signature, and then as a CUDA graph.

    The eager call compiles kernels and fills caches, which a capture cannot do. A result is valid
    until the next call.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs = CudaGraphs(device)
        self._entries: OrderedDict[Hashable, tuple[StaticInputs, Callable[[], Result] | None]]
        self._entries = OrderedDict()
        self.replay_count = 0

    def run(self, function: Callable[[Any], Result], tree: Any) -> Result:
        """`function` of the tree on the device. It must be the same function in every call."""
        signature, leaves = flatten_tree(tree)
        entry = self._entries.pop(signature, None)
        inputs, replay = entry or (StaticInputs(tree, leaves, self._device), None)
        inputs.load(leaves)
        if entry and not replay:
            replay = self._graphs.capture(lambda: function(inputs.get_tree()))
        self._entries[signature] = inputs, replay
        if len(self._entries) > _MAX_SIGNATURES:
            self._entries.popitem(last=False)
        if replay:
            self.replay_count += 1
            return replay()
        with self._graphs.use_capture_stream():
            return function(inputs.get_tree())
