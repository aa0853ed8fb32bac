"""When a label becomes known."""

import re

import numpy as np

from signn_sj.data.graph.snapshot_rules import build_period_timeline
from signn_sj.data.graph.temporal import TemporalGraph
from signn_sj.data.graph.timeline import DAY
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

NO_HORIZON = "none"
_MAX_SPANS = 10  # The longest horizon, in spans of the edges' times.


def is_immediate(horizon: str) -> bool:
    return bool(re.fullmatch(r"0+(\.0*)? ?[a-z]*", horizon))


def validate_horizon(graph: TemporalGraph, horizon: str) -> None:
    """Reject a horizon that is not a valid period, or that is far longer than the data."""
    if horizon == NO_HORIZON:
        return
    first, last = graph.time.min(keepdims=True), graph.time.max(keepdims=True)
    if first < last and get_known_time(graph, first, horizon) - first > _MAX_SPANS * (last - first):
        raise InputError(
            f"With `horizon={horizon!r}`, no label would be known until long after the edges, which "
            f"run from {graph.timeline.format_time(first[0])} to {graph.timeline.format_time(last[0])}."
        )


def get_known_time(graph: TemporalGraph, time: Array, horizon: str) -> Array:
    """The time at which labels of these times are known. `horizon` is a period, such as "30d"."""
    if is_immediate(horizon):
        return time
    span = float(graph.time.min()), float(graph.time.max())
    period = build_period_timeline(horizon, *span, graph.timeline.dates, "horizon")
    if not period.monthly:
        return time + period.width
    days, time_of_day = np.divmod(time, DAY * period.per_second)
    day = days.astype(np.int64).astype("datetime64[D]")
    month = day.astype("datetime64[M]")
    months = (month + np.timedelta64(int(period.width) + i, "M") for i in (0, 1))
    start, stop = (x.astype("datetime64[D]") for x in months)
    # 31 January becomes the end of February.
    day = np.minimum(start + (day - month), stop - np.timedelta64(1, "D"))
    return day.astype(np.int64) * float(DAY) * period.per_second + time_of_day
