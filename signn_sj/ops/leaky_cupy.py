"""The leaky sum on a GPU. See `kernels/leaky.cu`."""

import torch
from torch import Tensor

from signn_sj.ops.cuda import SATURATING_THREADS, Tile, Variant, count_parts, launch

_MAX_BACKWARD_THREADS = 1 << 18


def _make_variant(name: str, x: Tensor, key_count: int) -> Variant:
    width = x.shape[1]
    has_few_keys = key_count * width <= 4 * SATURATING_THREADS
    tile = Tile(1, 16) if has_few_keys or x.dtype == torch.float64 else Tile(4, 8)
    return Variant("leaky", name, x.dtype, width, tile)


def forward(
    x: Tensor, dt: Tensor, rate: Tensor, first: Tensor, base: Tensor, y: Tensor, steps: int
) -> None:
    key_count = len(first)
    variant = _make_variant("leaky_forward", x, key_count)
    launch(variant, key_count, (x, dt, rate, first, base, y), steps, key_count)


def backward(
    y: Tensor, dt: Tensor, rate: Tensor, first: Tensor, base: Tensor, grad_y: Tensor,
    grad_x: Tensor, steps: int,
) -> Tensor:  # fmt: skip
    key_count = len(first)
    variant = _make_variant("leaky_backward", y, key_count)
    part_count = count_parts(key_count, variant, _MAX_BACKWARD_THREADS)
    partial_sums = rate.new_empty(part_count, len(rate))
    tensors = (y, dt, rate, first, base, grad_y, grad_x, partial_sums)
    launch(variant, part_count, tensors, steps, key_count, part_count)
    return partial_sums
