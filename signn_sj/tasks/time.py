"""Event times: the interval from one of a pair's events to its next.

A pair's events are a point process whose intensity is piecewise constant in the time since the last
one. The loss is its negative log-likelihood, and the prediction is its median.
"""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from pandas.api.indexers import BaseIndexer
from torch import Tensor

from signn_sj.data.examples import Examples, create_pair_table
from signn_sj.data.graph import TemporalGraph, Timeline
from signn_sj.data.graph.timeline import DAY
from signn_sj.data.split import SnapshotSplit
from signn_sj.engine.query import KeyTimeQuery, KeyTimes
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.evaluator import Scores
from signn_sj.evaluation.objectives import Objective, TimeToEvent
from signn_sj.features.keyed import pair_key
from signn_sj.models.heads.hazard import EventHazard, Hazard, SnapshotHazard
from signn_sj.models.network import Batch, Network
from signn_sj.models.registry import EVENTS, PAIRS
from signn_sj.models.settings import Settings
from signn_sj.ops.padding import Padding
from signn_sj.tasks.base import Nodes, register_task
from signn_sj.tasks.inference import choose_nodes
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import (
    CHUNK_SIZE,
    CallbackLoader,
    Decoder,
    ExamplePredictor,
    split_batches,
)
from signn_sj.tasks.predictors.snapshot import SnapshotPairPredictor
from signn_sj.tasks.supervised import Baseline, SupervisedTask
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload
from signn_sj.utils.slicing import iter_slices

# The columns of `attributes`: a count, and then six intervals, which are NaN if undefined.
EVENT_COUNT, MEDIAN_INTERVAL = 0, 1
_ATTRIBUTE_WIDTH = 1 + 2 * 6 + 2  # With each interval's mask, and the time of day.


class _ExpandingGroupIndexer(BaseIndexer):  # type: ignore[misc]
    """Windows that start at each row's entry of `index_array`."""

    def get_window_bounds(
        self, num_values: int, min_periods: Any, center: Any, closed: Any, step: Any
    ) -> tuple[Array, Array]:
        return self.index_array, np.arange(1, num_values + 1)


def _get_pair_events(graph: TemporalGraph) -> Examples:
    """Return each pair's distinct times, in order. The target is the interval to the next, or NaN."""
    src, dst = (graph.src, graph.dst) if graph.directed else np.sort([graph.src, graph.dst], 0)
    table = pd.DataFrame({"src": src, "dst": dst, "time": graph.time, "snapshot": graph.start})
    table = table[src != dst].drop_duplicates()
    table = table.sort_values(["src", "dst", "time"], ignore_index=True)
    by_pair = table.groupby(["src", "dst"])
    count = by_pair.cumcount().to_numpy()
    interval = by_pair["time"].diff()
    indexer = _ExpandingGroupIndexer(np.arange(len(table)) - count)
    median = interval.rolling(indexer, min_periods=1).median()

    by_time = table.sort_values("time", kind="stable")
    ages = []  # Of the latest earlier event of the reverse pair, to the source, and from the target.
    for keys, reverse in ((["src", "dst"], ["dst", "src"]), (["src"], ["dst"]), (["dst"], ["src"])):
        others = by_time[[*reverse, "time", "time"]].set_axis([*keys, "time", "previous"], axis=1)
        merged = pd.merge_asof(by_time, others, on="time", by=keys, allow_exact_matches=False)
        ages.append(table["time"] - merged["previous"].set_axis(by_time.index))
    pair_age = table["time"] - by_pair["time"].transform("first")
    following = by_pair[["time", "snapshot"]].shift(-1)
    return Examples(
        table[["src", "dst"]].to_numpy(),
        table["time"].to_numpy(),
        (following["time"] - table["time"]).to_numpy(),
        snapshot=table["snapshot"].to_numpy(np.int64),
        label_snapshot=following["snapshot"].fillna(-1).to_numpy(np.int64),
        attributes=np.column_stack([count, median, interval, pair_age, *ages]),
    )


def _encode_time_of_day(timeline: Timeline, events: Examples) -> list[Array]:
    """Return its sine and cosine, each [events, 1]. They are constant unless the times are dates."""
    angle = 2 * np.pi * events.time[:, None] / DAY * timeline.dates
    return [np.sin(angle), np.cos(angle)]


class SnapshotTimePredictor(SnapshotPairPredictor):
    def create_head(self, width: int) -> Hazard:
        history_width = 3 * self.activity_width + _ATTRIBUTE_WIDTH if self.has_history else 0
        return SnapshotHazard(2 * width + history_width)

    def compute_head_inputs(self, features: FeatureStore, examples: Examples) -> tuple[object, ...]:
        if not self.has_history:
            return ([],)
        timeline = self.schema.timeline
        intervals = examples.attributes[:, MEDIAN_INTERVAL:]
        intervals = np.log(intervals / (timeline.get_start(1) - timeline.get_start(0)) + 1e-5) / 4
        keys = (examples.src, None), (examples.dst, None), (examples.src, examples.dst)
        history = [
            np.log1p(examples.attributes[:, EVENT_COUNT, None]),
            np.nan_to_num(intervals),
            np.isnan(intervals),
            *_encode_time_of_day(timeline, examples),
            *(features.history.get_activity(a, b, examples.snapshot - 1) for a, b in keys),
        ]
        return (history,)


