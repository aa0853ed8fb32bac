"""The tables of propagated labels, computed a few views and classes at a time."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.engine import budget
from signn_sj.features.propagation import Propagation, Propagator
from signn_sj.features.views import LabelViews
from signn_sj.ops.buffers import empty
from signn_sj.ops.tables import DiskTable, Table, take_rows
from signn_sj.utils.devices import upload

_MAX_COLUMNS = 128  # Of (view, class), propagated together.


class PropagatedLabels:
    """Each node's [variants, classes] in its own view. A view is computed when first needed."""

    def __init__(
        self, graph: TemporalGraph, variants: Sequence[Propagation], views: LabelViews
    ) -> None:
        self.graph = graph
        self.variants = variants
        self.views = views
        self._prototype = torch.empty(0, device=views.device)
        self._shape = (len(variants), len(graph.classes))
        self._tables: dict[int, Table] = {}  # A row for each node of the view.
        self._row = torch.zeros_like(views.node_view)

    def __call__(self, nodes: Tensor) -> Tensor:
        out = self._prototype.new_empty(len(nodes), *self._shape)
        if self.variants:
            nodes = nodes.cpu()
            groups = self.views.group_nodes(nodes)
            self.prepare([view for view, _ in groups])
            for view, indices in groups:
                rows = upload(self._row[nodes[indices]], out.device)
                out[upload(indices, out.device)] = take_rows(self._tables[view], rows)
        return out

    def prepare_for(self, nodes: Tensor) -> None:
        """Compute the views of `nodes` in one batch, which is faster than on demand."""
        self.prepare([view for view, _ in self.views.group_nodes(nodes)])

    def prepare(self, views: Sequence[int]) -> None:
        missing = [view for view in views if view not in self._tables and self.variants]
        if not missing:
            return
        propagator = Propagator(self.graph, self._prototype.device)
        column_budget = budget.get_table_limit(self._prototype) // (2 * self.graph.num_nodes)
        columns = min(max(column_budget, 1), _MAX_COLUMNS)
        batch_size = max(columns // max(self._shape[1], 1), 1)
        for first in range(0, len(missing), batch_size):
            self._build_tables(propagator, missing[first : first + batch_size], columns)

    def _build_tables(self, propagator: Propagator, views: list[int], width: int) -> None:
        variant_count, class_count = self._shape
        labels = torch.stack([self.views.get_visible_labels(view) for view in views], 1)
        members = [(self.views.node_view == view).nonzero()[:, 0] for view in views]
        size = self.graph.num_nodes * variant_count * class_count
        fits = size <= budget.get_table_limit(self._prototype)
        allocate = empty if fits else partial(DiskTable, width=width)
        tables: list[Table] = [
            allocate(self._prototype, len(nodes), *self._shape) for nodes in members
        ]
        for panel, first in enumerate(range(0, class_count, width)):
            classes = range(class_count)[first : first + width]
            parts = [empty(self._prototype, len(x), variant_count, len(classes)) for x in members]
            for i, variant in enumerate(self.variants):
                scores = propagator(labels, classes, variant)
                for view_index, (nodes, part) in enumerate(zip(members, parts, strict=True)):
                    part[:, i] = scores[nodes, view_index]
                del scores
            for table, part in zip(tables, parts, strict=True):
                if isinstance(table, DiskTable):
                    table.panels[panel].write(0, part)
                else:
                    table[..., classes.start : classes.stop] = part
        for view, nodes, table in zip(views, members, tables, strict=True):
            self._row[nodes] = torch.arange(len(nodes))
            self._tables[view] = table
