"""Inference of the column roles of an edge table. Ambiguous tables raise an `InputError`."""

import re
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.data.io.inference.column_names import (
    ROLE_NAMES,
    are_endpoint_names,
    are_two_type_names,
    get_stem,
    is_id_name,
    normalize_name,
)
from signn_sj.data.io.inference.column_profile import MIN_SAMPLE_ROWS, ColumnProfile
from signn_sj.data.io.inference.layouts import Layout, detect_layout
from signn_sj.data.io.inference.time_column import MAX_INFERRED_COLUMNS, find_time
from signn_sj.data.io.options import EDGE_ROLES, TYPE_ROLES, ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.cells import try_parse_numbers
from signn_sj.data.io.sources.table import RawColumn, RoleColumns, Table
from signn_sj.data.io.tables.matrix import has_reordered_rows

ENDPOINTS = ("src", "dst")
_AMBIGUOUS_ENDPOINTS = (
    "cannot infer the node columns. Name them with `src=` and `dst=`, or for events "
    'of one node with `src=` and `dst="none"`'
)
_QUANTITY = re.compile("amount|price|quantity|qty|value|total|spend|cost|revenue|rating|count")
_SNAPSHOT_NAME = re.compile(
    r"(?i)day|week|month|year|snap|step|time|graph|^t_?\d|\d{4}-?\d\d-?\d\d"
)
_PART_NAME = re.compile(r"(?i)part|chunk|shard|split|batch|^\D*$")


def find_columns(table: Table, options: ReadOptions, timed: bool | None) -> RoleColumns:
    """The column for each role that has one. With `timed=None`, a time column is optional."""
    roles = [role for role in EDGE_ROLES if timed is not False or role not in ("time", "end")]
    requested = {role: getattr(options, role) for role in roles}
    requested |= {role: None for role in TYPE_ROLES if getattr(options, role) is None}
    endpoints = ENDPOINTS[:1] if options.dst == "none" else ENDPOINTS
    assigned = table.get_requested(requested)
    stored_roles = table.stored.roles if table.stored else set()
    required = {*endpoints, *["time"] * bool(timed), *(stored_roles & requested.keys())}
    is_complete = bool(stored_roles) and required <= assigned.keys()
    # A new column such as `weight` still gets its role, so that the model's validation rejects it.
    assigned = _assign_by_name(table, assigned, requested)
    for role in TYPE_ROLES:
        column = table.lookup(getattr(options, role) or "")
        # `src_type="user"` names a type, even if the column of sources is called "user".
        endpoint_columns = table.get_unassigned(assigned)[: len({*ENDPOINTS} - assigned.keys())]
        if column is not None and column not in (*assigned.values(), *endpoint_columns):
            assigned[role] = column
    missing = [role for role in endpoints if role not in assigned]
    if not (is_complete or timed is False or "time" in assigned):
        time = find_time(table, table.get_unassigned(assigned), len(missing), bool(timed))
        assigned |= {"time": time} if time else {}
    return assigned | _assign_by_position(table, assigned, missing)


def _assign_by_name(table: Table, assigned: RoleColumns, requested: dict[str, Any]) -> RoleColumns:
    """Extend `assigned` by conventional column names. The time role is inferred separately."""
    if table.header and not (assigned.keys() & set(ENDPOINTS) or requested["dst"]):
        assigned |= _find_endpoint_pair(table, table.get_unassigned(assigned))
    unset_roles = [role for role, value in requested.items() if value is None and role != "time"]
    return table.assign_by_name(assigned, unset_roles)


def _find_endpoint_pair(table: Table, columns: list[RawColumn]) -> RoleColumns:
    """The only pair of columns whose names denote a source and a target, if any."""
    candidates = permutations(columns[:MAX_INFERRED_COLUMNS], 2)
    pairs = [pair for pair in candidates if _may_be_endpoints(*pair, columns)]
    pairs = [pair for pair in pairs if all(map(_is_id_or_symbol, pair))] or pairs
    if len(pairs) > 1:
        choices = ", or ".join(f"{src.name} and {dst.name}" for src, dst in pairs[:4])
        table.fail(f"the nodes could be {choices}. Choose with `src=` and `dst=`")
    return dict(zip(ENDPOINTS, pairs[0], strict=True)) if pairs else {}


