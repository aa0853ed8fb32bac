"""Per-neuron tables: silent and saturated neurons, learned rates, and traces."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from spikingjelly.activation_based import neuron
from torch import Tensor

from signn_sj.analysis.recording import get_recorder
from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import require_positive
from signn_sj.model import Model
from signn_sj.models.recording.recorder import LayerKey, SpikeRecord, SpikeRecorder
from signn_sj.nn import BLIFNode
from signn_sj.nn.neurons import Neuron
from signn_sj.tasks.inference import choose_nodes
from signn_sj.utils.memory import require_memory


def neuron_census(
    model: Model, graph: TemporalGraph, batch_size: int | None = None
) -> pd.DataFrame:
    """Count the neurons that never fire, and those that always do.

    Each node has its own neuron in each channel of each layer.

    Args:
        model: A spiking model that runs on snapshots, such as `signn` or `spikenet`.
        graph: The model's training graph, or one that has grown from it.
        batch_size: The most nodes that are computed together. A smaller number takes less memory.

    Returns:
        A table with a row for each `granularity`, `layer` and `channel`. `nodes` is the number of
        nodes that take a step there. Of those, `silent` have no spike at any of their steps, and
        `saturated` have a spike at every one.
    """
    require_positive("batch_size", batch_size)
    recorder = get_recorder(model, needs_regular_steps=True)
    census = NeuronCensus(recorder)
    recorder.record_spikes(model.features(graph), [census.add_record], batch_size=batch_size)
    return census.to_table()


class NeuronCensus:
    """Accumulates the table of `neuron_census`."""

    def __init__(self, recorder: SpikeRecorder) -> None:
        self.recorder = recorder
        self.counts: dict[LayerKey, Any] = defaultdict(int)

    def add_record(self, record: SpikeRecord) -> None:
        _, steps, spikes = record.node_totals
        masks = (spikes >= 0, spikes == 0, spikes == steps)
        self.counts[record.layer.key] += torch.stack([m.sum(0) for m in masks], 1).cpu().numpy()

    def to_table(self) -> pd.DataFrame:
        columns = ["nodes", "silent", "saturated"]
        tables = {key: pd.DataFrame(counts, columns=columns) for key, counts in self.counts.items()}
        return _concat_layers(self.recorder, tables)


def learned_rates(model: Model) -> pd.DataFrame:
    """List the rates that each channel's neuron has learned.

    Their means by granularity are Table 3 of the SiGNN paper.

    Args:
        model: A model with spiking neurons in its encoder.

    Returns:
        A table with a row for each `granularity`, `layer` and `channel`. `tau` is the share of the
        input that one step takes into the voltage, so for LIF and PLIF it is one over their time
        constant. `gamma` is the share of BLIF's threshold that one step keeps. A rate that a neuron
        does not have is NaN.

        An event-driven model has `memory` in place of `granularity`. It also has the
        `time_constant` of each channel's trace, in the unit of `graph.time`.
    """
    recorder = get_recorder(model)
    tables = {}
    for layer in recorder.layers:
        rates = dict(zip(("tau", "gamma"), _get_neuron_rates(layer.neuron), strict=True))
        if layer.trace_rate is not None:
            rates["time_constant"] = model.schema.duration / layer.trace_rate
        columns = {
            name: torch.as_tensor(rate).detach().cpu().expand(layer.width).numpy()
            for name, rate in rates.items()
        }
        tables[layer.key] = pd.DataFrame(columns)
    return _concat_layers(recorder, tables)


def _get_neuron_rates(module: Neuron | None) -> tuple[Tensor | float, Tensor | float]:
    """Return `tau` and `gamma`."""
    if isinstance(module, BLIFNode):
        return module.tau, module.gamma
    if isinstance(module, neuron.ParametricLIFNode):
        return module.w.sigmoid(), np.nan
    return 1 / module.tau if isinstance(module, neuron.LIFNode) else np.nan, np.nan


def _concat_layers(recorder: SpikeRecorder, tables: dict[LayerKey, pd.DataFrame]) -> pd.DataFrame:
    names = [recorder.stack_column, "layer", "channel"]
    return pd.concat(tables, names=names).sort_index().reset_index()


def traces(model: Model, graph: TemporalGraph, nodes: Iterable[object]) -> pd.DataFrame:
    """Record every step of some nodes' neurons.

    Args:
        model: A model with spiking neurons in its encoder.
        graph: The model's training graph, or one that has grown from it.
        nodes: The ids of the nodes to record. With several node types, an id is `(type, id)` or
            `"type:id"`.

    Returns:
        A table with a row for each `node`, `granularity`, `layer`, `snapshot` and `channel`. It has
        the `voltage`, the `threshold`, and the `spike` as 1, -1 or 0. BLIF's voltage is that before
        the reset, and -1 is a spike from a negative voltage. Other neurons show their voltage after
        the reset, as in their `v_seq`.

        An event-driven model has a row for each `node`, `layer`, `time` and `channel`, with the
        `spike` and the `trace` after it.
    """
    features = model.features(graph)
    return record_traces(get_recorder(model), features, choose_nodes(features.graph, nodes))


def record_traces(recorder: SpikeRecorder, features: FeatureStore, nodes: Tensor) -> pd.DataFrame:
    """`traces` for node numbers, on an existing `FeatureStore`."""
    graph = features.graph
    size = 2 * recorder.estimate_neuron_steps(graph, nodes.numpy()) * graph.bytes_per_result()
    require_memory(size, f"The traces of {len(nodes):,} nodes", "Choose fewer `nodes=`.")
    parts = []

    def add_record(record: SpikeRecord) -> None:
        width = record.layer.width
        variables = record.variables | {"spike": 2 * record.positive.long() - record.fired.long()}
        columns: dict[str, Any] = {k: v.cpu().numpy().ravel() for k, v in variables.items()}
        columns[recorder.stack_column], columns["layer"] = record.layer.key
        columns["snapshot"] = record.snapshots.cpu().numpy().repeat(width)
        columns["channel"] = np.tile(np.arange(width), len(record.nodes))
        if record.times is not None:
            columns["time"] = graph.timeline.export_times(record.times.repeat(width))
        table = graph.node_table(record.nodes.cpu().numpy().repeat(width))
        parts.append(table.assign(**{name: columns[name] for name in recorder.trace_columns}))

    recorder.record_spikes(features, [add_record], nodes)
    if not parts:
        return pd.DataFrame(columns=["node", *recorder.trace_columns])
    return pd.concat(parts, ignore_index=True)
