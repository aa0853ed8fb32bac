import os

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.data.io import cache
from signn_sj.data.io.read import read_edges
from signn_sj.data.io.tables import edges, features
from tests.helpers import QUICK, edge_rows, label_map, planted


@pytest.fixture
def parse_calls(monkeypatch, tmp_path):
    """Every file counts as large. The list grows with each parse."""
    calls, parse = [], edges.read_edge_table
    monkeypatch.setenv("SIGNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MIN_FILE_BYTES", 0)
    monkeypatch.setattr(cache, "MIN_PARSE_SECONDS", 0)
    monkeypatch.setattr(edges, "read_edge_table", lambda *a: calls.append(a) or parse(*a))
    return calls


@pytest.mark.parametrize("prefix", ["", "u", "00"])
@pytest.mark.parametrize(
    "options", [{}, {"src_type": "user", "dst_type": "item", "node_type": "item"}]
)
def test_a_cached_file_gives_the_same_graph(prefix, options, parse_calls, tmp_path):
    table, labels = planted()
    table[["src", "dst"]] = prefix + table[["src", "dst"]].astype(str)
    table["time"] = (table["time"] + 1).map("2024-{:02d}-03".format)
    labels["node"] = prefix + labels["node"].astype(str)
    table["edge_label"] = pd.array([1, None, 20] * 300)
    table.to_csv(path := tmp_path / "edges.csv", index=False)
    expected = read_edges(table, labels=labels, **options)
    for _ in range(2):
        graph = read_edges(path, labels=labels, **options)
        assert (edge_rows(graph), label_map(graph)) == (edge_rows(expected), label_map(expected))
        assert (graph.keys == expected.keys).all()
        assert (graph.timeline, graph.edge_classes) == (expected.timeline, (1, 20))
    assert len(parse_calls) == 1


@pytest.fixture
def cached_path(parse_calls, tmp_path):
    (path := tmp_path / "edges.csv").write_text("src,dst,time,other\n1,2,3,7\n")
    read_edges(path)
    return path


def test_the_cache_key_has_the_file_content(cached_path):
    file_stat = cached_path.stat()
    cached_path.write_text("src,dst,time,other\n1,4,3,7\n")
    os.utime(cached_path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert edge_rows(read_edges(cached_path)) == [("1", "4", 3.0)]


def test_the_cache_key_has_the_options(cached_path):
    assert edge_rows(read_edges(cached_path, time="other")) == [("1", "2", 7.0)]


def test_a_corrupt_cache_entry_is_ignored(cached_path, tmp_path):
    (entry,) = (tmp_path / "cache").rglob("*.arrow")
    entry.write_bytes(entry.read_bytes()[:100])
    assert edge_rows(read_edges(cached_path)) == [("1", "2", 3.0)]


def test_the_cache_keeps_eight_entries(parse_calls, tmp_path):
    path = tmp_path / "edges.csv"
    for time in range(12):
        path.write_text(f"1,2,{time}\n")
        read_edges(path)
    assert len(list((tmp_path / "cache").rglob("*.arrow"))) == 8


def test_reading_works_where_the_cache_cannot_be_written(parse_calls, tmp_path):
    (tmp_path / "cache").write_text("a file, not a directory")
    (path := tmp_path / "edges.csv").write_text("a,b,3\n")
    assert edge_rows(read_edges(path)) == [("a", "b", 3.0)]


@pytest.mark.parametrize("order", "CF")
def test_features_that_stay_on_disk_give_the_same_model(order, tmp_path, monkeypatch):
    table, labels = planted()
    table.to_csv(tmp_path / "toy.txt", sep=" ", header=False, index=False)
    labels.to_csv(tmp_path / "node2label.txt", sep=" ", header=False, index=False)
    np.save(tmp_path / "toy.npy", np.random.default_rng(0).random((6, 150, 5)).copy(order) * 9 + 4)
    loaded = read_edges(tmp_path)
    model = sg.train(loaded, "signn", **QUICK | {"epochs": 1})
    monkeypatch.setattr(features, "MAX_LOADED_BYTES", 0)
    monkeypatch.setattr(features, "_MMAP_CHUNK_ROWS", 70)
    mapped = read_edges(tmp_path)
    assert isinstance(mapped.features.values, features.ArrayRows)
    assert isinstance(loaded.features.values, np.ndarray)
    pd.testing.assert_frame_equal(model.predict(mapped), model.predict(loaded))
    sg.Stream(model, mapped).save(tmp_path / "state")
    pd.testing.assert_frame_equal(
        sg.Stream.load(tmp_path / "state", model).predict(), model.predict(loaded), atol=1e-4
    )
