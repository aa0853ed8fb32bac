"""Conversion of what earlier releases stored to the current formats, one version after the other."""

import re
from typing import Any

import numpy as np
from torch import Tensor

from signn_sj.data.graph.hashing import format_hashes, hash_text
from signn_sj.data.graph.horizon import NO_HORIZON, is_immediate
from signn_sj.data.io.options import EDGE_ROLES, FILES
from signn_sj.data.schema import Schema
from signn_sj.data.validation.scale import Scale

type Json = dict[str, Any]
_HASHED_NAME = re.compile(r"node[0-9a-f]{16}")
_DECILE_SCORES = (-1.28, 0.0, 1.28)


def migrate_checkpoint(config: Json, tensors: dict[str, Tensor]) -> None:
    """Change a config and its tensors in place."""
    version = config["format_version"]
    settings = config["settings"]
    schema = config["schema"]
    if version < 2:  # There was one task, and its label inputs were one-hot however many.
        settings["task"] = "node"
        settings["label_dims"] = max(len(schema["classes"]), 32)
    if version < 3:  # A forecast named its nodes in plain text.
        schema["signal_nodes"] = format_hashes(hash_text(schema.get("signal_nodes", [])))
        config["calibration"] = None
    if version < 4:  # Every model stored all settings. `change_settings` drops the unread ones.
        config |= {"neurons": {}, "origin": None}
        config["report"].pop("nodes", None)
        if settings["activation"] == "lif":
            settings["activation"] = "blif"
            if settings["encoder"] == "signn":
                settings["neuron"] = "one_sided_blif"
        for name in tensors.keys() & {"mean", "deviation"}:
            tensors[f"head.{name}"] = tensors.pop(name)
    if version < 5:
        config["salts"] = {}
        _migrate_schema(schema)
        config["source"] = _migrate_source(config["source"], schema)
        settings |= {"warm_start": False, "optimizer": "adamw"}
        if settings["task"] == "edge":  # Without a horizon, labels were inputs at once.
            horizon = settings.get("horizon")
            if not isinstance(horizon, str) or horizon == NO_HORIZON:
                settings["horizon"] = "0"
            elif is_immediate(horizon):
                settings["label_memory"] = False


def _migrate_schema(schema: Json) -> None:
    schema["history"] = {
        "last_time": schema.pop("last_time"),
        "endpoints": schema.pop("edge_fingerprints"),
        "node_features": schema.pop("feature_fingerprints"),
        "counts": schema.pop("edge_counts", []),
    }
    names = schema["feature_names"]
    if hashed := sorted(filter(_HASHED_NAME.fullmatch, names)):  # Columns named after nodes.
        ranks = {name: f"node{rank}" for rank, name in enumerate(hashed)}
        schema["feature_names"] = [ranks.get(name, name) for name in names]
        schema["history"]["node_features"] = []  # The names were a part of these hashes.
    schema |= {"signal_salt": None, "scales": {}}
    for kind, prefix in (("edge", "edge_"), ("node", "")):
        coders = schema.get("edge_coders" if prefix else "feature_coders", ())
        for name, coder in zip(schema.get(f"{prefix}feature_names", ()), coders, strict=False):
            if coder and coder["knots"] and coder["knots"][0] > 0:
                deciles = np.interp(_DECILE_SCORES, coder["scores"], coder["knots"])
                schema["scales"][f"the {kind} feature {name!r}"] = Scale.from_quantiles(*deciles)


def migrate_stream_source(header: Json, schema: Schema, has_summary_head: bool) -> Json:
    """Return the `source` of a stream's header, in the current format."""
    if header["format_version"] >= 3:
        return header["source"]
    # Its history has passed the checks of its own release, which had none for a summary head.
    confirmations = ["allow_corrections"] * has_summary_head
    source = _migrate_source(header["source"], schema.to_json())
    return source | {"is_stream": True, "confirmations": confirmations}


def _migrate_source(source: Json, schema: Json) -> Json:
    """Express the reading rules of releases up to 0.2.0 as explicit parse results.

    Where they cannot express how a file was read, the check of the history refuses it.
    """
    source = dict(source)
    if source.get("dataset") == "dblp":
        source["dataset"] = "dblp_rebuilt"
    options = source["options"] = source.get("options", {})
    is_shipped = "dataset" in source and not options.keys() & set(FILES)
    if source.pop("rules", 2 if is_shipped else 1) > 1:
        return source
    timeline = schema["timeline"]
    formats: Json = {"has_row_names": True, "is_verbatim": True, "has_posix_zones": True}
    if timeline["dates"]:
        year = (
            np.datetime64(int(timeline["origin"]), "s").astype("datetime64[Y]").astype(int) + 1970
        )
        formats["first_year"] = int(year) - 10
    results: Json = {name: {"columns": []} for name in ("edges", *options.keys() & set(FILES))}
    is_positional = not (timeline["dates"] or options.keys() & {*EDGE_ROLES, "signals"})
    if is_positional and not source.get("snapshot_files"):  # For three columns without a header.
        results["edges"]["columns"] = [["1", "src"], ["2", "dst"], ["3", "time"]]
    results |= source.get("readings", {})
    for name, key in (("edges", "edge_classes"), ("labels", "classes")):
        if name in results:
            results[name]["classes"] = [c for c in schema.get(key, ()) if isinstance(c, str)]
    return source | {"readings": {name: result | formats for name, result in results.items()}}
