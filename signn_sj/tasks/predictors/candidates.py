"""The targets that a source is scored against: all nodes, or on a large graph the likely ones."""

import numpy as np

from signn_sj.data.graph.hashing import Hashes
from signn_sj.features.neighbors import RecentNeighborBuffer
from signn_sj.models.heads.targets import TargetRule
from signn_sj.utils.array_types import Array

MAX_EXHAUSTIVE_TARGETS = 4096
_WALK_FANOUTS = (8, 8), (4, 4, 4)  # How many of the latest neighbors each step of a walk follows.
_POPULAR_COUNT = 32
_ACTIVITY_RANK = 7  # A node's current activity is the recency of the neighbor of this rank.
_SAMPLE_SIZE = 32


def mask_first_occurrences(values: Array) -> Array:
    """Return a mask of the first occurrence of each value in each row."""
    order = values.argsort(1, kind="stable")
    sorted_values = np.take_along_axis(values, order, 1)
    mask = np.empty(values.shape, bool)
    np.put_along_axis(mask, order, np.diff(sorted_values, axis=1, prepend=-2) != 0, 1)
    return mask


class CandidateSet:
    """The candidates among some `targets`, for the current state of `neighbors`.

    On a large graph they are the source's latest neighbors, the ends of its latest walks of two and
    three steps, and at least `min_count` each of the most recent, most active and most frequent
    targets. The last columns then are a fixed sample, which represents the omitted targets.
    """

    def __init__(
        self,
        neighbors: RecentNeighborBuffer,
        rule: TargetRule,
        keys: Hashes,
        targets: Array,
        min_count: int = 0,
    ) -> None:
        self.neighbors = neighbors
        self.rule = rule
        self.target_count = len(targets)
        self.is_exhaustive = len(targets) <= max(MAX_EXHAUSTIVE_TARGETS, 4 * min_count)
        self.shared_targets = targets
        if self.is_exhaustive:
            return
        count = max(_POPULAR_COUNT, min_count)
        is_active = neighbors.neighbors[targets, _ACTIVITY_RANK] >= 0
        activity = np.where(is_active, neighbors.times[targets, _ACTIVITY_RANK], -np.inf)
        frequency = neighbors.counts[targets]
        indices = [
            _select_largest(count, neighbors.times[targets, 0], frequency, keys[targets]),
            _select_largest(count, activity, frequency, keys[targets]),
            _select_largest(count, frequency, keys[targets]),
            _select_largest(_SAMPLE_SIZE, keys[targets]),
        ]
        self.shared_targets = targets[np.concatenate(indices)]

    @property
    def width(self) -> int:
        """The maximum number of candidates of a source."""
        return self.get_targets(np.arange(0))[0].shape[1]

    def get_targets(self, src: Array) -> tuple[Array, Array]:
        """Return the candidates [sources, any], or -1, and how many targets each represents."""
        targets = np.broadcast_to(self.shared_targets, (len(src), len(self.shared_targets)))
        if self.is_exhaustive:
            targets = self.rule.filter_targets(src, targets)
            return targets, (targets >= 0).astype(np.float32)
        nearby = [
            self.neighbors.neighbors[src],
            *(self._walk(src, steps) for steps in _WALK_FANOUTS),
        ]
        targets = self.rule.filter_targets(src, np.column_stack([*nearby, targets]))
        targets = np.where(mask_first_occurrences(targets), targets, -1)
        weight = (targets >= 0).astype(np.float32)
        omitted_count = self.target_count - weight[:, :-_SAMPLE_SIZE].sum(1, keepdims=True)
        sample_weight = weight[:, -_SAMPLE_SIZE:]
        sample_weight *= omitted_count / sample_weight.sum(1, keepdims=True).clip(1)
        return targets, weight

    def _walk(self, src: Array, fanouts: tuple[int, ...]) -> Array:
        nodes = src
        for fanout in fanouts:
            nodes = self.neighbors.neighbors[nodes, :fanout]
        return nodes.reshape(len(src), np.prod(fanouts))


def _select_largest(count: int, values: Array, *tie_breakers: Array) -> Array:
    """Return the indices of the `count` largest values, in descending order."""
    indices = (values >= np.partition(values, -count)[-count]).nonzero()[0]
    order = np.lexsort([column[indices] for column in (*reversed(tie_breakers), values)])
    return indices[order[::-1][:count]]
