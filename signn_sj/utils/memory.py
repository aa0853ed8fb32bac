"""The memory budget, and checks against the memory that is available to this process."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from signn_sj.errors import InputError

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def get_memory_budget(default: int = 1 << 30) -> int:
    """Return the bytes of the largest table in memory. `engine/budget.py` derives other sizes."""
    text = os.environ.get("SIGNN_TABLE_MB")
    try:
        return int(float(text) * 2**20) if text else default
    except (ValueError, OverflowError):
        raise InputError(f"SIGNN_TABLE_MB must be a number of megabytes, not {text!r}.") from None


def get_address_space_limit() -> int | None:
    """Return the limit of `ulimit -v` in bytes, or None if there is none."""
    if sys.platform != "linux":
        return None
    limit: int = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return None if limit == psutil.RLIM_INFINITY else limit


def get_free_memory() -> int:
    """Return the available bytes, within the limits of the cgroup and of `ulimit -v`."""
    free: int = psutil.virtual_memory().available
    if sys.platform != "linux":
        return free
    usage = psutil.Process().memory_info()
    if limit := get_address_space_limit():
        free = min(free, limit - usage.vms)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # The file is missing, or contains "max".
            free = min(free, int((_CGROUP_DIRECTORY / name).read_text()) - usage.rss)
    return max(free, 0)


def require_memory(byte_count: float, subject: str, advice: str) -> None:
    """Raise unless `byte_count` bytes are free. `subject` is a plural, such as "These 9 nodes"."""
    if byte_count > (free := get_free_memory()):
        raise InputError(
            f"{subject} need about {byte_count / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. "
            f"{advice}"
        )
