"""A sparse matrix times a dense one, on any device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from signn_sj.utils.slicing import iter_slices

_CHUNK_FLOATS = 1 << 20


class EdgeList(NamedTuple):
    """The subset of the `DGLGraph` interface that a forecaster uses."""

    src: Tensor
    dst: Tensor
    nodes: int

    def edges(self) -> tuple[Tensor, Tensor]:
        return self.src, self.dst

    def num_nodes(self) -> int:
        return self.nodes

    def num_edges(self) -> int:
        return len(self.src)


class SparseMatrix(NamedTuple):
    """Row r holds `value[ptr[r] : ptr[r + 1]]` in the columns `column[ptr[r] : ptr[r + 1]]`."""

    ptr: Tensor
    column: Tensor
    value: Tensor

    @classmethod
    def from_coo(cls, row: Tensor, column: Tensor, value: Tensor, rows: int) -> "SparseMatrix":
        """Build it from unsorted entries. The entries are the last axis of `value`."""
        row, order = row.sort(stable=True)
        ptr = torch.searchsorted(row, torch.arange(rows + 1, device=row.device))
        return cls(ptr.int(), column[order].int(), value.index_select(-1, order))

    def __matmul__(self, x: Tensor) -> Tensor:
        # Threaded and deterministic, and three times as fast as the sparse products of DGL.
        return nn.functional.embedding_bag(
            self.column,
            x,
            self.ptr,
            mode="sum",
            per_sample_weights=self.value,
            include_last_offset=True,
        )

    def split(self, width: int) -> list[tuple[slice, "SparseMatrix"]]:
        """Runs of rows whose product with `width` columns stays in cache, and needs no fresh pages."""
        parts = []
        for rows in iter_cache_sized_slices(self.ptr[1:], width):
            ptr = self.ptr[rows.start : rows.stop + 1]
            entries = slice(int(ptr[0]), int(ptr[-1]))
            part = SparseMatrix(ptr - ptr[0], self.column[entries], self.value[entries])
            parts.append((rows, part))
        return parts


class SparseProduct(torch.autograd.Function):
    """`matrix @ x`, whose backward pass uses a `transposed` matrix that is made once."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, transposed: SparseMatrix) -> Tensor:
        ctx.transposed = transposed
        return matrix @ x.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed @ grads[0].contiguous(), None, None


def sum_over_edges(x: Tensor, src: Tensor, dst: Tensor, weight: Tensor, dst_count: int) -> Tensor:
    """For each target, the sum of `weight * x[src]` over its edges. No edge gets a vector.

    Args:
        x: [graphs, sources, C]. The graphs have the same edges, with weights of their own.
        src, dst: [edges].
        weight: [graphs, edges].
        dst_count: The number of targets.

    Returns:
        [graphs, dst_count, C], with gradients for `x` and `weight`.
    """
    return _SumOverEdges.apply(x, src, dst, weight, dst_count)


def _sum_over_edges(x: Tensor, src: Tensor, dst: Tensor, weight: Tensor, dst_count: int) -> Tensor:
    graphs, sources, width = x.shape
    ptr, column, value = SparseMatrix.from_coo(dst, src, weight, dst_count)
    graph = torch.arange(graphs, dtype=ptr.dtype, device=x.device)[:, None]
    diagonal = SparseMatrix(  # One block for each graph.
        nn.functional.pad((ptr[1:] + graph * len(column)).flatten(), (1, 0)),
        (column + graph * sources).flatten(),
        value.flatten(),
    )
    return (diagonal @ x.flatten(0, 1).contiguous()).view(graphs, dst_count, width)


class _SumOverEdges(torch.autograd.Function):
    """Torch's own gradient for x would sort the edges of all graphs, and is several times slower."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, src: Tensor, dst: Tensor, weight: Tensor, dst_count: int
    ) -> Tensor:
        ctx.save_for_backward(x, src, dst, weight)
        return _sum_over_edges(x.detach(), src, dst, weight.detach(), dst_count)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, src, dst, weight = (tensor.detach() for tensor in ctx.saved_tensors)
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = _sum_over_edges(grads[0], dst, src, weight, x.shape[1])
        if ctx.needs_input_grad[3]:
            with torch.enable_grad():
                out = _sum_over_edges(x, src, dst, weight.requires_grad_(), grads[0].shape[1])
            (grad_weight,) = torch.autograd.grad(out, weight, grads[0].contiguous())
        return grad_x, None, None, grad_weight, None


def iter_cache_sized_slices(x: Tensor, width: int) -> Iterator[slice]:
    """Slice the rows of x so that `width` floats a row fit the CPU cache, or saturate a GPU."""
    size = max(_CHUNK_FLOATS * (1 if x.is_cpu else 256) // max(width, 1), 1)
    return iter_slices(len(x), size)
