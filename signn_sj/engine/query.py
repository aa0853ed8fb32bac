"""Requests for embeddings. Every encoder answers both the sparse and the dense form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.store import FeatureStore
from signn_sj.utils import distributed
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload


class KeyTimes(NamedTuple):
    """Nodes or pairs, each with a time. An embedding uses only events strictly before that time.

    Attributes:
        key: Node numbers, or the `pair_key` of each ordered pair.
        time: One time for each key.
    """

    key: Array
    time: Array


NO_KEYS = KeyTimes(np.arange(0), np.zeros(0))


@dataclass(frozen=True, eq=False)
class KeyTimeQuery:
    """A request for embeddings at any time. A task that makes it sets `is_timed`.

    An encoder that reads snapshots answers from the last snapshot that has ended by each time. The
    head gets the result as `embeddings.nodes` and `embeddings.pairs`, each `[keys, width]`.

    Attributes:
        features: The `FeatureStore` with the graph and its inputs.
        nodes: The `KeyTimes` of nodes.
        pairs: The `KeyTimes` of pairs, for a task that sets `asks_about_pairs`.
    """

    features: FeatureStore
    nodes: KeyTimes
    pairs: KeyTimes = NO_KEYS


@dataclass(frozen=True, eq=False)
class Query:
    """A request for the embedding of each of some nodes at the end of each of some snapshots.

    The head gets the result as one tensor `[nodes, snapshots, width]`.

    Attributes:
        features: The `FeatureStore` with the graph and its inputs.
        seeds: `[nodes]`. The node numbers, on the CPU.
        snapshots: A range of snapshots, such as `features.last_snapshot`.
        view: The fold whose labels are hidden from the inputs. `features.views.full` hides none.
        may_sample: Whether an encoder in training mode may sample neighbors.
        draw: The seed of that sampling. `None` draws a new one.
    """

    features: FeatureStore
    seeds: Tensor
    snapshots: range
    view: int
    may_sample: bool = False
    draw: int | None = None

    @cached_property
    def nodes(self) -> Tensor:
        """The `seeds`, on the device of the features."""
        return upload(self.seeds, self.features.device)


class EventEmbeddings(NamedTuple):
    """The result of a `KeyTimeQuery`. A key without an earlier event has zeros."""

    nodes: Tensor  # [nodes, width]
    pairs: Tensor  # [pairs, width]


class EventMemory(NamedTuple):
    """Functions from `KeyTimes` to embeddings. A missing one gives embeddings of width 0."""

    device: torch.device
    read_nodes: Callable[[KeyTimes], Tensor] | None = None
    read_pairs: Callable[[KeyTimes], Tensor] | None = None

    def recall(self, nodes: KeyTimes, pairs: KeyTimes = NO_KEYS) -> EventEmbeddings:
        """Return the embeddings of some nodes and pairs at their times."""
        embeddings = (
            read(keys) if read else torch.empty(len(keys.key), 0, device=self.device)
            for read, keys in ((self.read_nodes, nodes), (self.read_pairs, pairs))
        )
        return EventEmbeddings(*embeddings)


def iter_queries(
    features: FeatureStore,
    nodes: Tensor,
    snapshots: range,
    batch_size: int | None = None,
    is_sharded: bool = False,
) -> Iterator[tuple[Tensor, Query]]:
    """Yield queries that cover `nodes`, each in its own view, after their indices in `nodes`.

    With `is_sharded`, they cover only this process's shard.
    """
    nodes = nodes.cpu()
    for view, indices in features.views.group_nodes(nodes):
        shard = distributed.shard_batch(indices) if is_sharded else indices
        for batch in shard.split(batch_size or len(shard)) if len(shard) else ():
            yield batch, Query(features, nodes[batch], snapshots, view)
