"""The checkpoint directory: `config.json` and `model.safetensors`. Nothing in it is ever executed."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from signn_sj.checkpoint.migrations import migrate_checkpoint
from signn_sj.data.graph.salt import IdSalt
from signn_sj.data.io import atomic, locations
from signn_sj.data.io.output import OutputGuard
from signn_sj.data.schema import Schema
from signn_sj.data.split import Split, load_split
from signn_sj.errors import InputError, translate_system_errors
from signn_sj.evaluation.calibration import Calibration
from signn_sj.features import spec
from signn_sj.features.walks import WalkVectors
from signn_sj.utils.zoo_index import CONFIG_FILE, PROGRESS_FILE

FORMAT_VERSION = 5
WEIGHTS = "model.safetensors"
NEXT_CONFIG = "config.next.json"

type Json = dict[str, Any]


class Origin(NamedTuple):
    """What a model inherits with the weights of the checkpoint that it started from."""

    weights_sha256: str
    feature_seed: int
    window: int  # As in `Shape`.
    nodes: int


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that is stored of a model."""

    settings: Json
    schema: Schema
    split: Split
    source: Json  # Where its data was, and how that was read.
    origin: Origin | None
    weights: dict[str, Tensor]
    neurons: dict[str, Json]  # By module name: each one's class, and its numbers outside `weights`.
    vectors: WalkVectors | None
    calibration: Calibration | None
    report: Json


@translate_system_errors()
def save(checkpoint: Checkpoint, directory: Path, overwrite: bool = False) -> None:
    """Write into a directory that is empty, or with `overwrite` over another checkpoint."""
    protect_inputs(checkpoint.source, directory)
    with atomic.lock_directory(directory):
        if not overwrite:
            validate_empty(directory, "`overwrite=True` replaces it")
        write(checkpoint, directory)


def protect_inputs(source: Json, directory: Path) -> None:
    """Reject a directory in which a checkpoint would replace one of the data's files."""
    OutputGuard([source]).validate_files(
        *(directory / name for name in (CONFIG_FILE, NEXT_CONFIG, WEIGHTS, PROGRESS_FILE))
    )


def validate_empty(directory: Path, advice: str) -> None:
    """Reject a directory that is not empty."""
    if contents := atomic.list_directory(directory):
        raise InputError(
            f"{directory} is not empty: it has {contents[0]}. Choose another directory; {advice}."
        )


def write(checkpoint: Checkpoint, directory: Path) -> None:
    """Write into a directory that the caller owns."""
    tensors = dict(checkpoint.weights)
    tensors |= {f"split.{k}": torch.tensor(x) for k, x in checkpoint.split.to_arrays().items()}
    if checkpoint.vectors:
        tensors["walks.keys"] = torch.tensor(checkpoint.vectors.keys.view(np.int64))
        tensors["walks.values"] = torch.from_numpy(checkpoint.vectors.values)
    weights = safetensors.torch.save(tensors)
    salts = {
        "split": checkpoint.split.salt,
        "walks": checkpoint.vectors and checkpoint.vectors.salt,
    }
    config = {
        "format_version": FORMAT_VERSION,
        "feature_version": spec.VERSION,
        "settings": checkpoint.settings,
        "neurons": checkpoint.neurons,
        "origin": checkpoint.origin and checkpoint.origin._asdict(),
        "report": checkpoint.report,
        "source": locations.make_paths_relative(checkpoint.source, directory),
        "schema": checkpoint.schema.to_json(),
        "salts": salts,
        "calibration": checkpoint.calibration and asdict(checkpoint.calibration),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    config["config_sha256"] = checksum = _compute_checksum(config)
    locations.save_locations(checkpoint.source, directory, checksum)
    for salt in filter(None, (*salts.values(), checkpoint.schema.signal_salt)):
        if secret := salt.get_secret():
            locations.write_private(salt.cache_path, secret)
    # At every moment one of the two configs matches the weights.
    atomic.write_bytes(directory / NEXT_CONFIG, json.dumps(config, indent=1).encode() + b"\n")
    atomic.write_bytes(directory / WEIGHTS, weights)
    atomic.replace_file(directory / NEXT_CONFIG, directory / CONFIG_FILE)


def read(directory: Path) -> Checkpoint:
    """The checkpoint in a directory, of this format or of an earlier one."""
    config = _read_config(directory / CONFIG_FILE)
    try:
        weights = (directory / WEIGHTS).read_bytes()
    except OSError as error:
        raise InputError(
            f"{directory / WEIGHTS} cannot be read: {error.strerror}. Copy the whole directory."
        ) from None
    digest = hashlib.sha256(weights).hexdigest()
    if digest != config["weights_sha256"] and (directory / NEXT_CONFIG).exists():
        config = _read_config(directory / NEXT_CONFIG)
    if digest != config["weights_sha256"]:
        raise InputError(
            f"{directory / WEIGHTS} is truncated, damaged or from another run: its checksum is not "
            f"the one in {CONFIG_FILE}. Copy the checkpoint again."
        )
    tensors = safetensors.torch.load(weights)
    migrate_checkpoint(config, tensors)
    salts = {name: IdSalt(*salt) for name, salt in config["salts"].items() if salt}
    names = [name for name in tensors if name.startswith("split.")]
    arrays = {name.removeprefix("split."): tensors.pop(name).numpy() for name in names}
    vectors = None
    if "walks.keys" in tensors:
        keys = tensors.pop("walks.keys").numpy().view(np.uint64)
        vectors = WalkVectors(keys, tensors.pop("walks.values").numpy(), salts.get("walks"))
    calibration = config["calibration"]
    return Checkpoint(
        settings=config["settings"],
        schema=Schema.from_json(config["schema"]),
        split=load_split(arrays, salts.get("split")),
        source=locations.resolve_paths(config["source"], directory, config["config_sha256"]),
        origin=config["origin"] and Origin(**config["origin"]),
        weights=tensors,
        neurons=config["neurons"],
        vectors=vectors,
        calibration=calibration
        and Calibration(**calibration | {"bias": tuple(calibration["bias"])}),
        report=config["report"],
    )


def _read_config(path: Path) -> Json:
    try:
        config: Json = json.loads(path.read_bytes())
        is_newer = (
            config["format_version"] > FORMAT_VERSION or config["feature_version"] > spec.VERSION
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is truncated, damaged or no checkpoint of ours ({error!r}). Copy it again."
        ) from None
    if is_newer:
        raise InputError(f"{path} has a newer format than this release reads. Upgrade signn_sj.")
    if config.get("config_sha256") != _compute_checksum(config):
        raise InputError(
            f"{path} has been edited, so it may not describe its weights. Restore it; to use other "
            "data, pass that beside the checkpoint."
        )
    return config


def _compute_checksum(config: Json) -> str:
    content = {key: value for key, value in config.items() if key != "config_sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
