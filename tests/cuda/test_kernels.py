"""Each test runs on the host through `host_cupy`, and again on a GPU if there is one."""

import dgl
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from spikingjelly.activation_based import functional, surrogate
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.nn import BLIFNode
from signn_sj.ops import messages_cupy
from signn_sj.ops.rows import Rows
from tests.helpers import QUICK, neighbour_means, odd_graphs
from tests.ops.checks import (
    activate,
    check_aggregate,
    check_dense,
    check_events,
    check_gated,
    check_leaky,
    neuron_cases,
)

pytestmark = pytest.mark.slow

CASE = {
    "seed": 0,
    "ragged": True,
    "bidirectional": True,
    "v_reset": 0.0,
    "detach_reset": False,
    "surrogate": surrogate.ATan(),
}


@pytest.mark.parametrize("check", [check_dense, check_gated, check_events, check_leaky])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@settings(max_examples=6)  # Most examples compile their own kernels.
@given(case=neuron_cases)
@example(case=CASE | {"steps": 1, "nodes": 3, "width": 7})
@example(case=CASE | {"steps": 17, "nodes": 0, "width": 8})
@example(case=CASE | {"steps": 17, "nodes": 40, "width": 8})
def test_the_neuron_equals_the_reference(device, poisoned, check, dtype, case):
    check(case, "cupy", dtype, device)


@pytest.mark.parametrize("segment_size", [3, 256])
@settings(max_examples=15)
@given(
    graph=odd_graphs(),
    start=st.integers(0, 3),
    stride=st.integers(1, 3),
    width=st.sampled_from([1, 5, 32]),
)
def test_aggregation_equals_the_reference(
    device, poisoned, monkeypatch, segment_size, graph, start, stride, width
):
    monkeypatch.setattr(messages_cupy, "SEGMENT_SIZE", segment_size)
    monkeypatch.setattr(messages_cupy, "MIN_SEGMENTS", 1)
    check_aggregate(graph, start, stride, width, "cupy", device=device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [7, 16])
def test_sixteen_bits_round_once_and_keep_float32_state(device, dtype, width):
    rows = Rows(torch.randint(19, (9,), device=device), range(19))
    x, results = (2 * torch.randn(rows.count, 2 * width, device=device)).to(dtype), []
    for backend, inputs in (("cupy", x), ("torch", x.float())):
        node = BLIFNode(width, step_mode="m", backend=backend).to(device)
        out, state = activate(node, inputs.requires_grad_(), rows)
        grad_x, *grads = torch.autograd.grad(out.sum(), (inputs, *node.parameters()))
        results.append(((out.to(dtype), grad_x.to(dtype)), (*state, *grads)))
    assert_close(results[0][0], results[1][0])
    assert_close(results[0][1], results[1][1], rtol=1e-3, atol=1e-4)


def test_strided_and_misaligned_input(device):
    memory, node = (
        2 * torch.randn(6 * 5 * 8 + 1, device=device),
        BLIFNode(8, step_mode="m").to(device),
    )
    for x in (memory[1:].view(6, 5, 8), memory[:-1].view(5, 6, 8).transpose(0, 1)):
        results = []
        for node.backend in ("cupy", "torch"):
            node.reset()
            results.append((out := node(x), *torch.autograd.grad(out.sum(), node.parameters())))
        assert_close(*results, rtol=1e-3, atol=1e-4)


def test_autocast_and_torch_compile(device):
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), BLIFNode(8, step_mode="m")).to(device)
    x, results = 4 * torch.randn(9, 5, 4, device=device), []
    assert net[1].backend_for(x) == "cupy"
    for run in (net, torch.compile(net, fullgraph=True, backend="aot_eager")):
        functional.reset_net(net)
        with torch.autocast(device, torch.bfloat16):
            spikes = run(x)
        results.append((spikes, net[1].v, *torch.autograd.grad(spikes.sum(), net.parameters())))
    assert (spikes.dtype, net[1].v.dtype) == (torch.bfloat16, torch.float32)
    assert_close(*results)


@pytest.mark.dgl
def test_taconv_aggregates_device_features_on_a_host_graph(device):
    graph, weight = dgl.rand_graph(12, 50).remove_self_loop(), torch.rand(50) + 0.1
    weight = weight[: graph.num_edges()]
    adjacency = torch.zeros(12, 12).index_put_(graph.edges()[::-1], weight, accumulate=True)
    degree, x = graph.in_degrees()[:, None], torch.randn(12, 8, requires_grad=True)
    expected = (x + degree * (adjacency @ x) / adjacency.sum(1, keepdim=True).clamp_min(1e-9)) / (
        degree + 1
    )
    actual = neighbour_means(graph, x.to(device), 0.5, weight).cpu()
    assert_close(*((y, *torch.autograd.grad(y.square().sum(), x)) for y in (actual, expected)))


def test_training_and_streaming_run_on_the_kernels(device, graph):
    model = sg.train(graph, train_ratio=0.6, device=device, **QUICK)
    assert (model.report["backend"], model.report["micro_f1"] > 75) == ("cupy", True)
    labels = model.predict(graph)["label"]
    assert (model.predict(graph, engine="dgl")["label"] == labels).all()
    assert (sg.Stream(model, graph).predict()["label"] == labels).all()
