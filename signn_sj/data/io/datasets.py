"""Named datasets: their cards, checksum-verified files and readers."""

import hashlib
import importlib.metadata
import json
import os
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph, Timeline
from signn_sj.data.graph.build import FeatureTable, Tables
from signn_sj.data.graph.snapshot_rules import build_distinct_timeline, choose_timeline
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.research_layout import read_research_layout
from signn_sj.data.io.sources.parts import join_snapshots
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array
from signn_sj.utils.paths import get_bundled_directory, get_cache_directory

_LAST_STEP = 26  # The archives store 27 steps as fractions from 0 to 1.


def list_datasets() -> list[str]:
    return sorted(path.stem for path in get_bundled_directory("datasets").glob("*.toml"))


def read_card(name: str) -> dict[str, Any]:
    if name not in list_datasets():
        raise InputError(f"Unknown dataset {name!r}: expected one of {', '.join(list_datasets())}.")
    return tomllib.loads((get_bundled_directory("datasets") / f"{name}.toml").read_text("utf-8"))


def read_dataset(name: str, options: ReadOptions) -> tuple[Tables, Timeline]:
    name = name.lower()
    card = read_card(name)
    if directory := _find_manual_directory(name, card):
        return read_research_layout(directory, options)[:2]
    paths = [fetch_file(get_data_directory(name), file) for file in card["files"]]
    tables = _READERS[card["format"]](*paths)
    times = tables.edges["time"]
    has_default_rule = options.snapshots is None and options.every is None
    if has_default_rule and "times_per_snapshot" in card:
        return tables, build_distinct_timeline(times, card["times_per_snapshot"])
    width = card.get("snapshot_seconds")
    if has_default_rule and width:
        return tables, Timeline(float(times.min()), float(width), dates=True)
    rule = options.snapshots, options.every
    return tables, choose_timeline(times, bool(width), *rule, keep_even=True)  # As on its card.


def _find_manual_directory(name: str, card: dict[str, Any]) -> Path | None:
    """Return the directory of the files that the user has fetched, or None to use `files`."""
    if "manual" not in card:
        return None
    directory = Path(os.environ.get("SIGNN_DATA", "")) / name
    if all((directory / file).exists() for file in card["manual"]["files"]):
        return directory
    if "files" in card:
        return None
    raise InputError(
        f"{name} has no download. Get {' and '.join(card['manual']['files'])} from "
        f"{card['manual']['where']}, and pass their directory as the data."
    )


def read_published_strata(graph: TemporalGraph) -> tuple[Array, Array] | None:
    """Return the strata [N] and the order of nodes that reproduce a dataset's published split.

    Such a split takes the nodes in the order of the label file, and sorts the classes as text.
    """
    name = get_unchanged_dataset(graph)
    if name is None or not (card := read_card(name)).get("splits_in_file_order"):
        return None
    file = card["files"][1]
    directory = _find_manual_directory(name, card)
    path = directory / file["name"] if directory else fetch_file(get_data_directory(name), file)
    ids = pd.read_csv(path, sep=r"\s+", header=None, dtype=str)[0]
    order = graph.names.get_indexer(ids)
    ranks = np.array(graph.classes, str).argsort().argsort()
    return np.append(ranks, -1)[graph.labels], order[order >= 0]


def get_data_directory(name: str) -> str:
    """Return the name of a dataset's directory in `SIGNN_DATA`, and in the cache."""
    return read_card(name).get("folder", name)


def get_unchanged_dataset(graph: TemporalGraph) -> str | None:
    """Return the name of the graph's dataset, unless it has none or other labels."""
    source = graph.source
    return source["dataset"] if "dataset" in source and "labels" not in source["options"] else None


def fetch_file(dataset: str, file: dict[str, str]) -> Path:
    """The verified path of a card's file: from a package, `SIGNN_DATA`, or a download."""
    path = None
    if "package" in file:
        path = Path(str(importlib.metadata.distribution(file["package"]).locate_file(file["path"])))
    elif "SIGNN_DATA" in os.environ:
        path = Path(os.environ["SIGNN_DATA"]) / dataset / file["name"]
    if path and path.exists():
        if hashlib.sha256(path.read_bytes()).hexdigest() != file["sha256"]:
            raise InputError(
                f"{path} does not match the sha256 on the card of {dataset}. Replace it, or "
                "pass it as your own data."
            )
        return path

    import pooch  # Slow to import, and seldom needed.

    checksum = f"sha256:{file['sha256']}"
    try:
        return Path(
            pooch.retrieve(file["url"], checksum, file["name"], get_cache_directory() / dataset)
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot download {file['url']}: {error}\nDownload it yourself to "
            f"DIR/{dataset}/{file['name']}, and set SIGNN_DATA=DIR."
        ) from None


def _read_csv_pair(edges: Path, labels: Path, **csv_options: Any) -> Tables:
    return Tables(
        pd.read_csv(edges, names=["src", "dst", "time"], dtype={"time": float}, **csv_options),
        pd.read_csv(labels, names=["node", "label"], **csv_options),
    )


