"""A multilayer perceptron on each node's own inputs: what the features give without a graph layer."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.blocks import TableBlock
from signn_sj.engine.snapshot.packing import unpack_rows
from signn_sj.engine.store import FeatureStore
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, widths
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.ops.rows import Rows


@register_encoder("mlp")
@dataclass(frozen=True)
class MLPConfig(EncoderConfig):
    hidden: tuple[int, ...] = widths(128, 64)
    dropout: float = dropout_rate(0.0)

    def build(self, shape: Shape) -> "MLP":
        return MLP(self, shape)


class MLP(Encoder):
    def __init__(self, config: MLPConfig, shape: Shape) -> None:
        super().__init__()
        self.out_feats = config.hidden[-1]
        self.layers = nn.Sequential()
        for sizes in pairwise([shape.in_feats, *config.hidden]):
            self.layers.extend([nn.Linear(*sizes), nn.ReLU(), nn.Dropout(config.dropout)])

    def expect_seeds(self, features: FeatureStore, seeds: Tensor) -> None:
        features.snapshot_inputs.expect_seeds(seeds, hop_count=0)

    def embed(self, query: Query) -> Tensor:
        inputs = query.features.snapshot_inputs.find_inputs(query.seeds)
        nodes = query.seeds.numpy()
        born = query.features.graph.born[nodes]
        rows = Rows.from_births(born, query.snapshots).to(query.features.device)
        x = TableBlock(rows, nodes, inputs.rows, inputs.get_tables(query.view)).gather(None)[:, 0]
        return unpack_rows(rows, self.layers(x)).transpose(0, 1)


register_model(
    "mlp",
    encoder="mlp",
    nodes={
        "statistics": False,
        "epochs": 15,
        "batch_size": 512,
        "optimizer": "muon",
        "lr": 0.025,
        "weight_decay": 1.5,
    },
    large_graphs={"structure_decay": 0.0},
    pairs=FOR_PAIRS | {"statistics": False},
)
