"""New edges, labels and features: reading them, and joining them to the history exactly once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import FeatureTable, Tables, disassemble
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.sources.graph_objects import load_graph_object, to_edge_table
from signn_sj.data.io.sources.parts import assign_snapshot_times, validate_order
from signn_sj.data.io.tables.edges import read_edge_table
from signn_sj.data.io.tables.features import read_features
from signn_sj.data.io.tables.labels import read_labels
from signn_sj.data.io.tables.nodes import collect_endpoints
from signn_sj.errors import InputError
from signn_sj.streaming.corrections import EdgeChanges, match_edges, match_labels, replace_rows
from signn_sj.streaming.matching import OPTIONAL_COLUMNS, join_tables, rows_in
from signn_sj.streaming.undo import UndoRecord
from signn_sj.utils.paths import expand_user_path


@dataclass(frozen=True, eq=False)
class Arrival:
    tables: Tables  # The history with the new data.
    earliest: float  # The first time of the added rows; inf if there are none.
    counts: dict[str, int]
    undo_record: UndoRecord
    changes: EdgeChanges
    has_replacements: bool


def count_changes(changes: EdgeChanges, skipped_rows: int) -> dict[str, int]:
    """The result of `Stream.update`, for its edges."""
    return {
        "edges": len(changes.added),
        "repeated_edges": changes.repeated_count,
        "corrected_edges": int(changes.is_corrected.sum()),
        "skipped_rows": skipped_rows,
        "labels": int(changes.is_relabelled.sum()),
        "features": 0,
    }


def merge_update(
    graph: TemporalGraph, source: Any, options: ReadOptions, overlap: str | None, has_outcomes: bool
) -> Arrival:
    """With `has_outcomes`, labels are rows of their own, whose dates may lie in closed snapshots."""
    old = disassemble(graph)
    assert old.labels is not None
    batch, skipped_rows = old.edges[:0], 0
    if source is not None:
        batch, skipped_rows = read_new_edges(graph, old.edges, source, options, overlap)
    changes = match_edges(old.edges, batch, graph.directed, overlap)
    counts = count_changes(changes, skipped_rows)
    replaced_edges = old.edges.iloc[changes.replacements.index]
    undo_record = UndoRecord.from_tables(old)._replace(replaced_edges=replaced_edges)
    edges = join_tables(replace_rows(old.edges, changes.replacements), changes.added)
    tables = replace(old, edges=edges)
    has_replacements = len(changes.replacements) > 0
    latest = float(graph.time.max())
    times: list[Any] = [changes.added["time"]]

    if options.labels is not None or options.features is not None:
        nodes = old.labels.filter(["node", "node_type"]).astype(str)
        nodes = pd.concat([nodes, collect_endpoints(batch)], ignore_index=True)
    if options.labels is not None:
        labels, _ = read_labels(options, nodes, graph.timeline.dates, graph.classes)
        labels, replacements = match_labels(old.labels, labels, has_outcomes)
        if has_outcomes:
            times.append(np.full(len(labels), latest))
        else:
            labels = _fill_times(labels, float(edges["time"].max()))
            times.append(labels["time"].where(labels["label"].notna(), latest))
        tables = replace(tables, labels=join_tables(replace_rows(old.labels, replacements), labels))
        counts["labels"] += int(labels["label"].notna().sum()) + len(replacements)
        has_replacements |= len(replacements) > 0
    if options.features is not None:
        start = max(min(changes.added["time"], default=latest), float(np.nextafter(latest, np.inf)))
        new_features, _ = read_features(options, nodes, graph.timeline, allow_new_nodes=True)
        features = _select_new_features(old.features, new_features, start)
        assert old.features is not None
        rows = join_tables(old.features.rows, features.rows)
        values = np.concatenate([old.features.values[:], features.values[:]])
        tables = replace(tables, features=FeatureTable(rows, values, features.names))
        times.append(features.rows["time"])
        counts["features"] = len(features.rows)
    if changes.is_corrected.any():
        tables = _drop_orphans(tables, undo_record.replaced_edges)
    earliest = float(np.concatenate(times).min(initial=np.inf))
    return Arrival(tables, earliest, counts, undo_record, changes, has_replacements)


def _drop_orphans(tables: Tables, replaced_edges: pd.DataFrame) -> Tables:
    """Remove the nodes that only some replaced edges named, such as a mistyped id."""
    assert tables.labels is not None
    nodes = tables.labels.filter(["node", "node_type"])
    is_orphan = rows_in(nodes, collect_endpoints(replaced_edges)) & tables.labels["label"].isna()
    return replace(tables, labels=tables.labels[~is_orphan])  # Any other table names its own again.


def read_new_edges(
    graph: TemporalGraph, old: pd.DataFrame, source: Any, options: ReadOptions, overlap: str | None
) -> tuple[pd.DataFrame, int]:
    """A batch with the columns of the `old` edges, and the number of its skipped rows."""
    timed = not graph.source.get("snapshot_files")
    source = to_edge_table(
        load_graph_object(expand_user_path(source) if isinstance(source, str) else source)
    )
    edges, _, result, part_names = read_edge_table(
        source, options, graph.timeline.dates, timed, may_be_empty=True
    )
    edges = edges.astype({name: str for name in ("src_type", "dst_type") if name in edges})
    if not timed:
        validate_order(part_names)
        edges = _assign_snapshots(graph, old, edges, may_repeat=overlap != "keep")
    if "end" in old and "end" not in edges:
        edges["end"] = np.inf
    if differing := (set(old.columns) ^ set(edges.columns)) - OPTIONAL_COLUMNS.keys():
        raise InputError(
            f"The new edges and the earlier ones differ in the column {min(differing)!r}. Read them "
            "alike."
        )
    return edges, result.skipped_rows


def _assign_snapshots(
    graph: TemporalGraph, old: pd.DataFrame, edges: pd.DataFrame, may_repeat: bool
) -> pd.DataFrame:
    """The files are the next snapshots, unless the first is a known snapshot again."""
    snapshots = edges["snapshot"].to_numpy()
    steps = np.arange(snapshots.max(initial=0) + 2.0)
    first = edges[snapshots == 0]
    candidates = np.flatnonzero(np.bincount(graph.start) == len(first)) if may_repeat else ()
    for start in candidates if len(first) else ():
        if rows_in(assign_snapshot_times(first, steps + start), old[old["time"] == start]).all():
            return assign_snapshot_times(edges, steps + start)
    return assign_snapshot_times(edges, steps + graph.num_snapshots)


def _fill_times(rows: pd.DataFrame, now: float) -> pd.DataFrame:
    return rows.assign(time=rows["time"].replace(-np.inf, now) if "time" in rows else now)


def _select_new_features(old: FeatureTable | None, new: FeatureTable, start: float) -> FeatureTable:
    """The rows that say something new, with the history's column order."""
    if old is None or sorted(old.names) != sorted(new.names):
        raise InputError(
            f"The new features are {list(new.names)}, but the model has "
            f"{list(old.names) if old else 'none'}."
        )
    values = new.values[:][:, [new.names.index(name) for name in old.names]]
    rows = pd.concat(
        [new.rows.reset_index(drop=True), pd.DataFrame(values, columns=old.names).add_prefix("f:")],
        axis=1,
    )
    stored = pd.concat(
        [old.rows, pd.DataFrame(old.values[:], columns=old.names).add_prefix("f:")], axis=1
    )
    if "time" not in rows:  # Compare with what holds now.
        stored = stored.sort_values("time", kind="stable").drop_duplicates(
            list(new.rows), keep="last"
        )
    is_new = ~rows_in(rows, stored)
    return FeatureTable(_fill_times(new.rows[is_new], start), values[is_new], old.names)
