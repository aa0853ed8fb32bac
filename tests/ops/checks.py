"""Comparisons of a kernel backend with the torch reference. Every backend's tests call these."""

import torch
from hypothesis import strategies as st
from spikingjelly.activation_based import surrogate
from torch.testing import assert_close

from signn_sj.data.graph.adjacency import compute_mean_scale
from signn_sj.engine.snapshot import neurons
from signn_sj.nn import BLIFNode, EventLayer
from signn_sj.nn.temporal_activation import temporal_activation
from signn_sj.ops.dropout import apply_dropout
from signn_sj.ops.leaky import leaky_sum
from signn_sj.ops.messages import aggregate
from signn_sj.ops.rows import Rows

SURROGATES = [surrogate.ATan(), surrogate.ATan(4.0), surrogate.Sigmoid(), surrogate.Erf()]

neuron_cases = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**16),
        "steps": st.sampled_from([1, 2, 7, 30]),
        "nodes": st.sampled_from([0, 1, 5, 70]),
        "width": st.sampled_from([1, 3, 8, 33, 64]),
        "ragged": st.booleans(),
        "v_reset": st.sampled_from([0.0, 0.25]),
        "bidirectional": st.booleans(),
        "detach_reset": st.booleans(),
        "surrogate": st.sampled_from(SURROGATES),
    }
)


def _make_neuron(case, backend, device, dtype, **options):
    torch.manual_seed(case["seed"])
    node = BLIFNode(
        case["width"], v_reset=case["v_reset"], surrogate_function=case["surrogate"],
        detach_reset=case["detach_reset"], step_mode="m", backend=backend,
        bidirectional=case["bidirectional"], **options,
    )  # fmt: skip
    for parameter in node.parameters():
        parameter.data.normal_()
    shape = case["nodes"], case["width"]
    state = [
        (x.to(device, dtype).requires_grad_())
        for x in (torch.randn(shape), torch.rand(shape) + 0.1)
    ]
    first = torch.randint(case["steps"] + 1, shape[:1]).to(device) if case["ragged"] else None
    return node.to(device, dtype), tuple(state), first


def append_gradients(outputs, inputs):
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator).to(out)).sum() for out in outputs)
    return *outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)


def _assert_same(actual, reference, dtype):
    for a, b in zip(actual, reference, strict=True):
        size = float(b.detach().abs().max()) if b.numel() else 0.0
        assert_close(a, b, rtol=0, atol=(1e-10 if dtype == torch.float64 else 2e-4) * max(size, 1))


def check_dense(case, backend, dtype=torch.float32, device="cpu"):
    """Spikes, the voltage trace, the last state, and the gradients of input, state, tau and gamma.

    Every third case has uneven times.
    """
    results = []
    for name in (backend, "torch"):
        node, state, first = _make_neuron(
            case, name, device, dtype, store_v_seq=case["seed"] % 2 == 0
        )
        x = (
            (2 * torch.randn(case["steps"], case["nodes"], case["width"]))
            .to(device, dtype)
            .requires_grad_()
        )
        node.v, node.theta = state
        dt = (3 * torch.rand(x.shape[:2])).to(x.detach()) if case["seed"] % 3 == 0 else None
        outputs = (
            node(x, first_step=first, dt=dt),
            node.v,
            node.theta,
            *([node.v_seq] * node.store_v_seq),
        )
        results.append(append_gradients(outputs, (x, *state, *node.parameters())))
    assert torch.equal(results[0][0], results[1][0])
    _assert_same(*results, dtype)


def activate(node, z, rows, start=None, dropout=0.0):
    """Temporal activation on packed rows: by the kernel, or on the torch backend by the equations."""
    if node.backend != "torch":
        return neurons.run_fused(node, z, node.channels, rows, start, dropout)
    spikes, last = neurons.run_module(node, z[:, : node.channels], rows, start)
    out = temporal_activation(z, lambda _: spikes) if z.shape[1] > node.channels else spikes
    return apply_dropout(out, dropout), last


def check_gated(case, backend, dtype=torch.float32, device="cpu"):
    results = []
    for name in (backend, "torch"):
        node, state, first = _make_neuron(case, name, device, dtype)
        born = (
            torch.zeros(case["nodes"], dtype=torch.long, device=device) if first is None else first
        )
        rows = Rows(born, range(case["steps"]))
        x = (
            (2 * torch.randn(rows.count, (2 if case["seed"] % 3 else 1) * case["width"]))
            .to(device, dtype)
            .requires_grad_()
        )
        out, last = activate(node, x, rows, state, dropout=0.4 * (case["seed"] % 2))
        current = x[:, : case["width"]]
        spikes, u, theta = (
            neurons.trace_neuron(node, current, rows, state) if rows.count else [current] * 3
        )
        results.append(
            (*append_gradients((out, *last, spikes), (x, *state, *node.parameters())), u, theta)
        )
    assert torch.equal(results[0][0] != 0, results[1][0] != 0)
    _assert_same(*results, dtype)


def _make_sequences(case, device):
    """Keys with at least one row each, and the times between their rows."""
    rows = Rows.of_lengths(torch.randint(1, case["steps"] + 1, (case["nodes"],)).to(device))
    return rows, torch.rand(rows.count).pow(4).to(device)


def check_events(case, backend, dtype=torch.float32, device="cpu"):
    """An event layer's output, traces and last state, and the gradients of all that it reads."""
    results = []
    for name in (backend, "torch"):
        node, state, _ = _make_neuron(case, name, device, dtype)
        activation = "blif" if case["seed"] % 3 else "spikes"
        layer = EventLayer(3, torch.logspace(0, -3, case["width"]), node, activation)
        layer.to(device, dtype)
        rows, dt = _make_sequences(case, device)
        x, trace = (
            torch.randn(shape).to(device, dtype).requires_grad_()
            for shape in ((rows.count, 3), state[0].shape)
        )
        out, traces, last = layer(x, dt.to(dtype), rows, (trace, *state))
        results.append(
            append_gradients((out, traces, *last), (x, trace, *state, *layer.parameters()))
        )
    assert torch.equal(results[0][0] != 0, results[1][0] != 0)
    _assert_same(*results, dtype)


def check_leaky(case, backend, dtype=torch.float32, device="cpu"):
    torch.manual_seed(case["seed"])
    rows, dt = _make_sequences(case, device)
    x, rate = (
        values.to(device, dtype).requires_grad_()
        for values in (torch.randn(rows.count, case["width"]), 9 * torch.rand(case["width"]))
    )
    sums = (leaky_sum(x, dt.to(dtype), rate, rows, name) for name in (backend, "torch"))
    _assert_same(*(append_gradients([y], (x, rate)) for y in sums), dtype)


def check_aggregate(graph, start, stride, width, backend, dtype=torch.float32, device="cpu"):
    adjacency = graph.adjacency
    device = torch.device(device)
    full_rows = Rows(adjacency.born, range(graph.num_snapshots)).to(device)
    rows = Rows(adjacency.born, range(start, graph.num_snapshots, stride)).to(device)
    index = rows.get_indices_in(full_rows)
    scale = compute_mean_scale(adjacency.count_neighbors(full_rows), 0.3).to(device)[index]
    x = torch.randn(rows.count, width).to(device, dtype).requires_grad_()
    results = [
        append_gradients(
            [aggregate(x, adjacency.messages.to(device), rows, rows, scale, name)], [x]
        )
        for name in (backend, "torch")
    ]
    _assert_same(*results, torch.float32)  # The factors are float32 on every backend.