def _may_be_endpoints(src: RawColumn, dst: RawColumn, columns: list[RawColumn]) -> bool:
    if are_two_type_names(src.name, dst.name):  # The user is the source, or else the first.
        ranks = [(get_stem(c.name) != "user", columns.index(c)) for c in (src, dst)]
        return ranks[0] < ranks[1]
    is_other = re.search("type|time|date|day|year", src.key)  # src_type and dst_type
    return are_endpoint_names(src.name, dst.name) and not (is_other or src.profile.is_dates)


def _is_id_or_symbol(column: RawColumn) -> bool:
    """Among several candidate pairs, such names take precedence over attribute columns."""
    return is_id_name(column.name) or column.key in ("i", "j", "u", "v", "src", "dst")


def _assign_by_position(table: Table, assigned: RoleColumns, missing: list[str]) -> RoleColumns:
    remaining = [column for column in table.get_unassigned(assigned) if not column.is_partition_key]
    surplus = len(remaining) - len(missing)
    if surplus < 0 or (surplus and missing and table.header):
        table.fail(_AMBIGUOUS_ENDPOINTS)
    endpoints = dict(zip(missing, remaining, strict=False))
    is_between = not table.header and assigned.get("time") in table.columns[1:2]
    is_displaced = any(column.key in ROLE_NAMES["time"] for column in endpoints.values())
    if endpoints and "time" in assigned and (is_between or is_displaced):
        table.fail(
            f"column {assigned['time'].name} looks like nodes. If it is the time, name `src=` and "
            "`dst=` too"
        )
    if len(missing) == 2 and surplus and _is_third_an_endpoint(*(c.profile for c in remaining[:3])):
        table.fail(
            "the nodes could be the first two columns, or others. Name them with `src=` and `dst=`, "
            "as in `src=1` `dst=3` `edge_type=2` for a knowledge graph"
        )
    source = (assigned | endpoints)["src"]
    if "dst" in endpoints and _is_quantity(endpoints["dst"]) and not _is_quantity(source):
        src, dst = source.name, endpoints["dst"].name
        table.fail(
            f"column {dst} looks like amounts, not node ids. If each event has one node, pass "
            f'`src="{src}"` `dst="none"`. If they are nodes, pass `dst="{dst}"`'
        )
    return endpoints


def _is_quantity(column: RawColumn) -> bool:
    return bool(_QUANTITY.fullmatch(column.key)) or column.profile.has_fractions


def _is_third_an_endpoint(
    first: ColumnProfile, second: ColumnProfile, third: ColumnProfile
) -> bool:
    """Whether the third column is more likely an endpoint than one of the two before it.

    The first may be a row index. The second may be a relation, as in a knowledge graph.
    """
    if len(first.cells) < MIN_SAMPLE_ROWS or third.is_ratings or len(third.distinct) < 3:
        return False
    overlap = first.get_overlap(second)
    is_index = first.is_row_index and second.get_overlap(third) > overlap
    has_more_values = len(third.distinct) > len(second.distinct)
    is_relation = has_more_values and first.get_overlap(third) > max(1.5 * overlap, 0.2)
    is_narrow = 4 * len(second.distinct) < min(len(first.distinct), len(third.distinct))
    return is_index or is_relation or (is_narrow and not (third.has_fractions or third.is_amounts))


def infer_header(table: Table, timed: bool | None) -> Table:
    """Add a header that only the endpoint columns reveal, or remove pandas' default one."""
    names = [name for name in table.header or () if name]
    if names and names == [str(i) for i in range(len(names))]:  # pandas, for a frame without names.
        if timed is None and has_reordered_rows(table):
            return table  # The header has the ids that define the row order.
        columns = [replace(c, name=str(i + 1)) for i, c in enumerate(table.get_unassigned({}))]
        return replace(table, header=None, columns=columns)
    first = table.get_first_row()
    if table.header or timed or len(first) < 2 or not table.columns[0].separator:
        return table
    # Without a time column, two words that occur only in first rows may be column names.
    part_index = np.zeros(len(table)) if table.part_index is None else table.part_index
    is_first = np.diff(part_index, prepend=-1) != 0
    src, dst = (np.asarray(pc.is_in(c.values, pa.array(first[:2]))) for c in table.columns[:2])
    if first[0].isdecimal() or not np.array_equal(src | dst, is_first & src & dst):
        return table
    if len(first[0]) > 4 and are_endpoint_names(*first[:2]) and src[is_first].all():
        return table.take(np.append(0, np.flatnonzero(~is_first))).with_first_row_as_header()
    is_resolved = table.stored or table.columns[0].options.src or is_first.all()
    if src[is_first].all() and is_first.sum() > 1 and not is_resolved:
        table.fail(
            f'every file begins with {first[0]} and {first[1]}. If that is a header, pass `src="'
            f'{first[0]}"` `dst="{first[1]}"`. If it is an edge, pass `src=1` `dst=2`'
        )
    return table


