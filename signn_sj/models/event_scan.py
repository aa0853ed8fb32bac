"""Running an event-driven encoder on further events. Its state is updated in place."""

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.event.inputs import ScanInputs
from signn_sj.engine.event.stack import EventStack
from signn_sj.engine.event.traces import TraceReader
from signn_sj.engine.key_table import KeyTable
from signn_sj.features.keyed import KeyedRows
from signn_sj.models.encoder import Encoder
from signn_sj.models.signn_event import EventEncoder
from signn_sj.utils.array_types import Array


class EventScan(KeyTable):
    """The state of the nodes, or of the pairs.

    Its columns are whether a key has had an event, the time of its last one, and each layer's state.

    Args:
        stack: The layers, or None for a model without an encoder.
        initial_state: The keys and the columns. The default has no key.
    """

    def __init__(self, stack: EventStack | None, *initial_state: Array) -> None:
        self.stack = stack
        self._rest = [layer.rest(1) for layer in stack.layers] if stack else []
        states = (np.zeros((0, x.shape[1]), np.float32) for state in self._rest for x in state)
        keys, *columns = initial_state or (np.arange(0), np.zeros(0, bool), np.zeros(0), *states)
        super().__init__(keys, columns)

    def get_last_times(self, keys: Array) -> Array:
        """Return the time of each key's last event, or -inf."""
        return self._read_last_times(self.find(keys))

    def _read_last_times(self, slots: Array) -> Array:
        has_event, time = self.columns[:2]
        times = np.full(len(slots), -np.inf)
        known = slots[slots >= 0]
        times[slots >= 0] = np.where(has_event[known], time[known], -np.inf)
        return times

    def _read_states(self, slots: Array) -> list[tuple[Tensor, ...]]:
        columns = iter(self.columns[2:])
        has_event = torch.from_numpy(self.columns[0][slots, None])

        def read_column(rest: Tensor) -> Tensor:
            values = torch.from_numpy(next(columns)[slots]).to(rest)
            return values.where(has_event.to(rest.device), rest)

        return [tuple(map(read_column, state)) for state in self._rest]

    def advance(self, inputs: ScanInputs, rows: KeyedRows) -> None:
        """Scan `rows`, which are the node rows or the pair rows of `inputs`."""
        slots = self.add(rows.keys)
        if self.stack:
            passes = self.stack.run(inputs, np.arange(len(rows)), self._read_states(slots))
            final_state = [x for layer in passes for x in layer.scanned.state]
            for column, values in zip(self.columns[2:], final_state, strict=True):
                column[slots] = values.cpu().numpy()
        self.columns[0][slots] = True
        self.columns[1][slots] = rows.time[rows.ptr[1:] - 1]

    def create_reader(self, duration: float) -> TraceReader | None:
        """Return a reader for times after all scanned events."""
        if self.stack is None:
            return None
        rate = self.stack.rate
        indices = np.cumsum([2, *map(len, self._rest)])[:-1]  # A layer's trace is its first column.

        def find_rows(keys: Array, time: Array) -> tuple[Array, Array]:
            slots = self.find(keys)
            age = time - self._read_last_times(slots)
            return np.where(age < np.inf, slots, -1), age

        def fetch_traces(slots: Array) -> Tensor:
            return torch.from_numpy(np.hstack([self.columns[i][slots] for i in indices])).to(rate)

        return TraceReader(find_rows, fetch_traces, rate, duration)


def get_event_stacks(encoder: Encoder | None) -> tuple[EventStack | None, ...]:
    """Return the stacks for an `EventScan` of nodes and of pairs, or () if the encoder has none."""
    if isinstance(encoder, EventEncoder):
        return encoder.nodes, encoder.pairs
    return (None, None) if encoder is None else ()
