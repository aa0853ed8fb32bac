"""The state of a link stream, whose usual update appends later edges without reading the history."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.dtypes import restore_dtypes
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import Tables, assemble, disassemble
from signn_sj.data.graph.topology import NEVER
from signn_sj.data.io.locations import add_update_paths
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parsing.id_validation import has_irregular_ids
from signn_sj.data.validation.new_edges import KnownEdges
from signn_sj.data.validation.scale import validate_scales
from signn_sj.engine.state import EncoderState
from signn_sj.streaming.arrivals import count_changes, read_new_edges
from signn_sj.streaming.corrections import match_edges
from signn_sj.streaming.link_scan import LinkScan
from signn_sj.streaming.matching import join_tables
from signn_sj.streaming.state import StreamState
from signn_sj.streaming.undo import UndoRecord


class LinkStreamState(StreamState):
    """Appended batches are scanned at once, and joined to the graph only by `flush`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._history = self.features.graph
        self._source = self._history.source
        self._batches: list[pd.DataFrame] = []

    def prepare(self) -> None:
        if hasattr(self, "_scan"):
            return
        graph = self._history
        self._latest_edges = disassemble(graph).edges[graph.time == graph.time.max()]
        self._known_edges = KnownEdges(graph)
        self._known_edges.prepare()
        self._can_append = not (graph.source.get("snapshot_files") or has_irregular_ids(graph.ids))
        self._scan = LinkScan(self.model, graph, self._state)
        self._state = EncoderState()  # The scan has taken it over.

    def append(
        self, edges: Any, options: ReadOptions, overlap: str | None
    ) -> dict[str, int] | None:
        self.prepare()
        if not self._can_append or options.key:
            return None
        scan, schema = self._scan, self.model.schema
        rows, skipped_rows = read_new_edges(
            self._history, self._latest_edges, edges, options, overlap
        )
        if rows.empty or rows["time"].min() < scan.latest_time:
            return None
        changes = match_edges(self._latest_edges, rows, schema.directed, overlap)
        if len(changes.replacements):
            return None
        added = changes.added
        counts = count_changes(changes, skipped_rows)
        if added.empty:
            return counts
        if schema.timeline.get_index(added["time"].max()) >= NEVER:
            return None
        batch = assemble(Tables(added), schema.timeline, schema.directed)
        is_new_node = scan.node_slots.find(batch.keys) < 0
        if not self._is_conforming(batch, is_new_node):
            return None
        self._known_edges.validate(batch, np.arange(len(added)), is_new_node, options.confirmations)
        if not options.allow_new_scale:
            validate_scales(schema.scales, batch, schema.last_time)

        scan.add(batch)
        self._batches.append(added)
        self._source = add_update_paths(self._source, (edges, None, None))
        recent = join_tables(self._latest_edges, added)
        self._latest_edges = recent[recent["time"] == scan.latest_time]
        self._known_edges.extend(batch)
        return counts

    def _is_conforming(self, batch: TemporalGraph, is_new_node: np.ndarray) -> bool:
        """Whether the batch is certain to pass the checks that the whole graph would get."""
        schema = self.model.schema
        if pd.api.types.is_integer_dtype(self._history.ids):
            has_matching_ids = pd.api.types.is_integer_dtype(batch.ids)
        else:
            has_matching_ids = not is_new_node.all() and not has_irregular_ids(batch.ids)
        return bool(
            has_matching_ids
            and batch.time.min() > schema.last_time
            and set(batch.relations) <= set(schema.relations)
        )

    def flush(self) -> TemporalGraph:
        if self._batches:
            graph = self.features.graph
            old = disassemble(graph)
            added = pd.concat([join_tables(old.edges[:0], batch) for batch in self._batches])
            tables = replace(
                old, edges=join_tables(old.edges, added.fillna({"time_residual": 0.0}))
            )
            graph = assemble(tables, graph.timeline, graph.directed, self._source)
            self.features = self.model.features(graph, all_labels=True)
            edge_count = len(tables.edges) - len(self._batches[-1])
            self.undo_record = UndoRecord.from_tables(old)._replace(edge_count=edge_count)
            self._batches = []
        return self.features.graph

    def predict(self, nodes: Iterable[object] | None, **options: Any) -> pd.DataFrame:
        if options.keys() - {"top", "new_only"}:
            return super().predict(nodes, **options)
        self.prepare()
        index = self._scan.node_slots
        slots = index.find(self.flush().keys) if nodes is None else index.find_ids(nodes)
        return restore_dtypes(self._scan.predict(slots, **options), self._source)

    def export(self) -> EncoderState:
        self.prepare()
        return self._scan.export()
