"""The state that an encoder takes at the start of a scan, and returns at its end."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from signn_sj.data.graph.hashing import Hashes


class KeyedTensors(NamedTuple):
    """Tensors with a row for each key. Node numbers shift as nodes arrive, and keys do not."""

    keys: Hashes
    values: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class EncoderState:
    """Tables whose indices the encoder defines. The default is the state before any event."""

    snapshot_count: int = 0  # How many snapshots have been scanned.
    neurons: dict[tuple[int, ...], KeyedTensors] = field(default_factory=dict)
    inputs: dict[tuple[int, ...], KeyedTensors] = field(default_factory=dict)
    outputs: dict[tuple[int, ...], KeyedTensors] = field(default_factory=dict)
