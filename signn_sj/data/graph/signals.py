"""Node signals, and the regular time steps at which they are measured."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from signn_sj.data.graph.timeline import (
    DAY,
    Timeline,
    Times,
    get_month,
    get_month_start,
    infer_unix_unit,
)
from signn_sj.errors import InputError

_HOUR = 3600
_WEEK = 7 * DAY
_JITTER = 0.1  # Of a step: a day may have 23 or 25 hours.
_MIN_PAUSED_TICKS = 4  # Two weekends.


@dataclass(frozen=True)
class SignalSteps:
    """Tick i is at `timeline.get_start(i)` plus `offset` seconds, which is negative for month ends.

    Each tick is a step, unless a series pauses every week: then `slots` lists the ticks of its
    first week that are. With `wall_clock`, the ticks are even on the clocks of the `zone`.
    """

    timeline: Timeline
    offset: float = 0.0
    slots: tuple[int, ...] = ()
    zone: str = ""
    wall_clock: bool = False

    @classmethod
    def from_times(cls, times: Times, dates: bool, zone: str = "") -> Self:
        """The even steps, maybe calendar months, on which the times lie. Steps may be skipped."""
        distinct = np.unique(times)
        if len(distinct) < 2:
            raise InputError("The signals have a single time, so the step length is undefined.")
        wall_clock = bool(zone) and _follows_wall_clock(distinct, zone)
        local_times = _to_local_time(distinct, zone) if wall_clock else distinct
        gaps = np.diff(local_times)
        width = float(np.median(gaps[gaps < 1.5 * gaps.min()]))
        steps = cls(Timeline(float(local_times[0]), width, dates), zone=zone, wall_clock=wall_clock)
        for month_offset in (0, 1) if dates and gaps.min() >= 27 * DAY else ():
            months = get_month(local_times) + month_offset
            starts = np.array([get_month_start(month) for month in months])
            offsets = local_times - starts
            if np.ptp(offsets) < DAY and np.diff(months).all():
                month_count = int(np.gcd.reduce(np.diff(months)))
                timeline = Timeline(float(starts[0]), month_count, dates=True, monthly=True)
                return replace(steps, timeline=timeline, offset=float(offsets[0]))
        ticks = steps.get_index(distinct)
        if per_second := 1 if dates else infer_unix_unit(distinct[0], distinct[-1]):
            timeline = replace(steps.timeline, per_second=per_second)
            return replace(steps, timeline=timeline, slots=_infer_weekly_slots(ticks, timeline))
        return steps

    def __str__(self) -> str:
        text = str(self.timeline)
        if self.wall_clock:
            text = f"{text.removesuffix(' UTC')} {self.zone}"
        return text + (f", {len(self.slots)} a week" if self.slots else "")

    @property
    def _ticks_per_week(self) -> int:
        return round(_WEEK * self.timeline.per_second / self.timeline.width)

    def get_times(self, steps: Any) -> Times:
        ticks = np.asarray(steps, np.int64)
        if self.slots:
            week, slot = np.divmod(ticks, len(self.slots))
            ticks = week * self._ticks_per_week + np.array(self.slots)[slot]
        local_times = np.array([*map(self.timeline.get_start, ticks.tolist())]) + self.offset
        if not self.wall_clock:
            return local_times
        naive = pd.to_datetime(np.floor(local_times), unit="s")
        is_dst = np.ones(len(naive), bool)
        zoned = naive.tz_localize(self.zone, ambiguous=is_dst, nonexistent="shift_forward")
        return local_times - np.asarray((naive - zoned.tz_convert(None)).total_seconds())

    def export_times(self, times: Times) -> Any:
        """Times as a column of a result: dates if they were, and in their zone."""
        values = self.timeline.export_times(times)
        return pd.to_datetime(values, utc=True).tz_convert(self.zone) if self.zone else values

    def get_index(self, times: Times) -> NDArray[np.int64]:
        """The step index of each time. A time between two steps raises an `InputError`."""
        timeline = self.timeline
        width = 28 * DAY if timeline.monthly else timeline.width
        local_times = _to_local_time(times, self.zone) if self.wall_clock else times
        shifted = local_times - self.offset + width / 2
        if timeline.monthly:
            index = (get_month(shifted) - get_month(timeline.origin)) // timeline.width
        else:
            index = (shifted - timeline.origin) // width
        steps, position = np.unique(index.clip(-1e15, 1e15).astype(np.int64), return_inverse=True)
        if self.slots:
            week, tick = np.divmod(steps, self._ticks_per_week)
            steps = week * len(self.slots) + np.searchsorted(self.slots, tick)
        if (is_off_grid := np.abs(self.get_times(steps)[position] - times) > _JITTER * width).any():
            raise InputError(
                f"The signals at {timeline.format_time(times[is_off_grid.argmax()])} lie between "
                f"their steps ({self}). Resample them to even steps."
            )
        return steps[position]

    def with_zone_of(self, later: Self) -> Self:
        """Replace a fixed UTC offset with the zone of `later` data, which may be in summer time."""
        is_offset = self.zone.removeprefix("UTC").startswith(("+", "-"))
        return replace(self, zone=later.zone) if is_offset and later.zone else self


def _to_local_time(times: Times, zone: str) -> Times:
    """Convert UTC seconds since 1970 to local seconds in `zone`."""
    utc = pd.to_datetime(np.floor(times), unit="s")
    local = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return times + np.asarray((local - utc).total_seconds())


def _follows_wall_clock(distinct: Times, zone: str) -> bool:
    """Whether the series keeps its times of day when the clocks change."""
    local_times = _to_local_time(distinct, zone)
    gap = np.diff(distinct).min()
    local, utc = (len(np.unique(times % DAY // 60)) for times in (local_times, distinct))
    covers_all_hours = gap <= _HOUR and len(np.unique(local_times % DAY // _HOUR)) == 24
    return bool(local <= utc and not covers_all_hours and (np.diff(local_times) > 0).all())


def _infer_weekly_slots(ticks: NDArray[np.int64], timeline: Timeline) -> tuple[int, ...]:
    """The ticks of a week that are steps, if the series pauses on some weekdays or at some hours."""
    day = DAY * timeline.per_second
    per_day = day / timeline.width
    if not (per_day.is_integer() and per_day <= DAY / 60 and ticks[-1] < 100 * len(ticks)):
        return ()
    week = np.arange(7 * int(per_day))
    weekday = (timeline.origin + week * timeline.width) // day % 7
    observed = ticks % len(week)
    is_slot = np.isin(weekday, weekday[observed]) & np.isin(week % per_day, observed % per_day)
    paused = np.count_nonzero(~is_slot[np.arange(ticks[-1]) % len(week)])
    missing = ticks[-1] + 1 - len(ticks) - paused
    is_pattern = ticks[-1] > 10 * per_day and paused >= _MIN_PAUSED_TICKS and paused > missing
    return tuple(week[is_slot].tolist()) if is_pattern else ()


@dataclass(frozen=True, eq=False)
class Signals:
    values: NDArray[np.float64]  # [steps, N, F], NaN where missing
    names: tuple[str, ...]
    steps: SignalSteps
