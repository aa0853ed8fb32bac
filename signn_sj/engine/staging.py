"""A batch as a tree, whose arrays vary between training steps while its structure repeats.

Tuples, lists and dataclasses are inner nodes, and tensors and NumPy arrays are leaves. Any other
value is part of the structure. A dataclass may name the attributes that its device code reads:
`staged_fields` are subtrees, and `resident_fields` are tables that stay on the device uncopied.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

type Leaf = Tensor | Array


class DeviceCall(NamedTuple):
    """The device's part of a computation whose host part, such as sampling, is done.

    `function` reads arrays only from `arguments`, and never waits for the device.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _get_staged_fields(node: Any) -> tuple[str, ...]:
    return getattr(node, "staged_fields", None) or (*(f.name for f in dataclasses.fields(node)),)


def _identify_resident(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return (*map(_identify_resident, value),)
    return (value.data_ptr(), value.shape) if isinstance(value, Tensor) else value


def flatten_tree(tree: Any) -> tuple[Hashable, list[Leaf]]:
    """Return the tree's signature, which omits only the leaves' values, and its distinct leaves."""
    leaves: list[Leaf] = []
    visited: dict[int, int] = {}

    def visit(node: Any) -> Any:
        is_leaf = isinstance(node, (np.ndarray, Tensor))
        if not is_leaf and isinstance(node, (tuple, list)):
            return type(node), *map(visit, node)
        if not is_leaf and not hasattr(node, "__dataclass_fields__"):
            return node
        if id(node) in visited:
            return "shared", visited[id(node)]
        visited[id(node)] = len(visited)
        if is_leaf:
            leaves.append(node)
            return node.shape, node.dtype
        resident = [getattr(node, name) for name in getattr(node, "resident_fields", ())]
        staged = [visit(getattr(node, name)) for name in _get_staged_fields(node)]
        return type(node), _identify_resident((*resident,)), *staged

    return visit(tree), leaves


def map_leaves[T](function: Callable[[Any], Any], tree: T) -> T:
    """Return a copy of the tree with `function(leaf)` for each distinct leaf."""
    copies: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in copies:
            copies[id(node)] = copy_node(node)
        return copies[id(node)]

    def copy_node(node: Any) -> Any:
        if isinstance(node, (np.ndarray, Tensor)):
            return function(node)
        if isinstance(node, (tuple, list)):
            return getattr(node, "_make", type(node))(map(visit, node))
        if not hasattr(node, "__dataclass_fields__"):
            return node
        copy = object.__new__(type(node))
        vars(copy).update({k: getattr(node, k) for k in getattr(node, "resident_fields", ())})
        vars(copy).update({k: visit(getattr(node, k)) for k in _get_staged_fields(node)})
        return copy

    return visit(tree)


def upload_tree[T](tree: T, device: torch.device) -> T:
    """Return the tree with all leaves as tensors on `device`."""
    return map_leaves(lambda leaf: upload(leaf, device), tree)
