"""SpikeNet (Li et al., AAAI 2023): GraphSAGE layers that pass on binary spikes alone.

Its neuron is `adaptive_lif`. It departs from its paper as our SiGNN does, and in having biases and
the ATan surrogate.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from signn_sj.config import setting
from signn_sj.models.encoder import Shape, dropout_rate, widths
from signn_sj.models.registry import register_encoder, register_model
from signn_sj.models.signn import SPIKING_FOR_PAIRS
from signn_sj.models.spiking import SpikingConfig, SpikingEncoder
from signn_sj.nn import TAConv, TemporalPooling
from signn_sj.nn.granularity import Granularity
from signn_sj.nn.neurons import NEURONS, NeuronChoice, make_neuron


class SideBySide(TemporalPooling):
    """Keeps the spikes of the last `window` steps apart, latest first, for a linear classifier."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__(channels, window)
        self.out_feats = channels * window
        del self.weight

    def weigh(self, h: Tensor, age: Tensor) -> Tensor:
        is_slot = age[:, None] == torch.arange(self.window, device=h.device)
        is_slot = is_slot.view(len(age), *[1] * (h.dim() - 2), self.window, 1)
        return (is_slot * h[..., None, :]).flatten(-2)


@register_encoder("spikenet")
@dataclass(frozen=True)
class SpikeNetConfig(SpikingConfig):
    neuron: NeuronChoice = setting("adaptive_lif", choices=NEURONS, takes_code=True)
    hidden: tuple[int, ...] = widths(128, 10)
    dropout: float = dropout_rate(0.1)

    def build(self, shape: Shape) -> SpikingEncoder:
        neuron = partial(make_neuron, self.neuron, function=self.surrogate)
        layers = [
            TAConv(a, b, shape.p, self.dropout, shape.relations, neuron, self.aggregator, "spikes")
            for a, b in pairwise([shape.in_feats, *self.hidden])
        ]
        layers[-1].dropout = 0.0
        granularity = Granularity(layers, 1, shape.window, SideBySide)
        encoder = SpikingEncoder([granularity], self.merge, self.fanout)
        encoder.spike_penalty = self.spike_penalty
        return encoder


register_model(
    "spikenet",
    encoder="spikenet",
    nodes={"statistics": False, "epochs": 40, "batch_size": 512, "lr": 0.03},
    large_graphs={"structure_decay": 0.0},
    pairs=SPIKING_FOR_PAIRS | {"statistics": False},
)
