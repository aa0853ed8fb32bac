import copy

import dgl
import pytest
import torch
from spikingjelly.activation_based import neuron
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.nn import TAConv, TemporalPooling
from signn_sj.nn.aggregators import AGGREGATORS
from signn_sj.nn.dgl_snapshot import DGLSnapshot
from signn_sj.nn.neurons import get_neurons
from tests.helpers import neighbour_means

pytestmark = pytest.mark.dgl


def aggregate_with_sageconv(graph, feat, kind):
    """SAGEConv's aggregation alone."""
    sizes = tuple(x.shape[1] for x in feat) if isinstance(feat, tuple) else (feat.shape[1],) * 2
    conv = dgl.nn.SAGEConv(sizes, sizes[0], kind, bias=False)
    conv.fc_neigh.weight.data = torch.eye(sizes[0])
    if kind == "mean":
        torch.nn.init.zeros_(conv.fc_self.weight)
    return conv(graph, feat)


def test_the_layer_is_its_equation_with_sageconvs_aggregation(graph):
    snapshot, h, conv = graph.snapshot(3), 3 * torch.randn(graph.num_nodes, 5), TAConv(5, 4, p=0.3)
    n = 0.3 * aggregate_with_sageconv(snapshot["past"], h, "gcn") + 0.7 * aggregate_with_sageconv(
        snapshot["new"], h, "gcn"
    )
    assert_close(neighbour_means(snapshot, h, 0.3), n)
    current, gate = conv.linear(torch.cat([h, n], 1)).chunk(2, 1)
    expected = ((0.5 * current).abs() >= 1) * gate.sigmoid()
    assert expected.any()
    assert_close(conv(snapshot, h), expected)


def test_a_block_gives_the_rows_of_the_whole_graph(graph):
    snapshot, h, conv = graph.snapshot(4), 3 * torch.randn(graph.num_nodes, 5), TAConv(5, 4)
    seeds = torch.tensor([7, 2, 40])
    expected = conv(snapshot, h)[seeds]
    block = dgl.to_block(dgl.in_subgraph(snapshot, seeds), seeds)
    conv.neuron.reset()
    assert_close(conv(block, h[block.srcdata[dgl.NID]]), expected)


def test_bipartite_relations_inside_heterographconv():
    buys = ("user", "buys", "item")
    graph = dgl.heterograph({buys: ([0, 1, 1], [0, 0, 2]), ("user", "follows", "user"): ([0], [1])})
    feat = {"user": 9 * torch.randn(2, 3), "item": 9 * torch.randn(3, 5)}
    pair = feat["user"], feat["item"]
    assert_close(
        neighbour_means(graph[buys], pair), aggregate_with_sageconv(graph[buys], pair, "mean")
    )
    conv = dgl.nn.HeteroGraphConv({"buys": TAConv((3, 5), 6), "follows": TAConv(3, 6)})
    out = conv(graph, feat)
    assert {name: x.shape for name, x in out.items()} == {"user": (2, 6), "item": (3, 6)}
    sum(x.sum() for x in out.values()).backward()
    assert all(layer.linear.weight.grad.any() for layer in conv.mods.values())


def test_a_sequence_on_one_graph_equals_its_steps():
    graph, x, conv = dgl.rand_graph(10, 30), 3 * torch.randn(4, 10, 5), TAConv(5, 4)
    steps = torch.stack([conv(graph, step) for step in x])
    conv.neuron.reset()
    assert_close(conv(graph, x), steps)


def test_the_weighted_mean_is_invariant_to_the_weights_unit():
    graph, h = dgl.graph(([1, 2], [0, 0])), torch.tensor([[3.0], [6], [12]])
    for unit in (1, 1000):  # The neighbours average 10.5, and count twice beside the node's own 3.
        assert neighbour_means(graph, h, 0.5, torch.tensor([1.0, 3]) * unit)[0, 0] == pytest.approx(
            8
        )


