"""From a column's cells to times. Dates become seconds since 1970; without a zone they are UTC."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from signn_sj.data.graph.timeline import to_ticks
from signn_sj.data.io.parsing import zones
from signn_sj.data.io.parsing.cells import MISSING, is_text, strip_cells, try_parse_numbers
from signn_sj.data.io.parsing.dates import (
    FailCallback,
    expand_short_years,
    normalize_dates,
    reorder_to_iso,
)
from signn_sj.data.io.sources.table import RawColumn
from signn_sj.utils.array_types import Array

_ADVICE = "Correct it, or name the right column with `time=`."
_HAS_YEAR = r"\d{4}|^\d\d?[- ][A-Za-z]{3,}[- ]\d\d\b"
_NUMBER = r"[-+]?[\d.,]+"
_DIGIT_FORMATS = {8: "%Y%m%d", 6: "%Y%m", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_1970 = 25569  # Spreadsheets count days from 1899-12-30.
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_MAX_TIME = 1e30
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MICROSECOND_LENGTH = len("2024-01-31 10:00:00.000000")


def parse_times(
    column: RawColumn,
    dates: bool | None = None,
    missing: float | None = None,
    advice: str = _ADVICE,
) -> tuple[NDArray[np.float64], bool]:
    """The times, and whether they are dates. Empty cells are an error unless `missing` is given.

    `dates=False` keeps numbers such as 20240131 from being read as dates.
    """
    numbers = None if pa.types.is_temporal(column.values.type) else try_parse_numbers(column)
    if numbers is not None and dates is not False and _ends_in_years(numbers, column):
        digits = pc.utf8_lpad(pa.array(numbers.astype(np.int64)).cast(pa.string()), 8, "0")
        text = pc.replace_substring_regex(digits, r"(..)(..)(....)", r"\1/\2/\3")
        column = replace(column, values=pa.chunked_array([text]))
        numbers = None
    if numbers is None:
        times = _parse_dates(column)[0]
        dates = True
    else:
        days = None if dates is False else _parse_compact_dates(numbers, column)
        times, dates = (numbers, False) if days is None else (days, True)
    # The range check is also false if any time is NaN.
    if len(times) and not -_MAX_TIME < times.min() <= times.max() < _MAX_TIME:
        is_unknown = ~(np.abs(times) < _MAX_TIME)
        if missing is None:
            column.fail(int(is_unknown.argmax()), f"is not a time. {advice}")
        times = np.where(is_unknown, missing, times)
    return times, dates


def compute_residuals(column: RawColumn, times: NDArray[np.float64], dates: bool) -> Array | None:
    """The integer digits or nanoseconds that `times` have lost as float64. None if there are none."""
    values = column.values
    if not dates:
        if max(times.max(initial=0), -times.min(initial=0)) < 2**53:
            return None
        try:
            exact = (strip_cells(values) if is_text(values) else values).cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return None
    elif pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        exact = values.cast(pa.int64()).to_numpy()
        if not (exact % 1000).any():
            return None
    elif is_text(values) and (pc.max(pc.binary_length(values)).as_py() or 0) > _MICROSECOND_LENGTH:
        digits = pc.struct_field(pc.extract_regex(values, r":\d\d[.,](?P<x>\d{1,9})"), "x")
        fraction = pc.utf8_rpad(digits.fill_null("0"), 9, "0").cast(pa.int64()).to_numpy()
        exact = (times - fraction / 1e9).round().astype(np.int64) * 10**9 + fraction
    else:
        return None
    residuals = exact - to_ticks(times, dates)
    return residuals.astype(np.float64) if residuals.any() else None


def infer_zone(column: RawColumn) -> str:
    """The time zone that a column of dates is written in, or "" for UTC or for a mixture."""
    dtype = column.values.type
    if column.stored_format.has_posix_zones:
        return ""
    if pa.types.is_timestamp(dtype):
        return "" if dtype.tz in (None, "UTC", "+00:00") else dtype.tz
    if not is_text(column.values) or try_parse_numbers(column) is not None:
        return ""
    return zones.infer_common_zone(*_parse_dates(column))


def _to_seconds(timestamps: pd.Series | pd.DatetimeIndex) -> NDArray[np.float64]:
    return np.asarray((timestamps - _EPOCH) / pd.Timedelta(seconds=1), dtype=np.float64)


def _ends_in_years(numbers: NDArray[np.float64], column: RawColumn) -> bool:
    """Whether a column called "date" has numbers such as 31012024."""
    if "date" not in column.name.lower() or not len(numbers):
        return False
    year = numbers % 10000
    return bool(((numbers > 1e6) & (numbers < 3.2e7) & (year >= 1900) & (year < 2100)).all())


def _parse_compact_dates(
    numbers: NDArray[np.float64], column: RawColumn
) -> NDArray[np.float64] | None:
    """Dates such as 20240131 if every number is one, or a spreadsheet's day counts under "date"."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    if "date" in column.name.lower() and _SPREADSHEET_1970 < low <= high < 3 * _SPREADSHEET_1970:
        return ((numbers - _SPREADSHEET_1970) * 86400).round()
    for digits, date_format in _DIGIT_FORMATS.items():
        year = 10.0 ** (digits - 4)
        earliest = 1800 if digits <= 8 else 1950  # Ten digits from 1800 are Unix times of 2027.
        if earliest * year < low <= high < 2200 * year:
            with suppress(ValueError):
                for part in (numbers[:100], numbers):  # The sample fails fast.
                    codes, distinct = pd.factorize(part)
                    text = pd.Index([f"{number:.15g}" for number in distinct])
                    timestamps = pd.to_datetime(text, format=date_format, utc=True)
                return np.append(_to_seconds(timestamps), np.nan)[codes]
    return None


