import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.data.graph.hashing import hash_text, mix
from signn_sj.data.graph.snapshot_rules import build_distinct_timeline, choose_timeline


def get_edge_pairs(snapshot, etype):
    return sorted(zip(*(ends.tolist() for ends in snapshot.edges(etype=etype)), strict=True))


@pytest.mark.dgl
def test_past_is_distinct_neighbours_so_far_and_new_is_this_snapshot():
    graph = sg.read_edges(pd.DataFrame([(0, 1, 0), (1, 0, 0), (1, 2, 1), (0, 1, 3), (3, 3, 3)]))
    assert [get_edge_pairs(graph.snapshot(t), "new") for t in (1, 2, 3)] == [
        [(1, 2), (2, 1)],
        [],
        [(0, 1), (1, 0)],
    ]
    assert get_edge_pairs(graph.snapshot(3), "past") == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert graph.snapshot(2).ndata["exists"].tolist() == [True, True, True, False]


@pytest.mark.dgl
def test_direction_and_end_times():
    edges = pd.DataFrame({"src": [0, 1], "dst": [1, 2], "time": [0, 2], "end": [2, None]})
    graph = sg.read_edges(edges, directed=True, every=1)
    assert [get_edge_pairs(graph.snapshot(t), "past") for t in range(3)] == [
        [(0, 1)],
        [(0, 1)],
        [(1, 2)],
    ]
    assert get_edge_pairs(graph.snapshot(2), "past:reversed") == [(2, 1)]


@pytest.mark.dgl
def test_users_and_items_that_share_ids_are_not_merged():
    edges = pd.DataFrame({"user": [1, 2], "item": [1, 1], "time": [0, 1], "kind": ["buy", "view"]})
    graph = sg.read_edges(edges, src_type="user", dst_type="item", edge_type="kind")
    snapshot = graph.snapshot(1)
    assert (snapshot.num_nodes("user"), snapshot.num_nodes("item")) == (2, 1)
    assert get_edge_pairs(snapshot, ("item", "new:view", "user")) == [(0, 1)]
    assert graph.find([("item", 1), "user:1"]).tolist() == [0, 1]


def test_adjacency_size_is_independent_of_the_snapshot_count():
    edges = pd.DataFrame({"src": np.arange(500), "dst": np.arange(500) + 1, "time": np.arange(500)})
    sizes = [len(sg.read_edges(edges, snapshots=n).adjacency.spans.other) for n in (2, 500)]
    assert sizes[0] == sizes[1]


def test_the_hashes_that_checkpoints_depend_on_are_pinned():
    assert mix(hash_text([7, "é"]), 3).tolist() == [13381126676628632311, 5816010214435675745]


def to_seconds(*dates):
    return np.array(dates, "datetime64[s]").astype(float)


@pytest.mark.parametrize(
    ("times", "dates", "options", "rule", "index"),
    [
        ([2001, 2002, 2005], False, {}, "every 1 from 2001", [0, 1, 4]),
        ([0, 0.333333, 0.666667, 1], False, {}, "every 0.333333 from -0.166667", [0, 1, 2, 3]),
        ([3, 500.5, 502, 999], False, {}, "every 50 from 0", [0, 10, 10, 19]),
        ([5], False, {}, "every 1 from 5", [0]),
        (range(6), False, {"snapshots": 3}, "every 2 from 0", [0, 0, 1, 1, 2, 2]),
        ([0, 1], False, {"snapshots": 4}, "every 0.25 from 0", [0, 3]),
        ([0, 0.1, 0.3], False, {"every": 0.1}, "every 0.1 from 0", [0, 1, 3]),
        ([2001, 2004], False, {"every": "2y"}, "every 2 from 2001", [0, 1]),
        (to_seconds("2024-01-31", "2024-02-29", "2024-04-01"), True, {}, "every 1mo from 2024-01-01 UTC", [0, 1, 3]),
        (to_seconds("2024-03-30T23", "2024-04-06T00"), True, {"every": "7 days"}, "every 1w from 2024-03-30 UTC", [0, 1]),
        (to_seconds("2023-12-31", "2024-01-01"), True, {"every": "1y"}, "every 1y from 2023-01-01 UTC", [0, 1]),
    ],
)  # fmt: skip
def test_snapshot_rules(times, dates, options, rule, index):
    timeline = choose_timeline(times, dates, **options)
    assert (str(timeline), timeline.get_index(times).tolist()) == (rule, index)
    assert [timeline.get_index(timeline.get_start(t)) for t in range(5)] == list(range(5))


def test_uneven_times_merge_by_rank():
    times = [1, 2, 10, 11, 500]
    timeline = build_distinct_timeline(times, 2)
    assert timeline.get_index([0, *times]).tolist() == [-1, 0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"every": "5m"},
        {"every": "0d"},
        {"every": "7"},
        {"snapshots": 0},
        {"snapshots": 2, "every": "1d"},
    ],
)
def test_invalid_rules_are_rejected(options):
    with pytest.raises(sg.InputError, match=r"`(every|snapshots)="):
        choose_timeline(to_seconds("2024-01-01", "2024-06-01"), True, **options)


def test_find_treats_a_string_as_one_id(graph):
    assert graph.ids[graph.find("12")].tolist() == [12]
