"""Dropout from a few fresh masks, which is far cheaper than a random draw for every element."""

import torch
from torch import Tensor

from signn_sj.ops.buffers import cast

DROPOUT_MASKS = 256


def draw_dropout(prototype: Tensor, rows: int, rate: float) -> tuple[Tensor, Tensor]:
    """The masks [DROPOUT_MASKS, C] for rows as wide as `prototype`, and each row's pick of them."""
    uniform = torch.rand(DROPOUT_MASKS, prototype.shape[-1], device=prototype.device)
    picks = torch.randint(DROPOUT_MASKS, (rows,), device=prototype.device)
    return cast(uniform.ge_(rate), prototype.dtype).div_(1 - rate), picks


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    """The kernels' dropout in plain torch, on [rows, C]."""
    if not rate:
        return x
    masks, picks = draw_dropout(x, len(x), rate)
    return x * masks.index_select(0, picks)