def _read_npy_archive(archive: Path) -> Tables:
    """Edges stored both ways as .npy files in a zip."""
    with np.load(archive) as data:
        arrays = {Path(key).name: data[key] for key in data if not key.endswith("/")}
    src, dst = arrays["edge_index"]
    time = (np.round(arrays["time"].astype(float) * _LAST_STEP) / _LAST_STEP).round(6)
    edges = pd.DataFrame({"src": src, "dst": dst, "time": time})[src <= dst]
    return Tables(edges, pd.DataFrame({"node": np.arange(len(arrays["y"])), "label": arrays["y"]}))


def _read_rebuilt_dblp(early_archive: Path, full_archive: Path) -> Tables:
    """One archive has every line of the first 25 snapshots; the other has the last two."""
    with zipfile.ZipFile(early_archive) as archive, archive.open("dblp.txt") as file:
        edges = pd.read_csv(file, sep=r"\s+", names=["src", "dst", "time"])
    endpoints = ["src", "dst"]
    edges[endpoints] = pd.factorize(edges[endpoints].to_numpy().ravel())[0].reshape(-1, 2)
    tables = _read_npy_archive(full_archive)
    late = tables.edges[tables.edges["time"] > 24.5 / _LAST_STEP].sort_values("time", kind="stable")
    return Tables(pd.concat([edges, late], ignore_index=True), tables.labels)


def _read_messages(path: Path) -> Tables:
    edges = pd.read_csv(path, names=["src", "dst", "time"], header=0)
    elapsed = pd.to_datetime(edges["time"], format="%m/%d/%y %I:%M %p") - pd.Timestamp(0)
    return Tables(edges.assign(time=elapsed.dt.total_seconds()))


def _read_ratings(path: Path) -> Tables:
    return Tables(pd.read_csv(path, names=["src", "dst", "edge_sign", "time"]))


def _read_interactions(path: Path) -> Tables:
    """DyGLib's layout."""
    edges = pd.read_csv(path, usecols=["u", "i", "ts"], dtype={"ts": float})
    return Tables(edges.rename(columns={"u": "src", "i": "dst", "ts": "time"}))


def _read_page_edits(path: Path) -> Tables:
    return Tables(_read_interactions(path).edges.assign(src_type="user", dst_type="page"))


def _read_bans(path: Path) -> Tables:
    """Each edit is labelled with whether its user is banned right after it."""
    edits = _read_page_edits(path).edges
    labels = pd.read_csv(path, usecols=["label"]).assign(node=edits["src"], time=edits["time"])
    labels = labels.groupby(["node", "time"], as_index=False).max()
    return Tables(edits, labels.assign(node_type="user"))


def _build_signal_table(nodes: Any, values: Any, name: str = "cases") -> FeatureTable:
    time = np.arange(len(values), dtype=np.float64).repeat(len(nodes))
    rows = pd.DataFrame({"node": np.tile(nodes, len(values)), "time": time})
    return FeatureTable(rows, np.array(values, np.float64).reshape(-1, 1), (name,))


def _read_chickenpox(path: Path) -> Tables:
    data = json.loads(path.read_bytes())
    names = np.array(sorted(data["node_ids"], key=data["node_ids"].get))
    edges = pd.DataFrame(names[data["edges"]], columns=["src", "dst"]).assign(time=0.0)
    return Tables(edges, signals=_build_signal_table(names, data["FX"]))


def _read_england_covid(path: Path) -> Tables:
    data = json.loads(path.read_bytes())
    pairs, weights = (data["edge_mapping"][key] for key in ("edge_index", "edge_weight"))
    days = [
        pd.DataFrame(pairs[day], columns=["src", "dst"]).assign(weight=weights[day])
        for day in sorted(pairs, key=int)
    ]
    signals = _build_signal_table(np.arange(len(data["y"][0])), data["y"])
    return Tables(join_snapshots(days), signals=signals)


def _read_road_sensors(adjacency: Path, speeds: Path) -> Tables:
    """The matrix is symmetric, and in the order of the speeds' columns."""
    table = pd.read_csv(speeds)
    sensors = table.columns.astype(int).to_numpy()
    weights = np.triu(pd.read_csv(adjacency, header=None).to_numpy(), 1)
    src, dst = weights.nonzero()
    edges = pd.DataFrame({"src": sensors[src], "dst": sensors[dst], "weight": weights[src, dst]})
    signals = _build_signal_table(sensors, table.to_numpy(), "speed")
    return Tables(edges.assign(time=0.0), signals=signals)


_READERS: dict[str, Callable[..., Tables]] = {
    "csv": lambda *files: _read_csv_pair(*files, header=0),
    "text": lambda *files: _read_csv_pair(*files, sep=" "),
    "arrays": _read_npy_archive,
    "bans": _read_bans,
    "dblp_rebuilt": _read_rebuilt_dblp,
    "chickenpox": _read_chickenpox,
    "england_covid": _read_england_covid,
    "interactions": _read_interactions,
    "messages": _read_messages,
    "page_edits": _read_page_edits,
    "ratings": _read_ratings,
    "road_sensors": _read_road_sensors,
}
