"""The event-driven model: what an answer may know, and the questions that users can ask."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from spikingjelly.activation_based import monitor
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.engine.query import KeyTimes
from signn_sj.features.keyed import pair_key
from signn_sj.nn import BLIFNode
from tests.helpers import clubs, odd_graphs, planted, signn, signn_error, signn_json

SMALL = {"hidden": (6, 4), "epochs": 2, "batches": 4, "progress": False}
EDGES = clubs().assign(time=lambda e: e["time"].round(1))  # Many events are simultaneous.
FEATURES = pd.DataFrame(
    {"node": np.arange(36).repeat(2), "time": [0, 10.5] * 36, "x": np.arange(72.0)}
)


def read(edges=EDGES, features=FEATURES):
    return sg.read_edges(edges, features=features, directed=True, every=1)


def changed_from(time):
    """Other targets, signs and features from a time on."""
    late = EDGES["time"] >= time
    edges = EDGES.assign(
        dst=EDGES["dst"].where(~late, (EDGES["dst"] + 7) % 36),
        edge_sign=EDGES["edge_sign"].where(~late, -EDGES["edge_sign"]),
    )
    return read(edges, FEATURES.assign(x=FEATURES["x"] + 50 * (FEATURES["time"] >= time)))


@pytest.fixture(scope="module")
def early():
    """Trained on the first eight snapshots, so that any later history fits it."""
    graph = read(EDGES[EDGES["time"] < 8], FEATURES[FEATURES["time"] < 8])
    return {task: sg.train(graph, "signn_event", task=task, **SMALL) for task in ("link", "edge")}


@pytest.mark.parametrize("time", [9.0, 10.5])
def test_no_answer_changes_with_the_events_at_or_after_its_time(early, time):
    assert (EDGES["time"] == time).any()
    pairs = pd.DataFrame([(a, b, t) for a in range(36) for b in (0, 5, 13) for t in (time, time + 0.3)], columns=["src", "dst", "time"])  # fmt: skip
    graphs = read(), changed_from(time)
    first, second = (early["link"].predict(graph, pairs=pairs)["score"] for graph in graphs)
    at = pairs["time"] == time
    assert_close(first[at].tolist(), second[at].tolist(), atol=1e-5, rtol=1e-5)
    assert not np.allclose(first[~at], second[~at])
    pd.testing.assert_frame_equal(*(early["link"].predict(graph, as_of=time) for graph in graphs))

    flipped = EDGES.assign(
        edge_sign=EDGES["edge_sign"].where(EDGES["time"] < time, -EDGES["edge_sign"])
    )
    first, second = (early["edge"].predict(read(edges)) for edges in (EDGES, flipped))
    known = first["time"] <= time
    pd.testing.assert_frame_equal(first[known], second[known])
    assert not np.allclose(first["probability"][~known], second["probability"][~known])


def test_a_snapshots_first_event_is_not_before_its_start():
    timeline = sg.read_edges(EDGES, every=0.1).timeline
    assert timeline.get_index(0.3) == 3
    assert 0.29 < timeline.get_boundary(3) < 0.3 < timeline.get_start(3)


@pytest.mark.parametrize("options", [{"task": "link"}, {"task": "edge"}, {"task": "time"}, {"task": "link", "protocol": "tgb"}], ids=str)  # fmt: skip
def test_the_order_of_the_file_and_the_test_part_change_no_weight(options):
    options = SMALL | options | ({} if "protocol" in options else {"train_ratio": 0.75})
    model = sg.train(read(), "signn_event", **options)
    shuffled = read(EDGES.sample(frac=1, random_state=0))
    assert_close(sg.train(shuffled, "signn_event", **options).state_dict(), model.state_dict())
    tables = (model.predict(graph) for graph in (read(), shuffled))
    pd.testing.assert_frame_equal(
        *(t.sort_values(list(t.columns), ignore_index=True) for t in tables)
    )
    other = sg.train(changed_from(10.4), "signn_event", **options)
    assert_close(other.state_dict(), model.state_dict())
    assert other.report[model.task.metric] != model.report[model.task.metric]


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    def interrupt(model, epoch):
        raise KeyboardInterrupt

    options = SMALL | {"task": "link", "protocol": "dyglib"}
    with pytest.raises(KeyboardInterrupt):
        sg.train(read(), out=tmp_path, callback=interrupt, **options)
    resumed = sg.train(read(), out=tmp_path, resume=True, **options)
    assert_close(resumed.state_dict(), sg.train(read(), **options).state_dict(), rtol=0, atol=0)


@given(odd_graphs())
def test_scanning_what_a_question_needs_equals_scanning_all(graph):
    if graph.num_snapshots < 2 or not ((graph.start > 0) & (graph.src != graph.dst)).any():
        return
    model = sg.create_model("signn_event", graph, hidden=(4, 3))
    features = model.features(graph)
    time = graph.time[::3] + 0.5
    asked = KeyTimes(graph.src[::3], time), KeyTimes(pair_key(graph.src, graph.dst)[::3], time)
    some, whole = (model.remember(features, whole).recall(*asked) for whole in (False, True))
    assert_close(some, whole)
    assert whole.pairs[:, -2].all()  # Each has had an event.
    assert torch.isfinite(model.loss(next(iter(model.loader(graph)))))


def test_the_model_reads_endings_types_and_the_partners_features():
    edges = EDGES.assign(end=np.nan, edge_type=np.where(EDGES["src"] % 2, "a", "b"))
    graph = read(edges[edges["time"] < 8], FEATURES[FEATURES["time"] < 8])
    model = sg.create_model("signn_event", graph, task="link", hidden=8)
    late = (edges["time"] > 9) & (edges["src"] == 0)

    def embedding(edges, features=FEATURES):
        return model.embed(read(edges, features), nodes=[0]).to_numpy()

    partner = FEATURES.assign(x=FEATURES["x"].where(FEATURES.index != 3, 500))
    for other in (
        embedding(edges.assign(end=edges["end"].where(~late, edges["time"] + 0.25))),
        embedding(edges.assign(edge_type=edges["edge_type"].where(~late, "a"))),
        embedding(edges, partner),
    ):
        assert not np.allclose(other, embedding(edges))


def test_it_goes_on_beyond_a_thousand_snapshots(early):
    later = pd.DataFrame({"src": 0, "dst": 1, "time": np.arange(12, 3000.0), "edge_sign": 1})
    graph = early["link"].read(pd.concat([EDGES, later]), features=FEATURES)
    assert len(early["link"].predict(graph, nodes=[0])) == 10
    with pytest.raises(sg.InputError, match="limit is 1,000"):
        sg.create_model("signn", graph, task="link")


def test_a_large_graph_is_ranked_among_candidates(monkeypatch):
    graph = sg.read_edges(planted(nodes=600, edges=6000)[0])
    model = sg.train(graph, "signn_event", **SMALL | {"hidden": 6})
    nodes = graph.ids[:40]
    complete = model.predict(graph, nodes, top=graph.num_nodes)
    assert complete.groupby("node")["probability"].sum().to_numpy() == pytest.approx(1, abs=1e-4)
    assert "candidate_recall" not in model.report["validation"]

    for module in ("candidates", "event_link"):
        monkeypatch.setattr(f"signn_sj.tasks.predictors.{module}.MAX_EXHAUSTIVE_TARGETS", 100)
    found = model.predict(graph, nodes).merge(complete, on=["node", "partner"])
    assert len(found) == 400
    assert (found["rank_y"] <= 10).mean() > 0.6  # A random set of its size would hold 0.3.
    assert np.median(found["probability_x"] / found["probability_y"]) == pytest.approx(1, abs=0.2)
    assert 0.1 < sg.evaluate(model, graph)["validation"]["candidate_recall"] < 0.9


def test_the_penalty_lowers_the_firing_that_monitors_and_analyses_see(tmp_path):
    graph = read()
    rates = []
    for penalty in (0, 30):
        model = sg.train(graph, "signn_event", task="link", spike_penalty=penalty, lr=0.1, **SMALL)
        table = sg.analysis.firing_rates(model, graph)
        rates.append(table["spikes"].sum() / table["neuron_steps"].sum())
    assert rates[1] < rates[0] / 2

    recorder = monitor.OutputMonitor(model, BLIFNode)
    model.predict(graph, nodes=[0])
    assert [int(spikes.sum()) for spikes in recorder.records] == table["spikes"].tolist()
    recorder.remove_hooks()
    steps = len(pd.concat([EDGES[[end, "time"]].set_axis(["n", "t"], axis=1) for end in ("src", "dst")]).drop_duplicates())  # fmt: skip
    assert table["neuron_steps"][:2].tolist() == [6 * steps, 4 * steps]
    counted = sg.analysis.operations(model, graph)
    assert counted["neuron_updates"].tolist() == table["neuron_steps"].tolist()
    pair_rows = table["neuron_steps"][3] // 4
    assert counted["dense_macs"][3] == pair_rows * (6 * 8 + 4)
    assert counted["nonzero_macs"][3] == table["spikes"][2] * 8 + pair_rows * 4


@pytest.mark.parametrize("labelled", [False, True])
def test_analyze_writes_a_page(labelled, tmp_path):
    edges, labels = planted()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    options = ["--labels", tmp_path / "labels.csv"] * labelled
    signn_json("train", tmp_path / "edges.csv", *options, "--model", "signn_event", "--epochs", 1, "--out", tmp_path / "run")  # fmt: skip
    summary = signn_json("analyze", tmp_path / "run", "--out", tmp_path / "page.html")
    assert summary["rate_existing"] == signn_json("eval", tmp_path / "run")["spike_rate"]
    assert "nodes, layer 1" in signn("eval", tmp_path / "run")[1]
    assert (tmp_path / "page.html").read_text().count("<img") == 4 + 2 * labelled
    assert "DGL" in signn_error("eval", tmp_path / "run", "--engine", "dgl")


def test_a_neuron_that_takes_no_time_is_refused():
    with pytest.raises(sg.InputError, match="LIFNode does not take the time"):
        sg.create_model("signn_event", read(), neuron="lif")
