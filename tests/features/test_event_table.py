"""The event table and its readers, against loops over the edges."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.baselines.link_rules import Recency
from signn_sj.features.event_rows import ScanEvents
from signn_sj.features.event_table import EventTable
from signn_sj.features.history import History
from signn_sj.features.spec import FeatureSpec, InputConfig, LabelUse
from signn_sj.models.baselines.events import EventTensors
from tests.helpers import odd_graphs


class Event(NamedTuple):
    node: int
    partner: int
    time: float
    edge: int
    is_target: bool
    is_ending: bool


def list_events(graph):
    """The reference for `EventTable.from_graph`, in the same order."""
    changes = [(time, edge, False) for edge, time in enumerate(graph.time)]
    if graph.end is not None:
        changes += [(time, edge, True) for edge, time in enumerate(graph.end) if time < np.inf]
    sides = ((graph.src, graph.dst, False), (graph.dst, graph.src, True))
    return [
        Event(node[edge], partner[edge], time, edge, is_target, is_ending)
        for node, partner, is_target in sides
        for time, edge, is_ending in changes
    ]


def list_contacts(graph):
    return [e for e in list_events(graph) if not e.is_ending and e.node != e.partner]


def to_events(table):
    return [Event(*row) for row in zip(*table.get_columns().values(), strict=True)]


def create_store(graph):
    spec = FeatureSpec(InputConfig(), LabelUse())
    return FeatureStore(graph, spec, graph.labels, torch.device("cpu"))


@given(odd_graphs())
def test_the_table_has_each_edge_and_each_ending_once_for_each_endpoint(graph):
    assert to_events(EventTable.from_graph(graph)) == list_events(graph)


@given(odd_graphs())
def test_contacts_exclude_endings_and_self_loops(graph):
    table = EventTable.from_graph(graph)
    assert to_events(table.filter(table.is_contact)) == list_contacts(graph)


@given(odd_graphs(), st.integers(0, 80))
def test_concat_inverts_slicing(graph, index):
    table = EventTable.from_graph(graph)
    assert to_events(table[:index].concat(table[index:])) == list_events(graph)


@given(odd_graphs(), st.integers(0, 12), st.integers(1, 5))
def test_the_node_index_finds_the_latest_events_strictly_before_a_time(graph, time, count):
    events = list_events(graph)
    rows, order = EventTable.from_graph(graph).by_node
    nodes = np.arange(graph.num_nodes)
    for node, latest in enumerate(rows.find_latest(nodes, np.full(len(nodes), time), count)):
        earlier = [event for event in events if event.node == node and event.time < time]
        earlier.sort(key=lambda event: (event.time, graph.keys[event.partner]))
        expected = (earlier[::-1] + [None] * count)[:count]
        assert [events[order[row]] if row >= 0 else None for row in latest] == expected


@given(odd_graphs())
def test_a_scan_event_has_the_relation_of_the_message_to_its_node(graph):
    relations = graph.relations[::-1]
    table = ScanEvents.from_table(EventTable.from_graph(graph), relations)
    for event, values in zip(list_events(graph), table.values, strict=True):
        relation = graph.relations[graph.edge_relation[0 if event.is_target else 1, event.edge]]
        assert values.tolist() == [*(r == relation for r in relations), event.is_ending]


def test_the_readers_of_a_store_share_its_columns():
    store = create_store(sg.read_edges(pd.DataFrame([(0, 1, 0), (1, 2, 1)])))
    assert store.history.events is store.event_table
    assert store.entries.time is store.event_table.time


@given(odd_graphs(), st.integers(0, 8))
def test_the_history_lists_the_neighbors_up_to_a_snapshot(graph, t):
    neighbors = History(EventTable.from_graph(graph)).get_neighbors(np.arange(graph.num_nodes), t)
    expected = {(e.node, e.partner) for e in list_contacts(graph) if graph.start[e.edge] <= t}
    assert list(zip(*neighbors, strict=True)) == sorted(expected)


@given(odd_graphs())
def test_event_tensors_have_the_latest_contacts_at_the_end_of_each_snapshot(graph):
    events = EventTensors(create_store(graph))
    contacts = [(event.node, graph.start[event.edge]) for event in list_contacts(graph)]
    for t, end_time in enumerate(events.end_times):
        for node, latest in enumerate(events.find_latest(np.arange(graph.num_nodes), end_time, 3)):
            expected = sorted((s for u, s in contacts if u == node and s <= t), reverse=True)[:3]
            assert events.snapshot[latest[latest >= 0]].tolist() == expected


@given(odd_graphs())
def test_ticks_partition_the_contacts_of_each_snapshot(graph):
    snapshots = [graph.start[event.edge] for event in list_contacts(graph)]
    for t, ticks in enumerate(EventTensors(create_store(graph)).ticks):
        assert sum(len(tick.node) for tick in ticks) == snapshots.count(t)


@given(odd_graphs(), st.integers(0, 8))
def test_recency_ranks_by_the_last_event_of_the_pair_and_then_of_the_target(graph, time):
    events = [
        event
        for event in list_events(graph)
        if event.time < time and not event.is_ending and not (graph.directed and event.is_target)
    ]

    def get_sort_key(target):
        pair_times = [e.time for e in events if (e.node, e.partner) == (0, target)]
        target_times = [e.time for e in events if e.partner == target]
        return bool(pair_times), max(pair_times or target_times, default=-np.inf)

    targets = np.arange(graph.num_nodes)
    query_time = np.array([min(time, graph.time.max() + 0.5)])
    scores = Recency(EventTable.from_graph(graph))(np.array([0]), query_time, targets[None])[0]
    assert sorted(targets, key=scores.__getitem__) == sorted(targets, key=get_sort_key)
