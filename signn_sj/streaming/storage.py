"""A stream's directory: one safetensors file, so that a save happens whole or not at all."""

import hashlib
import io
import itertools
import json
import uuid
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from signn_sj.checkpoint.migrations import migrate_stream_source
from signn_sj.checkpoint.weights import copy_weights, describe_neurons
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import EDGE_LABELS, FeatureTable, Tables, assemble, disassemble
from signn_sj.data.io import atomic
from signn_sj.engine.state import EncoderState, KeyedTensors
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.models.registry import QUESTIONS
from signn_sj.streaming.undo import UndoRecord

FORMAT_VERSION = 3
STATE = "state.safetensors"


class StoredStream(NamedTuple):
    graph: TemporalGraph
    state: EncoderState
    undo_record: UndoRecord | None
    revision: str | None  # Of the saved state that this one came from.


def write(directory: Path, model: Model, stored: StoredStream) -> str:
    """Save over the state's own revision, and no other. Returns the new revision."""
    graph, state, undo, revision = stored
    tables = disassemble(graph)
    frames = {
        "edges": tables.edges,
        "labels": tables.labels,
        "rows": tables.features and tables.features.rows,
        "labels_before": undo.labels if undo else None,
        "edges_before": undo.replaced_edges.reset_index(names="position") if undo else None,
    }
    tensors = {
        name: torch.frombuffer(bytearray(frame.to_parquet(index=False)), dtype=torch.uint8)
        for name, frame in frames.items()
        if frame is not None
    }
    if tables.features:
        tensors["features"] = torch.tensor(tables.features.values[:]).contiguous()
    for kind in ("inputs", "neurons", "outputs"):
        for index, (keys, values) in getattr(state, kind).items():
            name = f"{kind}/{'.'.join(map(str, index))}"
            tensors[f"{name}/keys"] = torch.tensor(keys.view(np.int64))
            tensors |= {f"{name}/{i}": value.cpu().contiguous() for i, value in enumerate(values)}
    header = {
        "format_version": FORMAT_VERSION,
        "model": _compute_identity(model),
        "revision": uuid.uuid4().hex,
        "neurons": describe_neurons(model),
        "done": state.snapshot_count,
        "source": graph.source,
        "before": (undo.edge_count, undo.feature_row_count) if undo else None,
    }
    header["checksum"] = _compute_checksum(header, tensors)
    with atomic.lock_directory(directory):
        contents = atomic.list_directory(directory)
        if contents and (
            STATE not in contents or _read_header(directory / STATE)["revision"] != revision
        ):
            raise InputError(
                f"{directory} holds other files, another stream, or a later state of this one. "
                "Nothing was saved: choose another directory, or load this one and repeat the "
                "update."
            )
        with atomic.write_atomically(directory / STATE) as scratch:
            safetensors.torch.save_file(tensors, scratch, {"signn": json.dumps(header)})
    return str(header["revision"])


def read(directory: Path, model: Model) -> StoredStream:
    header = _read_header(directory / STATE)
    # The copies release the memory map. Windows cannot replace a file that is mapped.
    tensors = {k: x.clone() for k, x in safetensors.torch.load_file(directory / STATE).items()}
    has_checksum = header["format_version"] > 1
    if has_checksum and header.get("checksum") != _compute_checksum(header, tensors):
        raise _create_damage_error(directory / STATE, "its checksum differs")
    if header["model"] != _compute_identity(model):
        raise InputError(
            f"The stream in {directory} belongs to another checkpoint. Use that one, or a new directory."
        )

    def read_frame(name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(io.BytesIO(tensors[name].numpy().tobytes()))
        except (OSError, ValueError, KeyError) as error:
            raise _create_damage_error(directory / STATE, error) from None

    features = None
    if "features" in tensors:
        features = FeatureTable(
            read_frame("rows"), tensors["features"].numpy(), model.schema.feature_names
        )
    tables = Tables(read_frame("edges"), read_frame("labels"), features)
    source = migrate_stream_source(header, model.schema, model.settings.family == QUESTIONS)
    graph = assemble(tables, model.schema.timeline, model.schema.directed, source)
    undo = None
    if counts := header.get("before"):
        if "edges_before" in tensors:
            replaced = read_frame("edges_before").set_index("position")
        else:  # Up to format 2, an update only filled in missing labels.
            replaced = tables.edges.iloc[counts[2] if counts[2:] else []]
            for name in replaced.columns.intersection(EDGE_LABELS):
                replaced[name] = replaced[name].mask(np.ones(len(replaced), bool))
        undo = UndoRecord(counts[0], counts[1], read_frame("labels_before"), replaced)
    # Without a checksum (format 1), or for other neurons, their state is computed anew.
    if not has_checksum or header.get("neurons") != describe_neurons(model):
        return StoredStream(graph, EncoderState(), undo, header["revision"])
    state = EncoderState(header["done"])
    for name in (name.removesuffix("/keys") for name in tensors if name.endswith("/keys")):
        kind, index = name.split("/")
        parts = itertools.takewhile(
            tensors.__contains__, (f"{name}/{i}" for i in itertools.count())
        )
        values = [tensors[part].to(model.device) for part in parts]
        table = KeyedTensors(tensors[f"{name}/keys"].numpy().view(np.uint64), tuple(values))
        getattr(state, kind)[tuple(map(int, index.split(".")))] = table
    return StoredStream(graph, state, undo, header["revision"])


def _read_header(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header: dict[str, Any] = json.loads(file.metadata()["signn"])
        is_newer = header["format_version"] > FORMAT_VERSION
    except (OSError, safetensors.SafetensorError, TypeError, KeyError, ValueError) as error:
        raise _create_damage_error(path, error) from None
    if is_newer:
        raise InputError(f"{path} has a newer format than this release reads. Upgrade signn_sj.")
    return header


def _create_damage_error(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is missing, truncated, damaged or no stream state ({cause}). Restore it, or start "
        "a new stream."
    )


def _compute_checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    """A CRC-32 of all that the file holds. It finds damage, several times as fast as a hash would."""
    content = {key: value for key, value in header.items() if key != "checksum"}
    checksum = zlib.crc32(json.dumps(content, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.contiguous().numpy().data, checksum)
    return checksum


def _compute_identity(model: Model) -> str:
    weights = safetensors.torch.save(copy_weights(model))
    timeline = asdict(model.schema.timeline)
    del timeline["per_second"]  # Streams of format 1 were named without it.
    return hashlib.sha256(json.dumps(timeline).encode() + weights).hexdigest()
