import json
from pathlib import Path

import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.data.io import atomic
from signn_sj.utils import memory
from tests.helpers import QUICK, planted


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "run")
    return tmp_path / "run"


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: (f / "model.safetensors").write_bytes(
                (f / "model.safetensors").read_bytes()[:-9]
            ),
            "truncated",
        ),
        (lambda f: (f / "model.safetensors").unlink(), "whole directory"),
        (lambda f: (f / "config.json").write_text("{"), "truncated"),
        (lambda f: (f / "config.json").write_text("[]"), "no checkpoint of ours"),
        (lambda f: edit_config(f, settings={"hidden": [3]}), "edited"),
        (lambda f: edit_config(f, format_version=99), "newer format"),
    ],
)
def test_a_damaged_checkpoint_is_named(saved, damage, message):
    damage(saved)
    with pytest.raises(sg.InputError, match=message):
        sg.load_pretrained(saved)


def test_nothing_is_overwritten_unasked(model, saved):
    assert atomic.list_directory(saved) == ["config.json", "model.safetensors"]
    with pytest.raises(sg.InputError, match="not empty"):
        model.save(saved)
    with atomic.lock_directory(saved), pytest.raises(sg.InputError, match="Another process"):
        model.save(saved, overwrite=True)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_save_cut_short_leaves_the_old_model_or_the_new(graph, saved, renames, monkeypatch):
    other, replace, left = sg.train(graph, "label_propagation"), Path.replace, iter(range(renames))

    def failing(self, target):
        if Path(target).parent == saved and next(left, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(KeyboardInterrupt):
            other.save(saved, overwrite=True)
    assert sg.load_pretrained(saved).settings.model == (
        "label_propagation" if renames == 2 else "signn_plus"
    )


@pytest.mark.parametrize("snapshots", [5, 6, 7, 8, 9])
def test_it_runs_on_fewer_or_more_snapshots(model, snapshots):
    edges, labels = planted()
    later = [planted(180, seed=t)[0].tail(100).assign(time=t) for t in range(6, snapshots)]
    graph = sg.read_edges(
        pd.concat([edges[edges["time"] < snapshots], *later]),
        labels=labels,
        snapshots=2,
        allow_corrections=snapshots < 6,
    )
    table = model.predict(graph, labels["node"][:100])
    assert (table["label"] == labels["label"][:100]).mean() > 0.9


def test_a_last_snapshot_may_fill_up_later():
    edges, labels = planted(snapshots=12)
    model = sg.train(sg.read_edges(edges[edges["time"] < 10], labels=labels, every=4), **QUICK)
    assert len(model.predict(sg.read_edges(edges, labels=labels))) == 150


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e, y: (e.drop(index=400), {"labels": y}), "edges in snapshot 2"),
        (lambda e, y: (e.assign(time=e["time"] - 1), {"labels": y}), "before the first snapshot"),
        (lambda e, y: (e, {"labels": y, "directed": True}), "without directed"),
        (lambda e, y: (e.assign(weight=2), {"labels": y}), "without edge weights"),
        (lambda e, y: (e.assign(relation="x"), {"labels": y}), "types are not the model's"),
        (
            lambda e, y: (e, {"labels": y, "features": y[["node"]].assign(x=1)}),
            r"no node features, but .* \(x\)",
        ),
        (lambda e, y: (e, {"labels": y.replace("red", "Red")}), "'Red' is not among"),
        (lambda e, y: (e, {}), "`labels=`"),
    ],
)
def test_a_mismatch_is_named(model, change, message):
    edges, options = change(*planted())
    with pytest.raises(sg.InputError, match=message):
        sg.evaluate(model, sg.read_edges(edges, **options))


def test_feature_columns_may_move_but_their_values_may_not_change():
    edges, labels = planted()
    features = pd.DataFrame({"node": range(150), "a": range(150), "b": [1.5, None, 3, 4, 0] * 30})
    model = sg.train(graph := sg.read_edges(edges, labels=labels, features=features), **QUICK)
    moved = sg.read_edges(edges, labels=labels, features=features[["b", "node", "a"]][::-1])
    pd.testing.assert_frame_equal(model.predict(moved), model.predict(graph))
    with pytest.raises(sg.InputError, match="node features differ in snapshot 0"):
        model.predict(sg.read_edges(edges, labels=labels, features=features.assign(a=0)))


def test_too_much_for_the_memory_is_refused_before_work(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(
        memory.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 10**5})
    )
    with pytest.raises(sg.InputError, match="GB are free"):
        sg.train(graph, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
