"""The interface between a stream and the computation that it keeps from one update to the next."""

from collections.abc import Iterable
from typing import Any, Self

import pandas as pd

from signn_sj.data.dtypes import restore_dtypes
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.options import ReadOptions
from signn_sj.engine.state import EncoderState
from signn_sj.engine.store import FeatureStore
from signn_sj.model import Model
from signn_sj.models.snapshot_scan import SnapshotScan, create_snapshot_scan
from signn_sj.streaming.undo import UndoRecord
from signn_sj.tasks.inference import choose_nodes
from signn_sj.utils.memory import require_memory


class StreamState:
    """This base class keeps only the data, and recomputes the whole graph for each prediction.

    Args:
        model: The stream's model.
        features: Those of all data so far.
        undo_record: What reverts the last update, if there is one.
        initial_state: The result of `export` for the same data. The default is recomputed.
    """

    def __init__(
        self,
        model: Model,
        features: FeatureStore,
        undo_record: UndoRecord | None = None,
        initial_state: EncoderState | None = None,
    ) -> None:
        self.model = model
        self.features = features
        self.undo_record = undo_record
        self._state = initial_state or EncoderState()

    def prepare(self) -> None:
        """Do the work on the history that would otherwise delay the first update."""

    def flush(self) -> TemporalGraph:
        """Include all appended edges in `features` and `undo_record`, and return the graph."""
        return self.features.graph

    def append(
        self, edges: Any, options: ReadOptions, overlap: str | None
    ) -> dict[str, int] | None:
        """Do `Stream.update` without reading the history, or return None and change nothing."""
        return None

    def replace_data(
        self, features: FeatureStore, undo_record: UndoRecord | None, unchanged_snapshots: int
    ) -> Self:
        """Return the state for other data, whose first `unchanged_snapshots` are the same."""
        return type(self)(self.model, features, undo_record)

    def predict(self, nodes: Iterable[object] | None, **options: Any) -> pd.DataFrame:
        return self.model.predict(self.flush(), nodes, **options)

    def export(self) -> EncoderState:
        """Return the state to save."""
        return self._state


class SnapshotStreamState(StreamState):
    """It keeps the encoder's state from before the latest snapshot, which is still open."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._latest_state: EncoderState | None = None  # From after that snapshot.
        if scan := self._create_scan():
            subject = f"As a stream, {self.features.graph.num_nodes:,} nodes"
            advice = "Predict on the grown file instead."
            require_memory(scan.estimate_bytes(self.features), subject, advice)

    def _create_scan(self) -> SnapshotScan | None:
        """It is created for each use, because a hook may be added to the encoder at any time."""
        return create_snapshot_scan(self.model.encoder, self.model.shape.p)

    def replace_data(
        self, features: FeatureStore, undo_record: UndoRecord | None, unchanged_snapshots: int
    ) -> Self:
        limit = min(unchanged_snapshots, features.graph.num_snapshots - 1)
        states = (self._latest_state, self._state)
        state = next((x for x in states if x and x.snapshot_count <= limit), None)
        return type(self)(self.model, features, undo_record, state)

    def predict(self, nodes: Iterable[object] | None, **options: Any) -> pd.DataFrame:
        model, features = self.model, self.features
        scan = self._create_scan()
        if scan is None or model.engine != "fast" or options:
            return super().predict(nodes, **options)
        indices = choose_nodes(features.graph, nodes)
        with model.inferring():
            if self._latest_state is None:
                self._latest_state = scan.advance(features, self.export(), features.snapshots.stop)
            embeddings = scan.read_embeddings(features, self._latest_state)
        table = model.task.prediction_table(model, features, indices, embeddings[indices])
        return restore_dtypes(table, features.graph.source)

    def export(self) -> EncoderState:
        if scan := self._create_scan():
            with self.model.inferring():
                self._state = scan.advance(self.features, self._state, self.features.snapshots[-1])
        return self._state
