"""Runs any SpikingJelly neuron on nodes that start at different steps.

A node is at rest before its first step. Zero input would not keep every neuron so, and therefore
a neuron is called step by step on the nodes that have started.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from signn_sj.errors import InputError
from signn_sj.nn.blif import BLIFNode
from signn_sj.nn.hooks import has_op_counter, is_monitored
from signn_sj.nn.neurons import Neuron, get_neurons
from signn_sj.nn.temporal_activation import Fire
from signn_sj.ops.rows import StepOrder, sort_by_first_step

type State = tuple[Tensor, ...]  # A tensor [nodes, ...] for each of a neuron's memories.


def has_kernel(neuron: Neuron, x: Tensor) -> bool:
    """Whether a kernel is equivalent to `neuron`, on the device of `x`."""
    is_blif = isinstance(neuron, BLIFNode) and neuron.is_unmodified
    return is_blif and neuron.backend_for(x) != "torch"


def get_rest_state(neuron: Neuron, prototype: Tensor) -> State:
    """Return the rest state, for a step's input like `prototype` [nodes, C]."""
    memories = tuple(neuron.get_reset_value(name) for name, _ in neuron.named_memories())
    memories = neuron.materialize_states((prototype,), memories, "s")
    return _expand_memories(neuron, memories, prototype)


def get_state(neuron: Neuron, prototype: Tensor) -> State:
    """Return the current state, for a step's input like `prototype` [nodes, C]."""
    memories = neuron.materialize_states((prototype,), tuple(neuron.memories()), "s")
    return _expand_memories(neuron, memories, prototype)


def set_state(neuron: Neuron, state: State) -> None:
    """Assign `state` to the neuron's memories."""
    for name, value in zip(dict(neuron.named_memories()), state, strict=True):
        setattr(neuron, name, value)


def detach_states(module: nn.Module) -> None:
    """Detach the neurons' states from the autograd graph, so that `module` can be copied."""
    for neuron in get_neurons(module).values():
        for name in [*dict(neuron.named_memories()), "v_seq"]:
            if isinstance(value := getattr(neuron, name, None), Tensor):
                setattr(neuron, name, value.detach())


def _expand_memories(neuron: Neuron, memories: Sequence[object], prototype: Tensor) -> State:
    state = []
    for name, value in zip(dict(neuron.named_memories()), memories, strict=True):
        if isinstance(value, Tensor):
            state.append(value if value.dim() > 1 else value.expand(prototype.shape))
        elif isinstance(value, int | float):
            state.append(torch.full_like(prototype, value))
        else:
            raise InputError(
                f"The memory {name!r} of {type(neuron).__name__} is {value!r}. Each node needs its "
                "own, so register a number, or make it a tensor in materialize_states."
            )
    return tuple(state)


def iter_growing_steps(
    neuron: Neuron, currents: Sequence[Tensor], start: State, call: Fire | None = None
) -> Iterator[tuple[Tensor, State]]:
    """Step a neuron through currents whose number of nodes grows.

    Args:
        neuron: Its own state is overwritten.
        currents: For each step, [n, C] for the first n nodes. n never decreases.
        start: The state of all nodes before their first step.
        call: The function to call instead of the neuron.

    Yields:
        Each step's spikes [n, C], and the state of those n nodes after it.
    """
    call = call or neuron
    state = tuple(values[:0] for values in start)
    for current in currents:
        if not len(current):
            yield current, state
            continue
        set_state(neuron, extend_state(state, start, len(current)))
        spikes = call(current[None])[0] if neuron.step_mode == "m" else call(current)
        state = _expand_memories(neuron, tuple(neuron.memories()), current)
        yield spikes, state


def extend_state(state: State, start: State, count: int) -> State:
    """Extend `state` to the first `count` nodes, with the missing ones from `start`."""
    return tuple(
        running if len(running) == count else torch.cat([running, initial[len(running) : count]])
        for running, initial in zip(state, start, strict=True)
    )


def step_packed(
    neuron: Neuron, current: Tensor, order: StepOrder, start: State, call: Fire | None = None
) -> tuple[Tensor, State]:
    """Step through packed currents [rows, C]. Return the spikes and the nodes' final state."""
    start = tuple(values[order.nodes] for values in start)
    steps = []
    for spikes, final_state in iter_growing_steps(neuron, order.split(current), start, call):  # noqa: B007
        steps.append(spikes)
    neuron.reset()
    inverse = order.nodes.argsort()
    final_state = extend_state(final_state, start, len(inverse))
    return order.join(steps), tuple(values[inverse] for values in final_state)


def run_sequence(neuron: Neuron, current: Tensor, first_step: Tensor | None = None) -> Tensor:
    """Call a neuron in either step mode on a sequence, starting from its current state.

    A monitor sees whole steps of all N nodes. A counter sees only the nodes that have started.

    Args:
        neuron: Any SpikingJelly neuron.
        current: [T, N, C].
        first_step: [N]. A node is silent, and keeps its state, before this step.

    Returns:
        The spikes [T, N, C].
    """
    if neuron.step_mode == "m":
        return _call_neuron(neuron, current, first_step)
    spikes = [
        _call_neuron(neuron, step, None if first_step is None else first_step - t)
        for t, step in enumerate(current.unbind(0))
    ]
    return torch.stack(spikes)


def _call_neuron(neuron: Neuron, x: Tensor, first_step: Tensor | None) -> Tensor:
    """Call the neuron once, on a step or on a sequence according to its step mode."""
    if first_step is None:
        return neuron(x)
    if has_op_counter(neuron):
        return _call_on_started(neuron, neuron, first_step, x)
    if isinstance(neuron, BLIFNode) and neuron.is_unmodified:
        return neuron(x, first_step=first_step)
    if not is_monitored(neuron):
        return _call_on_started(neuron, neuron, first_step, x)
    return call_with_hooks(neuron, partial(_call_on_started, neuron, neuron.forward, first_step), x)


def call_with_hooks(neuron: Neuron, forward: Fire, x: Tensor) -> Tensor:
    """Run `forward` as one call of the neuron, so that its hooks see x and the result."""
    instance_forward = vars(neuron).get("forward")
    neuron.forward = forward
    try:
        return neuron(x)
    finally:
        del neuron.forward
        if instance_forward:
            neuron.forward = instance_forward


def _call_on_started(neuron: Neuron, call: Fire, first_step: Tensor, x: Tensor) -> Tensor:
    is_sequence = neuron.step_mode == "m"
    steps = x.unbind(0) if is_sequence else (x,)
    nodes = len(first_step)
    order, counts = sort_by_first_step(first_step, len(steps))
    inverse = order.argsort()
    start = tuple(values[order] for values in get_state(neuron, steps[0]))
    currents = [step[order[:count]] for step, count in zip(steps, counts, strict=True)]

    stores_v = getattr(neuron, "store_v_seq", False)
    previous_voltages = neuron.v_seq if stores_v and not is_sequence else None
    voltages = [] if previous_voltages is None else [*previous_voltages]
    spikes = []
    for fired, state in iter_growing_steps(neuron, currents, start, call):
        spikes.append(nn.functional.pad(fired, (0, 0, 0, nodes - len(fired)))[inverse])
        if stores_v:
            voltages.append(extend_state(state, start, nodes)[0][inverse])
    set_state(neuron, tuple(values[inverse] for values in extend_state(state, start, nodes)))
    if stores_v:
        neuron.v_seq = torch.stack(voltages)
    return torch.stack(spikes) if is_sequence else spikes[0]
