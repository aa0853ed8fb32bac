"""The fixed summaries equal loops over the edges."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import signn_sj as sg
from signn_sj.data.graph.horizon import get_known_time
from signn_sj.features.event_log import EventLog
from signn_sj.features.event_table import EventTable
from signn_sj.features.summaries import Summaries, get_summary_width
from signn_sj.features.window_sums import WindowSums
from tests.helpers import odd_graphs


@given(st.integers(0, 2**16), st.integers(0, 80))
def test_window_sums_equal_a_loop(seed, count):
    rng = np.random.default_rng(seed)
    keys = rng.integers(4, size=count)
    time = rng.integers(10, size=count).astype(float)
    values = rng.normal(size=(20, 2))
    value_row = rng.integers(20, size=count)
    windows = WindowSums(keys, time, values, value_row)
    query = rng.integers(5, size=20), rng.integers(12, size=20).astype(float)
    widths = np.array([np.inf, 4, 1, 0.5])
    sums, ages = windows.get_sums(*query, widths), windows.get_ages(*query)
    for i, (key, t) in enumerate(zip(*query, strict=True)):
        is_earlier = (keys == key) & (time < t)
        for actual, width in zip(sums[i], widths, strict=True):
            mask = is_earlier & (time >= t - width)
            assert_allclose(actual, [mask.sum(), *(mask @ values[value_row])], atol=1e-5)
        age = t - time[is_earlier]
        assert ages[i].tolist() == ([age.max(), age.min()] if len(age) else [np.inf] * 2)


def create_summaries(graph, rating):
    label = (rating > 0).astype(int)
    graph = replace(graph, edge_rating=rating, edge_label=label, edge_classes=("no", "yes"))
    table = EventTable.from_graph(graph)
    events = EventLog.from_edges(table, rating[:, None])
    return Summaries(graph, events, EventLog.from_edge_labels(table, "1"), duration=16.0)


def summarize_edges(summaries, src, dst, time):
    """Return all summaries of some pairs, side by side."""
    parts = [summaries.summarize_pairs(src, dst, time)]
    for node, other in ((src, dst), (dst, src)):
        neighbors = summaries.get_neighbors(node, time)
        parts += [
            summaries.summarize_nodes(node, time),
            summaries.encode_ages(node, time),
            summaries.encode_age_ramps(node, time),
            summaries.summarize_neighbors(neighbors, time),
            summaries.summarize_triangles(node, neighbors, other, time),
        ]
    return np.hstack(parts)


@given(odd_graphs())
def test_the_declared_width_is_that_of_the_summaries(graph):
    summaries = create_summaries(graph, np.ones(graph.num_edges))
    expected = get_summary_width(2, graph.directed, summaries.events.values.shape[1], labels=3)
    assert summarize_edges(summaries, graph.src, graph.dst, graph.time).shape[1] == expected


@given(odd_graphs(), st.data())
def test_excluding_an_edge_equals_moving_it_after_all_queries(graph, data):
    edge = data.draw(st.integers(0, graph.num_edges - 1))
    rating = np.random.default_rng(edge).normal(size=graph.num_edges)
    query = graph.src, graph.dst, graph.time + 2
    actual = summarize_edges(create_summaries(graph, rating).exclude_edge(edge), *query)
    moved = replace(graph, time=np.where(np.arange(graph.num_edges) == edge, 99, graph.time))
    assert_allclose(actual, summarize_edges(create_summaries(moved, rating), *query), atol=1e-5)


@pytest.fixture
def summaries():
    edges = pd.DataFrame([(0, 1, 0), (0, 2, 0), (1, 3, 1), (1, 3, 2), (4, 3, 2), (0, 1, 9)])
    return create_summaries(sg.read_edges(edges), np.array([2.0, 1, -1, -3, 1, 1]))


def test_a_neighbor_with_more_edges_weighs_less(summaries):
    time = np.array([5.0])
    neighbors = summaries.get_neighbors(np.array([0]), time)
    assert neighbors.neighbor.tolist() == [1, 2]
    edge_counts = np.array([3, 1])
    expected = np.average(np.log1p(edge_counts), weights=(1 + edge_counts) ** -0.5)
    assert summaries.summarize_neighbors(neighbors, time)[0, 0] == pytest.approx(expected)


def test_a_triangle_multiplies_the_labels_of_its_two_other_sides(summaries):
    node, other, time = np.array([0]), np.array([3]), np.array([5.0])
    near, far = [1, 0, 1, np.arcsinh(2)], [2, 2, 0, np.arcsinh(-1) + np.arcsinh(-3)]
    actual = summaries.summarize_triangles(node, summaries.get_neighbors(node, time), other, time)
    assert_allclose(actual[0], np.arcsinh(np.outer(near, far)).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("horizon", "known"),
    [("1mo", "2024-02-29 06:00"), ("30d", "2024-03-01 06:00"), ("0d", "2024-01-31 06:00")],
)
@pytest.mark.parametrize("unit", [None, 1, 1000])
def test_a_horizon_follows_the_calendar_in_any_unit(horizon, known, unit):
    dates = pd.to_datetime(["2024-01-31 06:00", "2024-06-01 00:00"])
    time = dates if unit is None else dates.as_unit("s").astype(int) * unit
    graph = sg.read_edges(pd.DataFrame({"src": 0, "dst": 1, "time": time}))
    assert get_known_time(graph, graph.time, horizon)[0] == pd.Timestamp(known).timestamp() * (
        unit or 1
    )
