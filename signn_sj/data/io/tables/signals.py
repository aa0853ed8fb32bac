"""Node signals, in long format (a row per node and time) or wide format (a column per node)."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from signn_sj.data.graph.build import FeatureTable
from signn_sj.data.io.inference.column_names import ROLE_NAMES, normalize_name
from signn_sj.data.io.inference.column_profile import ColumnProfile
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.cells import is_in, parse_numbers, validate_magnitude
from signn_sj.data.io.parsing.times import infer_zone, parse_times
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.sources.table import RawColumn, RoleColumns, Table
from signn_sj.data.io.tables.features import find_duplicates
from signn_sj.data.io.tables.nodes import TOTAL, drop_total_rows, parse_node_rows
from signn_sj.errors import InputError

_ADVICE = "Signals must be numbers, or empty where they are missing."


def read_signals(
    options: ReadOptions, nodes: pd.DataFrame
) -> tuple[FeatureTable, bool, ParseResult]:
    """The rows, and whether their times are dates. `nodes` are the endpoints of the edges."""
    source = options.signals
    date_indices = pd.DatetimeIndex | pd.PeriodIndex
    if isinstance(source, pd.DataFrame) and isinstance(source.index, date_indices):
        source = source.rename_axis(source.index.name or "time")
    table = _ensure_header(read_table(source, options, "signals", ("node", "node_type", "time")))
    time_column = _find_time_column(table)
    assigned = {"time": time_column}
    others = table.get_unassigned(assigned)
    id_columns = table.assign_roles({"node": options.node, "node_type": None})
    has_id_header = is_in([column.name for column in others], nodes["node"]).any()
    has_unique_times = len(time_column.values.unique()) == len(table)
    if others and options.node is None and (has_id_header or (has_unique_times and not id_columns)):
        return _parse_wide_table(table, time_column, others, nodes)
    return _parse_long_table(table, assigned | id_columns, nodes)


def read_signals_in_order(
    options: ReadOptions, count: int
) -> tuple[FeatureTable, bool, ParseResult]:
    """`read_signals` beside a matrix without ids. Its `count` nodes are the signals' columns.

    The first `count` rows of the result name them in order. Without times, each row is a step.
    """
    source = options.signals
    if isinstance(source, pd.DataFrame) and len(source.columns) == count:
        source = source.rename(columns=str).rename_axis(source.index.name or "time")
    table = read_table(source, options, "signals", ("node", "node_type", "time"))
    if len(table.columns) == count:
        table = _add_step_column(table)
    if len(table.columns) != count + 1:
        table.fail(
            f"the matrix has no ids, so the signals need a column for each of its {count:,} rows, "
            "in their order. Or write the ids above the matrix's columns and before its rows"
        )
    table = _ensure_header(table)
    has_index = table.columns[0] in table.get_unnamed()
    time_column = table.columns[0] if has_index else _find_time_column(table)
    columns = [column for column in table.columns if column is not time_column]
    names = [column.name for column in columns]
    range_names = [str(i) for i in range(count)]
    if len(set(names)) < count or (set(names) == set(range_names) and names != range_names):
        table.fail("the matrix has no ids, and these columns do not give the order of its rows")
    return _parse_wide_table(table, time_column, columns, pd.DataFrame({"node": names}))


def _add_step_column(table: Table) -> Table:
    """Number the rows in a column `time`, and the columns too unless they have names."""
    if table.header is None:
        first = table.get_first_row()
        if all(map(str.isdecimal, first)) and len(set(first)) == len(first):
            if not any((_parse_signal(column) % 1 > 0).any() for column in table.columns):
                table.fail("the first row may be ids or signals. Add a first column 'time'")
            table = table.with_first_row_as_header()
        else:
            columns = [replace(c, name=str(i)) for i, c in enumerate(table.columns)]
            table = replace(table, header=[column.name for column in columns], columns=columns)
    steps = replace(table.columns[0], name="time", values=pa.chunked_array([np.arange(len(table))]))
    return replace(table, header=["time", *(table.header or ())], columns=[steps, *table.columns])


def _find_time_column(table: Table) -> RawColumn:
    named = [c for c in table.columns if c.key in ROLE_NAMES["time"]]
    dated = [c for c in table.columns if ColumnProfile(c.values[:16]).is_dates]
    if len(times := dated or named) != 1:
        table.fail("cannot infer the time column. Name exactly one column 'time'")
    return times[0]


def _ensure_header(table: Table) -> Table:
    """Recognize a header of numeric node ids by the name of its time column."""
    if table.header is not None:
        return table
    first = table.get_first_row()
    if not first or not (
        any(normalize_name(cell) in ROLE_NAMES["time"] for cell in first) or not first[0]
    ):
        table.fail("signals need a header, such as time,node,value")
    return table.with_first_row_as_header()


def _parse_long_table(
    table: Table, assigned: RoleColumns, nodes: pd.DataFrame
) -> tuple[FeatureTable, bool, ParseResult]:
    if "node" not in assigned and table.get_unassigned(assigned):
        assigned["node"] = table.get_unassigned(assigned)[0]
    if not table.get_unassigned(assigned):
        table.fail("expected a time, a node and some numbers; or a time and a column for each node")
    table, assigned = drop_total_rows(table, assigned, nodes)
    columns = table.get_unassigned(assigned)
    roles = dict.fromkeys(columns, "signal") | {column: role for role, column in assigned.items()}
    time_column = assigned.pop("time")
    time, dates = parse_times(time_column)
    rows = parse_node_rows(table, assigned, nodes, dates).assign(time=time)
    values = np.stack([_parse_signal(column) for column in columns], 1)
    names = tuple(column.name for column in columns)
    if len({*names, "node", "time"}) < len(names) + 2:
        table.fail("each signal needs a unique name, other than node and time")
    _validate_signals(rows, values, assigned["node"])
    result = table.describe(roles)
    return FeatureTable(rows, values, names, infer_zone(time_column)), dates, result


def _parse_wide_table(
    table: Table, time_column: RawColumn, columns: list[RawColumn], nodes: pd.DataFrame
) -> tuple[FeatureTable, bool, ParseResult]:
    totals = [
        column
        for column in columns[1:]
        if TOTAL.fullmatch(column.name)
        and column.name not in nodes["node"].array
        and not column.stored_format.is_verbatim
    ]
    columns = [column for column in columns if column not in totals]
    time, dates = parse_times(time_column)
    names = table.build_id_column([column.name for column in columns])
    ids = parse_node_rows(table, {"node": names}, nodes, dates)
    rows = ids.loc[np.tile(ids.index, len(time))].reset_index(drop=True)
    rows["time"] = time.repeat(len(ids))
    values = np.stack([_parse_signal(column) for column in columns], 1).reshape(-1, 1)
    _validate_signals(rows, values, time_column)
    # Omit the header from the result: a checkpoint must not contain node ids.
    summary = [(time_column.name, "time"), *((column.name, "ignored") for column in totals)]
    summary.append((f"{len(columns):,} nodes", "signal"))
    roles = dict.fromkeys(columns, "") | {time_column: "time"}
    result = table.describe(roles, columns=tuple(summary))
    return FeatureTable(rows, values, ("value",), infer_zone(time_column)), dates, result


def _parse_signal(column: RawColumn) -> np.ndarray:
    values = parse_numbers(column, _ADVICE)
    validate_magnitude(column, values, "a signal")
    return values


def _validate_signals(rows: pd.DataFrame, values: np.ndarray, column: RawColumn) -> None:
    """`rows` has equally many entries for each cell of `column`, which errors point to."""
    if np.isnan(values).all():
        raise InputError("The table of `signals=` has no numbers.")
    is_conflict = find_duplicates(rows, values)[1].reshape(len(column.values), -1).any(axis=1)
    column.fail_if(is_conflict, "has conflicting signals for one time in an earlier row. Keep one.")
