"""Every entry point of a trained model validates the data against its schema."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import make_orders

ORDERS = make_orders()
KNOWN, NEW = ORDERS[:300], ORDERS[300:]
SIGNUPS = pd.DataFrame({"node": ORDERS["src"].unique()})
SIGNUPS["joined"] = pd.date_range("2022-01-01", periods=len(SIGNUPS), freq="9D")
SMALL = {"epochs": 1, "batches": 2, "hidden": 4, "progress": False}


def read(orders=KNOWN, features=SIGNUPS, **options):
    columns = {"edge_label": "returned", "edge_features": ["amount", "channel"], "directed": True}
    return sg.read_edges(orders, features=features, **columns | options)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    sg.train(read(), out=(directory := tmp_path_factory.mktemp("run")), **SMALL)
    return directory


@pytest.fixture(scope="module")
def model(checkpoint):
    return sg.load_pretrained(checkpoint)


def change_row(table, row, **values):
    table = table.copy()
    table.loc[row, list(values)] = list(values.values())
    return table


SERIALS = SIGNUPS.assign(joined=(SIGNUPS["joined"] - pd.Timestamp("1899-12-30")).dt.days)
CHANGED_HISTORIES = {
    "edge features \\(amount\\) differ": {"orders": KNOWN.assign(amount=100 * KNOWN["amount"])},
    "edge features \\(channel\\) differ": {"orders": change_row(KNOWN, 200, channel="fax")},
    "are swapped": {"orders": KNOWN.rename(columns={"src": "dst", "dst": "src"})},
    "the endpoints": {"orders": change_row(KNOWN, 200, dst=KNOWN["src"][200])},
    "the times": {"orders": change_row(KNOWN, 0, time=KNOWN["time"][0] + pd.Timedelta("1min"))},
    "edges in snapshot": {"orders": KNOWN.drop(index=range(100, 130))},
    "it ends at": {"orders": KNOWN[:-20]},
    "node features differ": {"features": SERIALS},
}


@pytest.mark.parametrize("entry", ["predict", "evaluate", "stream", "init", "resume"])
@pytest.mark.parametrize("difference", CHANGED_HISTORIES)
def test_a_changed_history_is_rejected_with_the_difference(model, checkpoint, entry, difference):
    graph = read(**CHANGED_HISTORIES[difference], timeline=model.schema.timeline)
    calls = {
        "predict": lambda: model.predict(graph),
        "evaluate": lambda: sg.evaluate(model, graph),
        "stream": lambda: sg.Stream(model, graph),
        "init": lambda: sg.train(graph, init=model),
        "resume": lambda: sg.train(graph, out=checkpoint, resume=True, **SMALL),
    }
    with pytest.raises(sg.InputError, match=difference):
        calls[entry]()


def test_an_interrupted_run_names_the_difference(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sg.train(read(), out=tmp_path, callback=interrupt, **SMALL)
    with pytest.raises(sg.InputError, match=r"edge features \(amount\) differ"):
        sg.train(read(change_row(KNOWN, 5, amount=1.0)), out=tmp_path, resume=True, **SMALL)


def test_another_row_order_and_float_precision_are_the_same_history(model):
    resaved = KNOWN.sample(frac=1, random_state=0).astype({"amount": np.float32})
    assert len(model.predict(read(resaved))) == len(KNOWN)


def test_allow_corrections_accepts_a_changed_row(model):
    corrected = change_row(KNOWN, 200, amount=3.0)
    assert len(model.predict(read(corrected, allow_corrections=True))) == len(KNOWN)


def test_allow_corrections_does_not_accept_another_unit(model):
    with pytest.raises(sg.InputError, match=r"'joined' .*`allow_new_scale=True`"):
        model.predict(read(features=SERIALS, allow_corrections=True))


OUTLYING_ROWS = [
    ("allow_jump", change_row(NEW, NEW.index[3], time=NEW["time"].max() + pd.Timedelta("40D"))),
    ("allow_new_scale", NEW.assign(amount=100 * NEW["amount"])),
    ("allow_new_scale", NEW.assign(amount=NEW["amount"] / 1000)),
    ("allow_new_ids", change_row(NEW, NEW.index[3], src=NEW["src"].iloc[3].upper())),
    ("allow_new_ids", NEW.assign(src="eu-" + NEW["src"])),
]


@pytest.mark.parametrize(
    ("confirmation", "rows"), OUTLYING_ROWS, ids=[name for name, _ in OUTLYING_ROWS]
)
def test_new_rows_far_from_the_known_ones_are_rejected(model, confirmation, rows):
    grown = pd.concat([KNOWN, rows])
    stream = sg.Stream(model, read())
    for call in (lambda: model.predict(read(grown)), lambda: stream.update(rows)):
        with pytest.raises(sg.InputError, match=f"`{confirmation}=True`"):
            call()
    stream.update(rows, **{confirmation: True})
    expected = model.predict(read(grown, **{confirmation: True}))
    pd.testing.assert_frame_equal(stream.predict(), expected)


@pytest.mark.parametrize(
    ("confirmation", "rows"), OUTLYING_ROWS, ids=[name for name, _ in OUTLYING_ROWS]
)
def test_a_link_stream_rejects_the_same_rows(confirmation, rows):
    graph = read(edge_label=None)
    stream = sg.Stream(sg.create_model(None, graph, hidden=4), graph)
    with pytest.raises(sg.InputError, match=f"`{confirmation}=True`"):
        stream.update(rows)
    assert stream.update(rows, **{confirmation: True})["edges"] == len(rows)


def test_one_huge_amount_and_one_new_customer_are_accepted(model):
    rows = change_row(NEW, NEW.index[0], amount=9000.0, src="newcomer")
    assert len(model.predict(read(pd.concat([KNOWN, rows])))) == len(ORDERS)


def test_a_mistyped_as_of_is_rejected(model):
    with pytest.raises(sg.InputError, match=r"`as_of=` 2204-03-01 jumps"):
        model.predict(read(), as_of="2204-03-01")


@pytest.mark.parametrize(
    "status",
    [
        KNOWN["returned"].map({0: "kept", 1: "refunded"}),
        np.where(KNOWN["returned"], "refunded", KNOWN["channel"]),
        KNOWN["amount"].where(KNOWN["returned"] == 1),
    ],
    ids=["recoded", "one of several values", "by its gaps"],
)
def test_an_edge_feature_that_copies_the_label_is_rejected(status):
    with pytest.raises(sg.InputError, match="'status' copies the label"):
        read(KNOWN.assign(status=status), edge_features="status")


def test_undated_labels_that_the_last_event_predicts_are_rejected():
    rng = np.random.default_rng(0)
    member = np.arange(600) % 60
    has_left = member < 20
    visits = pd.DataFrame(
        {"src": member, "dst": 99, "time": rng.integers(np.where(has_left, 20, 40))}
    )
    labels = pd.Series(has_left[:60])
    with pytest.raises(sg.InputError, match=r'last event alone.*`label_time="none"`'):
        sg.create_model(None, sg.read_edges(visits, labels=labels))
    for options in (
        {"labels": labels, "label_time": "none"},
        {"labels": labels.index.to_series() % 2},
    ):
        assert sg.create_model(None, sg.read_edges(visits, **options)).task.name == "node"


def test_a_horizon_far_beyond_the_data_is_rejected():
    with pytest.raises(sg.InputError, match="no label would be known"):
        sg.create_model(None, read(), horizon="500y")


def test_too_many_edge_features_are_rejected_before_the_file_is_read():
    with pytest.raises(sg.InputError, match="1,500 columns; the limit is 500"):
        sg.read_edges("absent.csv", edge_features=[f"f{index}" for index in range(1500)])
