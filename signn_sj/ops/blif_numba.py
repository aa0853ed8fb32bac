"""BLIF over all steps on the CPU. `blif_arguments.py` documents the arguments.

Each node runs through time on its own, with the channel loops vectorised. The backward pass
recomputes a node's voltages into scratch that stays in cache, so nothing but the input is saved.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch

from signn_sj.ops.blif_arguments import (
    ATAN,
    SIGMOID,
    THRESHOLD_FLOOR,
    Gradients,
    Operands,
    Outputs,
    Scalars,
)
from signn_sj.ops.jit import interleave_part, jit, parallel_jit, uint64
from signn_sj.ops.vector_math import ONE, ZERO, exp, sigmoid
from signn_sj.utils.array_types import Array

NODES_PER_PART = 32  # Fixed, so that sums over nodes do not depend on the thread count.
_MIN_ROW_WIDTH = 64  # Narrower rows waste the CPU's vectors, so several nodes share one.
_MAX_FOLDED_WIDTH = 256


def _count_nodes_per_row(operands: Operands, node_count: int) -> int:
    width = len(operands.tau)
    if width >= _MIN_ROW_WIDTH or operands.first is not None or operands.dt is not None:
        return 1
    return max(k for k in range(1, _MAX_FOLDED_WIDTH // width + 1) if node_count % k == 0)


def _convert_arguments(
    operands: Operands, row_tensors: Sequence[torch.Tensor | None], scalars: Scalars, fold: int
) -> list[Any]:
    """The kernels' leading arguments, with `fold` nodes in a row. None becomes an empty array."""
    x, tau, gamma, rate, v0, theta0, pace, dt, first, base, masks, picks = operands
    dtype = np.float64 if x.dtype == torch.float64 else np.float32
    node_count = scalars.nodes // fold

    def to_vector(tensor: torch.Tensor | None) -> Array:
        return np.empty(0, dtype) if tensor is None else tensor.detach().numpy()

    def to_rows(tensor: torch.Tensor | None) -> Array:
        return to_vector(tensor).reshape(-1, fold * (tau if tensor is None else tensor).shape[-1])

    return [
        to_rows(x),
        *(np.tile(to_vector(rates), fold) for rates in (tau, gamma)),
        *map(to_vector, (rate, pace, dt)),
        np.zeros(node_count, np.int64) if first is None else first,
        np.arange(node_count) if base is None else base,
        np.arange(0) if picks is None else picks,
        np.ones((1, len(tau)), dtype) if masks is None else masks,
        *map(to_rows, (v0, theta0, *row_tensors)),
        scalars.steps,
        node_count if base is None else 1,
        scalars.v_reset,
        scalars.v_rest,
        scalars.theta_rest,
        scalars.bidirectional,
    ]


def forward(operands: Operands, outputs: Outputs, scalars: Scalars) -> None:
    fold = _count_nodes_per_row(operands, scalars.nodes)
    _run_forward(*_convert_arguments(operands, outputs[:-1], scalars, fold))


