"""DyRep (Trivedi et al., ICLR 2019): an event brings a node the neighborhood of its partner.

    z_v <- tanh(W_struct h(u) + W_rec z_v + W_t delta),   h(u) = max_i sigmoid(q_ui * W z_i)

It trains on the likelihood of a point process, as all our models do for links and times; the
intensity is the head's rather than a softplus. All events are of one kind, the neighbors i are
the `fanout` latest, and their attention q comes from the current vectors rather than from a stored
matrix. Node features are added to the vectors. See also `recurrent.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from signn_sj.models.baselines.events import EventTensors, Tick
from signn_sj.models.baselines.recurrent import Recurrent, RecurrentConfig
from signn_sj.models.encoder import Shape, neighbours
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model
from signn_sj.models.sizes import GraphSize, Workload


@register_encoder("dyrep")
@dataclass(frozen=True)
class DyRepConfig(RecurrentConfig):
    fanout: int = neighbours(5)

    def build(self, shape: Shape) -> "DyRep":
        return DyRep(self, shape)

    def step_floats(self, size: GraphSize, workload: Workload) -> float:
        updates = min(2 * size.edges, 8 * size.rows)
        return 4 * updates * self.fanout * max(size.in_feats, *self.hidden)


class DyRep(Recurrent):
    def __init__(self, config: DyRepConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.fanout = config.fanout
        width = self.out_feats
        self.heard = nn.Linear(width, width)  # The W in h(u).
        self.cell = nn.RNNCell(2 * width + 2, width)

    def update(self, memory: Tensor, static: Tensor, tick: Tick, events: EventTensors) -> Tensor:
        event = events.find_latest(tick.host_nodes, tick.start_time, self.fanout)
        index = torch.cat([tick.nodes[:, None], events.partner[event]], 1)
        vectors = nn.functional.embedding(index, memory)
        state = vectors[:, 0]
        neighbors = vectors[:, 1:]
        mask = (event >= 0)[..., None]
        attention = (neighbors * state[:, None]).sum(2, keepdim=True) / self.out_feats**0.5
        attention = attention.masked_fill(~mask, -1e9).softmax(1)
        structure = ((attention * self.heard(neighbors)).sigmoid() * mask).max(1).values
        partner = torch.cat([structure, static], 1).index_select(0, tick.partner)
        messages = torch.cat([partner, tick.incoming, tick.gap.log1p()], 1)
        return self.cell(tick.average_by_node(messages), state)


register_model(
    "dyrep",
    encoder="dyrep",
    nodes={"batch_size": 4096, "batches": 4},
    pairs=FOR_PAIRS | {"hidden": (32,), "fanout": 5, "batch_size": 2**14, "batches": 4},
)
