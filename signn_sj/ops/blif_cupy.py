"""BLIF over all steps on a GPU: one launch forward, one backward. See `kernels/blif.cu`."""

import functools
from typing import NamedTuple

import torch

from signn_sj.ops.blif_arguments import ATAN, THRESHOLD_FLOOR, Gradients, Operands, Outputs, Scalars
from signn_sj.ops.cuda import SATURATING_THREADS, Tile, Variant, count_parts, launch


class Tiling(NamedTuple):
    forward: Tile  # Its span divides the backward one, which is the checkpoint interval.
    backward: Tile
    max_backward_threads: int = 1 << 18


# Chosen by register counts, without spills. `make gpu` times other candidates beside them.
TILINGS = {
    "plain": Tiling(Tile(4, 8), Tile(2, 16)),
    "gated": Tiling(Tile(4, 4), Tile(2, 8)),
    "few nodes": Tiling(Tile(1, 16), Tile(1, 16)),
    "float64": Tiling(Tile(2, 4), Tile(1, 4)),
}


def choose_tiling(operands: Operands, scalars: Scalars) -> Tiling:
    width = operands.tau.shape[0]
    if operands.x.dtype == torch.float64:
        return TILINGS["float64"]
    if scalars.nodes * width <= 2 * SATURATING_THREADS:
        return TILINGS["few nodes"]
    return TILINGS["gated" if operands.x.shape[-1] > width else "plain"]


def count_checkpoints(operands: Operands, scalars: Scalars) -> int:
    interval = choose_tiling(operands, scalars).backward.span
    if operands.base is None:
        return (scalars.steps - 1) // interval * scalars.nodes
    return operands.x.shape[0] // interval + 1


@functools.cache
def _make_variant(
    tiling: Tiling, dtype: torch.dtype, width: int, is_gated: bool, is_bidirectional: bool,
    backward_options: tuple[int, bool] | None,
) -> Variant:  # fmt: skip
    surrogate, detach_reset = backward_options or (ATAN, False)
    constants = {
        "IS_BACKWARD": backward_options is not None,
        "GATED": is_gated,
        "BIDIRECTIONAL": is_bidirectional,
        "DETACH_RESET": detach_reset,
        "SURROGATE": surrogate,
        "ATAN": ATAN,
        "CHECKPOINT_INTERVAL": tiling.backward.span,
        "THRESHOLD_FLOOR": THRESHOLD_FLOOR,
    }
    if backward_options:
        name, tile, names = "blif_backward", tiling.backward, Gradients._fields
    else:
        name, tile, names = "blif_forward", tiling.forward, Outputs._fields  # type: ignore[assignment]
    return Variant(
        "blif", name, dtype, width, tile, (*constants.items(),), Operands._fields + names
    )


def _get_variant(
    operands: Operands, scalars: Scalars, backward_options: tuple[int, bool] | None = None
) -> Variant:
    x = operands.x
    width = operands.tau.shape[0]
    tiling = choose_tiling(operands, scalars)
    is_gated = x.shape[-1] > width
    return _make_variant(tiling, x.dtype, width, is_gated, scalars.bidirectional, backward_options)


def forward(operands: Operands, outputs: Outputs, scalars: Scalars) -> None:
    launch(_get_variant(operands, scalars), scalars.nodes, (*operands, *outputs), *scalars[:5])


def backward(operands: Operands, gradients: Gradients, scalars: Scalars) -> None:
    variant = _get_variant(operands, scalars, (scalars.surrogate, scalars.detach_reset))
    max_threads = choose_tiling(operands, scalars).max_backward_threads
    part_count = count_parts(scalars.nodes, variant, max_threads)
    grad_params = gradients.grad_params
    partial_sums = grad_params.new_empty(part_count, *grad_params.shape)
    row_count = gradients.grad_out.numel() // variant.width
    tensors = (*operands, *gradients[:-1], partial_sums)
    launch(variant, part_count, tensors, *scalars[:6], row_count, part_count)
    torch.sum(partial_sums, 0, out=grad_params)