def backward(operands: Operands, gradients: Gradients, scalars: Scalars) -> None:
    fold = _count_nodes_per_row(operands, scalars.nodes)
    count, width = gradients.grad_params.shape
    part_count = -(-scalars.nodes // fold // NODES_PER_PART)
    partial_sums = operands.tau.new_zeros(part_count, 3, fold * width)
    arguments = _convert_arguments(operands, gradients[1:-1], scalars, fold)
    _run_backward(*arguments, scalars.surrogate, scalars.alpha, scalars.detach_reset, partial_sums)
    torch.sum(partial_sums.sum(0)[:count].view(count, fold, width), 1, out=gradients.grad_params)


@jit
def _load_row(target: Array, table: Array, row: int, default: Any) -> None:
    """Copy a row of `table` into `target`, or fill it with `default` if the table is empty."""
    if len(table):
        for c in range(uint64(len(target))):
            target[c] = table[row, c]
    else:
        target[:] = default


@jit
def _store_row(table: Array, row: int, values: Array) -> None:
    if len(table):
        for c in range(uint64(len(values))):
            table[row, c] = values[c]


@jit
def _step(x: Any, v: Any, theta: Any, tau: Any, gamma: Any, constants: Any) -> Any:
    v_reset, floor, bidirectional = constants
    u = v + tau * (v_reset - v + x)
    fired = (u >= theta) | (bidirectional * u <= -theta)
    spike = ONE if fired else ZERO
    raw = gamma * theta + (ONE - gamma) * spike
    return u, spike, v_reset if fired else u, raw if raw > floor else floor


@parallel_jit
def _run_forward(
    x: Array, tau: Array, gamma: Array, rate: Array, pace: Array, dt: Array, first: Array,
    base: Array, picks: Array, masks: Array, v0: Array, theta0: Array, out: Array, v1: Array,
    theta1: Array, u_seq: Array, theta_seq: Array, steps: int, stride: int, v_reset: float,
    v_rest: float, theta_rest: float, bidirectional: bool,
) -> None:  # fmt: skip
    nodes = len(first)
    width = uint64(len(tau))
    gated = x.shape[1] > len(tau)
    real = x.dtype.type
    rest = real(v_reset)
    floor = real(THRESHOLD_FLOOR)
    two_sided = real(bidirectional)
    parts = (nodes + NODES_PER_PART - 1) // NODES_PER_PART
    for iteration in numba.prange(parts):
        part = interleave_part(iteration, parts) if stride == 1 else numba.int64(iteration)
        constants = rest, floor, two_sided
        v = np.empty_like(tau)
        theta = np.empty_like(tau)
        for n in range(part * NODES_PER_PART, min(nodes, (part + 1) * NODES_PER_PART)):
            _load_row(v, v0, n, v_rest)
            _load_row(theta, theta0, n, theta_rest)
            for t in range(first[n], steps):
                row = uint64(base[n] + t * stride)
                if len(dt):
                    elapsed = dt[row]
                    for c in range(width):
                        kept = exp(-rate[c] * (elapsed * pace[c] - ONE))
                        v[c] += (rest - v[c]) * (ONE - kept)
                if len(u_seq):
                    for c in range(width):
                        theta_seq[row, c] = theta[c]
                        u_seq[row, c] = _step(
                            x[row, c], v[c], theta[c], tau[c], gamma[c], constants
                        )[0]
                for c in range(width):
                    _, out[row, c], v[c], theta[c] = _step(
                        x[row, c], v[c], theta[c], tau[c], gamma[c], constants
                    )
                pick = uint64(picks[row] if len(picks) else 0)
                if gated:
                    for c in range(width):
                        out[row, c] *= sigmoid(x[row, width + c]) * masks[pick, c]
                elif len(picks):
                    for c in range(width):
                        out[row, c] *= masks[pick, c]
            _store_row(v1, n, v)
            _store_row(theta1, n, theta)


@parallel_jit
def _run_backward(
    x: Array, tau: Array, gamma: Array, rate: Array, pace: Array, dt: Array, first: Array,
    base: Array, picks: Array, masks: Array, v0: Array, theta0: Array, slopes: Array,
    grad_out: Array, grad_v1: Array, grad_theta1: Array, grad_u: Array, grad_x: Array,
    grad_v0: Array, grad_theta0: Array, steps: int, stride: int, v_reset: float, v_rest: float,
    theta_rest: float, bidirectional: bool, surrogate: int, alpha: float, detach_reset: bool,
    grad_params: Array,
) -> None:  # fmt: skip
    nodes = len(first)
    width = uint64(len(tau))
    gated = x.shape[1] > len(tau)
    real = x.dtype.type
    rest = real(v_reset)
    floor = real(THRESHOLD_FLOOR)
    two_sided = real(bidirectional)
    through_reset = real(not detach_reset)
    sharpness = real(alpha)
    peak = real(alpha / 2)
    atan_scale = real(math.pi * alpha / 2)
    # Read from an array: in a loop that visibly counts down, LLVM's alias checks reject vectors.
    reversed_steps = np.empty(steps, np.uint64)
    for i in range(steps):
        reversed_steps[i] = steps - 1 - i
    parts = len(grad_params)
    for iteration in numba.prange(parts):
        part = interleave_part(iteration, parts) if stride == 1 else numba.int64(iteration)
        constants = (rest, floor, two_sided)
        earliest = steps  # The scratch begins at this step.
        for n in range(part * NODES_PER_PART, min(nodes, (part + 1) * NODES_PER_PART)):
            earliest = min(earliest, first[n])
        shape = (steps - earliest, len(tau))
        us = np.empty(shape, x.dtype)
        spikes = np.empty(shape, x.dtype)
        grads = np.empty(shape, x.dtype)
        drives = np.empty(shape, x.dtype)
        thetas = np.empty(shape, x.dtype)
        leaks = np.empty((steps - earliest if len(dt) else 0, len(tau)), x.dtype)
        pulls = np.empty_like(leaks)  # The leaked voltage's derivative by the rate.
        v = np.empty_like(tau)
        theta = np.empty_like(tau)
        above = np.empty_like(tau)
        below = np.empty_like(tau)
        grad_v = np.empty_like(tau)
        grad_theta = np.empty_like(tau)
        for n in range(part * NODES_PER_PART, min(nodes, (part + 1) * NODES_PER_PART)):
            _load_row(v, v0, n, v_rest)
            _load_row(theta, theta0, n, theta_rest)
            _load_row(grad_v, grad_v1, n, 0.0)
            _load_row(grad_theta, grad_theta1, n, 0.0)
            # Main memory is read and written in time order only, which the prefetcher follows.
            for step in range(first[n], steps):
                t = uint64(step - earliest)
                row = uint64(base[n] + step * stride)
                for c in range(width):
                    grads[t, c] = grad_out[row, c]
                    drives[t, c] = x[row, c]
            for step in range(first[n], steps):
                t = uint64(step - earliest)
                row = uint64(base[n] + step * stride)
                if len(dt):
                    elapsed = dt[row]
                    for c in range(width):
                        extra = elapsed * pace[c] - ONE
                        kept = exp(-rate[c] * extra)
                        leaks[t, c] = kept
                        pulls[t, c] = (rest - v[c]) * kept * extra
                        v[c] += (rest - v[c]) * (ONE - kept)
                for c in range(width):
                    current = drives[t, c]
                    drives[t, c] = rest - v[c] + current
                    thetas[t, c] = theta[c]
                    us[t, c], spikes[t, c], v[c], theta[c] = _step(
                        current, v[c], theta[c], tau[c], gamma[c], constants
                    )
                pick = uint64(picks[row] if len(picks) else 0)
                if gated:
                    for c in range(width):
                        gate = sigmoid(x[row, width + c])
                        grads[t, c] *= masks[pick, c] * gate
                        grad_x[row, width + c] = grads[t, c] * spikes[t, c] * (ONE - gate)
                elif len(picks):
                    for c in range(width):
                        grads[t, c] *= masks[pick, c]

            for i in range(steps - first[n]):  # `grads` turns from the spike's into u's.
                t = reversed_steps[i + earliest]
                row = uint64(base[n] + (numba.int64(t) + earliest) * stride)
                if surrogate == ATAN:
                    for c in range(width):
                        a = atan_scale * (us[t, c] - thetas[t, c])
                        b = atan_scale * (us[t, c] + thetas[t, c])
                        above[c], below[c] = peak / (ONE + a * a), peak / (ONE + b * b)
                elif surrogate == SIGMOID:
                    for c in range(width):
                        a = sigmoid(sharpness * (us[t, c] - thetas[t, c]))
                        b = sigmoid(-sharpness * (us[t, c] + thetas[t, c]))
                        above[c], below[c] = sharpness * a * (ONE - a), sharpness * b * (ONE - b)
                else:
                    for c in range(width):
                        above[c], below[c] = slopes[row, c], slopes[uint64(len(x)) + row, c]
                for c in range(width):
                    s = spikes[t, c]
                    th = thetas[t, c]
                    g = gamma[c]
                    gv = grad_v[c]
                    gth = grad_theta[c]
                    gth = gth if g * th + (ONE - g) * s >= floor else ZERO
                    gs = grads[t, c] + gth * (ONE - g) + through_reset * gv * (rest - us[t, c])
                    grads[t, c] = gv * (ONE - s) + gs * (above[c] - two_sided * below[c])
                    grad_theta[c] = gth * g - gs * (above[c] + two_sided * below[c])
                    grad_params[part, 1, c] += gth * (th - s)
                if len(grad_u):
                    for c in range(width):
                        grads[t, c] += grad_u[row, c]
                for c in range(width):
                    grad_v[c] = grads[t, c] * (ONE - tau[c])
                    grad_params[part, 0, c] += grads[t, c] * drives[t, c]
                if len(dt):
                    for c in range(width):
                        grad_params[part, 2, c] += grad_v[c] * pulls[t, c]
                        grad_v[c] *= leaks[t, c]

            for step in range(first[n], steps):
                t = uint64(step - earliest)
                row = uint64(base[n] + step * stride)
                for c in range(width):
                    grad_x[row, c] = grads[t, c] * tau[c]
            _store_row(grad_v0, n, grad_v)
            _store_row(grad_theta0, n, grad_theta)
