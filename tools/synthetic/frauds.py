"""Synthetic fraud patterns, each injected into one snapshot of a message graph.

An injector returns `None` if the snapshot or the sampled nodes do not admit its pattern.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

import signn_sj as sg
from signn_sj.utils.array_types import Array

_GROUP_SIZE = 5  # The number of targets in a takeover, and of members in a ring.
_HOP_COUNT = 6
_BURST_SIZE = 12
_ACTIVITY_WINDOW = 10  # In snapshots.


class InjectedFraud(NamedTuple):
    graph: sg.TemporalGraph
    nodes: Array
    pairs: Array  # [2, pair_count]


def _compute_adjacency(graph: sg.TemporalGraph, snapshot: int) -> Array:
    """[N, N]: whether there is an edge from the row's node to the column's before `snapshot`."""
    is_before = graph.start < snapshot
    adjacency = np.zeros((graph.num_nodes, graph.num_nodes), bool)
    adjacency[graph.src[is_before], graph.dst[is_before]] = True
    return adjacency


def _find_active_nodes(graph: sg.TemporalGraph, snapshot: int) -> Array:
    """Return the sources of the edges in the `_ACTIVITY_WINDOW` snapshots before `snapshot`."""
    is_recent = (snapshot - _ACTIVITY_WINDOW <= graph.start) & (graph.start < snapshot)
    return np.unique(graph.src[is_recent])


def _get_interval(graph: sg.TemporalGraph, snapshot: int) -> tuple[float, float]:
    """Return the start time and the duration of `snapshot`."""
    start = graph.timeline.get_start(snapshot)
    return start, graph.timeline.get_start(snapshot + 1) - start


def _append_events(graph: sg.TemporalGraph, endpoints: Array, times: Array) -> sg.TemporalGraph:
    return replace(
        graph,
        src=np.append(graph.src, endpoints[0]),
        dst=np.append(graph.dst, endpoints[1]),
        time=np.append(graph.time, times),
        edge_type=np.pad(graph.edge_type, (0, len(times))),
    )


def inject_takeover(
    graph: sg.TemporalGraph, snapshot: int, rng: np.random.Generator
) -> InjectedFraud | None:
    """Redirect an established account's last ten messages to five contacts of another account."""
    previous_counts = np.bincount(graph.src[graph.start < snapshot], minlength=graph.num_nodes)
    current_counts = np.bincount(graph.src[graph.start == snapshot], minlength=graph.num_nodes)
    victims = ((previous_counts >= 20) & (current_counts >= _GROUP_SIZE)).nonzero()[0]
    if not len(victims):
        return None
    victim = rng.choice(victims)
    adjacency = _compute_adjacency(graph, snapshot)
    contacts = adjacency & ~(adjacency[victim] | adjacency[:, victim])
    contacts[:, victim] = False
    other_account = rng.choice((contacts.sum(1) >= _GROUP_SIZE).nonzero()[0])
    targets = rng.choice(contacts[other_account].nonzero()[0], _GROUP_SIZE, replace=False)
    sent = ((graph.src == victim) & (graph.start == snapshot)).nonzero()[0]
    changed = sent[graph.time[sent].argsort(kind="stable")][-10:]
    dst = graph.dst.copy()
    dst[changed] = np.resize(targets, len(changed))
    pairs = np.stack([np.full(_GROUP_SIZE, victim), targets])
    return InjectedFraud(replace(graph, dst=dst), np.array([victim]), pairs)


def inject_ring(graph: sg.TemporalGraph, snapshot: int, rng: np.random.Generator) -> InjectedFraud:
    """Add a bidirectional clique of five unconnected active nodes, within a quarter of `snapshot`."""
    active = _find_active_nodes(graph, snapshot)
    adjacency = _compute_adjacency(graph, snapshot)
    members = rng.choice(active, _GROUP_SIZE, replace=False)
    while adjacency[np.ix_(members, members)].any():
        members = rng.choice(active, _GROUP_SIZE, replace=False)
    pairs = rng.permuted(list(combinations(members, 2)), axis=1).T
    start, length = _get_interval(graph, snapshot)
    request_times = (
        start + rng.uniform(0, 0.75 * length) + rng.uniform(0, length / 5, pairs.shape[1])
    )
    reply_times = request_times + rng.uniform(length / 1000, length / 20, pairs.shape[1])
    extended = _append_events(
        graph, np.hstack([pairs, pairs[::-1]]), np.append(request_times, reply_times)
    )
    return InjectedFraud(extended, members, pairs)


def inject_chain(
    graph: sg.TemporalGraph, snapshot: int, rng: np.random.Generator
) -> InjectedFraud | None:
    """Add a path of six new edges, each between two nodes that have a common neighbour."""
    previous_adjacency = _compute_adjacency(graph, snapshot)
    previous_adjacency |= previous_adjacency.T
    final_adjacency = _compute_adjacency(graph, snapshot + 1)
    nodes = [rng.choice(_find_active_nodes(graph, snapshot))]
    for _ in range(_HOP_COUNT):
        last = nodes[-1]
        is_candidate = previous_adjacency[previous_adjacency[last]].any(0) & ~(
            final_adjacency[last] | final_adjacency[:, last]
        )
        is_candidate[nodes] = False
        if not is_candidate.any():
            return None
        nodes.append(rng.choice(is_candidate.nonzero()[0]))
    start, length = _get_interval(graph, snapshot)
    times = start + length * (rng.uniform(0, 0.5) + rng.uniform(0.01, 0.08, _HOP_COUNT).cumsum())
    pairs = np.array([nodes[:-1], nodes[1:]])
    return InjectedFraud(_append_events(graph, pairs, times), np.array(nodes), pairs)


def inject_leak(graph: sg.TemporalGraph, snapshot: int, rng: np.random.Generator) -> InjectedFraud:
    """Add a burst of twelve messages from an active account to a rare, inactive contact."""
    is_before = graph.start < snapshot
    sent = np.zeros((graph.num_nodes, graph.num_nodes), np.int32)
    np.add.at(sent, (graph.src[is_before], graph.dst[is_before]), 1)
    is_candidate = (sent >= 1) & (sent + sent.T <= 3)
    is_recent = (snapshot - _ACTIVITY_WINDOW <= graph.start) & (graph.start <= snapshot)
    is_candidate[graph.src[is_recent], graph.dst[is_recent]] = False
    is_candidate[graph.dst[is_recent], graph.src[is_recent]] = False
    is_candidate[~np.isin(np.arange(graph.num_nodes), _find_active_nodes(graph, snapshot))] = False
    candidates = np.argwhere(is_candidate)
    pair = candidates[rng.choice(len(candidates))]
    start, length = _get_interval(graph, snapshot)
    times = start + length * (rng.uniform(0, 0.9) + rng.uniform(0, 0.1, _BURST_SIZE))
    return InjectedFraud(
        _append_events(graph, pair[:, None].repeat(_BURST_SIZE, 1), times), pair, pair[:, None]
    )


type Injector = Callable[[sg.TemporalGraph, int, np.random.Generator], InjectedFraud | None]
INJECTORS: dict[str, Injector] = {
    "Chain": inject_chain,
    "Leak": inject_leak,
    "Takeover": inject_takeover,
    "Ring": inject_ring,
}
