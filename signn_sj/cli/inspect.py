"""`signn inspect`"""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.cli.common import CommandResult, format_table, get_read_options
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.data.graph.topology import NEVER
from signn_sj.data.io.parse_result import get_edge_result
from signn_sj.data.io.parsing.id_validation import find_case_variants
from signn_sj.data.io.read import open_graph

_JSON_KEYS = {
    "edges": "columns",
    "labels": "label_columns",
    "features": "feature_columns",
    "signals": "signal_columns",
}
_MAX_COLUMN_NAMES = 12
_MAX_CLASSES = 20


def summarize_graph(graph: TemporalGraph) -> dict[str, Any]:
    rows = graph.label_rows
    is_labeled = np.isin(np.arange(graph.num_nodes), rows.node) if rows else graph.labels >= 0
    labels = rows.label if rows and graph.classes else graph.labels[graph.labels >= 0]
    counts = np.bincount(labels, minlength=len(graph.classes))
    edge_result = get_edge_result(graph.source)
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "skipped_rows": edge_result.get("skipped_rows", 0),
        "replaced_rows": edge_result.get("replaced_rows", 0),
        "snapshots": graph.num_snapshots,
        "rule": str(graph.timeline),
        "edges_per_snapshot": np.bincount(graph.start).tolist(),
        "labelled": int(is_labeled.sum()),
        "labelled_without_edges": int((is_labeled & (graph.born == NEVER)).sum()),
        "dated_labels": int(np.isfinite(rows.time).sum()) if rows else 0,
        "classes": len(graph.classes),
        "class_sizes": dict(zip(map(str, graph.classes), counts.tolist(), strict=True)),
        "features": len(graph.feature_names),
        "edge_features": list(graph.edge_feature_names),
        "edge_classes": list(graph.edge_classes),
        "signals": list(graph.signals.names) if graph.signals else [],
        "steps": len(graph.signals.values) if graph.signals else 0,
        "directed": graph.directed,
        "weighted": graph.weight is not None,
        "edges_end": graph.end is not None,
        "node_types": list(graph.node_types),
        "edge_types": [name for name in graph.edge_types if name],
        **get_column_roles(graph),
    }


def get_column_roles(graph: TemporalGraph) -> dict[str, dict[str, str]]:
    """Map the columns of each table that was read to their roles, or to "ignored"."""
    readings = graph.source.get("readings", {})
    tables = {
        key: dict(readings[name]["columns"]) for name, key in _JSON_KEYS.items() if name in readings
    }
    return {"columns": {}} | tables


def _describe_columns(title: str, roles: dict[str, str]) -> str:
    by_role: dict[str, list[str]] = {}
    for name, role in roles.items():
        by_role.setdefault(role, []).append(f"column {name}" if name.isdecimal() else name)
    ignored = by_role.pop("ignored", [])

    def join_names(names: list[str]) -> str:
        more = (
            f" and {len(names) - _MAX_COLUMN_NAMES:,} more"
            if len(names) > _MAX_COLUMN_NAMES
            else ""
        )
        return ", ".join(names[:_MAX_COLUMN_NAMES]) + more

    used = "; ".join(f"{role} = {join_names(names)}" for role, names in by_role.items())
    return f"{title}: {used}" + (f"; ignored: {join_names(ignored)}" if ignored else "")


def describe_dataset(graph: TemporalGraph) -> str:
    summary = summarize_graph(graph)
    kinds = ["directed" if graph.directed else "undirected"]
    kinds += ["weighted"] * summary["weighted"] + ["vanishing"] * summary["edges_end"]
    first = (
        graph.ids[graph.src[0]],
        graph.ids[graph.dst[0]],
        graph.timeline.format_time(graph.time[0]),
    )
    lines = [
        f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges ({', '.join(kinds)}), "
        f"{summary['features']} node features",
        "First edge: from {} to {} at {}".format(*first),
        f"{graph.num_snapshots} snapshots: {graph.timeline}",
        f"{summary['labelled']:,} labelled nodes ({summary['labelled_without_edges']:,} without an "
        f"edge) in {summary['classes']} classes",
    ]
    if rows := graph.label_rows:
        kind = f"in {summary['classes']} classes" if graph.classes else "that are numbers"
        lines[-1] = f"{len(rows.node):,} labels {kind}, of {summary['labelled']:,} nodes"
        if summary["dated_labels"]:
            first_date, last_date = map(
                graph.timeline.format_time, (rows.time.min(), rows.time.max())
            )
            lines[-1] += f", dated {first_date} to {last_date}"
    if graph.typed or summary["edge_types"]:
        lines.append(
            f"Node types: {', '.join(graph.node_types)}. Edge types: "
            f"{', '.join(summary['edge_types']) or 'one'}"
        )
    if signals := graph.signals:
        lines[2:4] = [
            f"Signals: {', '.join(signals.names)}, at {summary['steps']:,} steps {signals.steps}; "
            f"{np.isnan(signals.values).mean():.1%} are missing"
        ]
    if count := summary["skipped_rows"]:
        lines.append(f"Skipped {count:,} rows without a source, target or time")
    if count := summary["replaced_rows"]:
        lines.append(f"{count:,} rows were replaced by later ones with their key")
    if graph.edge_classes:
        lines.append(f"Edge classes: {', '.join(map(str, graph.edge_classes))}")
    if graph.edge_value is not None:
        lines.append("The edges' labels are numbers")
    names = (*graph.edge_feature_names, *graph.feature_names)
    if categories := [name.removesuffix(CATEGORY) for name in names if name.endswith(CATEGORY)]:
        lines.append(f"Categories: {', '.join(categories)}")
    if not pd.api.types.is_integer_dtype(graph.ids):
        capitalised = graph.ids[graph.ids != graph.ids.str.lower()]
        for pair in find_case_variants(capitalised, graph.ids)[:1]:
            lines.append("Ids keep their letter case, so {!r} and {!r} are two nodes".format(*pair))
    for table, key in _JSON_KEYS.items():
        if summary.get(key):
            lines.append(_describe_columns(f"Columns of the {table}", summary[key]))
    return "\n".join(lines)


def run_inspect(args: Namespace) -> CommandResult:
    graph = open_graph(args.data, **get_read_options(args))
    summary = summarize_graph(graph)
    text = describe_dataset(graph)
    if graph.signals:  # A forecast has no snapshots.
        return summary, text
    if sizes := [f"{name} ({size:,})" for name, size in summary["class_sizes"].items()]:
        text += (
            f"\nClasses: {', '.join(sizes[:_MAX_CLASSES])}{', ...' * (len(sizes) > _MAX_CLASSES)}"
        )
    timeline = graph.timeline
    rows = [
        [t, timeline.format_time(timeline.get_start(t)), f"{n:,}"]
        for t, n in enumerate(summary["edges_per_snapshot"])
    ]
    return summary, f"{text}\n\n{format_table([['snapshot', 'from', 'edges'], *rows])}"
