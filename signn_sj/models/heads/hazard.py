"""The heads for the time to a pair's next event."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.engine.query import EventEmbeddings
from signn_sj.models.heads.pair import EndpointIndex
from signn_sj.models.heads.perceptron import Perceptron
from signn_sj.utils.array_types import Array

_BIN_COUNT = 24


class Hazard(nn.Module):
    """Its output [examples, bins] is the integrated intensity of each bin of the interval.

    The last bin's intensity extends to infinity.
    """

    edges: Tensor

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.network = Perceptron(in_feats, _BIN_COUNT)
        self.register_buffer("edges", torch.arange(_BIN_COUNT + 1.0))

    def fit_bins(self, intervals: Array) -> None:
        inner_edges = np.geomspace(0.95 * intervals.min(), 1.05 * intervals.max(), _BIN_COUNT)
        self.edges.copy_(torch.from_numpy(np.append(0, inner_edges)))

    def _compute_intensities(self, first: Tensor, *others: Tensor | Array) -> Tensor:
        return (self.network(first, *others) - 2).clamp(-15, 5).exp()

    def integrate(self, intensities: Tensor, interval: Tensor) -> tuple[Tensor, Tensor]:
        """Return the integral up to each interval, and the intensity of the bin that contains it."""
        bins = (torch.bucketize(interval, self.edges) - 1).clamp(0, _BIN_COUNT - 1)
        intensity, total = _gather_bins(bins, intensities, intensities.cumsum(1))
        excess = intensity * (interval - self.edges[bins + 1]) / self.edges.diff()[bins]
        return total + excess, intensity

    def compute_median(self, intensities: Tensor, elapsed: Tensor) -> Tensor:
        """Return the median interval, given that it exceeds `elapsed`."""
        level = self.integrate(intensities, elapsed)[0] + np.log(2)
        totals = intensities.cumsum(1)
        bins = (totals < level[:, None]).sum(1).clamp_max(_BIN_COUNT - 1)
        intensity, total = _gather_bins(bins, intensities, totals)
        return self.edges[bins + 1] + (level - total) / intensity * self.edges.diff()[bins]


def _gather_bins(bins: Tensor, *tables: Tensor) -> list[Tensor]:
    return [table.gather(1, bins[:, None])[:, 0] for table in tables]


class SnapshotHazard(Hazard):
    def forward(self, z: Tensor, endpoints: EndpointIndex, history: Sequence[Array]) -> Tensor:
        return self._compute_intensities(*endpoints.gather(z), *history)


class EventHazard(Hazard):
    def forward(self, embeddings: EventEmbeddings, time_of_day: Sequence[Array]) -> Tensor:
        """`embeddings` has the sources and then the targets, and the pairs and then their reverses."""
        pairs = embeddings.pairs.chunk(2)[0]
        return self._compute_intensities(*embeddings.nodes.chunk(2), pairs, *time_of_day)
