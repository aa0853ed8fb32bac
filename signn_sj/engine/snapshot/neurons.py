"""A layer's neuron on packed rows. Only an unmodified `BLIFNode` without hooks is fused."""

import threading
from typing import NamedTuple

import torch
from torch import Tensor

from signn_sj.engine.snapshot.packing import pack_rows, unpack_rows
from signn_sj.nn import BLIFNode
from signn_sj.nn.hooks import has_op_counter, is_monitored
from signn_sj.nn.neurons import Neuron
from signn_sj.nn.stepping import (
    State,
    detach_states,
    extend_state,
    get_rest_state,
    get_state,
    has_kernel,
    iter_growing_steps,
    run_sequence,
    set_state,
    step_packed,
)
from signn_sj.ops import blif
from signn_sj.ops.rows import Rows, StepOrder

# A neuron module stores the state of its current call, so concurrent calls must be serialized.
NEURON_STATE_LOCK = threading.RLock()


class NeuronTrace(NamedTuple):
    """A neuron's variables in each row. All are [rows, C]."""

    spikes: Tensor
    voltage: Tensor  # Before the reset for BLIF, and after the reset for other neurons.
    threshold: Tensor


def run_fused(
    neuron: BLIFNode,
    z: Tensor,
    width: int,
    rows: Rows,
    start: State | None,
    dropout: float,
    keep_state: bool = True,
) -> tuple[Tensor, State]:
    """Run temporal activation and dropout in one kernel.

    Args:
        neuron: It supplies the parameters, and is not modified.
        z: [rows, 2 * width] currents and then gates, or [rows, width] currents alone.
        width: The neuron's channels.
        rows: The layout of z.
        start: The nodes' initial state. None means the rest state.
        dropout: The dropout rate.
        keep_state: Whether to return the final state. Otherwise it is empty.

    Returns:
        The output [rows, width], and the nodes' final state.
    """
    state = start or neuron.resolve_state(z, (len(rows.born), width))
    if not rows.steps:
        return z[:, :width], start or ()
    backend = neuron.backend_for(z)
    return blif.run_packed(
        z, state, neuron.dynamics(width), rows, backend, None, dropout, keep_state
    )


def run_module(
    neuron: Neuron, current: Tensor, rows: Rows, start: State | None
) -> tuple[Tensor, State]:
    """Call any neuron on currents [rows, C]. Return its spikes, and the nodes' final state."""
    prototype = current.new_empty(len(rows.born), current.shape[1])
    with NEURON_STATE_LOCK:
        neuron.reset()
        start = start or get_rest_state(neuron, prototype)
        if not rows.steps:
            return current, start
        if is_monitored(neuron) and not has_op_counter(neuron):  # A monitor gets [T, N, C].
            set_state(neuron, start)
            spikes = run_sequence(neuron, unpack_rows(rows, current), rows.first)
            final_state = get_state(neuron, prototype)
            detach_states(neuron)
            return pack_rows(rows, spikes), final_state
        return step_packed(neuron, current, StepOrder.from_rows(rows), start)


def trace_neuron(neuron: Neuron, current: Tensor, rows: Rows, start: State | None) -> NeuronTrace:
    """Record a neuron's variables for currents [rows, C], without calling its hooks."""
    width = current.shape[1]
    start = start or get_rest_state(neuron, current.new_empty(len(rows.born), width))
    if has_kernel(neuron, current):
        arguments = (start, neuron.dynamics(width), rows, neuron.backend_for(current))
        return NeuronTrace(*blif.trace_packed(current, *arguments))
    order = StepOrder.from_rows(rows)
    start = tuple(values[order.nodes] for values in start)
    currents = order.split(current)
    previous = tuple(values[:0] for values in start)
    steps = []
    with NEURON_STATE_LOCK:
        neuron.reset()
        for spikes, state in iter_growing_steps(neuron, currents, start, neuron.forward):
            if len(spikes):
                previous = extend_state(previous, start, len(spikes))
                steps.append(_record_step(neuron, spikes, previous, state))
                previous = state
        neuron.reset()
    return NeuronTrace(*(order.join(list(column)) for column in zip(*steps, strict=True)))


def _record_step(neuron: Neuron, spikes: Tensor, before: State, after: State) -> NeuronTrace:
    """Return the variables of the neuron's latest call, given its state before and after it."""
    if not isinstance(neuron, BLIFNode):
        threshold = torch.as_tensor(getattr(neuron, "v_threshold", torch.nan)).to(spikes)
        return NeuronTrace(spikes, after[0], threshold.expand_as(spikes))
    voltage = after[0] if neuron.v_charged is None else neuron.v_charged
    return NeuronTrace(spikes, voltage, before[1])
