import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.data.split import NodeSplit
from signn_sj.evaluation.metrics import compute_f1
from signn_sj.tasks.node_loader import BatchContext
from tests.helpers import QUICK, planted


@pytest.mark.parametrize("snapshots", [1, 2, 5, 8])
def test_any_number_of_snapshots(snapshots):
    edges, labels = planted(snapshots=snapshots)
    model = sg.train(graph := sg.read_edges(edges, labels=labels), **QUICK)
    assert graph.num_snapshots == snapshots
    assert (model.predict(graph)["label"] == labels["label"]).mean() > 0.8


def test_an_empty_month_is_kept_and_state_advances():
    edges, labels = planted(snapshots=3)
    edges["time"] = pd.to_datetime(
        edges["time"].map({0: "2024-01-09", 1: "2024-02-09", 2: "2024-04-09"})
    )
    graph = sg.read_edges(edges, labels=labels, every="1mo")
    assert np.bincount(graph.start).tolist() == [300, 300, 0, 300]
    model = sg.train(graph, **QUICK)
    trace = sg.analysis.traces(model, graph, range(9)).query("granularity == 1")
    before, empty = (trace[trace["snapshot"] == t] for t in (1, 2))
    assert empty["spike"].any()
    assert empty["voltage"].tolist() != before["voltage"].tolist()


def test_late_isolated_and_unlabelled_nodes_and_a_class_of_one():
    edges, labels = planted()
    edges.loc[len(edges)] = (900, 1, 5)
    labels["label"] = labels["label"].map({"red": 10, "green": 500, "blue": -3})
    labels = pd.concat([labels[20:], pd.DataFrame({"node": [900, 901, 5], "label": [10, 500, 77]})])
    model = sg.train(graph := sg.read_edges(edges, labels=labels), **QUICK)
    table = model.predict(graph)
    assert len(table) == graph.num_nodes
    assert {10, 500, -3} <= set(table["label"]) <= {10, 500, -3, 77}
    assert table["probability"].between(0.25, 1).all()
    loader = model.train().loader(graph)
    for seed in torch.from_numpy(graph.find([900, 901])).split(1):
        assert (
            model(loader.batch(BatchContext(int(loader.features.views.node_view[seed]), 0), seed))
            .isfinite()
            .all()
        )


def test_a_node_without_edges_is_scored_from_its_own_features():
    edges, labels = planted()
    edges = edges[(edges[["src", "dst"]] < 60).all(axis=1)]
    features = pd.get_dummies(labels, columns=["label"], dtype=float)
    features.iloc[:, 1:] += np.random.default_rng(0).normal(0, 0.1, (150, 3))
    graph = sg.read_edges(edges, labels=labels[:130], features=features)
    model = sg.train(graph, "signn", **QUICK | {"epochs": 8})
    assert model.predict(graph, range(130, 150))["label"].tolist() == labels["label"][130:].tolist()


def test_typed_directed_weighted_graphs_train_on_both_engines():
    edges, labels = planted()
    edges = edges.assign(weight=edges.index % 3 + 1, relation=edges.index % 2)
    options = {"src_type": "user", "dst_type": "item", "node_type": "item", "directed": True}
    graph = sg.read_edges(edges, labels=labels, **options)
    model = sg.train(graph, engine="dgl", **QUICK | {"epochs": 1})
    table = model.predict(graph)
    assert list(table) == [
        "node",
        "node_type",
        "label",
        "probability",
        "p_red",
        "p_blue",
        "p_green",
    ]
    pd.testing.assert_frame_equal(table, model.predict(graph, engine="dgl"), atol=1e-3)


def test_training_is_reproducible_and_preserves_the_callers_rng_state(model, graph):
    before = torch.get_rng_state()
    assert_close(
        sg.train(graph, train_ratio=0.6, **QUICK).state_dict(), model.state_dict(), rtol=0, atol=0
    )
    assert torch.equal(torch.get_rng_state(), before)


def test_early_stopping_restores_the_weights_of_the_best_epoch(graph):
    validated = []

    def record_weights(model, epoch):
        validated.append(copy.deepcopy(model.state_dict()))

    model = sg.train(graph, callback=record_weights, **QUICK | {"epochs": 200, "patience": 2})
    best = model.report["best_epoch"]
    assert model.report["epochs"] == len(validated) == best + 2
    assert_close(model.state_dict(), validated[best - 1], rtol=0, atol=0)
    assert not torch.equal(model.head.linear.weight, validated[-1]["head.linear.weight"])
    scores = [epoch["validation"] for epoch in model.history]
    assert model.report["validation"]["micro_f1"] == pytest.approx(max(scores))


