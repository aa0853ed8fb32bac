"""The nodes that a source may link to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.schema import Schema
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


def get_linked_types(data: TemporalGraph | Schema) -> Array:
    """Return [types, types]: whether nodes of the row's type link to nodes of the column's."""
    linked = {
        (relation.src, relation.dst)
        for relation in data.relations
        if relation.name.split(":")[-1] != "reversed" or not data.directed
    }
    return np.array([[(a, b) in linked for b in data.node_types] for a in data.node_types])


def mask_invalid_targets(
    graph: TemporalGraph, sources: Array, nodes: Array | None, device: torch.device
) -> Tensor:
    """Return [sources, `nodes` or all]: the source itself, and nodes of a type it never links to."""
    nodes = np.arange(graph.num_nodes) if nodes is None else nodes
    mask = upload(sources, device)[:, None] == upload(nodes, device)
    if graph.typed:
        by_type = upload(~get_linked_types(graph)[:, graph.node_type[nodes]], device)
        mask |= by_type[upload(graph.node_type[sources], device)]
    return mask


class TargetRule(NamedTuple):
    """The same rule, for lists of candidates."""

    node_type: Array  # [N]
    linked_types: Array  # [types, types]
    allows_loops: bool

    def filter_targets(self, src: Array, targets: Array) -> Array:
        """Return `targets` [sources, any], with -1 where the source cannot link to the target."""
        is_linked = self.linked_types[self.node_type[src, None], self.node_type[targets]]
        return np.where(is_linked & (self.allows_loops | (targets != src[:, None])), targets, -1)

    def group_by_type(self, src: Array, nodes: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the indices of each type's sources, and those of `nodes` that they may link to."""
        types = self.node_type[src]
        for source_type in np.unique(types):
            is_valid = self.linked_types[source_type, self.node_type[nodes]]
            yield np.flatnonzero(types == source_type), nodes[is_valid]
