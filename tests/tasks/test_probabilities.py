"""A probability comes true as often as it says, whatever the class weights."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import signn_sj as sg
from signn_sj.data.examples import Examples
from signn_sj.evaluation.calibration import Calibration, decide_classes
from signn_sj.evaluation.objectives import Classification
from tests.helpers import quick


def test_the_fit_recovers_the_true_probabilities_and_keeps_the_class():
    true = torch.randn(20000, 3) + torch.tensor([2.0, 0, -1])
    truth = torch.multinomial(true.softmax(1), 1)[:, 0]
    weight = torch.tensor([1.0, 5, 20])
    logits = 2 * true + weight.log()
    label, probability, _ = decide_classes(logits, Calibration.fit(logits, truth, weight))
    assert (label == logits.argmax(1).numpy()).all()
    assert np.abs(probability - true.softmax(1).numpy()[range(20000), label]).mean() < 0.01


@given(st.integers(0, 2**16), st.integers(4, 60))
def test_the_threshold_is_the_best_and_the_scores_are_scikit_learns(seed, count):
    rng = np.random.default_rng(seed)
    truth = np.append([0, 1], rng.random(count) < 0.3)
    second = torch.tensor(np.append([-1, 3], rng.integers(3, size=count) + truth[2:] / 2))
    logits = torch.stack([0 * second, second], 1)
    calibration = Calibration.fit(logits, torch.from_numpy(truth), torch.ones(2), True)
    decisions = decide_classes(logits, calibration)
    training = Examples.from_nodes(np.arange(3), 0.0, np.array([0, 0, 1]))
    scores = Classification((0, 1), training, balance=0).score_decisions(decisions, truth)
    cuts = second.unique()[1:]
    best = max(metrics.f1_score(truth, (second >= cut).numpy(), average="macro") for cut in cuts)
    assert scores["macro_f1"] == pytest.approx(100 * best)
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, second))
    assert scores["pr_auc"] == pytest.approx(metrics.average_precision_score(truth, second))
    assert scores["confusion"] == metrics.confusion_matrix(truth, decisions.label).tolist()


@pytest.mark.parametrize("task", ["node", "edge"])
def test_a_rare_class_that_is_weighed_up_is_not_called_likely(task, tmp_path):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(
        rng.integers([3000, 3000, 10], size=(9000, 3)), columns=["src", "dst", "time"]
    )
    risk = rng.random(3000)
    options = {"features": pd.DataFrame({"node": range(3000), "risk": risk})}
    if task == "node":
        truth = rng.random(3000) < risk**4 / 2
        options["labels"] = dict(enumerate(np.where(truth, "rare", "common")))
    else:
        truth = rng.random(9000) < risk[edges["src"]] ** 4 / 2
        edges["edge_label"] = np.where(truth, "rare", "common")
    graph = sg.read_edges(edges, directed=True, **options)
    report = sg.train(graph, class_balance=1, out=tmp_path, **quick(task=task)).report
    assert (report["rare_class"], report["classes"]) == ("rare", ["rare", "common"])
    assert report["validation"]["roc_auc"] > 0.75
    table = sg.load_pretrained(tmp_path).predict(graph)
    called = (table["label"] == "rare").to_numpy()
    assert called.mean() > truth.mean() / 3
    assert (table["p_rare"][called] == table["probability"][called]).all()
    assert table["p_rare"].mean() == pytest.approx(truth.mean(), abs=0.03)
    assert table["probability"][called].mean() == pytest.approx(truth[called].mean(), abs=0.1)


@pytest.mark.slow
def test_the_zoos_signs_are_calibrated_where_they_were_fitted(data):
    model = sg.load_pretrained("signn_plus.bitcoin_otc")
    graph = model.read()
    table = model.predict(graph)
    called = (table["label"] == "negative") & (graph.start < model.split.snapshots("test").start)
    right = (graph.edge_rating[called] < 0).mean()
    assert table["probability"][called].mean() == pytest.approx(right, abs=0.05)
