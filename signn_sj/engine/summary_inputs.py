"""The fixed inputs of an example: its features, and summaries of its history."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from signn_sj.data.examples import Examples
from signn_sj.data.scaling import encode_edge_features
from signn_sj.engine.query import NO_KEYS, KeyTimes
from signn_sj.engine.store import FeatureStore
from signn_sj.features.amounts import Amounts
from signn_sj.features.attributes import TimedFeatures
from signn_sj.features.event_log import EventLog
from signn_sj.features.keyed import pair_key
from signn_sj.features.summaries import Summaries
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_CHUNK_SIZE = 1 << 11
_CHUNK_VALUES = 1 << 15  # Examples times edge inputs. Each example reads up to 64 neighbors.


def get_example_keys(examples: Examples) -> tuple[KeyTimes, KeyTimes]:
    """Return the first nodes followed by any second nodes, and any pairs."""
    ends = examples.nodes.T
    nodes = KeyTimes(ends.ravel(), np.tile(examples.time, len(ends)))
    return nodes, NO_KEYS if len(ends) == 1 else KeyTimes(pair_key(*ends), examples.time)


@dataclass(frozen=True, eq=False)
class SummaryInputs:
    """The `compute_` methods take examples that have passed through `orient`."""

    summaries: Summaries
    node_features: TimedFeatures
    amounts: Amounts | None = None

    @classmethod
    def from_store(
        cls,
        features: FeatureStore,
        horizon: str | None,
        node_count: int,
        duration: float,
        amount_names: tuple[str, ...] | None = None,
    ) -> Self:
        """Create the inputs. Pass this method to `FeatureStore.get_derived` to cache them.

        Args:
            features: The graph's features.
            horizon: The period after which a label becomes an input. With None, it never does.
            node_count: The nodes of an example: 1 for node labels, and 2 for edge labels.
            duration: The time that counts as 1 in windows and ages.
            amount_names: The edge features to sum in their own units, for a numeric target.
        """
        table = features.event_table
        labels = None if horizon is None else EventLog.from_labels(table, horizon, node_count)
        edge_inputs = encode_edge_features(features.graph, features.spec.edge_coders)
        events = EventLog.from_edges(table, edge_inputs)
        amounts = None
        if amount_names is not None:
            raw_labels = labels.unscale() if labels else None
            amounts = Amounts(EventLog.from_amounts(table, amount_names), raw_labels, duration)
        summaries = Summaries(features.graph, events, labels, duration)
        return cls(summaries, features.timed_features, amounts)

    def omit_edge(self, edge: int) -> Self:
        amounts = self.amounts and self.amounts.exclude_edge(edge)
        return replace(self, summaries=self.summaries.exclude_edge(edge), amounts=amounts)

    def orient(self, examples: Examples) -> Examples:
        """Order the endpoints of undirected edges by type, and then by ascending event count."""
        graph = self.summaries.graph
        nodes = examples.nodes
        if graph.directed or nodes.shape[1] == 1:
            return examples
        counts = np.column_stack(
            [self.summaries.count_events(end, examples.time) for end in nodes.T]
        )
        order = np.lexsort((graph.keys[nodes], counts, graph.node_type[nodes]))
        return replace(examples, nodes=np.take_along_axis(nodes, order, 1))

    def compute_tree_inputs(self, examples: Examples) -> Array:
        """Return [examples, columns]: features, each node's and pair's history, and any amounts."""
        return np.hstack([self._compute_shared(examples), *self._compute_amounts(examples)])

    def compute_head_inputs(self, examples: Examples) -> Array:
        """Return the tree inputs, with summaries of neighbors and triangles before the amounts."""
        summaries = self.summaries
        inputs = None
        chunk_size = min(_CHUNK_SIZE, _CHUNK_VALUES // (1 + summaries.events.values.shape[1]) + 1)
        for rows in iter_slices(len(examples), chunk_size):
            chunk = examples[rows]
            parts = [self._compute_shared(chunk)]
            ends = chunk.nodes.T
            for node, other in zip(ends, ends[::-1], strict=True):
                parts.append(summaries.encode_age_ramps(node, chunk.time))
                neighbors = summaries.get_neighbors(node, chunk.time)
                parts.append(summaries.summarize_neighbors(neighbors, chunk.time))
                if len(ends) > 1:
                    parts.append(summaries.summarize_triangles(node, neighbors, other, chunk.time))
            parts += self._compute_amounts(chunk)
            if inputs is None:
                inputs = np.empty((len(examples), sum(p.shape[1] for p in parts)), np.float32)
            np.concatenate(parts, 1, inputs[rows], casting="same_kind")
        assert inputs is not None
        return inputs

    def _compute_amounts(self, examples: Examples) -> list[Array]:
        amounts = self.amounts
        return [amounts.compute(examples.nodes, examples.time, examples.edge)] if amounts else []

    def _compute_shared(self, examples: Examples) -> Array:
        summaries = self.summaries
        ends = examples.nodes.T
        readers = (
            self.node_features.get_values_before,
            summaries.summarize_nodes,
            summaries.encode_ages,
        )
        parts = [read(node, examples.time) for node in ends for read in readers]
        if len(ends) > 1:
            parts.append(summaries.events.values[examples.edge])
            parts.append(summaries.summarize_pairs(examples.src, examples.dst, examples.time))
        return np.hstack(parts, dtype=np.float32)
