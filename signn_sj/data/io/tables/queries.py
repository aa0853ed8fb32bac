"""Queries and splits that refer to a graph's nodes, parsed with the formats of its source."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph, Timeline
from signn_sj.data.io.inference.column_names import ROLE_NAMES
from signn_sj.data.io.options import ReadOptions, inherit_formats
from signn_sj.data.io.parsing.cells import parse_ids
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.sources.table import RoleColumns, Table
from signn_sj.data.io.tables.edges import open_edge_table, read_edge_table
from signn_sj.data.io.tables.labels import assign_dated_columns, is_time_like
from signn_sj.data.io.tables.nodes import parse_node_rows
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_IGNORED_ROLES = ("end", "weight", "edge_type", "edge_label", "edge_sign")
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class PairQueries(NamedTuple):
    src: Array  # Node indices.
    dst: Array
    time: Array | None
    cells: pd.DataFrame  # The unparsed table.


def _get_query_options(graph: TemporalGraph) -> ReadOptions:
    return inherit_formats(graph.source, dict.fromkeys(_IGNORED_ROLES, "none"))


def read_pairs(table: Any, graph: TemporalGraph) -> PairQueries:
    """A file or a DataFrame with the rows `src,dst[,time]`, about the nodes of a graph."""
    options = _get_query_options(graph)
    edges, dates, result, _ = read_edge_table(table, options, graph.timeline.dates, timed=None)
    _validate_time_kind(dates and "time" in edges, graph.timeline)
    src, dst = (_find_endpoints(edges, end, graph) for end in ("src", "dst"))
    if isinstance(table, pd.DataFrame):
        cells = table
    else:
        raw_table = open_edge_table(table, options, timed=None)
        roles = {name: role for name, role in result.columns if role != "ignored"}
        columns = [c.values.to_pandas().rename(c.name) for c in raw_table.get_unassigned({})]
        cells = pd.concat(columns, axis=1)
        cells = cells if raw_table.header else cells.rename(columns=roles)
    return PairQueries(src, dst, edges["time"].to_numpy() if "time" in edges else None, cells)


def _find_endpoints(edges: pd.DataFrame, end: str, graph: TemporalGraph) -> Array:
    """The node indices. In a typed graph, an id needs no type if that endpoint has only one."""
    ids = edges[end].astype(str)
    if graph.typed and f"{end}_type" in edges:
        return graph.find(edges[f"{end}_type"].astype(str) + ":" + ids)
    types = pd.unique(graph.node_type[getattr(graph, end)])
    if graph.typed and len(types) == 1 and not ids.isin(graph.names).all():
        return graph.find(f"{graph.node_types[types[0]]}:" + ids)
    return graph.find(ids)


def read_time(value: object, graph: TemporalGraph, option: str = "as_of") -> float:
    """Parse a number, a date, or either as text. `option` is the name for error messages."""
    table = pd.DataFrame({"src": [0], "dst": [1], "time": [value]})
    try:
        edges, dates, *_ = read_edge_table(table, _get_query_options(graph), graph.timeline.dates)
    except InputError as error:
        cause = str(error).partition("column time: ")[2].partition(" Correct it")[0]
        example = graph.timeline.format_time(graph.time.max())
        raise InputError(f"`{option}=` needs a time such as {example}. {cause}") from None
    _validate_time_kind(dates, graph.timeline)
    return float(edges["time"].iloc[0])


def _validate_time_kind(are_dates: bool, timeline: Timeline) -> None:
    if are_dates and not timeline.dates:
        example = timeline.format_time(timeline.origin)
        raise InputError(f"The model's times are numbers, such as {example}, and not dates.")


class NodeQueries(NamedTuple):
    node: Array  # Node indices.
    time: Array | None
    cells: pd.DataFrame  # The unparsed table.


def read_node_queries(source: Any, graph: TemporalGraph) -> NodeQueries:
    """A file or a DataFrame with the rows `node[,time]`, in the format of the label table."""
    table, assigned = _open_node_table(source, graph)
    remaining = table.get_unassigned(assigned)
    if "time" not in assigned:
        if len(remaining) == 1 and (not table.header or is_time_like(remaining[0])):
            assigned["time"] = remaining[0]
        elif any(map(is_time_like, remaining)):
            table.fail("cannot infer the time column. Name it 'time'")
    nodes, time = _parse_nodes(table, assigned, graph)
    if time is not None:
        assigned["time"].fail_if(~np.isfinite(time), "is not a time.")
    if isinstance(source, pd.DataFrame):
        return NodeQueries(nodes, time, source)
    names = {} if table.header else {column: role for role, column in assigned.items()}
    columns = [c for c in table.columns if c in assigned.values() or c in remaining]
    cells = [column.values.to_pandas().rename(names.get(column, column.name)) for column in columns]
    return NodeQueries(nodes, time, pd.concat(cells, axis=1))


def read_parts(source: Any, graph: TemporalGraph) -> dict[str, Array]:
    """From the rows `node,part`: the nodes of "train", "validation" and "test"."""
    table, assigned = _open_node_table(source, graph)
    columns = table.find_named(ROLE_NAMES["part"], assigned) or table.get_unassigned(assigned)
    if len(columns) != 1:
        table.fail("cannot infer the column of the parts. Name it 'part'")
    part = parse_ids(columns[0]).astype(str).str.lower().map(_PARTS)
    columns[0].fail_if(part.isna(), "is not train, validation or test.")
    assigned.pop("time", None)
    nodes, _ = _parse_nodes(table, assigned, graph)
    is_conflict = part != part.groupby(nodes).transform("first")
    assigned["node"].fail_if(is_conflict, "is in another part in an earlier row. Keep one.")
    return {name: np.unique(nodes[part == name]) for name in _PARTS.values()}


def _open_node_table(source: Any, graph: TemporalGraph) -> tuple[Table, RoleColumns]:
    options = inherit_formats(graph.source, {}, "node_type")
    table = read_table(source, options, "labels", ("node", "node_type", "time", "part"))
    if not len(table):
        table.fail("it has no rows")
    assigned = assign_dated_columns(table, options, _get_all_nodes(graph), label="none")
    assigned.pop("label", None)  # Ignore a column with the name of the training labels.
    return table, assigned


def _get_all_nodes(graph: TemporalGraph) -> pd.DataFrame:
    return graph.node_table(np.arange(graph.num_nodes)).astype(str)


def _parse_nodes(
    table: Table, assigned: RoleColumns, graph: TemporalGraph
) -> tuple[Array, Array | None]:
    rows = parse_node_rows(table, assigned, _get_all_nodes(graph), graph.timeline.dates)
    ids = rows["node"].astype(str)
    nodes = graph.find(rows["node_type"] + ":" + ids if graph.typed else ids)
    return nodes, rows["time"].to_numpy() if "time" in rows else None
