"""Custom training loops, warm starts, several seeds, and the history of the epochs."""

import statistics

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from tests.helpers import (  # fmt: skip
    QUICK,
    QUICK_FLAGS,
    clubs,
    followers,
    planted,
    quick,
    signn,
    signn_error,
    signn_json,
)

EDGES, LABELS = planted(snapshots=8, edges=1200)
NEGLIGIBLE_TRAINING = {"epochs": 1, "lr": 1e-9, "progress": False}


def make_graph(task, stop=99):
    if task == "node":
        return sg.read_edges(EDGES[EDGES["time"] < min(stop, 99) - 2], labels=LABELS[: 12 * stop])
    if task == "forecast":
        roads, signals = followers()
        return sg.read_edges(roads, signals=signals[signals["time"] < 10 * stop], directed=True)
    return sg.read_edges(clubs().query("time < @stop"), every=1)


@pytest.mark.parametrize("task", ["node", "link", "edge", "time", "forecast"])
def test_a_custom_loop_learns_and_its_model_is_saved_and_scored(task, tmp_path):
    graph = make_graph(task)
    changes = {"dropout": 0} if task in ("node", "forecast") else {}
    options = quick("signn" if task == "node" else None, task, **changes)
    del options["progress"], options["epochs"]
    if task == "forecast":  # Huber's loss falls less for the same gain.
        options["loss"] = "mse"
    model = sg.create_model(options.pop("model"), graph, train_ratio=0.7, **options)
    rate = 0.005 if task == "link" else 0.02  # Without a warm-up, links need the lower one.
    loader, optimizer, losses = model.loader(graph), torch.optim.Adam(model.parameters(), rate), []
    for _ in range(6):
        batches = list(loader)
        assert len(batches) == len(loader)
        losses.append(0)
        for batch in batches:
            optimizer.zero_grad()
            loss = model.loss(batch)
            loss.backward()
            optimizer.step()
            losses[-1] += loss.item()
    assert losses[-1] < 0.95 * losses[0]
    model.calibrate(graph)
    model.save(tmp_path)
    scores = sg.evaluate(sg.load_pretrained(tmp_path), graph)["validation"]
    metric = model.task.metric.lower().replace("-", "_")
    assert scores[metric] == pytest.approx(loader.validate().score)


def test_a_loader_holds_the_training_nodes_alone_and_changes_no_weight(model, graph):
    before = model.to_checkpoint().weights
    nodes = torch.cat([batch.query.nodes for batch in model.loader(graph)])
    assert sorted(nodes.tolist()) == model.split.nodes(graph, "train").tolist()
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_callback_and_the_history_have_each_epoch(graph, tmp_path):
    entries = []
    model = sg.train(graph, out=tmp_path, callback=lambda _, epoch: entries.append(epoch), **QUICK)
    assert entries == model.history == sg.load_pretrained(tmp_path).history
    assert [list(epoch) for epoch in entries] == [["epoch", "loss", "validation", "seconds"]] * 3
    assert [epoch["epoch"] for epoch in entries] == [1, 2, 3]
    assert entries[0]["loss"] > entries[-1]["loss"] > 0


def test_a_callback_changes_nothing_and_an_interrupted_history_continues(model, graph, tmp_path):
    def predict_and_interrupt(model, epoch):
        model.predict(graph), torch.rand(3)
        if epoch["epoch"] == 2:
            raise KeyboardInterrupt

    options = QUICK | {"train_ratio": 0.6, "out": tmp_path, "callback": predict_and_interrupt}
    with pytest.raises(KeyboardInterrupt):
        sg.train(graph, **options)
    resumed = sg.train(graph, resume=True, **options)
    assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert [e["loss"] for e in resumed.history] == [e["loss"] for e in model.history]


@pytest.mark.parametrize(("recipe", "task"), [(None, "node"), ("dyngem", "link"), (None, "edge"), (None, "time"), (None, "forecast")])  # fmt: skip
def test_init_starts_from_the_checkpoints_predictions_on_a_grown_graph(recipe, task, tmp_path):
    early, grown = make_graph(task, 8), make_graph(task, 12)
    first = sg.train(
        early, out=tmp_path / "first", train_ratio=0.8, **quick(recipe, task, epochs=1)
    )
    sg.train(grown, init=tmp_path / "first", seed=5, out=tmp_path / "second", **NEGLIGIBLE_TRAINING)
    second = sg.load_pretrained(tmp_path / "second")
    assert sum(second.report["examples"].values()) > sum(first.report["examples"].values())
    first.calibration = second.calibration = None
    if task == "node":
        with pytest.raises(sg.InputError, match="another history"):
            second.predict(sg.read_edges(EDGES[:-1], labels=LABELS))
    pd.testing.assert_frame_equal(second.predict(grown), first.predict(grown), atol=1e-4)


