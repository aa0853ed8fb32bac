"""Tables that are split across files: their concatenation, or one snapshot for each file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.data.io.inference.column_names import normalize_name
from signn_sj.data.io.sources.table import RawColumn, Table
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_DAY_FIRST = re.compile(r"(?<!\d)\d\d?[-_.]\d\d?[-_.]\d{4}|^\D*\d\d?[-_.]\d{4}\D*$")
_DATE = r"(?<!\d)(?P<year>\d{4})[-_.]?(?P<month>[01]\d)[-_.]?(?P<day>[0-3]\d)\D*$"


def _have_same_name_pattern(paths: list[PurePath]) -> bool:
    """Whether the paths differ only in their numbers."""
    return len({re.sub(r"\d+", "0", str(path).lower()) for path in paths}) == 1


def concatenate_parts(root: PurePath, parts: dict[PurePath, Table]) -> Table:
    """One table, in the order of the numbers in the paths. Columns match by name, or by position."""
    paths = sorted(parts, key=lambda path: [*map(int, re.findall(r"\d+", str(path)))])
    non_empty = _align_headers({path: parts[path] for path in paths})
    if not non_empty:
        raise InputError(f"{root} has no table with rows.")
    first_path, first = next(iter(non_empty.items()))
    by_name = [_index_columns(table, first) for table in non_empty.values()]
    for (path, table), columns in zip(non_empty.items(), by_name, strict=True):
        has_other_width = not table.header and len(table.columns) != len(first.columns)
        has_other_names = columns.keys() != by_name[0].keys()
        if has_other_width or (has_other_names and not _have_same_name_pattern(paths)):
            raise InputError(
                f"{path} and {first_path} have different columns, so {root} is not one table. "
                f"Name the table to read, as in {first_path}"
            )
    for (path, table), columns in zip(non_empty.items(), by_name, strict=True):
        for name, value in re.findall(r"([^/=]+)=([^/]*)/", path.relative_to(root).as_posix()):
            values = pa.chunked_array([pa.repeat(unquote(value), len(table))])
            key = replace(table.columns[0], name=name, values=values, separator=",", dtype=None)
            columns.setdefault((normalize_name(name), 0), replace(key, is_partition_key=True))
    tables = list(non_empty.values())
    names = dict.fromkeys(name for columns in by_name for name in columns)
    joined = [_concatenate_columns([c.get(name) for c in by_name], tables) for name in names]
    header = first.header and [*first.header, *(c.name for c in joined[len(first.header) :])]
    part_index = np.flatnonzero([path in non_empty for path in paths]).astype(np.int32)
    part_index = part_index.repeat([len(table) for table in tables])
    return Table(str(root), header, joined, first.preamble, (), paths, part_index)


def _align_headers(parts: dict[PurePath, Table]) -> dict[PurePath, Table]:
    """The parts that have rows. Where they disagree on the header, the other parts decide."""
    if len({tuple(table.header or ()) for table in parts.values() if table.columns}) > 1:
        headers = {
            frozenset(map(normalize_name, t.header)) for t in parts.values() if t.header and len(t)
        }
        for path, table in parts.items():
            first_row = frozenset(map(normalize_name, table.get_first_row()))
            if not table.header and first_row in headers:
                parts[path] = table.with_first_row_as_header()
        texts = {path: t for path, t in parts.items() if t.columns and t.columns[0].separator}
        chunks = [chunk for table in texts.values() for chunk in table.columns[0].values.chunks]
        ids = pa.chunked_array(chunks, pa.string())
        for path, table in texts.items():
            if table.header and table.header[0] and pc.index(ids, table.header[0]).as_py() >= 0:
                parts[path] = _restore_first_row(table)
    return {path: table for path, table in parts.items() if len(table)}


def _restore_first_row(table: Table) -> Table:
    """Turn a header back into data, for a row of ids such as node1,node2."""
    locate = table.columns[0].locate
    columns = [
        replace(
            column,
            name=str(index + 1),
            values=pa.chunked_array([[cell], *column.values.chunks], pa.string()),
            locate=lambda row: locate(row - 1) if row else table.name,
        )
        for index, (cell, column) in enumerate(zip(table.header or (), table.columns, strict=True))
    ]
    return replace(table, header=None, columns=columns)


def _index_columns(table: Table, first: Table) -> dict[tuple[str, int], RawColumn]:
    """By name and occurrence. Unless both tables have a header, the names are those of `first`."""
    named = table if table.header and first.header else first
    names = [column.key for column in named.columns]
    keys = [(name, names[:index].count(name)) for index, name in enumerate(names)]
    return dict(zip(keys, table.columns, strict=False))


def _concatenate_columns(columns: list[RawColumn | None], tables: list[Table]) -> RawColumn:
    present = [column for column in columns if column]
    arrays = [c.values if c else pa.nulls(len(t)) for c, t in zip(columns, tables, strict=True)]
    try:
        values = pa.concat_tables(
            [pa.table({"x": x}) for x in arrays], promote_options="permissive"
        )["x"]
    except pa.ArrowException:  # Such as a CSV file beside a Parquet file.
        values = pa.concat_tables([pa.table({"x": x.cast(pa.string())}) for x in arrays])["x"]
    starts = np.cumsum([0, *map(len, tables)])
    locators = [table.columns[0].locate for table in tables]

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, "right")) - 1
        return locators[index](row - starts[index])

    return replace(
        present[0],
        values=values,
        locate=locate,
        separator=next((column.separator for column in present if column.separator), None),
        is_multiline=any(column.is_multiline for column in present),
        absent_from=next((t.name for c, t in zip(columns, tables, strict=True) if not c), None),
    )


def validate_order(names: Sequence[str]) -> None:
    """Reject file names whose numbers do not give the order of the snapshots."""
    is_ordered = _have_same_name_pattern([*map(PurePath, names)]) and len(set(names)) == len(names)
    if names and (not is_ordered or any(map(_DAY_FIRST.search, names))):
        raise InputError(
            f"The files {', '.join(names[:5])} have no time column. As snapshots, their names "
            "must differ only in a number or a year-first date."
        )


def assign_snapshot_times(edges: pd.DataFrame, starts: Array) -> pd.DataFrame:
    """Each edge lasts from the start of its `snapshot` to the next of `starts`."""
    snapshot = edges["snapshot"].to_numpy()
    return edges.drop(columns="snapshot").assign(time=starts[snapshot], end=starts[snapshot + 1])


def join_snapshots(snapshots: list[pd.DataFrame]) -> pd.DataFrame:
    """Parsed edges of consecutive snapshots, as one table."""
    parts = [edges.assign(snapshot=t) for t, edges in enumerate(snapshots) if len(edges)]
    if not parts or len({tuple(part) for part in parts}) > 1:
        raise InputError("The snapshots have no edges, or not the same columns.")
    starts = np.arange(len(snapshots) + 1.0)
    return assign_snapshot_times(pd.concat(parts, ignore_index=True), starts)


def align_to_steps(names: Sequence[str], signal_times: pd.Series, dates: bool) -> Array:
    """The snapshots' starts among signals: the dates in their names, or else one for each step."""
    starts = np.unique(signal_times)
    parts = pd.Series(names, dtype=str).str.extract(_DATE)
    if dates and parts.notna().all(axis=None):
        days = pd.to_datetime(parts, errors="coerce") - pd.Timestamp(0)
        starts = days.dt.total_seconds().to_numpy()
    if len(starts) != len(names) or np.isnan(starts).any():
        raise InputError(
            f"There are {len(names):,} snapshots for {len(starts):,} steps of signals. Pass one for "
            "each step, put dates such as 2024-01-31 in the file names, or add a time column."
        )
    return np.append(starts, np.inf)
