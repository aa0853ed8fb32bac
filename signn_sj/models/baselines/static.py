"""GraphSAGE (Hamilton et al., 2017) and GAT (Velickovic et al., 2018), on the graph so far.

They are one model with two aggregators, and keep nothing from snapshot to snapshot. GraphSAGE does
not normalise its outputs, and its mean includes the node itself. GAT has one head, and a separate
weight for the node's own input.
"""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

from signn_sj.config import setting
from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.layers import run_layers
from signn_sj.engine.snapshot.packing import unpack_rows
from signn_sj.engine.snapshot.sampling import sample_subgraph
from signn_sj.engine.store import FeatureStore
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, neighbours, widths
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Memory, layer_memory
from signn_sj.nn import TAConv
from signn_sj.nn.aggregators import AGGREGATORS
from signn_sj.nn.granularity import create_layer_list


@register_encoder("static")
@dataclass(frozen=True)
class StaticConfig(EncoderConfig):
    reads_p = True
    hidden: tuple[int, ...] = widths(128, 64)
    aggregator: str = setting("mean", choices=("mean", *AGGREGATORS))
    dropout: float = dropout_rate(0.3)
    fanout: int = neighbours(10)

    def build(self, shape: Shape) -> "Static":
        return Static(self, shape)

    def memory(self, size: GraphSize) -> Memory:
        return layer_memory(size, self.hidden, self.aggregator, stacks=1)


class Static(Encoder):
    def __init__(self, config: StaticConfig, shape: Shape) -> None:
        super().__init__()
        self.out_feats = config.hidden[-1]
        self.fanout = config.fanout
        layers = [
            TAConv(
                *sizes,
                p=shape.p,
                dropout=config.dropout,
                relations=shape.relations,
                aggregator=config.aggregator,
                activation="relu",
            )
            for sizes in pairwise([shape.in_feats, *config.hidden])
        ]
        self.layers = create_layer_list(layers)

    def expect_seeds(self, features: FeatureStore, seeds: Tensor) -> None:
        if self.layers[0].aggregator is None:
            features.snapshot_inputs.expect_seeds(seeds, hop_count=len(self.layers) - 1)

    def embed(self, query: Query) -> Tensor:
        subgraph = sample_subgraph(query, self.layers, self.fanout if self.training else None)
        blocks = subgraph.build_blocks(query.snapshots)
        out, _ = run_layers(self.layers, blocks)
        return unpack_rows(blocks[-1].rows, out[:]).transpose(0, 1)


register_model("graphsage", encoder="static", nodes={"p": 1.0}, pairs=FOR_PAIRS | {"p": 1.0})
register_model(
    "gat",
    encoder="static",
    nodes={"aggregator": "gat", "p": 1.0, "fanout": 5},
    pairs=FOR_PAIRS | {"aggregator": "gat", "p": 1.0},
)
