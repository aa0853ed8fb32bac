"""Numeric labels that are skewed and never negative, and when edge labels are inputs."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.models import signn_event
from tests.helpers import clubs, make_orders, quick
from tools.synthetic import bank

BANK = bank.generate_tables(customer_count=200, month_count=9, spread=1.5)
TESTED = BANK.spending[BANK.spending["date"] >= "2024-08-01"]


def read(payments=BANK.payments, labels=BANK.spending):
    return sg.read_edges(payments, labels=labels, edge_features="amount", directed=True)


@pytest.fixture(scope="module")
def model():
    small = {"epochs": 3, "batches": 8, "hidden": 4, "progress": False}
    return sg.train(read(), horizon="1mo", test_from="2024-08-01", **small)


def test_large_customers_are_not_shrunk_and_no_amount_is_negative(model):
    table = model.predict(read(), at=TESTED)
    largest = table.nlargest(len(table) // 20, "label")
    assert largest["label"].mean() == pytest.approx(largest["spending"].mean(), rel=0.3)
    assert table["label"].max() > 20 * table["label"].median()
    assert table["label"].min() >= 0


def test_the_baseline_is_the_mean_of_each_nodes_earlier_labels(model):
    by_customer = BANK.spending.sort_values("date").groupby("customer")["spending"]
    past_mean = by_customer.transform(lambda amounts: amounts.expanding().mean().shift())
    errors = (past_mean - BANK.spending["spending"])[TESTED.index]
    (baseline,) = model.report["other_baselines"]
    assert baseline["model"] == "own_past_mean"
    assert baseline["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)


def test_no_sum_reads_a_later_amount_or_an_unknown_label(model):
    at = TESTED[TESTED["date"] == "2024-08-01"]
    payments, labels = BANK.payments.copy(), BANK.spending.copy()
    payments.loc[payments["time"] >= "2024-08-01", "amount"] *= 2
    labels.loc[TESTED.index, "spending"] *= 2
    changed = model.read(payments, labels=labels, allow_corrections=True)
    pd.testing.assert_frame_equal(model.predict(changed, at=at), model.predict(read(), at=at))


@pytest.mark.parametrize(("rescanned_rows", "tolerance"), [(1000, 0.01), (20, 0.2)])
def test_an_effect_on_an_amount_is_what_removing_the_event_does(
    model, rescanned_rows, tolerance, monkeypatch
):
    monkeypatch.setattr(signn_event, "_MAX_RESCANNED_ROWS", rescanned_rows)
    payments = BANK.payments
    customer = payments["payer"].value_counts().index[0]
    event = model.explain(read(), [customer], top=1).iloc[0]
    is_kept = (payments["time"] != event["time"]) | (payments["payer"] != event["src"])
    graph = model.read(payments[is_kept], labels=BANK.spending, allow_corrections=True)
    without = model.predict(graph, [customer])["label"][0]
    assert event["effect"] == pytest.approx(event["answer"] - without, rel=tolerance)


def test_class_balance_is_refused_for_numbers():
    with pytest.raises(sg.InputError, match="`class_balance=` has no effect"):
        sg.create_model(None, read(), class_balance=0.5)


@pytest.mark.parametrize("name", ["signn_event", "signn_plus"])
@pytest.mark.parametrize(("horizon", "delay"), [(None, None), (0, "0D"), ("10d", "10D")])
def test_an_edge_label_is_an_input_only_after_a_given_horizon(name, horizon, delay):
    orders = make_orders()
    start = orders["time"][200]
    flipped = orders.assign(returned=(orders["returned"] + (orders["time"] >= start)) % 2)
    graphs = [sg.read_edges(table, edge_label="returned") for table in (orders, flipped)]
    settings = quick(name, "edge", epochs=1) | ({} if horizon is None else {"horizon": horizon})
    model = sg.train(graphs[0], **settings)
    first, second = (model.predict(graph)["p_1"] for graph in graphs)
    changed = orders["time"][~np.isclose(first, second, atol=1e-6)]
    if horizon is None:
        assert changed.empty
    else:
        assert pd.Timedelta(0) <= changed.min() - start - pd.Timedelta(delay) < pd.Timedelta("5D")


def test_signs_are_inputs_at_once():
    assert sg.create_model(None, sg.read_edges(clubs())).task.input_horizon == "0"