def test_pooling_counts_age_from_the_latest_step():
    pooling = TemporalPooling(1, 3)
    pooling.weight.data = torch.tensor([[100.0], [10], [1]])
    sums = [pooling(torch.arange(1.0, steps + 1).view(-1, 1, 1)).item() for steps in (2, 3, 5)]
    assert sums == [210, 321, 543]


@pytest.mark.parametrize("name", AGGREGATORS)
def test_other_aggregators_equal_dgls_layers(graph, name):
    past, x, aggregator = (
        graph.snapshot(4)["past"],
        torch.randn(graph.num_nodes, 4),
        AGGREGATORS[name](4),
    )
    looped, identity = dgl.add_self_loop(past), torch.eye(4)  # The loop is each node's last edge.
    if name in ("sum", "gcn"):
        dgl_layer = dgl.nn.GraphConv(
            4, 4, "both" if name == "gcn" else "none", weight=False, bias=False
        )
    elif name == "gat":
        dgl_layer = dgl.nn.GATConv(4, 4, 1, bias=False)
        dgl_layer.fc.weight.data = identity
        dgl_layer.attn_l.data, dgl_layer.attn_r.data = aggregator.attend.weight.data.view(
            2, 1, 1, 4
        )
    else:
        dgl_layer = dgl.nn.SAGEConv(4, 4, name, bias=False)
        dgl_layer.fc_neigh.weight.data, dgl_layer.fc_self.weight.data = identity, 0 * identity
        source, target = (
            (aggregator.dense[0], dgl_layer.fc_pool)
            if name == "pool"
            else (aggregator.lstm, dgl_layer.lstm)
        )
        target.load_state_dict(source.state_dict())
    sources, [(edges, _)] = DGLSnapshot(looped, x).list_edges()
    assert_close(aggregator(sources, x, edges), dgl_layer(looped, x).flatten(1))


@pytest.mark.parametrize("aggregator", ["mean", "sum", "gcn"])
def test_self_loops_add_nothing(aggregator):
    graph, x = dgl.rand_graph(10, 30).remove_self_loop(), 3 * torch.randn(10, 5)
    conv = TAConv(5, 4, aggregator=aggregator, activation="none")
    assert_close(conv(dgl.add_self_loop(graph), x), conv(graph, x))


@pytest.mark.parametrize("step_mode", ["s", "m"])
def test_it_takes_one_of_spikingjellys_neurons(step_mode):
    graph, x = dgl.rand_graph(10, 30), 5 * torch.randn(4, 10, 5)
    conv, reference = TAConv(5, 4, neuron=neuron.LIFNode(step_mode=step_mode)), neuron.LIFNode()
    for h in x:
        current, gate = conv.linear(torch.cat([h, neighbour_means(graph, h)], 1)).chunk(2, 1)
        assert_close(conv(graph, h), reference(current) * gate.sigmoid())
    assert_close(conv.neuron.v, reference.v)


@pytest.mark.parametrize("choice", ["blif", "plif"])
def test_reset_parameters_restores_the_initial_layer(choice):
    torch.manual_seed(1)
    conv = TAConv(5, 4, neuron=choice, aggregator="pool")
    new = copy.deepcopy(conv.state_dict())
    conv(dgl.rand_graph(10, 30), torch.randn(10, 5))
    for weights in conv.parameters():
        weights.data += 1
    torch.manual_seed(1)
    conv.reset_parameters()
    assert_close(conv.state_dict(), new)
    assert conv.neuron.v == 0


@pytest.mark.parametrize("choice", ["blif", neuron.ParametricLIFNode()], ids=["blif", "instance"])
def test_an_encoder_can_be_copied_after_a_backward_pass(graph, choice):
    encoder = sg.SiGNN(4, 3, (8, 4), neuron=choice)
    data = [graph.snapshot(t) for t in range(3)], 5 * torch.randn(3, graph.num_nodes, 4)
    (out := encoder(*data)).sum().backward()
    assert_close(copy.deepcopy(encoder)(*data), out)
    assert len(get_neurons(encoder)) == 6
