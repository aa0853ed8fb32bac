"""Padded and replayed training steps. Each test runs on the CPU, and again on a GPU if there is one."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.ops import messages_cupy
from signn_sj.training import step as step_module
from signn_sj.training.step import GradientStep
from tests.cuda.cases import MAIN_MODELS, create_model, make_task_graph
from tests.helpers import quick

pytestmark = pytest.mark.slow

VARIANTS = [
    ("signn", "node", {"fanout": 3, "hidden": (8, 6, 4), "merge": "attention"}),
    ("signn", "node", {"activation": "relu"}),
    ("signn", "node", {"surrogate": "erf", "hidden": (8,)}),
    ("signn", "link", {}),
    ("spikenet", "link", {}),
    ("signn_event", "node", {"hidden": (4,), "structure_dims": 16}),
    ("signn_event", "link", {"hidden": (4,), "protocol": "dyglib"}),
    ("signn_event", "link", {"activation": "none"}),
    ("blocks", "forecast", {"temporal": "lstm", "aggregator": "gat"}),
    ("blocks", "forecast", {"temporal": "gru", "aggregator": "gcn", "output": "recurrent"}),
    ("blocks", "forecast", {"temporal": "convlstm", "aggregator": "mean"}),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    request.getfixturevalue("gpu" if request.param == "cuda" else "fake_cuda_graphs")
    monkeypatch.setenv("SIGNN_CUDA_GRAPHS", "1")
    if request.param == "cpu":
        monkeypatch.setattr(step_module, "is_replayable", lambda model: True)
    return request.param


def compute_gradients(step, batch, seed):
    torch.manual_seed(seed)
    loss = step.compute_gradients(*batch)
    return loss.clone(), {
        k: p.grad.clone() for k, p in step.model.named_parameters() if p.grad is not None
    }


@pytest.mark.parametrize(
    ("recipe", "task", "changes"), [*((*case, {}) for case in MAIN_MODELS), *VARIANTS], ids=str
)
def test_replayed_steps_have_the_gradients_of_eager_steps(device, recipe, task, changes):
    check_replayed_gradients(device, recipe, task, changes)


@pytest.mark.parametrize(("recipe", "task"), [("signn", "node"), ("signn_event", "link")])
def test_the_cuda_sources_take_padded_batches(
    host, fake_cuda_graphs, poisoned, monkeypatch, recipe, task
):
    monkeypatch.setattr(step_module, "is_replayable", lambda model: True)
    monkeypatch.setattr(messages_cupy, "SEGMENT_SIZE", 4)
    monkeypatch.setattr(messages_cupy, "MIN_SEGMENTS", 1)
    check_replayed_gradients(host, recipe, task, {})


def check_replayed_gradients(device, recipe, task, changes):
    model, loader = create_model(recipe, task, device, **changes)
    for module in model.modules():  # Padding changes which random numbers each row gets.
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    for parameter in model.parameters():  # Some start at zero, which hides the others' gradients.
        parameter.data += 0.02 * torch.randn_like(parameter)
    batches = [batch for _ in range(4) for batch in loader.draw()[:8]]
    step = GradientStep(model, loader)
    expected = [compute_gradients(step, batch, i) for i, batch in enumerate(batches)]
    with step.run_epoch():
        actual = [compute_gradients(step, batch, i) for i, batch in enumerate(batches)]
    assert step.replayer.replay_count >= 4
    assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_replayed_run_learns(device, graph, precision):
    if (device, precision) == ("cpu", "tf32"):
        pytest.skip("tf32 needs a GPU")
    model = sg.train(
        graph, train_ratio=0.6, device=device, **quick("signn", epochs=10, precision=precision)
    )
    assert model.report["micro_f1"] > 75


def test_a_change_between_epochs_reaches_the_replayed_step(device):
    model, loader = create_model("signn", "node", device)
    step = GradientStep(model, loader)
    batch = loader.draw()[0]
    for is_trained in (True, False):
        model.encoder.layers[0].requires_grad_(is_trained)
        with step.run_epoch():
            for _ in range(3):
                step.compute_gradients(*batch)
        assert (model.encoder.layers[0].linear.weight.grad is not None) == is_trained


def test_most_steps_of_a_run_are_replays(device):
    graph = sg.load_dataset("pubmed")
    model = sg.create_model("signn", graph, device=device, hidden=(4, 4), structure_dims=4)
    loader = model.loader(graph)
    step = GradientStep(model, loader)
    batches = [batch for _ in range(5) for batch in loader.draw()]
    with step.run_epoch():
        losses = [float(step.compute_gradients(*batch)) for batch in batches]
    assert step.replayer.replay_count >= 0.8 * len(batches)
    assert len(np.unique(losses)) == len(batches)


@pytest.mark.parametrize(("recipe", "task"), MAIN_MODELS)
def test_bfloat16_approximates_float32(device, recipe, task):
    losses, gradients = [], []
    for precision in ("float32", "bfloat16"):
        model, loader = create_model(recipe, task, device, precision=precision)
        step = GradientStep(model.eval(), loader)
        torch.manual_seed(0)
        for parameter in model.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
        with step.run_epoch():
            results = [compute_gradients(step, batch, 0) for batch in loader.draw()[:4]]
        losses.append(sum(loss for loss, _ in results))
        gradients.append(torch.cat([g.flatten() for _, named in results for g in named.values()]))
    assert_close(*losses, rtol=0.02, atol=0)
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95  # Rounding flips some spikes.


def test_tf32_is_rejected_on_the_cpu():
    with pytest.raises(sg.InputError, match="precision=tf32 needs"):
        sg.train(make_task_graph("node"), **quick("signn", precision="tf32"))
