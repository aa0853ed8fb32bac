"""A new encoder, with its settings and its recipe. It then works on every task that has a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import signn_sj as sg
from signn_sj.models import Encoder, EncoderConfig, Shape, register_encoder, register_model

import dgl  # isort: skip  # On DGL 2, it must come after signn_sj.


class SageGRU(Encoder):
    """GraphSAGE on each of the latest snapshots, and a GRU over them."""

    def __init__(self, in_feats: int, width: int, latest: int) -> None:
        super().__init__()
        self.out_feats = width
        self.latest = latest
        self.conv = dgl.nn.SAGEConv(in_feats, width, "mean", activation=torch.relu)
        self.gru = nn.GRU(width, width)

    def forward(self, snapshots: Sequence[dgl.DGLGraph], feats: Tensor) -> Tensor:
        """From T snapshots and their features [T, N, in_feats] to the embeddings [N, width]."""
        steps = [
            self.conv(snapshot["past"], x)
            for snapshot, x in zip(snapshots[-self.latest :], feats[-self.latest :], strict=True)
        ]
        outputs, _ = self.gru(torch.stack(steps))
        return outputs[-1]


@register_encoder("sage_gru")
@dataclass(frozen=True)
class SageGRUConfig(EncoderConfig):
    width: int = 32
    latest: int = 3

    def build(self, shape: Shape) -> SageGRU:
        return SageGRU(shape.in_feats, self.width, self.latest)


register_model("sage_gru", encoder="sage_gru", nodes={"epochs": 5}, pairs={"epochs": 5})

model = sg.train(sg.load_dataset("pubmed"), "sage_gru", latest=2)
scores = model.report
print(f"Micro-F1 {scores['micro_f1']:.1f}; label propagation {scores['baseline']['micro_f1']:.1f}")
