"""A table of nodes and their labels, which may have dates."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.io.inference.column_names import (
    ROLE_NAMES,
    is_id_name,
    is_type_name,
    normalize_name,
)
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.attributes import parse_classes, try_parse_numeric_labels
from signn_sj.data.io.parsing.cells import is_in
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.sources.table import RawColumn, RoleColumns, Table
from signn_sj.data.io.tables.nodes import (
    TIME_NAMES,
    assign_node_columns,
    drop_total_rows,
    parse_node_rows,
    select_rows,
)

# Unlike a year or a birth date, these names date a label even if each node has only one.
_DATE_NAMES = (
    "asof", "asofdate", "cutoff", "cutoffdate", "cutofftime", "snapshotdate", "labeldate",
    "labeltime", "referencedate", "observationdate", "month", "week", "day", "period", "t", "ts",
)  # fmt: skip


def read_labels(
    options: ReadOptions, nodes: pd.DataFrame, dates: bool, classes: Collection[Any] = ()
) -> tuple[pd.DataFrame, ParseResult]:
    """Read the `labels` of `Tables`. `nodes` are the endpoints of the edges.

    A table that has none of `nodes` is rejected, unless it extends known `classes`.
    """
    source = options.labels
    if isinstance(source, Mapping | pd.Series):
        series = pd.Series(source)
        defaults = ("node", "time")[: series.index.nlevels]
        names = series.index.names if len(defaults) > 1 and all(series.index.names) else defaults
        source = series.rename_axis(names).reset_index(name="label")
    table = read_table(source, options, "labels", ("node", "label", "node_type", "time"))
    if _has_id_header(table, nodes):
        table = table.with_first_row_as_header()
    assigned = assign_dated_columns(table, options, nodes, options.label)
    is_coordinate = "label" in assigned and assigned["label"].key == "y" and table.lookup("x")
    if is_coordinate and options.label is None and not table.stored:
        del assigned["label"]
    if "label" not in assigned:
        remaining = table.get_unassigned(assigned)
        if options.label_time == "none":
            remaining = [column for column in remaining if not is_time_like(column)]
        if len(remaining) != 1:
            table.fail("cannot infer the label column. Name it with `label=`")
        assigned["label"] = remaining[0]
    for _ in range(3):  # Titles, then a header.
        if table.header is None and _has_unknown_header(assigned, nodes, classes):
            table, assigned = select_rows(table, assigned, np.arange(1, len(table)))
    table, assigned = drop_total_rows(table, assigned, nodes)

    rows = parse_node_rows(table, assigned, nodes, dates, allow_new=bool(classes))
    is_dated = "time" in rows
    numbers = None if classes else try_parse_numeric_labels(assigned["label"], is_dated)
    rows["label"] = parse_classes(assigned["label"], classes) if numbers is None else numbers
    if is_dated and not options.stored:
        is_undated = np.isinf(rows["time"]) & rows["label"].notna()
        advice = 'Date every label, or ignore the dates with `label_time="none"`.'
        assigned["time"].fail_if(is_undated, f"is not a time. {advice}")
    if not (assigned["label"].stored_format.is_verbatim or classes):
        _validate_no_footer(rows, assigned["label"], nodes)
    return rows, table.describe({column: role for role, column in assigned.items()})


def assign_dated_columns(
    table: Table, options: ReadOptions, nodes: pd.DataFrame, label: object
) -> RoleColumns:
    """`assign_node_columns`, plus the date column from `label_time` or from the stored result.

    `label` is the option's value, or "none" for a table without labels.
    """
    requested = options.label_time
    if requested != "none":
        requested = table.get_stored_names().get("time", requested)
    dates = None if requested is None else table.lookup(requested)
    if dates is None and requested not in (None, "none"):
        table.fail(f"there is no column {requested!r} for `label_time=`")
    has_labels = label != "none"
    is_stored = has_labels and options.stored
    should_infer = requested is None and not (is_stored or table.find_named(TIME_NAMES, {}))
    should_infer = should_infer and len(table.get_unassigned({})) > 1 + has_labels
    if should_infer:
        selected = [table.lookup(name) for name in (label, options.node) if name is not None]
        named = [column for column in table.find_named(_DATE_NAMES, {}) if column not in selected]
        dates = table.get_only(named, "label_time")

    reserved = [dates] if dates else []
    reserved += table.find_named(TIME_NAMES, {}) if requested is not None else []
    assigned = assign_node_columns(replace(table, reserved=reserved), options, nodes, label)
    if should_infer and not dates and len(assigned["node"].values.unique()) < len(table):
        candidates = [*filter(is_time_like, table.get_unassigned(assigned))]
        dates = table.get_only(candidates, "label_time")
    return assigned | ({"time": dates} if dates else {})


def is_time_like(column: RawColumn) -> bool:
    return column.key in (*ROLE_NAMES["time"], *_DATE_NAMES) or column.profile.is_dates


def _has_id_header(table: Table, nodes: pd.DataFrame) -> bool:
    """Whether the first data row has no node id, and has a conventional id column name."""
    first = table.get_first_row()
    if table.header is None and first == ["0", "1"] and table.columns[0].separator:
        # pandas' default column names, if node 0 is unknown or occurs again.
        return "0" not in nodes["node"].array or table.columns[0].values.index("0", 1).as_py() > 0
    return (
        table.header is None
        and not nodes["node"].isin(first).any()
        and any(
            (normalize_name(cell) in ROLE_NAMES["node"] or is_type_name(cell) or is_id_name(cell))
            and column.separator is not None
            and (column is table.columns[0] or column.values.index(column.values[0], 1).as_py() < 0)
            for cell, column in zip(first, table.columns, strict=False)
        )
    )


def _has_unknown_header(
    assigned: RoleColumns, nodes: pd.DataFrame, classes: Collection[Any]
) -> bool:
    """Whether the first row's text id is not a node, and its class occurs in no other row."""
    node = assigned["node"].values
    labels = assigned["label"].values
    if len(node) < 2 or assigned["node"].separator is None or str(node[0]).strip().isdecimal():
        return False
    is_class = labels.index(labels[0], 1).as_py() > 0 or str(labels[0]).strip() in map(str, classes)
    return not is_class and not (nodes["node"] == str(node[0]).strip()).any()


def _validate_no_footer(rows: pd.DataFrame, column: RawColumn, nodes: pd.DataFrame) -> None:
    """Reject a last row with the only unknown node and a unique class: a total or a note."""
    if len(rows) < 3 or pd.isna(last := rows["label"].iloc[-1]):
        return
    if pd.api.types.is_integer_dtype(rows["node"]) or (rows["label"] == last).sum() > 1:
        return
    is_known = is_in(rows["node"], nodes["node"])
    is_number = rows["label"].astype(str).str.fullmatch(r"[\d.,]+")
    if not is_known[-1] and (is_known[:-1].all() or is_number.argmax() == len(rows) - 1):
        problem = "looks like a total or a note, not a class. Remove the row."
        column.fail(len(rows) - 1, problem)
