"""Capacities for the arrays of a batch, so that successive batches have the same shapes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from torch import Tensor

from signn_sj.utils.array_types import Array

_HEADROOM = 1.2  # A new capacity over the size that caused it.
_MIN_HEADROOM = 1.03  # Some padding always remains, to receive the entries that pad other arrays.


class Padding:
    """A tree of capacities by name. Each only grows, so the shapes settle within a few batches.

    `padding[name]` is a subtree. `NO_PADDING` leaves every size and array unchanged.
    """

    def __init__(self, is_enabled: bool = True) -> None:
        self.is_enabled = is_enabled
        self.capacity = 0
        self._children: dict[Hashable, Padding] = {}

    def __getitem__(self, name: Hashable) -> "Padding":
        if not self.is_enabled:
            return self
        if name not in self._children:
            self._children[name] = Padding()
        return self._children[name]

    def reserve(self, size: int) -> int:
        """The capacity for `size` items. It is greater than `size` if padding is enabled."""
        if not self.is_enabled:
            return size
        if size * _MIN_HEADROOM >= self.capacity:
            self.capacity = int(size * _HEADROOM) + 1
        return self.capacity

    def pad(self, values: Array | Tensor, fill: float | None = None) -> Any:
        """`extend` to the capacity for `len(values)`."""
        return extend(values, self.reserve(len(values)), fill)


NO_PADDING = Padding(is_enabled=False)


def extend(values: Array | Tensor, length: int, fill: float | None = None) -> Any:
    """Append rows of `fill` to a host array until it has `length` rows.

    By default the array is repeated. Padded indices are then valid, and spread over many
    addresses, so that the atomic additions of a backward pass do not serialise.
    """
    if length == len(values):
        return values
    array = np.asarray(values)
    extended = np.empty((length, *array.shape[1:]), array.dtype)
    extended[: len(array)] = array
    if fill is None and len(array):
        extended[len(array) :] = array.take(np.arange(length - len(array)), 0, mode="wrap")
    else:
        extended[len(array) :] = fill or 0
    return extended
