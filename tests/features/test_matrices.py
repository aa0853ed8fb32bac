"""The sparse operators on a graph, against their dense formulas."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.testing import assert_close

from signn_sj.engine.store import FeatureStore
from signn_sj.features.diffusion import build_smoothing_matrix
from signn_sj.features.propagation import Propagation, Propagator
from signn_sj.features.spec import FeatureSpec, InputConfig, LabelUse
from signn_sj.models.baselines.evolvegcn import convolve
from signn_sj.ops.rows import Rows
from tests.helpers import odd_graphs

CPU = torch.device("cpu")
homogeneous_graphs = odd_graphs().filter(lambda graph: len(graph.relations) == 1)


def reduce_by_pair(graph, reduce, values):
    """The symmetric matrix of `values` [E], over the last snapshot's edges without self-loops."""
    mask = (graph.stop >= graph.num_snapshots) & (graph.src != graph.dst)
    matrix = np.zeros((graph.num_nodes, graph.num_nodes))
    reduce.at(matrix, (graph.src[mask], graph.dst[mask]), values[mask])
    return torch.tensor(reduce(matrix, matrix.T)).float()


@given(odd_graphs(), st.integers(1, 8))
def test_a_truncated_adjacency_has_only_the_earlier_pairs(graph, stop):
    truncated = graph.adjacency.truncate(stop)
    is_earlier = (graph.start < stop) & (graph.src != graph.dst)
    pairs = {*map(frozenset, zip(graph.src[is_earlier], graph.dst[is_earlier], strict=True))}
    assert int(truncated.pair_ptr[-1]) == 2 * len(pairs) + graph.num_nodes
    rows = Rows(graph.adjacency.born, range(stop))
    assert torch.equal(truncated.count_neighbors(rows), graph.adjacency.count_neighbors(rows))


@given(homogeneous_graphs.filter(lambda graph: graph.weight is None))
def test_the_convolution_and_its_gradient_equal_the_gcn_formula(graph):
    adjacency = reduce_by_pair(graph, np.maximum, np.ones(graph.num_edges))
    root = (adjacency.sum(1, keepdim=True) + 1).rsqrt()
    matrix = root * (adjacency + torch.eye(graph.num_nodes)) * root.T
    features = FeatureStore(graph, FeatureSpec(InputConfig(p=1), LabelUse()), graph.labels, CPU)
    x = torch.randn(graph.num_nodes, 3, requires_grad=True)
    out = convolve(features, graph.num_snapshots - 1, x)
    assert_close(out, matrix @ x)
    assert_close(torch.autograd.grad(out, x, x)[0], matrix.T @ x)


@given(homogeneous_graphs, st.sampled_from([0.0, 0.4]))
def test_smoothing_equals_its_formula(graph, decay):
    assume(graph.end is None or not decay)
    adjacency = reduce_by_pair(graph, np.maximum, np.ones(graph.num_edges))
    weight = adjacency if graph.weight is None else reduce_by_pair(graph, np.add, graph.weight)
    pair_snapshot = reduce_by_pair(graph, np.maximum, graph.start)
    last = torch.maximum(pair_snapshot.amax(1), torch.from_numpy(graph.born))
    weight = weight * (-decay * (last[:, None] + last - 2 * pair_snapshot)).exp()
    scale = adjacency.sum(1) / weight.sum(1).clamp_min(1e-30)
    expected = weight * scale[:, None] + torch.eye(graph.num_nodes)
    x = torch.randn(graph.num_nodes, 3)
    matrix = build_smoothing_matrix(graph.adjacency, graph.num_snapshots - 1, decay)
    assert_close(matrix @ x, expected @ x)


@pytest.mark.parametrize("symmetric", [False, True])
def test_propagation_equals_its_formula(graph, symmetric):
    size, last = graph.num_nodes, np.zeros(graph.num_nodes)
    edges = list(zip(graph.src, graph.dst, graph.start, strict=True))
    for u, v, t in edges:
        last[u], last[v] = max(last[u], t), max(last[v], t)
    weight = np.zeros((size, size))
    for u, v, t in edges:
        weight[[u, v], [v, u]] += (u != v) * np.exp(-0.3 * (last[u] + last[v] - 2 * t))
    degree = weight.sum(1, keepdims=True).clip(1e-30)
    matrix = weight / np.sqrt(degree * degree.T) if symmetric else weight / degree
    is_known = np.arange(size) % 4 == 0
    scores = seeds = np.eye(3)[graph.labels] * is_known[:, None]
    for _ in range(20):
        scores = np.where(is_known[:, None], seeds, 0.85 * matrix @ scores)
    variant, labels = (
        Propagation(0.3, symmetric),
        torch.tensor(np.where(is_known, graph.labels, -1)),
    )
    actual = Propagator(graph, CPU)(labels[:, None], range(3), variant)
    assert_close(actual[:, 0], torch.tensor(scores).float())
