"""From any source to a `TemporalGraph`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from signn_sj.data.graph import TemporalGraph, Timeline
from signn_sj.data.graph.build import Tables, assemble
from signn_sj.data.graph.snapshot_rules import OutlierTimeError, choose_timeline
from signn_sj.data.io import datasets, research_layout
from signn_sj.data.io.locations import path_exists
from signn_sj.data.io.options import (
    CONFIRMATIONS,
    FILES,
    ReadOptions,
    get_user_options,
    inherit_options,
)
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.id_validation import validate_id_formats
from signn_sj.data.io.sources import graph_objects
from signn_sj.data.io.sources.files import get_container_file
from signn_sj.data.io.sources.parts import align_to_steps, assign_snapshot_times, validate_order
from signn_sj.data.io.tables.edges import open_edge_table, read_edge_file, read_edge_table
from signn_sj.data.io.tables.features import read_features
from signn_sj.data.io.tables.labels import read_labels
from signn_sj.data.io.tables.matrix import count_positional_nodes
from signn_sj.data.io.tables.nodes import collect_endpoints
from signn_sj.data.io.tables.signals import read_signals, read_signals_in_order
from signn_sj.data.leakage import validate_no_label_copies
from signn_sj.errors import InputError, translate_system_errors
from signn_sj.utils.paths import expand_user_path, resolve_real_path


class _ReadResult(NamedTuple):
    tables: Tables
    timeline: Timeline
    results: dict[str, ParseResult]  # For "edges", and for each of `FILES` that was read.
    has_snapshots: bool = False  # Whether each file or frame was one snapshot.


@translate_system_errors()
def read_edges(data: Any, timeline: Timeline | None = None, **options: Any) -> TemporalGraph:
    """Read a temporal graph from a file, a directory or an object in memory.

    The columns are found by their names and values. Where two readings are plausible, the error
    names the option that chooses between them.

    Args:
        data: The edges. This is a file, a directory or an archive, a DataFrame, a NetworkX graph,
            a PyTorch Geometric `TemporalData`, or a list that has one DGL graph, NetworkX graph or
            DataFrame for each snapshot. With `signals=`, it may also be an adjacency matrix.
        timeline: The rule that cuts time into snapshots. Pass `model.schema.timeline` for the same
            snapshots as that model. By default the rule follows `every=` or `snapshots=`, or is
            chosen from the times.
        options: The reading options of the command line, with underscores for dashes.
            `labels`, `features` and `signals` give tables about the nodes, as paths or DataFrames.
            `src`, `dst`, `time`, `end`, `weight`, `edge_type`, `edge_label`, `edge_sign` and
            `edge_features` choose columns of the edge table, by name or by position from 1.
            `node`, `label` and `label_time` choose columns of the tables about nodes.
            `src_type`, `dst_type` and `node_type` give node types, and `directed` the direction.
            `snapshots` or `every` sets the snapshots. `label_kind`, `date_order`, `decimal` and
            `encoding` say how to interpret the cells. `key` names the columns that identify an
            edge, and `skip_incomplete` skips edges without a source, a target or a time.
            `allow_corrections`, `allow_jump`, `allow_new_scale` and `allow_new_ids` confirm data
            that a trained model would reject.

    Returns:
        The graph, with its labels, features and signals.

    Raises:
        InputError: If the data cannot be read, or can be read in more than one way.
    """
    requested = ReadOptions(**options)
    source: dict[str, Any] = {}
    if isinstance(data, str | Path):
        source["data"] = str(resolve_real_path(data))
        data = expand_user_path(data)
    data = graph_objects.load_graph_object(data)
    is_list = isinstance(data, list | tuple)
    effective = requested  # Plus the options that a graph object implies.
    parts = list(data) if is_list else [data]
    if parts and all(map(graph_objects.is_networkx, parts)):
        effective = graph_objects.add_networkx_options(parts, requested)
    parts = [graph_objects.to_edge_table(part) for part in parts]
    data = parts if is_list else parts[0]

    if requested.signals is not None:
        loaded = _read_with_signals(data, effective)
    elif isinstance(data, Path) and research_layout.is_research_layout(data):
        tables, default_timeline, edges = research_layout.read_research_layout(data, effective)
        loaded = _ReadResult(tables, default_timeline, {"edges": edges})
    elif is_list and not (data and all(isinstance(part, pd.DataFrame) for part in data)):
        tables = graph_objects.read_dgl_graphs(data)
        loaded = _ReadResult(tables, Timeline(0.0, 1.0), {}, has_snapshots=True)
    else:
        loaded = _read_edge_list(data, effective, timeline)
    if loaded.has_snapshots:
        if requested.snapshots is not None or requested.every is not None:
            raise InputError("The edges are already snapshots. Remove `snapshots=` and `every=`.")
        source["snapshot_files"] = True
    return _build_graph(loaded, timeline, effective, requested, source)


@translate_system_errors()
def load_dataset(name: str, timeline: Timeline | None = None, **options: Any) -> TemporalGraph:
    """Load a named dataset, such as `"dblp"` or `"wikipedia"`.

    Its files come from the directory that the environment variable `SIGNN_DATA` names, or from the
    cache, or else are downloaded. Their checksums are verified. For a dataset that has no
    download, the error says where to get the files.

    Args:
        name: The dataset's name, in any letter case. The error for an unknown name lists them all.
        timeline: The rule that cuts time into snapshots. Pass `model.schema.timeline` for the same
            snapshots as that model. The default is the dataset's own rule.
        options: Options of `read_edges`. Use `snapshots` or `every` for other snapshots,
            `directed` for the direction, and `labels`, `features` or `signals` to replace the
            dataset's own tables.

    Returns:
        The dataset as a graph.

    Raises:
        InputError: If there is no such dataset, or its files are missing or corrupt.
    """
    requested = ReadOptions(**options)
    if requested.directed is None and datasets.read_card(name.lower()).get("directed"):
        requested = replace(requested, directed=True)
    tables, default_timeline = datasets.read_dataset(name, requested)
    results = {}
    if requested.signals is not None:
        signals, _, results["signals"] = read_signals(requested, collect_endpoints(tables.edges))
        tables = replace(tables, signals=signals)
    loaded = _ReadResult(tables, default_timeline, results)
    return _build_graph(loaded, timeline, requested, requested, {"dataset": name.lower()})


def open_graph(data: Any, timeline: Timeline | None = None, **options: Any) -> TemporalGraph:
    """A dataset's name, or else anything that `read_edges` takes."""
    if isinstance(data, str) and data.lower() in datasets.list_datasets():
        return load_dataset(data, timeline, **options)
    with translate_system_errors():
        if isinstance(data, str) and not get_container_file(expand_user_path(data)).exists():
            names = ", ".join(datasets.list_datasets())
            raise InputError(f"{data} is no file, folder or dataset. The datasets are {names}.")
    return read_edges(data, timeline, **options)


