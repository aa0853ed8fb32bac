"""Stacked spatio-temporal blocks, which correct a linear model of each node's own past."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from signn_sj.config import setting
from signn_sj.models.encoder import dropout_rate, widths
from signn_sj.models.registry import NO_ENCODER, register_model
from signn_sj.models.spiking import NeuronConfig
from signn_sj.nn.blocks import GRAPH_LAYERS, OUTPUT_BLOCKS, SpatioTemporalBlock
from signn_sj.nn.temporal import TEMPORAL_LAYERS
from signn_sj.ops.dropout import apply_dropout
from signn_sj.ops.sparse import EdgeList


@dataclass(frozen=True)
class ForecasterConfig(NeuronConfig):
    lags: int = setting(8, 1, 1000)
    horizon: int = setting(1, 1, 1000)
    hidden: tuple[int, ...] = widths(16)
    temporal: str = setting("conv", choices=TEMPORAL_LAYERS)
    aggregator: str = setting("mean", choices=GRAPH_LAYERS)
    block_steps: int = setting(4, 1, 1000)
    output: str = setting("conv", choices=OUTPUT_BLOCKS)
    dropout: float = dropout_rate(0.1)
    loss: str = setting("mse", choices=("mse", "huber"))

    def unread(self) -> dict[str, str]:
        if self.temporal == "blif":
            return super().unread()
        return dict.fromkeys(("neuron", "surrogate"), f"with temporal={self.temporal}")


class Forecaster(nn.Module):
    """For `feats` signals on `nodes` nodes. `mean` and `deviation` standardise each of those series."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ForecasterConfig, nodes: int, feats: int) -> None:
        super().__init__()
        steps = [config.lags, *[config.block_steps] * len(config.hidden)]
        sizes = zip(pairwise([3 * feats, *config.hidden]), pairwise(steps), strict=True)
        self.blocks = nn.ModuleList(
            SpatioTemporalBlock(
                *block_widths,
                *block_steps,
                temporal=config.temporal,
                aggregator=config.aggregator,
                neuron=config.neuron,
                surrogate=config.surrogate,
            )
            for block_widths, block_steps in sizes
        )
        self.dropout = config.dropout
        output_block = OUTPUT_BLOCKS[config.output]
        self.output = output_block(config.hidden[-1], feats, steps[-1], config.horizon)
        for weights in self.output.get_submodule("last").parameters():  # No correction, at first.
            nn.init.zeros_(weights)
        # For each feature and step ahead: of the node's own lags, and of those of the mean node.
        self.linear = nn.Parameter(torch.zeros(feats, 2 * config.lags, config.horizon))
        self.register_buffer("mean", torch.zeros(nodes, feats, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(nodes, feats, dtype=torch.float64))

    def forward(self, graph: EdgeList, x: Tensor, edge_weight: Tensor) -> Tensor:
        """[batch, lags, N, F], standardised and NaN where missing, to [batch, horizon, N, F]."""
        known = ~x.isnan()
        value = x.nan_to_num()
        overall = value.sum(2, keepdim=True) / known.sum(2, keepdim=True).clamp_min(1)
        overall = overall.expand_as(x)
        h = torch.cat([value, overall, (~known).to(x.dtype)], 3)
        for block in self.blocks:
            h = self._drop(block(graph, h, edge_weight))
        lags = torch.cat([value, overall], 1)
        return self.output(h) + torch.einsum("btnf,fth->bhnf", lags, self.linear)

    def _drop(self, h: Tensor) -> Tensor:
        if not self.training:
            return h
        by_node = h.permute(2, 0, 1, 3)
        dropped = apply_dropout(by_node.flatten(2).flatten(0, 1), self.dropout)
        return dropped.view(by_node.shape).permute(1, 2, 0, 3)


_TRAINING = {
    "epochs": 60,
    "patience": 60,
    "batch_size": 64,
    "batches": 4,
    "weight_decay": 0.1,
    "loss": "huber",
}
register_model("blocks", encoder=NO_ENCODER, signals=_TRAINING)
register_model("spiking_blocks", encoder=NO_ENCODER, signals=_TRAINING | {"temporal": "blif"})
