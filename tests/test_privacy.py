"""A checkpoint directory does not reveal which ids it was trained on."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import signn_sj as sg
from signn_sj.data.graph import salt
from signn_sj.data.graph.hashing import format_hashes, hash_text, mix
from tests.helpers import followers, planted, quick

EDGES, LABELS = planted()
ROADS, LOAD = followers(30)
to_phone_number = "+1555010{:04d}".format


def read_nodes(edges=EDGES, **options):
    edges = edges.assign(
        src=edges["src"].map(to_phone_number), dst=edges["dst"].map(to_phone_number)
    )
    return sg.read_edges(
        edges, labels=LABELS.assign(node=LABELS["node"].map(to_phone_number)), **options
    )


def read_signals():
    signals = LOAD.assign(node=LOAD["node"].map(to_phone_number))
    return sg.read_edges(ROADS.map(to_phone_number), signals=signals)


def move_to_another_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("SIGNN_CACHE", str(tmp_path / "other_cache"))
    salt._SECRETS.clear()
    salt._HASHES.clear()


@pytest.mark.parametrize(
    ("read", "options"),
    [
        (read_nodes, quick("signn", epochs=1) | {"train_ratio": 0.6}),
        (lambda: read_nodes(EDGES.assign(time=EDGES.index)), quick("signn_event", "link", epochs=1) | {"protocol": "dyglib"}),
        (read_signals, {"epochs": 1, "train_ratio": 0.7, "progress": False}),
        pytest.param(read_nodes, {"model": "deepwalk", "walks": 2, "epochs": 1, "train_ratio": 0.6}, marks=pytest.mark.walks),
    ],
    ids=["split", "held-out nodes", "forecast", "walk vectors"],
)  # fmt: skip
def test_guessed_ids_are_not_found_and_the_scores_repeat(read, options, tmp_path, monkeypatch):
    graph = read()
    report = sg.train(graph, out=tmp_path / "run", **options).report
    move_to_another_machine(monkeypatch, tmp_path)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").iterdir())
    guesses = np.concatenate([graph.keys, hash_text(graph.names), mix(graph.keys, 5)])
    assert not any(guess.tobytes() in stored for guess in guesses)
    assert not any(text.encode() in stored for text in (*format_hashes(guesses), "1555010"))

    scores = sg.evaluate(sg.load_pretrained(tmp_path / "run"), read())
    expected = {
        name: value for name, value in report.items() if name in scores and isinstance(value, float)
    }
    assert expected
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_the_secret_is_not_in_the_checkpoint(tmp_path):
    model = sg.create_model("signn", read_nodes(), train_ratio=0.6)
    model.save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert model.split.salt.get_secret().encode() not in stored
    assert len(safetensors.numpy.load_file(tmp_path / "model.safetensors")["split.test"]) == 60


def test_no_hash_covers_a_single_edge(tmp_path):
    first = pd.DataFrame({"src": [0], "dst": [1], "time": [-1]})
    sg.create_model("signn", read_nodes(pd.concat([first, EDGES]))).save(tmp_path)
    history = json.loads((tmp_path / "config.json").read_text())["schema"]["history"]
    assert (history["counts"][0], history["endpoints"][0], history["times"][0]) == (1, "", "")


def test_another_set_of_ids_needs_the_machine_that_saved_the_checkpoint(tmp_path, monkeypatch):
    model = sg.create_model("signn", graph := read_nodes(), train_ratio=0.6)
    model.save(tmp_path / "run")
    corrected = read_nodes(pd.concat([EDGES, EDGES[:1].assign(dst=999)]), allow_corrections=True)
    salt._SECRETS.clear()
    split = sg.load_pretrained(tmp_path / "run").split
    assert corrected.ids[split.nodes(corrected, "test")].equals(
        graph.ids[split.nodes(graph, "test")]
    )
    move_to_another_machine(monkeypatch, tmp_path)
    with pytest.raises(sg.InputError, match="another set than the training data"):
        split.nodes(corrected, "test")
