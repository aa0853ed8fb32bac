"""Validating, synchronizing and uploading to a torch device."""

import time

import torch
from torch import Tensor

from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array


def check_device(name: str | torch.device) -> torch.device:
    """Return the device `name`, after checking that it can allocate a tensor."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The device {str(name)!r} cannot be used: {cause}") from None
    return device


def read_clock(device: torch.device) -> float:
    """Synchronize `device`, and return the performance counter in seconds."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def upload(values: Array | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. A transfer to a GPU does not block the host."""
    if isinstance(values, Tensor):
        tensor = values
    else:
        tensor = torch.from_numpy(values) if values.flags.writeable else torch.tensor(values)
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if tensor.device == device else tensor.to(device)
