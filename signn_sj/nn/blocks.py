"""Spatio-temporal blocks, after Yu et al. (IJCAI 2018). Tensors are [batch, steps, nodes, features]."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from signn_sj.errors import validate_choice
from signn_sj.nn.aggregators import GAT, GCN, RelationEdges, Sum, sum_weighted_neighbors
from signn_sj.nn.neurons import NeuronChoice, SurrogateChoice
from signn_sj.nn.temporal import RECURRENT_LAYERS, TEMPORAL_LAYERS, TemporalConv, TemporalSpiking
from signn_sj.ops.sparse import EdgeList
from signn_sj.utils.devices import upload

if TYPE_CHECKING:
    import dgl

GRAPH_LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "mean": Sum,
    "gcn": GCN,
    "gat": partial(GAT, weighted=True),
}


class GraphLayer(nn.Module):
    """`relu(W [own, neighbours])` at every step. "mean" is GraphSAGE.

    Weights count relative to their step's mean, which is what a node itself weighs. Zero is no edge.
    """

    def __init__(self, feats: int, aggregator: str = "mean") -> None:
        super().__init__()
        validate_choice("aggregator", aggregator, GRAPH_LAYERS)
        self.aggregator = GRAPH_LAYERS[aggregator](feats)
        self.linear = nn.Linear(2 * feats, feats)

    def forward(self, graph: "dgl.DGLGraph | EdgeList", x: Tensor, weight: Tensor) -> Tensor:
        """`weight` is [batch or 1, steps or 1, edges]."""
        src, dst = (upload(end, x.device).long() for end in graph.edges())
        is_neighbor = src != dst  # A node is in its own summary already.
        weight = weight.permute(2, 0, 1) * is_neighbor[:, None, None]
        weight = weight * (weight > 0).sum(0) / weight.sum(0).clamp_min(1e-30)
        by_node = x.permute(2, 0, 1, 3).contiguous()  # Each edge then moves one long row.
        degree = weight.new_zeros(len(by_node), *weight.shape[1:]).index_add(0, dst, weight)
        edges = RelationEdges(src, dst, weight, degree, degree)
        if isinstance(self.aggregator, Sum):
            summary = _aggregate_mean(by_node, edges)
        else:
            summary = self.aggregator(by_node, by_node, edges)
        # `self.linear` on both side by side, without the copy that would put them there.
        self_weight, summary_weight = self.linear.weight.chunk(2, 1)
        out = nn.functional.linear(by_node.flatten(0, 2), self_weight, self.linear.bias)
        out.addmm_(summary.flatten(0, 2).to(out.dtype), summary_weight.T.to(out.dtype))
        return out.relu_().view(by_node.shape).permute(1, 2, 0, 3)


def _aggregate_mean(x: Tensor, edges: RelationEdges) -> Tensor:
    """Average each node with its neighbors. With self-loops added, that is a single product."""
    nodes = torch.arange(len(x), device=x.device)
    src = torch.cat([edges.src, nodes])
    dst = torch.cat([edges.dst, nodes])
    weight = torch.cat([edges.weight, torch.ones_like(edges.dst_degree)])
    return sum_weighted_neighbors(x, src, dst, weight / (edges.dst_degree + 1)[dst], len(x))


class SpatioTemporalBlock(nn.Module):
    """A temporal layer, a graph layer and a second temporal layer, for series on a graph's nodes.

    The temporal layers treat each node on its own. The graph layer mixes each node with its
    neighbours at every step, and has a residual connection.

    Args:
        in_feats: The number of input features.
        out_feats: The number of output features.
        steps: The number of input steps. `temporal="conv"` needs it, and accepts no other length.
            The other layers accept any length.
        out_steps: The number of output steps. The default is the number of input steps.
        temporal: The kind of both temporal layers: `"conv"`, `"lstm"`, `"gru"`, `"convlstm"`, or
            `"blif"` for spiking neurons.
        aggregator: The kind of graph layer: `"mean"`, `"gcn"` or `"gat"`.
        edge_feats: The number of edge features, from which the block learns each edge's weight. Use
            0 to give the weights directly.
        neuron: The neuron for `temporal="blif"`, given as in `TAConv`. A neuron object is copied.
        surrogate: The surrogate gradient of a neuron that is given by name, as in `TAConv`.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        steps: int | None = None,
        out_steps: int | None = None,
        temporal: str = "conv",
        aggregator: str = "mean",
        edge_feats: int = 0,
        neuron: NeuronChoice = "blif",
        surrogate: SurrogateChoice = "atan",
    ) -> None:
        super().__init__()
        validate_choice("temporal", temporal, TEMPORAL_LAYERS)

        def make_temporal_layer(width: int, length: int | None) -> nn.Module:
            if temporal in RECURRENT_LAYERS:
                return RECURRENT_LAYERS[temporal](width, out_feats, length)
            if temporal == "blif":
                return TemporalSpiking(width, out_feats, length, neuron, surrogate)
            if steps is None:
                raise ValueError("A convolution over the steps needs their number: pass steps.")
            return TemporalConv(width, out_feats, steps, length or steps)

        self.steps = steps if temporal == "conv" else None
        self.before = make_temporal_layer(in_feats, None)
        self.graph = GraphLayer(out_feats, aggregator)
        self.after = make_temporal_layer(out_feats, out_steps)
        self.weigh = nn.Sequential(nn.Linear(edge_feats, 1), nn.Softplus()) if edge_feats else None

    def forward(
        self, graph: "dgl.DGLGraph | EdgeList", x: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Run the block on a batch of sequences. No state is kept between calls.

        Args:
            graph: A DGL graph with one node type and one edge type, which the whole batch shares.
            x: `[batch, steps, nodes, in_feats]`. The input sequences.
            edge_weight: `[edges]`, or `[batch, any steps, edges]` for weights that change, which are
                resampled to the steps of `x`. With `edge_feats` it has a last axis of that size.
                The default is `edata["weight"]`, or else 1. A weight of 0 means no edge.

        Returns:
            The output sequences, `[batch, out_steps, nodes, out_feats]`.
        """
        nodes = graph.num_nodes()
        if x.dim() != 4 or x.shape[2] != nodes or self.steps not in (None, x.shape[1]):
            expected = f"[batch, {self.steps or 'steps'}, {nodes}, features]"
            raise ValueError(f"Expected {expected}, got {list(x.shape)}.")
        steps = x.shape[1]
        if edge_weight is None:
            edge_weight = getattr(graph, "edata", {}).get("weight", torch.ones(graph.num_edges()))
        weight = edge_weight.to(x)
        if self.weigh is not None:
            weight = self.weigh(weight)[..., 0]
        if weight.dim() == 1:
            weight = weight[None, None]
        elif weight.shape[1] != steps:
            weight = nn.functional.adaptive_avg_pool1d(weight.mT, steps).mT
        h = self.before(x)
        return self.after(h + self.graph(graph, h, weight))


class ConvOutputBlock(nn.Module):
    """A forecast of all steps at once, by a convolution that spans a node's steps and features.

    Args:
        in_feats: The number of input features.
        out_feats: The number of values to forecast for each node and step.
        steps: The number of input steps.
        horizon: The number of steps to forecast.
    """

    def __init__(self, in_feats: int, out_feats: int, steps: int, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.last = nn.Linear(steps * in_feats, horizon * out_feats)

    def forward(self, x: Tensor) -> Tensor:
        """Forecast `horizon` steps for each node.

        Args:
            x: `[batch, steps, nodes, in_feats]`. The input sequence.

        Returns:
            The forecast, `[batch, horizon, nodes, out_feats]`.
        """
        by_node = self.last(x.permute(2, 0, 1, 3).flatten(2))
        return by_node.unflatten(2, (self.horizon, -1)).permute(1, 2, 0, 3)


class RecurrentOutputBlock(nn.Module):
    """A forecast by a GRU, which reads a node's steps and then continues from its own state.

    Args:
        in_feats: The number of input features.
        out_feats: The number of values to forecast for each node and step.
        steps: Ignored, since any number of steps is accepted. It is there so that the two output
            blocks are interchangeable.
        horizon: The number of steps to forecast.
    """

    def __init__(self, in_feats: int, out_feats: int, steps: int, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.cell = nn.GRUCell(in_feats, in_feats)
        self.last = nn.Linear(in_feats, out_feats)

    def forward(self, x: Tensor) -> Tensor:
        """Forecast `horizon` steps for each node.

        Args:
            x: `[batch, steps, nodes, in_feats]`. The input sequence.

        Returns:
            The forecast, `[batch, horizon, nodes, out_feats]`.
        """
        steps = x.transpose(0, 1).flatten(1, 2)
        states = [torch.zeros_like(steps[0])]
        for t in range(len(steps) + self.horizon - 1):
            states.append(self.cell(steps[t] if t < len(steps) else states[-1], states[-1]))
        forecast = self.last(torch.stack(states[-self.horizon :]))
        return forecast.unflatten(1, (len(x), -1)).transpose(0, 1)


OUTPUT_BLOCKS = {"conv": ConvOutputBlock, "recurrent": RecurrentOutputBlock}
