"""Label propagation over the whole graph, with older edges counting less."""

from typing import NamedTuple

import numba
import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.ops.buffers import empty
from signn_sj.ops.jit import parallel_jit
from signn_sj.ops.sparse import SparseMatrix
from signn_sj.utils.array_types import Array

_MIN_WEIGHT = 1e-12  # Smaller weights would only produce slow subnormal floats.


class Propagation(NamedTuple):
    """`F = alpha * P @ F`, `steps` times. Each step then resets (`clamp`) or adds the known labels.

    The edge (u, v, t) weighs `exp(-decay * (last[u] - t + last[v] - t))`, where `last` is a node's
    last active snapshot. P is normalised by rows, or symmetrically.
    """

    decay: float
    symmetric: bool = True
    clamp: bool = True
    alpha: float = 0.85
    steps: int = 20


BASELINE_VARIANTS = tuple(
    Propagation(decay, sym) for sym in (True, False) for decay in (0.0, 0.3, 0.7)
)
HEAD_VARIANTS = (
    *(Propagation(decay, alpha=0.95) for decay in (0.0, 0.4, 1.5)),
    *(Propagation(decay, clamp=False, alpha=0.95) for decay in (0.0, 0.4)),
)


class Propagator:
    """Propagates labels over one graph. Direction and edge types are ignored."""

    def __init__(self, graph: TemporalGraph, device: torch.device) -> None:
        last = np.zeros(graph.num_nodes, graph.start.dtype)
        np.maximum.at(last, graph.src, graph.start)
        np.maximum.at(last, graph.dst, graph.start)
        self._age = last[graph.src] + last[graph.dst] - 2 * graph.start
        self._weight = graph.weight
        # Number the distinct pairs once. Each variant then only sums its weights over them.
        self._pair, self._pattern = _number_pairs(graph)
        self._device = device

    def _build_matrix(self, variant: Propagation) -> SparseMatrix:
        """Return `alpha * P`."""
        pattern = self._pattern
        recency = np.exp(-variant.decay * np.arange(self._age.max() + 1)).clip(1e-100)[self._age]
        weight = np.bincount(
            self._pair, recency if self._weight is None else recency * self._weight
        )
        del recency
        value = np.empty(pattern.nnz, np.float32)
        csr = (pattern.indptr, pattern.indices)
        _normalize_weights(*csr, pattern.data, weight, variant.symmetric, value)
        value *= variant.alpha
        return SparseMatrix(*(torch.as_tensor(x, device=self._device) for x in (*csr, value)))

    def __call__(self, labels: Tensor, classes: range, variant: Propagation) -> Tensor:
        """Return [N, views, classes], from each view's visible `labels` [N, views], or -1."""
        matrix = self._build_matrix(variant)
        parts = matrix.split(labels.shape[1] * len(classes))
        start = labels[..., None] == torch.arange(classes.start, classes.stop, device=labels.device)
        is_unknown = (labels < 0)[..., None].expand_as(start).flatten(1).view(torch.uint8)
        scores, spare = (empty(matrix.value, *is_unknown.shape) for _ in range(2))
        seeds = start.flatten(1).view(torch.uint8)
        scores.copy_(seeds)
        for _ in range(variant.steps):
            for rows, block in parts:
                product = block @ scores
                if variant.clamp:
                    product.mul_(is_unknown[rows])
                torch.add(product, seeds[rows], out=spare[rows])
            scores, spare = spare, scores
        return scores.view(start.shape)


def _number_pairs(graph: TemporalGraph) -> tuple[Array, scipy.sparse.csr_array]:
    """Return each edge's pair number, and the symmetric matrix of those numbers.

    They count from 1, and the matrix omits self-loops.
    """
    low = np.minimum(graph.src, graph.dst, dtype=np.int32)
    high = np.maximum(graph.src, graph.dst, dtype=np.int32)
    shape = (graph.num_nodes, graph.num_nodes)
    upper = scipy.sparse.csr_array((np.ones(len(low), bool), (low, high)), shape)
    upper.data = np.arange(1, upper.nnz + 1, dtype=np.int32)
    pair = upper[low, high]
    upper.data[pair[low == high] - 1] = 0
    return pair, upper + upper.T


@parallel_jit
def _normalize_weights(
    ptr: Array, column: Array, pair: Array, weight: Array, is_symmetric: bool, out: Array
) -> None:
    """Divide `weight[pair]` by its row's sum, or by the roots of its row's and column's sums."""
    divisor = np.empty(len(ptr) - 1)
    for row in numba.prange(len(divisor)):
        degree = 0.0
        for k in range(ptr[row], ptr[row + 1]):
            degree += weight[pair[k]]
        divisor[row] = np.sqrt(degree) if is_symmetric else degree
    for row in numba.prange(len(divisor)):
        for k in range(ptr[row], ptr[row + 1]):
            value = weight[pair[k]] / (divisor[column[k]] if is_symmetric else 1.0) / divisor[row]
            out[k] = value if value > _MIN_WEIGHT else 0.0
