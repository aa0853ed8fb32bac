import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

import signn_sj as sg
from signn_sj.data.io import datasets
from tests.helpers import edge_rows, label_map, planted, signn_json

CONTENT = b"0 1 0\n"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """A card's file entry, served on the loopback interface from tmp_path/site."""
    (site := tmp_path / "site").mkdir()
    (site / "edges.txt").write_bytes(CONTENT)
    monkeypatch.setenv("SIGNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("SIGNN_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/edges.txt"
        yield {"name": "edges.txt", "url": url, "sha256": hashlib.sha256(CONTENT).hexdigest()}
        server.shutdown()


def test_a_download_is_cached(served_file, tmp_path):
    assert datasets.fetch_file("toy", served_file).read_bytes() == CONTENT
    (tmp_path / "site/edges.txt").unlink()
    assert datasets.fetch_file("toy", served_file) == tmp_path / "cache/toy/edges.txt"


@pytest.mark.parametrize("corrupt", [lambda f: f.write_text("other"), lambda f: f.unlink()])
def test_a_wrong_or_missing_download_is_rejected_and_not_kept(served_file, tmp_path, corrupt):
    corrupt(tmp_path / "site/edges.txt")
    with pytest.raises(sg.InputError, match="SIGNN_DATA"):
        datasets.fetch_file("toy", served_file)
    assert not list((tmp_path / "cache").rglob("edges*"))


def test_signn_data_takes_precedence_and_is_verified(served_file, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNN_DATA", str(tmp_path))
    assert datasets.fetch_file("site", served_file) == tmp_path / "site/edges.txt"
    (tmp_path / "site/edges.txt").write_text("other")
    with pytest.raises(sg.InputError, match="sha256"):
        datasets.fetch_file("site", served_file)


@pytest.mark.parametrize(
    "name", [n for n in datasets.list_datasets() if "files" in datasets.read_card(n)]
)
def test_each_dataset_has_the_counts_on_its_card(name, request):
    if name not in ("pubmed", "uci"):
        request.getfixturevalue("data")
    counts, summary = datasets.read_card(name)["counts"], signn_json("inspect", name)
    assert {key: summary[key] for key in counts} == counts


@pytest.mark.parametrize("name", ["dblp", "dblp_rebuilt", "patent12k", "school"])
def test_a_dataset_equals_its_directory(name, data):
    from_name = sg.load_dataset(name)
    from_directory = sg.read_edges(data / datasets.get_data_directory(name))
    assert edge_rows(from_name) == edge_rows(from_directory)
    assert (label_map(from_name), from_name.timeline) == (
        label_map(from_directory),
        from_directory.timeline,
    )


def test_a_dataset_without_a_download_says_where_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNN_DATA", str(tmp_path))
    with pytest.raises(sg.InputError, match="SpikeNet"):
        sg.load_dataset("patent")


def test_a_local_tmall_is_read_and_split_in_the_order_of_its_label_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNN_DATA", str(tmp_path))
    edges, labels = planted()
    labels = labels[labels["node"].isin(edges["src"])].sample(frac=1, random_state=0)
    labels["label"] = np.array([9, 10, 200])[labels["node"] % 3]
    (tmp_path / "tmall").mkdir()
    for name, table in (("tmall", edges), ("node2label", labels)):
        table.to_csv(tmp_path / f"tmall/{name}.txt", sep=" ", header=False, index=False)
    graph = sg.load_dataset("tmall")
    _, expected = train_test_split(
        labels["node"], train_size=0.4, random_state=42, stratify=labels["label"].astype(str)
    )
    split = sg.create_model("signn", graph, train_ratio=0.4).split
    assert sorted(graph.ids[split.nodes(graph, "test")]) == sorted(expected)