def _parse_dates(column: RawColumn) -> tuple[NDArray[np.float64], pd.Categorical]:
    """The seconds, and each cell's offset or zone as `zones.split_zones` gives it."""
    values = column.values
    no_zones = pd.Categorical([])
    if pa.types.is_date(values.type) or is_text(values):
        with suppress(pa.ArrowInvalid):  # Plain ISO dates, quickly.
            values[:1000].cast(pa.timestamp("us"))  # Fail fast.
            values = values.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.int64()).to_numpy() / _TICKS_PER_SECOND[values.type.unit], no_zones

    cells = pc.utf8_trim_whitespace(values.cast(pa.string())).to_pandas()
    codes, distinct = pd.factorize(cells.mask(cells.str.lower().isin(MISSING)))

    def fail(position: int, problem: str) -> None:
        column.fail_if(codes == position, problem)

    normalized = normalize_dates(pd.Series(distinct))
    text, zone = zones.split_zones(normalized, fail, column.stored_format.has_posix_zones)
    text = expand_short_years(text, column.stored_format.first_year)
    text = reorder_to_iso(text, column, fail)
    seconds = zones.to_utc(_parse_date_text(text, fail), zone, fail)
    return np.append(seconds, np.nan)[codes], pd.Categorical(zone).take(codes, allow_fill=True)


def _parse_date_text(text: pd.Series, fail: FailCallback) -> NDArray[np.float64]:
    numeric = text.str.fullmatch(_NUMBER)
    is_date_like = text.str.contains(_HAS_YEAR) & ~numeric
    if not is_date_like.all():
        is_mismatch = ~numeric if numeric.mean() >= 0.5 and not numeric.all() else ~is_date_like
        fail(is_mismatch.argmax(), f"does not match the column's time format. {_ADVICE}")
    seconds = np.full(len(text), np.nan)
    for date_format in ("ISO8601", None, "mixed"):  # Fastest first. None infers it from one cell.
        pending = np.isnan(seconds)
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            parsed = pd.to_datetime(text[pending], format=date_format, utc=True, errors="coerce")
            seconds[pending] = _to_seconds(parsed)
    if (is_invalid := ~(seconds > -3e10)).any():
        fail(int(is_invalid.argmax()), f"is not a valid date. {_ADVICE}")
    return seconds
