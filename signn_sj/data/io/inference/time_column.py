"""Inference of an edge table's time column."""

import re

from signn_sj.data.io.inference.column_names import ROLE_NAMES
from signn_sj.data.io.inference.column_profile import MIN_SAMPLE_ROWS, ColumnProfile
from signn_sj.data.io.sources.table import RawColumn, Table

_DATE_COMPONENTS = ("year", "month", "week", "day", "step")
_TIME_WORD = re.compile(r"(time|timestamp|date)$")
_AMBIGUOUS_TIME = "cannot infer the time column. Name it with `time=`"
MAX_INFERRED_COLUMNS = 64  # Those further to the right are features.


def find_time(
    table: Table, columns: list[RawColumn], endpoint_count: int, required: bool
) -> RawColumn | None:
    """Choose among the unassigned `columns`, of which `endpoint_count` (0 to 2) are endpoints."""
    columns = columns[:MAX_INFERRED_COLUMNS]
    in_files = [column for column in columns if not column.is_partition_key]
    if not table.header:
        return _infer_by_values(table, in_files, endpoint_count, required)
    if in_files != columns and (time := _infer_by_name(table, in_files, endpoint_count, False)):
        return time  # It is finer than a partition such as day=2024-01-31.
    return _infer_by_name(table, columns, endpoint_count, required)


def _infer_by_name(
    table: Table, columns: list[RawColumn], endpoint_count: int, required: bool
) -> RawColumn | None:
    named = [column for column in columns if column.key in ROLE_NAMES["time"]]
    full_dates = [column for column in named if column.key not in _DATE_COMPONENTS]
    others = [column for column in columns if column not in named]
    alternatives = [column for column in others if column.profile.is_dates]
    if not alternatives and (named or required):
        later = others[endpoint_count:]
        alternatives = [c for c in others if _TIME_WORD.search(c.key) and c.profile.is_sorted]
        alternatives = alternatives or [column for column in later if column.profile.is_unix]
        if not (alternatives or full_dates):
            alternatives = [column for column in later if column.profile.is_calendar]
    # A column called "time" may hold durations, and one called "day" the day of the month.
    is_certain = any(c.profile.is_calendar or c.profile.is_sorted for c in full_dates)
    candidates = named if is_certain else named + alternatives
    if len(candidates) > 1:
        finest = min(candidates, key=lambda c: (-len(c.profile.distinct), c.profile.is_dates))
        coarser = [column.profile for column in candidates if column is not finest]
        if finest.key not in _DATE_COMPONENTS and _is_finest_resolution(finest.profile, coarser):
            return finest
    if required and not candidates:
        table.fail(_AMBIGUOUS_TIME)
    return table.get_only(candidates, "time")


def _is_finest_resolution(finest: ColumnProfile, coarser: list[ColumnProfile]) -> bool:
    """Whether the other columns only repeat a sorted time more coarsely, as a day does."""
    is_time = finest.is_sorted and not finest.is_row_index and len(finest.cells) >= MIN_SAMPLE_ROWS
    return is_time and all(
        other.is_grouped
        and (len(other.distinct) < len(finest.distinct) or (other.is_dates and finest.is_unix))
        for other in coarser
    )


def _infer_by_values(
    table: Table, columns: list[RawColumn], endpoint_count: int, required: bool
) -> RawColumn | None:
    """Without a header, the time follows the two nodes, or comes first as in SocioPatterns' `t i j`."""
    if dated := table.get_only([column for column in columns if column.profile.is_dates], "time"):
        return dated
    later = columns[endpoint_count:]
    if not required:
        if later and later[0].options.weight != "none":
            table.fail(
                f"cannot infer the role of column {later[0].name}. Name it with `weight=` or `time=`, "
                'or ignore it with `weight="none"`. A weight is larger for closer nodes'
            )
        return None
    varied = [c for c in later if len(c.profile.distinct) > 1 and c.profile.numbers is not None]
    likely = (
        [column for column in later if column.profile.is_calendar]
        or [column for column in later if column.profile.is_sorted]
        or (varied if len(varied) == 1 else later if len(later) == 1 else [])
    )
    if len(likely) > 1:
        likely = [column for column in likely if column.profile.is_sorted]
    if endpoint_count == 2 and later and _is_time_first(table, columns, likely):
        return columns[0]
    if len(likely) != 1:
        table.fail(_AMBIGUOUS_TIME)
    if likely[0].profile.is_amounts:
        table.fail(
            f"column {likely[0].name} looks like ratings or weights. If it is the time, pass "
            f"`time={likely[0].name}`"
        )
    if endpoint_count == 2 and _describes_pairs(*(c.profile for c in (likely[0], *columns[:2]))):
        table.fail(
            f"each pair has one row, so column {likely[0].name} may be a distance. If it is the "
            f"time, pass `time={likely[0].name}`. Edges without times go with `signals=` and "
            '`weight="none"`'
        )
    return likely[0]


def _describes_pairs(values: ColumnProfile, src: ColumnProfile, dst: ColumnProfile) -> bool:
    """Whether unsorted numbers are an attribute of pairs that never repeat, even by chance."""
    row_count = len(values.cells)
    if row_count < MIN_SAMPLE_ROWS or values.is_calendar or values.is_sorted:
        return False
    is_dense = row_count**2 > 10 * len(src.distinct) * len(dst.distinct)
    return is_dense and (src.cells + " " + dst.cells).is_unique


def _is_time_first(table: Table, columns: list[RawColumn], likely: list[RawColumn]) -> bool:
    """A first column that could be the time may also be the sources, sorted or with long ids.

    The two endpoint columns share values, and the time shares few with either.
    """
    first, second, third = (column.profile for column in columns[:3])
    is_long = len(first.cells) >= MIN_SAMPLE_ROWS
    if not (first.is_unix or (is_long and (first.is_calendar or first.is_sorted))):
        return False
    as_source = first.get_overlap(second)
    as_time = second.get_overlap(third)
    precedes_endpoints = as_time > max(2 * as_source, 0.2) and not third.is_ratings
    # Long or year-like ids resemble times, unless they overlap with the other endpoint.
    endpoint = third if precedes_endpoints else None
    profiles = [column.profile for column in likely]
    has_alternative = any(p.is_sorted or (p.is_calendar and p is not endpoint) for p in profiles)
    if not has_alternative and (precedes_endpoints or (first.is_unix and not second.is_unix)):
        return True
    if not precedes_endpoints and (has_alternative or as_source > 1.25 * as_time):
        return False
    table.fail(
        "the first column could be the time or the source. Name the columns with `time=`, `src=` "
        "and `dst=`"
    )
