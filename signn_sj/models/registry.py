"""The encoders and the models by name. A model is an encoder with the settings that suit it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from signn_sj.models.encoder import EncoderConfig

type Values = Mapping[str, object]
NO_ENCODER = "none"
# The families of recipes that select a head.
PAIRS = "pairs"  # Links, edge labels and times, from the ends of snapshots.
EVENTS = "events"  # Links and times, at any time.
QUESTIONS = "questions"  # Edge labels and outcomes, at any time.

# Where the recipes for pairs of nodes start from. Those tasks embed every snapshot.
FOR_PAIRS: dict[str, object] = {
    "structure_dims": 32,
    "warm_start": False,
    "hidden": (64, 32),
    "dropout": 0.1,
    "fanout": 10,
    "epochs": 30,
    "batch_size": 4096,
    "weight_decay": 0.1,
}


class Recipe(NamedTuple):
    encoder: str
    by_family: dict[str, Values]
    is_trained: bool
    without_labels: Values
    large_graphs: Values


ENCODERS: dict[str, type[EncoderConfig]] = {}
"""The registered subclasses of `EncoderConfig`, by name. `register_encoder` adds to it."""
RECIPES: dict[str, Recipe] = {}
"""Each registered model's encoder and default settings, by name. `register_model` adds to it."""


def register_encoder[T: type[EncoderConfig]](name: str) -> Callable[[T], T]:
    """Return a class decorator that registers an `EncoderConfig`.

    Args:
        name: The encoder's name, for `register_model` and for the setting `encoder`.
    """

    def register(config: T) -> T:
        ENCODERS[name] = config
        return config

    return register


def register_model(
    name: str,
    encoder: str,
    is_trained: bool = True,
    without_labels: Values | None = None,
    large_graphs: Values | None = None,
    **by_family: Values,
) -> None:
    """Register a model, which is an encoder with its default settings for each family of tasks.

    `train` then accepts its name. A checkpoint of it loads once this call has run.

    Args:
        name: The model's name.
        encoder: The name of a registered encoder, or `"none"` for a head alone.
        is_trained: Whether the model is trained. Use `False` for a fixed rule such as label
            propagation, which has no settings for features or training.
        without_labels: Further settings that apply to node classification if the model reads no
            labels of other nodes.
        large_graphs: Further settings for node classification on a graph of 100,000 nodes or more.
        by_family: A keyword for each family of tasks that the model does, with a dictionary of the
            settings that differ from their defaults. The families are `nodes` for node classes,
            `pairs` for links, edge labels and times, and `signals` for forecasts. Those heads read the
            ends of snapshots. `events` for links and times, and `questions` for outcomes and edge
            labels, select heads that read any time, and take precedence.
    """
    RECIPES[name] = Recipe(encoder, by_family, is_trained, without_labels or {}, large_graphs or {})
