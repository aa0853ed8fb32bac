import math

import pytest
import torch
from spikingjelly.activation_based import functional, monitor
from torch.testing import assert_close

from signn_sj.nn import BLIFNode, EventLayer
from signn_sj.ops.leaky import leaky_sum
from signn_sj.ops.rows import Rows

backends = pytest.mark.parametrize("backend", ["numba", "torch"])


@backends
@pytest.mark.parametrize("step_mode", ["s", "m"])
def test_a_dt_of_one_is_the_ordinary_neuron(backend, step_mode):
    x = (2 * torch.randn(20, 6, 5)).requires_grad_()
    results = []
    for timing in ({}, {"dt": torch.ones(20, 6)}):
        node = BLIFNode(5, v_reset=0.25, step_mode=step_mode, backend=backend)
        if step_mode == "m":
            spikes = node(x, **timing)
        else:
            spikes = torch.stack(
                [node(x[t], **{k: v[t] for k, v in timing.items()}) for t in range(20)]
            )
        results.append(
            (
                (spikes, node.v, node.theta),
                torch.autograd.grad(spikes.sum(), (x, *node.parameters())),
            )
        )
    assert_close(results[0][0], results[1][0], rtol=0, atol=0)
    assert_close(results[0][1], results[1][1])


@backends
def test_the_voltage_matches_a_worked_example(backend):
    """Half is kept for each unit of time, and half of the input is taken in."""
    node = BLIFNode(
        1, v_threshold=99.0, step_mode="m", backend=backend, store_v_seq=True, time_unit=10.0
    )
    node(torch.tensor([8.0, 0, 2, 4])[:, None, None], dt=torch.tensor([[0.0], [20], [0], [1e9]]))
    assert_close(node.v_seq.flatten(), torch.tensor([4.0, 1, 2, 2]))


def test_a_dt_of_another_shape_is_rejected():
    with pytest.raises(ValueError, match=r"dt must be \[3, 2\]"):
        BLIFNode(4, step_mode="m")(torch.ones(3, 2, 4), dt=torch.ones(3))


@backends
def test_a_leaky_sum_matches_a_worked_example(backend):
    x = torch.tensor([[8.0], [1], [1], [5]])
    dt = torch.tensor([7.0, 2, 0, 7])
    y = leaky_sum(
        x, dt, torch.tensor([math.log(2)]), Rows.of_lengths(torch.tensor([3, 1])), backend
    )
    assert_close(y.flatten(), torch.tensor([8.0, 3, 4, 5]))


def make_layer(neuron=BLIFNode):
    torch.manual_seed(0)
    return EventLayer(3, torch.logspace(0, -2, 8), neuron(8, step_mode="m"))


def test_a_monitor_sees_the_spikes_of_every_row_and_changes_nothing():
    layer = make_layer()
    inputs = (3 * torch.randn(9, 3), torch.rand(9), Rows.of_lengths(torch.tensor([2, 6, 1])))
    expected = layer(*inputs)
    recorder = monitor.OutputMonitor(layer, BLIFNode)
    assert_close(layer(*inputs), expected)
    (spikes,) = recorder.records
    assert torch.equal(spikes, (expected.output != 0).float())
    assert 0 < spikes.mean() < 1
    functional.reset_net(layer)


def test_a_subclass_runs_its_own_equations():
    class StatelessNode(BLIFNode):
        def neuronal_leak(self, dt):
            self.v = 0 * self.v

    x, rows = 3 * torch.randn(40, 3), Rows.of_lengths(torch.tensor([15, 25]))
    actual = make_layer(StatelessNode)(x, torch.zeros(40), rows).output
    assert_close(actual, make_layer()(x, torch.full((40,), 1e6), rows).output)
    assert not torch.allclose(actual, make_layer()(x, torch.zeros(40), rows).output)


def test_a_scan_continues_from_its_state():
    layer = make_layer()
    x, dt = 3 * torch.randn(10, 3), torch.rand(10) / 10
    expected = layer(x, dt, Rows.of_lengths(torch.tensor([10])))
    first = layer(x[:4], dt[:4], Rows.of_lengths(torch.tensor([4])))
    second = layer(x[4:], dt[4:], Rows.of_lengths(torch.tensor([6])), first.state)
    assert_close((second.trace, second.state), (expected.trace[4:], expected.state))


@pytest.mark.parametrize("activation", ["relu", "none", "unknown"])
def test_an_activation_that_would_ignore_the_neuron_is_rejected(activation):
    with pytest.raises(ValueError, match="activation"):
        EventLayer(3, torch.ones(8), BLIFNode(8, step_mode="m"), activation=activation)
