"""Saving and restoring a network's weights and the attributes of its neurons."""

import hashlib

import safetensors.torch
import torch
from torch import Tensor, nn

from signn_sj.checkpoint.storage import Checkpoint, Json
from signn_sj.config import CUSTOM
from signn_sj.errors import InputError
from signn_sj.nn.neurons import get_neurons

# SpikingJelly's neurons keep these outside their `state_dict`, and users assign them.
_NEURON_ATTRIBUTES = ("v_threshold", "v_reset", "tau", "decay_input", "bidirectional")


def copy_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return a contiguous copy of the `state_dict` on the CPU."""
    return {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }


def hash_weights(weights: dict[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()


def describe_neurons(network: nn.Module) -> dict[str, Json]:
    """Return each neuron's class name and scalar `_NEURON_ATTRIBUTES`, by module name."""
    descriptions = {}
    for name, neuron in get_neurons(network).items():
        attributes = {
            key: value
            for key, value in vars(neuron).items()
            if key in _NEURON_ATTRIBUTES and isinstance(value, float | int | None)
        }
        descriptions[name] = {"class": type(neuron).__name__, **attributes}
    return descriptions


def load_weights(network: nn.Module, stored: Checkpoint, is_neuron_given: bool) -> None:
    """Load a checkpoint's weights into a new network.

    If `is_neuron_given` and the checkpoint has a built-in neuron, the network's neuron replaces
    that one, and loads only the parameters whose names and shapes match.
    """
    weights = dict(stored.weights)
    if is_neuron_given and stored.settings.get("neuron") != CUSTOM:
        weights = _adapt_neuron_weights(network, weights)
    else:
        _restore_neuron_attributes(network, stored.neurons)
    expected = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    actual = {name: list(tensor.shape) for name, tensor in weights.items()}
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) != actual.get(name):
            raise InputError(
                f"The checkpoint's weights do not fit this model: {name} is "
                f"{actual.get(name, 'missing')} there, and {expected.get(name, 'missing')} here. "
                "Use the settings and the custom code that the checkpoint was trained with."
            )
    network.load_state_dict(weights)


def _adapt_neuron_weights(network: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    prefixes = tuple(f"{name}." for name in get_neurons(network))
    adapted = {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}
    for name, tensor in network.state_dict().items():
        if name.startswith(prefixes):
            is_compatible = name in weights and weights[name].shape == tensor.shape
            adapted[name] = weights[name] if is_compatible else tensor
    return adapted


def _restore_neuron_attributes(network: nn.Module, descriptions: dict[str, Json]) -> None:
    for name, neuron in get_neurons(network).items():
        attributes = dict(descriptions.get(name, {}))
        if (class_name := attributes.pop("class", None)) not in (None, type(neuron).__name__):
            raise InputError(
                f"The checkpoint was saved with a {class_name} as {name}, but this model has a "
                f"{type(neuron).__name__}. Pass the checkpoint's neuron in Python, as in "
                "load_pretrained(directory, neuron=...)."
            )
        for key in attributes.keys() & vars(neuron).keys():
            setattr(neuron, key, attributes[key])
