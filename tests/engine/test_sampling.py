from functools import cache

import pandas as pd
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.data.graph.adjacency import compute_mean_scale
from signn_sj.engine.snapshot.sampling import NeighborSampler, sample_messages
from signn_sj.ops.messages import aggregate
from signn_sj.ops.rows import Rows

STAR_COUNT = 20000
HUBS = torch.arange(STAR_COUNT) * 6


@cache
def make_stars():
    """Identical stars, with a hub and five leaves each."""
    leaf_times = [(1, 0), (1, 2), (2, 1), (3, 1), (4, 2), (5, 3)]
    edges = [(hub, hub + leaf, time) for hub in HUBS.tolist() for leaf, time in leaf_times]
    return sg.read_edges(pd.DataFrame(edges, columns=["src", "dst", "time"]))


def test_fanout_one_draws_each_neighbour_equally_often():
    graph = make_stars()
    sources, messages = sample_messages(graph.adjacency, HUBS, NeighborSampler(1, 0, graph.keys))
    sampled_leaves = sources[messages.spans.other[messages.ptr[1:] - 1]] % 6
    assert_close(
        sampled_leaves.bincount() / STAR_COUNT,
        torch.tensor([0, 0.2, 0.2, 0.2, 0.2, 0.2]),
        atol=0.01,
        rtol=0,
    )


def test_samples_average_to_the_full_aggregation():
    graph = make_stars()
    adjacency = graph.adjacency
    rows = Rows(adjacency.born, range(4))
    scale, x = (
        compute_mean_scale(adjacency.count_neighbors(rows), 0.5),
        torch.randn(rows.count // STAR_COUNT, 2),
    )
    x = x.repeat(STAR_COUNT, 1)
    _, messages = sample_messages(adjacency, HUBS, NeighborSampler(2, 0, graph.keys), keep_all=True)
    sampled = aggregate(
        x, messages, rows, Rows(adjacency.born[HUBS], range(4)), scale[:4].repeat(STAR_COUNT, 1)
    )
    full = aggregate(x, adjacency.messages, rows, rows, scale)[:4]
    assert_close(sampled.view(STAR_COUNT, 4, 2, 2).mean(0), full, atol=0.02, rtol=0)


def test_a_sample_has_no_repeats():
    graph = make_stars()
    assert (
        len(sample_messages(graph.adjacency, HUBS, NeighborSampler(4, 0, graph.keys))[0])
        == 5 * STAR_COUNT
    )


def test_nodes_with_common_neighbours_sample_alike_and_are_grouped():
    members = torch.randperm(60)  # Six groups of ten, each with five common neighbors.
    edges = [(m, 100 + 10 * (m % 6) + offset, 0) for m in range(60) for offset in range(5)]
    graph = sg.read_edges(pd.DataFrame(edges, columns=["src", "dst", "time"]), src_type="none")
    samples = set()
    for seed in range(5):
        sampler = NeighborSampler(2, seed, graph.keys)
        grouped = sampler.group_nodes(graph.adjacency, members)
        assert sorted(grouped.tolist()) == list(range(60))
        for group in grouped.split(10):
            sources, _ = sample_messages(graph.adjacency, group, sampler)
            assert len(sources) == 12
            samples.add(tuple(sources.tolist()))
    assert len(samples) > 12
