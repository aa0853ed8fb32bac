"""Label and feature tables as spreadsheets, pandas and R save them."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import label_map, planted

EDGES = "a,b,0\nc,d,0\n"
NUMBERED = "src,dst,time\n1,2,0\n3,4,0\n5,1,1\n"


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["cat", "Cat", "cat ", "DOG"], ["cat", "cat", "cat", "DOG"]),
        (["big cat", "Big  Cat", "dog", "dog"], ["big cat", "big cat", "dog", "dog"]),
        (["cat", "#N/A", "null", "#REF!"], ["cat"]),
        (["cat", "NA", "None", "-"], ["cat"]),
        (["Low", "None", "n/a", "?"], ["Low", "None"]),
        (["TRUE", "FALSE", "NA", "#SPILL!"], ["TRUE", "FALSE"]),
        (["+", "-", "NaN", "\\N"], ["+", "-"]),
        (["1", "2.0", "#VALUE!", "1.0"], ["1", "2", "1"]),
    ],
)
def test_class_variants_and_null_markers(read, cells, classes):
    labels = "node,label\n" + "".join(f"{n},{c}\n" for n, c in zip("abcd", cells, strict=True))
    assert list(label_map(read(EDGES, labels=labels)).values()) == classes


@pytest.mark.parametrize("row", ["Total,4", "Grand Total,", "person,team"])
def test_totals_and_a_repeated_header_are_no_nodes(read, row):
    graph = read(EDGES, labels=f"person,team\na,cat\nb,dog\n{row}\n", features="id,x\na,1\nSum,1\n")
    assert (graph.num_nodes, graph.classes) == (4, ("cat", "dog"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("node,label\na,Aa\nb,AA\n", "line 3.*'AA' may be the class 'Aa'"),
        ("node,label\na,cat\nb,dog\nInsgesamt,2\n", "line 4.*looks like a total"),
    ],
)
def test_an_ambiguous_class_is_rejected(read, labels, message):
    with pytest.raises(sg.InputError, match=message):
        read(EDGES, labels=labels)


def test_later_files_take_the_models_class_names():
    edges, labels = planted()
    model = sg.train(sg.read_edges(edges, labels=labels), "label_propagation")
    upper_case = labels.assign(label=labels["label"].str.upper())
    assert model.read(edges, labels=upper_case).classes == model.schema.classes


@pytest.mark.parametrize(
    "features",
    [
        ",visits,size\n1,5,10\n2,4,20\n3,3,30\n4,1,40\n5,2,50\n",
        ",visits,size\n3,0.5,30\n1,0.5,10\n",
        ",pupil,visits,size\n70,3,0,30\n71,1,0,10\n",
        ",customer,visits,size\n0,2,0,20\n1,1,0,10\n2,3,0,30\n",
    ],
)
def test_a_saved_index_is_the_id_only_where_it_names_the_nodes(read, features):
    graph = read(NUMBERED, features=features)
    assert graph.features.names == ("visits", "size")
    np.testing.assert_array_equal(graph.features.values[:, 1], 10 * graph.ids[graph.features.node])


def test_what_pandas_writes_for_frames_without_names(read):
    features = pd.DataFrame([[0.5, 30], [0.25, 10]], [3, 1]).to_csv()
    labels = pd.DataFrame([[3, 7], [1, 8]]).to_csv(index=False)
    graph = read(NUMBERED, features=features, labels=labels)
    assert graph.ids[graph.features.node].tolist() == [3, 1]
    assert label_map(graph) == {"1": "8", "3": "7"}


def test_columns_named_after_nodes_do_not_keep_those_names(read):
    graph = read("ann,bob,0\n", features="node,ann,bob\nann,0,3\nbob,3,0\n")
    assert graph.features.values.tolist() == [[0, 3], [3, 0]]
    assert "ann" not in repr((graph.feature_names, graph.source["readings"]))


def test_the_index_of_a_frame_is_the_id():
    frame = pd.DataFrame({"visits": [1, 1], "size": [30, 10]}, [3, 1])
    graph = sg.read_edges(pd.DataFrame([(1, 3, 0)]), features=frame)
    assert graph.ids[graph.features.node].tolist() == [3, 1]


def test_the_index_of_a_saved_series_is_the_id(read):
    labels = pd.Series([0, 1], [3, 1]).to_csv()
    assert label_map(read(NUMBERED, labels=labels)) == {"1": "1", "3": "0"}


@pytest.mark.parametrize("header", [",pupil,size\n0,", '"","pupil","size"\n5,'])
def test_an_index_and_a_column_that_both_name_nodes_are_rejected(read, header):
    with pytest.raises(sg.InputError, match="1 and pupil could each be the node column"):
        read(NUMBERED, features=header + "1,0\n1,2,0\n2,3,0\n3,4,0\n4,5,0\n")


@pytest.mark.parametrize(
    "copy",
    [lambda y: y, lambda y: 7.5 - 2 * y, lambda y: y == 1, lambda y: np.where(np.arange(150) < 90, y, np.nan)],
)  # fmt: skip
def test_a_feature_that_copies_the_label_is_rejected(copy):
    edges, labels = planted()
    features = pd.DataFrame({"node": range(150), "age": range(150), "rare": np.arange(150) == 0})
    assert len(sg.read_edges(edges, labels=labels, features=features).features.names) == 2
    features["score"] = copy(np.arange(150) % 3)
    with pytest.raises(sg.InputError, match="'score' copies the label"):
        sg.read_edges(edges, labels=labels, features=features)
    with pytest.raises(sg.InputError, match="'2' copies the label"):
        sg.read_edges(edges, labels=labels, features=features.to_numpy(float)[:, 1:])
