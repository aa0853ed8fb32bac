"""The input tables of an encoder that reads snapshots, computed on first use and then cached."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.adjacency import Adjacency
from signn_sj.engine import budget
from signn_sj.engine.snapshot.tables import InputTables, TableBuilder
from signn_sj.errors import InputError
from signn_sj.features.diffusion import Diffusion
from signn_sj.features.event_rows import ScanEvents
from signn_sj.features.history import History
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.views import LabelViews
from signn_sj.features.walks import WalkVectors
from signn_sj.features.window import SnapshotWindow
from signn_sj.ops.buffers import concat_columns
from signn_sj.ops.messages import COLUMNS_PER_RELATION
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import DiskTable, Table, take_rows

if TYPE_CHECKING:
    import dgl


class Snapshot:
    """The layout of tensors that have a row for each node that exists at t, in node order."""

    def __init__(self, all_rows: Rows, t: int) -> None:
        self.rows = Rows.from_births(all_rows.host.born, range(t, t + 1)).to(all_rows.born.device)
        self.exists = self.rows.first == 0
        self.index = all_rows.base[self.exists] + t  # The indices of its rows in `all_rows`.

    def select_nodes(self, x: Tensor, nodes: Tensor | slice = slice(None)) -> Tensor:
        """Return the rows of x for `nodes`, with zeros for those that do not exist."""
        row = (self.rows.base[nodes] + 1) * self.exists[nodes]
        return torch.nn.functional.pad(x, (0, 0, 1, 0)).index_select(0, row)


@dataclass(eq=False)
class SnapshotInputs:
    """The tables have the layout `rows`, and may be on disk.

    `history` is needed if edge labels are inputs. The other arguments are those of `FeatureStore`.
    """

    graph: TemporalGraph
    spec: FeatureSpec
    views: LabelViews
    vectors: WalkVectors | None
    snapshots: range
    history: History | None

    def __post_init__(self) -> None:
        graph, spec = self.graph, self.spec
        self.rows = Rows(torch.as_tensor(graph.born), self.snapshots).to(self.views.device)
        self.diffusion = Diffusion(graph.keys, spec.inputs, spec.seed)
        self.builder = TableBuilder(
            graph, spec, self.rows, self.diffusion, self.vectors, self.history
        )
        self._all_inputs = self._expected_inputs = InputTables(self.builder, self.views)
        self._snapshots: dict[int, Snapshot] = {}
        self._dgl_snapshots: dict[int, dgl.DGLGraph] = {}

    def prepare(self, views: Iterable[int]) -> None:
        for view in views:
            self._expected_inputs.get_tables(view)

    def expect_seeds(self, seeds: Tensor, hop_count: int) -> None:
        """If all nodes' inputs would go to disk, first compute only those near `seeds`."""
        size = self.rows.count * (1 + len(self.graph.relations)) * self.spec.get_width(self.graph)
        fits = size <= budget.get_table_limit(self.builder.prototype)
        if fits or self._expected_inputs.is_computed or self._all_inputs.is_computed:
            return
        mask = torch.zeros(self.graph.num_nodes, dtype=torch.bool)
        mask[seeds] = True
        for _ in range(hop_count):
            mask[self.graph.adjacency.messages.mask(mask).spans.other] = True
        subset = InputTables(self.builder, self.views, mask)
        self._expected_inputs = self._all_inputs if mask.all() else subset

    def find_inputs(self, nodes: Tensor) -> InputTables:
        """Return the inputs from `expect_seeds` if they have all `nodes`, or else all inputs."""
        return self._expected_inputs if self._expected_inputs.has_nodes(nodes) else self._all_inputs

    def truncate(self, stop: int) -> Self:
        """Return a copy that excludes edges with `snapshot >= stop` from neighbor sampling."""
        other = copy.copy(self)
        other.adjacency = self.adjacency.truncate(stop)
        return other

    def select_events(self, entries: ScanEvents) -> Self:
        """Return a copy for training on `entries`, which must be all events up to some time."""
        last_time = entries.time.max()
        if (~entries.is_ending).sum() != 2 * np.count_nonzero(self.graph.time <= last_time):
            raise InputError(
                "An encoder that reads snapshots cannot exclude single events, as `explain` and "
                "protocol=dyglib do. Use `encoder=event`."
            )
        return self.truncate(int(self.graph.timeline.get_index(last_time)) + 1)

    @cached_property
    def adjacency(self) -> Adjacency:
        """It is on the host, where neighbors are sampled."""
        return self.graph.adjacency

    def get_snapshot(self, t: int) -> Snapshot:
        if t not in self._snapshots:
            self._snapshots[t] = Snapshot(self.rows, t)
        return self._snapshots[t]

    def get_dgl_snapshot(self, t: int) -> "dgl.DGLGraph":
        """Return `graph.snapshot(t)`, cached for an encoder that reads it in every batch."""
        if t not in self._dgl_snapshots:
            self._dgl_snapshots[t] = self.graph.snapshot(t)
        return self._dgl_snapshots[t]

    def get_snapshot_features(self, view: int, t: int) -> Tensor:
        """Return the input [N, columns] at snapshot t. It is zero before a node's first edge."""
        snapshot = Snapshot(self.rows, t)
        return snapshot.select_nodes(self.get_row_features(snapshot.index, view))

    def get_row_features(self, rows: Tensor, view: int) -> Tensor:
        """Return the input [rows, columns] of some rows, without the neighbor means."""
        parts = [
            take_rows(table, rows)[:, 0]
            if isinstance(table, DiskTable)
            else take_rows(table[:, 0], rows)
            for table in self.get_tables(view)
        ]
        return concat_columns(parts)

    def get_tables(self, view: int) -> tuple[Table, ...]:
        """Return `InputTables.get_tables` for all nodes."""
        return self._all_inputs.get_tables(view)

    @cached_property
    def degrees(self) -> Table:
        """[rows, 2]: the numbers of past and of new neighbors."""
        return self.builder.build_table(
            SnapshotWindow.compute_degrees, self.rows, (2,), budget.WORKING_COPIES
        )

    @cached_property
    def scale(self) -> Table:
        """[rows, 1 + 3 * relations]: the factors that turn neighbor sums into means."""
        column_count = 1 + COLUMNS_PER_RELATION * len(self.graph.relations)
        return self.builder.build_table(lambda window: window.scale, self.rows, (column_count,))
