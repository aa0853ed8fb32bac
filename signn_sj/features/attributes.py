"""The user's node features, by the exact time from which each row holds."""

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.scaling import Scaling
from signn_sj.features.keyed import KeyedRows
from signn_sj.utils.array_types import Array

_MIN_TIME = np.finfo(np.float64).min


class TimedFeatures:
    """`table` [1 + rows, F] is scaled. Its first row is zeros, for a node without features."""

    def __init__(self, graph: TemporalGraph, scaling: Scaling) -> None:
        features = graph.features
        node, time = (features.node, features.time) if features else (np.arange(0), np.zeros(0))
        self._rows, row = KeyedRows.from_events(node, time.clip(_MIN_TIME))
        self.table = np.zeros((1 + len(self._rows), scaling.width), np.float32)
        for part in features.iter_chunks() if features else ():
            assert features
            self.table[1 + row[part]] = scaling(features.values[part])

    def get_row_index(self, node: Array, time: Array) -> Array:
        """Return the row of `table` that holds for each node at its time."""
        return 1 + self._rows.find(node, np.nextafter(time, np.inf))[0]

    def get_values_before(self, node: Array, time: Array) -> Array:
        """Return [nodes, F]: each node's latest features from strictly before its time."""
        return self.table[1 + self._rows.find(node, time)[0]]
