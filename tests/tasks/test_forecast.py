from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.nn.blocks import GRAPH_LAYERS
from signn_sj.nn.temporal import TEMPORAL_LAYERS
from signn_sj.tasks.forecast import ForecastBatch
from signn_sj.training.seeds import summarize_seeds
from tests.helpers import followers, signn_error, signn_json

SMALL = {"lags": 2, "block_steps": 2, "hidden": (8,), "epochs": 2, "progress": False}


def read(signals=None, edges=None):
    usual = followers()
    return sg.read_edges(usual[0] if edges is None else edges, signals=usual[1] if signals is None else signals, directed=True)  # fmt: skip


@pytest.mark.parametrize(("temporal", "aggregator"), [*product(TEMPORAL_LAYERS, GRAPH_LAYERS)])
def test_a_block_learns_survives_saving_and_ignores_later_values(temporal, aggregator, tmp_path):
    options = {
        "temporal": temporal,
        "aggregator": aggregator,
        "epochs": 25,
        "lr": 0.05,
        "dropout": 0,
    }
    model = sg.train(graph := read(), train_ratio=0.8, **SMALL | options)
    assert model.report["mse"] < 0.8 * model.report["baseline"]["mse"]  # Only the graph can tell.

    model.save(tmp_path)
    pd.testing.assert_frame_equal(sg.load_pretrained(tmp_path).predict(graph), model.predict(graph))

    edges, signals = followers()
    later = pd.DataFrame({"src": [0, 3], "dst": [2, 1], "time": 60})
    other = read(signals.assign(value=signals["value"] + (signals["time"] >= 60)), pd.concat([edges.assign(time=0), later]))  # fmt: skip
    series = (model.task.create_series(model, g) for g in (graph, other))
    before, after = (model.task.forecast(model, s, torch.arange(2, 62)) for s in series)
    assert_close(after[:-1], before[:-1])
    assert not torch.allclose(after[-1], before[-1])
    alone = model.predict(read(signals[signals["time"].between(58, 59)]))
    assert_close(
        torch.tensor(alone["value"]),
        before[-2].flatten() * model.head.deviation[:, 0] + model.head.mean[:, 0],
    )


def test_the_test_period_changes_no_weight_and_no_scale():
    signals, options = followers()[1], SMALL | {"train_ratio": 0.8, "horizon": 3}
    other = signals.assign(value=signals["value"] + 50 * (signals["time"] >= 96))
    first, second = (sg.train(read(table), **options) for table in (signals, other))
    assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)
    assert second.report["validation"] == first.report["validation"]
    assert second.report["mse"] > 100


def test_missing_values_are_masked_and_not_read_as_numbers():
    signals = followers()[1]
    signals = signals[(signals.index % 7 != 0) & (signals["time"] != 100) & (signals["node"] != 4)]
    model = sg.train(graph := read(signals), train_ratio=0.8, **SMALL)
    mean, deviation = (x.numpy()[:, 0] for x in (model.head.mean, model.head.deviation))
    wide = (signals.pivot_table(index="time", columns="node", values="value").reindex(range(120)) - mean) / deviation  # fmt: skip
    errors = (wide - wide.ffill(limit=1).shift().fillna(0))[96:].stack().dropna()
    persistence = model.report["other_baselines"][-1]
    assert (persistence["model"], persistence["mse"]) == (
        "persistence",
        pytest.approx((errors**2).mean()),
    )
    assert set(model.predict(graph).dropna()["node"]) == set(range(12)) - {4}


def test_an_edge_holds_until_its_end_or_its_pairs_next_row():
    rows = [
        (0, 1, -5, 9, None),
        (0, 1, -1, 2, None),
        (0, 1, 2.5, 3, None),
        (1, 2, 1, 4, 2),
        (2, 3, 500, 1, None),
    ]
    graph = read(edges=pd.DataFrame(rows, columns=["src", "dst", "time", "weight", "end"]))
    weights = (
        sg.train(graph, **SMALL).loader(graph).series.get_edge_weights(torch.tensor([0]), range(4))
    )
    assert weights[0].tolist() == [[2, 0], [2, 4], [2, 0], [3, 0]]


