"""Collectives over the processes of `torchrun`. Outside `distributed`, the world size is 1."""

import gc
import importlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from signn_sj.errors import InputError
from signn_sj.utils.devices import check_device

rank, world_size = 0, 1


@contextmanager
def distributed(device: str | torch.device = "cpu") -> Iterator[torch.device]:
    """A context manager that shares training and inference among the processes of `torchrun`.

    Inside it, all processes must make the same calls. It uses the existing process group if there
    is one. Otherwise it creates one, with gloo on the CPU and NCCL on GPUs, and destroys it on
    exit. Without `torchrun` or a process group, it only checks the device.

    Args:
        device: The kind of device to run on. `"cuda"` gives each process the GPU of its local rank.

    Yields:
        This process's device, to pass to `train` or `load_pretrained`.
    """
    global rank, world_size
    creates_group = not dist.is_initialized()
    if creates_group and not dist.is_torchelastic_launched():
        yield check_device(device)
        return
    local_device = check_device(_get_local_device(device))
    if local_device.type == "cuda":
        torch.cuda.set_device(local_device)
    if creates_group:
        # If it were imported later, its default arguments would keep the group alive.
        importlib.import_module("torch.distributed.nn")
        store, group_rank, group_size = next(rendezvous("env://"))
        store = _create_namespace(store, group_rank, group_size)
        backend = "cpu:gloo,cuda:nccl" if local_device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=group_rank, world_size=group_size)
    previous = (rank, world_size)
    rank, world_size = dist.get_rank(), dist.get_world_size()
    try:
        yield local_device
    finally:
        rank, world_size = previous
        if creates_group:
            gc.collect()  # A referenced group keeps its threads, which abort Python at exit.
            dist.destroy_process_group()


def _get_local_device(device: str | torch.device) -> str:
    """Select the GPU before its first use, or every process would allocate memory on GPU 0."""
    device_type, _, index = str(device).partition(":")
    local_rank = os.environ.get("LOCAL_RANK", index or 0)
    return f"cuda:{local_rank}" if device_type == "cuda" else str(device)


def _create_namespace(store: Any, group_rank: int, group_size: int) -> Any:
    """Return a view of `store` under a key prefix that no earlier attempt has used.

    torchrun keeps its store over a restart, so gloo would connect to the ports of dead processes.
    The restart count may differ between machines, so rank 0 sends each rank a random prefix.
    """
    prefix = uuid.uuid4().hex
    if group_rank:
        store.set(f"signn/request/{group_rank}", prefix)
        prefix = store.get(f"signn/response/{prefix}").decode()
        store.add(f"signn/acknowledged/{prefix}", 1)
    while not group_rank and store.add(f"signn/acknowledged/{prefix}", 0) < group_size - 1:
        for peer in range(1, group_size):
            store.set(f"signn/response/{store.get(f'signn/request/{peer}').decode()}", prefix)
        time.sleep(0.02)
    return dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]


def shard_batch(items: Tensor) -> Tensor:
    """Return this rank's contiguous shard of `items`."""
    return items.tensor_split(world_size)[rank]


def all_reduce(x: Tensor) -> Tensor:
    """Overwrite x with its sum over all processes."""
    if world_size > 1 and x.numel():
        dist.all_reduce(x)
    return x


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Overwrite each tensor with that of rank 0."""
    for tensor in tensors if world_size > 1 else ():
        received = tensor.contiguous()
        dist.broadcast(received, 0)
        tensor.copy_(received)


def all_gather[T](value: T) -> list[T]:
    values: list[Any] = [value] * world_size
    if world_size > 1:
        dist.all_gather_object(values, value)
    return values


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0, and broadcast its result or its `InputError`."""
    if world_size == 1:
        return function()
    result: list[Any] = [None]
    try:
        result[0] = function() if rank == 0 else None
    except InputError as error:
        result[0] = error
    dist.broadcast_object_list(result)
    if isinstance(result[0], InputError):
        raise result[0]
    return result[0]


def has_restarted() -> bool:
    """Whether torchrun has restarted the processes after a failure."""
    return any(all_gather(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"))
