"""Tables with a row for each node and snapshot, computed in windows of snapshots that fit in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.topology import NEVER
from signn_sj.engine import budget
from signn_sj.engine.snapshot.packing import iter_node_chunks, split_snapshot_windows
from signn_sj.features.diffusion import Diffusion
from signn_sj.features.history import History
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.views import LabelViews
from signn_sj.features.walks import WalkVectors
from signn_sj.features.window import SnapshotWindow
from signn_sj.ops.buffers import empty
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import DiskTable, Table, require_disk_space, spill_to_disk


@dataclass(eq=False)
class TableBuilder:
    """The arguments are those of a `SnapshotWindow` over all snapshots."""

    graph: TemporalGraph
    spec: FeatureSpec
    rows: Rows
    diffusion: Diffusion
    vectors: WalkVectors | None
    history: History | None

    def __post_init__(self) -> None:
        self.prototype = torch.empty(0, device=self.rows.born.device)

    def split_snapshots(self, width: int) -> list[range]:
        """Split the snapshots into windows for which a table of `width` fits in memory."""
        return split_snapshot_windows(self.rows, budget.get_max_window_rows(self.prototype, width))

    def _create_window(self, rows: Rows) -> SnapshotWindow:
        graph = self.graph
        return SnapshotWindow(
            graph, self.spec, rows, graph.adjacency, self.diffusion, self.vectors, self.history
        )

    @cached_property
    def _full_window(self) -> SnapshotWindow:
        return self._create_window(self.rows)

    def build_table(
        self,
        compute: Callable[[SnapshotWindow], Tensor],
        layout: Rows,
        shape: tuple[int, ...],
        copies: int = 1,
    ) -> Table:
        """Apply `compute` to all snapshots. The result is on disk if `copies` of it do not fit."""
        width = math.prod(shape)
        fits = layout.count * width * copies <= budget.get_table_limit(self.prototype)
        if not fits:
            byte_count = layout.count * width * self.prototype.element_size()
            require_disk_space(byte_count, f"The inputs of {layout.count:,} nodes and snapshots")
        windows = self.split_snapshots(width)
        if len(windows) == 1 or not width:
            return compute(self._full_window) if fits else spill_to_disk(compute(self._full_window))

        def compute_window(snapshots: range) -> Tensor:
            return compute(self._create_window(Rows(self.rows.born, snapshots)))

        if fits:
            table = empty(self.prototype, layout.count, *shape)
            for window in windows:
                table[Rows(layout.born, window).get_indices_in(layout)] = compute_window(window)
            return table
        parts = {window: spill_to_disk(compute_window(window)) for window in windows}
        return _interleave_by_node(parts, layout, self.prototype)


@dataclass(eq=False)
class InputTables:
    """The inputs and their neighbor means, for the nodes in `node_mask` or for all nodes."""

    builder: TableBuilder
    views: LabelViews
    node_mask: Tensor | None = None

    def __post_init__(self) -> None:
        self.rows = rows = self.builder.rows
        if self.node_mask is not None:
            born = rows.born.cpu().masked_fill(~self.node_mask, NEVER)
            self.rows = Rows(born, rows.snapshots).to(rows.born.device)
        self._label_free_table: Table | None = None
        self._label_tables: dict[int, Table] = {}

    @property
    def is_computed(self) -> bool:
        return self._label_free_table is not None

    def has_nodes(self, nodes: Tensor) -> bool:
        return self.node_mask is None or bool(self.node_mask[nodes].all())

    def get_tables(self, view: int) -> tuple[Table, ...]:
        """Return tables [rows, 1 + relations, columns], each with a range of the input's columns."""
        spec, graph = self.builder.spec, self.builder.graph
        if self._label_free_table is None:
            width = spec.get_label_free_width(graph)
            self._label_free_table = self._build_table(SnapshotWindow.compute_label_free, width)
        if not spec.labels.as_inputs:
            return (self._label_free_table,)
        if view not in self._label_tables:
            labels = self.views.get_visible_labels(view)
            self._label_tables[view] = self._build_table(
                lambda window: window.encode_labels(labels),
                spec.get_label_width(graph),
                copies=spec.labels.folds + 1,
            )
        return self._label_free_table, self._label_tables[view]

    def _build_table(
        self, compute: Callable[[SnapshotWindow], Tensor], width: int, copies: int = 1
    ) -> Table:
        graph = self.builder.graph
        messages = graph.adjacency.messages
        if self.node_mask is not None:
            messages = messages.mask(self.node_mask)

        def aggregate_window(window: SnapshotWindow) -> Tensor:
            rows = None if self.node_mask is None else Rows(self.rows.born, window.rows.snapshots)
            return window.aggregate(compute(window), messages, rows)

        shape = (1 + len(graph.relations), width)
        return self.builder.build_table(aggregate_window, self.rows, shape, copies)


def _interleave_by_node(
    parts: dict[range, DiskTable], all_rows: Rows, prototype: Tensor
) -> DiskTable:
    """Merge the tables of some windows, so that one read fetches a node's whole history."""
    shape = next(iter(parts.values())).shape[1:]
    table = DiskTable(prototype, all_rows.count, *shape)
    chunks = list(iter_node_chunks(all_rows, budget.get_io_chunk_size(prototype, math.prod(shape))))
    for nodes, rows in reversed(chunks):  # The windows' files then shrink as the table's grows.
        chunk = all_rows.select(nodes)
        values = empty(prototype, chunk.count, *shape)
        for window, part in parts.items():
            index = Rows(chunk.born, window).get_indices_in(chunk)
            values.index_copy_(0, index, part.panels[0].pop(len(index)))
        table[rows] = values
    return table
