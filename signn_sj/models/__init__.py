"""The models. Each has its network, its config and its recipe in one file, and registers itself."""

import importlib
import pkgutil

from signn_sj.models.encoder import Encoder, EncoderConfig, Shape
from signn_sj.models.registry import ENCODERS, RECIPES, register_encoder, register_model

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

__all__ = [
    "ENCODERS",
    "RECIPES",
    "Encoder",
    "EncoderConfig",
    "Shape",
    "register_encoder",
    "register_model",
]
