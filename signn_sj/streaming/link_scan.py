"""A link model's scan over events, which can be continued at the cost of the new events alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.scaling import encode_edge_features
from signn_sj.engine.event.inputs import ScanInputs
from signn_sj.engine.query import EventMemory
from signn_sj.engine.state import EncoderState, KeyedTensors
from signn_sj.features.attributes import TimedFeatures
from signn_sj.features.event_rows import EventRows, ScanEvents
from signn_sj.features.event_table import EventTable
from signn_sj.features.keyed import pair_key
from signn_sj.features.neighbors import Contacts, RecentNeighborBuffer
from signn_sj.model import Model
from signn_sj.models.event_scan import EventScan, get_event_stacks
from signn_sj.models.heads.event_link import CandidateScorer
from signn_sj.streaming.node_slots import NodeSlots
from signn_sj.tasks.link import create_partner_table, get_event_link_predictor, validate_top
from signn_sj.utils.array_types import Array

_CHUNK_SIZE = 1 << 19  # ScanEvents.
_NODES, _PAIRS, _NEIGHBORS = (0,), (1,), (2,)  # The indices of the tables in an `EncoderState`.


class LinkScan:
    """Nodes are numbered by their slots in `node_slots`, which never change.

    More events may arrive with the time of the latest edge. So the entries from that time on stay
    pending, and are scanned only for the duration of a prediction.

    Args:
        model: A link model that ranks at any time.
        graph: The history.
        initial_state: The result of `export` for that history. If it is empty, the history is scanned.
    """

    def __init__(self, model: Model, graph: TemporalGraph, initial_state: EncoderState) -> None:
        self.model = model
        self.duration = model.schema.duration
        self.features = TimedFeatures(graph, model.spec.scaling)
        self.feature_table = torch.as_tensor(self.features.table, device=model.device)
        stored = {
            index: (keys.view(np.int64), *(x.cpu().numpy() for x in values))
            for index, (keys, values) in initial_state.neurons.items()
        }
        node_stack, pair_stack = get_event_stacks(model.encoder)
        with model.inferring():
            self.nodes = EventScan(node_stack, *stored.get(_NODES, ()))
            self.pairs = EventScan(pair_stack, *stored.get(_PAIRS, ()))
        self.node_slots = NodeSlots(graph, stored[_NEIGHBORS][0] if stored else graph.keys)
        entries = self._get_entries(graph)
        self.latest_time = float(graph.time.max())
        self.pending = entries[entries.time >= self.latest_time]
        self.neighbors = RecentNeighborBuffer(
            graph.num_nodes, Contacts.from_events(entries[:0], graph.keys), self.duration
        )
        if stored:
            for column, values in zip(self.neighbors.state, stored[_NEIGHBORS][1:], strict=True):
                column[: len(values)] = values
        else:
            self._advance(entries[entries.time < self.latest_time])

    def export(self) -> EncoderState:
        """Return the state before the pending entries."""

        def convert_table(keys: Array, columns: list[Array]) -> KeyedTensors:
            values = tuple(torch.from_numpy(column[: len(keys)]) for column in columns)
            return KeyedTensors(keys.view(np.uint64), values)

        tables: dict[tuple[int, ...], KeyedTensors] = {
            _NODES: convert_table(self.nodes.keys, self.nodes.columns),
            _PAIRS: convert_table(self.pairs.keys, self.pairs.columns),
            _NEIGHBORS: convert_table(self.node_slots.keys, self.neighbors.state),
        }
        return EncoderState(neurons=tables)

    def _get_entries(self, graph: TemporalGraph) -> ScanEvents:
        slots = self.node_slots.add_nodes(graph)
        schema = self.model.schema
        entries = ScanEvents.from_table(
            EventTable.from_graph(graph),
            schema.relations,
            encode_edge_features(graph, schema.edge_coders),
        )
        return replace(entries, node=slots[entries.node], partner=slots[entries.partner])

    def add(self, batch: TemporalGraph) -> None:
        """Continue with the edges of a batch, none of which is before `latest_time`."""
        entries = self.pending.concat(self._get_entries(batch))
        self.neighbors.reserve(len(self.node_slots))
        self.latest_time = float(batch.time.max())
        self.pending = entries[entries.time >= self.latest_time]
        self._advance(entries[entries.time < self.latest_time])

    def _advance(self, entries: ScanEvents) -> None:
        order = entries.time.argsort()
        time = entries.time[order]
        starts = np.unique(np.searchsorted(time, time[::_CHUNK_SIZE]))  # Equal times stay together.
        with self.model.inferring():
            for start, stop in pairwise([*starts, len(time)]):
                self._scan_chunk(entries[order[start:stop]])

    def _scan_chunk(self, entries: ScanEvents) -> None:
        last_times = self.nodes.get_last_times, self.pairs.get_last_times
        rows = EventRows(entries, self.duration, last_times)
        node = self.node_slots.get_history_numbers(rows.nodes.keys)[rows.nodes.owner]
        table_row = self.features.get_row_index(node, rows.nodes.time)
        inputs = ScanInputs(rows, (self.feature_table,), table_row)
        self.nodes.advance(inputs, rows.nodes)
        self.pairs.advance(inputs, rows.pairs)
        self.neighbors.set_contacts(
            Contacts.from_events(entries, self.node_slots.keys.view(np.uint64))
        )
        self.neighbors.advance(np.inf)

    @contextmanager
    def _include_pending(self, time: float) -> Iterator[None]:
        entries = self.pending[self.pending.time < time]
        nodes = self.nodes.add(entries.node)
        pairs = self.pairs.add(pair_key(entries.node, entries.partner))
        modified = [
            *((column, nodes) for column in self.nodes.columns),
            *((column, pairs) for column in self.pairs.columns),
            *((column, entries.node) for column in self.neighbors.state),
        ]
        backup = [column[rows] for column, rows in modified]
        try:
            self._advance(entries)
            yield
        finally:
            for (column, rows), values in zip(modified, backup, strict=True):
                column[rows] = values

    def predict(
        self, sources: Array, top: int | None = None, new_only: bool = False
    ) -> pd.DataFrame:
        """Return the table of `LinkTask.predict`, for the nodes in the slots `sources`."""
        model, index = self.model, self.node_slots
        predictor = get_event_link_predictor(model.task)
        assert predictor is not None
        top = validate_top(top, len(sources), len(index), index.history)
        time = predictor.get_prediction_time(self.latest_time)

        def has_event(pairs: Array) -> Array:
            return self.pairs.get_last_times(pairs) > -np.inf

        with self._include_pending(time), model.inferring():
            readers = (scan.create_reader(self.duration) for scan in (self.nodes, self.pairs))
            memory = EventMemory(model.device, *readers)
            scorer = CandidateScorer(model.head, memory, self.neighbors)
            ranker = predictor.create_ranker(
                scorer, time, index.node_type, index.keys.view(np.uint64)
            )
            ranked = ranker.get_top(sources, top, has_event if new_only else None)
        return create_partner_table(index, sources, *ranked)
