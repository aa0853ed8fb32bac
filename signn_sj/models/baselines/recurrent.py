"""What JODIE and DyRep share: a vector for each node, which its events update.

Both papers update after every event. Here each snapshot has eight ticks, and a node's events within
a tick update it once, from their mean. That keeps a pass short, and gives events of the same time,
such as a year's, no arbitrary order. Every step runs the whole graph.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from signn_sj.engine.query import Query
from signn_sj.models.baselines.events import EventTensors, Tick
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape, dropout_rate, widths
from signn_sj.models.sizes import GraphSize, Memory, whole_graph_memory


@dataclass(frozen=True)
class RecurrentConfig(EncoderConfig):
    hidden: tuple[int, ...] = widths(64)  # The last one is the vectors' width.
    dropout: float = dropout_rate(0.3)

    def memory(self, size: GraphSize) -> Memory:
        return whole_graph_memory(size, self.hidden)


class Recurrent(Encoder):
    def __init__(self, config: RecurrentConfig, shape: Shape) -> None:
        super().__init__()
        self.out_feats = config.hidden[-1]
        self.static = nn.Sequential(
            nn.Linear(shape.in_feats, self.out_feats), nn.Dropout(config.dropout)
        )

    def update(self, memory: Tensor, static: Tensor, tick: Tick, events: EventTensors) -> Tensor:
        """Return the new vectors of `tick.nodes`, from their `static` ones and all `memory`."""
        raise NotImplementedError

    def project(self, memory: Tensor, age: Tensor) -> Tensor:
        """Return some nodes' vectors `age` [nodes, 1] snapshots after their last events."""
        return memory

    def embed(self, query: Query) -> Tensor:
        features = query.features
        inputs = features.snapshot_inputs
        events = features.get_derived(EventTensors)
        memory = features.prototype.new_zeros(features.graph.num_nodes, self.out_feats)
        outputs = []
        for t in range(query.snapshots[-1] + 1):
            for tick in events.ticks[t]:
                rows = inputs.rows.base[tick.nodes] + t
                static = self.static(inputs.get_row_features(rows, query.view))
                memory = memory.index_copy(0, tick.nodes, self.update(memory, static, tick, events))
            if t in query.snapshots:
                last_event = events.find_latest(query.seeds.numpy(), events.end_times[t], 1)
                age = t + 1 - events.clock[last_event]
                snapshot = inputs.get_snapshot(t)
                static = self.static(inputs.get_row_features(snapshot.index, query.view))
                dynamic = self.project(memory.index_select(0, query.nodes), age.float())
                outputs.append(dynamic + snapshot.select_nodes(static, query.nodes))
        return torch.stack(outputs, 1)
