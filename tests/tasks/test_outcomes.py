"""Labels that change: the split by time, no later information, and what users ask of such a model."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import signn_sj as sg
from tests.helpers import (
    clubs,
    confirm,
    followers,
    planted,
    quick,
    signn_error,
    signn_json,
    small_bank,
)
from tools.synthetic import bank

BANK = small_bank()
PAID = BANK.payments
JULY = pd.Timestamp("2024-07-01")
COLUMNS = {"edge_features": ["amount", "channel", "status", "payment_id"], "directed": True}
SMALL = {"epochs": 2, "batches": 8, "hidden": 6, "progress": False}
BACK_TEST = SMALL | {"test_from": JULY, "horizon": "1mo"}


def read(payments=PAID, labels=BANK.contagion, features=BANK.customers, **options):
    return sg.read_edges(payments, labels=labels, features=features, **COLUMNS | options)


def read_frauds(payments=PAID):
    return read(payments, labels=None, edge_label="fraud")


@pytest.fixture(scope="module")
def model():
    return sg.train(read(), **BACK_TEST)


@pytest.fixture(scope="module")
def frauds():
    return sg.train(read_frauds(), **BACK_TEST | {"horizon": "10d", "epochs": 4})


def scrambled(table, is_late, *columns):
    table = table.copy()
    for column in columns:
        table.loc[is_late, column] = np.random.default_rng(0).permutation(
            table.loc[is_late, column]
        )
    return table


def later_payments(time):
    return scrambled(PAID, PAID["time"] >= time, "payee", "amount", "status", "fraud")


def flipped(is_chosen):
    return BANK.contagion.assign(defaults=(BANK.contagion["defaults"] + is_chosen) % 2)


def test_it_learns_what_partners_did_and_the_trees_cannot():
    tables = bank.generate_tables(customer_count=700, month_count=12)
    graph = read(tables.payments, tables.contagion, tables.customers)
    report = sg.train(graph, **SMALL | {"epochs": 8, "test_from": "2024-10-01"}).report
    assert (report["task"], report["baseline"]["model"]) == ("outcome", "boosted_trees")
    assert report["pr_auc"] > report["baseline"]["pr_auc"] + 0.1
    assert report["calibration_error"] < 0.04


def test_noise_that_silence_follows_is_not_foreseen():
    nodes = np.arange(1000)
    stops = np.random.default_rng(0).geometric(0.2, len(nodes))
    node, step = (np.arange(12) < stops[:, None]).nonzero()
    edges = pd.DataFrame({"src": node, "dst": 1000 + node % 7, "time": step})
    labels = pd.DataFrame({"node": node, "time": step + 1, "label": stops[node] == step + 1})
    graph = sg.read_edges(edges, labels=labels, directed=True)
    report = sg.train(graph, task="node", train_ratio=0.6, horizon=1, **SMALL).report
    for scores in (report, report["baseline"]):
        assert scores["roc_auc"] == pytest.approx(0.5, abs=0.05)


def test_both_learn_fraud_from_the_payment_itself(frauds):
    for scores in (frauds.report, frauds.report["baseline"]):
        assert scores["roc_auc"] > 0.85
    assert np.sum(frauds.report["confusion"]) == (PAID["time"] >= JULY).sum()


def test_nothing_at_or_after_a_question_changes_its_answer(model):
    at = BANK.customers[["customer"]].assign(date=JULY)
    at_once = PAID[:50].assign(time=JULY)
    upgraded = BANK.customers.assign(plan="premium", date=JULY)
    features = pd.concat([BANK.customers.assign(date=pd.Timestamp(0)), upgraded])
    is_unknown = BANK.contagion["date"] >= JULY
    other = confirm(read(pd.concat([later_payments(JULY), at_once]), flipped(is_unknown), features))
    expected = model.predict(read(), at=at)
    assert_frame_equal(model.predict(other, at=at), expected, atol=1e-6)
    cut = model.predict(read(), at["customer"], as_of=JULY)
    assert np.allclose(cut["p_1"], expected["p_1"], atol=1e-6)
    for earlier in (confirm(read(later_payments("2024-06-25"))), read(labels=flipped(~is_unknown))):
        assert not np.allclose(model.predict(earlier, at=at)["p_1"], expected["p_1"], atol=1e-4)


def test_a_label_is_an_input_only_after_its_horizon(model, frauds):
    at = BANK.customers[["customer"]].assign(date=JULY - pd.Timedelta("1s"))
    junes = read(labels=flipped(BANK.contagion["date"] >= "2024-06-01"))
    assert_frame_equal(model.predict(junes, at=at), model.predict(read(), at=at))
    blind = sg.train(read(), test_from=JULY, **SMALL)
    assert_frame_equal(blind.predict(read(labels=flipped(True))), blind.predict(read()))

    other = PAID.assign(fraud=(PAID["fraud"] + (PAID["time"] >= JULY)) % 2)
    first, second = (frauds.predict(read_frauds(paid))["p_1"] for paid in (PAID, other))
    is_early = PAID["time"] < JULY + pd.Timedelta("10D")
    assert np.allclose(first[is_early], second[is_early], atol=1e-6)
    assert not np.allclose(first[~is_early], second[~is_early], atol=1e-3)


def test_what_is_unknown_when_the_test_starts_changes_no_weight():
    options = BACK_TEST | {"horizon": "2mo"}
    paid = later_payments("2024-05-01").sample(frac=1, random_state=0)
    paid.loc[paid["time"] >= "2024-05-01", ["amount", "channel"]] = 1e6, "phone"
    labels = flipped(BANK.contagion["date"] >= "2024-06-01").sample(frac=1, random_state=0)
    first, second = (sg.train(graph, **options) for graph in (read(), read(paid, labels)))
    sizes = BANK.contagion.groupby("date").size().tolist()  # From April.
    assert list(first.report["examples"].values()) == [sizes[0], sizes[1], sum(sizes[3:])]
    assert_close(second.state_dict(), first.state_dict())
    assert second.calibration == first.calibration


def test_the_commands(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers = BANK.customers["customer"]
    PAID[PAID["payee"].str[0] == "s"].rename(columns={"payer": "customer", "payee": "shop"}).to_csv("paid.csv", index=False)  # fmt: skip
    BANK.spending.to_csv("spending.csv", index=False)
    parts = pd.DataFrame(
        {"node": customers, "part": np.where(customers.index % 4, "Train", "test")}
    )
    parts.to_csv("parts.csv", index=False)
    train = ("train", "paid.csv", "--labels", "spending.csv", "--edge-features", "amount", "--out")
    report = signn_json(*train, "run", "--split", "parts.csv", "--epochs", 2)
    tested = BANK.spending[BANK.spending["customer"].isin(customers[::4])]
    assert report["examples"]["test"] == len(tested)
    assert max(report["rmse"], report["baseline"]["rmse"]) < 0.9 * tested["spending"].std()
    assert signn_json("eval", "run")["mae"] == pytest.approx(report["mae"])

    signn_json("predict", "run", "--out", "now.csv")
    assert sorted(pd.read_csv("now.csv")["node"]) == sorted(customers)
    tested[::-1].to_csv("asked.csv", index=False, sep=";")
    signn_json("predict", "run", "--at", "asked.csv", "--out", "answers.csv")
    answers = pd.read_csv("answers.csv")
    assert answers["customer"].tolist() == tested["customer"][::-1].tolist()
    assert (answers["label"] - answers["spending"]).abs().mean() == pytest.approx(report["mae"])
    events = signn_json("explain", "run", "--nodes", "customer:c3", "--top", 2)["events"]
    assert [event["node"] for event in events] == ["c3", "c3"]
    assert "input" in signn_error("predict", "run", "--at", "asked.csv", "--out", "asked.csv")  # fmt: skip


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "signn_plus"}, 'signn_event.*`label_time="none"`'),
        ({"test_from": "2025-01-01"}, "nothing would be tested"),
        ({"test_from": "2024-04-15", "horizon": "30d"}, "No labels are known by 2024-04-15"),
        ({"horizon": "soon"}, "`horizon='soon'` is not a period"),
        ({"test_from": JULY, "train_ratio": 0.5}, "only one of"),
        ({"split": pd.DataFrame({"node": ["c1"], "part": ["holdout"]})}, "is not train, validation"),
        ({"task": "link", "model": "signn_plus"}, "reads no edge features"),
    ],
)  # fmt: skip
def test_a_bad_request_names_its_cause(options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.train(read(), **options)


def test_a_graph_needs_the_inputs_of_the_training(model):
    with pytest.raises(sg.InputError, match="reads earlier labels"):
        model.predict(read(labels=None))
    with pytest.raises(sg.InputError, match="edge features amount"):
        model.predict(read(edge_features=None))
    with pytest.raises(sg.InputError, match=r"dated 1970-01-01 00:00:09, far from the edges"):
        model.predict(read(), at=pd.DataFrame({"customer": ["c1"], "month": [9]}))


@pytest.mark.parametrize(("about", "hidden"), [("outcome", 4), ("outcome", (4, 4)), ("edge", 4)])
def test_an_effect_is_what_removing_the_event_does(about, hidden):
    paid = PAID[::12]
    reader = read_frauds if about == "edge" else read
    trained = sg.train(reader(paid), **SMALL | {"hidden": hidden, "horizon": 0})

    def answer(payments):
        table = trained.predict(confirm(reader(payments)), ["c5"])
        return table.sort_values("time")["p_1"].iloc[-1]

    events = trained.explain(reader(paid), ["c5"], top=3)
    assert len(events) == 3
    assert (events["effect"].abs().diff()[1:] <= 0).all()
    assert events["answer"][0] == pytest.approx(answer(paid), rel=1e-4)
    for event in events.itertuples():
        without = answer(paid[paid["payment_id"] != event.paymentid])
        assert event.effect == pytest.approx(event.answer - without, rel=0.01, abs=1e-7)


def test_a_stream_takes_labels_that_change_and_come_late(model, tmp_path):
    is_known = BANK.contagion["date"] < JULY
    stream = sg.Stream(model, read(PAID[PAID["time"] < JULY], BANK.contagion[is_known]))
    stream.update(PAID[PAID["time"] >= JULY])
    before = stream.predict()
    assert stream.update(labels=BANK.contagion)["labels"] == (~is_known).sum()
    stream.save(tmp_path)
    stream = sg.Stream.load(tmp_path, model)
    assert_frame_equal(stream.predict(), model.predict(read()))
    assert stream.update(labels=BANK.contagion)["labels"] == 0
    for labels, message in (
        (pd.concat([flipped(True), flipped(False)]), "two labels at one time"),
        (BANK.contagion[:1].drop(columns="date"), "have a date each"),
    ):
        with pytest.raises(sg.InputError, match=message):
            stream.update(labels=labels)
    stream.undo()
    assert_frame_equal(stream.predict(), before)


def test_an_edge_that_comes_again_with_its_label_is_no_new_edge(frauds, tmp_path):
    is_late = PAID["time"] >= JULY
    stream = sg.Stream(frauds, read_frauds(PAID.assign(fraud=PAID["fraud"].mask(is_late))))
    before = stream.predict()
    counts = stream.update(PAID[is_late])
    assert (counts["edges"], counts["labels"]) == (0, is_late.sum())
    stream.save(tmp_path)
    stream = sg.Stream.load(tmp_path, frauds)
    assert_frame_equal(stream.predict(), frauds.predict(read_frauds()), check_dtype=False)
    stream.undo()
    assert_frame_equal(stream.predict(), before)


def test_a_link_stream_reads_edge_features():
    early = read(PAID[PAID["time"] < JULY], labels=None)
    links = sg.train(early, epochs=1, batches=2, hidden=4, progress=False)
    stream = sg.Stream(links, early)
    stream.update(PAID[PAID["time"] >= JULY])
    expected = links.predict(read(labels=None), ["c1"], top=3)
    assert_frame_equal(stream.predict(["c1"], top=3), expected, atol=1e-5)
    amount = PAID["amount"].mask(PAID["time"] >= JULY, 3 * PAID["amount"])
    dearer = read(PAID.assign(amount=amount), labels=None)
    assert not np.allclose(links.predict(dearer, ["c1"], top=3)["probability"], expected["probability"])  # fmt: skip


def test_numbers_without_dates_and_on_edges():
    totals = PAID.groupby("payer")["amount"].median()
    report = sg.train(read(labels=totals), train_ratio=0.7, **SMALL | {"epochs": 8}).report
    assert report["rmse"] < 0.7 * totals.std()
    graph = sg.read_edges(PAID.assign(size=np.log(PAID["amount"])), edge_label="size")
    report = sg.train(graph, train_ratio=0.7, horizon=0, **SMALL).report
    assert max(report["rmse"], report["baseline"]["rmse"]) < 0.95 * np.log(PAID["amount"]).std()


def test_one_date_or_two_are_enough_and_training_goes_on(model):
    for dates, test_from in ((["2024-05-01"], None), (["2024-05-01", "2024-06-01"], "2024-06-01")):
        labels = BANK.contagion[BANK.contagion["date"].isin(pd.to_datetime(dates))]
        sizes = sg.train(read(labels=labels), test_from=test_from, **SMALL).report["examples"]
        assert sizes["train"] > sizes["validation"] > 0
        assert sum(sizes.values()) == len(labels)
    assert sg.train(read(), init=model, progress=False).split.cuts > model.split.cuts
    with pytest.raises(sg.InputError, match="the checkpoint has seen"):
        sg.train(read(), init=model, test_from="2024-06-01")


def test_the_other_tasks_take_ones_own_split_and_categories():
    edges, labels = planted()
    parts = labels.assign(label=np.array(["train", "val", "test"])[labels["node"] // 50])
    hint = labels.assign(label=labels["label"].mask(labels["node"] % 5 == 0, "red")).set_axis(["node", "hint"], axis=1)  # fmt: skip
    graph = sg.read_edges(edges, labels=labels, features=hint)
    blind = {"structure": "none", "epochs": 8}
    model = sg.train(graph, split=parts.set_axis(["id", "part"], axis=1), **quick("signn", **blind))
    assert graph.ids[model.split.nodes(graph, "test")].tolist() == [*range(100, 150)]
    assert model.report["micro_f1"] > 70
    links = sg.create_model(None, sg.read_edges(clubs(), every=1), task="link", test_from=9.5)
    assert links.split.snapshots("test") == range(9, 12)
    roads, load = followers()
    forecast = sg.create_model(None, sg.read_edges(roads, signals=load), test_from=100)
    assert forecast.split.snapshots("test") == range(100, 120)
