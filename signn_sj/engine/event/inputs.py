"""The inputs of an encoder that reads events, computed on first use and then cached."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.scaling import encode_edge_features
from signn_sj.engine import budget
from signn_sj.features.attributes import TimedFeatures
from signn_sj.features.diffusion import Diffusion
from signn_sj.features.event_rows import EventRows, ScanEvents
from signn_sj.features.event_table import EventTable
from signn_sj.features.history import History
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.views import LabelViews
from signn_sj.features.walks import WalkVectors
from signn_sj.features.window import SnapshotWindow
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import Table, spill_to_disk
from signn_sj.utils.array_types import Array


def build_scan_events(events: EventTable, spec: FeatureSpec) -> ScanEvents:
    graph = events.graph
    inputs = encode_edge_features(graph, spec.edge_coders)
    return ScanEvents.from_table(events, graph.relations, inputs, spec.labels.in_events)


class ScanInputs(NamedTuple):
    """The arguments of one scan over events."""

    rows: EventRows
    tables: tuple[Tensor, ...]  # Concatenated by column, they are the node features.
    table_row: Array  # The index into `tables` for each of `rows.nodes`.


class _SnapshotCache(NamedTuple):
    t: int
    label_free_inputs: ScanInputs
    label_tables: list[Table]  # By view.


@dataclass(eq=False)
class EventInputs:
    """Without `entries`, the rows are built from a temporary event table, to save memory.

    The other arguments are those of `FeatureStore`.
    """

    graph: TemporalGraph
    spec: FeatureSpec
    views: LabelViews
    vectors: WalkVectors | None
    entries: ScanEvents | None
    node_features: TimedFeatures | None  # Only queries at any time read them.
    _snapshot: _SnapshotCache | None = None  # The most recently requested one.
    _label_table: tuple[int, Tensor] | None = None  # Its most recent view, in memory.

    def prepare(self, views: Iterable[int]) -> None:
        self.get_scan_inputs(self.views.full, self.graph.num_snapshots - 1)

    def truncate(self, stop: int) -> Self:
        """A scan samples no neighbors, so there is nothing to exclude."""
        return self

    def select_events(self, entries: ScanEvents) -> Self:
        """Return a copy that scans only `entries`."""
        _ = self._feature_table  # Cached first, so that all copies share it.
        other = copy.copy(self)
        for name in ("_rows", "timed"):
            vars(other).pop(name, None)
        other.entries = entries
        return other

    @cached_property
    def _rows(self) -> EventRows:
        entries = self.entries
        if entries is None:
            entries = build_scan_events(EventTable.from_graph(self.graph), self.spec)
        return EventRows(entries, self.spec.duration, keep_pairs=self.spec.has_pairs)

    @cached_property
    def _feature_table(self) -> Tensor:
        assert self.node_features is not None
        return torch.as_tensor(self.node_features.table, device=self.views.device)

    @cached_property
    def timed(self) -> ScanInputs:
        """The inputs for queries at any time. Each row reads the node features of its own time."""
        assert self.node_features is not None
        nodes = self._rows.nodes
        table_row = self.node_features.get_row_index(nodes.keys[nodes.owner], nodes.time)
        return ScanInputs(self._rows, (self._feature_table,), table_row)

    def get_scan_inputs(self, view: int, t: int) -> ScanInputs:
        """Return the inputs for embeddings at the end of snapshot t.

        Unless `spec.is_timed`, every row reads the node features of that snapshot.
        """
        if self.spec.is_timed:
            return self.timed
        if self._snapshot is None or self._snapshot.t != t:
            label_free_table, label_tables = self._build_tables(t)
            nodes = self._rows.nodes
            node_index = (self.graph.born <= t).cumsum(dtype=np.int32) - 1
            table_row = node_index[nodes.keys].repeat(nodes.lengths)
            inputs = ScanInputs(self._rows, (label_free_table,), table_row)
            self._snapshot = _SnapshotCache(t, inputs, label_tables)
            self._label_table = None
        _, inputs, label_tables = self._snapshot
        if not label_tables:
            return inputs
        if self._label_table is None or self._label_table[0] != view:
            self._label_table = view, label_tables[view][:]
        return inputs._replace(tables=(*inputs.tables, self._label_table[1]))

    @cached_property
    def _diffusion(self) -> Diffusion:
        return Diffusion(self.graph.keys, self.spec.inputs, self.spec.seed)

    def _build_tables(self, t: int) -> tuple[Tensor, list[Table]]:
        """Compute the label-free features and each view's labels, on a temporary adjacency."""
        graph = self.graph
        rows = Rows(torch.as_tensor(graph.born), range(t, t + 1)).to(self.views.device)
        labels = self.spec.labels
        history = History(EventTable.from_graph(graph), labels.horizon) if labels.of_edges else None
        window = SnapshotWindow(
            graph, self.spec, rows, graph.new_adjacency(), self._diffusion, self.vectors, history
        )
        views = range(self.views.full + 1) if labels.as_inputs else ()

        def build_label_table(view: int) -> Table:
            table = window.encode_labels(self.views.get_visible_labels(view))
            size = table.numel() * len(views) * budget.WORKING_COPIES
            return table if size <= budget.get_table_limit(table) else spill_to_disk(table)

        label_free_table = window.compute_label_free()
        if t == graph.num_snapshots - 1:  # No later snapshot continues from this state.
            self._diffusion.state = None
        return label_free_table, [*map(build_label_table, views)]
