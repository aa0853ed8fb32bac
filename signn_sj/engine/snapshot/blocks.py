"""The inputs of one layer in the fast engine: the packed equivalent of a DGL block."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from signn_sj.engine import budget
from signn_sj.engine.snapshot.packing import iter_node_chunks
from signn_sj.nn.aggregators import RelationEdges
from signn_sj.ops.buffers import concat_columns
from signn_sj.ops.messages import COLUMNS_PER_RELATION, COPY, PAST, Messages, aggregate
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import DiskTable, Table, take_rows
from signn_sj.utils.array_types import Array


@dataclass(frozen=True, eq=False)
class Block:
    """The `rows` that a layer computes. `nodes` has the indices of their nodes in `full_rows`."""

    rows: Rows
    nodes: Array
    full_rows: Rows

    @cached_property
    def index(self) -> Tensor:
        return self.rows.get_indices_in(self.full_rows, self.nodes)

    def select(self, nodes: slice) -> Self:
        return replace(self, rows=self.rows.select(nodes), nodes=self.nodes[nodes])

    def gather(self, feat: Table | None, backend: str = "auto") -> Tensor:
        """Return [rows, 1 + relations, C]: each row's input, and then its neighbor means."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class TableBlock(Block):
    """Looks up the first layer's aggregation, which depends on no weight and is precomputed."""

    tables: tuple[Table, ...]  # Each is [full rows, 1 + relations, a range of input columns].

    staged_fields = ("rows", "index")
    resident_fields = ("tables",)

    def gather(self, feat: Table | None, backend: str = "auto") -> Tensor:
        return concat_columns([take_rows(table, self.index) for table in self.tables])


@dataclass(frozen=True, eq=False)
class MessageBlock(Block):
    """Aggregates the previous layer's output, whose layout is `sources`."""

    sources: Rows
    messages: Messages
    scale: Table  # Its layout is `full_rows`.
    degrees: tuple[Tensor, Table] | None = None  # [rows, past and new] of `sources`, `full_rows`.

    staged_fields = ("rows", "index", "sources", "messages")
    resident_fields = ("scale",)

    def select(self, nodes: slice) -> Self:
        return replace(super().select(nodes), messages=self.messages.select(nodes))

    def gather(self, feat: Table | None, backend: str = "auto") -> Tensor:
        assert isinstance(feat, Tensor)
        scale = take_rows(self.scale, self.index)
        return aggregate(feat, self.messages, self.sources, self.rows, scale, backend)

    def list_edges(self) -> tuple[Tensor, list[tuple[RelationEdges, RelationEdges]]]:
        """Return each row's index in `sources`, and each relation's past and new edges."""
        assert self.degrees is not None
        src, dst, spans = self.messages.unroll(self.sources, self.rows)
        src_degree = self.degrees[0]
        dst_degree = take_rows(self.degrees[1], self.index)

        def select_edges(column: int, is_new: int) -> RelationEdges:
            weight = spans.fresh if is_new else spans.weight
            mask = (spans.column == column) & (weight > 0)
            degrees = src_degree[:, is_new], dst_degree[:, is_new]
            return RelationEdges(src[mask], dst[mask], weight[mask], *degrees)

        columns = range(PAST, self.scale.shape[1], COLUMNS_PER_RELATION)
        edges = [(select_edges(column, 0), select_edges(column, 1)) for column in columns]
        return src[spans.column == COPY], edges

    def aggregate_from_disk(self, feat: DiskTable, backend: str) -> "DiskBlock":
        """Aggregate `feat` into a file. Columns are independent, so one panel is loaded at a time."""
        shape = (self.rows.count, self.scale.shape[1] // COLUMNS_PER_RELATION, feat.shape[1])
        prototype = feat.panels[0].prototype
        means = DiskTable(prototype, *shape, width=feat.width)
        chunk_size = budget.get_io_chunk_size(prototype, shape[1] * feat.width)
        chunks = list(iter_node_chunks(self.rows, chunk_size))
        has_all_rows = self.rows.count == self.full_rows.count and (np.diff(self.nodes) > 0).all()
        for source, target in zip(feat.panels, means.panels, strict=True):
            x = source.read_all()
            for nodes, rows in chunks:
                chunk = self.select(nodes)
                scale = self.scale[rows] if has_all_rows else take_rows(self.scale, chunk.index)
                gathered = aggregate(x, chunk.messages, self.sources, chunk.rows, scale, backend)
                target.write(rows.start, gathered[:, 1:])
            del x
        # A node's first span is its self-loop.
        source_nodes = self.messages.spans.other[self.messages.ptr[:-1]].cpu().numpy()
        starts = self.rows.base + self.rows.first
        return DiskBlock(self.rows, source_nodes, self.sources, means, starts)


@dataclass(frozen=True, eq=False)
class DiskBlock(Block):
    """A `MessageBlock` whose neighbor means are on disk. `full_rows` is the layout of its sources."""

    means: DiskTable
    starts: Tensor  # Each node's first row of `means`.

    def select(self, nodes: slice) -> Self:
        return replace(super().select(nodes), starts=self.starts[nodes])

    def gather(self, feat: Table | None, backend: str = "auto") -> Tensor:
        assert feat is not None
        means = self.means.read([int(self.starts[0])], [self.rows.count])
        gathered = concat_columns([take_rows(feat, self.index), means.flatten(1)])
        return gathered.unflatten(1, (-1, means.shape[2]))