@pytest.mark.parametrize("output", ["conv", "recurrent"])
def test_forecasts_come_in_the_users_units_and_dates(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, signals = followers()
    edges.to_csv("roads.csv", index=False)
    month_end = pd.date_range("2014-01-31", periods=120, freq="ME")[signals["time"]]
    table = signals.assign(
        time=month_end, Load=signals.pop("value") + 1000 * signals["node"], flow=7.0
    )
    table.drop(columns="value", errors="ignore").to_csv("load.csv", index=False)
    settings = ("--epochs", "2", "--set", "horizon=3", f"output={output}")
    report = signn_json("train", "roads.csv", "--signals", "load.csv", "--out", "run", *settings)
    assert (report["model"], report["mse"]) == ("blocks", None)
    signn_json("predict", "run", "--nodes", "5", "--out", "next.csv", "--plot", "next.png")
    found = pd.read_csv("next.csv")
    assert list(found) == ["node", "time", "Load", "flow"]
    assert found["time"].tolist() == ["2024-01-31", "2024-02-29", "2024-03-31"]
    np.testing.assert_allclose(found[["Load", "flow"]], [[5000, 7]] * 3, atol=3)
    assert (tmp_path / "next.png").read_bytes().startswith(b"\x89PNG")
    assert "no embeddings" in signn_error("embed", "run", "--out", "z.csv")
    assert "latest --signals" in signn_error("update", "run", "--state", "state")
    table.replace({"node": {5: 99}}).to_csv("other.csv", index=False)
    assert "node '99'" in signn_error("predict", "run", "--signals", "other.csv", "--out", "x.csv")


def test_errors_in_the_users_units_equal_those_worked_out_by_hand():
    _, signals = followers()
    signals["value"] *= 1 + signals["node"]
    model = sg.train(read(signals), train_ratio=0.8, horizon=2, **SMALL)
    baselines = [model.report["baseline"], *model.report["other_baselines"]]
    [found] = [
        scores["in_units"]["value"] for scores in baselines if scores["model"] == "persistence"
    ]
    values = signals["value"].to_numpy().reshape(120, 12)
    errors = [values[96 + ahead :] - values[95 : 119 - ahead] for ahead in (0, 1)]
    assert found["rmse"] == pytest.approx(np.sqrt(np.square(np.vstack(errors)).mean()))
    assert [step["mae"] for step in found["by_step"]] == pytest.approx(
        [abs(e).mean() for e in errors]
    )


def test_hubers_loss_gives_an_outlier_no_more_pull_than_any_large_error():
    output = torch.zeros(3, requires_grad=True)
    batch = ForecastBatch(None, torch.tensor([5.0, 500.0, torch.nan]), (), is_robust=True)
    batch.loss(output).backward()
    assert output.grad.tolist() == [-0.5, -0.5, 0]


def test_several_seeds_average_the_errors_in_units():
    reports = [sg.train(read(), train_ratio=0.8, seed=seed, **SMALL).report for seed in (0, 1)]
    errors = [report["in_units"]["value"]["rmse"] for report in reports]
    assert summarize_seeds(reports)["in_units"]["value"]["rmse"] == pytest.approx(np.mean(errors))


@pytest.mark.parametrize(("name", "mse"), [("chickenpox", 0.763), ("england_covid", 0.481)])
def test_the_linear_model_scores_as_its_protocol_says(name, mse, data):
    report = sg.train(sg.load_dataset(name), epochs=1, progress=False).report
    assert report["baseline"]["mse"] == pytest.approx(mse, abs=5e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "signn"}, "signn does not do `task=.forecast"),
        ({"model": "blocks", "task": "link"}, "blocks does not do `task=.link"),
        ({"task": "link"}, "Signals are for `task=.forecast"),
        ({"aggregator": "lstm"}, "mean, gcn, gat"),
        ({"lags": 119}, "lags=N"),
    ],
)
def test_an_unsupported_pairing_is_named(options, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.train(read(), **options)


HOURS = pd.date_range("2024-03-04", "2024-04-30", freq="h", tz="America/New_York")
CALENDARS = {
    "weekdays": pd.bdate_range("2024-01-01", periods=42),
    "Sunday to Thursday": pd.bdate_range("2024-01-07", periods=42, freq="C", weekmask="Sun Mon Tue Wed Thu"),
    "local midnights": pd.date_range(end="2024-10-28", periods=240, tz="Europe/Paris"),
    "local quarters of a day": HOURS[HOURS.hour % 6 == 0][:90],
    "hours through a clock change": HOURS[:160],
    "local trading hours": HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 16)][:142],
    "local months": pd.date_range("2019-01-01", periods=41, freq="MS", tz="Australia/Sydney"),
}  # fmt: skip


@pytest.mark.parametrize("name", CALENDARS)
@pytest.mark.parametrize("as_text", [False, True])
def test_forecasts_go_on_as_the_calendar_does(name, as_text, tmp_path):
    times = CALENDARS[name]
    signals = pd.DataFrame(np.random.default_rng(0).random((len(times) - 2, 2)))
    signals = signals.rename(columns=str).assign(
        date=times[:-2].astype(str) if as_text else times[:-2]
    )
    graph = read(signals, followers()[0][:1])
    assert not np.isnan(graph.signals.values).any()
    sg.train(graph, horizon=2, out=tmp_path, **SMALL)
    model = sg.load_pretrained(tmp_path)
    for latest in (graph, read(signals[-7:], followers()[0][:1])):
        found = model.predict(latest, [0])["time"]
        assert [str(time) for time in found] == [str(time) for time in times[-2:]]
