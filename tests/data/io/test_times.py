"""Time zones, two-digit years, Unix times, and the default snapshots of skewed times."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg


def parse_times(*cells, **options):
    frame = pd.DataFrame({"src": 1, "dst": 2, "time": cells})
    return sg.read_edges(frame, snapshots=1, **options).time.tolist()


def to_timestamp(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-07-15 12:00:00 GMT+2", "2024-07-15 12:00 UTC+02:00", "2024-07-15T12:00:00.000+0200",
        "2024-07-15 12:00:00+02", "2024-07-15 05:00 utc-5", "2024-07-15 15:30 GMT+5:30",
        "2024-07-15 07:00 \u221203:00", "20240715T120000+0200", "2024-07-15 12:00 CEST",
        "2024-07-15 12:00 Europe/Berlin", "2024-07-15T12:00+02:00[Europe/Berlin]",
        "2024-07-15 08:00 Etc/GMT+2", "7/15/2024 6:00 AM EDT", "15.07.2024 12:00 (UTC+2)",
        "Mon, 15 Jul 2024 03:00:00 -0700 (PDT)", "Mon Jul 15 12:00:00 +0200 2024",
        "Mon Jul 15 2024 12:00:00 GMT+0200 (Central European Summer Time)", "7/15/2024 10:00 AM",
        "Mon Jul 15 10:00:00 2024", "15-Jul-24 10:00", "Jul 15, 24 10:00Z",
        "2024-07-15 12PM GMT+2", "15/Jul/2024:12:00:00 +0200", "10:00 15/07/2024", "07.15.2024 10:00",
    ],
)  # fmt: skip
def test_one_instant_in_many_formats(cell):
    assert parse_times(cell) == [to_timestamp(2024, 7, 15, 10)]


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2090, 1, 1)),
    st.integers(-24, 28),
    st.sampled_from(["%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %H:%M:%S GMT%z", "%Y/%m/%d %I:%M:%S %p %Z"]),
)  # fmt: skip
def test_offsets_are_east_of_utc(naive, half_hours, date_format):
    instant = naive.replace(microsecond=0, tzinfo=timezone(timedelta(minutes=30 * half_hours)))
    assert parse_times(instant.strftime(date_format)) == [instant.timestamp()]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("2024-07-15 12:00 IST", "zone 'IST'"), ("2024-10-27 02:30 Europe/Berlin", "clock change")],
)
def test_an_ambiguous_zone_is_rejected(cell, message):
    with pytest.raises(sg.InputError, match=message):
        parse_times(cell)


@pytest.mark.parametrize(
    "date_format", ["15/01/{:02d}", "15-Jan-{:02d}", "Jan 15, {:02d}", "15JAN{:02d}"]
)
@pytest.mark.parametrize("years", [(1968, 1970), (1998, 2003), (1945, 1975), (2024, 2031)])
def test_two_digit_years_stay_together(date_format, years):
    cells = [date_format.format(year % 100) for year in years]
    assert parse_times(*cells, date_order="dmy") == [to_timestamp(year, 1, 15) for year in years]


@pytest.mark.parametrize("date_format", ["0:00 {:02d}/03/2021", "{:02d} 03 2021", "{}032021"])
def test_the_order_of_day_and_month_is_the_whole_columns(read, date_format):
    text = "src,dst,date\n" + "".join(f"a,b,{date_format.format(day)}\n" for day in (1, 28))
    assert read(text).time.tolist() == [to_timestamp(2021, 3, 1), to_timestamp(2021, 3, 28)]


def test_a_period_with_a_unit_is_rejected_for_numbers_that_are_not_seconds():
    with pytest.raises(sg.InputError, match="needs dates or Unix times"):
        sg.read_edges(pd.DataFrame({"src": 1, "dst": 2, "time": range(200)}), every="7d")


def test_dates_written_as_one_number():
    assert parse_times(20240131235959) == [to_timestamp(2024, 1, 31, 23, 59, 59)]
    assert parse_times(1801010100) == [1801010100]


@pytest.mark.parametrize("every", ["7d", "1mo", None])
@pytest.mark.parametrize("year", [1978, 1999, 2024, 2060])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times_get_the_snapshots_of_their_dates(unit, year, every):
    dates = pd.date_range(f"{year}-01-20 05:00", periods=40, freq="61h")
    as_dates, as_numbers = (
        sg.read_edges(pd.DataFrame({"src": 1, "dst": 2, "time": column}), every=every)
        for column in (dates, dates.as_unit(unit).asi8)
    )
    assert as_numbers.start.tolist() == as_dates.start.tolist()


@pytest.mark.parametrize("outlier", ["1900-01-01", "2204-03-01", "2042-03-01"])
def test_an_outlying_time_is_rejected_by_its_line_unless_a_rule_is_given(read, outlier):
    days = [*pd.date_range("2024-01-01", periods=200).strftime("%Y-%m-%d")]
    days[50] = outlier
    text = "src,dst,date\n" + "".join(f"a,b,{day}\n" for day in days)
    with pytest.raises(sg.InputError, match=f"line 52: The time {outlier} is far"):
        read(text)
    assert read(text, every="1y").num_edges == 200


@given(st.integers(0, 2**16), st.floats(0.3, 4), st.integers(50, 3000), st.floats(0, 0.4))
def test_the_default_never_puts_most_edges_in_one_snapshot(seed, skew, rows, zeros):
    rng = np.random.default_rng(seed)
    time = (1e9 + 1e5 * rng.lognormal(0, skew, rows)) * (rng.random(rows) > zeros / 2)
    try:
        graph = sg.read_edges(pd.DataFrame({"src": 1, "dst": 2, "time": time}))
    except sg.InputError as error:
        assert "is far from the others" in str(error)  # noqa: PT017
    else:
        assert np.bincount(graph.start).max() <= rows / 2
        assert graph.num_snapshots <= 48
