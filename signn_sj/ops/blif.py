"""BLIF over all steps in one kernel call, as a differentiable torch operator.

`nn/blif_equations.py` is the reference, and `blif_arguments.py` describes the kernels' arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from spikingjelly.activation_based import surrogate as surrogates
from torch import Tensor

from signn_sj.ops import blif_cupy
from signn_sj.ops.backends import import_kernels, is_traced
from signn_sj.ops.blif_arguments import ATAN, OTHER, SIGMOID, Gradients, Operands, Outputs, Scalars
from signn_sj.ops.buffers import allocate_rows, cast, empty, get_state_dtype
from signn_sj.ops.dropout import draw_dropout
from signn_sj.ops.rows import Rows

_SURROGATE_KINDS = {surrogates.ATan: ATAN, surrogates.Sigmoid: SIGMOID}

# The voltage and the threshold before the first step. A number applies to all nodes and channels.
type InitialState = Sequence[Tensor | float]


class Dynamics(NamedTuple):
    tau: Tensor  # [C], in (0, 1)
    gamma: Tensor  # [C], in (0, 1)
    v_reset: float
    surrogate: Callable[[Tensor], Tensor]
    detach_reset: bool
    bidirectional: bool


class Elapsed(NamedTuple):
    """For steps that are not evenly spaced."""

    dt: Tensor
    rate: Tensor
    pace: Tensor


class _Layout(NamedTuple):
    steps: int
    nodes: int
    node_shape: tuple[int, ...]  # The leading axes of a state.
    first: Tensor | None
    base: Tensor | None
    has_gaps: bool  # Whether some rows belong to no running node, and must be zero.


class _BLIFCall(NamedTuple):
    """The arguments of `_BLIFFunction` that are not tensors."""

    scalars: Scalars
    surrogate: Callable[[Tensor], Tensor]
    state_shape: tuple[int, ...] | None  # None omits the final state.
    has_gaps: bool
    keep_traces: bool
    keep_checkpoints: bool


def split_arguments(args: Sequence[Any]) -> tuple[Operands, Sequence[Any], Scalars]:
    """The three groups of the arguments of `signn::blif` or `signn::blif_backward`."""
    start = len(Operands._fields)
    stop = -len(Scalars._fields)
    return Operands(*args[:start]), args[start:stop], Scalars(*args[stop:])


def _define_operator(name: str, method: str, tensors: Any, first_output: str) -> None:
    """Register a backend's `method` as an operator that writes `tensors` from `first_output` on."""
    names = Operands._fields + tensors._fields
    start = names.index(first_output)
    types = {int: "SymInt", float: "float", bool: "bool", str: "str"}
    parameters = [
        *(f"Tensor? {name}" for name in names[:start]),
        *(f"Tensor(a{i}!)? {name}" for i, name in enumerate(names[start:])),
        *(f"{types[kind]} {name}" for name, kind in Scalars.__annotations__.items()),
    ]

    def run_backend(*args: Any) -> None:
        operands, others, scalars = split_arguments(args)
        kernel = getattr(import_kernels("blif", scalars.backend), method)
        kernel(operands, tensors(*others), scalars)

    torch.library.define(name, f"({', '.join(parameters)}) -> ()")
    torch.library.impl(name, "default", run_backend)
    torch.library.register_fake(name, lambda *args: None)


_define_operator("signn::blif", "forward", Outputs, "out")
_define_operator("signn::blif_backward", "backward", Gradients, "grad_x")


def _run_forward(operands: Operands, call: _BLIFCall) -> Outputs:
    scalars = call.scalars
    x, tau = operands[:2]
    width = tau.shape[0]
    shape = (*x.shape[:-1], width)
    v1 = theta1 = u_seq = theta_seq = checkpoints = None
    if call.state_shape is not None:
        v1 = empty(tau, *call.state_shape)
        theta1 = empty(tau, *call.state_shape)
    if call.keep_traces:
        u_seq = allocate_rows(tau, shape, call.has_gaps)
        theta_seq = allocate_rows(tau, shape, call.has_gaps)
    if call.keep_checkpoints and (count := blif_cupy.count_checkpoints(operands, scalars)):
        checkpoints = empty(tau, count, 2, width)
    out = allocate_rows(x, shape, call.has_gaps)
    outputs = Outputs(out, v1, theta1, u_seq, theta_seq, checkpoints)
    if scalars.backend == "cupy" and not is_traced():  # The dispatcher would delay the launch.
        blif_cupy.forward(operands, outputs, scalars)
    else:
        torch.ops.signn.blif.default(*operands, *outputs, *scalars)
    return outputs


def _compute_slopes(operands: Operands, call: _BLIFCall) -> Tensor:
    call = call._replace(state_shape=None, keep_traces=True, keep_checkpoints=False)
    u, theta = _run_forward(operands, call)[3:5]
    assert u is not None
    assert theta is not None
    with torch.enable_grad():
        distance = torch.stack([u - theta, -theta - u]).requires_grad_()
        spikes = call.surrogate(distance)
        return torch.autograd.grad(spikes, distance, torch.ones_like(distance))[0].contiguous()


