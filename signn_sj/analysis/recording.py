"""Access to a model's spike recorder, and the node order in SpikingJelly's monitors."""

import pandas as pd
import torch

from signn_sj.data.graph import TemporalGraph
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.models.recording.recorder import SpikeRecorder, create_recorder, iter_node_queries
from signn_sj.tasks.base import Nodes
from signn_sj.tasks.inference import choose_nodes


def has_spikes(model: Model) -> bool:
    """Whether the model's encoder has neurons that can be recorded."""
    recorder = create_recorder(model.encoder, model)
    return recorder is not None and recorder.has_neurons


def get_recorder(model: Model, *, needs_regular_steps: bool = False) -> SpikeRecorder:
    """Return the model's recorder, or raise `InputError` if it cannot serve the analysis."""
    if model.task.reads_signals:
        raise InputError("Forecasters are not analysed. SpikingJelly's monitors do work on them.")
    recorder = create_recorder(model.encoder, model)
    if recorder is None or not recorder.has_neurons:
        raise InputError(f"This {model.settings.model} model has no spiking layers to analyse.")
    if needs_regular_steps and not recorder.has_regular_steps:
        raise InputError(
            "This analysis requires neurons that step at every snapshot. An event-driven model "
            "supports firing_rates, learned_rates, traces and operations."
        )
    return recorder


def monitored_nodes(
    model: Model, graph: TemporalGraph, nodes: Nodes = None, all_labels: bool = False
) -> pd.DataFrame:
    """Say which node is where in the records of a SpikingJelly monitor on the model's neurons.

    A layer's records are tensors `[T, N, C]`, and their N nodes are not always the ones that were
    asked for: an earlier layer also computes their neighbours.

    Args:
        model: A spiking model that runs on snapshots, such as `signn` or `spikenet`.
        graph: The graph of the monitored call of `Model.embed` or `Model.predict`.
        nodes: The `nodes` of that call. The default is all nodes.
        all_labels: Use `False` if the call was `embed`, and `True` if it was `predict`.

    Returns:
        A table with a row for each `node` in each record. In the record number `record` of the
        layer `layer`, the node is at the position `row` along N. Layers count from 1, and records
        and rows from 0. `scored` is false if the node is there only as a neighbour.
    """
    recorder = get_recorder(model, needs_regular_steps=True)
    features = model.features(graph, all_labels)
    parts = []
    for record, query in enumerate(
        iter_node_queries(features, choose_nodes(features.graph, nodes))
    ):
        for layer, layer_nodes in enumerate(recorder.iter_monitored_nodes(query), 1):
            table = features.graph.node_table(layer_nodes.cpu().numpy())
            scored = torch.isin(layer_nodes, query.seeds).numpy()
            parts.append(table.assign(layer=layer, record=record, row=table.index, scored=scored))
    if not parts:
        return pd.DataFrame(columns=["node", "layer", "record", "row", "scored"])
    return pd.concat(parts, ignore_index=True)
