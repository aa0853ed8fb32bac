"""Every combination of the BLIF kernels' optional arguments, against the equations.

The neuron's own options, the tilings and the widths rotate through those combinations.
"""

import itertools

import pytest
import torch
from spikingjelly.activation_based import surrogate
from torch.testing import assert_close

from signn_sj.engine.snapshot.packing import pack_rows, unpack_rows
from signn_sj.nn import BLIFNode
from signn_sj.ops import blif, blif_cupy
from signn_sj.ops.dropout import apply_dropout
from signn_sj.ops.rows import Rows
from tests.ops.checks import append_gradients

pytestmark = pytest.mark.slow
STEPS, NODES = 37, 11
LAYOUTS = [
    *(("dense", *extra) for extra in [(), ("first",), ("traces",), ("first", "traces")]),
    *(("packed", *extra) for extra in [(), ("gate",), ("dropout",), ("gate", "dropout")]),
]
COMBINATIONS = [
    sum(parts, ())
    for parts in itertools.product(
        LAYOUTS, [(), ("dt",)], [(), ("theta0",), ("v0", "theta0")], [(), ("final",)]
    )
]
NEURON_OPTIONS = [
    {"surrogate_function": function, "bidirectional": is_bidirectional, "detach_reset": detaches}
    for function in (surrogate.ATan(), surrogate.Sigmoid(), surrogate.Erf())
    for is_bidirectional, detaches in itertools.product([True, False], repeat=2)
]


def run_case(flags, index, backend, device):
    torch.manual_seed(index)
    width = (8, 6, 5)[index % 7 % 3]
    options = NEURON_OPTIONS[index % 13 % len(NEURON_OPTIONS)]
    node = BLIFNode(
        width,
        v_reset=0.25,
        step_mode="m",
        backend=backend,
        store_v_seq="traces" in flags,
        **options,
    ).to(device)
    leaves = [parameter.requires_grad_() for parameter in node.parameters()]
    for parameter in leaves:
        parameter.data.normal_()
    for flag, name in (("v0", "v"), ("theta0", "theta")):
        if flag in flags:
            leaves.append((torch.rand(NODES, width, device=device) + 0.1).requires_grad_())
            setattr(node, name, leaves[-1])
    rows = Rows(torch.randint(STEPS + 1, (NODES,)), range(STEPS)).to(torch.device(device))
    first = None if "dense" in flags and "first" not in flags else rows.first
    shape = (STEPS, NODES) if "dense" in flags else (rows.count,)
    x = (2 * torch.randn(*shape, width * (1 + ("gate" in flags)), device=device)).requires_grad_()
    dt = 3 * torch.rand(shape, device=device) if "dt" in flags else None
    dropout = 0.4 * ("dropout" in flags)
    if "dense" in flags:
        outputs = [node(x, first_step=first, dt=dt), *[node.v_seq] * node.store_v_seq]
        state = node.v, node.theta
    elif backend == "torch":
        out = pack_rows(
            rows,
            node(
                unpack_rows(rows, x[:, :width]),
                first_step=first,
                dt=dt if dt is None else unpack_rows(rows, dt),
            ),
        )
        outputs = [apply_dropout(out * x[:, width:].sigmoid() if "gate" in flags else out, dropout)]
        state = node.v, node.theta
    else:
        start = node.resolve_state(x, (NODES, width), (node.v, node.theta))
        elapsed = None if dt is None else node.elapsed(dt, width)
        *outputs, state = blif.run_packed(
            x, start, node.dynamics(width), rows, backend, elapsed, dropout, "final" in flags
        )
    return append_gradients([*outputs, *(state if "final" in flags else ())], [x, *leaves])


@pytest.mark.parametrize("flags", COMBINATIONS, ids="-".join)
def test_a_combination_of_flags_equals_the_reference(device, poisoned, flags, monkeypatch):
    index = COMBINATIONS.index(flags)
    tilings = [*blif_cupy.TILINGS.values()]
    tiling = tilings[index % 5 % len(tilings)]
    tiling = tiling._replace(max_backward_threads=16)  # Each thread then has several nodes.
    monkeypatch.setattr(blif_cupy, "choose_tiling", lambda *_: tiling)
    actual, expected = (run_case(flags, index, backend, device) for backend in ("cupy", "torch"))
    assert torch.equal(actual[0] != 0, expected[0] != 0)
    for value, reference in zip(actual, expected, strict=True):
        assert_close(
            value, reference, rtol=0, atol=2e-4 * max(float(reference.detach().abs().max()), 1)
        )
