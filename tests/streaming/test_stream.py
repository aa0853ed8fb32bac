import numpy as np
import pandas as pd
import psutil
import pytest

import signn_sj as sg
from signn_sj.features.diffusion import Diffusion
from signn_sj.models.snapshot_scan import SnapshotScan
from tests.helpers import QUICK, confirm, planted, quick

EDGES, LABELS = planted(snapshots=16, edges=1200)
KNOWN = LABELS[:70]


def during(start, stop, edges=EDGES):
    return edges[edges["time"].between(start, stop - 1)]


def history(stop=8, edges=EDGES, labels=KNOWN, **options):
    return sg.read_edges(during(0, stop, edges), labels=labels, every=2, **options)


@pytest.fixture(scope="module")
def model():
    return sg.train(history(), **QUICK)


def assert_same(stream, graph):
    pd.testing.assert_frame_equal(
        stream.predict(), stream.model.predict(graph), atol=1e-4, check_dtype=False
    )


@pytest.mark.parametrize(
    "recipe",
    [
        {"model": "signn"},
        {"model": "spikenet"},
        {"aggregator": "gcn", "activation": "none"},
        {"model": "label_propagation"},
        {"hidden": (6,)},
        {"hidden": (6, 5, 4), "merge": "attention"},
    ],
)
def test_half_snapshots_with_restarts_equal_one_run(recipe, tmp_path):
    model = sg.train(history(), **quick(**recipe))
    stream = sg.Stream(model, history())
    for t in range(8, 16):
        stream.update(during(t, t + 1))
        assert_same(stream, history(t + 1))
        if t % 3 == 0:
            stream.save(tmp_path)
            stream = sg.Stream.load(tmp_path, model)


def test_an_update_computes_only_the_new_snapshots(model, monkeypatch):
    stream, advance, computed = sg.Stream(model, history()), SnapshotScan.advance, []
    stream.predict()

    def record_snapshots(self, features, state, stop):
        computed.extend(range(state.snapshot_count, stop))
        return advance(self, features, state, stop)

    monkeypatch.setattr(SnapshotScan, "advance", record_snapshots)
    stream.update(during(12, 14))  # After two empty snapshots.
    assert_same(stream, history(14, EDGES.drop(during(8, 12).index)))
    assert computed == [4, 5, 6]


def test_a_loaded_stream_continues_its_structural_features(model, tmp_path, monkeypatch):
    sg.Stream(model, history()).save(tmp_path)
    stream = sg.Stream.load(tmp_path, model)
    stream.update(during(8, 10))
    smooth, smoothed = Diffusion._smooth, []
    monkeypatch.setattr(Diffusion, "_smooth", lambda *a: smoothed.append(a[-1]) or smooth(*a))
    stream.predict()
    assert smoothed == [3, 4]


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="needs memory_maps")
def test_a_loaded_stream_keeps_no_memory_map_of_its_file(model, tmp_path):
    """Windows cannot replace a mapped file."""
    sg.Stream(model, history()).save(tmp_path)
    stream = sg.Stream.load(tmp_path, model)
    assert not [x for x in psutil.Process().memory_maps() if str(tmp_path) in x.path]
    stream.save(tmp_path)


def test_labels_enter_from_their_update_on(model):
    stream = sg.Stream(model, history())
    stream.predict()
    assert stream.update(during(8, 10), labels=LABELS[60:90])["labels"] == 20
    stream.update(during(10, 12))
    stream.predict()
    stream.update(labels=LABELS[90:95])
    timed = LABELS[:95].assign(time=np.repeat([0, 9, 11], [70, 20, 5]))
    assert_same(stream, history(12, labels=timed))


def test_a_newcomers_label_is_not_taken_for_a_header(model, tmp_path):
    (path := tmp_path / "labels.csv").write_text("zoe,red\nyan,blue\n")
    assert sg.Stream(model, history()).update(labels=path)["labels"] == 2


def test_text_ids_may_join_integer_ones(model, tmp_path):
    stream, new = (
        sg.Stream(model, history()),
        pd.DataFrame({"src": ["007"], "dst": ["7"], "time": [9]}),
    )
    stream.predict()
    stream.update(new, allow_new_ids=True)
    stream.save(tmp_path)
    whole = pd.concat([during(0, 8).astype({"src": str, "dst": str}), new])
    assert_same(sg.Stream.load(tmp_path, model), confirm(history(10, whole), "allow_new_ids"))


