"""Validation that a model's training history is unchanged."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.fingerprint import fingerprint_edges, fingerprint_features
from signn_sj.data.graph.hashing import Hashes, format_hashes
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.data.io.parse_result import convert_lists_to_tuples, get_edge_result
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_MIN_BLOCK_ROWS = 16  # A hash of fewer rows would let someone confirm a guess of their ids.
_MIGRATED_ADVICE = (
    " This checkpoint is from release 0.2.0 or earlier, which inferred columns by other rules. If "
    "the data are unchanged, name the columns with `src=`, `dst=` and `time=`."
)

type Blocks = tuple[str, ...]  # For each snapshot the hash of the block that ends with it, or "".


class HistoryError(InputError):
    """A graph has another history than a model's. `difference` says how, without any advice."""

    difference = ""


@dataclass(frozen=True)
class HistoryDigest:
    """Order-independent hashes of a training graph. What a format up to 4 lacks is empty."""

    last_time: float
    endpoints: Blocks
    node_features: Blocks = ()
    counts: tuple[int, ...] = ()
    times: Blocks = ()
    edge_features: Blocks = ()
    by_edge_feature: tuple[str, ...] = ()

    @classmethod
    def from_graph(cls, graph: TemporalGraph) -> Self:
        last_time, count = float(graph.time.max()), graph.num_snapshots
        edges = fingerprint_edges(graph, last_time, count)
        node_features: Blocks = ()
        if graph.features:
            birth_snapshots = graph.born[np.unique(graph.features.node)]
            births = np.bincount(birth_snapshots[birth_snapshots < count], minlength=count)
            node_features = _merge_blocks(fingerprint_features(graph, last_time, count), births)
        return cls(
            last_time,
            _merge_blocks(edges.endpoints, edges.counts),
            node_features,
            tuple(edges.counts.tolist()),
            _merge_blocks(edges.times, edges.counts),
            _merge_blocks(edges.features, edges.counts),
            format_hashes(edges.by_feature),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**convert_lists_to_tuples(stored))

    def describe_difference(self, graph: TemporalGraph) -> str:
        """What differs in the graph, as a sentence, or "" if its history is this one."""
        try:
            self.validate(graph, None)
        except HistoryError as error:
            return f" The history differs: {error.difference}."
        return ""

    def validate(self, graph: TemporalGraph, min_snapshots: int | None) -> None:
        """Raise an `InputError` that says what differs up to `last_time`.

        With `min_snapshots`, the graph may end anywhere after that many snapshots.
        """
        format_time = graph.timeline.format_time
        count = min(len(self.endpoints), graph.num_snapshots)
        if graph.time.max() < self.last_time - 1e-9 * abs(self.last_time - graph.timeline.origin):
            if min_snapshots is None or count < min_snapshots:
                end, known_end = format_time(graph.time.max()), format_time(self.last_time)
                _fail(graph, f"it ends at {end}, and the model's at {known_end}")
            count -= count > min_snapshots  # Its last snapshot may be incomplete.
        edges = fingerprint_edges(graph, self.last_time, count)
        for snapshot, (actual, expected) in enumerate(zip(edges.counts, self.counts, strict=False)):
            if actual != expected:
                start = format_time(graph.timeline.get_start(snapshot))
                count_text = f"{actual:,} edges in snapshot {snapshot} (from {start})"
                _fail(graph, f"it has {count_text}, where the model was trained on {expected:,}")
        if period := _find_difference(graph, self.endpoints, edges.endpoints):
            swapped = replace(graph, src=graph.dst, dst=graph.src)
            endpoints = fingerprint_edges(swapped, self.last_time, count).endpoints
            if not _find_difference(graph, self.endpoints, endpoints):
                _fail(graph, "the sources and the targets of its edges are swapped")
            _fail(graph, f"the endpoints, types, weights or ends of its edges differ {period}")
        if period := _find_difference(graph, self.times, edges.times):
            _fail(graph, f"the times of its edges differ {period}")
        if period := _find_difference(graph, self.edge_features, edges.features):
            is_changed = np.array(format_hashes(edges.by_feature)) != self.by_edge_feature
            names = ", ".join(np.array(graph.edge_feature_names)[is_changed][:5])
            _fail(graph, f"its edge features ({names.replace(CATEGORY, '')}) differ {period}")
        features = fingerprint_features(graph, self.last_time, count)
        if period := _find_difference(graph, self.node_features, features):
            _fail(graph, f"its node features differ {period}")


def _merge_blocks(hashes: Hashes, row_counts: Array) -> Blocks:
    """Sum consecutive snapshots' hashes, so that each block has at least `_MIN_BLOCK_ROWS` rows."""
    blocks = [""] * len(hashes)
    totals = row_counts.cumsum()
    start = 0
    for stop, total in enumerate(totals, 1):
        sizes = total - (totals[start - 1] if start else 0), totals[-1] - total
        if min(sizes) >= _MIN_BLOCK_ROWS or stop == len(hashes):
            (blocks[stop - 1],) = format_hashes(hashes[start:stop].sum(keepdims=True))
            start = stop
    return tuple(blocks)


def _find_difference(graph: TemporalGraph, blocks: Blocks, hashes: Hashes) -> str | None:
    """The period of the first block that differs, formatted for an error message."""
    start = 0
    for stop, block in enumerate(blocks[: len(hashes)], 1):
        if block and (block,) != format_hashes(hashes[start:stop].sum(keepdims=True)):
            last = stop - 1
            period = f"snapshot {start}" if start == last else f"snapshots {start} to {last}"
            start_time = graph.timeline.format_time(graph.timeline.get_start(start))
            return f"in {period} (from {start_time})"
        start = stop if block else start
    return None


def _fail(graph: TemporalGraph, difference: str) -> NoReturn:
    is_migrated = get_edge_result(graph.source).get("is_verbatim")
    error = HistoryError(
        f"This graph has another history than the model's: {difference}. Pass the whole training "
        "history with what is new, or train a new model. If the change is deliberate, pass "
        "`allow_corrections=True`." + (_MIGRATED_ADVICE if is_migrated else "")
    )
    error.difference = difference
    raise error
