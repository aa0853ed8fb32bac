"""Detection of published file layouts, and inference of one or two node types."""

import re
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from signn_sj.data.io.inference.column_names import (
    PEER_NAMES,
    ROLE_NAMES,
    are_endpoint_names,
    are_two_type_names,
    get_stem,
    is_id_name,
    is_type_name,
    normalize_name,
)
from signn_sj.data.io.sources.table import RoleColumns, Table
from signn_sj.data.io.sources.text import DOUBLE_COLON

_KONECT = re.compile(r"%\s*(sym|asym|bip)\b\s*(\w*)")
_MOVIELENS_100K = re.compile(r"u\.data|u[1-5ab]\.(base|test)")
_MIN_IDS = 20  # Fewer ids may be consecutive by chance.


class Layout(NamedTuple):
    """What a file's own format declares."""

    columns: dict[str, int]  # Positions from 1, by role.
    node_types: tuple[str, ...] | None = None  # None if undeclared, and () for one type.
    directed: bool = False


def detect_layout(table: Table, weights_ignored: bool) -> Layout:
    """KONECT declares its layout in its first line. MovieLens has its own separator and names."""
    first_line = table.preamble[0] if table.preamble else ""
    if first_line.startswith("%%MatrixMarket"):
        table.fail("Matrix Market files have no times. Save the edges as rows of a table")
    if table.header == ["ACTIONID", "USERID", "TARGETID", "TIMESTAMP"]:  # SNAP's MOOC actions.
        return Layout({"src": 2, "dst": 3, "time": 4}, ("user", "target"))
    if table.header or not table.columns:
        return Layout({})
    if konect := _KONECT.match(first_line):
        structure, weights = konect.groups()
        if weights == "dynamic" and not weights_ignored:
            table.fail(
                "in KONECT's dynamic networks, a row with -1 removes an edge. Write those as an "
                'end column, or pass `weight="none"` to read every row as an edge'
            )
        columns = {"src": 1, "dst": 2}
        if len(table.columns) > 3 or table.columns[-1].profile.is_calendar:
            columns["time"] = min(len(table.columns), 4)
        if weights.endswith("posweighted") and len(table.columns) > 2 and columns.get("time") != 3:
            columns["weight"] = 3
        return Layout(columns, ("left", "right") if structure == "bip" else (), structure == "asym")
    is_100k = _MOVIELENS_100K.fullmatch(PurePath(table.name).name)
    if len(table.columns) == 4 and (is_100k or table.columns[0].separator == DOUBLE_COLON):
        return Layout({"src": 1, "dst": 2, "time": 4}, ("user", "movie"))
    return Layout({})


def infer_node_types(table: Table, assigned: RoleColumns, edges: pd.DataFrame) -> tuple[str, ...]:
    """The types of the sources and of the targets, or () for a single node type."""
    names = assigned["src"].name, assigned["dst"].name
    if table.header and are_two_type_names(*names):
        return get_stem(names[0]), get_stem(names[1])
    src, dst = edges["src"], edges["dst"]
    has_integer_ids = all(pd.api.types.is_integer_dtype(ids) for ids in (src, dst))
    # Types with disjoint ids can be merged safely, and text ids do not collide by chance.
    if not (has_integer_ids and len(edges)) or (table.header and _is_one_node_type(*names)):
        return ()
    has_type_names = table.header and (any(map(is_type_name, names)) or all(map(is_id_name, names)))
    has_ratings = any(column.profile.is_ratings for column in table.get_unassigned(assigned)[:1])
    is_likely = has_type_names or has_ratings or _have_separate_id_ranges(src, dst)
    if is_likely and src.isin(dst.unique()).any() and not _is_reciprocal(src, dst):
        table.fail(
            f"columns {names[0]} and {names[1]} share ids, but may be two node types. Pass "
            '`src_type="none"` for one type, or name both, as in `src_type="user"` '
            '`dst_type="item"`'
        )
    return ()


def _is_one_node_type(source: str, target: str) -> bool:
    a, b = get_stem(source), get_stem(target)
    if (a, b) == ("u", "i"):  # DyGLib's, or else a user and an item.
        return False
    is_related = a[:4] == b[:4] or a[-4:] == b[-4:] or a in b or b in a
    roles = ROLE_NAMES["src"] + ROLE_NAMES["dst"]
    is_role = any(normalize_name(name) in roles for name in (source, target))
    return (
        is_related
        or bool({a, b} & PEER_NAMES)
        or (is_role and not (is_type_name(source) or is_type_name(target)))
        or are_endpoint_names(source, target)
        or are_endpoint_names(target, source)
    )


def _have_separate_id_ranges(src: pd.Series, dst: pd.Series) -> bool:
    """Whether the columns are nearly contiguous integer ranges that overlap only in part."""
    starts, stops = zip(*((int(ids.min()), int(ids.max()) + 1) for ids in (src, dst)), strict=True)
    shared, span = min(stops) - max(starts), max(stops) - min(starts)
    min_ids = _MIN_IDS if len(src) < 5 * span else _MIN_IDS // 4
    smallest = min(stop - start for start, stop in zip(starts, stops, strict=True))
    if smallest < min_ids or not 0 < shared < 0.9 * span <= len(src):
        return False
    return all((np.bincount(ids - ids.min()) > 0).mean() > 0.95 for ids in (src, dst))


def _is_reciprocal(src: pd.Series, dst: pd.Series) -> bool:
    """Whether reverse edges are far more frequent than by chance, which implies one type."""
    pairs = pd.MultiIndex.from_arrays([src, dst]).unique()
    pairs = pairs[pairs.get_level_values(0) != pairs.get_level_values(1)]
    if len(pairs) < _MIN_IDS:
        return False
    # Hubs are often connected by chance, so the control preserves each node's degree.
    targets = np.random.default_rng(0).permutation(pairs.get_level_values(1))
    control = pd.MultiIndex.from_arrays([targets, pairs.get_level_values(0)])
    return bool(pairs.swaplevel().isin(pairs).mean() > 2 * control.isin(pairs).mean() + 0.1)
