"""What every model promises, on every task that it supports."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.features.keyed import pair_key
from signn_sj.models import RECIPES
from signn_sj.recipes import find_family
from signn_sj.tasks import KeyTimes
from signn_sj.tasks.inference import embed_at
from tests.helpers import QUICK, WALKERS, clubs, confirm, planted, quick, signn_error

NODE_ONLY = (*WALKERS, "label_propagation")
PEERS = (
    "graphsage",
    "gat",
    "evolvegcn_h",
    "evolvegcn_o",
    "dyngem",
    "jodie",
    "dyrep",
    "tgat",
    "mlp",
)
PAIR_TASKS = ("link", "edge", "time")
PAIRINGS = [
    pytest.param(
        m, t, marks=[pytest.mark.walks] * (m in WALKERS) + [pytest.mark.slow] * (m in PEERS)
    )
    for m in RECIPES
    for t in ("node", *PAIR_TASKS)
    if find_family(m, t)
]


def read(task, edges=None):
    if task == "node":
        return sg.read_edges(planted()[0] if edges is None else edges, labels=planted()[1])
    return sg.read_edges(clubs() if edges is None else edges, directed=True, every=1)


def rewired(edges, since):
    """Other edges from a time on, among the same nodes, with other signs."""
    edges, late = edges.copy(), edges["time"] >= since
    for column in edges.columns.intersection(["dst", "edge_sign"]):
        edges.loc[late, column] = np.random.default_rng(0).permutation(edges.loc[late, column])
    return edges


@pytest.mark.parametrize(("recipe", "task"), PAIRINGS)
def test_a_model_learns_survives_saving_and_ignores_later_events(recipe, task, tmp_path):
    graph = read(task)
    epochs = 50 if task == "time" or recipe == "tgat" else 30
    if recipe in ("jodie", "dyrep"):  # Their epochs are slow, and they need fewer.
        epochs //= 2
    steps = {"epochs": epochs, "batches": 1 + (task == "link" or recipe == "signn"), "patience": 50}
    options = steps | {"lr": 0.02, "hidden": (16, 12)}
    if task == "node":
        options = {"epochs": 8, "batches": 8} if RECIPES[recipe].is_trained else {}
    model = sg.train(graph, train_ratio=0.7, **quick(recipe, task, **options))
    report = model.report
    assert {
        "node": lambda: report["micro_f1"] > 75,  # Chance is 33.
        "link": lambda: report["mrr"] > 0.3,  # Chance is 0.12.
        "edge": lambda: report["macro_f1"] > 80,
        "time": lambda: report["mae"] < 0.25,  # One gap for all pairs gives 0.43.
    }[task](), report

    model.save(tmp_path)
    pd.testing.assert_frame_equal(sg.load_pretrained(tmp_path).predict(graph), model.predict(graph))

    if model.encoder:
        edges, cut = planted()[0] if task == "node" else clubs(), 4
        other = confirm(read(task, rewired(edges, cut)))
        before, after = (
            embed_at(model, model.features(g), torch.arange(g.num_nodes), range(cut + 1))
            for g in (graph, other)
        )
        assert before[:, :cut].any()
        assert_close(after[:, :cut], before[:, :cut], atol=1e-5, rtol=1e-5)
        assert not torch.allclose(after[:, cut], before[:, cut])


@pytest.mark.parametrize("task", PAIR_TASKS)
@pytest.mark.parametrize(
    ("recipe", "sampled"), [("signn_plus", False), ("signn_plus", True), ("signn_event", False)]
)
def test_the_test_period_changes_no_weight_and_no_validation_score(
    task, recipe, sampled, monkeypatch
):
    if sampled:
        monkeypatch.setattr("signn_sj.tasks.predictors.snapshot.MAX_UNSAMPLED_NODES", 0)
        monkeypatch.setattr("signn_sj.tasks.predictors.snapshot_link._SAMPLED_CANDIDATES", 5)
    features = pd.DataFrame(
        {"node": np.arange(36).repeat(2), "time": [0, 10] * 36, "x": np.arange(72.0)}
    )
    options = QUICK | {
        "model": recipe,
        "encoder": "signn",
        "task": task,
        "train_ratio": 0.75,
        "fanout": 1,
        "batch_size": 30,
        "epochs": 1,
    }
    first, second = (
        sg.train(sg.read_edges(edges, features=table, directed=True, every=1), **options)
        for edges, table in (
            (clubs(), features),
            (rewired(clubs(), 9), features.assign(x=features["x"] + features["time"])),
        )
    )
    assert first.split.snapshots("validation").stop <= 9
    assert_close(second.state_dict(), first.state_dict())
    metric = first.task.metric
    assert second.report["validation"][metric] == pytest.approx(first.report["validation"][metric])
    assert second.report[metric] != first.report[metric]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("window_size", [2, 99])
def test_a_snapshot_encoder_answers_from_the_last_snapshot_that_has_ended(
    whole, window_size, monkeypatch
):
    monkeypatch.setattr("signn_sj.engine.budget.get_max_window_snapshots", lambda *_: window_size)
    graph = read("link")
    model = sg.create_model(
        "signn_event", graph, task="link", encoder="signn", hidden=(5, 4), activation="none"
    )
    features = model.features(graph)
    z = embed_at(model, features, torch.arange(graph.num_nodes), features.snapshots)
    nodes, times = np.array([3, 3, 7, 9, 9]), np.array([0.5, 1.0, 4.99, 5.0, 50.0])
    pairs = KeyTimes(pair_key(nodes[2:3], nodes[3:4]), times[2:3])
    with model.inferring():
        embeddings = model.remember(features, whole).recall(KeyTimes(nodes, times), pairs)
    expected = torch.stack([0 * z[3, 0], z[3, 0], z[7, 3], z[9, 4], z[9, -1]])
    assert expected[1:].any(1).all()
    assert_close(embeddings.nodes, expected)
    assert_close(embeddings.pairs[0], z[7, 3] * z[9, 3])


def test_a_snapshot_encoder_rejects_a_protocol_that_holds_nodes_out():
    with pytest.raises(sg.InputError, match="cannot exclude single events"):
        sg.train(read("link"), "signn_event", task="link", encoder="signn", protocol="dyglib")


@pytest.mark.parametrize("task", PAIR_TASKS)
def test_both_engines_and_any_row_order_give_the_same_answers(task):
    graph = read(task)
    model = sg.train(graph, "signn_plus", task=task, **QUICK | {"epochs": 1})
    shuffled = read(task, clubs().sample(frac=1, random_state=0))
    expected, *others = (
        table.sort_values(list(table.columns[:3]), ignore_index=True)
        for table in (
            model.predict(graph),
            model.predict(graph, engine="dgl"),
            model.predict(shuffled),
        )
    )
    for table in others:
        pd.testing.assert_frame_equal(table, expected, atol=1e-3)
    assert_close(
        sg.train(shuffled, "signn_plus", task=task, **QUICK | {"epochs": 1}).state_dict(),
        model.state_dict(),
    )


@pytest.mark.parametrize("task", PAIR_TASKS)
@pytest.mark.parametrize("recipe", NODE_ONLY)
def test_an_unsupported_pairing_is_named(recipe, task, tmp_path):
    message = signn_error("train", "uci", "--model", recipe, "--task", task, "--out", tmp_path)
    assert f"{recipe} does not do --task {task}" in message
    assert "signn_plus" in message


@pytest.mark.parametrize(("recipe", "task"), [p for p in PAIRINGS if p[1] == "link" or p in (("signn_plus", "edge"), ("signn_plus", "time"), ("signn_event", "edge"), ("signn_event", "time"))])  # fmt: skip
def test_later_nodes_and_edges_change_no_score(recipe, task, monkeypatch):
    if recipe == "jodie":  # One model is scored on a sample of the links, as on a large graph.
        monkeypatch.setattr("signn_sj.evaluation.ranking._MAX_SCORED_CELLS", 0)
        monkeypatch.setattr("signn_sj.evaluation.ranking._MIN_SAMPLED_LINKS", 9)
    edges = clubs().assign(src=lambda e: 10 * e["src"], dst=lambda e: 10 * e["dst"])
    model = sg.train(read(task, edges), train_ratio=0.75, **quick(recipe, task, epochs=1))
    later = pd.DataFrame({"src": np.arange(5, 400, 10), "dst": 10, "time": 12.5, "edge_sign": -1})
    grown = sg.evaluate(model, read(task, pd.concat([edges, later])))
    for found, expected in ((grown, model.report), (grown["baseline"], model.report["baseline"])):
        for key in expected["validation"].keys() - {"f1_by_class", "confusion"}:
            rounding = 0.01 if key.startswith("ap_") else 1e-3  # It may part some tied scores.
            assert found[key] == pytest.approx(expected[key], abs=rounding)
            assert found["validation"][key] == pytest.approx(
                expected["validation"][key], abs=rounding
            )