class EventTimePredictor(ExamplePredictor):
    """It reads all events up to and including the example's own."""

    split: SnapshotSplit

    def create_head(self, width: int) -> Hazard:
        return EventHazard(3 * width + 2)

    def _get_keys(self, events: Examples) -> tuple[KeyTimes, KeyTimes]:
        nodes = events.nodes.T.ravel()
        time = np.tile(np.nextafter(events.time, np.inf), 2)
        return KeyTimes(nodes, time), KeyTimes(pair_key(nodes, np.roll(nodes, len(events))), time)

    def create_loader(
        self, network: Network, features: FeatureStore, objective: Objective, validation: Examples
    ) -> Loader[None]:
        timeline = self.schema.timeline
        is_training = features.entries.time < self.split.get_end_time(timeline, "train")
        training_features = features.select_events(features.entries[is_training])

        def draw_batches() -> list[tuple[None, Tensor]]:
            return split_batches(torch.randperm(len(objective.training)), self.settings.training)

        def create_batch(context: None, indices: Tensor, padding: Padding) -> Batch:
            events = objective.training[indices.numpy()]
            query = KeyTimeQuery(training_features, *self._get_keys(events))
            head_inputs = (_encode_time_of_day(timeline, events),)
            return objective.create_batch(query, events.target, head_inputs)

        validate = partial(self.validate, network, features, objective, validation)
        return CallbackLoader(network, features, draw_batches, create_batch, validate)

    def infer(
        self, network: Network, features: FeatureStore, examples: Examples, decode: Decoder
    ) -> Tensor:
        outputs = []
        with network.inferring():
            memory = network.remember(features, whole=True)
            for rows in iter_slices(len(examples), CHUNK_SIZE):
                events = examples[rows]
                time_of_day = _encode_time_of_day(self.schema.timeline, events)
                output = network.head(memory.recall(*self._get_keys(events)), time_of_day)
                outputs.append(decode(output, events).cpu())
        return torch.cat(outputs)


@register_task
class TimeTask(SupervisedTask):
    name = "time"
    metric = baseline_metric = "mae"
    predictors = {EVENTS: EventTimePredictor, PAIRS: SnapshotTimePredictor}  # noqa: RUF012
    node_count = 2
    predict_options = ()
    example_name = "events"
    score_note = "Errors are in the time column's unit, or for dates in seconds."

    @classmethod
    def get_examples(cls, graph: TemporalGraph, settings: Settings) -> Examples:
        events = _get_pair_events(graph)
        if not (has_next := events.label_snapshot >= 0).any():
            raise InputError(
                "No pair meets at two different times, so there is no gap to learn from."
            )
        return events[has_next]

    def create_objective(self, network: Network, training: Examples) -> Objective:
        return TimeToEvent(cast(Hazard, network.head), training)

    def initialise(self, network: Network, features: FeatureStore) -> None:
        parts, _ = self._prepare_examples(network, features.graph)
        cast(Hazard, network.head).fit_bins(parts["train"].target)

    def create_baselines(
        self, features: FeatureStore, parts: dict[str, Examples], objective: Objective
    ) -> dict[str, Baseline]:
        overall_median = np.median(parts["train"].target)

        def score_median(by_pair: bool, events: Examples) -> Scores:
            medians = np.where(by_pair, events.attributes[:, MEDIAN_INTERVAL], np.nan)
            output = torch.from_numpy(np.nan_to_num(medians, nan=overall_median))
            return objective.score(output, events.target, None)

        return {
            "pair_median_gap": partial(score_median, True),
            "median_gap": partial(score_median, False),
        }

    def predict(  # type: ignore[override]
        self, network: Network, features: FeatureStore, nodes: Nodes
    ) -> pd.DataFrame:
        """Return `src`, `dst`, `last_time` and `next_time` for each pair of `nodes` that has an event.

        `next_time` is the median, given that the next event has not happened yet, and will.
        """
        graph = features.graph
        events = _get_pair_events(graph)
        is_selected = np.isin(events.nodes, choose_nodes(graph, nodes)).any(1)
        events = events[(events.label_snapshot < 0) & is_selected]
        if not len(events):
            raise InputError("These nodes have met no other.")

        def decode(output: Tensor, chunk: Examples) -> Tensor:
            elapsed = upload(chunk.target, output.device).float()
            return cast(Hazard, network.head).compute_median(output, elapsed)

        events = replace(events, target=graph.time.max() - events.time)
        intervals = self.predictor.infer(network, features, events, decode).numpy()
        next_time = events.time + (np.ceil(intervals) if graph.timeline.dates else intervals)
        return create_pair_table(graph, src=events.src, dst=events.dst).assign(
            last_time=graph.timeline.export_times(events.time, _get_residuals(graph, events)),
            next_time=graph.timeline.export_times(next_time),
        )


def _get_residuals(graph: TemporalGraph, events: Examples) -> Array | None:
    """Return the `time_residual` of each pair's latest edge."""
    if graph.time_residual is None:
        return None
    ends = (graph.src, graph.dst) if graph.directed else np.sort([graph.src, graph.dst], 0)
    latest = pd.Series(graph.time_residual).groupby([*ends, graph.time]).max()
    return latest.loc[pd.MultiIndex.from_arrays([*events.nodes.T, events.time])].to_numpy()
