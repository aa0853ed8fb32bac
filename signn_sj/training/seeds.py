"""The mean and the standard deviation of the scores of runs that differ only in their seed."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from signn_sj.checkpoint.storage import Json

_PER_RUN_KEYS = ("seed", "epochs", "best_epoch", "history", "spike_rate")


def summarize_seeds(reports: Sequence[Json]) -> Json:
    """Return a report of the mean scores, with their sample `deviation` and all the `runs`."""
    first = reports[0]
    names = [*first["validation"], "validation"]
    scores = [{name: report[name] for name in names} for report in reports]
    return {
        # The split and the baselines do not depend on the seed.
        **{name: value for name, value in first.items() if name not in _PER_RUN_KEYS},
        **_reduce_values(scores, statistics.mean),
        "seconds": _reduce_values([report["seconds"] for report in reports], statistics.mean),
        "deviation": _reduce_values(scores, statistics.stdev),
        "runs": list(reports),
    }


def _reduce_values(values: Sequence[Any], statistic: Callable[[Sequence[float]], float]) -> Any:
    """Apply `statistic` to numbers, recursively in dicts and lists. Otherwise take the first."""
    first = values[0]
    if isinstance(first, dict):
        return {key: _reduce_values([value[key] for value in values], statistic) for key in first}
    if isinstance(first, list):
        return [_reduce_values(items, statistic) for items in zip(*values, strict=True)]
    return statistic(values) if isinstance(first, float | int) else first
