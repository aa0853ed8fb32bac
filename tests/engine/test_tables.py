import errno
import shutil
import tempfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import signn_sj as sg
from signn_sj import analysis
from signn_sj.engine.snapshot.packing import split_snapshot_windows
from signn_sj.limits import count_rows
from signn_sj.ops import tables
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import DiskTable, take_rows
from signn_sj.tasks.inference import embed_last
from tests.helpers import QUICK, planted


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 40), st.data())
def test_a_table_on_disk_reads_like_a_tensor(rows, columns, width, data):
    x, cut = torch.randn(rows, 2, columns), data.draw(st.integers(0, rows))
    table = DiskTable(x, *x.shape, width=width)
    table[cut:], table[:cut] = x[cut:], x[:cut]
    index = torch.tensor(data.draw(st.lists(st.integers(0, rows - 1))), dtype=torch.long)
    for indices in (index, index.sort().values, torch.arange(cut, rows)):
        assert torch.equal(take_rows(table, indices), x[indices])
        assert torch.equal(take_rows(x, indices), x[indices])
    assert torch.equal(table[cut // 2 : cut], x[cut // 2 : cut])


@given(st.lists(st.integers(0, 12), min_size=1, max_size=20), st.integers(1, 40))
def test_windows_cover_the_snapshots_within_their_size(born, size):
    rows = Rows(torch.tensor(born), range(2, 11))
    windows = split_snapshot_windows(rows, size)
    assert [t for window in windows for t in window] == list(rows.snapshots)
    for window in windows:
        part = Rows(rows.born, window)
        assert part.count <= size or part.count == Rows(rows.born, window[-1:]).count


@pytest.fixture
def limit_memory(monkeypatch):
    """A function that forces every table to disk, and returns the list of created panels."""

    def apply_limit():
        panels, create = [], tables.Panel.__init__
        monkeypatch.setenv("SIGNN_TABLE_MB", "0.004")
        monkeypatch.setattr(tables.Panel, "__init__", lambda *a: panels.append(a[2:]) or create(*a))
        return panels

    return apply_limit


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"model": "signn", "hidden": (12, 8, 4)},
        {"model": "spikenet"},
        {"model": "signn", "aggregator": "gat"},
        {"model": "signn", "neuron": "plif"},
    ],
    ids=str,
)
def test_results_do_not_depend_on_what_fits_in_memory(recipe, limit_memory):
    edges, labels = planted(nodes=75, edges=360)
    edges = edges.assign(weight=edges.index % 3 + 1, end=edges["time"] + 3)
    features = labels[["node"]].assign(x=labels["node"] % 5)
    graph = sg.read_edges(edges[:300], labels=labels[:50], features=features, directed=True)

    def compute_results():
        model = sg.train(graph, **QUICK | {"epochs": 1} | recipe)
        stream = sg.Stream(model, graph)
        stream.update(edges[300:])
        frames = [model.predict(graph), model.embed(graph), stream.predict()]
        return model.state_dict(), [*frames, analysis.neuron_census(model, graph)]

    weights, frames = compute_results()
    panels = limit_memory()
    weights_on_disk, tables_on_disk = compute_results()
    assert len(panels) > 10
    assert_close(weights_on_disk, weights)
    for actual, expected in zip(tables_on_disk, frames, strict=True):
        pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@pytest.mark.parametrize("hidden", [(6,), (6, 5), (6, 5, 4)])
@pytest.mark.parametrize("name", ["signn", "signn_plus"])
def test_only_the_nodes_near_the_seeds_get_inputs(name, hidden, limit_memory):
    edges, labels = planted(nodes=300, edges=400)
    graph = sg.read_edges(edges, labels=labels[labels["node"].isin(edges["src"])][::6])
    model = sg.create_model(name, graph, hidden=hidden, structure_dims=8)
    seeds = model.task.get_example_nodes(graph)
    all_nodes = torch.arange(graph.num_nodes)
    expected = embed_last(model, model.features(graph), all_nodes)
    near = set(seeds.tolist())
    for _ in hidden[1:]:
        is_adjacent = np.isin(graph.src, list(near)) | np.isin(graph.dst, list(near))
        near |= {*graph.src[is_adjacent], *graph.dst[is_adjacent]}

    panels = limit_memory()
    features = model.features(graph)
    model.task.prepare_features(model, features)
    assert_close(embed_last(model, features, seeds), expected[seeds])
    input_shape = (2, model.spec.get_label_free_width(graph))
    row_count = max(shape[0] for shape in panels if shape[1:] == input_shape)
    assert row_count == (graph.num_snapshots - graph.born[list(near)]).sum()
    assert_close(embed_last(model, features, all_nodes), expected)


def test_the_event_model_does_not_depend_on_what_fits_in_memory(graph, limit_memory):
    def predict():
        return sg.train(graph, "signn_event", **QUICK | {"epochs": 1}).predict(graph)

    expected = predict()
    panels = limit_memory()
    pd.testing.assert_frame_equal(predict(), expected, atol=1e-4)
    assert len(panels) > 10


def test_a_full_disk_raises_an_input_error(model, graph, limit_memory, monkeypatch):
    def raise_disk_full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    limit_memory()
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    with pytest.raises(sg.InputError, match=r"No space left.*SIGNN_CACHE"):
        model.predict(graph)


@pytest.mark.parametrize("name", ["signn", "graphsage", "mlp"])
def test_the_disk_needs_space_only_for_the_requested_inputs(name, limit_memory, monkeypatch):
    edges, labels = planted(nodes=600, edges=500)
    graph = sg.read_edges(edges, labels=labels[labels["node"].isin(edges["src"])][::12])
    model = sg.create_model(name, graph, hidden=(4, 4), structure_dims=64)
    nodes = graph.names[graph.labels >= 0]
    expected = model.predict(graph, nodes)
    limit_memory()
    all_bytes = 4 * 2 * count_rows(graph) * model.spec.get_width(graph)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=all_bytes // 2))
    pd.testing.assert_frame_equal(model.predict(graph, nodes), expected, atol=1e-4)
    with pytest.raises(sg.InputError, match=r"The inputs of .* GB of scratch files"):
        model.predict(graph)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(sg.InputError, match=r"snapshots need at least .* GB of scratch files"):
        sg.create_model(name, graph, structure_dims=64)


def test_many_classes_take_a_narrow_input_and_propagate_in_chunks(limit_memory):
    nodes, rng = np.arange(1200), np.random.default_rng(0)
    partners = (nodes + 200 * rng.integers(1, 6, (3, 1200))) % 1200
    edges = pd.DataFrame({"src": np.tile(nodes, 3), "dst": partners.ravel(), "time": 0})
    graph = sg.read_edges(edges, labels=dict(zip(nodes, nodes % 200, strict=True)))
    model = sg.train(graph, **QUICK | {"epochs": 1})
    inputs, all_nodes = model.features(graph), torch.from_numpy(nodes)
    assert inputs.snapshot_inputs.get_tables(0)[1].shape[2] == 2 * model.settings.head.label_dims
    assert model.report["validation"]["micro_f1"] > 80
    expected = inputs.propagated(all_nodes)
    limit_memory()
    assert_close(model.features(graph).propagated(all_nodes), expected)
