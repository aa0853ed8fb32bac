"""A growing table with a hash index. Finding or adding a key takes constant time."""

from typing import Any

import numba
import numpy as np

from signn_sj.ops.jit import jit
from signn_sj.utils.array_types import Array

_GROWTH_FACTOR = 1.5


class KeyTable:
    """Each 64-bit key has a slot, in the order of arrival, and there a row of each of `columns`.

    The columns have spare rows beyond `len(self)`. A new slot's rows are zeros.
    """

    def __init__(self, keys: Array, columns: list[Array]) -> None:
        self._slot_by_key = _create_index()
        self._keys = keys.astype(np.int64)
        self.columns = columns
        _add(self._slot_by_key, self._keys)
        self._count = len(keys)

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Array:
        return self._keys[: len(self)]

    def find(self, keys: Array) -> Array:
        """The slots of some keys, or -1."""
        return _find(self._slot_by_key, keys.astype(np.int64))

    def add(self, keys: Array) -> Array:
        """The slots of some keys, which are allocated if necessary."""
        slots = _add(self._slot_by_key, keys.astype(np.int64))
        self._count = max(self._count, int(slots.max(initial=-1)) + 1)
        if self._count > len(self._keys):
            size = int(_GROWTH_FACTOR * self._count)
            self._keys, *self.columns = (_grow_array(x, size) for x in (self._keys, *self.columns))
        self._keys[slots] = keys.astype(np.int64)
        return slots


def _grow_array(array: Array, size: int) -> Array:
    result = np.zeros((size, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


@jit
def _create_index() -> Any:
    return numba.typed.Dict.empty(numba.int64, numba.int64)


@jit
def _find(slot_by_key: Any, keys: Array) -> Array:
    slots = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        slots[i] = slot_by_key.get(key, -1)
    return slots


@jit
def _add(slot_by_key: Any, keys: Array) -> Array:
    slots = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        if key not in slot_by_key:
            slot_by_key[key] = len(slot_by_key)
        slots[i] = slot_by_key[key]
    return slots
