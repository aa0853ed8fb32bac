"""A stream's nodes, under numbers that stay the same as others arrive."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import hash_text, mix
from signn_sj.data.graph.temporal import format_node_ids
from signn_sj.engine.key_table import KeyTable
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array


class NodeSlots(KeyTable):
    """Its keys are `TemporalGraph.keys`.

    Args:
        history: The graph that it starts from.
        keys: Those of that graph, in the order of their slots.
    """

    def __init__(self, history: TemporalGraph, keys: Array) -> None:
        self.history = history
        self._number = pd.Index(history.keys).get_indexer(keys.view(np.uint64))
        self._ids = [history.ids[self._number]]
        super().__init__(keys, [history.node_type[self._number]])

    @property
    def node_type(self) -> Array:
        return self.columns[0][: len(self)]

    def add_nodes(self, graph: TemporalGraph) -> Array:
        """The slot of each node of a graph. New nodes are allocated one."""
        old_count = len(self)
        slots = self.add(graph.keys)
        is_new = slots >= old_count
        types = pd.Index(self.history.node_types).get_indexer(graph.node_types)
        self.columns[0][slots[is_new]] = types[graph.node_type[is_new]]
        self._ids.append(graph.ids[is_new].astype(self.history.ids.dtype))
        return slots

    def get_history_numbers(self, slots: Array) -> Array:
        """-1 for the nodes that came later."""
        return np.where(slots < len(self._number), self._number.take(slots, mode="clip"), -1)

    def find_ids(self, nodes: Iterable[object]) -> Array:
        """As `TemporalGraph.find`."""
        history = self.history
        names = pd.Index(format_node_ids(nodes), dtype=str)
        slots = np.full(len(names), -1)
        for name in history.node_types:
            prefix = f"{name}:" if history.typed else ""
            matches = self.find(mix(hash_text([name]), hash_text(names.str.removeprefix(prefix))))
            slots = np.where(names.str.startswith(prefix) & (matches >= 0), matches, slots)
        if history.typed and (slots < 0).any():  # A bare id, if only one type has it.
            matches = self.find(
                mix(hash_text(history.node_types)[:, None], hash_text(names)).ravel()
            )
            by_type = matches.reshape(len(history.node_types), -1)
            slots = np.where((slots < 0) & ((by_type >= 0).sum(0) == 1), by_type.max(0), slots)
        if (slots < 0).any():
            raise InputError(f"The stream has no node {names[slots.argmin()]!r}.")
        return slots

    def node_table(self, nodes: Array) -> pd.DataFrame:
        """As `TemporalGraph.node_table`."""
        self._ids = [self._ids[0].append(self._ids[1:])]
        table = pd.DataFrame({"node": self._ids[0][nodes]})
        if self.history.typed:
            table["node_type"] = pd.Index(self.history.node_types)[self.node_type[nodes]]
        return table