def _read_edge_list(data: Any, options: ReadOptions, timeline: Timeline | None) -> _ReadResult:
    has_dates = timeline.dates if timeline else None
    if isinstance(data, Path):
        edges, dates, result, part_names = read_edge_file(data, options, has_dates)
    else:
        timed = not isinstance(data, list) or options.time not in (None, "none")
        edges, dates, result, part_names = read_edge_table(data, options, has_dates, timed)
    if "snapshot" in edges:
        validate_order(part_names)
        edges = assign_snapshot_times(edges, np.arange(len(part_names) + 2.0))
        return _ReadResult(Tables(edges), Timeline(0.0, 1.0), {"edges": result}, has_snapshots=True)
    try:
        rule = options.snapshots, options.every
        timeline = timeline or choose_timeline(edges["time"], dates, *rule)
    except OutlierTimeError as error:
        table = open_edge_table(data, options, timed=True)
        location = table.columns[0].locate(error.row) if len(table) == len(edges) else table.name
        raise InputError(f"{location}: {error}") from None
    return _ReadResult(Tables(edges), timeline, {"edges": result})


def _read_with_signals(data: Any, options: ReadOptions) -> _ReadResult:
    """Edges without times exist from the first signal on."""
    if options.snapshots is not None or options.every is not None:
        raise InputError("The signals' times define the steps. Remove `snapshots=` and `every=`.")
    edges, edge_dates, result, part_names = read_edge_table(data, options, timed=None)
    if count := count_positional_nodes(result):
        signals, dates, signal_result = read_signals_in_order(options, count)
        ids = signals.rows["node"].array
        edges = edges.assign(src=ids[edges["src"].to_numpy()], dst=ids[edges["dst"].to_numpy()])
    else:
        signals, dates, signal_result = read_signals(options, collect_endpoints(edges))
    if not result.has_header and _begins_with_header(edges, signals.rows):
        header_options = replace(options, src=edges["src"][0], dst=edges["dst"][0])
        edges, edge_dates, result, _ = read_edge_table(data, header_options, timed=None)
    if len(part_names) > 1 and "snapshot" in edges:
        validate_order(part_names)
        starts = align_to_steps(part_names, signals.rows["time"], dates)
        edges = assign_snapshot_times(edges, starts)
    elif "time" not in edges:
        edges["time"] = signals.rows["time"].min()
    elif edge_dates != dates:
        raise InputError("The edges and the signals must both have dates, or both numeric times.")
    timeline = choose_timeline(edges["time"], dates, snapshots=1)  # A forecast has no snapshots.
    results = {"edges": result, "signals": signal_result}
    return _ReadResult(Tables(edges, signals=signals), timeline, results)


