"""DynGEM (Goyal et al., 2018): an autoencoder of each node's neighbors, which grows with the graph.

Each hidden layer is 0.3 times as wide as the one before it, counting from the nodes that exist, up
to `hidden`. The paper refits a wider copy at each snapshot. Here one network has the final size,
each snapshot uses the number of units that its size requires, and all snapshots train it together,
with the task's loss added. It grows in width only. Nodes that join after training are encoded, but
are no input to others. It reads no node features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.graph.temporal import get_first_edge_times
from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.sampling import sample_messages
from signn_sj.engine.store import FeatureStore
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, widths
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Memory, base_floats
from signn_sj.ops.messages import COLUMNS_PER_RELATION, PAST

_WIDTH_RATIO = 0.3
_EDGE_WEIGHT = 5.0  # The error weight of a neighbor, relative to that of a non-neighbor.
_DISTANCE_WEIGHT = 0.01  # The weight of the distance between the two ends of an edge.
_SAMPLED_EDGES = 128


def rank_by_arrival(features: FeatureStore) -> Tensor:
    """Return [N]: each node's rank by its first edge's time, which later edges do not change."""
    order = np.lexsort((features.graph.keys, get_first_edge_times(features.graph)))
    return torch.as_tensor(order.argsort(), device=features.device)


@register_encoder("dyngem")
@dataclass(frozen=True)
class DynGEMConfig(EncoderConfig):
    reads_features = False
    hidden: tuple[int, ...] = widths(256, 128, 64)

    def build(self, shape: Shape) -> "DynGEM":
        return DynGEM(self, shape)

    def memory(self, size: GraphSize) -> Memory:
        weights = 20 * size.nodes * max(self.hidden)  # Two for each node and unit, and copies.
        return Memory(weights + base_floats(size, self.hidden), table=0)


class DynGEM(Encoder):
    def __init__(self, config: DynGEMConfig, shape: Shape) -> None:
        super().__init__()
        self.columns = shape.nodes
        self.hidden = config.hidden
        self.out_feats = config.hidden[-1]
        sizes = self.get_layer_sizes(shape.nodes)
        self.first = nn.Parameter(torch.randn(self.columns, sizes[0]) / 10)
        encoding = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        decoding = nn.ModuleList(nn.Linear(b, a) for a, b in pairwise([self.columns, *sizes]))
        self.encoding = cast(Sequence[nn.Linear], encoding)
        self.decoding = cast(Sequence[nn.Linear], decoding)

    def get_layer_sizes(self, node_count: int) -> list[int]:
        """Return each layer's number of active units, for a snapshot with `node_count` nodes."""
        sizes = [min(node_count, self.columns)]
        for max_size in self.hidden[:-1]:
            sizes.append(max(min(math.ceil(_WIDTH_RATIO * sizes[-1]), max_size), self.out_feats))
        return [*sizes[1:], self.out_feats]

    def _get_neighbors(
        self, features: FeatureStore, nodes: Tensor, t: int
    ) -> tuple[Tensor, Tensor]:
        """Return sorted indices in `nodes`, and the neighbor of each at snapshot t."""
        sources, messages = sample_messages(features.snapshot_inputs.adjacency, nodes.cpu(), None)
        messages = messages.to(features.device)
        spans = messages.spans
        owner, _ = messages.expand()
        mask = (spans.column % COLUMNS_PER_RELATION == PAST) & (spans.start <= t) & (t < spans.stop)
        return owner[mask], sources.to(features.device)[spans.other[mask]]

    def _encode(
        self, features: FeatureStore, nodes: Tensor, t: int
    ) -> tuple[Tensor, Tensor, Tensor, list[int]]:
        """Return the embeddings, the encoded adjacency's rows and columns, and the layer sizes."""
        row, neighbor = self._get_neighbors(features, nodes, t)
        column = features.get_derived(rank_by_arrival)[neighbor]
        sizes = self.get_layer_sizes(int((features.snapshot_inputs.rows.born <= t).sum()))
        row = row[column < self.columns]
        column = column[column < self.columns]
        ptr = torch.searchsorted(row, torch.arange(len(nodes), device=row.device))
        degree = row.bincount(minlength=len(nodes)).clamp_min(1)[:, None]
        sums = nn.functional.embedding_bag(column, self.first, ptr, mode="sum")
        h = sums[:, : sizes[0]] * degree.rsqrt()
        for layer, width in zip(self.encoding, sizes[1:], strict=True):
            h = _apply_narrowed(layer, h.relu(), width)
        return h * (features.snapshot_inputs.rows.born[nodes, None] <= t), row, column, sizes

    def embed(self, query: Query) -> Tensor:
        steps = [self._encode(query.features, query.nodes, t)[0] for t in query.snapshots]
        return torch.stack(steps, 1)

    def penalty(self, query: Query) -> Tensor | float:
        """Return the reconstruction loss and the endpoint distance of a sample of edges."""
        features = query.features
        t = query.snapshots[int(torch.randint(len(query.snapshots), ()))]
        existing = (features.snapshot_inputs.rows.born <= t).nonzero()[:, 0]
        nodes = existing[torch.randperm(len(existing))[:_SAMPLED_EDGES].to(existing.device)]
        row, neighbor = self._get_neighbors(features, nodes, t)
        if not len(row):
            return 0.0
        edge = torch.randperm(len(row))[:_SAMPLED_EDGES].to(row.device)
        endpoints = torch.cat([nodes[row[edge]], neighbor[edge]])
        z, row, column, sizes = self._encode(features, endpoints, t)
        h = z
        for layer, width in zip(self.decoding[::-1], [*sizes[-2::-1], self.columns], strict=True):
            h = _apply_narrowed(layer, h if h is z else h.relu(), width)
        target = torch.zeros_like(h).index_put_((row, column), h.new_ones(()))
        errors = ((h - target) * (1 + (_EDGE_WEIGHT - 1) * target)).square().sum()
        ends = z.chunk(2)
        distance = (ends[0] - ends[1]).square().sum(1).mean()
        return errors / (_EDGE_WEIGHT**2 * max(len(row), 1)) + _DISTANCE_WEIGHT * distance


def _apply_narrowed(layer: nn.Linear, x: Tensor, width: int) -> Tensor:
    return nn.functional.linear(x, layer.weight[:width, : x.shape[1]], layer.bias[:width])


register_model(
    "dyngem",
    encoder="dyngem",
    nodes={"structure": "none"},
    pairs=FOR_PAIRS | {"structure": "none", "hidden": (256, 128, 32)},
)
