from unittest import mock

import dgl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spikingjelly.activation_based import functional
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.data.graph.adjacency import compute_mean_scale
from signn_sj.engine import budget
from signn_sj.engine.snapshot.layers import run_layers
from signn_sj.engine.snapshot.packing import pack_rows, unpack_rows
from signn_sj.engine.snapshot.sampling import (
    NeighborSampler,
    Subgraph,
    draw_sampling_seed,
    sample_layers,
)
from signn_sj.nn.aggregators import AGGREGATORS
from signn_sj.nn.neurons import NEURONS, make_neuron
from signn_sj.nn.pooling import MERGES
from signn_sj.ops.messages import aggregate
from signn_sj.ops.rows import Rows
from tests.helpers import odd_graphs, planted

pytestmark = pytest.mark.dgl


def make_subgraph(graph, x, layers=2, seeds=None, fanout=None, aggregator="mean"):
    adjacency = graph.adjacency
    rows = Rows(adjacency.born, range(graph.num_snapshots))
    tally = adjacency.count_neighbors(rows)
    scale = compute_mean_scale(tally, 0.5)
    table = aggregate(pack_rows(rows, x), adjacency.messages, rows, rows, scale)
    seeds = torch.arange(graph.num_nodes) if seeds is None else seeds
    sampler = fanout and NeighborSampler(fanout, draw_sampling_seed(), graph.keys)
    hops = sample_layers(adjacency, seeds, layers - (aggregator == "mean"), sampler)
    return Subgraph(rows, rows, (table,), scale, *hops, tally[..., 0].sum(1))


def embed_packed(model, subgraph):
    return model.embed_subgraph(subgraph, subgraph.full_rows.snapshots[-1:])[:, 0]


def make_features(graph):
    return 4 * torch.randn(graph.num_snapshots, graph.num_nodes, 3, dtype=torch.float64)


def get_snapshots(graph):
    return [graph.snapshot(t) for t in range(graph.num_snapshots)]


@given(
    odd_graphs(), st.integers(1, 3), st.integers(1, 5), st.sampled_from(MERGES), st.integers(-3, 1)
)
def test_the_fast_path_equals_the_dgl_path(graph, layers, granularities, merge, snapshot_offset):
    torch.manual_seed(0)
    trained_on = max(1, graph.num_snapshots + snapshot_offset)
    model = sg.SiGNN(
        3, trained_on, (6, 5, 4)[:layers], granularities, merge, relations=graph.relations
    ).double()
    x, results = make_features(graph), []
    for z in (embed_packed(model, make_subgraph(graph, x, layers)), model(get_snapshots(graph), x)):
        results.append(
            (z, *torch.autograd.grad(z.square().sum(), model.parameters(), materialize_grads=True))
        )
    assert_close(*results, rtol=1e-4, atol=1e-5)


def test_plain_dgl_graphs_in_either_step_mode():
    graphs = [dgl.graph(edges, num_nodes=4) for edges in (([0, 1], [1, 0]), ([1, 2], [2, 1]))]
    model, x = sg.SiGNN(3, 2, (8,)), 9 * torch.randn(2, 4, 3)
    z = model(graphs, x)
    assert z[:3].any()
    assert not z[3].any()  # It never has an edge.
    functional.set_step_mode(model, "s")
    assert_close(model(graphs, x), z)


def test_every_granularity_ends_on_the_last_snapshot():
    for count in range(1, 12):
        for granularity in sg.SiGNN(1, count, (1,), 5).granularities:
            assert granularity.select_snapshots(range(count))[-1] == count - 1


def test_chunks_and_batches_change_nothing(graph, monkeypatch):
    model, x = sg.SiGNN(3, graph.num_snapshots, (6, 5)).double(), make_features(graph)
    expected, seeds = embed_packed(model, make_subgraph(graph, x)), torch.tensor([3, 90, 91])
    monkeypatch.setattr(budget, "_CPU_CHUNK_SIZE", 50)
    with torch.no_grad():
        assert_close(embed_packed(model, make_subgraph(graph, x)), expected)
    assert_close(embed_packed(model, make_subgraph(graph, x, seeds=seeds)), expected[seeds])


def test_train_equals_eval_without_dropout_and_steps_need_no_reset(graph):
    model = sg.SiGNN(3, graph.num_snapshots, (6, 5)).double()
    batch = make_subgraph(graph, make_features(graph), seeds=torch.arange(20), fanout=2)
    for _ in range(2):
        trained = embed_packed(model.train(), batch)
        trained.sum().backward()
    assert torch.equal(trained, embed_packed(model.eval(), batch))


def test_later_edges_do_not_change_earlier_outputs():
    edges, labels = planted()
    changed = edges.assign(dst=edges["dst"].where(edges["time"] <= 3, edges["dst"] // 2))
    graphs = [sg.read_edges(table, labels=labels) for table in (edges, changed)]
    model, x, outputs = sg.SiGNN(3, 6, (6, 5)).double(), make_features(graphs[0]), []
    for graph in graphs:
        batch = make_subgraph(graph, x)
        out, _ = run_layers(model.layers, batch.build_blocks(range(6)))
        outputs.append(unpack_rows(batch.full_rows, out))
    assert torch.equal(outputs[0][:4], outputs[1][:4])
    assert not torch.equal(outputs[0][4:], outputs[1][4:])


@pytest.mark.parametrize(
    "layer",
    [
        *({"aggregator": name} for name in AGGREGATORS),
        *({"activation": name} for name in ("none", "relu", "spikes")),
        *({"neuron": name} for name in NEURONS),
    ],
    ids=str,
)
@settings(max_examples=12)
@given(graph=odd_graphs())
def test_every_variant_is_the_same_on_both_paths(layer, graph):
    torch.manual_seed(0)
    model = sg.SiGNN(3, graph.num_snapshots, (6, 5), 2, relations=graph.relations, **layer).double()
    x = make_features(graph)
    expected, seeds = model(get_snapshots(graph), x), torch.arange(0, graph.num_nodes, 2)
    with torch.no_grad(), mock.patch.object(budget, "_CPU_CHUNK_SIZE", 4):
        batch = make_subgraph(graph, x, seeds=seeds, aggregator=layer.get("aggregator", "mean"))
        assert_close(embed_packed(model, batch), expected[seeds], rtol=1e-4, atol=1e-5)


def test_spikenets_neuron_is_the_one_of_its_paper():
    x, threshold, expected = torch.randn(30, 50, 4), torch.ones(50, 4), []
    for current in x:
        expected.append((current >= threshold).float())
        threshold = 0.7 * threshold + 0.2 * expected[-1]
    assert torch.equal(make_neuron("adaptive_lif", 4)(1.5 * x), torch.stack(expected))
