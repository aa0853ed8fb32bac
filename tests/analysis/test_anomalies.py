import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import signn_sj as sg
from signn_sj import analysis
from signn_sj.tasks.inference import iter_snapshot_embeddings
from tests.helpers import QUICK, QUICK_PAIRS, clubs, quick, signn, signn_json

ANOMALOUS_NODE = 35


@pytest.fixture(scope="module")
def edges():
    """In snapshot 10, one node has edges to 12 new partners."""
    spam = pd.DataFrame({"src": ANOMALOUS_NODE, "dst": range(12), "time": 10.5})
    return pd.concat([clubs().drop(columns="edge_sign"), spam], ignore_index=True)


@pytest.fixture(scope="module")
def link_model(edges):
    return sg.train(sg.read_edges(edges[edges["time"] < 9], every=1), **QUICK_PAIRS)


@pytest.mark.parametrize(
    "recipe", [None, {"model": "jodie"}, {"task": "time", "encoder": "none"}], ids=str
)
def test_anomalous_node_is_flagged_without_reading_later_edges(recipe, edges, link_model):
    early = sg.read_edges(edges[edges["time"] < 9], every=1)
    model = sg.train(early, **quick(**{"task": "link"} | recipe)) if recipe else link_model
    snapshots, nodes = analysis.anomalies(model, sg.read_edges(edges, every=1), top=2)
    assert snapshots["score"].idxmax() == 10
    assert snapshots["unseen_pairs"][10] == 12
    (flagged,) = nodes[nodes["flagged"]].itertuples()
    assert (flagged.node, flagged.snapshot, flagged.new_partners) == (ANOMALOUS_NODE, 10, 12)
    assert flagged.score == nodes["score"].max()
    assert all(int(name) < 12 for name in flagged.with_whom.split(", "))
    before = analysis.anomalies(model, early, top=2)
    pd.testing.assert_frame_equal(before.snapshots, snapshots[:9], atol=1e-3)
    assert before.nodes["score"].tolist() == pytest.approx(nodes.query("snapshot < 9")["score"].tolist(), abs=1e-3, nan_ok=True)  # fmt: skip


def make_stationary_graph(seed, noise_share):
    """200 nodes in groups of five, over 30 snapshots. `noise_share` of the targets are uniform."""
    rng = np.random.default_rng(seed)
    src = rng.choice(200, 9000, p=(weight := 1 / np.arange(5, 205)) / weight.sum())
    dst = src // 5 * 5 + (src + rng.integers(1, 5, len(src))) % 5
    dst = np.where(rng.random(len(src)) < noise_share, rng.integers(200, size=len(src)), dst)
    return sg.read_edges(
        pd.DataFrame({"src": src, "dst": dst, "time": 30 * rng.random(len(src))}), every=1
    )


@pytest.mark.parametrize("noise_share", [0, 0.02, 1])
def test_stationary_graph_has_no_flags(noise_share):
    graph = make_stationary_graph(0, noise_share)
    snapshots, nodes = analysis.anomalies(sg.train(graph, **QUICK_PAIRS | {"epochs": 1}), graph)
    assert (
        snapshots["score"].notna().sum() == nodes.dropna(subset="score")["snapshot"].nunique() == 24
    )
    assert not snapshots["flagged"].any()
    assert not nodes["flagged"].any()


def test_surprise_is_close_to_that_of_the_full_softmax(edges, link_model):
    graph = sg.read_edges(edges, every=1)
    features = link_model.features(graph)
    order = graph.time.argsort()[-150:]
    all_nodes = np.arange(graph.num_nodes)

    def compute_exact_surprise(src, dst):
        with link_model.inferring():
            scorer = link_model.task.predictor.scan_events(link_model, features)()
            logits = scorer(src, np.floor(graph.time[order]), np.where(all_nodes == src[:, None], -1, all_nodes), logits=True)  # fmt: skip
        return -log_softmax(logits, 1)[np.arange(len(dst)), dst] / np.log(2)

    expected = (
        compute_exact_surprise(graph.src[order], graph.dst[order])
        + compute_exact_surprise(graph.dst[order], graph.src[order])
    ) / 2
    actual = analysis.surprise(link_model, graph)["surprise"].to_numpy()[order]
    assert expected.std() > 0.5
    np.testing.assert_allclose(actual, expected, atol=0.25)


