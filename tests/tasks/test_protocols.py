import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.evaluation.baselines.link_rules import Recency
from signn_sj.evaluation.metrics import compute_roc_auc
from signn_sj.evaluation.protocols import TGB, DyGLib
from signn_sj.features.event_table import EventTable
from tests.helpers import clubs, quick

EDGES = clubs().drop(columns="edge_sign").assign(time=lambda e: e["time"].round(1))


def under(protocol, graph):
    return protocol(graph, protocol.draw_split(graph), np.inf)


def train(edges=EDGES, **options):
    graph = sg.read_edges(edges, directed=True)
    return sg.train(graph, **quick("signn_event", "link", **options)), graph


@pytest.mark.parametrize(
    ("name", "random", "historical"),
    [
        ("wikipedia", ("edgebank", 90.37), ("edgebank_repeats", 73.35)),
        ("uci", ("edgebank", 76.20), ("edgebank_window", 65.50)),
        (
            "enron",
            ("edgebank_window", 83.53),
            ("edgebank_interval", 76.90),
        ),  # As DyGLib's code gives here; 76.53 is published.
    ],
)
def test_edgebank_scores_as_published_under_dyglib(name, random, historical, data):
    banks = under(DyGLib, sg.load_dataset(name)).create_edge_banks()
    for key, (variant, published) in (("ap_random", random), ("ap_historical", historical)):
        assert 100 * banks[variant]("test")[key] == pytest.approx(published, abs=0.3)


def test_the_rules_score_as_published_under_tgb(data):
    protocol = under(TGB, sg.load_dataset("wikipedia"))
    recency = Recency(EventTable.from_graph(protocol.graph))
    assert len(protocol.parts["test"]) == 23621
    assert protocol.measure(lambda: recency, "test")["mrr"] == pytest.approx(0.821, abs=0.001)
    assert protocol.create_edge_banks()["edgebank"]("test")["mrr"] == pytest.approx(
        0.495, abs=0.003
    )


def test_tgb_leaves_out_the_sources_other_targets_and_shares_ties():
    protocol = under(TGB, sg.read_edges(EDGES, directed=True))
    found = protocol.measure(lambda: lambda src, time, targets: targets // 2 * 1.0, "test")
    ranks = []
    for src, dst, time in EDGES[EDGES["time"] > protocol.split.cuts[1]].itertuples(index=False):
        true = EDGES["dst"][(EDGES["src"] == src) & (EDGES["time"] == time)]
        others = np.setdiff1d(EDGES["dst"], true) // 2
        ranks.append(1 + (others > dst // 2).sum() + (others == dst // 2).sum() / 2)
    assert found["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))


def test_tgb_refuses_a_graph_that_would_take_hours():
    nodes = np.arange(200_000)
    graph = sg.read_edges(pd.DataFrame({"src": 0, "dst": nodes, "time": nodes}))
    with pytest.raises(sg.InputError, match="the limit is 10,000,000,000"):
        sg.train(graph, protocol="tgb")


def test_auc_counts_ties_half():
    scores = np.random.default_rng(0).integers(5, size=60)
    assert compute_roc_auc(scores[:20], scores[20:]) == pytest.approx(
        roc_auc_score(np.arange(60) < 20, scores)
    )


def test_dyglib_keeps_its_nodes_out_of_training_and_the_split_is_stored(tmp_path):
    model, graph = train(protocol="dyglib", epochs=1)
    held_out = graph.ids[model.split.contains(graph, "held_out")]
    assert len(held_out) == 3
    theirs = EDGES["src"].isin(held_out) & (EDGES["time"] < 7)
    other, _ = train(EDGES.assign(dst=EDGES["dst"].where(~theirs, 9)), protocol="dyglib", epochs=1)
    assert_close(other.state_dict(), model.state_dict())

    model.save(tmp_path)
    grown = pd.concat([EDGES, EDGES.assign(time=EDGES["time"] + 13)])
    loaded = sg.load_pretrained(tmp_path)
    report = sg.evaluate(loaded, loaded.read(grown, allow_jump=True))
    for key in (
        "ap_random",
        "ap_historical",
        "ap_inductive",
        "ap_new_nodes",
        "auc_random",
        "examples",
    ):
        assert report[key] == pytest.approx(model.report[key])
    assert {"recency", "edgebank"} <= {
        b["model"] for b in (report["baseline"], *report["other_baselines"])
    }
    assert sg.evaluate(loaded, graph, protocol="tgb")["mrr"] > 0


def test_a_protocol_never_tests_on_what_was_trained_on():
    model, graph = train(protocol="tgb", epochs=1)
    with pytest.raises(sg.InputError, match="may have seen what dyglib tests on"):
        sg.evaluate(model, graph, protocol="dyglib")
    for protocol in ("dyglib", "snapshots"):
        with pytest.raises(sg.InputError, match="that the checkpoint has seen"):
            sg.train(graph, init=model, protocol=protocol)
    with pytest.raises(sg.InputError, match="its own split"):
        sg.train(graph, "signn_event", protocol="tgb", train_ratio=0.5)
    with pytest.raises(sg.InputError, match="too many events have the same time"):
        train(EDGES.assign(time=EDGES["time"] // 6), protocol="tgb")
