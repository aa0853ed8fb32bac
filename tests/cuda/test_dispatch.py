"""How many operators the host dispatches. On a GPU their overhead bounds a small step."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import signn_sj as sg
from signn_sj.nn import BLIFNode
from signn_sj.ops import blif, linear
from signn_sj.training.loop import Trainer


def is_operator(event):
    return event.name.startswith(("aten::", "signn::"))


def is_nested(event):
    parent = event.cpu_parent
    return parent is not None and (is_operator(parent) or is_nested(parent))


def list_top_level_operators(function):
    """Views included. `function` runs once before, to fill caches."""
    function()
    with profile(activities=[ProfilerActivity.CPU]) as recording:
        function()
    return [e.name for e in recording.events() if is_operator(e) and not is_nested(e)]


@pytest.mark.parametrize("backend", ["numba", "cupy"])
def test_a_neuron_at_rest_dispatches_at_most_20_operators(host, backend):
    node = BLIFNode(64, step_mode="m", backend=backend)
    x = torch.randn(27, 160, 64, requires_grad=True)
    grad = torch.randn_like(x)

    def run_pass():
        node.reset()
        torch.autograd.grad(node(x), [x, *node.parameters()], grad)

    names = list_top_level_operators(run_pass)
    assert "signn::blif_backward" in names
    assert len(names) <= 20, names
    assert not [name for name in names if any(word in name for word in ("zero", "full", "clone"))]


def test_a_layer_allocates_no_unused_state(graph, monkeypatch):
    model = sg.create_model("signn", graph, hidden=(8, 4), structure_dims=4)
    batch = next(iter(model.loader(graph)))
    state_shapes = []
    monkeypatch.setattr(
        blif,
        "empty",
        lambda prototype, *shape: state_shapes.append(shape) or prototype.new_empty(shape),
    )
    model.loss(batch).backward()
    assert not state_shapes
    BLIFNode(8, step_mode="m")(torch.ones(3, 2, 8))
    assert state_shapes == [(2, 8), (2, 8)]


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "limit"), [("adamw", 400), ("muon", 440)])
def test_a_step_of_signn_on_pubmed_dispatches_few_operators(optimizer, limit, monkeypatch):
    monkeypatch.setattr(linear, "_HAS_AVX512", False)  # As on a GPU, a product is not tiled.
    graph = sg.load_dataset("pubmed")
    model = sg.create_model("signn", graph, optimizer=optimizer)
    trainer = Trainer(model, model.loader(graph))
    names = list_top_level_operators(lambda: trainer.run_epoch(0))
    assert names.count("signn::blif") == 6 * len(trainer.loader)
    assert len(names) <= limit * len(trainer.loader)
