import math

import pytest
import torch
from spikingjelly.activation_based import functional, monitor, neuron, surrogate
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import signn_sj as sg
from signn_sj.nn import BLIFNode
from signn_sj.nn.stepping import run_sequence
from signn_sj.ops import blif_numba

backends = pytest.mark.parametrize("backend", ["torch", "numba"])


@backends
@pytest.mark.parametrize("step_mode", ["s", "m"])
def test_trace_matches_a_worked_example(backend, step_mode):
    # tau 1/2, gamma 3/4.      u             against  fires  theta after
    # x =  1        0 + (1 - 0) / 2 = 0.5      1       no     0.75
    # x =  1      0.5 + (1 - 0.5) / 2 = 0.75   0.75    yes    0.8125    (equality fires)
    # x = -2        0 + (-2 - 0) / 2 = -1      0.8125  yes    0.859375  (so does a negative)
    # x = -1        0 + (-1 - 0) / 2 = -0.5    0.859   no     0.64453125
    node = BLIFNode(1, init_gamma=0.75, step_mode=step_mode, backend=backend, store_v_seq=True)
    assert node.gamma.item() == pytest.approx(0.75)
    node.gamma_logit.data -= 2e-7  # So that rounding cannot lift the threshold above 0.75.
    spikes = run_sequence(node, torch.tensor([1.0, 1, -2, -1]).view(4, 1, 1))
    assert spikes.flatten().tolist() == [0, 1, 1, 0]
    assert node.v_seq.flatten().tolist() == [0.5, 0, 0, -0.5]
    assert node.theta.item() == pytest.approx(0.64453125)


@backends
def test_gradient_matches_its_formula(backend):
    x = torch.tensor([[1.0]], requires_grad=True)
    BLIFNode(1, backend=backend)(x).backward()
    above, below = (1 / (1 + (math.pi * z) ** 2) for z in (0.5 - 1, -1 - 0.5))
    assert x.grad.item() == pytest.approx(0.5 * (above - below))


def test_defaults_are_the_papers():
    node = BLIFNode(4)
    assert isinstance(node, neuron.BaseNode)
    assert_close(torch.stack([node.tau, node.gamma]), torch.tensor([[0.5] * 4, [0.73] * 4]))


@backends
def test_silence_never_turns_into_firing(backend):
    node = BLIFNode(2, step_mode="m", backend=backend)
    assert not node(torch.zeros(400, 1, 2)).any()
    assert node.theta.min().item() == pytest.approx(1e-6)


@backends
def test_steps_chunks_and_the_whole_sequence_agree(backend):
    x, node = 2 * torch.randn(9, 4, 2, 5), BLIFNode(5, step_mode="m", backend=backend)
    expected, v = node(x), node.v
    functional.reset_net(node)
    start = node(x[:4])
    functional.detach_net(node)
    functional.set_step_mode(node, "s")
    assert torch.equal(torch.cat([start, torch.stack([node(step) for step in x[4:]])]), expected)
    assert torch.equal(node.v, v)


@backends
def test_a_late_row_equals_a_sequence_that_starts_later(backend):
    x, node = 2 * torch.randn(8, 2, 6), BLIFNode(6, step_mode="m", backend=backend)
    spikes = node(x, first_step=torch.tensor([0, 3]))
    node.reset()
    assert not spikes[:3, 1].any()
    assert torch.equal(spikes[3:, 1], node(x[3:, 1:])[:, 0])


@backends
def test_a_batch_of_another_size_starts_at_rest(backend):
    x, node = 2 * torch.randn(5, 4, 3), BLIFNode(3, step_mode="m", backend=backend)
    expected = node(x)[:, :2]
    assert torch.equal(node(x[:, :2]), expected)


def test_training_ends_at_the_same_loss_on_each_backend():
    losses = []
    for backend in ("torch", "numba"):
        torch.manual_seed(0)
        net = nn.Sequential(
            nn.Linear(4, 16), BLIFNode(16, step_mode="m", backend=backend), nn.Linear(16, 2)
        ).double()
        x = torch.randn(6, 64, 4, dtype=torch.float64) * 3
        y = (x.mean(0)[:, 0] > 0).long()
        optimizer = torch.optim.Adam(net.parameters(), 0.05)
        history = []
        for _ in range(40):
            functional.reset_net(net)
            optimizer.zero_grad()
            history.append(nn.functional.cross_entropy(net(x).mean(0), y))
            history[-1].backward()
            optimizer.step()
        assert all(p.grad.abs().sum() > 0 for p in net.parameters())
        assert history[-1] < 0.7 * history[0]
        losses.append(history[-1])
    assert_close(*losses)


@backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_an_odd_width_and_strided_input(backend, dtype):
    linear, node = nn.Linear(4, 7), BLIFNode(7, step_mode="m", backend=backend)
    x = 4 * torch.randn(50, 6, 4)
    expected = node(linear(x).transpose(0, 1))
    node.reset()
    with torch.autocast("cpu", dtype):
        spikes = node(linear(x).transpose(0, 1))
    spikes.sum().backward()
    assert (spikes.dtype, node.v.dtype, node.theta.dtype) == (dtype, torch.float32, torch.float32)
    assert (spikes == expected).float().mean() > 0.97
    assert linear.weight.grad.isfinite().all()


@pytest.mark.parametrize(
    "function",
    [
        surrogate.PiecewiseQuadratic(), surrogate.PiecewiseExp(), surrogate.SoftSign(),
        surrogate.SuperSpike(), surrogate.NonzeroSignLogAbs(), surrogate.PiecewiseLeakyReLU(),
        surrogate.SquarewaveFourierSeries(), surrogate.S2NN(), surrogate.QPseudoSpike(),
        surrogate.LeakyKReLU(), surrogate.FakeNumericalGradient(), surrogate.LogTailedReLU(),
        surrogate.Rect(),
    ],
    ids=lambda function: type(function).__name__,
)  # fmt: skip
def test_spikingjellys_surrogates_give_the_same_gradients(function):
    x, results = (2 * torch.randn(5, 3, 4, dtype=torch.float64)).requires_grad_(), []
    for backend in ("torch", "numba"):
        node = BLIFNode(4, surrogate_function=function, step_mode="m", backend=backend).double()
        results.append(torch.autograd.grad(node(x).sum(), (x, *node.parameters())))
    assert_close(*results)


def test_auto_runs_a_smooth_surrogate_on_the_torch_backend():
    assert 0 < BLIFNode(1, surrogate_function=surrogate.ATan(spiking=False))(torch.ones(1, 1)) < 1


def test_an_explicit_kernel_rejects_a_smooth_surrogate():
    node = BLIFNode(1, surrogate_function=surrogate.ATan(spiking=False), backend="numba")
    with pytest.raises(RuntimeError, match="backend='torch'"):
        node(torch.ones(1, 1))


def test_an_explicit_kernel_rejects_another_device():
    with pytest.raises(RuntimeError, match="cpu tensors"):
        BLIFNode(1, backend="numba").to("meta")(torch.ones(1, 1, device="meta"))


def test_an_unknown_backend_is_rejected():
    with pytest.raises(ValueError, match="backend must be"):
        BLIFNode(1, backend="triton")


def test_mode_and_length_cause_no_recompilation():
    node = BLIFNode(4, step_mode="m")
    node(torch.randn(3, 2, 4))
    compiled = list(blif_numba._run_forward.parallel.signatures)
    node.eval().reset()
    with torch.no_grad():
        node(torch.randn(11, 5, 4))
    assert node.backend_for(node.v) == "numba"
    assert blif_numba._run_forward.parallel.signatures == compiled


@backends
def test_monitors_record(backend):
    net = nn.Sequential(
        nn.Linear(3, 4), BLIFNode(4, step_mode="m", backend=backend, store_v_seq=True)
    )
    monitor_classes = (
        monitor.OutputMonitor,
        monitor.InputMonitor,
        monitor.GradInputMonitor,
        monitor.GradOutputMonitor,
    )
    monitors = [monitor_class(net, neuron.BaseNode) for monitor_class in monitor_classes]
    monitors.append(monitor.AttributeMonitor("v_seq", False, net, BLIFNode))
    spikes = net(torch.randn(5, 2, 3))
    spikes.sum().backward()
    assert [m.records[0].shape for m in monitors] == [(5, 2, 4)] * 5
    assert torch.equal(monitors[0].records[0], spikes)


def test_a_wrong_width_is_rejected():
    with pytest.raises(ValueError, match=r"4 channels on axis -1 of a step, got \[2, 5\]"):
        BLIFNode(4)(torch.zeros(2, 5))


OVERRIDES = {
    "neuronal_charge": lambda self, x: BLIFNode.neuronal_charge(self, 0 * x),
    "neuronal_fire": lambda self: 0 * self.v,
    "single_step_forward": lambda self, x: 0 * x,
    "single_step_functional_forward": lambda self, inputs, states: ((0 * inputs[0],), states),
    "multi_step_functional_forward": lambda self, inputs, states: ((0 * inputs[0],), states),
    "multi_step_forward": lambda self, x: 0 * x,
    "forward": lambda self, x: 0 * x,
}


