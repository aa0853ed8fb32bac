"""Layer-wise neighbor sampling from seed nodes. It runs on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph.adjacency import Adjacency
from signn_sj.data.graph.hashing import Hashes, mix_words
from signn_sj.data.graph.topology import NEVER
from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.blocks import Block, MessageBlock, TableBlock
from signn_sj.features.keyed import join_ranges, sort_by
from signn_sj.nn import TAConv
from signn_sj.ops.jit import jit
from signn_sj.ops.messages import Messages, Spans
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import Table, take_rows
from signn_sj.utils.array_types import Array

_RANK_COUNT = 2**28
_mix_words = jit(mix_words)


class NeighborSampler(NamedTuple):
    """A random permutation of all nodes. Each node samples its first `fanout` neighbors in it.

    Sampling is uniform for each node, but nodes with common neighbors tend to sample the
    same ones, which are then computed once.
    """

    fanout: int
    seed: int
    keys: Hashes  # One for each node. Unlike node indices, they are stable when nodes are added.

    @classmethod
    def from_query(cls, query: Query, fanout: int) -> "NeighborSampler":
        seed = draw_sampling_seed() if query.draw is None else query.draw
        return cls(fanout, seed, query.features.graph.keys)

    def sample_pairs(self, adjacency: Adjacency, nodes: Array) -> tuple[Array, Array]:
        """Return `ptr` and `pairs`. Node i has `pairs[ptr[i] : ptr[i + 1]]`, self-loop first."""
        pair_ptr, span_ptr, other, *_ = adjacency.arrays
        counts = np.minimum(pair_ptr[nodes + 1] - pair_ptr[nodes], 1 + self.fanout)
        ptr = np.append(0, counts.cumsum())
        pairs = np.empty(ptr[-1], np.int64)
        _select_pairs(pair_ptr, span_ptr, other, self.keys, np.uint64(self.seed), nodes, ptr, pairs)
        return ptr, pairs

    def group_nodes(self, adjacency: Adjacency, nodes: Tensor) -> Tensor:
        """Reorder `nodes` so that those that sample each other or the same node are adjacent."""
        seeds = nodes.numpy()
        _, span_ptr, other, *_ = adjacency.arrays
        ptr, pairs = self._replace(fanout=1).sample_pairs(adjacency, seeds)
        groups = _find_groups(seeds, other[span_ptr[pairs[ptr[1:] - 1]]], len(adjacency.born))
        return torch.from_numpy(seeds[sort_by(groups, np.arange(len(seeds)))])


@jit
def _find_root(parent: Array, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@jit
def _find_groups(seeds: Array, sampled: Array, node_count: int) -> Array:
    """Return, for each seed, the index of the first seed in its connected component."""
    parent = np.arange(node_count)
    for i in range(len(seeds)):
        parent[_find_root(parent, seeds[i])] = _find_root(parent, np.int64(sampled[i]))
    groups = np.empty_like(seeds)
    first_index = np.empty_like(parent)
    for i in range(len(seeds) - 1, -1, -1):
        groups[i] = _find_root(parent, seeds[i])
        first_index[groups[i]] = i
    for i in range(len(seeds)):
        groups[i] = first_index[groups[i]]
    return groups


@jit
def _select_pairs(
    pair_ptr: Array, span_ptr: Array, other: Array, keys: Hashes, seed: np.uint64, nodes: Array,
    ptr: Array, pairs: Array,
) -> None:  # fmt: skip
    """Fill each node's range of `pairs` with its pairs of lowest rank, by insertion sort."""
    ranks = np.zeros(len(pairs), np.uint64)
    for i in range(len(nodes)):
        pairs[ptr[i]] = pair_ptr[nodes[i]]
        stop = ptr[i] + 1
        for pair in range(pair_ptr[nodes[i]] + 1, pair_ptr[nodes[i] + 1]):
            rank = _mix_words(keys[other[span_ptr[pair]]], seed) % np.uint64(_RANK_COUNT - 1)
            if stop < ptr[i + 1]:
                stop += 1
            elif rank >= ranks[stop - 1]:
                continue
            index = stop - 1
            while ranks[index - 1] > rank:  # The self-loop has rank 0, and is the sentinel.
                ranks[index] = ranks[index - 1]
                pairs[index] = pairs[index - 1]
                index -= 1
            ranks[index] = rank
            pairs[index] = pair


