"""The untrained link baselines that are reported beside every score under a protocol."""

import numpy as np

from signn_sj.data.examples import Links
from signn_sj.features.event_table import EventTable
from signn_sj.features.keyed import KeyedRows, pair_key
from signn_sj.utils.array_types import Array

PROTOCOL_BATCH_SIZE = 200  # Both protocols take events in batches of this size.
_WINDOW_FRACTION = 0.15
EDGE_BANKS = ("edgebank", "edgebank_window", "edgebank_interval", "edgebank_repeats")


class Recency:
    """Ranks by the pair's latest event, and pairs that have had none by the target's."""

    def __init__(self, events: EventTable, last_time: float = np.inf) -> None:
        events = events[~events.is_ending & ~events.is_incoming & (events.time <= last_time)]
        self.pairs, _ = KeyedRows.from_events(pair_key(events.node, events.partner), events.time)
        self.targets, _ = KeyedRows.from_events(events.partner, events.time)
        self.max_age = 2 * np.ptp(events.time) + 1

    def __call__(self, src: Array, time: Array, targets: Array) -> Array:
        time = time.repeat(targets.shape[1])
        _, pair_age = self.pairs.find(pair_key(src[:, None], targets).ravel(), time)
        _, target_age = self.targets.find(targets.ravel(), time)
        age = np.minimum(pair_age, self.max_age + np.minimum(target_age, self.max_age))
        return -age.reshape(targets.shape)


class EdgeBank:
    """Scores 1 for a pair that it retains from the first `event_count` events, and else 0.

    It retains all pairs ("edgebank"), those of the latest 15% of the events ("_window"), those of
    the last mean gap between a pair's events ("_interval"), or those with at least the mean
    number of events ("_repeats"). This is Poursafaei et al., NeurIPS 2022.
    """

    def __init__(self, events: Links, variant: str) -> None:
        self.time = events.time
        self.variant = variant
        self.keys, self.pair = np.unique(pair_key(events.src, events.dst), return_inverse=True)
        self.count = np.zeros(len(self.keys), np.int64)
        self.first = np.full(len(self.keys), np.inf)
        self.last = np.full(len(self.keys), -np.inf)
        self.event_count = 0

    def advance_to(self, event_count: int) -> None:
        """Consume the events up to the index `event_count`."""
        new = slice(self.event_count, event_count)
        np.add.at(self.count, self.pair[new], 1)
        np.minimum.at(self.first, self.pair[new], self.time[new])
        np.maximum.at(self.last, self.pair[new], self.time[new])
        self.event_count = event_count

    def __call__(self, src: Array, dst: Array) -> Array:
        key = pair_key(src, dst)
        pair = np.searchsorted(self.keys, key).clip(max=len(self.keys) - 1)
        return ((self.keys[pair] == key) & self._is_retained(pair)).astype(np.float32)

    def _is_retained(self, pair: Array) -> Array:
        if self.variant == "edgebank":
            return self.count[pair] > 0
        if self.variant == "edgebank_window":
            times = self.time[: self.event_count]
            return self.last[pair] >= np.quantile(times, 1 - _WINDOW_FRACTION)
        is_seen = self.count > 0
        if self.variant == "edgebank_repeats":
            return self.count[pair] >= self.count[is_seen].mean()
        gaps = (self.last[is_seen] - self.first[is_seen]) / (self.count[is_seen] - 1).clip(1)
        return self.last[pair] >= self.time[self.event_count - 1] - gaps.mean()
