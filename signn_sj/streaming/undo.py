"""The record that reverts an update, which appends and replaces rows."""

from dataclasses import replace
from typing import NamedTuple, Self

import pandas as pd

from signn_sj.data.graph.build import Tables
from signn_sj.streaming.corrections import replace_rows


class UndoRecord(NamedTuple):
    edge_count: int
    feature_row_count: int
    labels: pd.DataFrame  # It lists every node.
    replaced_edges: pd.DataFrame  # As they were, indexed by their positions.

    @classmethod
    def from_tables(cls, tables: Tables) -> Self:
        assert tables.labels is not None
        feature_row_count = len(tables.features.rows) if tables.features else 0
        return cls(len(tables.edges), feature_row_count, tables.labels, tables.edges[:0])

    def restore(self, tables: Tables) -> Tables:
        ids = self.labels["node"].dtype  # Integers become text once a text id has joined them.
        edges = replace_rows(tables.edges[: self.edge_count], self.replaced_edges)
        edges = edges.astype({"src": ids, "dst": ids})
        features = tables.features
        if features:
            rows = features.rows[: self.feature_row_count].astype({"node": ids})
            features = replace(
                features, rows=rows, values=features.values[: self.feature_row_count]
            )
        return Tables(edges, self.labels, features)
