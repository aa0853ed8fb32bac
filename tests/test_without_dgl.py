"""Python 3.13 and later install no DGL. Only the DGL interfaces may fail without it."""

import sys

import pytest

import signn_sj as sg
from tests.cuda.cases import make_task_graph
from tests.helpers import quick


@pytest.fixture(autouse=True)
def _no_dgl(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)


@pytest.mark.parametrize("task", ["node", "link", "forecast"])
def test_the_default_models_train_and_predict(task):
    graph = make_task_graph(task)
    model = sg.train(graph, **quick(None, task, epochs=1))
    assert len(model.predict(graph)) >= graph.num_nodes


def test_a_snapshot_raises_with_the_install_command(graph):
    with pytest.raises(sg.InputError, match=r"pip install .?dgl"):
        graph.snapshot(0)


def test_the_dgl_engine_raises_with_the_install_command(model, graph):
    with pytest.raises(sg.InputError, match=r"pip install .?dgl"):
        model.predict(graph, engine="dgl")
