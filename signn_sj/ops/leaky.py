"""A running sum that leaks with time, over packed rows. It is the trace of every keyed memory.

    y[r] = y[r - 1] * exp(-rate * dt[r]) + x[r], and y = x in a key's first row

`leaky_sum_reference` is the definition. All kernels take the same arguments:

    x, y, grad_y, grad_x  [rows, C]
    dt                    [rows] the time since the key's row before. A first row's is not read.
    rate                  [C]
    first, base, steps    key k has the rows from base[k] + first[k] up to base[k] + steps

`backward` returns partial sums [parts, C] of the gradient of `rate`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from signn_sj.ops import backends
from signn_sj.ops.buffers import allocate_rows, cast, get_state_dtype
from signn_sj.ops.rows import Rows, StepOrder


def leaky_sum(x: Tensor, dt: Tensor, rate: Tensor, rows: Rows, backend: str = "auto") -> Tensor:
    """[rows, C] in at least float32, with gradients for `x` and `rate`. A node of `rows` is a key."""
    x = cast(x, get_state_dtype(x))
    if not x.numel():
        return x
    backend = backends.resolve_backend(backend, x)
    if backend == "torch":
        return leaky_sum_reference(x, dt, rate, rows)
    return _LeakySumFunction.apply(*(cast(part, x.dtype) for part in (x, dt, rate)), rows, backend)


def leaky_sum_reference(x: Tensor, dt: Tensor, rate: Tensor, rows: Rows) -> Tensor:
    order = StepOrder.from_rows(rows)
    y = x[:0]
    steps = []
    for added, elapsed in zip(order.split(x), order.split(dt[:, None]), strict=True):
        leaked = y * torch.exp(-rate * elapsed[: len(y)])
        y = nn.functional.pad(leaked, (0, 0, 0, len(added) - len(y))) + added
        steps.append(y)
    return order.join(steps)


class _LeakySumFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dt: Tensor, rate: Tensor, rows: Rows, backend: str) -> Tensor:
        y = allocate_rows(x, x.shape, rows.is_padded)
        kernel = backends.import_kernels("leaky", backend)
        kernel.forward(x, dt, rate, rows.first, rows.base, y, rows.steps)
        ctx.save_for_backward(y, dt, rate)
        ctx.rows = rows
        ctx.kernel = kernel
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        y, dt, rate = ctx.saved_tensors
        rows = ctx.rows
        grad_x = allocate_rows(y, y.shape, rows.is_padded)
        partial_sums = ctx.kernel.backward(
            y, dt, rate, rows.first, rows.base, grads[0].contiguous(), grad_x, rows.steps
        )
        return grad_x, None, partial_sums.sum(0), None, None
