"""How times are cut into snapshots. Dates are seconds since 1970 in UTC, on every machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Times = NDArray[np.float64]

MAX_SNAPSHOTS = 1000
DAY = 86400
SECONDS = {"w": 7 * DAY, "d": DAY, "h": 3600, "min": 60, "s": 1}
MONTHS = {"y": 12, "mo": 1}
_ROUNDING = 1e-9  # In snapshots: 0.3 / 0.1 must be 3.


@dataclass(frozen=True)
class Timeline:
    """Snapshot t starts at `origin + t * width`.

    `width` counts calendar months if `monthly`. Uneven first snapshots list their starts, after
    the origin, in `cuts`; `width` then applies from the last of these. Unix times in a finer unit
    than seconds have `per_second` of them in one.
    """

    origin: float
    width: float
    dates: bool = False
    monthly: bool = False
    cuts: tuple[float, ...] = ()
    per_second: int = 1

    def get_index(self, times: ArrayLike) -> NDArray[np.int64]:
        """The snapshot of each time: negative before the origin."""
        time = np.asarray(times, dtype=np.float64)
        start = self.cuts[-1] if self.cuts else self.origin
        offset = self._get_month(time) - self._get_month(start) if self.monthly else time - start
        index = np.floor(np.clip(offset / self.width + _ROUNDING, -1e15, 1e15)).astype(np.int64)
        if self.cuts:
            cut_index = np.searchsorted([self.origin, *self.cuts], time, side="right") - 1
            index = np.where(index < 0, cut_index, index + len(self.cuts))
        return index

    def _get_month(self, times: Any) -> Any:
        return get_month(times / self.per_second)

    def count_snapshots(self, times: Any) -> int:
        """The number of snapshots up to that of the latest of `times`."""
        return int(self.get_index(times.max())) + 1

    def get_start(self, snapshot: int) -> float:
        if self.monthly:
            month = int(self._get_month(self.origin) + snapshot * self.width)
            return get_month_start(month) * self.per_second
        starts = (self.origin, *self.cuts)
        cut_index = min(snapshot, len(self.cuts))
        return starts[cut_index] + (snapshot - cut_index) * self.width

    def get_boundary(self, snapshot: int) -> float:
        """A time just before a snapshot's start, below all of its events despite rounding."""
        return self.get_start(snapshot) - 2 * _ROUNDING * self.width

    def export_times(self, times: Times, residuals: Any = None) -> NDArray[Any]:
        """Times as a column of a result: dates, if they were. `residuals` restore their last digits."""
        if residuals is not None:
            ticks = to_ticks(times, self.dates) + residuals.astype(np.int64)
            return ticks.astype("datetime64[ns]") if self.dates else ticks
        return (times * 1e6).round().astype("datetime64[us]") if self.dates else times

    def format_time(self, time: float) -> str:
        if self.dates and abs(time) < 1e12:
            return str(np.datetime64(round(time), "s")).replace("T", " ").removesuffix(" 00:00:00")
        return f"{time:.15g}" if abs(time) >= 1e4 else f"{time:.6g}"

    def __str__(self) -> str:
        if self.cuts:
            return f"{len(self.cuts) + 1} uneven snapshots from {self.format_time(self.origin)}"
        width = f"{self.width:.15g}" if self.width >= 1e4 else f"{self.width:.6g}"
        if self.dates or self.monthly:
            units = MONTHS if self.monthly else SECONDS
            unit = next((u for u, size in units.items() if self.width % size == 0), "s")
            width = f"{self.width / units[unit]:.12g}{unit}"
        zone = " UTC" if self.dates else ""
        return f"every {width} from {self.format_time(self.origin)}{zone}"


def to_ticks(times: Times, dates: bool) -> NDArray[np.int64]:
    """Times as integers: for dates in nanoseconds, rounded to microseconds."""
    return (times * 1e6).round().astype(np.int64) * 1000 if dates else times.astype(np.int64)


def get_month(seconds: ArrayLike) -> Any:
    floored = np.floor(np.clip(seconds, -1e15, 1e15)).astype(np.int64)
    return floored.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)


def get_month_start(month: int) -> float:
    return float(np.datetime64(int(month), "M").astype("datetime64[s]").astype(np.int64))


def infer_unix_unit(low: float, high: float) -> int | None:
    """Units per second, if the range holds Unix times from 1973 to 2096. Otherwise None."""
    return next((k for k in (1, 10**3, 10**6, 10**9) if 1e8 * k < low <= high < 4e9 * k), None)
