import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import signn_sj as sg
from signn_sj.analysis.classifier_report import add_classifier_section
from signn_sj.analysis.formatting import convert_to_dates, format_time
from signn_sj.analysis.page import Page
from signn_sj.analysis.report import Report
from signn_sj.data.graph import Timeline
from tests.cuda.cases import make_task_graph
from tests.helpers import QUICK, clubs, planted, quick, signn_json


def test_report_is_self_contained_and_escapes_names(tmp_path):
    edges, labels = planted()
    markup_labels = {"red": "<script>alert(1)</script>", "green": r"_$\bad{$ 緑", "blue": "=1+1"}
    rename = lambda ids: ids.astype(str).replace("4", "<b>4")  # noqa: E731
    graph = sg.read_edges(
        edges.assign(src=rename(edges["src"]), dst=rename(edges["dst"])),
        labels=labels.assign(node=rename(labels["node"]), label=labels["label"].map(markup_labels)),
    )
    model = sg.train(graph, **QUICK)
    Report(model, model.features(graph), tmp_path / "r.html", "<i>", ["<b>4"]).write()
    page = (tmp_path / "r.html").read_text("utf-8")
    assert not re.search(r"<(script|b|i)>|(src|href)=\"(?!data:|#)", page)
    assert "&lt;script&gt;alert(1)" in page
    assert "Node &lt;b&gt;4" in page
    assert page.count("<img") == len(list(tmp_path.glob("r_files/*.png"))) == 8
    assert "'=1+1" in (tmp_path / "r_files/rates_by_class.csv").read_text("utf-8")


@pytest.mark.parametrize("recipe", [{"model": "spikenet"}, {"aggregator": "gat", "hidden": (5,)}])
def test_analyze_supports_other_models_and_a_single_snapshot(recipe, tmp_path):
    edges, labels = planted(snapshots=1)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    labels[:100].to_csv(tmp_path / "labels.csv", index=False)
    sg.train(
        sg.read_edges(tmp_path / "edges.csv", labels=tmp_path / "labels.csv"),
        out=tmp_path / "run",
        **QUICK | recipe,
    )
    summary = signn_json("analyze", tmp_path / "run", "--out", tmp_path / "report.html")
    dgl_summary = signn_json(
        "analyze", tmp_path / "run", "--no-twin", "--out", tmp_path / "dgl.html", "--engine", "dgl"
    )
    assert dgl_summary["rate_all"] == pytest.approx(summary["rate_all"], rel=1e-3)
    assert summary["rate_all"] <= summary["rate_existing"] < 1
    assert summary["growth_correlation"]["rate_all"] is None


def test_the_summary_comes_first_with_the_scores_of_a_twin_on_the_same_split(tmp_path):
    edges, labels = planted()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    labels.sample(frac=1, random_state=0).assign(label=labels["label"].sample(frac=1, random_state=1).array).to_csv(tmp_path / "labels.csv", index=False)  # fmt: skip
    graph = sg.read_edges(tmp_path / "edges.csv", labels=tmp_path / "labels.csv")
    model = sg.train(graph, "signn", train_ratio=0.5, out=tmp_path / "run", **QUICK)
    twin = sg.train(graph, "signn", train_ratio=0.5, activation="none", **QUICK)
    summary = signn_json("analyze", tmp_path / "run", "--out", tmp_path / "r.html")
    reports = {"model": model.report, "twin": twin.report, "baseline": model.report["baseline"]}
    expected = {
        side: {key: r[key] for key in ("micro_f1", "macro_f1")} for side, r in reports.items()
    }
    assert summary["scores"] == expected
    assert expected["model"] != expected["twin"]

    page = BeautifulSoup((tmp_path / "r.html").read_text("utf-8"), "html.parser")
    assert [tag.name for tag in page.select("table, nav, h2")[:3]] == ["table", "nav", "h2"]
    first_row = [cell.text for cell in page.select("tbody tr")[0]]
    assert first_row == ["Micro-F1", *(f"{scores['micro_f1']:.1f}" for scores in expected.values())]
    assert [a["href"][1:] for a in page.select("nav a")] == [h["id"] for h in page.select("h2")]
    assert not [tag.text for tag in page.select("th, h2, h3, figcaption") if "_" in tag.text]
    assert str(tmp_path) not in page.text


@pytest.mark.parametrize(("name", "task"), [("signn_plus", "node"), ("signn_plus", "edge"), ("signn_event", "edge"), ("signn_event", "outcome")])  # fmt: skip
def test_classifier_tables_agree_with_the_scores(name, task, tmp_path):
    graph = make_task_graph(task)
    model = sg.train(graph, train_ratio=0.7, **quick(name, task, epochs=1))
    features = model.features(graph)
    result = model.task.classify(model, features, "test")
    page = Page(tmp_path / "r.html", "")
    add_classifier_section(page, result, "examples", rare := model.report.get("rare_class"))
    confusion = pd.read_csv(tmp_path / "r_files/confusion.csv", index_col="class")
    assert confusion.to_numpy().tolist() == model.report["confusion"]
    bins = pd.read_csv(tmp_path / "r_files/calibration.csv")
    assert bins["examples"].sum() == model.report["examples"]["test"]
    if rare is not None:
        error = np.average(
            (bins["probability"] - bins["came_true"]).abs(), weights=bins["examples"]
        )
        assert error == pytest.approx(model.report["calibration_error"], abs=1e-5)
        curve = pd.read_csv(tmp_path / "r_files/precision_recall.csv").iloc[::-1]
        area = np.diff(curve["recall"], prepend=0) @ curve["precision"]
        assert area == pytest.approx(model.report["pr_auc"], abs=0.01)


def test_report_accepts_edges_that_end_after_the_last_snapshot(tmp_path):
    graph = sg.read_edges(clubs(5).drop(columns="edge_sign").assign(end=7), every=1)
    model = sg.create_model("signn_event", graph, hidden=2)
    Report(model, model.features(graph), tmp_path / "r.html", "run").write()
    assert pd.read_csv(tmp_path / "r_files/rates_by_snapshot.csv")["snapshot"].max() == 7


def test_page_formats_ids_verbatim_and_each_column_in_one_unit(tmp_path):
    page = Page(tmp_path / "page.html", "Ids")
    table = pd.DataFrame({"node": [12345, 7], "edges": [6789, 1], "energy_pj": [2.5e9, 4e7]})
    page.add_table(table, "node edges energy_pj")
    page.write()
    cells = re.findall("<td>(.*?)</td>", page.path.read_text("utf-8"))
    assert cells == ["12345", "6,789", "2.50 mJ", "7", "1", "0.04 mJ"]


@pytest.mark.parametrize("per_second", [1, 1000])
def test_only_unix_times_are_formatted_as_dates(per_second):
    noon = 1704110400.0 * per_second
    timeline = Timeline(noon, 3600.0 * per_second, per_second=per_second)
    assert format_time(timeline, noon) == "2024-01-01 12:00"
    assert convert_to_dates(timeline, np.array([noon]))[0] == np.datetime64("2024-01-01T12")
    assert format_time(Timeline(1990.0, 1.0), 1995.0) == "1995"
