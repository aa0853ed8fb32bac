"""`TemporalPooling` and `Merge` on packed rows, evaluated at any snapshots."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine import budget
from signn_sj.engine.snapshot.blocks import Block
from signn_sj.engine.snapshot.layers import run_layers
from signn_sj.engine.snapshot.sampling import Subgraph
from signn_sj.engine.staging import upload_tree
from signn_sj.nn import Merge, TemporalPooling
from signn_sj.nn.granularity import Granularity
from signn_sj.ops.buffers import empty
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.ops.rows import Rows
from signn_sj.utils.slicing import iter_slices


class PoolingIndex(NamedTuple):
    """The terms of the pooling sums. Padding terms add to an extra output after the last."""

    row: Any  # Of the last layer's output. None if the terms are all rows in order.
    output: Any  # `node * len(ends) + end`
    age: Any


class GranularityPlan(NamedTuple):
    """The blocks and indices that one granularity needs for a query."""

    blocks: list[Block]
    ends: list[int]  # For each snapshot of the query, the number of steps until its end.
    pooling_index: PoolingIndex | None  # Without padding, it is computed for each chunk of nodes.


def plan_granularity(
    granularity: Granularity, subgraph: Subgraph, snapshots: range
) -> GranularityPlan:
    blocks = subgraph.build_blocks(granularity.select_snapshots(range(snapshots[-1] + 1)))
    ends = [granularity.count_steps_until(t) for t in snapshots]
    padding = subgraph.padding["pooling", granularity.stride, snapshots]
    if not padding.is_enabled:
        return GranularityPlan(blocks, ends, None)
    index = _build_index(granularity.pooling.window, ends, blocks[-1].rows, padding)
    return GranularityPlan(blocks, ends, index)


def run_granularity(granularity: Granularity, plan: GranularityPlan) -> Tensor:
    """Return one granularity's embeddings [seeds, snapshots, C] at the end of each snapshot."""
    pool_chunk = partial(pool_rows, granularity.pooling, plan.ends, index=plan.pooling_index)
    pooled, _ = run_layers(granularity.layers, plan.blocks, pool_chunk)
    assert isinstance(pooled, Tensor)
    return pooled


def _build_index(window: int, ends: list[int], rows: Rows, padding: Padding) -> PoolingIndex:
    layout = rows.host
    output_count = len(layout.born) * len(ends)
    if ends == [rows.steps] and rows.steps <= window:  # Each row is exactly one term.
        output = rows.compute_indices(np.arange(output_count), stride=0, fill=output_count)
        age = rows.compute_indices(np.full(output_count, rows.steps - 1), stride=-1)
        return PoolingIndex(None, output, age)
    steps = np.array(ends)[:, None] - 1 - np.arange(window)
    node, end, age = (steps >= layout.first[:, None, None]).nonzero()
    row = padding.pad(layout.base[node] + steps[end, age])
    return PoolingIndex(row, padding.pad(node * len(ends) + end, output_count), padding.pad(age))


def pool_rows(
    pooling: TemporalPooling,
    ends: list[int],
    h: Tensor,
    rows: Rows,
    index: PoolingIndex | None = None,
) -> Tensor:
    """Pool h [rows, C] over the steps before each of `ends`. Return [nodes, ends, out_feats]."""
    index = index or upload_tree(_build_index(pooling.window, ends, rows, NO_PADDING), h.device)
    weighted = pooling.weigh(h if index.row is None else h.index_select(0, index.row), index.age)
    total = weighted.new_zeros(len(rows.born) * len(ends) + rows.is_padded, pooling.out_feats)
    total.index_add_(0, index.output, weighted)
    total = total[:-1] if rows.is_padded else total
    return total.view(len(rows.born), len(ends), pooling.out_feats)


def merge_in_chunks(merge: Merge, pooled: Sequence[Tensor]) -> Tensor:
    """Compute `merge(pooled)` without a second copy of all nodes' embeddings."""
    if torch.is_grad_enabled():
        return merge(pooled)
    out = empty(pooled[0], *pooled[0].shape[:-1], merge.out_feats)
    size = max(budget.get_chunk_size(out) // out.shape[1:-1].numel(), 1)
    for nodes in iter_slices(len(out), size):
        out[nodes] = merge([z[nodes] for z in pooled])
    return out