@pytest.mark.parametrize("method", OVERRIDES)
@pytest.mark.parametrize("on_instance", [False, True])
def test_an_override_always_runs(method, on_instance, graph):
    def make_silent_neuron(channels):
        if not on_instance:
            return type("Silent", (BLIFNode,), {method: OVERRIDES[method]})(channels, step_mode="m")
        node = BLIFNode(channels, step_mode="m")
        setattr(node, method, OVERRIDES[method].__get__(node))
        return node

    assert not make_silent_neuron(3)(9 * torch.randn(4, 5, 3)).any()
    model = sg.create_model(
        "signn", graph, neuron=make_silent_neuron, hidden=(3,), structure_dims=8
    )
    for _ in ("fused", "monitored"):
        assert not model.embed(graph).iloc[:, 1:].to_numpy().any()
        monitor.OutputMonitor(model, BLIFNode)


def test_a_named_kernel_rejects_an_override():
    silent_class = type("Silent", (BLIFNode,), {"neuronal_fire": OVERRIDES["neuronal_fire"]})
    with pytest.raises(RuntimeError, match="own neuronal_fire"):
        silent_class(1, backend="numba")(torch.ones(1, 1))


@backends
def test_an_assigned_threshold_counts_with_or_without_a_reset(backend):
    x, node = torch.randn(6, 200, 4), BLIFNode(4, step_mode="m", backend=backend)
    expected = BLIFNode(4, v_threshold=2.0, step_mode="m")(x)
    node.v_threshold = 2.0
    assert torch.equal(node(x), expected)
    assert torch.equal(node(x[:, :199]), expected[:, :199])
    node.v_threshold = 50.0
    node.reset()
    assert (expected.any(), node(x).any()) == (True, False)


@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_threshold_that_is_a_parameter_trains(shape, graph):
    def make_neuron(channels, backend="auto"):
        threshold = nn.Parameter(torch.ones(shape))
        return BLIFNode(channels, v_threshold=threshold, step_mode="m", backend=backend)

    x = torch.randn(5, 9, 4)
    nodes = [make_neuron(4, backend) for backend in ("torch", "numba")]
    assert_close(*(torch.autograd.grad(node(x).sum(), node.v_threshold) for node in nodes))
    model = sg.train(graph, "signn", neuron=make_neuron, hidden=(4,), epochs=1, progress=False)
    assert (model.encoder.layers[0].neuron.v_threshold != 1).all()


@backends
def test_the_channels_may_be_on_any_axis(backend):
    images = 2 * torch.randn(3, 2, 8, 8, 8)  # [T, N, C, H, W]
    options = {"step_mode": "m", "backend": backend, "store_v_seq": True}
    first, last = (BLIFNode(8, channel_dim=axis, **options) for axis in (1, -1))
    first.tau_logit.data.normal_()
    last.load_state_dict(first.state_dict())
    assert torch.equal(first(images), last(images.movedim(2, -1)).movedim(-1, 2))
    assert_close((first.v, first.v_seq), (last.v.movedim(-1, 1), last.v_seq.movedim(-1, 2)))
    functional.detach_net(first)


def test_an_ambiguous_channel_axis_is_rejected():
    with pytest.raises(ValueError, match="channel_dim=1"):
        BLIFNode(8)(torch.zeros(2, 8, 8, 8))


@backends
def test_the_channels_may_share_their_rates(backend):
    images = 2 * torch.randn(3, 2, 8, 8, 8)
    options = {"step_mode": "m", "backend": backend}
    shared = BLIFNode(**options)
    assert torch.equal(shared(images), BLIFNode(8, channel_dim=1, **options)(images))
    assert torch.autograd.grad(shared(images).sum(), shared.tau_logit)[0].shape == (1,)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradients_under_checkpointing_are_exact_or_rejected(backend, use_reentrant):
    current = (2 * torch.randn(6, 50, 4)).requires_grad_()
    node = BLIFNode(4, step_mode="m", backend=backend)
    (expected,) = torch.autograd.grad(node(current).sum(), current)

    def run_from_rest(x):
        node.reset()
        return node(x)

    checkpoint(run_from_rest, current, use_reentrant=use_reentrant).sum().backward()
    torch.testing.assert_close(current.grad, expected)
    node.reset()
    with pytest.raises(RuntimeError, match="from another state"):
        checkpoint(node, current, use_reentrant=use_reentrant).sum().backward()
