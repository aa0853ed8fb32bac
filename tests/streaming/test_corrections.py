"""Resent and corrected rows leave a stream equal to `predict` on the corrected data."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import signn_sj as sg
from tests.helpers import make_orders, planted, signn_error, signn_json

ORDERS = make_orders(160).astype({"returned": "Int64"})
KNOWN, NEW = ORDERS[:120], ORDERS[120:]


def read(orders=KNOWN, **options):
    columns = {"edge_label": "returned", "edge_features": "amount", "directed": True}
    return sg.read_edges(orders, **columns | options)


@pytest.fixture(scope="module")
def models():
    untrained = {"hidden": 4, "horizon": "1d"}
    return {
        "edge": sg.create_model(None, read(), **untrained).eval(),
        "link": sg.create_model(None, read(edge_label=None), hidden=4).eval(),
    }


def correct_rows(rng, rows, has_key):
    """Without a key, a row's endpoints and time identify it, so only a key allows changing those."""
    rows = rows.assign(returned=rng.integers(2, size=len(rows)))
    column = rng.choice(["returned", "amount", "dst", "time"][: 4 if has_key else 2])
    changed = {
        "returned": rows["returned"],
        "amount": rows["amount"] * 1.25,
        "dst": rng.choice(["user1", "user2", "mistyped"], len(rows)),
        "time": rows["time"] + pd.Timedelta("17min"),
    }
    return rows.assign(**{column: changed[column]})


@settings(max_examples=15)
@given(seed=st.integers(0, 2**16), task=st.sampled_from(["edge", "link"]), has_key=st.booleans())
def test_random_resends_and_corrections_equal_predict(models, seed, task, has_key):
    rng, model = np.random.default_rng(seed), models[task]
    options = {"key": "order_id"} if has_key else {}
    stream = sg.Stream(model, model.read(KNOWN, **options))
    truth = KNOWN.copy()
    with tempfile.TemporaryDirectory() as directory:
        for fresh in np.array_split(NEW.index, 4):
            known = truth.sample(8, random_state=rng)
            corrected = correct_rows(rng, known[:3], has_key)
            resent = known[3:].assign(returned=known["returned"][3:].mask(rng.random(5) < 0.5))
            batch = pd.concat([NEW.loc[fresh], corrected, resent]).sample(frac=1, random_state=rng)
            for _ in range(rng.integers(1, 3)):
                overlap = {} if has_key else {"overlap": "skip", "allow_corrections": True}
                stream.update(batch, replay=True, **overlap)
            truth.loc[corrected.index] = corrected
            truth = pd.concat([truth, batch[batch.index.isin(fresh)]])
            if rng.random() < 0.3:
                stream.save(directory)
                stream = sg.Stream.load(directory, model)
    expected = model.predict(model.read(truth, allow_corrections=True))
    assert stream.graph.num_edges == len(ORDERS)
    assert_frame_equal(stream.predict(), expected, atol=1e-4)


def test_a_corrected_label_replaces_the_old_one_and_a_blank_one_does_not(models):
    stream = sg.Stream(models["edge"], read())
    for label in (None, 0, 1, None):
        stream.update(NEW[:1].assign(returned=pd.array([label], "Int64")))
    assert (stream.graph.num_edges, stream.graph.edge_label[-1]) == (len(KNOWN) + 1, 1)


def test_other_values_at_a_known_time_are_a_question_without_a_key(models):
    stream = sg.Stream(models["edge"], read())
    stream.update(NEW[:2])
    with pytest.raises(sg.InputError, match=r'`key=`.*`overlap="keep"`'):
        stream.update(NEW[:2].assign(amount=5.0))
    counts = stream.update(NEW[:2].assign(amount=5.0), key="order_id")
    assert (counts["edges"], counts["corrected_edges"]) == (0, 2)
    moved = KNOWN[-1:].assign(dst="user0", src="user0")
    with pytest.raises(sg.InputError, match="received without `key=`"):
        stream.update(moved)


def test_a_correction_can_be_undone_after_saving(models, tmp_path):
    stream = sg.Stream(models["edge"], read(key="order_id"))
    expected = stream.predict()
    stream.update(KNOWN[5:8].assign(dst="mistyped", amount=7.0))
    stream.save(tmp_path)
    stream = sg.Stream.load(tmp_path, models["edge"])
    assert not stream.predict().equals(expected)
    stream.undo()
    assert_frame_equal(stream.predict(), expected)


@pytest.mark.parametrize("dates", [None, (2, 3, 4)], ids=["fixed classes", "outcomes"])
def test_a_corrected_node_label_replaces_the_old_one(dates):
    edges, labels = planted()
    labels = (
        pd.concat([labels.assign(time=t) for t in dates], ignore_index=True) if dates else labels
    )
    graph = sg.read_edges(edges, labels=labels)
    model = sg.create_model(None, graph, **{"horizon": 1} if dates else {"hidden": (4, 4)}).eval()
    stream = sg.Stream(model, graph)
    before = stream.predict()
    corrected = labels.assign(label=labels["label"].mask(labels.index < 9, "red"))
    assert stream.update(labels=corrected[:20])["labels"] == 6
    expected = model.predict(sg.read_edges(edges, labels=corrected))
    assert_frame_equal(stream.predict(), expected, atol=1e-5)
    assert not expected.equals(before)


@pytest.fixture
def saved_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {
        "known": KNOWN,
        "first": NEW[:20],
        "second": NEW[20:],
        "all": ORDERS,
    }.items():
        rows.to_csv(f"{name}.csv", index=False)
    sg.create_model(None, read("known.csv"), hidden=4).save("run")
    signn_json("update", "run", "first.csv", "--state", "state", "--key", "order_id")


@pytest.mark.usefixtures("saved_run")
def test_as_of_and_explain_read_the_stream():
    as_of = ("--as-of", NEW["time"].iloc[30])
    signn_json("update", "run", "second.csv", "--state", "state", *as_of, "--out", "stream.csv")
    signn_json("predict", "run", "all.csv", *as_of, "--out", "batch.csv")
    assert_frame_equal(pd.read_csv("stream.csv"), pd.read_csv("batch.csv"))
    nodes = ("--nodes", NEW["src"].iloc[-1])
    expected = signn_json("explain", "run", "all.csv", *nodes)
    assert signn_json("explain", "run", "--state", "state", *nodes) == expected
    assert signn_json("explain", "run", *nodes) != expected


@pytest.mark.usefixtures("saved_run")
def test_an_update_that_is_not_saved_writes_no_output(monkeypatch):
    predict = sg.Stream.predict

    def predict_after_another_update(stream):
        other = sg.Stream.load("state", stream.model)
        other.save("state")
        return predict(stream)

    monkeypatch.setattr(sg.Stream, "predict", predict_after_another_update)
    error = signn_error("update", "run", "second.csv", "--state", "state", "--out", "answers.csv")
    assert "Nothing was saved" in error
    assert not Path("answers.csv").exists()
