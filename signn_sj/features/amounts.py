"""Sums of amounts and means of numeric labels, unscaled, for predicting a number."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from signn_sj.features.event_log import EventLog
from signn_sj.utils.array_types import Array

MAX_AMOUNTS = 8
# The windows, in durations of the training period.
_SUM_WINDOWS = np.array([np.inf, np.inf, 1 / 2, 1 / 4, 1 / 16])
_LABEL_WINDOWS = np.array([np.inf, 1 / 2])
_MIN_AGE = 1 / 16  # Added to a node's age, to bound its rate just after its first event.


def get_amount_width(ends: int, directed: bool, amount_count: int, has_labels: bool) -> int:
    """Return the width of `Amounts.compute` for a node, or for an edge with its two `ends`."""
    sides = 1 + directed
    width = sides * (len(_SUM_WINDOWS) * (1 + amount_count) + amount_count)
    width += has_labels * (sides if ends > 1 else 1) * len(_LABEL_WINDOWS)
    return ends * width + (ends - 1) * amount_count


class Amounts:
    """Each column scales with a node's volume, so that their mixture extrapolates to large ones.

    Args:
        events: The edges' amounts.
        labels: The labels that may be inputs, unscaled, if any.
        duration: The time unit of the windows.
    """

    def __init__(self, events: EventLog, labels: EventLog | None, duration: float) -> None:
        self._events = events
        self._labels = labels
        self._duration = duration
        self._start = events.time.min()

    def exclude_edge(self, edge: int) -> Self:
        """Return the amounts of the graph without `edge`."""
        labels = self._labels and self._labels.exclude_edge(edge)
        return type(self)(self._events.exclude_edge(edge), labels, self._duration)

    def compute(self, nodes: Array, time: Array, edge: Array) -> Array:
        """Return [queries, columns] from the events strictly before each time.

        No value is negative. The mean of no labels is NaN. With labels, the last column is the
        mean of all those of the first node.
        """
        parts = [self._events.values[edge]] if nodes.shape[1] > 1 else []
        means = []
        for node in nodes.T:
            parts += self._compute_rates(node, time)
            if self._labels:
                for sums in self._labels.sum_by_side(node, time, _LABEL_WINDOWS * self._duration):
                    means.append(sums[..., 1] / np.where(sums[..., 0] > 0, sums[..., 0], np.nan))
        return np.hstack(parts + [x[:, ::-1] for x in reversed(means)], dtype=np.float32).clip(0)

    def _compute_rates(self, node: Array, time: Array) -> Iterator[Array]:
        """For each side: each window's count and sums over its length, then each amount's mean.

        The first length is the node's age.
        """
        lengths = np.minimum((time[:, None] - self._start) / self._duration, _SUM_WINDOWS)
        sums_by_side = self._events.sum_by_side(node, time, _SUM_WINDOWS * self._duration)
        for sums, ages in zip(sums_by_side, self._events.get_ages(node, time), strict=True):
            lengths[:, 0] = ages[:, 0] / self._duration + _MIN_AGE
            yield (sums / lengths.clip(_MIN_AGE)[..., None]).reshape(len(node), -1)
            yield sums[:, 0, 1:] / sums[:, 0, :1].clip(1)
