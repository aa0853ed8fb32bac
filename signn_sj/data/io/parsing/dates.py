"""Column-wide inference of the date order and the century, which parsers decide per cell."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.data.io.sources.table import RawColumn

type FailCallback = Callable[[int, str], None]  # Raises, given a cell's index and the problem.

_THREE_NUMBERS = (
    r"^(?P<a>\d{1,4})(?P<mark>[-/.]) ?(?P<b>\d{1,2})[-/.] ?(?P<c>\d{1,4})\b(?P<rest>.*)$"
)
_NORMALIZATIONS = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r"^(\d\d?:\d\d(?::\d\d)?(?: ?[APap][Mm])?),? +(\S+\d)$", r"\2 \1"),  # 10:00 01/03/2021
    (r"^(\d\d?) (\d\d?) (\d{4}\b|\d\d\b)", r"\1/\2/\3"),
    (r"^\[?(\d\d?)/([A-Za-z]{3})/(\d{4}):([^\]]*)\]?$", r"\1 \2 \3 \4"),  # A web server's log.
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SHORT_YEAR = (
    rf"(?i)^(?P<day>\d\d?[-/. ]*{_MONTH}|{_MONTH}[-/ ]\d\d?)[-/., ]*?[-/. ]?"
    r"(?P<year>\d\d)(?P<rest>$|[ ,].*)"
)
_LAST_SHORT_YEAR = 2049


def extract_groups(text: pd.Series, pattern: str) -> pd.DataFrame:
    """The named groups of the cells that match. Arrow is several times as fast as pandas."""
    cells = pa.table({"text": text.astype(str)})["text"].cast(pa.string()).combine_chunks()
    groups = pc.extract_regex(cells, pattern)
    matched = np.asarray(groups.is_valid())
    table = pa.Table.from_struct_array(groups.filter(matched))
    return table.to_pandas().set_axis(text.index[matched])


def expand_years(years: pd.Series, first_year: int | None) -> pd.Series:
    """Expand two-digit years from `first_year` on, or to the tightest range ending in 1950-2049."""
    short = np.unique(years[years < 100])
    if not len(short):
        return years
    if first_year is not None:
        return years.where(years > 99, first_year + (years - first_year) % 100)
    first = short[np.diff(short, prepend=short[-1] - 100).argmax()]
    full = 2000 + first + (years - first) % 100
    centuries = -((_LAST_SHORT_YEAR - full[years < 100].max()) // 100)
    return years.where(years > 99, full - 100 * centuries)


def normalize_dates(text: pd.Series) -> pd.Series:
    """Put the date before the time of day, and remove the weekday."""
    for pattern, replacement in _NORMALIZATIONS:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def expand_short_years(text: pd.Series, first_year: int | None) -> pd.Series:
    """Rewrite dates such as "15-Jan-70" as "15 Jan 1970"."""
    parts = extract_groups(text, _SHORT_YEAR)
    # In "Jan 2024", 20 is not a day. In "Jan 15 10:00:00 2024", 10 is not a year.
    parts = parts[~text[parts.index].str.contains(r"\b\d{4}\b")]
    years = expand_years(parts["year"].astype(int), first_year).astype(str)
    day = parts["day"].str.replace(r"[-/.]", " ", regex=True)
    return (day + " " + years + parts["rest"]).reindex(text.index).fillna(text)


def reorder_to_iso(text: pd.Series, column: RawColumn, fail: FailCallback) -> pd.Series:
    """Rewrite dates such as 31/01/24 as 2024-01-31, in the one order that fits the whole column."""
    parts = extract_groups(text, _THREE_NUMBERS)
    parts = parts[parts["a"].str.len() < 3]
    if parts.empty:
        return text
    orders = ("dmy", "mdy", "ymd")
    days = {}
    valid = {}
    for order in (column.options.date_order,) if column.options.date_order else orders:
        year, month, day = (parts["abc"[order.index(letter)]].astype(int) for letter in "ymd")
        valid[order] = month.between(1, 12) & day.between(1, 31)
        if valid[order].all():
            year = expand_years(year, column.stored_format.first_year)
            days[order] = year * 10000 + month * 100 + day
    if not days:
        row = max(is_valid.idxmin() for is_valid in valid.values())
        fail(row, "is not a date in the day and month order of the other rows.")
    if "dmy" in days and (parts["mark"] == ".").all():  # Dots mean day first by convention.
        spans = {order: day.max() // 10000 - day.min() // 10000 for order, day in days.items()}
        is_year_first = spans["dmy"] > 5 and spans.get("ymd") == 0
        days = {order: days[order] for order in ("dmy", "ymd")[: 1 + is_year_first]}
    known_order = column.formats.get("date_order") or column.stored_format.date_order
    if known_order in days:
        days = {known_order: days[known_order]}
    day, *others = days.values()
    if differing := [(other != day).idxmax() for other in others if not other.equals(day)]:
        choices = " or ".join(f'`date_order="{order}"`' for order in days)
        fail(differing[0], f"is an ambiguous date. Pass {choices}.")
    if not others:
        column.formats["date_order"] = next(iter(days))
    iso = day.astype(str).str.replace(r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3", regex=True)
    return (iso + parts["rest"]).reindex(text.index).fillna(text)
