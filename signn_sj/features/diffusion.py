"""Structural features: seeded random vectors, smoothed over each snapshot to reveal communities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.graph.adjacency import Adjacency
from signn_sj.data.graph.hashing import Hashes, mix
from signn_sj.features.spec import InputConfig
from signn_sj.ops.buffers import empty
from signn_sj.ops.jit import jit
from signn_sj.ops.messages import COLUMNS_PER_RELATION, COPY, PAST
from signn_sj.ops.rows import Rows
from signn_sj.ops.sparse import SparseMatrix, iter_cache_sized_slices
from signn_sj.utils.array_types import Array

STEPS_PER_ROUND = 4
_RIDGE = 0.01  # Keeps whitening from inflating rounding noise when a snapshot has few nodes.
_NEW_NODE_SCALE = 0.1  # Of its random vector in a warm start, so that its neighbors outweigh that.
_SAMPLE_SIZE = 2**15  # A warm start estimates the covariance from at least this many nodes.
_MAX_DECAY = 15  # The oldest edges have the weight exp(-_MAX_DECAY).


def hash_to_signs(keys: Hashes, seed: int, dims: int) -> Tensor:
    """Return [N, dims] int8 of +-1: a function of the seed and each key alone."""
    words = mix(mix(keys, seed)[:, None], np.arange(-(-dims // 64)))
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), axis=1, count=dims)
    return torch.from_numpy(bits.view(np.int8)).mul_(2).sub_(1)


class DiffusionState(NamedTuple):
    """The features [existing nodes, dims] at the end of the first `snapshot_count` snapshots."""

    snapshot_count: int
    values: Tensor


@dataclass(eq=False)
class Diffusion:
    """Each snapshot's features use only the edges that exist in it and, by `warm_start`, before it.

    Smoothing alone converges to one vector. Normalizing each row preserves the magnitude of
    high-degree nodes, and whitening decorrelates the dimensions, as in subspace iteration.

    `state` is where a warm start continues. Without a usable one, it begins at snapshot 0.
    """

    keys: Hashes
    config: InputConfig
    seed: int
    state: DiffusionState | None = None

    def compute(self, adjacency: Adjacency, rows: Rows) -> Tensor:
        """Return [rows, dims]. It may share memory with `state`, so it must not be modified."""
        snapshots = rows.snapshots
        if self.state and self.state.snapshot_count > snapshots.start:
            self.state = None
        first = self.state.snapshot_count if self.state else 0
        prototype = rows.born.new_empty(0, dtype=torch.float32)
        out = empty(prototype, rows.count, self.config.structure_dims) if rows.steps > 1 else None
        for t in range(first if self.config.warm_start else snapshots.start, snapshots.stop):
            x = self._initialize(adjacency.born, t, prototype)
            self.state = None  # This frees its memory for the smoothing.
            if len(x):
                self._smooth(x, adjacency, t)
            if self.config.warm_start:
                self.state = DiffusionState(t + 1, x)
            if out is not None and t in snapshots:
                out[rows.base[rows.born <= t] + (t - snapshots.start)] = x
        return x if out is None else out

    def _initialize(self, born: Tensor, t: int, prototype: Tensor) -> Tensor:
        """Return each existing node's features from `state`, or else its random vector."""
        dims = self.config.structure_dims
        exists = born <= t
        x = empty(prototype, int(exists.sum()), dims)
        if self.state is None:
            return x.copy_(hash_to_signs(self.keys[exists.numpy()], self.seed, dims))
        signs = hash_to_signs(self.keys[(born == t).numpy()], self.seed, dims)
        is_new = (born[exists] == t).to(x.device)
        x[is_new] = signs.to(x.device) * _NEW_NODE_SCALE
        return x.index_copy_(0, (~is_new).nonzero()[:, 0], self.state.values)

    def _smooth(self, x: Tensor, adjacency: Adjacency, t: int) -> None:
        dims = x.shape[1]
        host_matrix = build_smoothing_matrix(adjacency, t, self.config.structure_decay)
        parts = SparseMatrix(*(part.to(x.device) for part in host_matrix)).split(dims)
        y = empty(x, *x.shape)
        stride = max(len(x) // _SAMPLE_SIZE, 1) if self.config.warm_start else 1
        for _ in range(self._count_rounds(adjacency, t)):
            for _ in range(STEPS_PER_ROUND):  # Even, so that the result ends in the argument.
                for part, block in parts:
                    nn.functional.normalize(block @ x, out=y[part])
                x, y = y, x
            _whiten(x, x[::stride])
        x.mul_(dims**0.5)

    def _count_rounds(self, adjacency: Adjacency, t: int) -> int:
        """A warm start gets `structure_rounds` in proportion to the fraction of new neighbors."""
        rounds = self.config.structure_rounds
        if not self.config.warm_start:
            return rounds
        spans = adjacency.spans
        exists = (
            (spans.column % COLUMNS_PER_RELATION == PAST) & (spans.start <= t) & (spans.stop > t)
        )
        new_count = int((exists & (spans.start == t)).sum())
        return max(round(rounds * new_count / max(int(exists.sum()), 1)), 1)


def _whiten(x: Tensor, sample: Tensor) -> None:
    """Decorrelate the columns of x in place, by the covariance of `sample`."""
    dims = x.shape[1]
    # In float64, sums over nodes round to the same float32 on any number of threads.
    total = x.new_zeros(dims).double()
    products = x.new_zeros(dims, dims).double()
    for part in iter_cache_sized_slices(sample, dims):
        wide = sample[part].double()
        total += wide.sum(0)
        products += wide.T @ wide
    mean = total / len(sample)
    variance, axes = torch.linalg.eigh((products / len(sample) - mean.outer(mean)) * dims)
    whitening = ((axes * (variance + _RIDGE).rsqrt()) @ axes.T).float()
    for part in iter_cache_sized_slices(x, dims):
        nn.functional.normalize((x[part] - mean.float()) @ whitening, eps=_RIDGE, out=x[part])


def build_smoothing_matrix(adjacency: Adjacency, t: int, decay: float) -> SparseMatrix:
    """Return the adjacency of the nodes at t, with self-loops and a mean neighbor weight of 1.

    With `decay`, older edges count less, as in label propagation.
    """
    spans = adjacency.spans
    exists = adjacency.born <= t
    ptr = np.zeros(int(exists.sum()) + 1, np.int32)
    node_index = exists.cumsum(0, dtype=torch.int32) - 1
    column = np.empty(len(spans.other), np.int32)
    value = np.empty(len(spans.other), np.float32)
    decay_factors = (-decay * torch.arange(2.0 * t + 1)).clamp_min(-_MAX_DECAY).exp()
    nodes = exists.nonzero()[:, 0]
    tensors = (adjacency.messages.ptr, nodes, node_index, decay_factors, *spans[:5])
    _fill_matrix(ptr, column, value, t, *(tensor.numpy() for tensor in tensors))
    return SparseMatrix(*map(torch.from_numpy, (ptr, column[: ptr[-1]], value[: ptr[-1]])))


@jit
def _fill_matrix(
    out_ptr: Array,
    out_column: Array,
    out_value: Array,
    t: int,
    ptr: Array,
    nodes: Array,
    node_index: Array,
    decay_factors: Array,
    other: Array,
    start: Array,
    stop: Array,
    column: Array,
    weight: Array,
) -> None:
    last = np.zeros(len(nodes), np.int16)
    edge_start = np.empty(len(other), np.int16)
    k = 0
    for row in range(len(nodes)):
        for i in range(ptr[nodes[row]], ptr[nodes[row] + 1]):
            is_used = column[i] == COPY or column[i] % COLUMNS_PER_RELATION == PAST
            if is_used and start[i] <= t < stop[i]:
                out_column[k] = node_index[other[i]]
                out_value[k] = weight[i]
                edge_start[k] = start[i]
                last[row] = max(last[row], start[i])
                k += 1
        out_ptr[row + 1] = k
    for row in range(len(nodes)):
        neighbors = range(out_ptr[row] + 1, out_ptr[row + 1])
        total = np.float32(0)
        for k in neighbors:
            out_value[k] *= decay_factors[last[row] + last[out_column[k]] - 2 * edge_start[k]]
            total += out_value[k]
        for k in neighbors:
            out_value[k] *= np.float32(len(neighbors)) / total
