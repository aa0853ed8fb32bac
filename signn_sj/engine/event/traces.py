"""From the trace after a key's last event to its embedding at a later time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.query import KeyTimes
from signn_sj.engine.staging import upload_tree
from signn_sj.features.event_rows import encode_age
from signn_sj.ops.buffers import empty
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.utils.array_types import Array

_TRACE_GAIN = 100
_MIN_EXPONENT = -30  # It avoids denormal numbers, on which a CPU is 100 times slower.


class TraceLookup(NamedTuple):
    """The host arrays that turn the last traces of some keys into their embeddings."""

    key_count: int
    output_index: Any  # Each trace's key, or `key_count` for padding. None if every key has one.
    age: Any  # [traces, 1] in durations.
    age_features: Any  # [traces, AGE_WIDTH]

    @classmethod
    def from_ages(cls, age: Array, padding: Padding = NO_PADDING) -> Self:
        """`age` is that of each key's last row in durations, and inf for a key without a row."""
        index = (age < np.inf).nonzero()[0]
        if len(index) == len(age) and not padding.is_enabled:
            return cls(len(age), None, age[:, None], encode_age(age))
        finite_age = padding.pad(age[index])
        index = padding.pad(index, len(age))
        return cls(len(age), index, finite_age[:, None], encode_age(finite_age))

    def apply(self, traces: Tensor, rate: Tensor) -> Tensor:
        """Return [keys, C + AGE_WIDTH]: each key's last trace, decayed to its time, and its age."""
        decayed = traces * (self.age.to(rate) * -rate).clamp_min(_MIN_EXPONENT).exp()
        values = torch.cat([(1 + _TRACE_GAIN * decayed).log() / 4, self.age_features.to(rate)], 1)
        if self.output_index is None:
            return values
        zeros = empty(rate, self.key_count + 1, values.shape[1]).zero_()
        return zeros.index_copy_(0, self.output_index, values)[:-1]


@dataclass(frozen=True, eq=False)
class TraceReader:
    """A function from `KeyTimes` to the result of `TraceLookup.apply`."""

    find_rows: Callable[[Array, Array], tuple[Array, Array]]  # As `KeyedRows.find`.
    fetch_traces: Callable[[Array], Tensor]  # From rows to their traces [rows, C].
    rate: Tensor  # [C], in one over `duration`.
    duration: float

    def __call__(self, keys: KeyTimes) -> Tensor:
        row, age = self.find_rows(*keys)
        lookup = upload_tree(TraceLookup.from_ages(age / self.duration), self.rate.device)
        return lookup.apply(self.fetch_traces(row[row >= 0]), self.rate)
