"""Firing rates, from exact counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.analysis.recording import get_recorder
from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, require_positive
from signn_sj.model import Model
from signn_sj.models.recording.recorder import RecordedLayer, SpikeRecord, SpikeRecorder
from signn_sj.utils.array_types import Array

_CELL_AXES = ("snapshot", "class", "channel")
_COUNT_COLUMNS = ["spikes", "positive", "neuron_steps"]


def firing_rates(
    model: Model,
    graph: TemporalGraph,
    by: str | Sequence[str] | None = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """Count the spikes on a graph, and give the firing rates in spikes per neuron and step.

    Args:
        model: A model with spiking neurons in its encoder.
        graph: The model's training graph, or one that has grown from it.
        by: What to group by: one or more of `"granularity"`, `"layer"`, `"snapshot"`, `"class"` and
            `"channel"`. The default is the first two, and an empty list gives the total. An
            event-driven model has `"memory"` in place of `"granularity"`, which tells the neurons
            of nodes from those of pairs.
        batch_size: The most nodes that are computed together. A smaller number takes less memory.
            An event-driven model ignores it.

    Returns:
        A table with a row for each group, and a column for each name in `by`. An event-driven model
        then has only `spikes`, `neuron_steps` and `rate_existing`.

        - `spikes`: the number of spikes, which is `positive` plus `negative`.
        - `neuron_steps`: the steps of single neurons, counted from each node's first edge.
        - `rate_existing`: `spikes` over `neuron_steps`.
        - `rate_all`: the rate over all nodes, where a node is silent before its first edge.
    """
    return compute_firing_rates(model, model.features(graph), by, batch_size)


def compute_firing_rates(
    model: Model,
    features: FeatureStore,
    by: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    nodes: Tensor | None = None,
) -> pd.DataFrame:
    """`firing_rates` on an existing `FeatureStore`, for some `nodes` or for all."""
    require_positive("batch_size", batch_size)
    recorder = get_recorder(model)
    groups = (recorder.stack_column, "layer", *_CELL_AXES)
    by = groups[:2] if by is None else by
    columns = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if unknown := set(columns) - set(groups):
        raise InputError(
            f"This model's rates are grouped by {', '.join(groups)}, not by {min(unknown)!r}."
        )
    counter = SpikeCounter(recorder, features, columns, nodes)
    recorder.record_spikes(features, [counter.add_record], nodes, batch_size)
    return counter.to_table(columns)


class SpikeCounter:
    """Accumulates each layer's `_COUNT_COLUMNS`, along those `_CELL_AXES` that are in `axes`."""

    def __init__(
        self,
        recorder: SpikeRecorder,
        features: FeatureStore,
        axes: Sequence[str],
        nodes: Tensor | None = None,
    ) -> None:
        graph = features.graph
        self.recorder = recorder
        self.features = features
        self.by_snapshot = "snapshot" in axes
        self.by_channel = "channel" in axes
        node_classes = (graph.labels + 1) * ("class" in axes)  # 0 is unlabeled.
        self.node_classes = torch.as_tensor(node_classes, dtype=torch.long, device=features.device)
        self.class_sizes = np.bincount(
            node_classes if nodes is None else node_classes[nodes.numpy()]
        )
        self.snapshots = torch.as_tensor(
            _list_step_snapshots(graph) if self.by_snapshot else [0], device=features.device
        )
        cell_count = len(self.snapshots) * len(self.class_sizes)
        self.counts = {
            layer: self.node_classes.new_zeros(3, cell_count, layer.width if self.by_channel else 1)
            for layer in recorder.layers
        }

    def add_record(self, record: SpikeRecord) -> None:
        counts = self.counts[record.layer]
        width = record.layer.width
        cells = self.node_classes[record.nodes]
        if self.by_snapshot:
            cells += torch.searchsorted(self.snapshots, record.snapshots) * len(self.class_sizes)
        for total, mask in zip(counts[:2], (record.fired, record.positive), strict=True):
            ones = mask.view(torch.uint8)
            if not self.by_channel:  # Torch sums bytes fastest into the narrowest type that fits.
                ones = ones.sum(1, keepdim=True, dtype=torch.uint8 if width < 256 else torch.int16)
            total.index_add_(0, cells, ones.long())
        counts[2] += cells.bincount(minlength=counts.shape[1])[:, None] * (width // counts.shape[2])

    def to_table(self, by: list[str]) -> pd.DataFrame:
        """Return the table of `firing_rates`. `by` may have the layer's columns, and any `axes`."""
        cells = pd.concat(map(self._tabulate_layer, self.recorder.layers))
        columns = cells.columns.intersection([*_COUNT_COLUMNS, "possible_steps"])
        table = cells.groupby(by or np.zeros(len(cells)))[columns].sum().reset_index(drop=not by)
        if "class" in by:
            table["class"] = np.array([None, *self.features.graph.classes], object)[table["class"]]
        table["rate_existing"] = table["spikes"] / table["neuron_steps"]
        if "possible_steps" in table:
            table["rate_all"] = table["spikes"] / table.pop("possible_steps")
        if "voltage" not in self.recorder.trace_columns:  # The sign is that of the voltage.
            return table.drop(columns="positive")
        table.insert(len(by) + 2, "negative", table["spikes"] - table["positive"])
        return table

    def _tabulate_layer(self, layer: RecordedLayer) -> pd.DataFrame:
        """Return a row for each cell in which the layer's neurons can step."""
        counts = self.counts[layer]
        levels = (self.snapshots.tolist(), range(len(self.class_sizes)), range(counts.shape[2]))
        cells = pd.MultiIndex.from_product(levels, names=_CELL_AXES).to_frame(index=False)
        cells[self.recorder.stack_column], cells["layer"] = layer.key
        cells[_COUNT_COLUMNS] = counts.flatten(1).T.cpu().numpy()
        if layer.granularity is None:
            return cells[cells["neuron_steps"] > 0]
        snapshots = layer.granularity.select_snapshots(self.features.snapshots)
        steps = np.isin(cells["snapshot"], snapshots) if self.by_snapshot else len(snapshots)
        neuron_count = self.class_sizes[cells["class"].to_numpy()] * (
            layer.width // counts.shape[2]
        )
        return cells.assign(possible_steps=neuron_count * steps).query("possible_steps > 0")


def _list_step_snapshots(graph: TemporalGraph) -> Array:
    """Return the graph's snapshots, and any others in which an edge starts or ends."""
    times = graph.time if graph.end is None else np.append(graph.time, graph.end)
    return np.union1d(
        range(graph.num_snapshots), graph.timeline.get_index(times[np.isfinite(times)])
    )
