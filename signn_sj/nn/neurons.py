"""The registries of neurons and surrogate gradients, and the neuron factory."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import torch
from spikingjelly.activation_based import base, neuron, surrogate
from torch import nn

from signn_sj.errors import InputError, validate_choice
from signn_sj.nn.blif import BLIFNode

# A `BaseNode` or a `SimpleBaseNode`. A `type` statement would not work in `isinstance`.
Neuron: TypeAlias = base.MemoryModule  # noqa: UP040
type NeuronChoice = str | Neuron | Callable[[int], Neuron]
type Surrogate = surrogate.SurrogateFunctionBase
type SurrogateChoice = str | Surrogate


def _make_adaptive_lif(channels: int, function: Surrogate) -> BLIFNode:
    """SpikeNet's neuron. It keeps no voltage, and follows `theta = 0.7 * theta + 0.2 * spike`.

    Scaled by 1.5, that is a one-sided BLIF with tau = 1 and gamma = 0.7.
    """
    node = BLIFNode(
        channels, init_gamma=0.7, v_threshold=1.5, surrogate_function=function, bidirectional=False
    )
    node.tau_logit.data.fill_(40)  # Its sigmoid is exactly 1.
    return node.requires_grad_(False)


NEURONS: dict[str, Callable[[int, Surrogate], Neuron]] = {
    "blif": lambda channels, function: BLIFNode(channels, surrogate_function=function),
    "one_sided_blif": lambda channels, function: BLIFNode(
        channels, surrogate_function=function, bidirectional=False
    ),
    "lif": lambda _, function: neuron.LIFNode(surrogate_function=function),
    "plif": lambda _, function: neuron.ParametricLIFNode(surrogate_function=function),
    "if": lambda _, function: neuron.IFNode(surrogate_function=function),
    "adaptive_lif": _make_adaptive_lif,
}
SURROGATES: dict[str, Callable[[], Surrogate]] = {
    "atan": surrogate.ATan,
    "sigmoid": surrogate.Sigmoid,
    "erf": surrogate.Erf,
    "soft_sign": surrogate.SoftSign,
    "super_spike": surrogate.SuperSpike,
    "piecewise_quadratic": surrogate.PiecewiseQuadratic,
    "piecewise_exp": surrogate.PiecewiseExp,
    "piecewise_leaky_relu": surrogate.PiecewiseLeakyReLU,
    "rect": surrogate.Rect,
}


def make_neuron(choice: NeuronChoice, channels: int, function: SurrogateChoice = "atan") -> Neuron:
    """Create a neuron in multi-step mode.

    Args:
        choice: One of `NEURONS`, a neuron to copy, or a function from `channels` to a neuron.
        channels: The width of its input.
        function: For a named neuron: one of `SURROGATES`, or a surrogate to copy.
    """
    if isinstance(choice, str):
        validate_choice("neuron", choice, NEURONS)
        node = NEURONS[choice](channels, _make_surrogate(function))
    elif isinstance(choice, nn.Module):
        node = copy.deepcopy(choice)
    elif isinstance(choice, type) and not issubclass(choice, BLIFNode):
        raise InputError(
            f"{choice.__name__} is a class, whose first argument need not be the channels. Pass "
            f"a function, such as neuron=lambda channels: {choice.__name__}()."
        )
    else:
        node = choice(channels)
    if not isinstance(node, base.MemoryModule):
        raise InputError(f"Expected a SpikingJelly neuron, such as a BaseNode, not {node!r}.")
    is_custom = not isinstance(choice, str) and not isinstance(node, BLIFNode)
    if is_custom and _has_several_outputs(node, channels):
        raise InputError(
            f"{type(node).__name__} returns a trace or another output with its spikes. A layer "
            "expects only the spikes."
        )
    node.step_mode = "m"
    return node


def _has_several_outputs(node: Neuron, channels: int) -> bool:
    """Run one training step on a copy. A neuron that cannot take a single step passes."""
    with torch.random.fork_rng(devices=[]), suppress(Exception):
        output = copy.deepcopy(node).train().single_step_forward(torch.zeros(1, channels))
        return isinstance(output, (list, tuple))
    return False


def _make_surrogate(choice: SurrogateChoice) -> Surrogate:
    if not isinstance(choice, str):
        return copy.deepcopy(choice)
    validate_choice("surrogate", choice, SURROGATES)
    return SURROGATES[choice]()


def get_neurons(module: nn.Module) -> dict[str, Neuron]:
    """Return all neurons in `module`, by their qualified names."""
    modules = module.named_modules()
    return {name: child for name, child in modules if isinstance(child, base.MemoryModule)}