def _begins_with_header(edges: pd.DataFrame, signal_rows: pd.DataFrame) -> bool:
    """Whether the first edge joins two words that have no signals and no other edge."""
    first = {edges["src"][0], edges["dst"][0]}
    others = (edges["src"][1:], edges["dst"][1:], signal_rows["node"])
    are_words = all(isinstance(cell, str) and not cell.isdecimal() for cell in first)
    return are_words and not any(ids.isin(first).any() for ids in others)


def _build_graph(
    loaded: _ReadResult,
    model_timeline: Timeline | None,
    options: ReadOptions,
    requested: ReadOptions,
    source: dict[str, Any],
) -> TemporalGraph:
    """Read the node tables, and assemble and validate the graph.

    `options` are the `requested` ones, plus those that a graph object implies.
    """
    tables = loaded.tables
    results = dict(loaded.results)
    present = {*results, *(name for name in FILES if getattr(options, name) is not None)}
    present |= {"signals"} if tables.signals else set()
    if "dataset" not in source:
        present |= {"labels"} if tables.labels is not None else set()
        present |= {"edge labels"} if {"edge_label", "edge_value"} & {*tables.edges} else set()
    requested.validate_use(present)
    timeline = model_timeline if model_timeline and not tables.signals else loaded.timeline
    if options.labels is not None or options.features is not None:
        nodes = collect_endpoints(tables.edges)
        column = None
        if options.labels is not None:
            labels, results["labels"] = read_labels(options, nodes, timeline.dates)
            tables = replace(tables, labels=labels)
            column = next(name for name, role in results["labels"].columns if role == "label")
        if options.features is not None:
            # Under a model's timeline the graph may have grown, or be cut short.
            count = None if model_timeline else timeline.count_snapshots(tables.edges["time"])
            features, results["features"] = read_features(
                replace(options, label=column), nodes, timeline, count
            )
            tables = replace(tables, features=features)
    edge_result = results.get("edges", ParseResult())
    directed = edge_result.directed if options.directed is None else options.directed
    source = _describe_source(source, requested)
    source["readings"] = {table: asdict(result) for table, result in results.items()}
    graph = assemble(tables, timeline, bool(directed), source)
    if not model_timeline:
        graph.limit_snapshots()
    if not edge_result.is_verbatim:
        validate_id_formats(graph.ids)
    if not options.stored:  # A model's features were validated in training.
        validate_no_label_copies(graph)
    pa.default_memory_pool().release_unused()  # No later step allocates from Arrow's pool.
    return graph


def _describe_source(source: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """The `source` that a checkpoint stores. In-memory tables make the data path unusable."""
    stored = {}
    for name in (option.name for option in get_user_options()):
        value = getattr(options, name)
        if name in FILES and value is not None:
            if not isinstance(value, str | Path):
                source = {k: v for k, v in source.items() if k not in ("data", "dataset")}
                continue
            value = str(resolve_real_path(value))
        if value is not None and name not in ("snapshots", "every", *CONFIRMATIONS):
            stored[name] = value.item() if hasattr(value, "item") else value  # For JSON.
    return {**source, "options": stored, "confirmations": options.confirmations}


def read_with_schema(
    source: dict[str, Any], timeline: Timeline, data: object, options: dict[str, Any]
) -> TemporalGraph:
    """Read `data` with a model's `timeline` and stored options. None reads the training data."""
    if options.keys() & {"snapshots", "every"}:
        raise InputError(
            f"The checkpoint fixes the snapshots ({timeline}). Remove `snapshots=` and `every=`."
        )
    if data is None:
        stored = source.get("dataset") or source.get("data")
        if stored is None:
            raise InputError("This model was trained on data in memory. Pass the edge file too.")
        if "data" in source and not path_exists(stored):
            raise InputError(
                f"The training data is not at {stored}. Put it there, or pass the edge file too."
            )
        data = stored
    for name in FILES:
        path = source.get("options", {}).get(name)
        if path and name not in options and not path_exists(path):
            raise InputError(
                f"The training's {name} are not at {path}. Put them there, or pass `{name}=`."
            )
    return open_graph(data, timeline, **inherit_options(source, options))
