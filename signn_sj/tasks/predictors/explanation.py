"""The past events that changed a prediction most, found by omitting each event in turn."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.data.examples import Examples, create_edge_table
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.engine.query import EventEmbeddings
from signn_sj.engine.store import FeatureStore
from signn_sj.engine.summary_inputs import SummaryInputs, get_example_keys
from signn_sj.features.summaries import Summaries
from signn_sj.models.network import Network
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_OWN_EVENT_COUNT = 100
_NEIGHBOR_COUNT = 20
_NEIGHBOR_EVENT_COUNT = 10


def explain_example(
    network: Network,
    features: FeatureStore,
    inputs: SummaryInputs,
    example: Examples,
    select_column: Callable[[Tensor], tuple[str, Array]],
    top: int,
) -> pd.DataFrame:
    """Return the columns of `Model.explain` after the node, for a single oriented example.

    `select_column` maps the head's outputs to the name and the values of the explained column.
    """
    graph = features.graph
    edges = _get_candidate_edges(inputs.summaries, example)
    with network.inferring():
        name, values = select_column(_compute_outputs(network, features, inputs, example, edges))
    effects = values[0] - values[1:]
    selected = _select_strongest(effects, top)
    subject = " to ".join(graph.names[example.nodes[0]])
    about = f"{subject} at {graph.timeline.format_time(example.time[0])}"
    table = pd.DataFrame(
        {"about": about, "question": name, "answer": values[0]}, range(len(selected))
    )
    return table.join(_create_event_table(graph, edges[selected])).assign(effect=effects[selected])


def _compute_outputs(
    network: Network, features: FeatureStore, inputs: SummaryInputs, example: Examples, edges: Array
) -> Tensor:
    """Return the head's output with all events, and then without each of `edges`.

    Only the events that the encoder selects are rescanned. The embeddings from all events change by
    as much as those from the rescanned ones do, which is an estimate if some are not selected.
    """
    keys = get_example_keys(example)
    is_rescanned = np.zeros(len(features.entries), bool)
    if network.encoder:
        is_rescanned = network.encoder.select_dependencies(features, keys[0])
    entries = features.entries[is_rescanned]

    def rescan(omitted_edge: int) -> EventEmbeddings:
        remaining = entries[entries.edge != omitted_edge]
        if not len(remaining):  # An entry at the example's own time is never read.
            remaining = replace(entries[:1], time=example.time)
        return network.remember(features.select_events(remaining), whole=False).recall(*keys)

    def run_head(embeddings: EventEmbeddings, inputs: SummaryInputs) -> Tensor:
        values = upload(inputs.compute_head_inputs(example), network.device)
        return network.head(embeddings, values).cpu()

    complete = network.remember(features, whole=False).recall(*keys)
    rescanned = rescan(-1) if len(entries) else complete
    outputs = [run_head(complete, inputs)]
    for edge in edges:
        embeddings = complete
        if edge in entries.edge:
            terms = zip(complete, rescanned, rescan(edge), strict=True)
            embeddings = EventEmbeddings(*(total - old + new for total, old, new in terms))
        outputs.append(run_head(embeddings, inputs.omit_edge(edge)))
    return torch.cat(outputs)


def _get_candidate_edges(summaries: Summaries, example: Examples) -> Array:
    """Return the latest edges of an example's nodes, and of their least active neighbors."""

    def get_recent(nodes: Array, *count: int) -> tuple[Array, Array]:
        return summaries.get_recent_events(nodes, example.time.repeat(len(nodes)), *count)

    nodes = example.nodes[0]
    neighbors = np.setdiff1d(get_recent(nodes)[0], [-1])
    counts = summaries.count_events(neighbors, example.time.repeat(len(neighbors)))
    neighbors = neighbors[counts.argsort(kind="stable")[:_NEIGHBOR_COUNT]]
    own_edges = get_recent(nodes, _OWN_EVENT_COUNT)[1]
    return np.setdiff1d(np.append(own_edges, get_recent(neighbors, _NEIGHBOR_EVENT_COUNT)[1]), [-1])


def _select_strongest(effects: Array, top: int) -> Array:
    """Return the indices of the `top` effects of one sign, whichever sign has the larger sum."""
    choices = []
    for signed in (effects, -effects):
        order = np.argsort(-signed, kind="stable")[:top]
        choices.append(order[signed[order] > 0])
    return max(choices, key=lambda indices: np.abs(effects[indices]).sum())


def _create_event_table(graph: TemporalGraph, edges: Array) -> pd.DataFrame:
    """Return some edges with their types, ratings, labels and features, in the user's form."""
    table = create_edge_table(graph, edges)
    if len(graph.edge_types) > 1:
        table["edge_type"] = pd.Index(graph.edge_types)[graph.edge_type[edges]]
    numbers = {"weight": graph.weight, "rating": graph.edge_rating, "label": graph.edge_value}
    table = table.assign(**{name: x[edges] for name, x in numbers.items() if x is not None})
    if graph.edge_label is not None and not graph.signed:
        table["label"] = np.array([*graph.edge_classes, None], object)[graph.edge_label[edges]]
    reserved = {"node", "about", "question", "answer", "effect", *table}
    for name in graph.edge_feature_names:
        assert graph.edge_features is not None
        column = name.removesuffix(CATEGORY)
        table["edge_" * (column in reserved) + column] = graph.edge_features[name].array[edges]
    return table