def test_typed_weighted_graphs_with_features(tmp_path):
    edges = EDGES.assign(
        weight=EDGES.index % 4 + 1, relation=EDGES.index % 2, end=EDGES["time"] + 5
    )
    options = {"src_type": "user", "dst_type": "item", "node_type": "user"}
    features = pd.DataFrame({"node": range(150), "x": np.arange(150.0) % 4, "z": 1.0})
    model = sg.train(graph := history(8, edges, features=features[:80], **options), **QUICK)
    sg.Stream(model, graph).save(tmp_path)
    stream = sg.Stream.load(tmp_path, model)
    assert (
        stream.update(during(8, 12, edges), features=features[["z", "node", "x"]])["features"] == 70
    )
    assert stream.update(features=features)["features"] == 0
    timed = features.assign(time=np.where(features["node"] < 80, None, 8))
    assert_same(stream, history(12, edges, features=timed, **options))


def test_snapshot_files_stream_one_file_at_a_time(tmp_path):
    def write(t):
        during(t, t + 1)[["src", "dst"]].to_csv(path := tmp_path / f"day{t}.csv", index=False)
        return path

    for t in range(3):
        write(t)
    model = sg.train(graph := sg.read_edges(tmp_path, labels=KNOWN), **QUICK)
    stream = sg.Stream(model, graph)
    assert [stream.update(write(t))["edges"] for t in (3, 3, 4, 1)] == [75, 0, 75, 0]
    assert_same(stream, sg.read_edges(tmp_path, labels=KNOWN))


def test_repeats_are_never_counted_twice_in_silence(model):
    stream, batch = sg.Stream(model, history()), during(8, 9)
    stream.update(batch)
    swapped = batch.rename(columns={"src": "dst", "dst": "src"})[::-1]
    assert stream.update(swapped)["repeated_edges"] == len(batch)
    with pytest.raises(sg.InputError, match=f"{len(batch)} of the .* `overlap=.skip"):
        stream.update(during(8, 10))
    assert stream.update(during(0, 10), overlap="skip")["edges"] == len(during(9, 10))
    assert_same(stream, history(10))
    assert stream.update(during(9, 10), overlap="keep")["edges"] == len(during(9, 10))


def test_late_data_needs_a_replay_and_errors_change_nothing(model):
    stream = sg.Stream(model, history())
    stream.update(during(9, 14))
    before = stream.predict()
    for message, arguments in {
        "`replay=True`": {"edges": during(8, 9)},
        "another history": {"edges": pd.DataFrame([(0, 999, 1)]), "replay": True},
        "'pink' is not among": {"edges": during(14, 15), "labels": {140: "pink"}},
        "two labels": {"labels": pd.DataFrame({"node": 0, "label": ["blue", "green"]})},
        "limit is 1,000": {"edges": pd.DataFrame([(0, 1, 20240101)])},
        "differ in the column 'weight'": {"edges": during(14, 15).assign(weight=1)},
    }.items():
        with pytest.raises(sg.InputError, match=message):
            stream.update(**arguments)
    pd.testing.assert_frame_equal(stream.predict(), before)
    stream.update(during(8, 9), replay=True)
    assert_same(stream, history(14))


def test_saving_never_loses_anothers_work(model, tmp_path):
    sg.Stream(model, history()).save(tmp_path)
    first, second = (sg.Stream.load(tmp_path, model) for _ in range(2))
    first.update(during(8, 9))
    first.save(tmp_path)
    with pytest.raises(sg.InputError, match="later state"):
        second.save(tmp_path)
    with pytest.raises(sg.InputError, match="another checkpoint"):
        sg.Stream.load(tmp_path, sg.train(history(), **QUICK | {"seed": 1}))
    (state := tmp_path / "state.safetensors").write_bytes(state.read_bytes()[:-5])
    with pytest.raises(sg.InputError, match="truncated"):
        sg.Stream.load(tmp_path, model)


@pytest.mark.slow
def test_dblp_streamed_with_a_restart_equals_one_run(data, tmp_path):
    edges = pd.read_csv(data / "dblp_official/dblp.txt", sep=" ", names=["src", "dst", "time"])
    labels, step = data / "dblp_official/node2label.txt", (edges["time"] * 26).round()
    model = sg.train(
        graph := sg.read_edges(edges[step < 25], labels=labels), **QUICK | {"epochs": 1}
    )
    stream = sg.Stream(model, graph)
    stream.update(edges[step == 25])
    stream.save(tmp_path)
    stream = sg.Stream.load(tmp_path, model)
    stream.update(edges[step == 26])
    assert (
        stream.predict()["label"] == model.predict(sg.load_dataset("dblp"))["label"]
    ).mean() >= 0.999
