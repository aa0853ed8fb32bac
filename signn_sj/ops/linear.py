"""A layer's matrix product, computed on the CPU as 1x1 convolutions over tiles of rows.

Torch sends a convolution to oneDNN and a product to MKL, which leaves AVX-512 unused on AMD
processors. oneDNN makes a plan for each new shape, so tiles come in few sizes. Without AVX-512 the
two are as fast, and MKL writes straight into recycled memory.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from signn_sj.ops.backends import is_op_counter_active
from signn_sj.ops.buffers import empty

_TILE_SIZE = 4096
_TILE_MULTIPLE = 512
_CHUNK_TOLERANCE = 64
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class TiledLinear(nn.Linear):
    """`nn.Linear`, faster on many rows."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`. Only x [rows, in] is tiled."""
    is_cpu_float = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not is_cpu_float or x.dim() != 2 or len(x) < _TILE_MULTIPLE or is_op_counter_active():
        return nn.functional.linear(x, weight, bias)
    is_full_chunk = not torch.is_grad_enabled() and abs(len(x) - 4 * _TILE_SIZE) < _CHUNK_TOLERANCE
    if is_full_chunk and torch.get_num_threads() > 1:
        return _convolve(x, weight[..., None, None], bias)
    return _TiledLinearFunction.apply(x, weight, bias)


def _split_tiles(rows: int) -> list[slice]:
    """The tiles. Fewer than `_TILE_MULTIPLE` rows remain after them, or all rows without AVX-512."""
    stop = rows - rows % _TILE_MULTIPLE if _HAS_AVX512 else 0
    return [slice(start, min(start + _TILE_SIZE, stop)) for start in range(0, stop, _TILE_SIZE)]


def _skip_tiles(x: Tensor, tiles: list[slice]) -> Tensor:
    return x[tiles[-1].stop :] if tiles else x


def _to_image(x: Tensor) -> Tensor:
    """On a single thread, torch takes oneDNN only for a batch of 16 or more."""
    return x.unflatten(0, (16 if len(x) % 16 == 0 else 1, 1, -1)).permute(0, 3, 1, 2)


def _convolve(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.conv2d(_to_image(x), kernel, bias).permute(0, 2, 3, 1).flatten(0, 2)


def _multiply_tiled(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = empty(x, len(x), len(weight))
    if tiles := _split_tiles(len(x)):
        kernel = weight[..., None, None].contiguous()
        for tile in tiles:
            out[tile] = _convolve(x[tile], kernel, bias)
    if bias is None:
        torch.mm(_skip_tiles(x, tiles), weight.T, out=_skip_tiles(out, tiles))
    else:
        torch.addmm(bias, _skip_tiles(x, tiles), weight.T, out=_skip_tiles(out, tiles))
    return out


class _TiledLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply_tiled(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        grad = grads[0]
        tiles = _split_tiles(len(x))
        grad_rest = _skip_tiles(grad, tiles)
        grad_weight = grad_rest.T @ _skip_tiles(x, tiles)
        grad_bias = grad_rest.sum(0)
        for tile in tiles:
            part = conv2d_weight(_to_image(x[tile]), (*weight.shape, 1, 1), _to_image(grad[tile]))
            grad_weight += part.flatten(1)
            grad_bias += grad[tile].sum(0)
        grad_x = _multiply_tiled(grad, weight.T, None) if ctx.needs_input_grad[0] else None
        return grad_x, grad_weight, grad_bias
