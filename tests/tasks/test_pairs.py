import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.data.split import SnapshotSplit
from signn_sj.evaluation.metrics import compute_average_precision
from signn_sj.evaluation.ranking import get_links, rank_links
from signn_sj.models.heads.hazard import Hazard
from signn_sj.tasks.time import MEDIAN_INTERVAL, TimeTask
from signn_sj.training.loop import Trainer
from tests.helpers import (
    QUICK_PAIR_FLAGS,
    QUICK_PAIRS,
    clubs,
    planted,
    quick,
    signn_error,
    signn_json,
)


def score_baselines(name, task, ratio, model=None):
    graph = sg.load_dataset(name)
    model = sg.create_model(model, graph, task=task, encoder="none", train_ratio=ratio)
    report = sg.evaluate(model, graph)
    return {scores["model"]: scores for scores in (report["baseline"], *report["other_baselines"])}


def test_the_baselines_on_uci_are_those_of_its_protocol():
    found = score_baselines("uci", "link", 0.81, "signn_plus")
    assert found["decayed_counts"]["mrr"] == pytest.approx(0.388, abs=5e-4)
    assert found["seen_before"]["mrr"] == pytest.approx(0.056, abs=5e-4)


def test_ranks_leave_out_other_true_targets_and_share_ties():
    edges = pd.DataFrame([(3, 4, 0), (1, 2, 0), (0, 5, 1), (0, 1, 2), (0, 2, 2), (0, 2, 2)])
    graph, row = sg.read_edges(edges, directed=True), torch.tensor([-torch.inf, 5, 2, 2, 3, 0])
    scorers = [(1, lambda sources: row.repeat(len(sources), 1), None)]
    scores = rank_links(graph, get_links(graph).select_snapshots(range(1, 3)), scorers)
    assert scores["mrr"] == pytest.approx((1 + 1 / 2.5) / 2)
    assert scores["hits_at_10"] == scores["ap_historical"] == 1


@given(*[st.lists(st.integers(0, 5), min_size=1)] * 2)
def test_average_precision_equals_scikit_learns(positive, negative):
    truth = [1] * len(positive) + [0] * len(negative)
    weight = 1 + np.arange(len(truth)) % 3
    expected = average_precision_score(truth, positive + negative, sample_weight=weight)
    weights = np.split(weight, [len(positive)])
    found = compute_average_precision(np.array(positive), np.array(negative), *weights)
    assert found == pytest.approx(expected)


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=30).filter(lambda c: c[0]),
    st.floats(0.1, 1) | st.none(),
)
def test_a_split_by_time_is_in_order_and_no_part_to_fit_on_is_empty(counts, ratio):
    split = SnapshotSplit.from_counts(np.array(counts), ratio)
    train, validation, test = (split.snapshots(part) for part in ("train", "validation", "test"))
    assert sum(counts[t] for t in train)
    assert sum(counts[t] for t in validation)
    assert train.stop == validation.start or np.count_nonzero(counts[: validation.stop]) == 1
    assert [*range(validation.stop), *test] == list(range(len(counts)))


def test_an_event_knows_its_pairs_earlier_gaps_and_nothing_later():
    edges = pd.DataFrame([(1, 2, t) for t in (0, 1, 1, 4, 9, 20)] + [(2, 1, 3), (2, 1, 30)])
    events = TimeTask.get_examples(sg.read_edges(edges, directed=True), settings=None)
    assert events.target.tolist() == [1, 3, 5, 11, 27]
    np.testing.assert_array_equal(events.attributes[:, MEDIAN_INTERVAL], [np.nan, 1, 2, 3, np.nan])
    early = TimeTask.get_examples(sg.read_edges(edges[edges[2] < 10], directed=True), settings=None)
    np.testing.assert_array_equal(early.attributes, events.attributes[:3])


def test_a_constant_intensity_has_the_median_of_an_exponential():
    hazard, elapsed = Hazard(0), torch.tensor([0.0, 2.5, 400])
    hazard.fit_bins(np.array([0.1, 50]))
    intensities = (0.2 * hazard.edges.diff()).expand(3, -1)
    assert_close(hazard.integrate(intensities, elapsed)[0], 0.2 * elapsed)
    assert_close(hazard.compute_median(intensities, elapsed), elapsed + np.log(2) / 0.2)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges = clubs().rename(columns={"edge_sign": "stars"})
    edges["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(
        (edges["time"] * 86400).round(), unit="s"
    )
    edges["kind"] = np.where(edges["stars"] < 0, "=spam", "chat")
    late = edges["time"] >= "2024-03-11"
    edges.loc[edges.index[late][:5], ["kind", "stars"]] = None
    for name, table in (("early", edges[~late]), ("late", edges[late]), ("all", edges)):
        table.to_csv(f"{name}.csv", index=False)
    return edges


