"""Layers along time. Each maps [batch, steps, nodes, in] to [batch, out_steps, nodes, out], node by node."""

from functools import partial

import torch
from torch import Tensor, nn

from signn_sj.nn.neurons import NeuronChoice, SurrogateChoice, make_neuron
from signn_sj.nn.stepping import run_sequence
from signn_sj.nn.temporal_activation import temporal_activation
from signn_sj.ops.linear import linear


class TemporalConv(nn.Module):
    """The steps are the channels of a convolution, whose kernel spans one node's features."""

    def __init__(self, in_feats: int, out_feats: int, steps: int, out_steps: int) -> None:
        super().__init__()
        self.lift = nn.Linear(in_feats, out_feats)
        self.conv = nn.Conv2d(steps, out_steps, (1, out_feats | 1), padding=(0, out_feats // 2))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.conv.weight[:, :, 0]
        width = self.lift.out_features
        # As one matrix over (step, feature), which is several times faster at these sizes.
        offsets = torch.arange(width, device=x.device)
        tap = offsets - offsets[:, None] + width // 2
        is_inside = (tap >= 0) & (tap < weight.shape[2])
        matrix = weight[:, :, tap.clamp(0, weight.shape[2] - 1)] * is_inside
        # The lift is linear too, so it becomes a part of that matrix.
        assert self.conv.bias is not None
        bias = torch.einsum("stdc,c->sd", matrix, self.lift.bias) + self.conv.bias[:, None]
        matrix = torch.einsum("stdc,ci->sdti", matrix, self.lift.weight)
        by_node = x.permute(2, 0, 1, 3)  # The memory layout that the graph layer reads.
        out = linear(
            by_node.reshape(-1, by_node.shape[2:].numel()),
            matrix.reshape(bias.numel(), -1),
            bias.flatten(),
        )
        # With ReLU, a few channels may all die.
        return nn.functional.silu(out).view(*by_node.shape[:2], *bias.shape).permute(1, 2, 0, 3)


class RecurrentLayer(nn.Module):
    """Takes any number of steps, and keeps the last `out_steps` outputs, or with None all of them.

    For more outputs than inputs, the last input is repeated.
    """

    def __init__(self, out_steps: int | None) -> None:
        super().__init__()
        self.out_steps = out_steps

    def run(self, x: Tensor) -> Tensor:
        """[steps, rows, in] to [steps, rows, out], from rest."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        batch, steps, nodes, _ = x.shape
        out_steps = self.out_steps or steps
        order = torch.arange(max(steps, out_steps), device=x.device).clamp_max(steps - 1)
        out = self.run(x.transpose(0, 1).index_select(0, order).flatten(1, 2))
        return out[-out_steps:].unflatten(1, (batch, nodes)).transpose(0, 1)


class TemporalLSTM(RecurrentLayer):
    rnn_class: type[nn.LSTM] | type[nn.GRU] = nn.LSTM

    def __init__(self, in_feats: int, out_feats: int, out_steps: int | None) -> None:
        super().__init__(out_steps)
        self.rnn = self.rnn_class(in_feats, out_feats)

    def run(self, x: Tensor) -> Tensor:
        self.rnn.train(torch.is_grad_enabled())  # cuDNN has no backward pass in evaluation mode.
        return self.rnn(x)[0]


class TemporalGRU(TemporalLSTM):
    rnn_class = nn.GRU


class TemporalConvLSTM(RecurrentLayer):
    """An LSTM with one filter a gate, which slides along a node's features and its state."""

    def __init__(self, in_feats: int, out_feats: int, out_steps: int | None) -> None:
        super().__init__(out_steps)
        self.lift = nn.Linear(in_feats, out_feats)
        self.gates = nn.Conv1d(2, 4, out_feats | 1, padding=out_feats // 2)

    def run(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        outputs = []
        h = cell = torch.zeros_like(x[0])
        for step in x:
            gates = self.gates(torch.stack([step, h], 1))
            input_gate, forget_gate, output_gate, value = gates.unbind(1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * value.tanh()
            outputs.append(h := output_gate.sigmoid() * cell.tanh())
        return torch.stack(outputs)


class TemporalSpiking(RecurrentLayer):
    """Temporal activation, as in `TAConv`: `neuron(W_s x) * sigmoid(W_h x)`."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        out_steps: int | None,
        neuron: NeuronChoice = "blif",
        surrogate: SurrogateChoice = "atan",
    ) -> None:
        super().__init__(out_steps)
        self.linear = nn.Linear(in_feats, 2 * out_feats)
        self.neuron = make_neuron(neuron, out_feats, surrogate)
        with torch.no_grad():  # A window is too short for thresholds to come down to a faint input.
            self.linear.weight[:out_feats] *= 4

    def run(self, x: Tensor) -> Tensor:
        self.neuron.reset()
        out = temporal_activation(self.linear(x), partial(run_sequence, self.neuron))
        self.neuron.reset()
        return out


RECURRENT_LAYERS = {"lstm": TemporalLSTM, "gru": TemporalGRU, "convlstm": TemporalConvLSTM}
TEMPORAL_LAYERS = ("conv", *RECURRENT_LAYERS, "blif")
