"""SiGNN's layer in continuous time: neurons that take a step only when their key has an event.

v     = v * leak(dt) + tau * current           BLIF, which then fires, resets and adapts
trace = trace * leak(dt) + spike * sigmoid(gate)   temporal activation, summed over time
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from signn_sj.errors import validate_choice
from signn_sj.nn.blif import BLIFNode
from signn_sj.nn.hooks import is_monitored
from signn_sj.nn.stepping import State, call_with_hooks, get_rest_state, has_kernel, step_packed
from signn_sj.nn.temporal_activation import ACTIVATIONS, SPIKING_ACTIVATIONS
from signn_sj.ops import blif
from signn_sj.ops.leaky import leaky_sum
from signn_sj.ops.rows import Rows, StepOrder

_INITIAL_BIAS = 1.5  # With tau = 0.5, it charges a neuron to near its threshold.


class EventLayerOutput(NamedTuple):
    output: Tensor  # [rows, C]: the gated spikes.
    trace: Tensor  # [rows, C]
    state: State  # [keys, C] each: the trace after a key's last row, and then its neurons' state.


class EventLayer(nn.Module):
    """SiGNN's layer in continuous time, whose neurons take a step only when there is an event.

    A *key* is anything that has its own sequence of events, such as a node or a pair of nodes. The
    input has one row for each event: all rows of the first key in the order of time, then those of
    the next key, and so on. The layer turns each row into gated spikes, and adds them to the key's
    *trace*, a sum that decays with time. A monitor on `neuron` gets one record `[rows, C]` a call.

    Args:
        in_feats: The number of input features in a row.
        time_units: `[C]`. Each channel's initial time constant, in the unit of `dt`. Its length is
            the number of output channels. It also replaces the neuron's `time_unit`.
        neuron: A `BLIFNode` of `C` channels in step mode `"m"`, or `None` for an activation without
            spikes.
        activation: `"blif"` for spikes times a sigmoid gate, or `"spikes"` for the spikes alone.
            Without a neuron, `"none"` for a sigmoid, or `"relu"`.
    """

    time_units: Tensor

    def __init__(
        self, in_feats: int, time_units: Tensor, neuron: BLIFNode | None, activation: str = "blif"
    ) -> None:
        super().__init__()
        validate_choice("activation", activation, ACTIVATIONS)
        if neuron is not None and activation not in SPIKING_ACTIVATIONS:
            raise ValueError(f"activation={activation!r} has no spikes. Pass neuron=None.")
        self.out_feats = len(time_units)
        self.activation = activation
        self.linear = nn.Linear(in_feats, self.out_feats * (2 if activation == "blif" else 1))
        self.neuron = neuron
        self.register_buffer("time_units", time_units)
        self.log_slowness = nn.Parameter(torch.zeros(self.out_feats))
        if neuron is not None:
            neuron.time_unit = time_units.clone()
            nn.init.constant_(self.linear.bias[: self.out_feats], _INITIAL_BIAS)

    @property
    def rate(self) -> Tensor:
        """The rate at which each channel's trace decays, as `[C]`: one over its time constant."""
        return torch.exp(-self.log_slowness) / self.time_units

    def rest(self, keys: int) -> State:
        """Make the state of keys that have had no event.

        Args:
            keys: The number of keys.

        Returns:
            A tuple of tensors `[keys, C]`: the trace, and then the neuron's voltage and threshold if
            the layer has a neuron.
        """
        zeros = self.linear.weight.new_zeros(keys, self.out_feats)
        return (zeros, *(get_rest_state(self.neuron, zeros) if self.neuron else ()))

    def forward(
        self,
        x: Tensor,
        dt: Tensor,
        rows: Rows,
        start: State | None = None,
        drive: Tensor | None = None,
        keep_state: bool = True,
    ) -> EventLayerOutput:
        """Run the events of some keys. The layer keeps no state between calls.

        Args:
            x: `[rows, in_feats]`. The events, key by key and in the order of time.
            dt: `[rows]`. The time since the key's previous event. Use 0 for the first event of a
                key that is at rest.
            rows: The layout of `x`, from `signn_sj.ops.rows.Rows.of_lengths(lengths)`. `lengths` is
                a tensor `[keys]` with each key's number of rows, which must be at least 1.
            start: The keys' state before their first rows, such as the `state` of an earlier call.
                The default is at rest.
            drive: An extra input that is added to the linear layer's result. It is `[rows, 2 * C]`
                for `"blif"`, with the currents before the gates, and otherwise `[rows, C]`.
            keep_state: Whether to return the final state. Otherwise `state` is empty.

        Returns:
            A named tuple of the activation's `output` `[rows, C]`, the `trace` after each row
            `[rows, C]`, and the `state` after each key's last row, in the form that `rest` gives.
        """
        z = self.linear(x)
        z = z if drive is None else z + drive
        output, final_state = self._activate(z, dt, rows, start and start[1:], keep_state)
        rate = self.rate
        inputs = output
        if start:
            first = rows.base + rows.first
            carried = start[0] * torch.exp(-rate * dt[first, None])
            inputs = output.to(carried.dtype).index_add(0, first, carried)
        traces = leaky_sum(inputs, dt, rate, rows)
        state = (traces[rows.base + rows.steps - 1], *final_state) if keep_state else ()
        return EventLayerOutput(output, traces, state)

    def _activate(
        self, z: Tensor, dt: Tensor, rows: Rows, start: State | None, keep_state: bool
    ) -> tuple[Tensor, State]:
        neuron = self.neuron
        activation = ACTIVATIONS[self.activation]
        if neuron is None:
            return activation(z, lambda current: current), ()
        key_count = len(rows.born)
        width = self.out_feats
        if not rows.count:
            return z[:, :width], start or self.rest(key_count)[1:]
        uses_kernel = has_kernel(neuron, z)
        final_state: State = ()

        def fire(current: Tensor) -> Tensor:
            """Return the spikes. A kernel also applies any gates that follow the currents."""
            nonlocal final_state
            if uses_kernel:
                state = start or neuron.resolve_state(z, (key_count, width))
                arguments = (neuron.backend_for(z), neuron.elapsed(dt, width), 0.0, keep_state)
                dynamics = neuron.dynamics(width)
                spikes, final_state = blif.run_packed(current, state, dynamics, rows, *arguments)
            else:
                initial = start or self.rest(key_count)[1:]
                spikes, final_state = _run_steps(neuron, current, dt, rows, initial)
            return spikes

        if uses_kernel and not is_monitored(neuron):
            output = fire(z)
        else:
            output = activation(z, lambda current: call_with_hooks(neuron, fire, current))
        return output, final_state


def _run_steps(
    neuron: BLIFNode, current: Tensor, dt: Tensor, rows: Rows, start: State
) -> tuple[Tensor, State]:
    """Compute the spikes with the neuron's own methods, one step at a time."""
    order = StepOrder.from_rows(rows)
    times = iter(order.split(dt))

    def step(x: Tensor) -> Tensor:
        return neuron.multi_step_forward(x, dt=next(times)[None])

    return step_packed(neuron, current, order, start, step)
