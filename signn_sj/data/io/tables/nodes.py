"""Shared by all node tables: inference of the id column and of the node type."""

import re

import numpy as np
import pandas as pd

from signn_sj.data.io.inference.column_names import (
    PERSON_TYPES,
    ROLE_NAMES,
    get_stem,
    is_id_name,
    is_type_name,
)
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parsing.cells import is_in, is_text, parse_ids
from signn_sj.data.io.parsing.id_validation import find_case_variants
from signn_sj.data.io.parsing.times import parse_times
from signn_sj.data.io.sources.table import RawColumn, RoleColumns, Table
from signn_sj.errors import InputError

TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt(ergebnis)?|all|count|average|mean|median):?",
    re.IGNORECASE,
)
TIME_NAMES = ("time", "timestamp", "date", "datetime", "snapshot")


def collect_endpoints(edges: pd.DataFrame) -> pd.DataFrame:
    """The distinct nodes of some edges: `node` as text, and `node_type` if they have types."""
    endpoints = [
        edges.filter([end, f"{end}_type"])
        .drop_duplicates()
        .astype(str)
        .set_axis(["node", "node_type"][: 1 + ("src_type" in edges)], axis=1)
        for end in ("src", "dst")
    ]
    return pd.concat(endpoints, ignore_index=True)


def assign_node_columns(
    table: Table, options: ReadOptions, nodes: pd.DataFrame, label: object
) -> RoleColumns:
    """The columns of the ids, of any types and times, and of the labels."""
    # A node table often has both an id and a name, or a birth year. Assign only certain roles.
    id_columns = [c for name in ROLE_NAMES["node"] for c in table.columns if c.key == name]
    if options.node is None and "node" not in table.get_stored_names():
        id_columns = _infer_id_columns(table, id_columns, nodes, is_labels=label is None)
    node = options.node
    if node is None and id_columns:
        node = id_columns[0].name
    assigned = table.assign_roles({"node": node, "node_type": None, "label": label})
    if time_columns := table.find_named(TIME_NAMES, assigned):
        if len(time_columns) > 1:
            first, second, *_ = time_columns
            table.fail(f"{first.name} and {second.name} could each be the time. Keep one")
        assigned["time"] = time_columns[0]
    if "node" not in assigned:
        if not (remaining := table.get_unassigned(assigned) or table.get_unnamed()):
            table.fail("cannot infer the node column. Name it with `node=`")
        assigned["node"] = remaining[0]
    return assigned


def _infer_id_columns(
    table: Table, id_columns: list[RawColumn], nodes: pd.DataFrame, is_labels: bool
) -> list[RawColumn]:
    """The id candidates, among `id_columns` and a saved index, whose values are in `nodes`."""

    def matches_nodes(column: RawColumn) -> bool:
        return bool(is_in(column.profile.cells, nodes["node"]).mean() >= 0.5)

    if not len(table):
        return id_columns
    named = table.get_unassigned({})
    typed_columns = [c for c in named[:1] if is_type_name(c.name) or is_id_name(c.name)]
    typed_columns = [column for column in typed_columns if column not in id_columns]
    if candidates := [column for column in id_columns + typed_columns if matches_nodes(column)]:
        # A serial number and the ids are ambiguous if both have id names and match nodes.
        serial, *others = candidates
        has_alternative = any(not c.values.equals(serial.values) for c in others)
        if has_alternative and serial.profile.is_row_index:
            table.get_only(candidates, "node")
        return candidates
    index = [column for column in table.get_unnamed()[:1] if matches_nodes(column)]
    if not index:
        if id_columns or not named or matches_nodes(named[0]):
            return id_columns
        return [c for c in named if is_type_name(c.name) and matches_nodes(c)]
    first = named[0].profile if len(named) > 1 else None
    if first is None or len(first.distinct) < len(first.cells) / 2 or not matches_nodes(named[0]):
        return index
    # Both could be nodes. pandas numbers its rows from 0, and R from 1, in quotes.
    saved = index[0].profile
    is_quoted = any(line.startswith('""') for line in table.preamble)
    # Two named columns of a label table are the nodes and their classes.
    if saved.cells.equals(first.cells) or (is_labels and len(named) == 2):
        return named[:1]
    if saved.cells[0] != "0" and not is_quoted and saved.distinct == set(nodes["node"].unique()):
        return index
    if index[0].separator is None and saved.is_sorted:  # The rows that a filter has kept.
        return named[:1]
    table.get_only([*index, named[0]], "node")
    return index


