"""The event table as tensors, for the models that read single events in continuous time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.store import FeatureStore
from signn_sj.features.decayed_sums import MAX_AGE
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

TICKS_PER_SNAPSHOT = 8


class Tick(NamedTuple):
    """The events of a short interval. Event i links `nodes[node[i]]` and `nodes[partner[i]]`."""

    nodes: Tensor
    host_nodes: Array
    node: Tensor
    partner: Tensor
    incoming: Tensor  # [events, 1]
    weight: Tensor  # [events, 1]: one over the number of its node's events.
    gap: Tensor  # [events, 1]: the time since its node's previous event, in snapshots.
    start_time: float  # The time of its first event.

    def average_by_node(self, x: Tensor) -> Tensor:
        """[events, C] to [nodes, C]."""
        return x.new_zeros(len(self.nodes), x.shape[1]).index_add(0, self.node, x * self.weight)


class EventTensors:
    """A store's contacts by node and time. Each tensor ends with a padding row, for the index -1.

    Attributes:
        rows: The search index of the tensors, on the host.
        end_times: [snapshots]. The smallest time that is later than all edges up to each snapshot.
    """

    def __init__(self, features: FeatureStore) -> None:
        graph = features.graph
        events = features.history.events
        self.rows, order = events.by_node
        self.device = features.device

        def pad_to_device(column: Array, padding: float) -> Tensor:
            return torch.as_tensor(np.append(column[order], padding), device=self.device)

        self.partner = pad_to_device(events.partner, 0).long()
        self.incoming = pad_to_device(events.is_incoming, False).float()
        self.snapshot = pad_to_device(graph.start[events.edge], 0).long()
        self.clock = pad_to_device(graph.clock[events.edge], -MAX_AGE)
        last_times = np.full(graph.num_snapshots, -np.inf)
        np.maximum.at(last_times, graph.start, graph.time)
        self.end_times = np.nextafter(np.maximum.accumulate(last_times), np.inf)

    def find_latest(self, nodes: Array, time: Array | float, count: int) -> Tensor:
        """Return [nodes, count]: each node's last events before `time`, newest first, then -1."""
        return upload(self.rows.find_latest(nodes, np.full(len(nodes), time), count), self.device)

    @cached_property
    def ticks(self) -> list[list[Tick]]:
        """For each snapshot, those of its `TICKS_PER_SNAPSHOT` equal intervals that have events."""
        node = torch.as_tensor(self.rows.keys.repeat(self.rows.lengths), device=self.device)
        snapshot = self.snapshot[:-1]
        clock = self.clock[:-1]
        offset = ((clock - snapshot) * TICKS_PER_SNAPSHOT).long().clamp_max(TICKS_PER_SNAPSHOT - 1)
        tick_number, order = (snapshot * TICKS_PER_SNAPSHOT + offset).sort(stable=True)
        has_previous = (node == node.roll(1)) & (clock >= clock.roll(1))
        gap = (clock - clock.roll(1)).where(has_previous, 0).float()
        numbers, sizes = tick_number.unique_consecutive(return_counts=True)
        ticks: list[list[Tick]] = [[] for _ in self.end_times]
        for number, event in zip(numbers.tolist(), order.split(sizes.tolist()), strict=True):
            nodes, index, counts = node[event].unique(return_inverse=True, return_counts=True)
            tick = Tick(
                nodes,
                nodes.cpu().numpy(),
                index,
                torch.searchsorted(nodes, self.partner[event]),
                self.incoming[event, None],
                1 / counts[index, None],
                gap[event, None],
                self.rows.time[event.cpu().numpy()].min(),
            )
            ticks[number // TICKS_PER_SNAPSHOT].append(tick)
        return ticks
