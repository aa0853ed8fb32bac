import tarfile

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import signn_sj as sg
from signn_sj.data.scaling import Scaling, encode_node_features
from tests.helpers import edge_rows, label_map, signn_json


def write_files(directory, **files):
    directory.mkdir(exist_ok=True)
    for name, lines in files.items():
        (directory / name.replace("__", ".")).write_text("".join(f"{line}\n" for line in lines))
    return directory


def get_features(graph, t):
    return encode_node_features(graph, Scaling((0,), (1,)), np.arange(graph.num_nodes), t)[:, 0]


def test_research_layout_sorts_times_as_numbers_and_standardises_each_snapshot(tmp_path):
    directory = write_files(
        tmp_path / "mine",
        dblp__txt=["0 1 10", "1 2 9", "2 0 100"],
        node2label__txt=["0 a", "1 b", "2 a"],
    )
    np.save(directory / "dblp.npy", np.array([[1, 2, 3], [30, 20, 10], [5, 5, 5.0]])[..., None])
    graph = sg.read_edges(directory)
    assert graph.start.tolist() == [1, 0, 2]
    expected = 1.5**0.5 * np.array([[-1, 0, 1], [1, 0, -1], [0, 0, 0]])
    np.testing.assert_allclose([get_features(graph, t) for t in range(3)], expected, atol=1e-6)


def test_tmall_merges_ten_steps_and_has_its_labelled_rows_first(tmp_path):
    edges = [f"{t % 4} {(t + 1) % 4} {t / 24:.6f}" for t in range(25)]
    directory = write_files(tmp_path / "tmall", tmall__txt=edges, node2label__txt=["3 662", "1 7"])
    np.save(directory / "tmall.npy", np.tile(np.arange(4.0)[:, None], (3, 1, 1)))
    graph = sg.read_edges(directory)
    assert np.bincount(graph.start).tolist() == [10, 10, 5]
    assert get_features(graph, 2).argsort().tolist() == [3, 1, 0, 2]


def write_patent_files(directory, *extra):
    edges = [f"[{i}, {i + 1}, {1975 + i}0107, 385{i}, 386{i}]" for i in range(5)]
    nodes = [f"[{i}, 385{i}, 19750107, {i % 2 + 1}]" for i in range(6)]
    return write_files(directory, patent_edges__json=[*edges, *extra], patent_nodes__json=nodes)


def test_patent_merges_two_years(tmp_path):
    graph = sg.read_edges(write_patent_files(tmp_path))
    assert (graph.start.tolist(), graph.classes, graph.labels.tolist()) == (
        [0, 0, 1, 1, 2],
        (1, 2),
        [0, 1] * 3,
    )


def test_a_patent_line_is_never_evaluated(tmp_path):
    with pytest.raises(sg.InputError, match=r"line 6.*1\+1"):
        sg.read_edges(write_patent_files(tmp_path, "[1+1, 2, 19800101, 3, 4]"))


@pytest.mark.dgl
def test_one_file_for_each_snapshot_ends_its_edges(tmp_path):
    files = {
        "day2__txt": ["a b", "b c"],
        "day10__txt": ["b c"],
        "day9__txt": ["from to"],
        "README__md": ["x"],
    }
    graph = sg.read_edges(write_files(tmp_path, **files))
    assert [graph.snapshot(t).num_edges("past") for t in range(3)] == [4, 0, 2]


@pytest.mark.parametrize("names", [("jan", "feb"), ("01-02-2024", "02-01-2024"), ()])
def test_files_without_a_clear_order_are_rejected(tmp_path, names):
    with pytest.raises(sg.InputError, match=r"differ only in a number|no table"):
        sg.read_edges(write_files(tmp_path, **{name: ["a b"] for name in names}))


@pytest.mark.dgl
def test_a_list_of_dgl_graphs():
    graphs = [dgl.graph(([0], [1]), num_nodes=3), dgl.graph(([1], [2]), num_nodes=3)]
    for t, graph in enumerate(graphs):
        graph.ndata.update(feat=torch.full((3, 1), t + 5.0), label=torch.tensor([4, -1, 8]))
    graph = sg.read_edges(graphs)
    assert edge_rows(graph) == [("0", "1", 0), ("1", "2", 1)]
    assert (label_map(graph), get_features(graph, 1).tolist()) == ({"0": "4", "2": "8"}, [6, 6, 6])


@pytest.mark.dgl
def test_dgl_node_types_are_kept():
    typed = sg.read_edges([dgl.heterograph({("user", "buys", "item"): ([0], [0])})])
    assert (typed.num_nodes, typed.node_types) == (2, ("item", "user"))


def test_array_rows_are_node_ids():
    graph = sg.read_edges(pd.DataFrame([(2, 1, 0)]), features=np.array([[5], [6], [7]]))
    assert get_features(graph, 0).tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 4), "ids 0 to 1"), ((5, 3, 4), "has 5 snapshots, but the edges make 1")],
)
def test_an_array_of_the_wrong_shape_is_rejected(shape, message):
    with pytest.raises(sg.InputError, match=message):
        sg.read_edges(pd.DataFrame([(2, 1, 0)]), features=np.zeros(shape))


@pytest.mark.parametrize(
    ("file", "options", "counts"),
    [
        ("dblp/dblp.txt", [], (28085, 234714, 27)),
        ("patent12k/patent.txt", [], (12214, 41916, 24)),
        ("school/school.txt", [], (327, 188508, 21)),
        ("bitcoin_otc/soc-sign-bitcoinotc.csv.gz", [], (5881, 35592, 22)),
        ("ecomm/ecomm_edge_train.txt", ["--src-type", "user", "--dst-type", "item", "--edge-type", 3], (35981, 85213, 10)),
    ],
)  # fmt: skip
def test_real_edge_files_load_as_they_are(data, file, options, counts):
    summary = signn_json("inspect", data / file, *options)
    assert (summary["nodes"], summary["edges"], summary["snapshots"]) == counts


def test_as733_loads_as_it_is(data, tmp_path):
    with tarfile.open(data / "as733/first-100-days.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    rows = [
        sum(not line.startswith("#") for line in f.read_text().splitlines())
        for f in sorted(tmp_path.iterdir())
    ]
    assert signn_json("inspect", tmp_path)["edges_per_snapshot"] == rows