def test_count_based_surprise_equals_a_manual_computation():
    edges = pd.DataFrame([(0, 1, 0), (0, 1, 1), (0, 2, 2), (0, 1, 2.5), (0, 1, 3), (0, 1, 4)])
    graph = sg.read_edges(edges, src_type="user", dst_type="item", directed=True, every=1)
    model = sg.create_model("signn_plus", graph, task="link", encoder="none")
    probabilities = 2 ** -analysis.surprise(model, graph)["surprise"]
    expected = [1, (1 + 1 / 3) / 2, (1 / 3) / 3, (2 + 1 / 3) / 3, (3 + 1 / 4) / 5]
    assert probabilities[:5].tolist() == pytest.approx(expected)


def test_scores_are_invariant_to_row_and_endpoint_order(edges, link_model):
    shuffled = edges.sample(frac=1, random_state=0).rename(columns={"src": "dst", "dst": "src"})
    original, permuted = (
        analysis.anomalies(link_model, sg.read_edges(e, every=1), [ANOMALOUS_NODE, 3])
        for e in (edges, shuffled)
    )
    pd.testing.assert_frame_equal(original.snapshots, permuted.snapshots, atol=1e-3)
    pd.testing.assert_frame_equal(original.nodes, permuted.nodes, atol=1e-3)


def test_an_undirected_edge_listed_both_ways_is_still_stray(edges, link_model):
    late = edges[edges["time"] >= 9]
    bidirectional = pd.concat([edges, late.rename(columns={"src": "dst", "dst": "src"})])
    assert (
        analysis.anomalies(link_model, sg.read_edges(bidirectional, every=1))
        .snapshots["score"]
        .idxmax()
        == 10
    )


def test_embedding_change_of_a_constant_graph_is_not_periodic():
    edges = pd.concat(clubs().drop_duplicates(["src", "dst"]).assign(time=t) for t in range(40))
    graph = sg.read_edges(edges.drop(columns="edge_sign"))
    model = sg.train(graph, "signn_plus", **QUICK | {"epochs": 1, "activation": "none"})
    change = analysis.anomalies(model, graph).snapshots["embedding_change"][-12:]
    assert change.max() < 1.6 * change.min()
    assert change.is_monotonic_decreasing


def test_changes_equal_those_of_the_embeddings_and_the_traces(graph):
    model = sg.train(graph, **QUICK | {"granularities": 1})
    actual = analysis.anomalies(model, graph, [4]).nodes
    trace = analysis.traces(model, graph, [4]).query("granularity == 1")
    spikes = trace.pivot_table(index="snapshot", columns=["layer", "channel"], values="spike").abs()
    assert actual["firing_change"][1:].tolist() == pytest.approx(
        spikes.diff().abs().mean(axis=1)[1:].tolist()
    )
    with model.using("dgl"):
        z = [
            z[4].numpy()
            for _, z in iter_snapshot_embeddings(model, model.features(graph), range(6))
        ]
    np.testing.assert_allclose(z[-1], model.embed(graph, [4]).iloc[0, 1:].astype(float), atol=1e-5)
    np.testing.assert_allclose(
        actual["embedding_change"][1:], np.linalg.norm(np.diff(z, axis=0), axis=1), atol=1e-4
    )


def test_command_writes_an_escaped_page_that_starts_with_the_findings(edges, tmp_path):
    edges.assign(src=edges["src"].replace(ANOMALOUS_NODE, "<b>")).to_csv(
        tmp_path / "edges.csv", index=False
    )
    sg.train(sg.read_edges(tmp_path / "edges.csv", every=1), out=tmp_path / "run", **QUICK_PAIRS)
    summary = signn_json("anomalies", tmp_path / "run", "--out", tmp_path / "odd.html")
    page = (tmp_path / "odd.html").read_text()
    assert summary["snapshots"][0]["snapshot"] == 10
    assert ("&lt;b&gt;" in page, "<b>" in page, "data:image/png" in page) == (True, False, True)
    assert len(pd.read_csv(tmp_path / "odd_files" / "snapshots.csv")) == 12
    (flagged,) = (row for row in summary["flagged"] if row["who"].startswith("node"))
    assert (flagged["who"], flagged["when"]) == ("node <b>", "10 to 11")
    assert page.index("12 of them are new to it") < page.index("<nav>")


@pytest.mark.parametrize(("snapshots", "verdict"), [(12, "Nothing is unusual"), (5, "too short")])
def test_command_reports_an_empty_result(snapshots, verdict, tmp_path):
    clubs(snapshots).drop(columns="edge_sign").to_csv(tmp_path / "edges.csv", index=False)
    sg.train(sg.read_edges(tmp_path / "edges.csv", every=1), out=tmp_path / "run", **QUICK_PAIRS)
    assert verdict in signn("anomalies", tmp_path / "run", "--out", tmp_path / "odd.html")[1]
    page = (tmp_path / "odd.html").read_text()
    assert (verdict in page, "<dl>" in page) == (True, False)
