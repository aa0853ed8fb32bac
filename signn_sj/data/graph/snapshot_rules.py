"""The choice of a `Timeline` for some times: by the user's rule, or by default."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from signn_sj.data.graph.timeline import (
    DAY,
    MAX_SNAPSHOTS,
    MONTHS,
    SECONDS,
    Timeline,
    Times,
    get_month,
    get_month_start,
    infer_unix_unit,
)
from signn_sj.errors import InputError

_DEFAULT_LIMIT = 48  # The default is the finest round width within this count.
_UNEVEN_SNAPSHOTS = 24
_MIN_TIMES_FOR_QUANTILES = 6
_CHUNK_SIZE = 1 << 15
_OUTLIER_FACTOR = 10  # In spans of the central 60% of the times.
_UNIT_ALIASES = {
    "year": "y", "yr": "y", "month": "mo", "week": "w", "day": "d", "hour": "h", "hr": "h",
    "minute": "min", "second": "s", "sec": "s",
}  # fmt: skip
_ROUND_PERIODS = "1s 10s 1min 5min 15min 1h 3h 6h 12h 1d 2d 1w 2w 1mo 3mo 6mo 1y 2y 5y 10y 50y 500y"


class OutlierTimeError(InputError):
    """Outlying times would compress all others into a few default snapshots."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def choose_timeline(
    times: ArrayLike,
    dates: bool,
    snapshots: int | None = None,
    every: str | float | None = None,
    keep_even: bool = False,
) -> Timeline:
    """The rule for a number of `snapshots` or a period `every`, or the default if neither is given.

    The default rejects outliers, and cuts skewed times at quantiles unless `keep_even`.
    """
    if snapshots is not None and every is not None:
        raise InputError("Pass `snapshots=` or `every=`, not both.")
    times = np.asarray(times, dtype=np.float64)
    if every is not None:
        return build_period_timeline(str(every), float(times.min()), float(times.max()), dates)
    ordered = np.sort(times)
    # Chunked, to stay in the CPU cache.
    starts = range(0, len(ordered), _CHUNK_SIZE)
    steps = (np.diff(ordered[start : start + _CHUNK_SIZE + 1]) for start in starts)
    gap = float(min(np.where(chunk > 0, chunk, np.inf).min(initial=np.inf) for chunk in steps))
    gap = gap if gap < np.inf else (DAY if dates else 1.0)
    if snapshots is not None:
        return _divide_evenly(ordered, gap, dates, snapshots)
    even = _choose_round_timeline(ordered, gap, dates)
    _validate_no_outliers(times, ordered, even)
    return even if keep_even else _balance_timeline(ordered, gap, even)


def _divide_evenly(ordered: Times, gap: float, dates: bool, snapshots: int) -> Timeline:
    if not 1 <= snapshots <= MAX_SNAPSHOTS:
        raise InputError(f"`snapshots=` must be from 1 to {MAX_SNAPSHOTS}, not {snapshots}.")
    low = float(ordered[0])
    span = float(ordered[-1] - ordered[0])
    if not dates and (grid := _fit_grid(ordered, gap, 10 * MAX_SNAPSHOTS)):
        ticks = round(span / grid.width) + 1
        if ticks >= snapshots:
            return Timeline(grid.origin, grid.width * ticks / snapshots)
    return Timeline(low, span * (1 + 1e-6) / snapshots or gap, dates)


def _choose_round_timeline(ordered: Times, gap: float, dates: bool) -> Timeline:
    """A snapshot for each tick, or the finest round width that gives at most `_DEFAULT_LIMIT`."""
    low, high = float(ordered[0]), float(ordered[-1])
    if dates or (low < high and infer_unix_unit(low, high)):
        rules = [build_period_timeline(text, low, high, dates) for text in _ROUND_PERIODS.split()]
        fitting = (
            rule
            for rule in rules
            if rule.get_index(high) < _DEFAULT_LIMIT and rule.get_start(1) - rule.origin > 0.9 * gap
        )
        return next(fitting, rules[-1])
    if grid := _fit_grid(ordered, gap, _DEFAULT_LIMIT):
        return grid
    span = high - low
    decade = 10.0 ** math.floor(math.log10(span / _DEFAULT_LIMIT))
    width = next(k * decade for k in (1, 2, 5, 10, 20) if span / (k * decade) < _DEFAULT_LIMIT - 1)
    return Timeline(math.floor(low / width) * width, width)


