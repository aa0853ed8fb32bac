import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg
from signn_sj.data.graph.signals import SignalSteps

EDGES = pd.DataFrame({"src": [1], "dst": [2]})
EXPECTED = [[[1.5], [2]], [[np.nan], [4]], [[np.nan], [np.nan]], [[5], [6]]]
FORMATS = {
    "long": "time,node,value\n2024-01-13,1,1.5\n2024-01-13,2,2\n2024-01-14,2,4\n2024-01-16,1,5\n2024-01-16,2,6\n",
    "shuffled, repeated": "Sensor,Date,Value\n2,2024-01-16,6\n1,2024-01-13,1.5\n1,2024-01-14,NA\n2,2024-01-13,2\n2,2024-01-14,4\n1,2024-01-16,5\n1,2024-01-16,5\n",
    "wide": "date,1,2\n2024-01-13,1.5,2\n2024-01-14,,4\n2024-01-16,5,6\n",
    "wide, from pandas": ",2,1\n2024-01-13,2,1.5\n2024-01-14,4,\n2024-01-16,6,5\n",
    "wide, European": "Load by sensor\n\nDATE;1;2\n13.01.2024;1,5;2\n14.01.2024;;4\n\n16.01.2024;5;6\n",
}  # fmt: skip


def read_signals(text, tmp_path, edges=EDGES):
    (tmp_path / "signals.csv").write_text(text)
    return sg.read_edges(edges, signals=tmp_path / "signals.csv").signals


@pytest.mark.parametrize("name", FORMATS)
def test_signals_in_common_formats(name, tmp_path):
    signals = read_signals(FORMATS[name], tmp_path)
    np.testing.assert_array_equal(signals.values, EXPECTED)
    assert str(signals.steps.timeline) == "every 1d from 2024-01-13 UTC"


def test_a_frame_with_dates_as_its_index():
    wide = pd.DataFrame(np.array(EXPECTED)[..., 0], pd.date_range("2024-01-13", periods=4), [1, 2])
    np.testing.assert_array_equal(sg.read_edges(EDGES, signals=wide).signals.values, EXPECTED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,node,value\n0,1,1\n0,1,2\n1,1,3\n", "line 3.*conflicting signals"),
        ("time,node,value\n0,1,1\n1,1,high\n", "line 3.*Signals must be numbers"),
        ("time,node,value\n0,1,1\n2,1,1\n4,1,1\n7,1,1\n", "at 7 lie between their steps"),
        ("time,node,value\n0,1,1\n1,1,1\n99999999,1,1\n", "Check their times"),
        ("time,node,value\n0,a,1\n1,a,1\n", "none of its nodes"),
        ("time,n1,n2\n0,1,1\n1,2,1\n", "none of its nodes, such as 'n1'"),
        ("time,node,value\n0,1,1\n0,2,1\n", "single time"),
        ("0,1,1\n1,1,2\n", "need a header"),
    ],
)
def test_invalid_signals_are_rejected(text, cause, tmp_path):
    with pytest.raises(sg.InputError, match=cause):
        read_signals(text, tmp_path)


def test_an_unnamed_third_column_of_the_edges_is_not_guessed(tmp_path):
    with pytest.raises(sg.InputError, match="`weight=` or `time=`"):
        read_signals(FORMATS["long"], tmp_path, pd.DataFrame([(1, 2, 5)]))


@given(
    st.sampled_from(["5min", "h", "D", "W", "28D", "30D", "MS", "ME", "QS", "YE"]),
    st.integers(0, 1000),
    st.sets(st.integers(2, 28), max_size=8),
)
def test_steps_extrapolate_by_the_calendar(frequency, start, skipped):
    dates = pd.date_range(
        pd.Timestamp("2019-01-01") + pd.Timedelta(days=start), periods=33, freq=frequency
    )
    times, given_steps = dates.as_unit("s").asi8.astype(float), sorted(set(range(30)) - skipped)
    steps = SignalSteps.from_times(times[given_steps], dates=True)
    assert steps.get_index(times[given_steps]).tolist() == given_steps
    assert steps.get_times(range(33)).tolist() == times.tolist()


def test_days_with_a_clock_change_are_steps():
    days = (
        pd.date_range("2024-03-25", periods=12, tz="Europe/Berlin").as_unit("s").asi8.astype(float)
    )
    assert SignalSteps.from_times(days, dates=True).get_index(days).tolist() == list(range(12))
