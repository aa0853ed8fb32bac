"""A table of nodes and their features."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph import Timeline
from signn_sj.data.graph.build import FeatureTable
from signn_sj.data.graph.hashing import hash_categories, hash_text
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.attributes import parse_feature
from signn_sj.data.io.parsing.cells import is_in
from signn_sj.data.io.sources.files import translate_read_errors
from signn_sj.data.io.sources.reader import read_table
from signn_sj.data.io.sources.table import RawColumn, Table
from signn_sj.data.io.tables.nodes import assign_node_columns, drop_total_rows, parse_node_rows
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array
from signn_sj.utils.paths import resolve_real_path
from signn_sj.utils.slicing import iter_slices

MAX_LOADED_BYTES = 256 << 20  # Larger files stay on disk.
_MMAP_CHUNK_ROWS = 1 << 16


def read_features(
    options: ReadOptions,
    nodes: pd.DataFrame,
    timeline: Timeline,
    snapshots: int | None = None,
    allow_new_nodes: bool = False,
) -> tuple[FeatureTable, ParseResult]:
    source = options.features
    if isinstance(source, np.ndarray) or (
        isinstance(source, str | Path) and str(source).endswith(".npy")
    ):
        return read_array_features(source, nodes, timeline, snapshots), ParseResult()
    table = read_table(source, options, "features", ("node", "node_type", "time", "label"))
    # Exclude the label column: one file often serves as both tables.
    paths = [resolve_real_path(s) for s in (source, options.labels) if isinstance(s, str | Path)]
    is_label_table = source is options.labels or (len(paths) == 2 and paths[0] == paths[1])
    has_label_name = options.label is not None and not str(options.label).isdecimal()
    has_label_column = is_label_table or (has_label_name and table.lookup(options.label))
    label = options.label if has_label_column else "label" if table.lookup("label") else "none"
    assigned = assign_node_columns(table, options, nodes, label)
    table, assigned = drop_total_rows(table, assigned, nodes)
    columns = table.get_unassigned(assigned)
    if not columns or (is_label_table and "label" not in assigned):
        table.fail("it has no feature columns beside the ids and the classes")
    parsed = [parse_feature(column, _was_categorical(column)) for column in columns]
    is_category = [isinstance(x, pd.Series) for x in parsed]
    numbers = [hash_categories(x) if isinstance(x, pd.Series) else x for x in parsed]
    values = np.stack(numbers, 1, dtype=np.float32)
    del parsed, numbers
    rows = parse_node_rows(table, assigned, nodes, timeline.dates, allow_new_nodes)
    is_duplicate, is_conflict = find_duplicates(rows, values)
    problem = "has conflicting features in an earlier row. Keep one, or add times."
    assigned["node"].fail_if(is_conflict, problem)
    if not columns[0].stored_format.is_verbatim:
        table, columns = _anonymize_id_columns(table, columns, nodes)
    keys = [column.key or column.name for column in columns]
    names = tuple(key + CATEGORY * flag for key, flag in zip(keys, is_category, strict=True))
    roles = dict.fromkeys(columns, "feature") | {column: role for role, column in assigned.items()}
    result = table.describe(roles, categories=tuple(compress(keys, is_category)))
    return FeatureTable(rows[~is_duplicate], values[~is_duplicate], names), result


def _was_categorical(column: RawColumn) -> bool | None:
    return (column.key or column.name) in column.stored.categories if column.stored else None


def _anonymize_id_columns(
    table: Table, columns: list[RawColumn], nodes: pd.DataFrame
) -> tuple[Table, list[RawColumn]]:
    """Rename columns that are named after nodes, so that no checkpoint stores those ids."""
    names = pd.Index([column.name for column in columns])
    is_range = list(names) == [str(i) for i in range(len(names))]
    if is_range or is_in(names, nodes["node"]).mean() <= 0.5:
        return table, columns
    ranks = hash_text(names).argsort().argsort()
    renamed = {c: replace(c, name=f"node{rank}") for c, rank in zip(columns, ranks, strict=True)}
    return replace(table, columns=[renamed.get(c, c) for c in table.columns]), [*renamed.values()]


def find_duplicates(rows: pd.DataFrame, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that repeat an earlier row: with equal values, and with other values."""
    is_duplicate = pd.concat([rows, pd.DataFrame(values)], axis=1).duplicated().to_numpy()
    return is_duplicate, rows.duplicated().to_numpy() & ~is_duplicate


