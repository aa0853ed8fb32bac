"""The figures from which a model's memory is estimated, before any long work."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from signn_sj.engine.budget import WORKING_COPIES, get_table_limit
from signn_sj.features.spec import FeatureSpec


class GraphSize(NamedTuple):
    nodes: int
    edges: int
    snapshots: int
    rows: int  # The (node, snapshot) pairs that exist.
    slots: int  # A row's own input, and one mean for each relation.
    in_feats: int
    edge_feats: int = 0  # The inputs from the edges' features.
    is_timed: bool = False  # Whether the task asks about any time, and not about snapshots.

    def degree(self, fanout: int) -> float:
        """The mean number of neighbours, if at most `fanout` are taken."""
        return min(fanout, 2 * self.edges / self.nodes)


class Workload(NamedTuple):
    """One training step of a task."""

    seeds: float  # The nodes that are embedded.
    outputs: float  # Their embeddings, at all the step's snapshots.
    floats: float = 0  # What the head keeps.
    advice: str = (
        "Lower `batch_size=N`, `fanout=N`, `hidden=N` or `walks=N`."  # If it does not fit.
    )


class Memory(NamedTuple):
    floats: float  # Always in memory.
    table: float  # The floats of a table that may go to disk.


def get_table_layout(size: GraphSize, spec: FeatureSpec) -> tuple[int, int]:
    """Return the number of rows of an input table, and the most floats that stay in memory."""
    limit = get_table_limit(torch.empty(0))
    if spec.reads_events:
        return size.nodes, limit // WORKING_COPIES
    return size.rows * size.slots, limit


def base_floats(size: GraphSize, hidden: Sequence[int], stacks: int = 1) -> float:
    """One snapshot's activations, and the weights of some stacks of layers with their copies."""
    widest = max(hidden)
    snapshot = size.nodes * max((1 + size.slots) * size.in_feats, 2 * widest)
    weights = 8 * size.slots * stacks * max(size.in_feats, widest) * sum(hidden)
    return snapshot + weights


def whole_graph_memory(size: GraphSize, hidden: Sequence[int]) -> Memory:
    """For an encoder that samples no neighbours. Its backward pass keeps every snapshot."""
    kept = size.rows * (size.in_feats + 6 * max(hidden)) + 4 * size.snapshots * size.edges
    return Memory(kept + base_floats(size, hidden), table=0)


def layer_memory(size: GraphSize, hidden: Sequence[int], aggregator: str, stacks: int) -> Memory:
    """For stacks of `TAConv`. Only with the mean can their outputs go to disk."""
    floats = base_floats(size, hidden, stacks)
    if aggregator == "mean":
        return Memory(floats, table=size.rows * size.slots * max(hidden))
    return Memory(floats + size.rows * (size.in_feats + 2 * max(hidden)), table=0)