def has_time_column(table: Table, options: ReadOptions) -> bool:
    """Whether a multi-file table has a time column. Otherwise each file is a snapshot."""
    if options.time is not None:
        return options.time != "none"
    if table.stored and (table.stored.columns or table.stored.is_verbatim):
        return "time" in table.stored.roles
    if table.header:
        return "time" in infer_columns(table, options, None).roles
    requested = [getattr(options, role) for role in EDGE_ROLES[3:]] + (options.edge_features or [])
    requested_columns = {str(name): c for name in requested if (c := table.lookup(name))}
    columns = table.get_unassigned(requested_columns)
    if len(columns) < 3:
        return False
    first, second, third = (column.profile for column in columns[:3])
    has_later_endpoints = second.get_overlap(third) > first.get_overlap(second)
    is_time_first = first.is_dates or first.is_unix or has_later_endpoints
    for index, column in enumerate(columns):
        is_candidate = index > 1 or column.profile.is_dates or (index == 0 and is_time_first)
        if is_candidate and (column.profile.is_calendar or _increases_across_parts(table, column)):
            return True
    name = table.part_paths[0].name
    if _PART_NAME.search(name):
        return True
    if not _SNAPSHOT_NAME.search(name):
        table.fail(
            "these files may be parts of one table, or snapshots. Name the time column with "
            '`time=`, or make each file a snapshot with `time="none"`'
        )
    return False


def _increases_across_parts(table: Table, column: RawColumn) -> bool:
    """Whether the numbers vary, and each file's minimum is at least the previous maximum."""
    if (numbers := try_parse_numbers(column)) is None or table.part_index is None:
        return False
    starts = np.flatnonzero(np.diff(table.part_index, prepend=-1))
    low, high = np.minimum.reduceat(numbers, starts), np.maximum.reduceat(numbers, starts)
    return len(starts) > 1 and high[-1] > low[0] and bool((low[1:] >= high[:-1]).all())


def infer_columns(table: Table, options: ReadOptions, timed: bool | None) -> ParseResult:
    """Infer each column's role. A stored result that matches the table is reused.

    The result has only declared `node_types`. `infer_node_types` infers others from the ids.
    """
    layout = detect_layout(table, weights_ignored=options.weight is not None)
    features = select_columns(table, options, "edge_features")
    options = _apply_layout(table, options, layout, timed)
    assigned = find_columns(replace(table, reserved=[*features.values()]), options, timed)
    roles = dict.fromkeys(features.values(), "edge_feature")
    roles |= {column: role for role, column in assigned.items()}
    if table.stored:
        return table.describe(roles)
    return table.describe(roles, directed=layout.directed, node_types=layout.node_types)


def select_columns(table: Table, options: ReadOptions, option: str) -> RoleColumns:
    """The columns that a list-valued option names, by normalized name."""
    stored = [normalize_name(name) for name, _ in table.stored.columns] if table.stored else []
    by_position = not table.header and len(stored) == len(table.columns)
    columns = {}
    for requested in getattr(options, option) or ():
        name = normalize_name(requested) or requested
        key = stored.index(name) + 1 if by_position and name in stored else requested
        if (column := table.lookup(key)) is None:
            table.fail(f"there is no column {requested!r} for `{option}=`")
        columns[name] = column
    return columns


def _apply_layout(
    table: Table, options: ReadOptions, layout: Layout, timed: bool | None
) -> ReadOptions:
    """Set the layout's columns, except for roles and positions that `options` already uses."""
    if timed and layout.columns and "time" not in layout.columns and options.time is None:
        table.fail("KONECT has the times in a fourth column, and this network has none")
    used_columns = {table.lookup(getattr(options, role)) for role in EDGE_ROLES}
    columns: dict[str, Any] = {
        role: position
        for role, position in layout.columns.items()
        if getattr(options, role) is None
        and table.lookup(position) not in used_columns
        and not (table.stored and role == "weight")
    }
    return replace(options, **columns)
