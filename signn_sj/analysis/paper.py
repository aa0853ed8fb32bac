"""The paper's analyses: spikes as embeddings (Figure 6), and firing against growth (Figure 7)."""

import warnings

import numpy as np
import pandas as pd
import torch

from signn_sj.analysis.rates import compute_firing_rates
from signn_sj.analysis.recording import get_recorder
from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.metrics import compute_f1
from signn_sj.model import Model
from signn_sj.models.recording.recorder import SpikeRecord, SpikeRecorder
from signn_sj.ops.messages import COLUMNS_PER_RELATION, PAST
from signn_sj.utils.array_types import Array


def spike_vectors(model: Model, graph: TemporalGraph) -> pd.DataFrame:
    """Describe each node by how often its neurons in the last layer fire.

    These are embeddings from the spikes alone, without the gate, as in Figure 6 of the SiGNN paper.

    Args:
        model: A spiking model that runs on snapshots, such as `signn` or `spikenet`.
        graph: The model's training graph, or one that has grown from it.

    Returns:
        A table with the column `node`, and then `s0`, `s1`, and so on, for each channel of each
        granularity in turn. A value is the share of the node's steps with a spike.
    """
    recorder = get_recorder(model, needs_regular_steps=True)
    features = model.features(graph)
    vectors = SpikeVectors(recorder, features)
    recorder.record_spikes(features, [vectors.add_record])
    ids = features.graph.node_table(np.arange(graph.num_nodes))
    return pd.concat([ids, pd.DataFrame(vectors.to_array()).add_prefix("s")], axis=1)


class SpikeVectors:
    """Accumulates each node's firing rates in the last layer of each stack."""

    def __init__(self, recorder: SpikeRecorder, features: FeatureStore) -> None:
        last_layers = {layer.key[0]: layer for layer in recorder.layers}
        self.rates = {
            layer: torch.zeros(features.graph.num_nodes, layer.width, device=features.device)
            for layer in last_layers.values()
        }

    def add_record(self, record: SpikeRecord) -> None:
        if record.layer in self.rates:
            nodes, steps, spikes = record.node_totals
            self.rates[record.layer][nodes] = spikes / steps

    def to_array(self) -> Array:
        return torch.cat(list(self.rates.values()), 1).cpu().numpy()


def get_held_out_nodes(model: Model, graph: TemporalGraph) -> tuple[str, Array]:
    """Return the name and the nodes of the test part, or of validation if the test is empty."""
    part = "test" if len(model.split.test) else "validation"
    return part, model.split.nodes(graph, part)


def linear_probe(model: Model, graph: TemporalGraph, vectors: pd.DataFrame | Array) -> pd.DataFrame:
    """Measure how well a logistic regression on the spikes tells the nodes' classes.

    It is fitted on the model's training nodes. It is scored on the test nodes, or on the validation
    nodes if the model kept no test share.

    Args:
        model: A node classifier, whose split is used.
        graph: The graph that the vectors are from, with its labels.
        vectors: The table from `spike_vectors`, or any array `[N, dimensions]` in the order of the
            graph's nodes.

    Returns:
        A table with one row for the regression, and one for always guessing the commonest class.
        `classifier` says which, `nodes` names the part that was scored, and `macro_f1` and
        `micro_f1` are in percent.
    """
    from sklearn.linear_model import LogisticRegression

    x = vectors.filter(regex=r"^s\d").to_numpy() if isinstance(vectors, pd.DataFrame) else vectors
    train = model.split.nodes(graph, "train")
    part, test = get_held_out_nodes(model, graph)
    with warnings.catch_warnings(action="ignore"):  # Full convergence is not required.
        probe = LogisticRegression(max_iter=300).fit(x[train], graph.labels[train])
    predictions = {
        "linear classifier on spikes": probe.predict(x[test]),
        "commonest class": np.full(len(test), np.bincount(graph.labels[train]).argmax()),
    }
    return pd.DataFrame(
        {"classifier": name, "nodes": part, **compute_f1(graph.labels[test], predicted)}
        for name, predicted in predictions.items()
    )


def growth(model: Model, graph: TemporalGraph) -> pd.DataFrame:
    """Compare each snapshot's firing rate with the graph's growth, as in the paper's Figure 7.

    Args:
        model: A spiking model that runs on snapshots, such as `signn` or `spikenet`.
        graph: The model's training graph, or one that has grown from it.

    Returns:
        A table with a row for each `snapshot`. `rate_existing` and `rate_all` are as in
        `firing_rates`, for the finest granularity. `degree_increment` is the rise in the sum of all
        degrees, as a share of that sum at its largest. `existing_share` is the share of the nodes
        that have had an edge.
    """
    get_recorder(model, needs_regular_steps=True)
    features = model.features(graph)
    rates = compute_firing_rates(model, features, ["granularity", "snapshot"])
    return tabulate_growth(features.graph, rates)


def tabulate_growth(graph: TemporalGraph, rates: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `growth`, from firing rates by granularity and snapshot."""
    count = graph.num_snapshots
    spans = graph.adjacency.spans
    is_past = spans.column % COLUMNS_PER_RELATION == PAST
    starts, stops = (
        np.bincount(bound[is_past].clamp_max(count), minlength=count + 1) for bound in spans[1:3]
    )
    degree_sum = (starts - stops).cumsum()[:count]
    return rates.loc[rates["granularity"] == 1, ["snapshot", "rate_existing", "rate_all"]].assign(
        degree_increment=np.diff(degree_sum, prepend=0) / max(degree_sum.max(), 1),
        existing_share=count_existing_nodes(graph) / graph.num_nodes,
    )


def count_existing_nodes(graph: TemporalGraph) -> Array:
    """Return, for each snapshot, the number of nodes that have had an edge by its end."""
    return np.bincount(graph.born, minlength=graph.num_snapshots)[: graph.num_snapshots].cumsum()


def growth_correlation(table: pd.DataFrame) -> pd.DataFrame:
    """Correlate the rise in degrees with the firing rates, over the snapshots.

    Args:
        table: The result of `growth`.

    Returns:
        A table with the `pearson` and `spearman` correlations of `degree_increment` with each of
        `rate_all`, `rate_existing` and `existing_share`. The column `degree_increment_with` says
        which.
    """
    columns = table[["degree_increment", "rate_all", "rate_existing", "existing_share"]]
    values = {kind: columns.corr(kind)["degree_increment"][1:] for kind in ("pearson", "spearman")}
    return pd.DataFrame(values).rename_axis("degree_increment_with").reset_index()
