"""The Muon optimizer (Jordan et al., 2024): momentum, with each matrix's update orthogonalized.

`torch.optim.Muon` iterates in bfloat16, which on most CPUs takes longer than a training step.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ITERATION_COUNT = 5
_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Of the odd polynomial that the method's authors fitted.
_REFERENCE_WIDTH = 256
_GAIN = 7.0  # At that many inputs, it lets Muon share its learning rate with AdamW.


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of [count, rows, columns] to near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _COEFFICIENTS
    x = nn.functional.normalize(matrices, dim=(1, 2))
    for _ in range(_ITERATION_COUNT):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.Optimizer):
    """For weights [outputs, inputs].

    With more inputs the step shrinks and the weight decay grows, so one recipe suits any width.
    """

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict[torch.Size, list[Any]](list)  # A batch dispatches fewer operators.
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            by_shape[weight.shape].append(weight)
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        for shape, weights in by_shape.items():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = orthogonalize(torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)))
            width = shape[1] / _REFERENCE_WIDTH
            torch._foreach_mul_(weights, math.exp(-group["lr"] * group["weight_decay"] * width))
            torch._foreach_sub_(weights, updates.unbind(), alpha=group["lr"] * _GAIN / width**0.5)
