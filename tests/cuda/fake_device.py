"""Makes CPU tensors claim to be on a GPU, and fail where a GPU would fail for mixing devices.

It checks that in forward code only. It also notes where the host would wait for the device, in
forward code and in our own backward passes. The optimiser runs unchecked.
"""

import traceback

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)

# Their result, or its shape, depends on values that the host has to fetch.
_SYNCHRONIZING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"),
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
    *("isin", "one_hot", "multinomial", "linalg_solve", "linalg_eigh"),
}


def is_on_device(tensor):
    return getattr(tensor, "is_fake_cuda", False)


def mark_device(result, is_cuda):
    for tensor in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
        if isinstance(tensor, Tensor):
            tensor.is_fake_cuda = is_cuda
    return result


def _is_queued(source, kwargs):
    return kwargs.get("non_blocking") and getattr(source, "is_staged", False)


def _synchronizes(name, args, kwargs):
    """Whether a call on device tensors fetches something, or uploads from pageable memory."""
    if name in ("__getitem__", "__setitem__"):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_filled = name == "__setitem__" and len(index) == 1 and not isinstance(args[2], Tensor)
        return any(
            not is_on_device(i) or not i.dim() or (i.dtype == torch.bool and not is_filled)
            for i in index
            if isinstance(i, Tensor | list | np.ndarray)
        )
    if name == "repeat_interleave":
        counts = args[min(len(args), 2) - 1]
        return isinstance(counts, Tensor) and kwargs.get("output_size") is None
    if name == "copy_":
        return is_on_device(args[0]) != is_on_device(args[1]) and not _is_queued(args[1], kwargs)
    return name in _SYNCHRONIZING or name == "new_tensor" or (name == "where" and len(args) == 1)


class FakeDevice(TorchFunctionMode):
    """`syncs` has the source location of each synchronization and blocking upload."""

    def __init__(self):
        super().__init__()
        self.syncs = []
        self._is_backward = False

    def _record_sync(self, name):
        stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
        locations = (f"{f.filename}:{f.lineno}" for f in stack if "/signn_sj/" in f.filename)
        self.syncs.append(f"{name} at {next(locations, 'the test')}")

    def _backward(self, loss):
        """`Tensor.backward` would turn this mode off. Gradients have no device mark."""
        self._is_backward = True
        try:
            with self:
                torch.autograd.graph._engine_run_backward(
                    (loss,), (torch.ones_like(loss),), False, False, (), True, True
                )
        finally:
            self._is_backward = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        is_cuda = any(map(is_on_device, tensors))
        if (
            name == "__get__"
            and func.__self__.__name__ in ("device", "is_cuda", "is_cpu")
            and is_cuda
            and not self._is_backward
        ):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name in ("numpy", "__array__") and is_cuda:
            raise TypeError("A device tensor has no NumPy view.")
        if name == "backward":
            return self._backward(*args)
        if name == "pin_memory" or kwargs.pop("pin_memory", False):
            pinned = args[0].clone() if name == "pin_memory" else func(*args, **kwargs)
            pinned.is_staged = True
            return pinned
        if name in ("to", "cpu"):
            return self._move(func, args, kwargs)
        if is_cuda and _synchronizes(name, args, kwargs):
            self._record_sync(name)
        if kwargs.get("device") is not None:
            was_cuda = is_cuda
            is_cuda, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if name in ("tensor", "as_tensor") and is_cuda != was_cuda:
                self._record_sync(name)
            return mark_device(func(*args, **kwargs).detach(), is_cuda)
        if name == "copy_":
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and is_on_device(
            args[0]
        ):  # A host index is valid.
            tensors = [t for t in (args[0], *args[2:]) if isinstance(t, Tensor)]
        if (
            is_cuda
            and not self._is_backward
            and any(t.dim() and not is_on_device(t) for t in tensors)
        ):
            raise RuntimeError(f"{name} got tensors on two devices.")
        return mark_device(func(*args, **kwargs), True) if is_cuda else func(*args, **kwargs)

    def _move(self, func, args, kwargs):
        tensor, *rest = args
        is_cuda, dtype = is_on_device(tensor) and func.__name__ == "to", tensor.dtype
        for target in (*rest, *kwargs.values()):
            if isinstance(target, Tensor):
                is_cuda, dtype = is_on_device(target), target.dtype
            elif isinstance(target, torch.device | str):
                is_cuda = torch.device(target).type == "cuda"
            elif isinstance(target, torch.dtype):
                dtype = target
        if is_cuda != is_on_device(tensor) and not _is_queued(tensor, kwargs) and tensor.numel():
            self._record_sync(func.__name__)
        return mark_device(tensor.to(dtype, copy=is_cuda != is_on_device(tensor)), is_cuda)
