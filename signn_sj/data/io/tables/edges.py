"""Parsing of an edge table: a `ParseResult` is applied to its cells."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.data.graph.build import EDGE_LABELS, FEATURE
from signn_sj.data.graph.hashing import hash_rows, mix
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.data.io.cache import ParsedEdges, get_cached_edges
from signn_sj.data.io.inference.edge_columns import (
    ENDPOINTS,
    has_time_column,
    infer_columns,
    infer_header,
    select_columns,
)
from signn_sj.data.io.inference.layouts import infer_node_types
from signn_sj.data.io.options import (
    EDGE_OPTIONS,
    EDGE_ROLES,
    FORMAT_OPTIONS,
    TYPE_ROLES,
    ReadOptions,
)
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.attributes import (
    parse_classes,
    parse_feature,
    try_parse_numeric_labels,
)
from signn_sj.data.io.parsing.cells import parse_ids, parse_numbers, validate_magnitude
from signn_sj.data.io.parsing.id_validation import NULL_IDS
from signn_sj.data.io.parsing.times import compute_residuals, parse_times
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.sources.table import RawColumn, RoleColumns, Table
from signn_sj.data.io.tables.matrix import name_matrix_index, read_matrix
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_OVERLAP_ROWS = 3  # Fewer consecutive rows may be equal by chance.
_SKIP_ADVICE = "skip and count such rows with `skip_incomplete=True`"


def read_edge_file(path: Path, options: ReadOptions, dates: bool | None = None) -> ParsedEdges:
    """`read_edge_table`, through the cache."""
    key = [getattr(options, name) for name in (*EDGE_OPTIONS, *FORMAT_OPTIONS, "label_kind")]
    stored = options.stored.get("edges")
    return get_cached_edges(path, key, dates, stored, lambda: read_edge_table(path, options, dates))


def open_edge_table(source: Any, options: ReadOptions, timed: bool | None) -> Table:
    """The unparsed table that `read_edge_table` reads."""
    table = read_table(name_matrix_index(source), options, "edges", EDGE_ROLES + TYPE_ROLES)
    return infer_header(table, None if table.part_paths else timed) if len(table) else table


def read_edge_table(
    source: Any,
    options: ReadOptions,
    dates: bool | None = None,
    timed: bool | None = True,
    may_be_empty: bool = False,
) -> ParsedEdges:
    """Infer and parse. Where each file is a snapshot, the edges have a `snapshot` and no `time`.

    With `timed=False` each file is one. With `timed=None` a single file needs no times, and may
    also be an adjacency matrix.
    """
    table = open_edge_table(source, options, timed)
    if not (len(table) or may_be_empty):
        raise InputError(f"{table.name} has no edges.")
    if table.part_paths and timed is not False:
        timed = has_time_column(table, options)
    elif timed is None and (matrix_edges := read_matrix(table, options)):
        return matrix_edges
    timed = False if options.time == "none" else timed
    parsed = parse_edges(table, infer_columns(table, options, timed), options, dates)
    if timed is False and "snapshot" not in parsed.table:
        parsed.table["snapshot"] = 0
    return parsed


def parse_edges(
    table: Table, result: ParseResult, options: ReadOptions, dates: bool | None
) -> ParsedEdges:
    """Parse the cells, and add the formats that they reveal to `result`."""
    row_count = len(table)
    if options.skip_incomplete:
        table = _drop_incomplete_rows(table, result)
    roles = {column: role for column, (_, role) in zip(table.columns, result.columns, strict=True)}
    roles = {column: role for column, role in roles.items() if role != "ignored"}
    for column in (column for column in roles if column.absent_from):
        table.fail(f"{column.absent_from} lacks the column {column.name}")
    assigned = {role: column for column, role in roles.items()}
    edges, dates = _parse_role_columns(table, assigned, dates)
    if table.part_index is not None and "time" not in edges:
        edges["snapshot"] = table.part_index

    features = {}
    categories = []
    for name, column in select_columns(table, options, "edge_features").items():
        values = parse_feature(column, name in table.stored.categories if table.stored else None)
        is_category = isinstance(values, pd.Series)
        features[FEATURE + name + CATEGORY * is_category] = values
        categories += [name] * is_category
    edges = pd.concat([edges, pd.DataFrame(features)], axis=1) if features else edges

    types = _get_requested_types(table, assigned, options)
    node_types = result.node_types if types is None and "dst" in assigned else ()
    node_types = infer_node_types(table, assigned, edges) if node_types is None else node_types
    for role, name in (types or dict(zip(TYPE_ROLES, node_types, strict=False))).items():
        edges[role] = pd.Categorical.from_codes(np.zeros(len(edges), np.int8), [name])
    dtypes = {end: "int64" for end in ENDPOINTS if pd.api.types.is_integer_dtype(edges[end])}
    has_numeric_times = "time" in assigned and not dates and len(table)
    if has_numeric_times and str(assigned["time"].values[0]).isdecimal():
        dtypes["time"] = "int64"
    if options.key:
        edges = _apply_key(table, roles, edges, options)
    elif table.part_index is not None and "time" in edges:
        _validate_disjoint(table, edges, table.part_index)
    result = table.describe(
        roles,
        node_types=node_types,
        directed=result.directed,
        categories=tuple(categories),
        dtypes=dtypes | result.dtypes,
        skipped_rows=row_count - len(table),
        replaced_rows=len(table) - len(edges),
    )
    return ParsedEdges(edges, dates, result, tuple(path.name for path in table.part_paths))


def _drop_incomplete_rows(table: Table, result: ParseResult) -> Table:
    is_complete = np.ones(len(table), bool)
    for column, (_, role) in zip(table.columns, result.columns, strict=True):
        if role in (*ENDPOINTS, "time"):
            text = pc.utf8_trim_whitespace(column.values.cast(pa.string())).fill_null("")
            is_complete &= ~np.asarray(pc.is_in(text, pa.array(["", *NULL_IDS])))
    if len(table) and not is_complete.any():
        table.fail("no row has a source, a target and a time")
    return table.take(np.flatnonzero(is_complete))


def _validate_disjoint(table: Table, edges: pd.DataFrame, part_index: Array) -> None:
    """Reject a file whose first rows are consecutive rows of another file, as in a backup."""
    starts = np.flatnonzero(np.diff(part_index, prepend=-1))
    starts = starts[np.diff(starts, append=len(edges)) >= _OVERLAP_ROWS]
    rows = np.flatnonzero(edges["time"][: 1 - _OVERLAP_ROWS].isin(edges["time"][starts]))
    runs = [hash_rows(edges.iloc[rows + offset]) for offset in range(_OVERLAP_ROWS)]
    matches = pd.DataFrame({"row": rows, "part": part_index[rows], "run": reduce(mix, runs)})
    matches = matches[runs[0] != runs[1]]
    first_rows = matches[matches["row"].isin(starts)]
    matches = first_rows.merge(matches, on="run").query("part_x != part_y")
    for row, other_row in zip(matches["row_x"], matches["row_y"], strict=True):
        locate = table.columns[0].locate
        raise InputError(
            f"The rows from {locate(row)} on repeat those from {locate(other_row)} on, and would count "
            "twice. Remove the copy, or name the columns that identify an edge with `key=`."
        )


def _apply_key(
    table: Table, roles: dict[RawColumn, str], edges: pd.DataFrame, options: ReadOptions
) -> pd.DataFrame:
    """Add a hash of the `key` columns. The last row of each key replaces its first."""
    columns = list(select_columns(table, options, "key").values())
    cells = [edges[roles[c]] if roles.get(c) == "time" else parse_ids(c) for c in columns]
    key = pd.Series(hash_rows(pd.concat(cells, axis=1, ignore_index=True)))
    if "time_residual" in edges and "time" in map(roles.get, columns):
        key += edges["time_residual"].astype(np.int64).astype(np.uint64)
    last_rows = key.index.to_series().groupby(key).transform("last").to_numpy()
    identity = edges.filter(["src", "dst", "time"])
    is_other = (identity != identity.iloc[last_rows].to_numpy()).sum(axis=1) > 1
    problem = "is also the key of another edge. `key=` must name columns that identify one."
    columns[0].fail_if(is_other, problem)
    for name in edges.columns.intersection(EDGE_LABELS):  # A missing label erases no known one.
        edges[name] = edges[name].groupby(key).ffill()
    return edges.assign(key=key).iloc[last_rows[~key.duplicated()]].reset_index(drop=True)


def _get_requested_types(
    table: Table, assigned: RoleColumns, options: ReadOptions
) -> dict[str, str] | None:
    """The constant node types that `options` gives, or None if no option or column has types."""
    requested = {role: getattr(options, role) for role in TYPE_ROLES if role not in assigned}
    names = {role: str(name) for role, name in requested.items() if name is not None}
    if "none" in names.values():
        if set(names.values()) != {"none"} or len(requested) < 2:
            raise InputError(f"{table.name}: set both node types to 'none', or neither.")
        return {}
    if len(names) == len(requested):
        return names
    if names or len(requested) < 2:
        raise InputError(f"{table.name}: name both node types, with `src_type=` and `dst_type=`.")
    return None


def _parse_role_columns(
    table: Table, assigned: RoleColumns, dates: bool | None
) -> tuple[pd.DataFrame, bool]:
    with ThreadPoolExecutor() as pool:  # Arrow releases the interpreter lock.
        roles = [role for role in (*ENDPOINTS, "edge_type", *TYPE_ROLES) if role in assigned]
        advice = {role: _SKIP_ADVICE if role in ENDPOINTS else "remove the row" for role in roles}
        ids = pool.map(lambda role: parse_ids(assigned[role], advice=advice[role]), roles)
        time_advice = f"Correct it, name the right column with `time=`, or {_SKIP_ADVICE}."
        time = None
        if "time" in assigned:
            time, dates = parse_times(assigned["time"], dates, advice=time_advice)
        edges: dict[str, Any] = dict(zip(roles, ids, strict=True))
    edges.setdefault("dst", edges["src"])  # An event of one node is a self-loop.
    if time is not None:
        edges["time"] = time
        if (residuals := compute_residuals(assigned["time"], time, bool(dates))) is not None:
            edges["time_residual"] = residuals
    if "end" in assigned:
        if time is None:
            table.fail('`end=` requires a time column. Pass `time=`, or `end="none"`')
        end = replace(assigned["end"], formats=dict(assigned["time"].formats))
        edges["end"], _ = parse_times(end, dates, missing=np.inf)
        end.fail_if(edges["end"] < time, "is earlier than the edge's time. See `end=`.")
    if "weight" in assigned:
        weight_advice = 'Weights must be positive; `weight="none"` ignores them.'
        edges["weight"] = parse_numbers(assigned["weight"], weight_advice)
        is_valid = (edges["weight"] > 1e-30) & (edges["weight"] < 1e30)
        assigned["weight"].fail_if(~is_valid, f"is not a valid weight. {weight_advice}")
    if {"edge_label", "edge_sign"} <= assigned.keys():
        raise InputError(f"{table.name}: set `edge_label=` or `edge_sign=` to 'none'.")
    if "edge_label" in assigned:
        if (numbers := try_parse_numeric_labels(assigned["edge_label"])) is None:
            edges["edge_label"] = parse_classes(assigned["edge_label"])
        else:
            edges["edge_value"] = numbers
    if "edge_sign" in assigned:
        edges["edge_sign"] = parse_numbers(assigned["edge_sign"], "For classes, use `edge_label=`.")
        validate_magnitude(assigned["edge_sign"], edges["edge_sign"], "a rating")
    return pd.DataFrame(edges, copy=False), time is not None and bool(dates)
