"""A model's running view of a growing graph."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import Tables, assemble, disassemble
from signn_sj.data.graph.hashing import hash_rows
from signn_sj.data.io.locations import add_update_paths
from signn_sj.data.io.options import ReadOptions, inherit_options
from signn_sj.data.io.parse_result import get_edge_result
from signn_sj.data.io.parsing.id_validation import validate_id_formats
from signn_sj.data.validation.new_edges import KnownEdges
from signn_sj.data.validation.scale import validate_scales
from signn_sj.engine.state import EncoderState
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, translate_system_errors
from signn_sj.model import Model
from signn_sj.models.event_scan import get_event_stacks
from signn_sj.streaming import storage
from signn_sj.streaming.arrivals import Arrival, merge_update
from signn_sj.streaming.link_state import LinkStreamState
from signn_sj.streaming.state import SnapshotStreamState, StreamState
from signn_sj.streaming.undo import UndoRecord
from signn_sj.tasks.link import get_event_link_predictor
from signn_sj.utils.paths import expand_user_path


class Stream:
    """A trained model's predictions on a graph that keeps growing.

    Add data with `update`, and get the current answers from `predict`. The weights do not change.
    A spiking model computes only the snapshots that change, and an event-driven link model only
    the new events. Other models compute the whole graph again. The latest snapshot stays open for
    more edges, and the earlier ones are closed.

    Args:
        model: A trained model for any task but forecasting.
        graph: The history so far. It must have at least the snapshots that the model was trained on.
    """

    def __init__(self, model: Model, graph: TemporalGraph) -> None:
        self.model = model
        self._state = _create_state(model, graph)
        self._revision: str | None = None

    @property
    def graph(self) -> TemporalGraph:
        """The graph of all data so far: the history and every update."""
        return self._state.flush()

    @classmethod
    @translate_system_errors()
    def load(cls, folder: str | Path, model: Model) -> "Stream":
        """Load a stream that `save` has written.

        Args:
            folder: The stream's folder.
            model: The model that the stream was saved with. One with other weights is refused.

        Returns:
            The stream, ready for more updates.
        """
        stored = storage.read(expand_user_path(folder), model)
        stream = cls.__new__(cls)
        stream.model = model
        stream._state = _create_state(model, stored.graph, stored.undo_record, stored.state)
        stream._revision = stored.revision
        return stream

    @translate_system_errors()
    def save(self, folder: str | Path) -> None:
        """Save the stream's data and state, without its model. The save happens whole or not at all.

        Args:
            folder: A new or empty folder, or the one that this stream was last loaded from or saved
                to. The save is refused if another process has saved there since.
        """
        state = self._state
        graph = state.flush()
        stored = storage.StoredStream(graph, state.export(), state.undo_record, self._revision)
        self._revision = storage.write(expand_user_path(folder), self.model, stored)

    @translate_system_errors()
    def update(
        self,
        edges: Any = None,
        *,
        overlap: str | None = None,
        replay: bool = False,
        **options: Any,
    ) -> dict[str, int]:
        """Add or correct edges, labels or features. An update that raises an error changes nothing.

        The new data are read in the same way as the history was. A resent row never counts twice,
        and a label that differs from a known one replaces it.

        Args:
            edges: The new edges, as a path, a DataFrame, a NetworkX graph or a `TemporalData`. A
                batch that the stream already has in full is skipped, so a retry is safe.
            overlap: What to do with edges that the stream already has: `"skip"` drops them, and
                `"keep"` adds them again. By default a batch that is only partly new is refused.
            replay: Whether to accept data from before the latest snapshot. The whole history is
                then computed again.
            options: `labels` and `features` give new tables about the nodes. `key` names the
                columns that identify an edge: a row with a known key replaces that row.
                `allow_jump`, `allow_new_scale`, `allow_new_ids` and `allow_corrections` confirm
                data that would be refused. The other options of `read_edges` apply too, except
                `snapshots`, `every`, `directed` and `signals`.

        Returns:
            The numbers of `edges`, `labels` and rows of `features` that were added, where corrected
            labels count too, and those of `corrected_edges`, `repeated_edges` and `skipped_rows`.
        """
        if overlap not in (None, "skip", "keep"):
            raise InputError(f"overlap must be 'skip' or 'keep', not {overlap!r}.")
        if options.keys() & {"snapshots", "every", "directed", "signals"}:
            raise InputError(
                "The checkpoint fixes the snapshots and the direction, and a stream has no "
                "signals. Drop those options."
            )
        read_options = self._inherit_options(edges, options)
        has_node_tables = read_options.labels is not None or read_options.features is not None
        has_edges_alone = edges is not None and not has_node_tables
        if has_edges_alone and (counts := self._state.append(edges, read_options, overlap)):
            return counts

        graph = self.graph
        arrival = merge_update(
            graph, edges, read_options, overlap, self.model.task.reads_label_rows
        )
        if arrival.earliest == np.inf and not arrival.has_replacements:
            return arrival.counts
        changed = max(int(graph.timeline.get_index(arrival.earliest)), 0)
        latest = graph.num_snapshots - 1
        if changed < latest and not replay:
            raise InputError(
                f"The update has data from {graph.timeline.format_time(arrival.earliest)}, but the "
                f"snapshots before {graph.timeline.format_time(graph.timeline.get_start(latest))} are "
                "closed. Remove it, or add `replay=True` to recompute the whole history."
            )
        source = add_update_paths(graph.source, (edges, read_options.labels, read_options.features))
        if read_options.key:
            source["options"] = source["options"] | {"key": read_options.key}
        replaced = arrival.undo_record.replaced_edges["time"][arrival.changes.is_corrected]
        corrects_history = read_options.key and (replaced <= self.model.schema.last_time).any()
        if read_options.allow_corrections or corrects_history:
            source["confirmations"] = ["allow_corrections"]
        features = self._create_features(arrival.tables, source)
        self._validate_arrival(features.graph, arrival, read_options)
        unchanged_snapshots = 0 if arrival.has_replacements else changed
        self._state = self._state.replace_data(features, arrival.undo_record, unchanged_snapshots)
        return arrival.counts

    def _inherit_options(self, edges: Any, options: dict[str, Any]) -> ReadOptions:
        source = self._state.features.graph.source
        read_options = ReadOptions(
            **inherit_options(source, {"labels": None, "features": None} | options)
        )
        tables = {
            "edges": edges,
            "edge labels": edges,
            "labels": read_options.labels,
            "features": read_options.features,
        }
        read_options.validate_use([name for name, table in tables.items() if table is not None])
        stored_key = source.get("options", {}).get("key")
        if stored_key and read_options.key != stored_key:
            raise InputError(f"The stream's key is {' '.join(stored_key)}. Drop `key=`.")
        return read_options

    def _validate_arrival(
        self, graph: TemporalGraph, arrival: Arrival, options: ReadOptions
    ) -> None:
        """The checks of `Schema.conform` on new rows, for those that an update adds or corrects."""
        old = self.graph
        changes = arrival.changes
        corrected = changes.replacements.index[changes.is_corrected | changes.is_relabelled]
        edges = np.append(corrected, np.arange(old.num_edges, graph.num_edges)).astype(np.int64)
        if len(edges):
            is_new_node = ~pd.Index(graph.keys).isin(old.keys)
            KnownEdges(old).validate(graph, edges, is_new_node, options.confirmations)
        if not options.allow_new_scale:
            schema = self.model.schema
            validate_scales(
                schema.scales,
                graph,
                schema.last_time,
                edges=edges,
                feature_rows=slice(arrival.undo_record.feature_row_count, None),
                label_rows=~np.isin(_hash_numeric_labels(graph), _hash_numeric_labels(old)),
            )

    def undo(self) -> None:
        """Revert the last update that added anything.

        Only that one update can be undone. The whole history is then computed again.
        """
        graph = self.graph
        if (record := self._state.undo_record) is None:
            raise InputError("There is no update to undo. Only the last one can be, and only once.")
        features = self._create_features(record.restore(disassemble(graph)), graph.source)
        self._state = self._state.replace_data(features, None, unchanged_snapshots=0)

    def _create_features(self, tables: Tables, source: dict[str, Any]) -> FeatureStore:
        old = self.graph
        graph = assemble(tables, old.timeline, old.directed, source)
        if not get_edge_result(old.source).get("is_verbatim"):
            validate_id_formats(graph.ids)
        return self.model.features(graph, all_labels=True)

    def predict(self, nodes: Iterable[object] | None = None, **options: Any) -> pd.DataFrame:
        """Predict from all data so far.

        Args:
            nodes: The ids of the nodes to answer for. The default is all nodes.
            options: The options of `Model.predict`, such as `top` and `new_only` for links.

        Returns:
            The table that `model.predict(stream.graph, nodes, **options)` gives.
        """
        return self._state.predict(nodes, **options)


def _create_state(
    model: Model,
    graph: TemporalGraph,
    undo_record: UndoRecord | None = None,
    initial_state: EncoderState | None = None,
) -> StreamState:
    if model.task.reads_signals:
        raise InputError("A forecast keeps no state. Predict from the latest `signals=`.")
    graph = model.schema.conform(graph, model.split.min_snapshot_count)
    trained_count = model.split.trained_snapshot_count
    min_count = model.schema.num_snapshots if trained_count is None else trained_count
    if graph.num_snapshots < min_count:
        raise InputError(
            "A stream starts from at least the snapshots that its model was trained on."
        )
    confirmations = {"allow_corrections"} & {*graph.source.get("confirmations", ())}
    source = graph.source | {"is_stream": True, "confirmations": [*confirmations]}
    features = model.features(replace(graph, source=source), all_labels=True)
    state_class: type[StreamState] = StreamState
    if model.task.predicts_from_embeddings:
        state_class = SnapshotStreamState
    elif get_event_link_predictor(model.task) and get_event_stacks(model.encoder):
        state_class = LinkStreamState
    state = state_class(model, features, undo_record, initial_state)
    state.prepare()
    return state


def _hash_numeric_labels(graph: TemporalGraph) -> np.ndarray:
    if graph.label_rows is None or graph.classes:
        return np.zeros(0, np.uint64)
    rows = graph.label_rows
    return hash_rows(pd.DataFrame(rows._replace(node=graph.keys[rows.node])._asdict()))
