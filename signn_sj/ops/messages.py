"""The messages between nodes over time: a sparse matrix over packed rows, stored as spans of snapshots."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from signn_sj.ops.backends import import_kernels, resolve_backend
from signn_sj.ops.buffers import allocate_rows, cast, get_state_dtype
from signn_sj.ops.padding import Padding, extend
from signn_sj.ops.rows import Rows, expand_ranges, find_first_step
from signn_sj.utils.devices import upload

# Columns of a `scale` table: first COPY, then PAST, NEW and SELF for each relation.
COPY, PAST, NEW, SELF = range(4)
COLUMNS_PER_RELATION = 3


class Spans(NamedTuple):
    """Span i carries node `other[i]` during the snapshots `start[i] <= t < stop[i]`.

    Its factor is `weight * scale[column]`, plus `fresh * scale[column + 1]` at `start` alone, with
    `scale` read at the destination node's row. It lands in slot 0 for COPY, else in 1 + its relation.
    """

    other: Tensor  # int32
    start: Tensor  # int16
    stop: Tensor  # int16
    column: Tensor  # int16
    weight: Tensor  # float32
    fresh: Tensor  # float32

    def select(self, index: Tensor) -> "Spans":
        return Spans(*(values.index_select(0, index) for values in self))


@dataclass(frozen=True, eq=False)
class Messages:
    """Destination node d receives `spans[ptr[d] : ptr[d + 1]]`, from nodes below `sources`."""

    ptr: Tensor
    spans: Spans
    sources: int
    is_part: bool = False  # Whether `ptr` leaves out some of `spans`.
    _copies: dict[torch.device, "Messages"] = field(default_factory=dict, init=False)

    staged_fields = ("ptr", "spans", "sources", "is_part")

    def to(self, device: torch.device) -> "Messages":
        """These messages, which are on the host, on a device. They are uploaded once."""
        if device.type == "cpu":
            return self
        if device not in self._copies:
            spans = Spans(*(upload(values, device) for values in self.spans))
            self._copies[device] = replace(self, ptr=upload(self.ptr, device), spans=spans)
        return self._copies[device]

    def select(self, nodes: slice) -> "Messages":
        ptr = self.ptr[nodes.start : nodes.stop + 1]
        return self if len(ptr) == len(self.ptr) else replace(self, ptr=ptr, is_part=True)

    def mask(self, is_destination: Tensor) -> "Messages":
        """Return these messages without those to the nodes outside `is_destination`."""
        lengths = self.ptr.diff() * is_destination
        spans = self.spans.select(expand_ranges(self.ptr[:-1], lengths)[1])
        return Messages(nn.functional.pad(lengths.cumsum(0), (1, 0)), spans, self.sources)

    def unroll(self, src: Rows, dst: Rows) -> tuple[Tensor, Tensor, Spans]:
        """Return the source row, the destination row and the span, for each step of each span.

        `fresh` is zero after a span's first snapshot.
        """
        owner, index = self.expand()
        start = find_first_step(self.spans.start[index].long(), dst.snapshots)
        stop = find_first_step(self.spans.stop[index].long(), dst.snapshots)
        span, step = expand_ranges(start, stop - start)
        spans = self.spans.select(index[span])
        is_fresh = spans.start == dst.snapshots.start + step * dst.snapshots.step
        spans = spans._replace(fresh=spans.fresh * is_fresh)
        return src.base[spans.other] + step, dst.base[owner[span]] + step, spans

    def expand(self) -> tuple[Tensor, Tensor]:
        """Return the destination and the index of each span."""
        total = None if self.is_part else len(self.spans.other)
        return expand_ranges(self.ptr[:-1], self.ptr.diff(), total)

    def pad(self, node_count: int, source_count: int, padding: Padding) -> "Messages":
        """These messages, which are on the host, with more nodes and with spans that none receives.

        Those spans come from the source after the last, so the transpose omits them too.
        """
        other, *fields = self.spans
        spans = Spans(padding.pad(other, source_count), *(padding.pad(x, 0) for x in fields))
        return Messages(extend(self.ptr, node_count + 1, len(other)), spans, source_count)

    @cached_property
    def transposed(self) -> "Messages":
        """The same spans grouped by source, so that the backward pass needs no atomic adds."""
        assert not self.is_part
        source, order = self.spans.other.sort(stable=True)
        ptr = torch.searchsorted(source, torch.arange(self.sources + 1, device=source.device))
        owner = torch.searchsorted(self.ptr[1:], order, right=True, out_int32=True)
        spans = Spans(owner, *(values.index_select(0, order) for values in self.spans[1:]))
        return Messages(ptr, spans, len(self.ptr) - 1)


def compute_span_factors(spans: Spans, row: Tensor, scale: Tensor) -> Tensor:
    """Return the multiplier of each entry of `Messages.unroll`."""
    column = spans.column.long()
    fresh = spans.fresh * scale[row, (column + 1).clamp_max(scale.shape[1] - 1)]
    return spans.weight * scale[row, column] + fresh


def aggregate_reference(
    x: Tensor, messages: Messages, src: Rows, dst: Rows, scale: Tensor
) -> Tensor:
    """`aggregate` in plain torch."""
    source, row, spans = messages.unroll(src, dst)
    column = spans.column.long()
    slots = _count_slots(scale)
    factor = compute_span_factors(spans, row, scale)
    target = row * slots + (column + COLUMNS_PER_RELATION - 1) // COLUMNS_PER_RELATION
    sent = factor[:, None].to(x.dtype) * x[source]
    out = x.new_zeros(dst.count * slots, x.shape[1]).index_add(0, target, sent)
    return out.view(dst.count, slots, x.shape[1])


def _count_slots(scale: Tensor) -> int:
    return 1 + scale.shape[1] // COLUMNS_PER_RELATION


torch.library.define(
    "signn::aggregate",
    "(Tensor x, Tensor ptr, Tensor[] spans, Tensor first, Tensor base, Tensor other_base, Tensor "
    "scale, SymInt rows, int slots, bool has_gaps, int origin, int stride, int steps, bool "
    "transposed, str backend) -> Tensor",
)


@torch.library.register_fake("signn::aggregate")
def _aggregate_fake(x: Tensor, *args: Any) -> Tensor:
    return x.new_empty(args[6], args[7], x.shape[2])


@torch.library.impl("signn::aggregate", "default")
def _aggregate(x: Tensor, ptr: Tensor, spans: list[Tensor], *args: Any) -> Tensor:
    *tensors, rows, slots, has_gaps, origin, stride, steps, transposed, backend = args
    out = allocate_rows(x, (rows, slots, x.shape[2]), has_gaps)
    import_kernels("messages", backend).aggregate(
        x, out, ptr, *spans, *tensors, origin, stride, steps, transposed
    )
    return out


def _launch(
    x: Tensor, messages: Messages, read: Rows, write: Rows, scale: Tensor, backend: str,
    is_transposed: bool,
) -> Tensor:  # fmt: skip
    window = write.snapshots
    return torch.ops.signn.aggregate(
        x.contiguous(),
        messages.ptr,
        list(messages.spans),
        write.first,
        write.base,
        read.base,
        scale,
        write.count,
        1 if is_transposed else _count_slots(scale),
        write.is_padded,
        window.start,
        window.step,
        len(window),
        is_transposed,
        backend,
    )


class _AggregateFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, messages: Messages, src: Rows, dst: Rows, scale: Tensor, backend: str
    ) -> Tensor:
        ctx.saved = messages, src, dst, scale, backend
        return _launch(x[:, None], messages, src, dst, scale, backend, is_transposed=False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        messages, src, dst, scale, backend = ctx.saved
        grad = _launch(grads[0], messages.transposed, dst, src, scale, backend, is_transposed=True)
        return grad[:, 0], *(None,) * 5


def aggregate(
    x: Tensor, messages: Messages, src: Rows, dst: Rows, scale: Tensor, backend: str = "auto"
) -> Tensor:
    """Each node's own row of x [src rows, C], then one neighbour mean for each relation.

    `scale` is [dst rows, 1 + 3 * relations]. Returns [dst rows, 1 + relations, C].
    """
    backend = resolve_backend(backend, x)
    if backend == "torch":
        return aggregate_reference(x, messages, src, dst, scale)
    dtype = get_state_dtype(x) if backend == "numba" else x.dtype  # Numba has no 16-bit floats.
    out = _AggregateFunction.apply(cast(x, dtype), messages, src, dst, scale, backend)
    return cast(out, x.dtype)