class ArrayRows:
    """[snapshots * N, F] float32 rows, read on demand. A file is memory-mapped per chunk."""

    def __init__(self, source: Array | Path, standardize: bool, name: str) -> None:
        self.source = source
        self._scaling = []
        snapshot_count, self._node_count, width = self._load_snapshots().shape
        self.shape = (snapshot_count * self._node_count, width)
        for t in range(snapshot_count):
            snapshot = self._load_snapshots()[t].astype(np.float32, order="C")
            if np.isinf(snapshot).any():
                raise InputError(f"{name} has infinite values. Use NaN for missing values.")
            mean = np.float32(0)
            deviation = np.float32(1)
            if standardize:  # With one mean and one deviation for each snapshot.
                snapshot -= (mean := np.float32(np.nanmean(snapshot.ravel(), dtype=np.float64)))
                deviation = np.float32(np.nanstd(snapshot.ravel(), dtype=np.float64) or 1)
            self._scaling.append((mean, deviation))

    def _load_snapshots(self) -> Array:
        array = _load_array(self.source)
        return array if array.ndim == 3 else array[None]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        index = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        out = np.empty((len(index), self.shape[1]), np.float32)
        scaling = np.array(self._scaling)
        for chunk in iter_slices(len(index), _MMAP_CHUNK_ROWS):
            snapshot, node = np.divmod(index[chunk], self._node_count)
            values = out[chunk]
            values[:] = self._load_snapshots()[snapshot, node]
            values -= scaling[snapshot, :1]
            values /= scaling[snapshot, 1:]
        return out


def _load_array(source: Array | Path) -> Array:
    if isinstance(source, np.ndarray):
        return source
    with translate_read_errors(source):
        return np.asarray(np.load(source, mmap_mode="r", allow_pickle=False))


def count_array_snapshots(path: Path) -> int | None:
    """The number of snapshots in a [snapshots, N, F] file, or None for another shape."""
    return len(array) if (array := _load_array(path)).ndim == 3 else None


def read_array_features(
    source: Any,
    nodes: pd.DataFrame,
    timeline: Timeline,
    snapshots: int | None,
    standardize: bool = False,
) -> FeatureTable:
    """From [N, F] or [snapshots, N, F], where row i has id i. Validates `snapshots` if given."""
    name = "the feature array"
    if not isinstance(source, np.ndarray):
        name = str(source)
        source = resolve_real_path(source)
    array = _load_array(source)
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiub" or not array.size:
        raise InputError(
            f"{name} is {array.dtype} {list(array.shape)}; expected [N, F] or [T, N, F] numbers."
        )
    snapshot_count = len(array) if array.ndim == 3 else 1
    count, width = array.shape[-2:]
    is_out_of_range = ~is_in(nodes["node"], pd.RangeIndex(count))
    if "node_type" in nodes or is_out_of_range.any():
        raise InputError(
            f"{name} has rows for the untyped ids 0 to {count - 1}, but the graph has the node "
            f"{nodes['node'].iloc[is_out_of_range.argmax()]!r}. Pass a table with an id column."
            + (' For a single node type, pass `src_type="none"`.' * ("node_type" in nodes))
        )
    if array.ndim == 3 and snapshots not in (None, snapshot_count):
        raise InputError(
            f"{name} has {snapshot_count} snapshots, but the edges make {snapshots} ({timeline}). Use "
            f"`snapshots={snapshot_count}`."
        )
    values = ArrayRows(source, standardize, name)
    rows = pd.DataFrame({"node": np.tile(np.arange(count), snapshot_count)})
    if array.ndim == 3:
        rows["time"] = np.repeat([timeline.get_start(t) for t in range(snapshot_count)], count)
    stays_on_disk = isinstance(source, Path) and array.nbytes > MAX_LOADED_BYTES
    return FeatureTable(rows, values if stays_on_disk else values[:], tuple(map(str, range(width))))
