"""SiGNN, a spiking graph neural network for graphs that change over time."""

import importlib
from typing import TYPE_CHECKING, Any

from signn_sj.utils.dependencies import prepare_dgl, require_spikingjelly

__version__ = "0.3.0"

prepare_dgl()

# Loaded on first use, so that `signn --help` does not wait for torch.
_HOMES = {
    "InputError": "errors",
    "Model": "model",
    "SiGNN": "models.signn",
    "Stream": "streaming",
    "TemporalGraph": "data.graph",
    "create_model": "factory",
    "distributed": "utils.distributed",
    "evaluate": "scoring",
    "list_pretrained": "utils.zoo_index",
    "load_dataset": "data.io.read",
    "load_pretrained": "factory",
    "read_edges": "data.io.read",
    "train": "training",
}
_PACKAGES = ("nn", "analysis", "models", "tasks")
__all__ = [*_HOMES]  # noqa: PLE0604

if TYPE_CHECKING:
    from signn_sj.data.graph import TemporalGraph as TemporalGraph
    from signn_sj.data.io.read import load_dataset as load_dataset
    from signn_sj.data.io.read import read_edges as read_edges
    from signn_sj.errors import InputError as InputError
    from signn_sj.factory import create_model as create_model
    from signn_sj.factory import load_pretrained as load_pretrained
    from signn_sj.model import Model as Model
    from signn_sj.models.signn import SiGNN as SiGNN
    from signn_sj.scoring import evaluate as evaluate
    from signn_sj.streaming import Stream as Stream
    from signn_sj.training import train as train
    from signn_sj.utils.distributed import distributed as distributed
    from signn_sj.utils.zoo_index import list_pretrained as list_pretrained


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_PACKAGES):
        raise AttributeError(f"module 'signn_sj' has no attribute {name!r}")
    if name != "InputError":
        require_spikingjelly()
    if name in _PACKAGES:
        return importlib.import_module(f"signn_sj.{name}")
    return getattr(importlib.import_module(f"signn_sj.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