def drop_total_rows(
    table: Table, assigned: RoleColumns, nodes: pd.DataFrame
) -> tuple[Table, RoleColumns]:
    """Drop spreadsheet totals and repeated headers, unless their id is in `nodes`."""
    column = assigned["node"]
    if column.stored_format.is_verbatim or not is_text(column.values):
        return table, assigned
    ids = column.values.to_pandas().str.strip()
    is_filler = ids.str.fullmatch(TOTAL.pattern, case=False)
    if not column.name.isdecimal():
        is_filler |= ids == column.name
    if not is_filler.any():
        return table, assigned
    return select_rows(table, assigned, np.flatnonzero(~is_filler | is_in(ids, nodes["node"])))


def select_rows(table: Table, assigned: RoleColumns, rows: np.ndarray) -> tuple[Table, RoleColumns]:
    subset = table.take(rows)
    indices = {role: table.columns.index(column) for role, column in assigned.items()}
    return subset, {role: subset.columns[index] for role, index in indices.items()}


def parse_node_rows(
    table: Table, assigned: RoleColumns, nodes: pd.DataFrame, dates: bool, allow_new: bool = False
) -> pd.DataFrame:
    """Parse `node`, and any `time` and `node_type`. `nodes` are the endpoints of the edges."""
    rows = pd.DataFrame({"node": parse_ids(assigned["node"])})
    is_matched = is_in(nodes["node"], rows["node"])
    matched = nodes[is_matched]
    is_verbatim = assigned["node"].stored_format.is_verbatim
    if not (is_verbatim or pd.api.types.is_integer_dtype(rows["node"])):
        unknown_ids = pd.Index(rows["node"][~is_in(rows["node"], matched["node"])])
        unmatched_ids = pd.Index(nodes["node"][~is_matched])
        for table_id, edge_id in find_case_variants(unknown_ids, unmatched_ids)[:1]:
            raise InputError(
                f"{table.name} has the node {table_id!r} where the edges have {edge_id!r}. Use the "
                "same id format in both."
            )
    if matched.empty and len(rows) and not allow_new:
        raise InputError(
            f"{table.name}: none of its nodes, such as {str(rows['node'][0])!r}, is in an edge; "
            f"those look like {nodes['node'].iloc[0]!r}. Use the same id format, or name the column "
            "with `node=`."
        )
    if "time" in assigned:
        rows["time"], _ = parse_times(assigned["time"], dates, missing=-np.inf)
    if "node_type" in nodes:
        if "node_type" in assigned:
            rows["node_type"] = parse_ids(assigned["node_type"]).astype(str)
        else:
            rows["node_type"] = name = _infer_table_type(table, assigned["node"], nodes, matched)
            assigned["node"].formats["node_types"] = (name,)
        if unknown := set(rows["node_type"]) - set(nodes["node_type"].unique()):
            table.fail(f"no edge has the node type {min(unknown)!r}")
    return rows


def _infer_table_type(
    table: Table, column: RawColumn, nodes: pd.DataFrame, matched: pd.DataFrame
) -> str:
    """The type of all nodes in a table: from the options, the column name, or the ids."""
    if column.options.node_type is not None:
        return column.options.node_type
    known = nodes.drop_duplicates()["node_type"].value_counts()
    counts = matched.drop_duplicates()["node_type"].value_counts()
    if named := [name for name in known.index if get_stem(name) == get_stem(column.name)]:
        return str(named[0])
    if column.stored_format.node_types:
        return column.stored_format.node_types[0]
    if is_type_name(column.name):  # A "customer" column may match the type "user", but not "item".
        is_person = get_stem(column.name) in PERSON_TYPES
        is_compatible = [(get_stem(name) in PERSON_TYPES) == is_person for name in counts.index]
        counts = counts[is_compatible] if all(map(is_type_name, known.index)) else counts
    counts = counts[counts > 0.9 * counts.max()]
    if len(complete := counts[counts == known[counts.index]]) == 1:
        counts = complete  # It lists every node of this type, and only some of the others.
    if len(counts) != 1:
        table.fail(
            f"its ids fit the node types {sorted(counts.index if len(counts) else known.index)}. "
            "Add a node_type column, or use `node_type=`"
        )
    return str(counts.index[0])
