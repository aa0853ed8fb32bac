"""Dated labels, numbers as labels, and features that need no preparation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import signn_sj as sg
from signn_sj.data.graph.build import assemble, disassemble
from signn_sj.data.graph.hashing import hash_categories
from signn_sj.data.scaling import Coder

EDGES = "src,dst,date,fee,how\nann,bob,2024-01-05,1.5,Web\nbob,cy,2024-03-05,,web\ncy,ann,2024-04-01,7,NA\n"
ROWS = [("ann", "2024-02-01", "no"), ("ann", "2024-03-01", "yes"), ("bob", "2024-02-01", "no")]


@pytest.fixture
def read(tmp_path):
    def read(labels=None, edges=EDGES, **options):
        (tmp_path / "edges.csv").write_text(edges)
        if labels is not None:
            (path := tmp_path / "labels.csv").write_text(labels)
            options["labels"] = path
        return sg.read_edges(tmp_path / "edges.csv", **options)

    return read


def get_label_rows(graph):
    node, time, label = graph.label_rows
    names = [graph.classes[i] for i in label]
    return sorted(zip(graph.ids[node], map(graph.timeline.format_time, time), names, strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("node,time,label\nann,2024-02-01,no\nann,2024-03-01,yes\nbob,2024-02-01,no\n", {}),
        ("Churn\n\nMonth;Customer;Left\n2024-03;ann;yes\n2024-02;bob;no\n\n2024-03;ann;yes\n2024-02;ann;no\n", {}),
        ("id,checked,left\nann,1 Feb 2024,no\nann,1 Mar 2024,yes\nbob,1 Feb 2024,no\nbob,1 Mar 2024,\n", {}),
        ("left,month,customer\nno,2024-02,ann\nyes,2024-03,ann\nno,2024-02,bob\n", {}),
        ("ann 2024-02-01 no\nann 2024-03-01 yes\nbob 2024-02-01 no\n", {}),
        ("id,date,cut,label\nann,2020-01-01,20240201,no\nann,2020-01-01,20240301,yes\nbob,,20240201,no\n", {"label_time": "cut"}),
    ],
)  # fmt: skip
def test_dated_labels_in_common_formats(text, options, read):
    graph = read(text, **options)
    assert get_label_rows(graph) == ROWS
    assert get_label_rows(assemble(disassemble(graph), graph.timeline)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,date,label\nann,2024-02-01,no\nann,2024-02-01,yes\n", "'ann' has two labels at one time"),
        ("node,label\nann,no\nann,yes\n", "two labels.*`label_time=`"),
        ("node,date,label\nann,2024-02-01,no\nbob,,yes\n", "line 3, column date.*Date every label"),
        ("node,month,cutoff,label\nann,2024-02,2024-02-01,no\n", "month and cutoff could each"),
    ],
)  # fmt: skip
def test_ambiguous_labels_name_the_cause(text, message, read):
    with pytest.raises(sg.InputError, match=message):
        read(text)


def test_label_dates_can_be_ignored(read):
    assert read("node,date,team\nann,2024-02-01,a\nbob,,b\n", label_time="none").label_rows is None


def test_a_year_column_does_not_date_labels(read):
    assert read("node,year,label\nann,2020,a\nbob,2021,b\n").label_rows is None


@pytest.mark.parametrize(
    ("values", "is_dated", "kind", "are_numbers"),
    [
        (np.arange(12) / 2, False, None, True),
        (np.arange(12), False, None, False),
        (np.arange(12), True, None, True),
        (np.arange(12) % 10, True, None, False),
        (np.arange(12), True, "classes", False),
        (np.arange(12) % 3, False, "numbers", True),
    ],
)
def test_which_labels_are_numbers(values, is_dated, kind, are_numbers):
    edges = pd.DataFrame({"src": range(12), "dst": 0, "time": 0})
    labels = pd.DataFrame({"node": range(12), "label": values} | ({"time": 1} if is_dated else {}))
    graph = sg.read_edges(edges, labels=labels, label_kind=kind)
    assert bool(graph.classes) != are_numbers
    if are_numbers:
        assert_array_equal(graph.label_rows.label, values)


def test_among_numbers_a_null_marker_is_missing_and_a_word_is_an_error(read):
    rows = "node,date,spent\n" + "".join(f"ann,2024-02-{day:02},{day}.5\n" for day in range(1, 21))
    assert len(read(rows + "bob,2024-02-01,?\ncy,2024-02-01,#DIV/0!\n").label_rows.label) == 20
    with pytest.raises(sg.InputError, match="line 22, column spent: 'lots' is not a number"):
        read(rows + "bob,2024-02-01,lots\n")


def test_edge_features_are_numbers_or_categories_in_any_format(read):
    european = "SRC;DST;Date;How;Fee\nann;bob;2024-01-05; web;1,5\nbob;cy;2024-03-05;WEB;NA\ncy;ann;2024-04-01;;7\n"
    for graph in (read(edges=text, edge_features=["fee", "how"]) for text in (EDGES, european)):
        assert graph.edge_feature_names == ("fee", "how (category)")
        assert_array_equal(graph.edge_features["fee"], [1.5, np.nan, 7])
        web, web_variant, missing = hash_categories(graph.edge_features.iloc[:, 1])
        assert web == web_variant
        assert np.isnan(missing)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_features": "tip"}, "no column 'tip' for `edge_features=`"),
        ({"edge_features": "how", "edge_label": "how"}, "given for two roles"),
        ({"edge_features": "fee", "edges": EDGES.replace(",7,", ",7 EUR,")}, "line 4, column fee"),
    ],
)
def test_bad_edge_features_name_the_cause(options, message, read):
    with pytest.raises(sg.InputError, match=message):
        read(**options)


def test_dates_and_booleans_in_a_node_table_are_numbers(read, tmp_path):
    table = "node,joined,vip,plan\nann,2020-01-02,True,a\nbob,,false,b\ncy,2020-01-01,,a\n"
    (path := tmp_path / "nodes.csv").write_text(table)
    features = read(features=path).features
    assert features.names == ("joined", "vip", "plan (category)")
    assert_allclose(features.values[:, :2], [[1577923200, 1], [np.nan, 0], [1577836800, np.nan]])


@given(st.integers(0, 2**16), st.integers(2, 500))
def test_a_numbers_code_keeps_its_order_and_is_bounded(seed, count):
    rng = np.random.default_rng(seed)
    values = np.append(rng.pareto(0.5, count).round(1), [-1, np.nan])
    coder = Coder.from_numbers(values, rng.random(count + 2))
    inputs = coder(np.concatenate([[-1e30], np.sort(values)[:-1], [1e30, np.nan]]))
    assert (np.diff(inputs[:-1, 0]) >= 0).all()
    assert inputs[0, 0] < 0 < inputs[-2, 0] < 4
    assert inputs[-1].tolist() == [0, 1]
    assert not inputs[:-1, 1].any()


def test_id_columns_are_encoded_as_no_input():
    time = np.arange(600.0)
    assert Coder.from_numbers(7000 + time, time // 10).width == 0
    assert Coder.from_categories(hash_categories(pd.Series(time).astype(str))).width == 0


def test_an_unseen_category_is_encoded_as_zeros():
    time = np.arange(600.0)
    for category_count, width in ((3, 3), (100, 16)):
        codes = hash_categories(pd.Series(time % category_count).astype(str))
        inputs = Coder.from_categories(codes)(np.append(codes, hash_categories(pd.Series(["new"]))))
        assert inputs.shape[1] == width
        assert not inputs[-1].any()
        assert len(np.unique(inputs, axis=0)) == category_count + 1
