"""Results have the dtypes of the user's ids, labels and times."""

import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import make_orders, signn_json

ORDERS = make_orders(120)
NANOSECONDS = ORDERS["time"].dt.as_unit("ns") + pd.to_timedelta(ORDERS.index * 7)
TIMES = {
    "seconds": ORDERS["time"].dt.as_unit("s"),
    "zoned": ORDERS["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "nanoseconds": NANOSECONDS,
    "integer nanoseconds": NANOSECONDS.astype("int64"),
    "steps": pd.Series(ORDERS.index // 4, dtype="int32"),
}


def create_model(graph):
    return sg.create_model(None, graph, hidden=4)


@pytest.mark.parametrize("kind", TIMES)
def test_edge_results_keep_the_input_dtypes(kind):
    ids = {end: ORDERS[end].str[4:].astype("int32") for end in ("src", "dst")}
    orders = ORDERS.assign(**ids, time=TIMES[kind], returned=ORDERS["returned"].astype(bool))
    graph = sg.read_edges(orders, edge_label="returned")
    table = create_model(graph).predict(graph)
    columns = ["src", "dst", "time"]
    pd.testing.assert_frame_equal(table[columns], orders[columns])
    assert table["label"].dtype == bool


def test_integer_ids_stay_integers_beside_text_ids(tmp_path):
    orders = ORDERS.assign(src=ORDERS["src"].str[4:].astype(int))
    orders = orders.rename(columns={"src": "customer", "dst": "product"})
    index = [orders["customer"].unique(), pd.to_datetime(["2024-01-15", "2024-01-22"])]
    labels = pd.Series(False, pd.MultiIndex.from_product(index, names=["customer", "date"]))
    labels[::3] = True
    graph = sg.read_edges(orders, labels=labels)
    model = create_model(graph)
    table = model.predict(graph)
    assert orders["customer"].map(table.set_index("node")["p_true"]).notna().all()
    assert set(model.explain(graph, table["node"][:1])["node"]) == {table["node"][0]}


def test_nanoseconds_survive_files_and_a_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders = ORDERS.assign(time=NANOSECONDS)
    orders.to_csv("history.csv", index=False)
    create_model(sg.read_edges("history.csv", edge_label="returned")).save("run")
    expected = NANOSECONDS.tolist()
    for offset in (1001, 1051):
        expected.append(NANOSECONDS.iloc[-1] + pd.Timedelta(offset))
        orders[-1:].assign(time=expected[-1]).to_csv("new.csv", index=False)
        signn_json("update", "run", "new.csv", "--state", "state", "--out", "answers.csv")
    assert pd.to_datetime(pd.read_csv("answers.csv")["time"]).tolist() == expected
