import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signn_sj.features.event_table import EventTable
from signn_sj.features.neighbors import CandidateQuery, Contacts, RecentNeighborBuffer
from tests.helpers import odd_graphs


def create_buffer(graph):
    contacts = Contacts.from_events(EventTable.from_graph(graph), graph.keys)
    return RecentNeighborBuffer(graph.num_nodes, contacts, duration=2000)


def get_last_contacts(graph, now):
    """For each node, a dict from its neighbors, newest first, to their last times before `now`."""
    last_times = [{} for _ in range(graph.num_nodes)]
    for a, b, time in zip(graph.src, graph.dst, graph.time, strict=True):
        if a != b and time < now:
            last_times[a][b] = last_times[b][a] = max(last_times[a].get(b, time), time)
    return [
        dict(sorted(times.items(), key=lambda item: (item[1], graph.keys[item[0]]), reverse=True))
        for times in last_times
    ]


@given(odd_graphs(), st.integers(0, 8))
def test_the_buffer_has_the_latest_distinct_neighbors(graph, now):
    nodes = np.arange(graph.num_nodes)
    latest = create_buffer(graph).get_latest(nodes, np.full(len(nodes), now), 3)
    assert latest.tolist() == [[*times, -1, -1, -1][:3] for times in get_last_contacts(graph, now)]


@given(odd_graphs(), st.integers(0, 8))
def test_the_buffer_counts_the_consumed_contacts(graph, now):
    buffer = create_buffer(graph)
    buffer.advance(now)
    is_consumed = (graph.src != graph.dst) & (graph.time < now)
    endpoints = np.append(graph.src[is_consumed], graph.dst[is_consumed])
    assert np.array_equal(buffer.counts, np.bincount(endpoints, minlength=graph.num_nodes + 1))


@given(odd_graphs(), st.integers(0, 8))
def test_the_context_equals_a_plain_count_of_walks(graph, now):
    last = get_last_contacts(graph, now)

    def count_walks(u, v, weight):
        def count_two_steps(end):
            middles = [a for a in last[u] if end in last[a] and end != u]
            return sum(weight(u, a) * weight(a, end) for a in middles)

        return count_two_steps(v), sum(count_two_steps(b) * weight(v, b) for b in last[v])

    nodes = np.arange(graph.num_nodes)
    targets = np.tile(nodes, (len(nodes), 1))
    query = CandidateQuery.from_targets(nodes, np.full(len(nodes), now), targets)
    context = create_buffer(graph).compute_context(query)
    for u, v, actual in zip(query.owner, query.dst, context, strict=True):
        by_rank = count_walks(u, v, lambda a, b: 1 / (1 + list(last[a]).index(b)))
        by_age = count_walks(u, v, lambda a, b: 2 / (2 + now - last[a][b]))
        rank = 1 / (1 + sum(t > last[u][v] for t in last[u].values())) if v in last[u] else 0
        reverse_rank = 1 / (1 + list(last[v]).index(u)) if u in last[v] else 0
        counts = np.log1p(np.column_stack([by_rank, by_age]) * [1e3, 1e5]).ravel() / 4
        expected = np.array([u == v, rank, reverse_rank, v in last[u], *counts])
        assert actual == pytest.approx(expected, abs=1e-5)
