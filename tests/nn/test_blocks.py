import pytest
import torch
from torch.testing import assert_close

import signn_sj  # noqa: F401  It prepares DGL's import.
from signn_sj.nn import SpatioTemporalBlock
from signn_sj.nn.aggregators import LSTM, RelationEdges, Sum
from signn_sj.nn.blocks import GRAPH_LAYERS, OUTPUT_BLOCKS, GraphLayer
from signn_sj.nn.temporal import TEMPORAL_LAYERS, TemporalConv, TemporalLSTM

pytestmark = pytest.mark.dgl


def make_ring(edges=5):
    import dgl

    return dgl.graph((torch.arange(edges), (torch.arange(edges) + 1) % 5), num_nodes=5)


@pytest.mark.parametrize("width", [1, 4, 5])
def test_the_temporal_convolution_equals_torchs(width):
    layer, x = TemporalConv(3, width, 6, 2), torch.randn(2, 6, 5, 3)
    assert_close(layer(x), torch.nn.functional.silu(layer.conv(layer.lift(x))))


@pytest.mark.parametrize("temporal", TEMPORAL_LAYERS)
@pytest.mark.parametrize("output", OUTPUT_BLOCKS)
def test_blocks_stack_with_edge_features_and_keep_samples_apart(temporal, output):
    blocks = [SpatioTemporalBlock(2, 6, 7, 3, temporal, edge_feats=2), SpatioTemporalBlock(6, 6, 3, 5, temporal, "gat", 2)]  # fmt: skip
    last, x = OUTPUT_BLOCKS[output](6, 1, 5, 4), 3 * torch.randn(3, 7, 5, 2)
    features = torch.randn(3, 7, 5, 2, requires_grad=True)

    def run(x, features):
        for block in blocks:
            x = block(make_ring(), x, features)
        return last(x)

    out = run(x, features)
    assert out.shape == (3, 4, 5, 1)
    assert_close(run(x[1:2], features[1:2]), out[1:2])
    assert torch.autograd.grad(out.sum(), features)[0].abs().sum() > 0


@pytest.mark.parametrize("aggregator", GRAPH_LAYERS)
def test_a_weight_of_zero_is_no_edge_and_the_unit_does_not_matter(aggregator):
    layer, x, weight = GraphLayer(8, aggregator), torch.randn(2, 3, 5, 8), torch.rand(2, 3, 5) + 0.1
    weight[:, :, 4] = 0
    out = layer(make_ring(), x, weight)
    assert_close(layer(make_ring(4), x, 1000 * weight[..., :4]), out)
    weight[:, 1, 0] *= 5
    changed = (layer(make_ring(), x, weight) != out).flatten(2).any(2)
    assert changed.tolist() == [[False, True, False]] * 2


def test_edge_weights_are_resampled_to_a_blocks_length():
    block, x, weight = SpatioTemporalBlock(2, 4, 3), torch.randn(2, 3, 5, 2), torch.rand(2, 6, 5)
    assert_close(
        block(make_ring(), x, weight), block(make_ring(), x, weight.unflatten(1, (3, 2)).mean(2))
    )


@pytest.mark.parametrize("aggregator", GRAPH_LAYERS)
@pytest.mark.parametrize("steps", [1, 3])
def test_a_graph_layer_keeps_no_vector_for_each_edge(aggregator, steps):
    import dgl

    graph = dgl.graph(tuple(torch.ones(20, 20).nonzero().T))
    x = torch.randn(2, 3, 20, 32, requires_grad=True)
    weight = torch.rand(steps // 3 + 1, steps, 400)
    with torch.profiler.profile(profile_memory=True) as profile:
        GraphLayer(32, aggregator)(graph, x, weight).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert x.nbytes <= largest < 400 * x[:, :, 0].nbytes / 4


def test_recurrent_layers_run_in_training_mode_when_gradients_are_enabled():
    """cuDNN refuses a backward pass otherwise."""
    modes = []
    edges = RelationEdges(torch.tensor([0]), torch.tensor([1]), None, None, None)
    x = torch.randn(2, 4)
    for layer, inputs in ((LSTM(4), (x, x, edges)), (TemporalLSTM(4, 4, None), (x[None, None],))):
        next(layer.children()).register_forward_pre_hook(lambda rnn, _: modes.append(rnn.training))
        layer.eval()(*inputs)
    assert modes == [True, True]


@pytest.mark.parametrize("width", [2, 16])
def test_a_sum_over_more_axes_equals_one_for_each(width):
    x, weight, (src, dst) = (
        torch.randn(5, 2, 3, width),
        torch.rand(7, 2, 3),
        torch.randint(5, (2, 7)),
    )
    actual = Sum(width)(x, x, RelationEdges(src, dst, weight, None, None))
    for b, t in ((0, 0), (1, 2)):
        expected = Sum(width)(
            x[:, b, t], x[:, b, t], RelationEdges(src, dst, weight[:, b, t], None, None)
        )
        assert_close(actual[:, b, t], expected)


@pytest.mark.parametrize("temporal", ["lstm", "gru", "convlstm", "blif"])
def test_a_recurrent_block_takes_any_length(temporal):
    block, x = SpatioTemporalBlock(3, 4, steps=6, temporal=temporal), 3 * torch.randn(2, 9, 5, 3)
    assert_close(block(make_ring(), x)[:, :4], block(make_ring(), x[:, :4]))
    shortening = SpatioTemporalBlock(3, 4, out_steps=2, temporal=temporal)
    assert shortening(make_ring(), x).shape == (2, 2, 5, 4)


def test_a_convolutional_block_rejects_another_length():
    with pytest.raises(ValueError, match=r"Expected \[batch, 6, 5"):
        SpatioTemporalBlock(3, 4, steps=6)(make_ring(), torch.randn(2, 9, 5, 3))