def test_init_never_scores_on_the_checkpoints_training_nodes():
    first = sg.train(make_graph("node", 8), train_ratio=0.6, **QUICK)
    for ratio in (None, 0.2, 0.9):
        graph = make_graph("node")
        split = sg.create_model(None, graph, init=first, train_ratio=ratio).split
        for part in ("train", "validation") if ratio else ("train", "validation", "test"):
            assert np.isin(first.split.nodes(graph, part), split.nodes(graph, part)).all()
        parts = np.concatenate([split.train, split.validation, split.test])
        assert len(parts) == len(set(parts)) == len(LABELS)


def test_init_rejects_a_time_split_that_scores_on_training_snapshots():
    links = sg.create_model(None, graph := make_graph("link"), task="link")
    with pytest.raises(sg.InputError, match="scored on some of those"):
        sg.train(graph, init=links, train_ratio=0.8)


def test_init_takes_another_neuron(model, graph):
    swapped = sg.create_model(None, graph, init=model, neuron="plif")
    layer = swapped.encoder.layers[0]
    assert (type(layer.neuron).__name__, swapped.history) == ("ParametricLIFNode", [])
    assert_close(layer.linear.weight, model.encoder.layers[0].linear.weight)


def test_init_rejects_other_shapes_and_another_model(model, graph):
    with pytest.raises(sg.InputError, match="weights do not fit"):
        sg.train(graph, init=model, hidden=(5, 5))
    with pytest.raises(sg.InputError, match="model is signn_plus, and not jodie"):
        sg.train(graph, "jodie", init=model)


@pytest.fixture
def train_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    renamed = EDGES.set_axis(["b", "a", "when"], axis=1)
    renamed[renamed["when"] < 6].to_csv("early.csv", index=False)
    renamed.to_csv("all.csv", index=False)
    LABELS.to_csv("labels.csv", index=False)
    reading = ("--labels", "labels.csv", "--src", "a", "--dst", "b", "--directed")
    return ("train", "early.csv", *reading, "--model", "signn", *QUICK_FLAGS)


def test_the_command_reads_a_grown_file_as_the_checkpoints_was(train_arguments):
    first = signn_json(*train_arguments, "--out", "first")
    second = signn_json("train", "all.csv", "--init", "first", "--out", "second", "--epochs", "2")
    assert (second["model"], second["task"], len(second["history"])) == ("signn", "node", 2)
    assert second["history"][0]["loss"] < first["history"][0]["loss"]
    assert sg.load_pretrained("second").schema.num_snapshots == 8
    assert signn_json("eval", "second")["validation"] == second["validation"]


def test_several_seeds_give_a_mean_and_a_deviation(train_arguments):
    train = (*train_arguments, "--train-ratio", "0.5")
    summary = signn_json(*train, "--seed", "3", "4", "--out", "runs")
    single = signn_json(*train, "--seed", "4", "--out", "alone")
    scores = [run["macro_f1"] for run in summary["runs"]]
    assert ([run["seed"] for run in summary["runs"]], scores[1]) == ([3, 4], single["macro_f1"])
    assert summary["macro_f1"] == pytest.approx(statistics.mean(scores))
    assert summary["deviation"]["macro_f1"] == pytest.approx(statistics.stdev(scores))
    assert summary["deviation"]["macro_f1"] > 0
    assert signn_json("eval", "runs/seed_4")["macro_f1"] == single["macro_f1"]
    assert "mean of 2 seeds" in signn(*train, "--seed", "3", "4", "--out", "runs", "--resume")[1]
    assert "runs/seed_3" in signn_error("eval", "runs")


def test_a_repeated_seed_is_rejected(train_arguments):
    assert "twice" in signn_error(*train_arguments, "--seed", "3", "3", "--out", "other")


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_training_works_where_gradients_are_disabled(model, grad_mode):
    with grad_mode():
        trained = sg.train(
            sg.read_edges(planted()[0], labels=planted()[1]), train_ratio=0.6, **QUICK
        )
        assert not torch.is_grad_enabled()
    assert_close(trained.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_float64_is_rejected(graph):
    with pytest.raises(sg.InputError, match=r"model's dtype is torch\.float64"):
        sg.create_model("signn", graph).double().predict(graph)
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(sg.InputError, match=r"default dtype is torch\.float64"):
            sg.train(graph, **QUICK)
    finally:
        torch.set_default_dtype(torch.float32)