@pytest.fixture
def interrupted_options(graph, tmp_path):
    """The options of a run that was interrupted after its second epoch."""

    def interrupt(model, entry):
        if entry["epoch"] == 2:
            raise KeyboardInterrupt

    options = QUICK | {"out": tmp_path, "train_ratio": 0.6}
    with pytest.raises(KeyboardInterrupt):
        sg.train(graph, callback=interrupt, **options)
    return options


def test_an_interrupted_run_resumes_to_the_same_weights(model, graph, interrupted_options):
    for _ in range(2):  # The second call loads the finished run.
        resumed = sg.train(graph, resume=True, **interrupted_options)
        assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_an_interrupted_run_is_rejected_except_for_an_exact_resume(graph, interrupted_options):
    with pytest.raises(sg.InputError, match="`resume=True`"):
        sg.load_pretrained(interrupted_options["out"])
    with pytest.raises(sg.InputError, match="not empty"):
        sg.train(graph, **interrupted_options)
    with pytest.raises(sg.InputError, match="other data, labels or settings"):
        sg.train(graph, resume=True, seed=1, **interrupted_options)


def test_the_split_is_stratified_and_disjoint():
    edges, labels = planted(nodes=600, edges=3000)
    graph = sg.read_edges(edges, labels=labels)
    split = NodeSplit.from_strata(graph, graph.labels, 0.4)
    parts = [split.nodes(graph, part) for part in ("train", "validation", "test")]
    assert [np.bincount(graph.labels[nodes]).tolist() for nodes in parts] == [
        [70] * 3,
        [10] * 3,
        [120] * 3,
    ]
    assert len(np.unique(np.concatenate(parts))) == 600
    default_split = NodeSplit.from_strata(graph, graph.labels, None)
    assert (len(default_split.train), len(default_split.validation), len(default_split.test)) == (
        540,
        60,
        0,
    )


def test_f1_equals_scikit_learns():
    truth, predicted = np.random.default_rng(0).choice([0, 1, 2, 5], (2, 50))
    expected = {
        f"{kind}_f1": 100 * f1_score(truth, predicted, average=kind) for kind in ("macro", "micro")
    }
    assert compute_f1(truth, predicted) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, "signn_event"), ({"epochs": 3}, "signn_event"), ({"granularities": 2}, "signn_plus")],
)
def test_a_large_graph_gets_the_event_model_unless_settings_are_for_another(
    graph, changes, expected, monkeypatch
):
    assert sg.create_model(None, graph, **changes).settings.model == "signn_plus"
    monkeypatch.setattr("signn_sj.tasks.node.LARGE_GRAPH_NODES", graph.num_nodes)
    assert sg.create_model(None, graph, **changes).settings.model == expected


def test_a_large_graph_has_its_own_defaults_which_settings_override(graph, monkeypatch):
    assert sg.create_model("signn", graph).settings.training.epochs == 15
    monkeypatch.setattr("signn_sj.tasks.node.LARGE_GRAPH_NODES", graph.num_nodes)
    assert sg.create_model("signn", graph).settings.training.epochs == 10
    assert sg.create_model("signn", graph, epochs=3).settings.training.epochs == 3
    assert sg.create_model("signn", graph, structure="none", statistics=True).shape.in_feats == 3


def test_an_epoch_draws_at_most_nodes_per_epoch(graph):
    loader = sg.create_model("signn_event", graph, nodes_per_epoch=40).loader(graph)
    first, second = (
        set(torch.cat([nodes for _, nodes in loader.draw()]).tolist()) for _ in range(2)
    )
    assert len(first) == len(second) == 40
    assert first != second


def test_a_batch_of_a_small_graph_is_no_single_neighbourhood(graph):
    loader = sg.create_model("signn", graph).loader(graph)
    batches = [torch.as_tensor(graph.labels)[nodes] for _ in range(5) for _, nodes in loader.draw()]
    majority_fractions = [labels.bincount().max() / len(labels) for labels in batches]
    assert np.mean(majority_fractions) < 0.55  # The three classes are equally large.