class _BLIFFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _BLIFCall, *tensors: Any) -> tuple[Tensor | None, ...]:
        outputs = _run_forward(Operands(*tensors), call)
        ctx.save_for_backward(outputs.checkpoints, *tensors)
        ctx.call = call
        if outputs.theta_seq is not None:
            ctx.mark_non_differentiable(outputs.theta_seq)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        return outputs[:-1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        call = ctx.call
        checkpoints, *tensors = ctx.saved_tensors
        operands = Operands(*tensors)
        x, tau, _, rate = operands[:4]
        grad_out, *other_grads = [None if grad is None else grad.contiguous() for grad in grads[:4]]
        if grad_out is None:
            grad_out = x.new_zeros(*x.shape[:-1], tau.shape[0])
        slopes = _compute_slopes(operands, call) if call.scalars.surrogate == OTHER else None
        grad_x = allocate_rows(x, x.shape, call.has_gaps)
        grad_state = [
            empty(state, *state.shape) if state is not None and is_needed else None
            for state, is_needed in zip(operands[4:6], ctx.needs_input_grad[5:7], strict=True)
        ]
        grad_params = tau.new_empty(2 if rate is None else 3, tau.shape[0])
        torch.ops.signn.blif_backward.default(
            *operands, checkpoints, slopes, grad_out, *other_grads, grad_x, *grad_state,
            grad_params, *call.scalars,
        )  # fmt: skip
        grad_tau, grad_gamma, grad_rate = (*grad_params.unbind(), None)[:3]
        return None, grad_x, grad_tau, grad_gamma, grad_rate, *grad_state, *(None,) * 6


def _run_kernel(
    x: Tensor, state: InitialState, neuron: Dynamics, layout: _Layout, backend: str,
    elapsed: Elapsed | None = None, dropout: float = 0.0, keep_state: bool = True,
    keep_traces: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    """The fields of `Outputs` without the checkpoints."""
    dtype = get_state_dtype(x)
    tau = cast(neuron.tau, dtype)
    dt, rate, pace = [cast(part, dtype) for part in elapsed] if elapsed else (None, None, None)
    masks, picks = draw_dropout(tau, x.shape[0], dropout) if dropout else (None, None)
    v0, theta0 = [cast(part, dtype) if isinstance(part, Tensor) else None for part in state]
    v_rest, theta_rest = [0.0 if isinstance(part, Tensor) else float(part) for part in state]
    surrogate: Any = neuron.surrogate
    kind = _SURROGATE_KINDS.get(type(surrogate), OTHER)
    scalars = Scalars(
        layout.steps, layout.nodes, float(neuron.v_reset), v_rest, theta_rest,
        1.0 if kind == OTHER else float(surrogate.alpha), kind, neuron.bidirectional,
        neuron.detach_reset, backend,
    )  # fmt: skip
    state_shape = (*layout.node_shape, tau.shape[0]) if keep_state else None
    keep_checkpoints = backend == "cupy" and torch.is_grad_enabled()
    out, *others = _BLIFFunction.apply(
        _BLIFCall(scalars, surrogate, state_shape, layout.has_gaps, keep_traces, keep_checkpoints),
        cast(x, dtype if backend == "numba" else x.dtype),  # Numba has no 16-bit floats.
        tau, cast(neuron.gamma, dtype), rate, v0, theta0, pace, dt, layout.first, layout.base,
        masks, picks,
    )  # fmt: skip
    return cast(out, x.dtype), *others


def run_dense(
    x: Tensor,
    state: InitialState,
    neuron: Dynamics,
    first: Tensor | None,
    keep_voltages: bool,
    backend: str,
    elapsed: Elapsed | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor], Tensor | None]:
    """The spikes for x [T, ..., C], the final state, and optionally the voltage after each step.

    The axes between T and C are the nodes. Node n is silent, and keeps its state, before step
    `first[n]`.
    """
    steps = x.shape[0]
    node_shape = x.shape[1:-1]
    if first is not None:
        first = first.long().clamp(0, steps)
    layout = _Layout(steps, node_shape.numel(), node_shape, first, None, first is not None)
    spikes, v, theta, u, _ = _run_kernel(
        x, state, neuron, layout, backend, elapsed, keep_traces=keep_voltages
    )
    if not keep_voltages:
        return spikes, (v, theta), None
    fired = (spikes.detach() if neuron.detach_reset else spikes).to(u.dtype)
    voltages = torch.lerp(u, u.new_full((), neuron.v_reset), fired)
    if first is not None:
        has_started = torch.arange(steps, device=x.device)[:, None] >= first
        voltages = voltages.where(has_started.view(steps, *node_shape, 1), state[0])
    return spikes, (v, theta), voltages


def _get_packed_layout(rows: Rows) -> _Layout:
    node_count = rows.born.shape[0]
    return _Layout(rows.steps, node_count, (node_count,), rows.first, rows.base, rows.is_padded)


def run_packed(
    x: Tensor,
    state: InitialState,
    neuron: Dynamics,
    rows: Rows,
    backend: str,
    elapsed: Elapsed | None = None,
    dropout: float = 0.0,
    keep_state: bool = True,
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """`dropout(spikes)` of packed rows, or `dropout(spikes * sigmoid(gates))` if x has gates.

    The second result is the final state, or empty without `keep_state`.
    """
    layout = _get_packed_layout(rows)
    out, v, theta, *_ = _run_kernel(x, state, neuron, layout, backend, elapsed, dropout, keep_state)
    return out, (v, theta) if keep_state else ()


def trace_packed(
    x: Tensor, state: InitialState, neuron: Dynamics, rows: Rows, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    """For packed currents [rows, C]: the spikes, the charged voltages and their thresholds."""
    spikes, _, _, u, theta = _run_kernel(
        x, state, neuron, _get_packed_layout(rows), backend, keep_state=False, keep_traces=True
    )
    return spikes, u, theta
