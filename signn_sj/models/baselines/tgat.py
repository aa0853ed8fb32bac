"""TGAT (Xu et al., ICLR 2020): attention over a node's events, with their ages encoded as cosines.

A neighbor is seen as it was at its event, which is computed once for all queries that share it.
Queries are at the ends of snapshots. The events are a node's `fanout` latest rather than a uniform
sample, those of the very same time count as past, and an event's direction is its one feature.
The authors' code also adds the query to the attention's output and applies LayerNorm; ours has
neither. The query has no encoding of time zero, which is a constant.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.engine.query import Query
from signn_sj.engine.store import FeatureStore
from signn_sj.models.baselines.events import EventTensors
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, neighbours, widths
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Memory, Workload, base_floats
from signn_sj.utils.array_types import Array

_HEAD_COUNT = 2
_TIME_FEATS = 16
_CHUNK_SIZE = 8192  # In queries. Their neighbors' rows stay in cache.


class NodeTimes(NamedTuple):
    """Nodes, each at its own time."""

    node: Tensor
    snapshot: Tensor
    clock: Tensor
    time: Array  # On the host. A node attends to the events strictly before it.


class TemporalAttention(nn.Module):
    def __init__(self, in_feats: int, out_feats: int, dropout: float) -> None:
        super().__init__()
        key_feats = in_feats + 1 + _TIME_FEATS
        # A query times W_k is itself a linear map of the node, so keys and values need no product.
        self.query = nn.Linear(in_feats, _HEAD_COUNT * key_feats)
        self.merge = nn.Sequential(
            nn.Linear(in_feats + _HEAD_COUNT * key_feats, out_feats),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(out_feats, out_feats),
        )

    def forward(self, x: Tensor, keys: list[Tensor], mask: Tensor) -> Tensor:
        """[Q, in], parts of [Q, events, in + 1 + time] and [Q, events] to [Q, out]."""
        sizes = [part.shape[2] for part in keys]
        query = self.query(x).unflatten(1, (_HEAD_COUNT, -1)).split(sizes, 2)
        first, *others = (q @ part.mT for q, part in zip(query, keys, strict=True))
        score = sum(others, first)
        score = (score / sum(sizes) ** 0.5).masked_fill(~mask[:, None], -1e9)
        attention = score.softmax(2) * mask[:, None]
        means = [(attention @ part).flatten(1) for part in keys]
        return self.merge(torch.cat([x, *means], 1))


@register_encoder("tgat")
@dataclass(frozen=True)
class TGATConfig(EncoderConfig):
    hidden: tuple[int, ...] = widths(128, 64)
    dropout: float = dropout_rate(0.3)
    fanout: int = neighbours(10)

    def build(self, shape: Shape) -> "TGAT":
        return TGAT(self, shape)

    def memory(self, size: GraphSize) -> Memory:
        return Memory(base_floats(size, self.hidden), table=0)

    def step_floats(self, size: GraphSize, workload: Workload) -> float:
        events = min(workload.outputs * size.degree(self.fanout), 2 * size.edges)
        queries = workload.outputs + events * (len(self.hidden) - 1)
        return 3 * queries * self.fanout * max(size.in_feats, *self.hidden)


class TGAT(Encoder):
    def __init__(self, config: TGATConfig, shape: Shape) -> None:
        super().__init__()
        self.out_feats = config.hidden[-1]
        self.fanout = config.fanout
        self.log_frequency = nn.Parameter(torch.linspace(4, -5, _TIME_FEATS))  # Per snapshot.
        self.phase = nn.Parameter(torch.zeros(_TIME_FEATS))
        self.layers = nn.ModuleList(
            TemporalAttention(a, b, config.dropout)
            for a, b in pairwise([shape.in_feats, *config.hidden])
        )

    def embed(self, query: Query) -> Tensor:
        features = query.features
        nodes = query.nodes
        snapshots = nodes.new_tensor(list(query.snapshots))
        row, step = (features.snapshot_inputs.rows.born[nodes, None] <= snapshots).nonzero().T
        snapshot = snapshots[step]
        time = features.get_derived(EventTensors).end_times[snapshot.cpu().numpy()]
        queries = NodeTimes(nodes[row], snapshot, snapshot + 1.0, time)
        z = self._embed(features, queries, query.view, len(self.layers))
        return z.new_zeros(len(nodes), len(snapshots), self.out_feats).index_put((row, step), z)

    def _embed(self, features: FeatureStore, queries: NodeTimes, view: int, depth: int) -> Tensor:
        if not depth:
            inputs = features.snapshot_inputs
            return inputs.get_row_features(inputs.rows.base[queries.node] + queries.snapshot, view)
        events = features.get_derived(EventTensors)
        event = events.find_latest(queries.node.cpu().numpy(), queries.time, self.fanout)
        mask = event >= 0
        distinct, inverse = event[mask].unique(return_inverse=True)
        event_time = events.rows.time[distinct.cpu().numpy()]
        with_partners = NodeTimes(
            torch.cat([queries.node, events.partner[distinct]]),
            torch.cat([queries.snapshot, events.snapshot[distinct]]),
            torch.cat([queries.clock, events.clock[distinct]]),
            np.append(queries.time, np.nextafter(event_time, np.inf)),
        )
        h = self._embed(features, with_partners, view, depth - 1)
        partner_row = torch.zeros_like(event).masked_scatter_(mask, inverse + len(event))

        def attend(x: Tensor, event: Tensor, partner_row: Tensor, clock: Tensor) -> Tensor:
            age = (clock[:, None] - events.clock[event]).float()[..., None]
            time = torch.addcmul(self.phase, age, self.log_frequency.exp()).cos()
            keys = [nn.functional.embedding(partner_row, h), events.incoming[event, None], time]
            return self.layers[depth - 1](x, keys, event >= 0)

        columns = (h[: len(event)], event, partner_row, queries.clock)
        chunks = zip(*(column.split(_CHUNK_SIZE) for column in columns), strict=True)
        return torch.cat([attend(*chunk) for chunk in chunks])


register_model("tgat", encoder="tgat", nodes={}, pairs=FOR_PAIRS)
