"""The state of a training run after an epoch, and the file from which the run resumes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io import atomic
from signn_sj.data.validation.history import HistoryDigest
from signn_sj.errors import InputError


class EpochResult(NamedTuple):
    epoch: int  # Starts at 1.
    loss: float  # The mean over the batches.
    validation: float  # The task's metric on the validation split.
    error: float  # The criterion for early stopping. Lower is better.
    seconds: float

    def to_json(self) -> dict[str, float]:
        """Return the entry of `Model.history`."""
        return {name: value for name, value in self._asdict().items() if name != "error"}


def find_best_epoch(epochs: list[EpochResult]) -> EpochResult:
    """Return the first epoch with the minimum `error`."""
    return min(epochs, key=lambda epoch: epoch.error)


class TrainingState(NamedTuple):
    epochs: list[EpochResult]
    groups: dict[str, dict[str, Tensor]]  # Weights "now", "average" and "best"; optimizer states.

    def write(self, path: Path, run_hash: str, history: HistoryDigest) -> None:
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, members in self.groups.items()
            for name, tensor in members.items()
        }
        metadata = {"identity": run_hash, "epochs": json.dumps(self.epochs)}
        metadata["history"] = json.dumps(asdict(history))
        atomic.write_bytes(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def read(cls, path: Path, run_hash: str, graph: TemporalGraph) -> "TrainingState":
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{path} is corrupt ({error}). Restart the run with `overwrite=True`."
            ) from None
        if metadata.get("identity") != run_hash:
            history = json.loads(metadata.get("history", "null"))
            difference = (
                HistoryDigest.from_json(history).describe_difference(graph) if history else ""
            )
            raise InputError(
                f"The run in {path.parent} started with other data, labels or settings, or with "
                f"another release.{difference} Repeat it exactly, or restart it with `overwrite=True`."
            )
        return cls([EpochResult(*epoch) for epoch in json.loads(metadata["epochs"])], groups)
