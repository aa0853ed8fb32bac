"""The structural features, against a dense reference."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.features.diffusion import Diffusion, hash_to_signs
from signn_sj.features.spec import InputConfig
from signn_sj.ops.rows import Rows
from tests.helpers import odd_graphs, planted

DIMS = 6


def create_diffusion(graph, **settings):
    return Diffusion(graph.keys, InputConfig(structure_dims=DIMS, **settings), seed=0)


def compute_window(diffusion, graph, snapshots):
    return diffusion.compute(graph.adjacency, Rows(torch.as_tensor(graph.born), snapshots))


def iter_reference_features(graph, max_rounds, warm_start):
    """Yield each snapshot's features in float64, for an undirected graph whose edges never end."""
    signs = hash_to_signs(graph.keys, 0, DIMS).double()
    latest = signs / 10
    for t in range(graph.num_snapshots):
        past, new = torch.zeros(2, graph.num_nodes, graph.num_nodes, dtype=torch.float64)
        for matrix, mask in ((past, graph.start <= t), (new, graph.start == t)):
            matrix[graph.src[mask], graph.dst[mask]] = matrix[graph.dst[mask], graph.src[mask]] = 1
            matrix.fill_diagonal_(0)
        exists = graph.born <= t
        x = (latest if warm_start and t else signs)[exists]
        rounds = max(round(float(max_rounds * new.sum() / past.sum())), 1)
        for _ in range(rounds if warm_start else max_rounds):
            for _ in range(4):
                x = normalize(x + past[exists][:, exists] @ x)
            variance, axes = torch.linalg.eigh(x.T.cov(correction=0) * DIMS)
            x = normalize((x - x.mean(0)) @ axes @ (variance + 0.01).rsqrt().diag() @ axes.T)
        latest[exists] = x * DIMS**0.5
        yield latest[exists]


@pytest.mark.parametrize("warm_start", [True, False])
def test_features_equal_the_reference(warm_start):
    graph = sg.read_edges(planted(edges=400)[0])
    settings = {"structure_rounds": 3, "structure_decay": 0, "warm_start": warm_start}
    diffusion = create_diffusion(graph, **settings)
    for t, expected in enumerate(iter_reference_features(graph, 3, warm_start)):
        actual = compute_window(diffusion, graph, range(t, t + 1))
        assert_close(actual, expected.float(), atol=5e-3, rtol=0)


@given(odd_graphs(), st.data())
def test_a_window_does_not_depend_on_the_earlier_calls(graph, data):
    snapshots = range(graph.num_snapshots)
    all_rows = Rows(torch.as_tensor(graph.born), snapshots)
    expected = compute_window(create_diffusion(graph), graph, snapshots)
    assert expected.isfinite().all()
    diffusion = create_diffusion(graph)
    for start in data.draw(st.lists(st.sampled_from(snapshots), min_size=1, max_size=3)):
        window = snapshots[start : start + data.draw(st.integers(1, 3))]
        index = Rows(all_rows.born, window).get_indices_in(all_rows)
        assert torch.equal(compute_window(diffusion, graph, window), expected[index])


def test_a_sampled_covariance_still_decorrelates(monkeypatch):
    monkeypatch.setattr("signn_sj.features.diffusion._SAMPLE_SIZE", 500)
    src, dst = np.random.default_rng(0).integers(2000, size=(2, 3000))
    graph = sg.read_edges(pd.DataFrame({"src": src, "dst": dst, "time": 0}))
    x = compute_window(create_diffusion(graph), graph, range(1))
    assert_close(x.T.corrcoef(), torch.eye(DIMS), atol=0.15, rtol=0)


@pytest.mark.parametrize(
    ("settings", "node_count", "expected"),
    [
        ({}, 300, 64),
        ({}, 28_085, 96),
        ({}, 577_314, 384),
        ({}, 2_738_012, 96),
        ({}, 10**8, 32),
        ({"structure_dims": 7}, 577_314, 7),
        ({"structure": "deepwalk"}, 577_314, 80),
    ],
)
def test_the_width_follows_the_node_count(settings, node_count, expected):
    assert InputConfig(**settings).fit_width(node_count).structure_dims == expected


def test_a_checkpoint_stores_its_width(graph, tmp_path):
    sg.create_model("signn", graph).save(tmp_path)
    assert sg.load_pretrained(tmp_path).settings.inputs.structure_dims == 64
