"""The arguments of the BLIF kernels, which are the same for every backend.

A *row* is one step of one node. Row-shaped tensors may have any leading axes, and so may states.
An argument that is None is not read or written.
"""

from typing import NamedTuple

from torch import Tensor

THRESHOLD_FLOOR = 1e-6  # Without it a long silence drives the threshold to 0, and 0 input fires.

# The surrogate gradients that kernels compute themselves. Torch computes any other as `slopes`.
ATAN, SIGMOID, OTHER = range(3)


class Operands(NamedTuple):
    """The tensors that both passes read. The first six may have gradients."""

    x: Tensor  # [rows, C] currents, or [rows, 2C] currents and then gates.
    tau: Tensor  # [C]
    gamma: Tensor  # [C]
    rate: Tensor | None  # [C]. Before a step, v - v_reset shrinks by exp(-rate * (dt * pace - 1)).
    v0: Tensor | None  # [nodes, C]. The default is `v_rest`.
    theta0: Tensor | None  # [nodes, C]. The default is `theta_rest`.
    pace: Tensor | None  # [C]
    dt: Tensor | None  # [rows]. The time since the node's previous step.
    first: Tensor | None  # [nodes]. Each node's first step. The default is 0.
    base: Tensor | None  # [nodes]. Step t of node n is row `base[n] + t`, or else `t * nodes + n`.
    masks: Tensor | None  # [masks, C]. Dropout multiplies a row by `masks[picks[row]]`.
    picks: Tensor | None  # [rows]


class Scalars(NamedTuple):
    steps: int
    nodes: int
    v_reset: float
    v_rest: float
    theta_rest: float
    alpha: float
    surrogate: int
    bidirectional: bool
    detach_reset: bool
    backend: str


class Outputs(NamedTuple):
    """What the forward pass writes."""

    out: Tensor  # [rows, C]. `spike * sigmoid(gate) * mask`.
    v1: Tensor | None  # [nodes, C]. The state after the last step.
    theta1: Tensor | None
    u_seq: Tensor | None  # [rows, C]. Each step's charged voltage.
    theta_seq: Tensor | None  # [rows, C]. The threshold that it is compared with.
    checkpoints: Tensor | None  # [count, 2, C]. The state at intervals, for the backward pass.


class Gradients(NamedTuple):
    """What the backward pass reads beside the operands, and from `grad_x` on what it writes."""

    checkpoints: Tensor | None
    slopes: Tensor | None  # [2, rows, C]. Surrogate gradients at u - theta and at -theta - u.
    grad_out: Tensor
    grad_v1: Tensor | None
    grad_theta1: Tensor | None
    grad_u: Tensor | None
    grad_x: Tensor
    grad_v0: Tensor | None
    grad_theta0: Tensor | None
    grad_params: Tensor  # [2 or 3, C]. Of tau, gamma and any rate.