def draw_sampling_seed() -> int:
    """Draw the `seed` of a `NeighborSampler` from torch's generator."""
    return int(torch.randint(2**62, ()))


def sample_messages(
    adjacency: Adjacency, nodes: Tensor, sampler: NeighborSampler | None, keep_all: bool = False
) -> tuple[Tensor, Messages]:
    """Sample distinct neighbors once for all snapshots, or take all if `sampler` is None.

    The weights make the sampled aggregation unbiased. Return the sorted source nodes, and the
    messages. The sources are `nodes` and their neighbors, or all nodes with `keep_all`.
    """
    pair_ptr, span_ptr, *fields = adjacency.arrays
    seeds = nodes.numpy()
    if sampler is None:
        first = span_ptr[pair_ptr[seeds]]
        lengths = span_ptr[pair_ptr[seeds + 1]] - first
    else:
        node_ptr, pairs = sampler.sample_pairs(adjacency, seeds)
        first = span_ptr[pairs]
        lengths = span_ptr[pairs + 1] - first
    index = join_ranges(first, lengths)
    other, *intervals, weight, fresh = (values.take(index) for values in fields)
    ptr = np.append(0, lengths.cumsum())
    if sampler is not None:
        degree = (pair_ptr[seeds + 1] - pair_ptr[seeds] - 1).astype(np.float32)
        gain = np.maximum(degree / np.float32(sampler.fanout), 1).repeat(np.diff(node_ptr))
        gain[node_ptr[:-1]] = 1
        gain = gain.repeat(lengths)
        weight *= gain
        fresh *= gain
        ptr = ptr[node_ptr]
    sources, other = _renumber_sources(other, len(adjacency.born), keep_all)
    spans = Spans(*map(torch.from_numpy, (other, *intervals, weight, fresh)))
    return torch.from_numpy(sources), Messages(torch.from_numpy(ptr), spans, len(sources))


