from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.data.scaling import Scaling
from signn_sj.engine.store import FeatureStore
from signn_sj.features.spec import FeatureSpec, InputConfig, LabelUse
from signn_sj.tasks.node_inference import compute_logits
from tests.helpers import QUICK, planted

CPU = torch.device("cpu")


def create_inputs(graph, seed=0, **settings):
    scaling = Scaling((0,), (1,)) if graph.features else Scaling()
    spec = FeatureSpec(
        InputConfig(structure_dims=16, **settings), LabelUse(as_inputs=True), seed, scaling=scaling
    )
    return FeatureStore(graph, spec, graph.labels, CPU).snapshot_inputs


def collect_inputs(store):
    tables = [t for view in range(store.views.full + 1) for t in store.inputs.get_tables(view)]
    return [
        *tables,
        store.propagated(torch.arange(store.graph.num_nodes)),
        store.node_features,
        store.views.node_view,
    ]


def scramble_labels(model, graph, *parts):
    labels = graph.labels.copy()
    for nodes in (model.split.nodes(graph, part) for part in parts):
        labels[nodes] = (labels[nodes] + 1 + np.arange(len(nodes)) % 2) % 3
    return replace(graph, labels=labels)


def test_scrambling_validation_and_test_labels_changes_no_input(model, graph):
    actual = collect_inputs(model.features(scramble_labels(model, graph, "validation", "test")))
    assert_close(actual, collect_inputs(model.features(graph)), rtol=0, atol=0)


def test_scrambling_training_labels_changes_the_label_inputs(model, graph):
    actual = collect_inputs(model.features(scramble_labels(model, graph, "train")))
    assert not torch.equal(actual[1], collect_inputs(model.features(graph))[1])


def test_scrambling_test_labels_changes_no_weight(model, graph, monkeypatch):
    monkeypatch.setattr(type(model.split), "from_strata", lambda *_: model.split)
    other = sg.train(scramble_labels(model, graph, "test"), **QUICK)
    assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert other.report["micro_f1"] < 30


@pytest.mark.parametrize("engine", ["fast", "dgl"])
def test_a_nodes_own_label_never_reaches_its_logits(model, graph, engine):
    all_nodes = np.arange(graph.num_nodes)

    def compute_all_logits(graph):
        with model.using(engine):
            return compute_logits(model, model.features(graph, all_labels=True), all_nodes)

    before = compute_all_logits(graph)
    for node in (0, 1, 17, 80):
        labels = graph.labels.copy()
        labels[node] = (labels[node] + 1) % 3
        after = compute_all_logits(replace(graph, labels=labels))
        assert torch.equal(after[node], before[node])
        assert not torch.equal(after, before)


def test_signn_sees_no_labels(graph):
    model = sg.train(graph, "signn", **QUICK)
    unlabelled = replace(graph, labels=np.full(graph.num_nodes, -1))
    pd.testing.assert_frame_equal(model.predict(unlabelled), model.predict(graph))


def test_features_ignore_row_order_later_snapshots_and_later_nodes():
    edges, labels = planted()
    early = edges[edges["time"] < 4]
    labels = labels[labels["node"].isin(early["src"])]
    small = sg.read_edges(early, labels=labels)
    new_node_edge = pd.DataFrame({"src": [-5], "dst": [3], "time": [5]})
    grown = sg.read_edges(
        pd.concat([edges, new_node_edge]).sample(frac=1, random_state=0), labels=labels
    )
    a, b, index = create_inputs(small), create_inputs(grown), grown.find(small.ids)
    for view in (0, 5):
        for t in range(4):
            assert torch.equal(
                a.get_snapshot_features(view, t), b.get_snapshot_features(view, t)[index]
            )


def test_generated_features_depend_on_the_seed(graph):
    a, b = (create_inputs(graph, seed).get_snapshot_features(0, 3) for seed in (0, 1))
    assert not torch.equal(a, b)


def test_timed_labels_and_features_enter_from_their_snapshot():
    edges = pd.DataFrame([(0, 1, t) for t in range(4)])
    labels = pd.DataFrame({"node": [0, 1], "label": ["a", "b"], "time": [2, 0]})
    features = pd.DataFrame({"node": [0, 0, 1], "time": [3, 1, 0], "x": [7.0, 5, 9]})
    graph = sg.read_edges(edges, labels=labels, features=features)
    inputs = create_inputs(graph, structure="none", statistics=False)
    actual = torch.stack([inputs.get_snapshot_features(5, t)[0] for t in range(4)])
    assert actual[:, 0].tolist() == [0, 5, 5, 7]
    assert (actual[:, 1] > 0).tolist() == [False, False, True, True]