def test_an_edge_list_without_labels_trains_embeds_and_gives_partners(files):
    report = signn_json("train", "early.csv", "--out", "run", *QUICK_PAIR_FLAGS)
    assert (report["task"], report["mrr"], report["baseline"]["mrr"]) == ("link", None, None)
    assert signn_json("eval", "run", "all.csv")["mrr"] > 0.5
    assert signn_json("embed", "run", "--out", "z.csv")["rows"] == 36
    signn_json("predict", "run", "--top", "3", "--nodes", "5", "30", "--out", "top.csv")
    table = pd.read_csv("top.csv")
    assert list(table) == ["node", "partner", "rank", "probability"]
    assert table.groupby("node")["partner"].agg(set).to_dict() == {5: {4, 6, 7}, 30: {28, 29, 31}}
    assert signn_json("analyze", "run", "--out", "report.html")["rate_existing"] > 0


@pytest.mark.parametrize("option", [("--edge-label", "kind"), ("--edge-sign", "stars")])
def test_edges_are_classified_also_without_a_label_and_in_a_stream(files, option):
    signn_json("train", "early.csv", *option, "--out", "run", *QUICK_PAIR_FLAGS)
    signn_json("predict", "run", "all.csv", "--out", "all.parquet")
    signn_json("update", "run", "late.csv", "--state", "state")
    signn_json("update", "run", "late.csv", "--state", "state", "--out", "streamed.parquet")
    table, streamed = (pd.read_parquet(f"{name}.parquet") for name in ("all", "streamed"))
    assert (table["time"] == files["time"]).all()
    assert (table["label"].isin(["=spam", "negative"]) == (files["src"] < 12)).mean() > 0.9
    assert sorted(streamed["probability"]) == pytest.approx(sorted(table["probability"]), abs=1e-4)
    assert "takes no --top" in signn_error("predict", "run", "--top", "2", "--out", "x.csv")
    assert option[0] in signn_error("predict", "run", option[0], "none", "--out", "x.csv")


def test_next_times_are_dates_after_the_data(files):
    signn_json(
        "train", "all.csv", "--task", "time", "--directed", "--out", "run", *QUICK_PAIR_FLAGS
    )
    signn_json("predict", "run", "--out", "next.csv")
    table = pd.read_csv("next.csv", parse_dates=["last_time", "next_time"])
    assert len(table) == 72
    assert (table["next_time"] > files["time"].max()).all()
    assert table["last_time"].tolist() == files.groupby(["src", "dst"])["time"].max().tolist()


def test_partners_have_a_type_that_the_node_links_to():
    graph = sg.read_edges(planted()[0], src_type="user", dst_type="item", directed=True)
    table = sg.train(graph, **QUICK_PAIRS | {"epochs": 1}).predict(graph)
    assert set(zip(table["node_type"], table["partner_type"], strict=True)) == {("user", "item")}


@pytest.mark.parametrize(
    ("rows", "task", "cause"),
    [
        ([(1, 2, 0), (2, 3, 0)], "link", "two or more"),
        ([(1, 2, 0), (2, 3, 1)], "time", "No pair meets at two different times"),
        ([(1, 2, 0), (2, 3, 1)], "edge", "`edge_label=`"),
        ([(1, 2, 0), (2, 3, 1)], "node", "`labels=`"),
        ([(1, 2, 0), (2, 3, 1)], "forecast", "`signals=`"),
    ],
)
def test_data_that_a_task_cannot_learn_from_is_named(rows, task, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.train(sg.read_edges(pd.DataFrame(rows)), task=task)


def test_two_snapshots_of_one_edge_are_enough_for_links():
    graph = sg.read_edges(pd.DataFrame([(1, 2, 0), (2, 3, 1)]))
    assert sg.train(graph, **QUICK_PAIRS).predict(graph)["probability"].between(0, 1).all()


@pytest.mark.parametrize("task", ["link", "edge", "time"])
def test_weights_that_are_no_numbers_end_the_training(task, monkeypatch):
    def ruin(self, epoch):
        next(iter(self.average.values())).fill_(torch.nan)
        return 0.0

    monkeypatch.setattr(Trainer, "run_epoch", ruin)
    with pytest.raises(sg.InputError, match="diverged"):
        sg.train(sg.read_edges(clubs(), every=1), **quick(task=task, encoder="none"))