def _count_per_snapshot(ordered: Times, timeline: Timeline) -> NDArray[np.intp]:
    """How many of the times each snapshot holds."""
    starts = [timeline.get_start(t) for t in range(1, timeline.count_snapshots(ordered[-1:]))]
    return np.diff(np.searchsorted(ordered, starts), prepend=0, append=len(ordered))


def _validate_no_outliers(times: Times, ordered: Times, even: Timeline) -> None:
    """Reject mixed Unix units, and outliers such as an empty date saved as 1970."""
    units = [infer_unix_unit(time, time) for time in (ordered[0], ordered[-1])]
    has_two_units = not even.dates and all(units) and units[0] != units[1]
    if has_two_units and np.diff(ordered).max() > ordered[-1] / 2:
        row = int(np.argmax(np.abs(times - times[0]) > ordered[-1] / 2))
        raise OutlierTimeError(
            f"The Unix times {times[0]:.15g} and {times[row]:.15g} seem to be in different units. "
            "Use one unit, or choose the snapshots with `snapshots=`.",
            row,
        )
    trim_count = max(len(ordered) // 5, 1)
    if len(ordered) < 4 or not (span := ordered[-1 - trim_count] - ordered[trim_count]):
        return
    margin = _OUTLIER_FACTOR * span
    bounds = ordered[trim_count] - margin, ordered[-1 - trim_count] + margin
    first, stop = np.searchsorted(ordered, bounds)
    inliers = ordered[first:stop]
    low, high = inliers[0], inliers[-1]
    if not 0.75 * len(ordered) <= len(inliers) < len(ordered):
        return
    if len(np.unique(inliers)) <= np.count_nonzero(_count_per_snapshot(inliers, even)):
        return  # No two distinct times share a snapshot.
    # A long tail of times has no gap like this.
    before = low - ordered[first - 1] if first else 0
    after = ordered[stop] - high if stop < len(ordered) else 0
    if max(before, after) > 3 * (high - low):
        row = int(np.argmax(times < low if before > after else times > high))
        raise OutlierTimeError(
            f"The time {even.format_time(times[row])} is far from the others, which run from "
            f"{even.format_time(low)} to {even.format_time(high)}. Correct or remove it. If it is "
            "right, choose the snapshots with `every=` or `snapshots=`.",
            row,
        )


def _balance_timeline(ordered: Times, gap: float, even: Timeline) -> Timeline:
    """`even`, unless most edges share a few of its snapshots. Then each gets as many edges."""
    sizes = np.sort(_count_per_snapshot(ordered, even))[::-1] / len(ordered)
    is_skewed = sizes[0] > 0.5 or (len(sizes) >= 12 and sizes[:3].sum() > 0.9)
    if not is_skewed or len(ordered) < _MIN_TIMES_FOR_QUANTILES:
        return even
    quantiles = ordered[np.arange(_UNEVEN_SNAPSHOTS) * len(ordered) // _UNEVEN_SNAPSHOTS]
    # The time after each, so that one which many edges share gets a snapshot of its own.
    following = np.searchsorted(ordered, quantiles, "right")
    is_shared = np.diff(quantiles, append=np.inf) == 0
    following = following[is_shared & (following < len(ordered))]
    origin, *cuts = np.union1d(quantiles, ordered[following]).tolist()
    if not cuts:
        return even
    remainder = float(ordered[-1]) - cuts[-1]
    width = max(remainder * (1 + 1e-6) + gap, float(np.median(np.diff([origin, *cuts]))))
    uneven = Timeline(origin, width, even.dates, cuts=tuple(cuts))
    largest_ratio = _count_per_snapshot(ordered, uneven).max() / len(ordered)
    return uneven if largest_ratio < 0.9 * sizes[0] else even


def build_distinct_timeline(times: ArrayLike, merge: int) -> Timeline:
    """One snapshot for every `merge` distinct times, however they are spaced."""
    distinct = np.unique(np.asarray(times, dtype=np.float64))
    gap = float(np.diff(distinct).min()) if len(distinct) > 1 else 1.0
    if grid := _fit_grid(distinct, gap, len(distinct)):
        return Timeline(grid.origin, grid.width * merge)
    origin, *cuts = distinct[::merge].tolist()
    return Timeline(origin, float(distinct[-1] - origin + gap) / (len(cuts) + 1), cuts=tuple(cuts))


def _fit_grid(ordered: Times, gap: float, max_ticks: int) -> Timeline | None:
    """A snapshot for each tick, if the times lie on at most `max_ticks` evenly spaced ticks."""
    low = float(ordered[0])
    span = float(ordered[-1] - ordered[0])
    if span / gap + 0.5 > max_ticks:
        return None
    width = span / round(span / gap) if span else gap
    ticks = (ordered[np.diff(ordered, prepend=-np.inf) > 0] - low) / width
    if np.abs(ticks - ticks.round()).max() > 0.01:
        return None
    exact = width.is_integer() and bool((ticks == ticks.round()).all())
    # Times written to a few decimals fall on either side of their tick.
    return Timeline(low if exact else low - width / 2, width)


def build_period_timeline(
    text: str, low: float, high: float, dates: bool, option: str = "every"
) -> Timeline:
    """Snapshots of a period such as "7d", for times from `low` to `high`. Messages name `option`."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)?\s*([a-z]*)", text.strip().lower())
    count, unit = (float(match[1] or 1), match[2]) if match else (0.0, "")
    unit = _UNIT_ALIASES.get(unit.removesuffix("s"), "min" if unit == "mins" else unit)
    is_valid = (
        unit in SECONDS or (unit in MONTHS and count.is_integer()) or (not unit and not dates)
    )
    if not (is_valid and 1e-30 < count < (1e6 if unit in MONTHS else 1e30)):
        raise InputError(
            f"`{option}={text!r}` is not a period. Write it like 30s, 15min, 6h, 7d, 2w, 1mo or 1y"
            + ("." if dates else ", or as a number in the time column's own unit.")
        )
    if not unit or (unit == "y" and not dates and 1000 <= low <= high < 3000):  # A column of years.
        return Timeline(low, count)
    seconds = SECONDS.get(unit, 28 * DAY) * count
    per_second = 1 if dates else _infer_time_unit(text, low, high, seconds, option)
    if unit in MONTHS:
        months = int(count) * MONTHS[unit]
        first = int(get_month(low / per_second))
        origin = get_month_start(first - first % math.gcd(months, 12)) * per_second
        return Timeline(origin, months, dates, True, per_second=per_second)
    width = count * SECONDS[unit] * per_second
    align = min(width, DAY * per_second)
    return Timeline(math.floor(low / align) * align, width, dates, per_second=per_second)


def _infer_time_unit(period: str, low: float, high: float, seconds: float, option: str) -> int:
    """Time units per second. Numbers too small for Unix times are seconds from any origin."""
    size = max(abs(low), abs(high))
    if per_second := infer_unix_unit(size, size):
        return per_second
    if size <= 1e8 and high - low >= seconds:  # Within one period, they are more likely days.
        return 1
    raise InputError(
        f"`{option}={period!r}` needs dates or Unix times, but the times run from {low:.15g} to "
        f"{high:.15g}. Pass `{option}=` as a plain number in the time column's own unit."
    )
