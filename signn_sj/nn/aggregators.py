"""Alternatives to `TAConv`'s mean. Each aggregates a node together with its neighbors.

All map sources x [S, C], the destinations' own rows [D, C] and `RelationEdges` to [D, C]. They use
edge lists, so both engines share them, on any device. Only `LSTM` holds a vector for each edge.
`Sum`, `GCN` and `GAT` also take more axes before C, which the edges' weights and degrees then
have too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from signn_sj.ops.sparse import SparseMatrix, sum_over_edges


class RelationEdges(NamedTuple):
    """The past or the new neighbors by one relation, without self-loops."""

    src: Tensor
    dst: Tensor
    weight: Tensor
    src_degree: Tensor  # By source and by destination row, over all relations.
    dst_degree: Tensor


type PastAndNewEdges = tuple[RelationEdges, RelationEdges]


class Aggregator(nn.Module):
    """`forward(x, x_dst, edges)` aggregates each destination with its neighbors."""

    def __init__(self, width: int) -> None:
        super().__init__()

    def mix(
        self, x_dst: Tensor, x: Tensor, relations: Sequence[PastAndNewEdges], p: float
    ) -> list[Tensor]:
        """For each relation: p times the summary by its past edges, plus 1 - p times by its new.

        `x_dst` and x may both have a first axis of steps.
        """
        if x.dim() == 3:
            steps = [self.mix(*step, relations, p) for step in zip(x_dst, x, strict=True)]
            return [torch.stack(column) for column in zip(*steps, strict=True)]
        return [torch.lerp(self(x, x_dst, new), self(x, x_dst, past), p) for past, new in relations]


def sum_weighted_neighbors(
    x: Tensor, src: Tensor, dst: Tensor, factor: Tensor, dst_count: int
) -> Tensor:
    """[targets, ..., C]: the sum of `factor * x[src]` over each destination's edges."""
    factor = factor.to(x.dtype)
    if factor.shape[1:].numel() == 1:  # Then each edge moves one long row.
        rows = x.flatten(1)[None]
        weight = factor.flatten()[None]
    else:
        rows = x.flatten(1, -2).transpose(0, 1)
        weight = factor.expand(-1, *x.shape[1:-1]).flatten(1).T
    sums = sum_over_edges(rows, src, dst, weight, dst_count)
    return sums.transpose(0, 1).reshape(dst_count, *x.shape[1:])


def _add_neighbors(x_dst: Tensor, x: Tensor, edges: RelationEdges, factor: Tensor) -> Tensor:
    return x_dst + sum_weighted_neighbors(x, edges.src, edges.dst, factor, len(x_dst))


class Sum(Aggregator):
    def forward(self, x: Tensor, x_dst: Tensor, edges: RelationEdges) -> Tensor:
        return _add_neighbors(x_dst, x, edges, edges.weight)


class GCN(Aggregator):
    """Kipf and Welling: each term is divided by the root of both ends' degrees, self included."""

    def forward(self, x: Tensor, x_dst: Tensor, edges: RelationEdges) -> Tensor:
        src, dst = edges.src_degree[edges.src] + 1, edges.dst_degree + 1
        factor = edges.weight * (src * dst[edges.dst]).rsqrt()
        return _add_neighbors(x_dst / dst[..., None], x, edges, factor)


class Pool(Aggregator):
    """GraphSAGE: the largest value of each channel, after a dense layer."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.dense = nn.Sequential(nn.Linear(width, width), nn.ReLU())

    def forward(self, x: Tensor, x_dst: Tensor, edges: RelationEdges) -> Tensor:
        used, position = edges.src.unique(return_inverse=True)
        ptr, column, _ = SparseMatrix.from_coo(edges.dst, position, edges.weight, len(x_dst))
        values = self.dense(x.index_select(0, used))
        maximum = nn.functional.embedding_bag(column, values, ptr[:-1], mode="max")
        return torch.maximum(self.dense(x_dst), maximum)  # No value is below an empty bag's 0.


class GAT(Aggregator):
    """Velickovic et al., with one head. The layer's own W is the shared linear map."""

    def __init__(self, width: int, weighted: bool = False) -> None:
        super().__init__(width)
        self.attend = nn.Linear(width, 2, bias=False)  # As a source, and as a destination.
        self.weighted = weighted

    def forward(self, x: Tensor, x_dst: Tensor, edges: RelationEdges) -> Tensor:
        source_scores = self.attend(x)[..., 0].index_select(0, edges.src)
        as_source, as_target = self.attend(x_dst).unbind(-1)
        scores = nn.functional.leaky_relu(source_scores + as_target.index_select(0, edges.dst), 0.2)
        if self.weighted:
            scores = scores + edges.weight.clamp_min(1e-30).log()
            scores = scores.masked_fill(edges.weight == 0, -torch.inf)
        self_score = nn.functional.leaky_relu(as_source + as_target, 0.2)
        rows = edges.dst.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
        max_score = self_score.detach().scatter_reduce(0, rows, scores.detach(), "amax")
        attention = (scores - max_score[edges.dst]).exp()
        self_weight = (self_score - max_score).exp()
        total = _add_neighbors(x_dst * self_weight[..., None], x, edges, attention)
        return total / self_weight.index_add(0, edges.dst, attention)[..., None]


class LSTM(Aggregator):
    """GraphSAGE, but in a fixed order: the neighbors by id, then the node itself."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.lstm = nn.LSTM(width, width)

    def forward(self, x: Tensor, x_dst: Tensor, edges: RelationEdges) -> Tensor:
        if not len(x_dst):
            return x_dst
        rows = torch.arange(len(x_dst), device=x_dst.device)
        order = (edges.dst * len(x) + edges.src).argsort()
        dst = edges.dst[order]
        length = edges.dst.bincount(minlength=len(x_dst))
        step = torch.cat(
            [torch.arange(len(dst), device=dst.device) - (length.cumsum(0) - length)[dst], length]
        )
        rank = length.argsort(descending=True, stable=True).argsort()
        by_step = (step * len(x_dst) + rank[torch.cat([dst, rows])]).argsort()
        items = torch.cat([x.index_select(0, edges.src[order]), x_dst]).index_select(0, by_step)
        self.lstm.train(torch.is_grad_enabled())  # cuDNN has no backward pass in evaluation mode.
        _, (last, _) = self.lstm(PackedSequence(items, step.bincount().cpu()))
        return last[0].index_select(0, rank)


AGGREGATORS: dict[str, type[Aggregator]] = {
    "sum": Sum,
    "gcn": GCN,
    "pool": Pool,
    "gat": GAT,
    "lstm": LSTM,
}
