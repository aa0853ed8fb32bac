"""The timer of the in-process benchmarks."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

# A label, the seconds of signn_sj, and the seconds of each baseline by name.
type Comparison = tuple[str, float, dict[str, float]]


def measure_seconds(workload: Callable[[], Any], repeats: int = 5, queue_length: int = 1) -> float:
    """Return the median time of a call of `workload`, after a warm-up.

    The host waits for a GPU after every `queue_length` calls. With one, the time includes all of
    the host's work before the first launch.
    """
    samples = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        for _ in range(queue_length):
            workload()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - started) / queue_length)
    return statistics.median(samples[1:])
