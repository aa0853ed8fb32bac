"""JODIE (Kumar et al., KDD 2019): the two ends of an event update each other, and drift in between.

    u <- tanh(W [u, the partner's vector, features, time since u's last event])
    u(t + delta) = (1 + w * delta) * u

One network serves both ends, told apart by the direction. Node features replace the one-hot
static embeddings, times enter as logarithms, and the task's loss replaces the paper's distance to
the next item. The authors' code scales each new vector to length 1, and ours does not. See also
`recurrent.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from signn_sj.models.baselines.events import EventTensors, Tick
from signn_sj.models.baselines.recurrent import Recurrent, RecurrentConfig
from signn_sj.models.encoder import Shape, dropout_rate
from signn_sj.models.registry import FOR_PAIRS, register_encoder, register_model


@register_encoder("jodie")
@dataclass(frozen=True)
class JODIEConfig(RecurrentConfig):
    dropout: float = dropout_rate(0.1)

    def build(self, shape: Shape) -> "JODIE":
        return JODIE(self, shape)


class JODIE(Recurrent):
    def __init__(self, config: JODIEConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.cell = nn.RNNCell(2 * self.out_feats + 2, self.out_feats)
        self.drift = nn.Parameter(torch.zeros(self.out_feats))

    def update(self, memory: Tensor, static: Tensor, tick: Tick, events: EventTensors) -> Tensor:
        state = memory.index_select(0, tick.nodes)
        partner = torch.cat([state, static], 1).index_select(0, tick.partner)
        messages = torch.cat([partner, tick.incoming, tick.gap.log1p()], 1)
        return self.cell(tick.average_by_node(messages), state)

    def project(self, memory: Tensor, age: Tensor) -> Tensor:
        return (1 + self.drift * age.log1p()) * memory


register_model(
    "jodie",
    encoder="jodie",
    nodes={"batch_size": 4096, "batches": 4, "lr": 0.02},
    pairs=FOR_PAIRS | {"hidden": (32,), "batch_size": 2**14, "batches": 4},
)
