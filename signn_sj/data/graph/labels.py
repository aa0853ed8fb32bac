"""Conversion between label tables and the label fields of a `TemporalGraph`."""

from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph.numbering import factorize_naturally
from signn_sj.data.graph.temporal import LabelRows, TemporalGraph
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

MAX_CLASSES = 1000
MAX_EDGE_CLASSES = 32
SIGNS = ("negative", "positive")


def encode_node_labels(table: pd.DataFrame, nodes: Array, count: int) -> dict[str, Any]:
    """The graph's label fields. `nodes` has each row's node index, and `count` is the node count."""
    is_known = table["label"].notna().to_numpy()
    table = table[is_known]
    nodes = nodes[is_known]
    time = table["time"].to_numpy(np.float64) if "time" in table else np.full(len(table), -np.inf)
    is_numeric = pd.api.types.is_float_dtype(table["label"]) and len(table) > 0
    is_dated = len(table) > 0 and bool(np.isfinite(time).all())
    values, classes = (
        (table["label"].to_numpy(), ()) if is_numeric else _encode_classes(table["label"])
    )

    order = np.lexsort((time, nodes))
    rows = LabelRows(nodes[order].astype(np.int64), time[order], values[order])
    is_repeat = np.diff(rows.node, prepend=-1) == 0
    if is_dated:
        is_repeat &= np.diff(rows.time, prepend=np.nan) == 0
    if (is_conflict := is_repeat & (rows.label != np.roll(rows.label, 1))).any():
        row = is_conflict.argmax()
        conflicting = table.iloc[order[row - 1 : row + 1]].astype(str)
        advice = "If its label changes, date the rows, and name that column with `label_time=`."
        raise InputError(
            f"Node {conflicting['node'].iloc[0]!r} has two labels{' at one time' * is_dated}, "
            f"{conflicting['label'].iloc[0]!r} and {conflicting['label'].iloc[1]!r}. Keep one. "
            f"{advice * (not is_dated)}".strip()
        )

    labels = np.full(count, -1, np.int64)
    if not is_numeric:
        is_latest = np.diff(rows.node, append=-1) != 0
        labels[rows.node[is_latest]] = rows.label[is_latest]
    label_time = None
    if "time" in table:
        label_time = np.full(count, np.inf)
        np.minimum.at(label_time, nodes, time)
    label_rows = LabelRows(*(part[~is_repeat] for part in rows)) if is_dated or is_numeric else None
    return {
        "labels": labels,
        "classes": classes,
        "label_time": label_time,
        "label_rows": label_rows,
    }


def _encode_classes(column: pd.Series) -> tuple[Array, tuple[Any, ...]]:
    codes, classes = factorize_naturally([column])
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The labels have {len(classes):,} classes, such as {classes[-1]!r}; the limit is "
            f"{MAX_CLASSES:,}. Name the column of classes with `label=`, or pass "
            '`label_kind="numbers"`.'
        )
    return codes.astype(np.int64), tuple(classes.tolist())


def decode_node_labels(graph: TemporalGraph, nodes: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `encode_node_labels`: a row for each of all `nodes`, and then any `label_rows`."""
    rows = graph.label_rows
    if rows is None:
        time = -np.inf if graph.label_time is None else graph.label_time
        return nodes.assign(label=_decode_classes(graph.classes, graph.labels), time=time)
    unknown = np.full(len(nodes), -1 if graph.classes else np.nan)
    label = np.append(unknown, rows.label)
    return pd.concat([nodes, nodes.iloc[rows.node]], ignore_index=True).assign(
        label=_decode_classes(graph.classes, label) if graph.classes else label,
        time=np.append(np.full(len(nodes), -np.inf), rows.time),
    )


def encode_edge_labels(edges: pd.DataFrame) -> dict[str, Any]:
    """The graph's label fields, from the `edges` of `Tables`."""
    if "edge_sign" in edges:  # Zero has no sign, but is a rating.
        rating = edges["edge_sign"].to_numpy(np.float64)
        label = np.select([rating < 0, rating > 0], [0, 1], -1)
        return {"edge_label": label, "edge_classes": SIGNS, "edge_rating": rating}
    if "edge_value" in edges:
        return {"edge_value": edges["edge_value"].to_numpy(np.float64)}
    if "edge_label" not in edges:
        return {}
    known = edges["edge_label"].notna().to_numpy()
    label = np.full(len(edges), -1)
    label[known], classes = factorize_naturally([edges["edge_label"][known]])
    if len(classes) > MAX_EDGE_CLASSES:
        raise InputError(
            f"The edges have {len(classes):,} classes, such as {classes[-1]!r}; the limit is "
            f"{MAX_EDGE_CLASSES}. Check `edge_label=`; for ratings, use `edge_sign=`, and for "
            'amounts `label_kind="numbers"`.'
        )
    return {"edge_label": label, "edge_classes": tuple(classes.tolist())}


def decode_edge_labels(graph: TemporalGraph) -> dict[str, Any]:
    """The inverse of `encode_edge_labels`."""
    if graph.signed:
        return {"edge_sign": graph.edge_rating}
    if graph.edge_value is not None:
        return {"edge_value": graph.edge_value}
    if graph.edge_label is not None:
        return {"edge_label": _decode_classes(graph.edge_classes, graph.edge_label)}
    return {}


def _decode_classes(classes: tuple[Any, ...], labels: Array) -> Any:
    return pd.array(classes, dtype=None if classes else "Int64").take(labels, allow_fill=True)
