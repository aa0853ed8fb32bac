"""The layout that kernels read: one row for each (node, snapshot) pair that exists."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.ops.jit import jit, uint64
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


def find_first_step[Integers: (Tensor, Array)](snapshot: Integers, snapshots: range) -> Integers:
    """Return the index of the first of `snapshots` from `snapshot` on, or their count."""
    step = (snapshot - (snapshots.start - snapshots.step + 1)) // snapshots.step
    return step.clip(0, len(snapshots))


def expand_ranges(start: Tensor, length: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Join the ranges `start[i] : start[i] + length[i]`. Returns each item's i, and the items.

    With the `total` of the lengths, the host need not fetch that from a GPU.
    """
    owner = torch.repeat_interleave(length, output_size=total)
    offset = (start + length - length.cumsum(0)).index_select(0, owner)
    return owner, offset + torch.arange(len(owner), device=start.device)


@lru_cache(maxsize=64)
def _tabulate_first_steps(snapshots: range) -> Array:
    """`find_first_step` for each snapshot until the end. A lookup is faster than its division."""
    return find_first_step(np.arange(snapshots.stop + 1), snapshots)


class HostLayout(NamedTuple):
    """The arrays of `Rows` that have these names, on the host. `row_count` excludes padding."""

    born: Array
    first: Array
    base: Array
    row_count: int

    @classmethod
    def from_births(cls, born: Array, snapshots: range) -> "HostLayout":
        first = _tabulate_first_steps(snapshots).take(born, mode="clip")
        base = np.empty_like(first)
        return cls(born, first, base, _fill_bases(first, len(snapshots), base))


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows go node by node, each node from its first step to the last of `snapshots`.

    A step is a position in `snapshots`. Node n at step t is row `base[n] + t`. All indices are
    computed on the host, and uploaded to the device of `born` when they are first used.
    """

    born: Tensor  # [N] the snapshot of each node's first edge
    snapshots: range
    known_layout: HostLayout | None = None  # Saves fetching `born` from a device.
    capacity: int | None = None  # With padding: the row count, of which the last belong to no node.

    staged_fields = ("born", "snapshots", "first", "base", "count", "capacity")

    @classmethod
    def from_births(cls, born: Array, snapshots: range, padding: Padding = NO_PADDING) -> "Rows":
        """Rows on the host."""
        layout = HostLayout.from_births(born, snapshots)
        capacity = padding.reserve(layout.row_count) if padding.is_enabled else None
        return cls(torch.from_numpy(born), snapshots, layout, capacity)

    @classmethod
    def of_lengths(cls, lengths: Tensor) -> "Rows":
        """Sequences of any lengths, one after the other. They all end at the last step."""
        longest = int(lengths.max()) if len(lengths) else 0
        return cls(longest - lengths, range(longest))

    def to(self, device: torch.device) -> "Rows":
        """These rows, which are on the host, on a device."""
        if device.type == "cpu":
            return self
        return Rows(upload(self.born, device), self.snapshots, self.host, self.capacity)

    @cached_property
    def host(self) -> HostLayout:
        return self.known_layout or HostLayout.from_births(self.born.cpu().numpy(), self.snapshots)

    @property
    def steps(self) -> int:
        return len(self.snapshots)

    @property
    def is_padded(self) -> bool:
        return self.capacity is not None

    @cached_property
    def first(self) -> Tensor:
        return upload(self.host.first, self.born.device)

    @cached_property
    def base(self) -> Tensor:
        return upload(self.host.base, self.born.device)

    @cached_property
    def count(self) -> int:
        return self.capacity or self.host.row_count

    def compute_indices(self, offsets: Array, stride: int, fill: int = 0) -> Array:
        """[count]: `offsets[node] + stride * step` for each row, and `fill` for padding."""
        indices = np.empty(self.count, np.int64)
        _fill_indices(self.host.first, self.steps, offsets, stride, fill, indices)
        return indices

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The node and the step of every row."""
        node = self.compute_indices(np.arange(len(self.born)), stride=0)
        step = self.compute_indices(np.zeros_like(self.host.first), stride=1)
        return upload(node, self.born.device), upload(step, self.born.device)

    def get_indices_in(self, full_rows: "Rows", nodes: Array | None = None) -> Tensor:
        """Return these rows' indices in `full_rows`, which has the same nodes at indices `nodes`.

        By default both have the same nodes.
        """
        full = full_rows.snapshots
        base = full_rows.host.base if nodes is None else full_rows.host.base[nodes]
        offsets = base + (self.snapshots.start - full.start) // full.step
        indices = self.compute_indices(offsets, self.snapshots.step // full.step)
        return upload(indices, self.born.device)

    def select(self, nodes: slice) -> "Rows":
        born = self.host.born[nodes]
        if len(born) == len(self.born):
            return self
        return Rows(self.born[nodes], self.snapshots, HostLayout.from_births(born, self.snapshots))


def sort_by_first_step(first_step: Tensor, steps: int) -> tuple[Tensor, list[int]]:
    """The nodes by their first step, and how many of them have started at each step."""
    firsts, order = first_step.sort(stable=True)
    counts = torch.searchsorted(firsts, torch.arange(steps, device=firsts.device), right=True)
    return order, counts.tolist()


class StepOrder(NamedTuple):
    """The same rows step by step. Each step has the nodes `nodes[: counts[step]]`."""

    nodes: Tensor
    counts: list[int]
    packed: Tensor  # The packed row at each index of this order.
    inverse: Tensor

    @classmethod
    def from_rows(cls, rows: Rows) -> "StepOrder":
        nodes, counts = sort_by_first_step(torch.from_numpy(rows.host.first), rows.steps)
        nodes = upload(nodes, rows.born.device)
        lengths = upload(torch.tensor(counts), nodes.device)
        step, position = expand_ranges(torch.zeros_like(lengths), lengths, rows.count)
        index = rows.base[nodes][position] + step
        positions = torch.arange(len(index), device=index.device)
        return cls(nodes, counts, index, torch.empty_like(index).index_copy_(0, index, positions))

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        """[rows, C] to one [counts[step], C] for each step."""
        return _Permute.apply(x, self.packed, self.inverse).split(self.counts)

    def join(self, steps: list[Tensor]) -> Tensor:
        """The inverse of `split`."""
        return _Permute.apply(torch.cat(steps), self.inverse, self.packed)


class _Permute(torch.autograd.Function):
    """`x[index]` for a permutation. Its gradient is a lookup too, rather than a slower sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[object, ...]:
        (inverse,) = ctx.saved_tensors
        return grads[0].index_select(0, inverse), None, None


@jit
def _fill_bases(first: Array, steps: int, base: Array) -> int:
    """Returns the row count."""
    row = 0
    for node in range(len(first)):
        base[node] = row - first[node]
        row += steps - first[node]
    return row


@jit
def _fill_indices(
    first: Array, steps: int, offsets: Array, stride: int, fill: int, indices: Array
) -> None:
    row = 0
    for node in range(len(first)):
        for step in range(first[node], steps):
            indices[uint64(row)] = offsets[node] + stride * step
            row += 1
    indices[row:] = fill
