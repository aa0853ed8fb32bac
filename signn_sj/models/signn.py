"""SiGNN (Chen et al., Pattern Recognition 2025; arXiv 2404.07941).

It departs from the paper in that a node has no state and no output before its first edge, and that
neighbour means are exact rather than sampled at inference. `spiking.py` has its `forward`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from signn_sj.config import setting
from signn_sj.data.graph import Relation
from signn_sj.errors import InputError
from signn_sj.models.encoder import Shape
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.spiking import SpikingConfig, SpikingEncoder, unread_without_spikes
from signn_sj.nn import TAConv
from signn_sj.nn.granularity import Granularity
from signn_sj.nn.neurons import NeuronChoice, SurrogateChoice, make_neuron
from signn_sj.nn.temporal_activation import ACTIVATIONS


class SiGNN(SpikingEncoder):
    """The SiGNN encoder as a plain module, which runs on DGL snapshots and your own features.

    It has one stack of `TAConv` layers for each time granularity, and the k-th stack sees every
    k-th snapshot. Each stack's outputs are pooled over time, and the results are merged into one
    embedding for each node. Call it as `encoder(snapshots, feats)`, with T snapshots of the same N
    nodes and features `[T, N, in_feats]`. It returns `[N, out_feats]`, and resets its neurons
    before each call.

    Args:
        in_feats: The number of input features.
        num_snapshots: The usual number of snapshots. It fixes which snapshots each stack sees, and
            how many steps are pooled. The encoder still runs on fewer or more.
        hidden: The width of each layer of a stack.
        granularities: The number of stacks.
        merge: How the stacks' embeddings are joined: `"average"`, `"max"`, `"concat"` or
            `"attention"`.
        fanout: How many neighbours the fast engine samples in training. A direct call uses them
            all.
        p: The weight of the mean over all neighbours so far. The mean over the neighbours by a
            snapshot's new edges gets `1 - p`.
        dropout: The dropout rate on each layer's output, in training mode.
        relations: The `relations` of a `TemporalGraph` that has types or is directed. Each relation
            gets its own weights.
        neuron: A neuron's name as in `TAConv`, a function from a number of channels to a neuron, or
            a SpikingJelly neuron, which is copied for each layer.
        aggregator: How a layer combines its neighbours: `"mean"`, `"sum"`, `"gcn"`, `"pool"`,
            `"gat"` or `"lstm"`.
        activation: `"blif"` multiplies the spikes by a sigmoid gate, as in the paper. `"spikes"` is
            the neuron alone, `"none"` is the sigmoid alone, and `"relu"` makes ordinary graph
            layers.
        surrogate: The surrogate gradient of a neuron that is given by name: a name as in `TAConv`,
            or a SpikingJelly surrogate function.

    Attributes:
        out_feats: The number of dimensions of an embedding.
    """

    def __init__(
        self,
        in_feats: int,
        num_snapshots: int,
        hidden: Sequence[int] = (128, 64),
        granularities: int = 3,
        merge: str = "average",
        *,
        fanout: int = 2,
        p: float = 0.5,
        dropout: float = 0.0,
        relations: Sequence[Relation] | None = None,
        neuron: NeuronChoice = "blif",
        aggregator: str = "mean",
        activation: str = "blif",
        surrogate: SurrogateChoice = "atan",
    ) -> None:
        new_neuron = partial(make_neuron, neuron, function=surrogate)

        def stack() -> list[TAConv]:
            return [
                TAConv(a, b, p, dropout, relations, new_neuron, aggregator, activation)
                for a, b in pairwise([in_feats, *hidden])
            ]

        strides = range(1, granularities + 1)
        super().__init__([Granularity(stack(), k, num_snapshots) for k in strides], merge, fanout)


@register_encoder("signn")
@dataclass(frozen=True)
class SiGNNConfig(SpikingConfig):
    granularities: int = setting(3, 1, 16)
    activation: str = setting("blif", choices=ACTIVATIONS)

    def __post_init__(self) -> None:
        if self.activation == "lif":
            raise InputError(
                "lif is a neuron, and no activation. Use `neuron=lif` for SpikingJelly's LIF, or "
                "`neuron=one_sided_blif` for a BLIF that fires on positive voltage alone."
            )
        super().__post_init__()

    @property
    def stacks(self) -> int:
        return self.granularities

    def unread(self) -> dict[str, str]:
        return super().unread() | unread_without_spikes(self.activation)

    def build(self, shape: Shape) -> SiGNN:
        encoder = SiGNN(
            shape.in_feats,
            shape.window,
            self.hidden,
            self.granularities,
            self.merge,
            fanout=self.fanout,
            p=shape.p,
            dropout=self.dropout,
            relations=shape.relations,
            neuron=self.neuron,
            aggregator=self.aggregator,
            activation=self.activation,
            surrogate=self.surrogate,
        )
        encoder.spike_penalty = self.spike_penalty
        return encoder


SPIKING_FOR_PAIRS = FOR_PAIRS | {"dropout": 0.3, "epochs": 12, "lr": 0.02, "weight_decay": 0.3}

# The paper's method.
register_model(
    "signn",
    encoder="signn",
    nodes={
        "statistics": False,
        "p": 0.2,
        "dropout": 0.1,
        "fanout": 1,
        "epochs": 15,
        "batch_size": 512,
        "optimizer": "muon",
        "lr": 0.025,
        "weight_decay": 0.4,
    },
    large_graphs={"structure_decay": 0.0, "epochs": 10},
    pairs=SPIKING_FOR_PAIRS | {"statistics": False},
)

# The default for nodes. It also reads degrees and known labels, or each pair's history.
register_model(
    "signn_plus",
    encoder="signn",
    nodes={
        "structure_dims": 32,
        "structure_decay": 0.0,
        "label_inputs": True,
        "propagation": True,
        "class_balance": 0.1,
        "hidden": (64, 32),
        "dropout": 0.5,
        "epochs": 10,
        "batch_size": 512,
        "lr": 0.02,
    },
    pairs=SPIKING_FOR_PAIRS | {"pair_history": True},
)
