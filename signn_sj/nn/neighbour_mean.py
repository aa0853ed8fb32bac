"""The aggregation of a node's neighbours: Eq. 9 of the paper, with the mean as Agg.

The paper samples a share p of the neighbours from all snapshots so far, and the rest from the
current one. These means are the expectation of that sample.
"""

from torch import Tensor

from signn_sj.nn.dgl_snapshot import DGLNeighbors


def aggregate(past: DGLNeighbors, new: DGLNeighbors, p: float) -> Tensor:
    """Eq. 9, for one relation. Returns [..., nodes, C]."""
    if new is past:  # A plain graph has one kind of edge.
        return mean(past)
    return p * mean(past) + (1 - p) * mean(new)


def mean(neighbours: DGLNeighbors) -> Tensor:
    """The mean of each node and its neighbours, as in SAGEConv's "gcn" aggregator.

    With edge weights, the node weighs as much as its average neighbour.
    """
    total_weight = neighbours.total_weight()
    neighbor_mean = neighbours.weighted_sum() / total_weight.where(total_weight > 0, 1)
    if not neighbours.includes_self:
        return neighbor_mean
    degree = neighbours.degree()
    return (neighbours.self_features + degree * neighbor_mean) / (degree + 1)
