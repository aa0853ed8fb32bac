import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from signn_sj.features.keyed import KeyedRows

key_times = st.lists(st.tuples(st.integers(0, 6), st.integers(-3, 5)), max_size=40)


def to_columns(pairs):
    return np.array(pairs, int).reshape(-1, 2).T


@given(key_times)
def test_each_event_maps_to_the_row_of_its_key_and_time(events):
    rows, row = KeyedRows.from_events(*to_columns(events))
    assert list(zip(rows.keys[rows.owner[row]], rows.time[row], strict=True)) == events
    assert len(rows) == len(set(events))


@given(key_times, key_times)
def test_find_returns_the_last_row_strictly_before_a_time(events, queries):
    rows, event_row = KeyedRows.from_events(*to_columns(events))
    for (key, time), row, age in zip(queries, *rows.find(*to_columns(queries)), strict=True):
        last_time = max((t for k, t in events if k == key and t < time), default=-np.inf)
        assert age == time - last_time
        assert row == (event_row[events.index((key, last_time))] if last_time > -np.inf else -1)


@given(key_times, key_times)
def test_prefixes_contain_all_earlier_rows_of_their_keys(events, queries):
    rows, _ = KeyedRows.from_events(*to_columns(events))
    selected, _ = rows.find(*to_columns(queries))
    selected = selected[selected >= 0]
    prefixes = rows.get_prefixes(selected)
    expected = {row for last in selected for row in range(rows.ptr[rows.owner[last]], last + 1)}
    assert set(prefixes.rows) == expected
    assert np.array_equal(prefixes.rows[prefixes.get_indices(selected)], selected)