def _renumber_sources(other: Array, node_count: int, keep_all: bool) -> tuple[Array, Array]:
    """Return the distinct nodes in `other`, or all nodes, and the index of each entry in them."""
    if keep_all:
        return np.arange(node_count), other
    is_source = np.zeros(node_count, bool)
    is_source[other] = True
    sources = is_source.nonzero()[0]
    index = np.empty(node_count, np.int32)
    index[sources] = np.arange(len(sources))
    return sources, index.take(other)


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The inputs for embedding `nodes[-1]` over the snapshots of `full_rows`.

    `tables` has the first layer's means. Other aggregators cannot be precomputed, so for them
    `nodes` and `messages` have one more hop.
    """

    full_rows: Rows  # Every node at every snapshot: the layout of `scale` and `degrees`.
    table_rows: Rows  # The layout of `tables`. It may omit nodes that are not in `nodes`.
    tables: tuple[Table, ...]
    scale: Table
    nodes: list[Tensor]  # For each layer, the nodes that it computes. They are on the host.
    messages: list[Messages]  # For each layer after the first.
    degrees: Table | None = None  # [rows, past and new], for aggregators other than the mean.
    padding: Padding = NO_PADDING  # If it is enabled, blocks are padded and stay on the host.

    def build_blocks(self, snapshots: range) -> list[Block]:
        """Return one block for each entry of `nodes`, restricted to `snapshots`."""
        rows = self._make_rows(0, snapshots)
        blocks: list[Block] = [TableBlock(rows, *self._first_layer_inputs)]
        for layer, messages in enumerate(self._layer_messages, 1):
            previous = blocks[-1]
            table = self.degrees
            degrees = None if table is None else (take_rows(table, previous.index), table)
            rows = self._make_rows(layer, snapshots)
            layout = rows, self._layer_nodes[layer][0], self.full_rows
            blocks.append(MessageBlock(*layout, previous.rows, messages, self.scale, degrees))
        return blocks

    def _make_rows(self, layer: int, snapshots: range) -> Rows:
        padding = self.padding["rows", layer, snapshots]
        rows = Rows.from_births(self._layer_nodes[layer][1], snapshots, padding)
        return rows if padding.is_enabled else rows.to(self.full_rows.born.device)

    @cached_property
    def _layer_nodes(self) -> list[tuple[Array, Array]]:
        """Each layer's nodes and first snapshots. All but the last are padded with rowless nodes."""
        layers = []
        for layer, tensor in enumerate(self.nodes):
            nodes = tensor.numpy()
            padding = self.padding["nodes", layer] if layer < len(self.messages) else NO_PADDING
            born = self.full_rows.host.born[nodes]
            layers.append((padding.pad(nodes, 0), padding.pad(born, NEVER)))
        return layers

    @cached_property
    def _layer_messages(self) -> list[Messages]:
        if not self.padding.is_enabled:
            return [messages.to(self.full_rows.born.device) for messages in self.messages]
        counts = [len(nodes) for nodes, _ in self._layer_nodes]
        return [
            messages.pad(counts[hop + 1], counts[hop], self.padding["spans", hop])
            for hop, messages in enumerate(self.messages)
        ]

    @cached_property
    def _first_layer_inputs(self) -> tuple[Array, Rows, tuple[Table, ...]]:
        """The fields of a `TableBlock`. A training batch fetches them once for all granularities."""
        nodes = self._layer_nodes[0][0]
        is_single_tensor = len(self.tables) == 1 and isinstance(self.tables[0], Tensor)
        if is_single_tensor or self.padding.is_enabled or not torch.is_grad_enabled():
            return nodes, self.table_rows, self.tables
        rows = self._make_rows(0, self.full_rows.snapshots)
        fetched = TableBlock(rows, nodes, self.table_rows, self.tables).gather(None)
        return np.arange(len(nodes)), rows, (fetched,)


def sample_subgraph(
    query: Query, layers: Sequence[TAConv], fanout: int | None = None, keep_all: bool = False
) -> Subgraph:
    """Build the subgraph for `layers`. `fanout` applies only if `query.may_sample`."""
    inputs = query.features.snapshot_inputs
    has_first_means = layers[0].aggregator is None
    hop_count = len(layers) - 1 if has_first_means else len(layers)
    sampler = NeighborSampler.from_query(query, fanout) if fanout and query.may_sample else None
    nodes, messages = sample_layers(inputs.adjacency, query.seeds, hop_count, sampler, keep_all)
    degrees = None if all(layer.aggregator is None for layer in layers) else inputs.degrees
    source = inputs.find_inputs(nodes[0])
    tables = source.get_tables(query.view)
    return Subgraph(inputs.rows, source.rows, tables, inputs.scale, nodes, messages, degrees)


def sample_layers(
    adjacency: Adjacency,
    seeds: Tensor,
    hop_count: int,
    sampler: NeighborSampler | None,
    keep_all: bool = False,
) -> tuple[list[Tensor], list[Messages]]:
    """Return the `nodes` and `messages` of a `Subgraph`, by one `sample_messages` for each hop."""
    nodes = [seeds]
    hop_messages = []
    for hop in range(hop_count):
        targets = nodes[-1]
        has_all_nodes = len(targets) == len(adjacency.born) and bool((targets.diff() == 1).all())
        if sampler is None and has_all_nodes:
            sources = targets
            messages = adjacency.messages
        else:
            hop_sampler = sampler and sampler._replace(seed=sampler.seed + hop)
            sources, messages = sample_messages(adjacency, targets, hop_sampler, keep_all)
        nodes.append(sources)
        hop_messages.append(messages)
    return nodes[::-1], hop_messages[::-1]
