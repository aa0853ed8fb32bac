"""The graph structure from which the adjacency and the DGL snapshots are built."""

from typing import NamedTuple

import numpy as np

from signn_sj.utils.array_types import Array

NEVER = np.iinfo(np.int16).max  # The snapshot index of an event that does not occur.


class Relation(NamedTuple):
    """One direction of one edge type between two node types. Each has its own weights."""

    src: str
    name: str
    dst: str

    def etype(self, kind: str) -> tuple[str, str, str]:
        """Its DGL edge type in a snapshot; `kind` is "past" or "new"."""
        return self.src, f"{kind}:{self.name}" if self.name else kind, self.dst


class Topology(NamedTuple):
    """The attributes of a `TemporalGraph` that have these names."""

    num_nodes: int
    num_snapshots: int
    node_type: Array
    node_types: tuple[str, ...]
    born: Array
    src: Array
    dst: Array
    start: Array
    stop: Array
    weight: Array | None
    edge_relation: Array
    relations: tuple[Relation, ...]
