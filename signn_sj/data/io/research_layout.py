"""The directory layout of the SiGNN and SpikeNet repositories."""

import functools
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from signn_sj.data.graph import Timeline
from signn_sj.data.graph.build import Tables
from signn_sj.data.graph.snapshot_rules import build_distinct_timeline, choose_timeline
from signn_sj.data.io.cache import ParsedEdges, get_cached_edges
from signn_sj.data.io.options import TYPE_ROLES, ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.cells import parse_ids
from signn_sj.data.io.sources.files import is_metadata_file
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.tables.edges import read_edge_file
from signn_sj.data.io.tables.features import count_array_snapshots, read_array_features
from signn_sj.data.io.tables.labels import read_labels
from signn_sj.data.io.tables.nodes import collect_endpoints
from signn_sj.errors import InputError

_LABELS = "node2label.txt"
_PATENT_EDGES = "patent_edges.json"
_PATENT_NODES = "patent_nodes.json"
# The paper joins this many distinct times into a snapshot.
_TMALL_MERGE = 10
_PATENT_MERGE = 2


def is_research_layout(directory: Path) -> bool:
    return (directory / _LABELS).exists() or (directory / _PATENT_EDGES).exists()


def read_research_layout(
    directory: Path, options: ReadOptions
) -> tuple[Tables, Timeline, ParseResult]:
    """`NAME.txt`, `node2label.txt` and perhaps `NAME.npy`, or Patent's two JSON files."""
    times_per_snapshot: int | None
    nodes = functools.cache(lambda: collect_endpoints(edges))
    if (directory / _PATENT_EDGES).exists():
        name = "patent"
        times_per_snapshot = _PATENT_MERGE
        file = directory / _PATENT_EDGES
        edges, dates, result, _ = get_cached_edges(
            file, name, None, None, lambda: _read_patent_edges(file)
        )
        labels = _read_integer_lists(directory / _PATENT_NODES, {"node": 0, "label": 3})
    else:
        files = sorted(directory.glob("*.txt"))
        files = [f for f in files if f.name != _LABELS and not is_metadata_file(f)]
        files = [f for f in files if f.stem == directory.resolve().name] or files
        if len(files) != 1:
            raise InputError(
                f"{directory} needs one edge file beside {_LABELS}, such as "
                f"{directory.resolve().name}.txt, but has {[f.name for f in files] or 'none'}."
            )
        name = files[0].stem
        times_per_snapshot = _TMALL_MERGE if name == "tmall" else None
        # The layout fixes the columns, and has one node type.
        layout: dict[str, Any] = {"src": 1, "dst": 2, "time": 3} | dict.fromkeys(TYPE_ROLES, "none")
        has_no_roles = all(getattr(options, role) is None for role in layout)
        is_standard = has_no_roles and _has_three_columns(files[0])
        edge_options = replace(options, **layout) if is_standard else options
        edges, dates, result, _ = read_edge_file(files[0], edge_options)
        label_options = replace(options, labels=directory / _LABELS, node=None, label=None)
        labels, _ = read_labels(label_options, nodes(), dates)

    path = directory / f"{name}.npy"
    has_array = path.exists() and options.features is None
    if has_array and times_per_snapshot is None and (steps := count_array_snapshots(path)):
        times_per_snapshot = math.ceil(edges["time"].nunique() / steps)
    if times_per_snapshot is None or options.snapshots is not None or options.every is not None:
        # A model supplies its own timeline. Otherwise use even snapshots, as published.
        snapshots = 1 if options.stored else options.snapshots
        timeline = choose_timeline(edges["time"], dates, snapshots, options.every, keep_even=True)
    else:
        timeline = build_distinct_timeline(edges["time"], times_per_snapshot)
    features = None
    if has_array:
        count = timeline.count_snapshots(edges["time"])
        features = read_array_features(path, nodes(), timeline, count, standardize=True)
    if features and name == "tmall":  # Its rows are the labelled nodes first, then the others.
        labelled = labels["node"].to_numpy()
        order = np.concatenate([labelled, np.setdiff1d(features.rows["node"], labelled)])
        features.rows["node"] = order[features.rows["node"]]
    return Tables(edges, labels, features), timeline, result


def _has_three_columns(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.fullmatch(rb"\d+\s+\d+\s+[\d.]+\s*", file.readline(200)))


def _read_patent_edges(path: Path) -> ParsedEdges:
    edges = _read_integer_lists(path, {"src": 0, "dst": 1, "time": 2})
    years = (edges["time"] // 10000).astype(float)
    return ParsedEdges(edges.assign(time=years), False, ParseResult())


def _read_integer_lists(path: Path, positions: dict[str, int]) -> pd.DataFrame:
    """Lines such as `[1, 2, 19750107]`. They are parsed as a table, and never evaluated."""
    table = read_table(path, ReadOptions(), "edges", ())
    columns = {}
    if table.header or len(table.columns) <= max(positions.values()):
        table.fail("expected one list of numbers on each line, from the first")
    for role, position in positions.items():
        column = table.columns[position]
        column = replace(column, values=pc.utf8_trim(column.values, "[]() "))
        columns[role] = parse_ids(column)
        if not pd.api.types.is_integer_dtype(columns[role]):
            is_invalid = ~columns[role].str.fullmatch(r"0|[1-9]\d{0,17}")
            column.fail_if(is_invalid, "is not an integer. Download the file again.")
    return pd.DataFrame(columns)
