"""Conversion between validated tables with user ids and a `TemporalGraph`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph.labels import (
    decode_edge_labels,
    decode_node_labels,
    encode_edge_labels,
    encode_node_labels,
)
from signn_sj.data.graph.numbering import factorize_naturally
from signn_sj.data.graph.signals import Signals, SignalSteps
from signn_sj.data.graph.temporal import (
    UNTYPED_EDGE,
    UNTYPED_NODE,
    NodeFeatures,
    TemporalGraph,
    Values,
)
from signn_sj.data.graph.timeline import Timeline
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

MAX_SIGNALS = 200_000_000
FEATURE = "feature:"  # Prefix of each edge feature in `Tables`.
EDGE_LABELS = ("edge_label", "edge_value", "edge_sign")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    rows: pd.DataFrame  # node, [node_type, time]
    values: Values
    names: tuple[str, ...]
    zone: str = ""  # The time zone of the signals' dates.


@dataclass(frozen=True, eq=False)
class Tables:
    """Validated input. Ids and classes are integers or text. Times and other numbers are float64.

    Columns in brackets are optional. An edge's label is `edge_label`, `edge_sign` or `edge_value`.
    """

    edges: pd.DataFrame  # src, dst, time, [time_residual, end, weight, key, types, label, features]
    labels: pd.DataFrame | None = None  # node, label (missing if unknown), [node_type, time]
    features: FeatureTable | None = None
    signals: FeatureTable | None = None  # Its rows have times, which are dates if the edges' are.


def assemble(
    tables: Tables, timeline: Timeline, directed: bool = False, source: dict[str, Any] | None = None
) -> TemporalGraph:
    edges = tables.edges
    labels = tables.labels
    features = tables.features
    id_columns = {end: (edges[end], edges.get(f"{end}_type")) for end in ("src", "dst")}
    for name, table in {"labels": labels, "features": features, "signals": tables.signals}.items():
        if (rows := table.rows if isinstance(table, FeatureTable) else table) is not None:
            id_columns[name] = (rows["node"], rows.get("node_type"))
    ids, node_type, node_types, indices = _index_nodes(id_columns)

    edge_type = np.broadcast_to(np.int8(0), len(edges))
    edge_types = pd.Index([UNTYPED_EDGE])
    if "edge_type" in edges:
        edge_type, edge_types = pd.factorize(edges["edge_type"].astype(str), sort=True)
    node_features = None
    if features:
        node_features = NodeFeatures(
            features.values, indices["features"], _get_times(features.rows), features.names
        )
    signals = None
    if tables.signals:
        signals = _build_signals(tables.signals, indices["signals"], len(ids), timeline.dates)
    node_labels: dict[str, Any] = {"labels": np.full(len(ids), -1)}
    if labels is not None:
        node_labels = encode_node_labels(labels, indices["labels"], len(ids))
    edge_features = edges.filter(regex=f"^{FEATURE}")
    edge_features.columns = [name.removeprefix(FEATURE) for name in edge_features.columns]
    return TemporalGraph(
        ids=ids,
        node_type=node_type,
        node_types=node_types,
        src=indices["src"],
        dst=indices["dst"],
        time=edges["time"].to_numpy(np.float64),
        edge_type=edge_type,
        edge_types=tuple(edge_types),
        timeline=timeline,
        end=edges["end"].to_numpy(np.float64) if "end" in edges else None,
        weight=edges["weight"].to_numpy(np.float64) if "weight" in edges else None,
        time_residual=edges["time_residual"].to_numpy() if "time_residual" in edges else None,
        edge_key=edges["key"].to_numpy() if "key" in edges else None,
        features=node_features,
        signals=signals,
        directed=directed,
        source=source or {},
        edge_features=edge_features.reset_index(drop=True) if len(edge_features.columns) else None,
        **encode_edge_labels(edges),
        **node_labels,
    )


def _build_signals(table: FeatureTable, nodes: Array, count: int, dates: bool) -> Signals:
    times = _get_times(table.rows)
    steps = SignalSteps.from_times(times, dates, table.zone)
    step = steps.get_index(times)
    cells = (int(step.max()) + 1) * count * len(table.names)
    if cells > min(MAX_SIGNALS, max(100 * table.values[:].size, 10**6)):
        raise InputError(
            f"The signals span {step.max() + 1:,} steps ({steps}) on {count:,} nodes. The limit is "
            f"{MAX_SIGNALS:,} values, of which 1% must be present. Check their times."
        )
    if pd.Series(step * count + nodes)[~table.rows.duplicated().to_numpy()].duplicated().any():
        raise InputError(f"A node has two rows of signals within one step ({steps}). Keep one.")
    values = np.full((step.max() + 1, count, len(table.names)), np.nan)
    values[step, nodes] = table.values[:]
    return Signals(values, table.names, steps)


def _get_times(table: pd.DataFrame) -> Array:
    times: Array = np.full(len(table), -np.inf)
    return table["time"].to_numpy(np.float64) if "time" in table else times


def _index_nodes(
    id_columns: dict[str, tuple[pd.Series, pd.Series | None]],
) -> tuple[pd.Index, Array, tuple[str, ...], dict[str, Array]]:
    columns = [column for column, _ in id_columns.values()]
    boundaries = np.cumsum([len(column) for column in columns])[:-1]
    indices, ids = factorize_naturally(columns)
    node_type = np.zeros(len(ids), np.int64)
    node_types = pd.Index([UNTYPED_NODE])
    types = [kind.astype("category").array for _, kind in id_columns.values() if kind is not None]
    if types:
        names = [kind.categories.astype(str) for kind in types]
        node_types = pd.Index(sorted({name for type_names in names for name in type_names}))
        indices = indices.astype(np.int64)
        for part, type_names, kind in zip(np.split(indices, boundaries), names, types, strict=True):
            offsets = node_types.get_indexer(type_names) * len(ids)
            part[:] += offsets[kind.codes] if len(type_names) != 1 else offsets
        indices, typed_ids = factorize_naturally([pd.Series(indices, copy=False)])
        node_type, position = np.divmod(typed_ids.to_numpy(), len(ids))
        ids = ids[position]
    by_table = dict(zip(id_columns, np.split(indices, boundaries), strict=True))
    return ids, node_type, tuple(node_types), by_table


def disassemble(graph: TemporalGraph) -> Tables:
    """Tables that `assemble` turns into this graph again. The label table lists every node."""
    edges = pd.DataFrame(
        {"src": graph.ids[graph.src], "dst": graph.ids[graph.dst], "time": graph.time}
    )
    nodes = pd.DataFrame({"node": graph.ids})
    if graph.node_types != (UNTYPED_NODE,):
        nodes["node_type"] = types = pd.Index(graph.node_types)[graph.node_type]
        edges["src_type"] = types[graph.src]
        edges["dst_type"] = types[graph.dst]
    if graph.edge_types != (UNTYPED_EDGE,):
        edges["edge_type"] = pd.Index(graph.edge_types)[graph.edge_type]
    optional = {"end": graph.end, "weight": graph.weight, "key": graph.edge_key}
    optional["time_residual"] = graph.time_residual
    edges = edges.assign(**{name: x for name, x in optional.items() if x is not None})
    edges = edges.assign(**decode_edge_labels(graph))
    if graph.edge_features is not None:
        edges = pd.concat([edges, graph.edge_features.add_prefix(FEATURE)], axis=1)
    labels = decode_node_labels(graph, nodes)
    if (features := graph.features) is None:
        return Tables(edges, labels)
    rows = nodes.iloc[features.node].assign(time=features.time).reset_index(drop=True)
    return Tables(edges, labels, FeatureTable(rows, features.values, features.names))


def merge_node_types(graph: TemporalGraph, source: dict[str, Any]) -> TemporalGraph:
    """The graph in which nodes with the same id are one node."""
    tables = disassemble(graph)
    assert tables.labels is not None
    features = tables.features
    untyped = Tables(
        tables.edges.drop(columns=["src_type", "dst_type"]),
        tables.labels.drop(columns="node_type"),
        features and replace(features, rows=features.rows.drop(columns="node_type")),
    )
    return assemble(untyped, graph.timeline, graph.directed, source)


def truncate_graph(graph: TemporalGraph, time: float) -> TemporalGraph:
    """The edges, endings, labels and features from strictly before `time`, and their nodes."""
    is_early = graph.time < time
    if not is_early.any():
        raise InputError(
            f"No edge precedes {graph.timeline.format_time(time)}. Pass a later `as_of=`."
        )
    is_known = np.ones(graph.num_nodes, bool)
    if graph.label_time is not None:
        is_known[np.isfinite(graph.label_time) & (graph.label_time >= time)] = False
    is_known[graph.src] = is_known[graph.dst] = False
    is_known[graph.src[is_early]] = is_known[graph.dst[is_early]] = True

    tables = disassemble(graph)
    edges = tables.edges[is_early]
    if "end" in edges:
        edges = edges.assign(end=edges["end"].where(edges["end"] < time, np.inf))
    assert tables.labels is not None
    dated_nodes = graph.label_rows.node if graph.label_rows else np.arange(0)
    labels = tables.labels[np.append(is_known, is_known[dated_nodes])]
    labels = labels.assign(label=labels["label"].where(labels["time"] < time))
    features = None
    if tables.features and graph.features:
        kept_rows = (is_known[graph.features.node] & (graph.features.time < time)).nonzero()[0]
        rows, values = tables.features.rows.iloc[kept_rows], tables.features.values[kept_rows]
        features = replace(tables.features, rows=rows, values=values)
    tables = Tables(edges, labels, features)
    truncated = assemble(tables, graph.timeline, graph.directed, graph.source)
    return replace(truncated, as_of=time)
