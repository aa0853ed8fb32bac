"""`exp` and `sigmoid` for Numba kernels. A call to the C library would keep their loops scalar."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from signn_sj.ops.jit import jit

ONE, ZERO = np.float32(1), np.float32(0)


def exp(x: Any) -> Any:
    """In float32 it is within a relative 2e-7 near 0, and stays between 2 ** -60 and 2 ** 60."""
    return math.exp(x)


@overload(exp, jit_options={"error_model": "numpy", "fastmath": {"contract"}})
def _vectorisable_exp(x: Any) -> Any:
    if x != numba.float32:
        return exp
    f = np.float32

    def series_exp(x: Any) -> Any:
        power = x * f(1.4426950408889634)  # exp(x) = 2 ** power
        power = f(60) if power > f(60) else power
        power = f(-60) if power < f(-60) else power
        shifted = power + f(12582912 + 127)  # Leaves round(power) + 127 in the low bits.
        r = (power - (shifted - f(12582912 + 127))) * f(0.6931471805599453)
        series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
        series = ONE + r * (ONE + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
        whole = np.uint32(f(shifted).view(np.uint32) << np.uint32(23)).view(np.float32)
        return whole * series

    return series_exp


@jit
def sigmoid(x: Any) -> Any:
    return ONE / (ONE + exp(-x))
