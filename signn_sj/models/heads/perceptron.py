"""The multilayer perceptron of the heads for pairs."""

import torch
from torch import Tensor, nn

from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

HIDDEN = 64


class Perceptron(nn.Sequential):
    """Two hidden layers. It adds a constant input, so that having no other is no special case."""

    def __init__(self, in_feats: int, out_feats: int) -> None:
        super().__init__(
            nn.Linear(1 + in_feats, HIDDEN, bias=False),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, out_feats),
        )

    def forward(self, first: Tensor, *others: Tensor | Array) -> Tensor:
        """Its input columns, in parts [rows, any], to [rows, out_feats]."""
        parts = [upload(part, first.device).float() for part in others]
        return super().forward(torch.cat([first.new_ones(len(first), 1), first, *parts], 1))
