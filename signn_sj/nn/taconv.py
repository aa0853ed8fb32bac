"""The SiGNN layer: `neighbour_mean` (Eq. 9), then `temporal_activation` (Eq. 10-13)."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from signn_sj.data.graph import Relation
from signn_sj.errors import validate_choice
from signn_sj.nn import neighbour_mean
from signn_sj.nn.aggregators import AGGREGATORS
from signn_sj.nn.dgl_snapshot import ByType, DGLSnapshot, EdgeWeights, Features
from signn_sj.nn.neurons import Neuron, NeuronChoice, SurrogateChoice, make_neuron
from signn_sj.nn.temporal_activation import ACTIVATIONS, SPIKING_ACTIVATIONS, Fire
from signn_sj.ops.linear import TiledLinear

if TYPE_CHECKING:
    import dgl


class TAConv(nn.Module):
    """SiGNN's graph layer, in which spikes gate the features. It is called like DGL's `SAGEConv`.

    It computes `neuron(W_s n + B_s h + b_s) * sigmoid(W_h n + B_h h + b_h)`. Here `h` is a node's
    own input, and `n` is the mean over the node and its neighbours, to which self-loops add nothing.
    The neuron keeps its state from call to call, so reset it between sequences, for example with
    SpikingJelly's `functional.reset_net`.

    Args:
        in_feats: The number of input features, or a pair of them for source and destination nodes.
            If those two differ, the mean leaves out the node itself.
        out_feats: The number of output features.
        p: How `n` mixes two means: `p` times that over all neighbours so far, plus `1 - p` times
            that over the neighbours by the snapshot's new edges.
        dropout: The dropout rate on the output, in training mode.
        relations: The `relations` of a `TemporalGraph` that has types or is directed. Each relation
            gets its own `n` and its own weights `W`.
        neuron: A SpikingJelly neuron, which is used without a copy, or a function from `out_feats`
            to one, or a name: `"blif"`, `"one_sided_blif"`, `"lif"`, `"plif"`, `"if"` or
            `"adaptive_lif"`.
        aggregator: How `n` is computed: `"mean"`, `"sum"`, `"gcn"`, `"pool"`, `"gat"` or `"lstm"`.
        activation: `"blif"` is the formula above, with any neuron. `"spikes"` is the neuron alone,
            `"none"` is the sigmoid alone, and `"relu"` makes an ordinary graph layer.
        surrogate: The surrogate gradient of a neuron that is given by name. It is a SpikingJelly
            surrogate function, or `"atan"`, `"sigmoid"`, `"erf"`, `"soft_sign"`, `"super_spike"`,
            `"piecewise_quadratic"`, `"piecewise_exp"`, `"piecewise_leaky_relu"` or `"rect"`.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        p: float = 0.5,
        dropout: float = 0.0,
        relations: Sequence[Relation] | None = None,
        neuron: NeuronChoice = "blif",
        aggregator: str = "mean",
        activation: str = "blif",
        surrogate: SurrogateChoice = "atan",
    ) -> None:
        super().__init__()
        src_feats, dst_feats = (in_feats, in_feats) if isinstance(in_feats, int) else in_feats
        if not (0 <= p <= 1 and 0 <= dropout < 1):
            raise ValueError(f"Expected 0 <= p <= 1 and 0 <= dropout < 1, got {p} and {dropout}.")
        validate_choice("activation", activation, ACTIVATIONS)
        validate_choice("aggregator", aggregator, ("mean", *AGGREGATORS))
        if aggregator != "mean" and src_feats != dst_feats:
            raise ValueError(f"{aggregator!r} needs sources and destinations of one width.")
        self.out_feats = out_feats
        self.p = p
        self.dropout = dropout
        self.relations = relations
        self.activation = activation
        # Its columns are B, then each relation's W. Its rows are the spike pathway, then the gate.
        pathways = 2 if activation == "blif" else 1
        columns = dst_feats + src_feats * len(relations or [None])
        self.linear = TiledLinear(columns, pathways * out_feats)
        self.aggregator = None if aggregator == "mean" else AGGREGATORS[aggregator](src_feats)
        self.neuron: Neuron | None = None
        if activation in SPIKING_ACTIVATIONS:
            if not isinstance(neuron, nn.Module):
                neuron = make_neuron(neuron, out_feats, surrogate)
            self.neuron = neuron
            self._initial_neuron_weights = copy.deepcopy(neuron.state_dict())

    def reset_parameters(self) -> None:
        """Draw new weights, restore the neuron's initial parameters, and put it at rest."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
        if self.neuron is not None:
            self.neuron.load_state_dict(self._initial_neuron_weights, strict=False)
            self.neuron.reset()

    def forward(
        self,
        graph: "dgl.DGLGraph",
        feat: Features,
        edge_weight: EdgeWeights = None,
        exists: Tensor | None = None,
    ) -> ByType:
        """Advance the layer by one step on a graph, or by several steps on the same graph.

        Args:
            graph: A DGL graph, block or bipartite relation, such as `TemporalGraph.snapshot(t)`. If
                it has a single edge type, those edges count as both past and new.
            feat: The node features `[N, in_feats]`, or `[T, N, in_feats]` for `T` steps. It may also
                be a dict of them by node type, or a pair for source and destination nodes.
            edge_weight: The edge weights `[E]`, or a dict of them by edge type. The default is
                `edata["weight"]`, or else 1.
            exists: A boolean mask `[N]`. The nodes outside it keep their state, and give zeros.

        Returns:
            The destination nodes' output, `[N, out_feats]` or `[T, N, out_feats]`. It is a dict by
            node type if `feat` is a dict.
        """
        snapshot = DGLSnapshot(graph, feat, self.relations, edge_weight, exists)
        if self.aggregator is None:
            neighbours = snapshot.map_relations(partial(neighbour_mean.aggregate, p=self.p))
        else:
            neighbours = self.aggregator.mix(snapshot.dst_features, *snapshot.list_edges(), self.p)
        x = snapshot.select_existing(torch.cat([snapshot.dst_features, *neighbours], dim=-1))
        out = self.update(x, partial(snapshot.run_neuron, self.neuron))
        return snapshot.format_output(nn.functional.dropout(out, self.dropout, self.training))

    def update(self, x: Tensor, fire: Fire) -> Tensor:
        """Apply the linear layer and the activation to aggregated inputs. A subclass may override it.

        Args:
            x: `[..., columns]`. Each node's `h` and then each relation's `n`, side by side.
            fire: A function that runs the layer's neuron, from currents `[..., out_feats]` to spikes.

        Returns:
            The output before dropout, `[..., out_feats]`.
        """
        return ACTIVATIONS[self.activation](self.linear(x), fire)
