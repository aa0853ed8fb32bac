"""The immutable store of a graph that changes over time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from signn_sj.data.graph.hashing import Hashes, hash_categories, hash_text, mix
from signn_sj.data.graph.signals import Signals
from signn_sj.data.graph.timeline import MAX_SNAPSHOTS, Timeline
from signn_sj.data.graph.topology import NEVER, Relation, Topology
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

if TYPE_CHECKING:
    import dgl

    from signn_sj.data.graph.adjacency import Adjacency

UNTYPED_NODE = "node"
UNTYPED_EDGE = ""
MAX_RELATIONS = 32
CHUNK_ROWS = 1 << 14
CATEGORY = " (category)"  # Suffix of a categorical feature's name.


def require_graph(graph: object) -> None:
    if not isinstance(graph, TemporalGraph):
        raise InputError(
            f"Expected a graph, not a {type(graph).__name__}. Read the data first, with "
            "signn_sj.read_edges or a model's read."
        )


def feature_to_numbers(column: pd.Series) -> Array:
    """The values of a numeric edge feature, or the `hash_categories` of a categorical one."""
    return hash_categories(column) if str(column.name).endswith(CATEGORY) else column.to_numpy()


def format_node_ids(nodes: Iterable[object]) -> list[str]:
    """The user's ids as `TemporalGraph.names` has them. A single string is one id."""
    if isinstance(nodes, str):
        return [nodes]
    return [":".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in nodes]


class Values(Protocol):
    """[K, F] float32, NaN where missing: an array, or rows that are read from a file on demand."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """Row i of `values` describes `node[i]` from `time[i]` until that node's next row.

    A categorical feature is stored as its `hash_categories`.
    """

    values: Values
    node: Array  # [K]
    time: Array  # [K], -inf for features that never change
    names: tuple[str, ...]

    def iter_chunks(self) -> Iterator[slice]:
        return iter_slices(len(self.node), CHUNK_ROWS)


class LabelRows(NamedTuple):
    """Labels that are dated or are numbers, by node and time."""

    node: Array
    time: Array  # -inf if they are not dated.
    label: Array  # Positions in the graph's `classes`, or without any the numbers.


@dataclass(frozen=True, eq=False, repr=False)
class TemporalGraph:
    """An immutable graph whose edges have times, with its labels, features and signals.

    Build one with `signn_sj.read_edges` or `signn_sj.load_dataset`. Each edge is stored once, with
    its exact time. The `N` nodes are numbered from 0 in the order of their types and ids, whatever
    the order of the file. The `E` edges keep their order. All arrays are NumPy arrays, and dates
    are seconds since 1970 in UTC. An optional attribute is `None` if the data do not have it.

    Attributes:
        ids: `[N]`. Your id for each node. The ids are all integers or all text.
        node_type: `[N]`. Each node's type, as a position in `node_types`.
        node_types: The names of the node types.
        src: `[E]`. The number of each edge's source node.
        dst: `[E]`. The number of each edge's target node.
        time: `[E]`. The time of each edge, as float64.
        edge_type: `[E]`. Each edge's type, as a position in `edge_types`.
        edge_types: The names of the edge types.
        timeline: The rule that cuts time into snapshots.
        labels: `[N]`. Each node's class as a position in `classes`, or -1 if it is unknown. If the
            labels have dates, this is the node's latest one.
        classes: The names of the node classes. It is empty if the labels are numbers.
        label_time: `[N]`. The time of each node's first label.
        label_rows: The arrays `node`, `time` and `label`, for labels that have dates or are numbers.
        end: `[E]`. The time at which each edge vanished, or `inf` if it has not.
        weight: `[E]`. The positive weight of each edge.
        edge_label: `[E]`. Each edge's class as a position in `edge_classes`, or -1 if it is unknown.
        edge_classes: The names of the edge classes.
        edge_rating: `[E]`. The ratings whose signs are the edge classes, with NaN where unknown.
        edge_value: `[E]`. The edge labels if they are numbers, with NaN where unknown.
        edge_features: A DataFrame of `E` rows, with numbers, and with categories as text.
        features: The node features. Row `i` of `features.values` describes `features.node[i]` from
            `features.time[i]` until that node's next row.
        signals: The series to forecast. `signals.values` is `[steps, N, signals]`, with NaN for gaps.
        directed: Whether an edge's direction matters.
        source: Where the data are and how they were read, so that a model can read them again.
        time_residual: `[E]`. What `time` has lost as float64: nanoseconds for dates, and otherwise
            the times' own unit.
        edge_key: `[E]`. A hash of each edge's `key` columns, or 0 if the edge came without them.
        as_of: The time at which the graph was cut off, if it is the past of a longer graph.
    """

    ids: pd.Index
    node_type: Array
    node_types: tuple[str, ...]
    src: Array
    dst: Array
    time: Array
    edge_type: Array
    edge_types: tuple[str, ...]
    timeline: Timeline
    labels: Array
    classes: tuple[Any, ...] = ()
    label_time: Array | None = None
    label_rows: LabelRows | None = None
    end: Array | None = None
    weight: Array | None = None
    edge_label: Array | None = None
    edge_classes: tuple[Any, ...] = ()
    edge_rating: Array | None = None
    edge_value: Array | None = None
    edge_features: pd.DataFrame | None = None
    features: NodeFeatures | None = None
    signals: Signals | None = None
    directed: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    time_residual: Array | None = None
    edge_key: Array | None = None
    as_of: float | None = None

    def __post_init__(self) -> None:
        if self.timeline.get_index(self.time.min()) < 0:
            raise InputError(
                f"An edge at {self.timeline.format_time(self.time.min())} comes before the first "
                f"snapshot ({self.timeline}), so this is another history. Train a new model on it."
            )
        self.limit_snapshots(NEVER)

    def limit_snapshots(self, limit: int = MAX_SNAPSHOTS) -> None:
        """Raise an `InputError` if the graph has too many snapshots.

        Args:
            limit: The most snapshots to allow. The default is the limit of the models that compute
                every snapshot.
        """
        if self.num_snapshots > limit:
            raise InputError(
                f"Snapshots {self.timeline} up to {self.timeline.format_time(self.time.max())} would "
                f"number {self.num_snapshots:,}; the limit is {MAX_SNAPSHOTS:,}, or {NEVER:,} for a graph "
                "that has grown under an event-driven model. Check the time column, or use a "
                "longer `every=`, or `snapshots=`."
            )

    @property
    def num_nodes(self) -> int:
        """The number of nodes, `N`, including any that have no edge."""
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        """The number of edges, `E`. An undirected edge counts once."""
        return len(self.src)

    @cached_property
    def num_snapshots(self) -> int:
        """The number of snapshots up to that of the latest edge, including empty ones."""
        return self.timeline.count_snapshots(self.time)

    @property
    def typed(self) -> bool:
        """Whether the graph has more than one node type."""
        return len(self.node_types) > 1

    @property
    def signed(self) -> bool:
        """Whether the edge classes are the signs of ratings."""
        return self.edge_rating is not None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the node features, in the order of their columns."""
        return self.features.names if self.features else ()

    @property
    def edge_feature_names(self) -> tuple[str, ...]:
        """The names of the edge features, in the order of their columns."""
        return () if self.edge_features is None else tuple(self.edge_features.columns)

    def snapshot_of(self, times: Array) -> Array:
        """Find the snapshot that holds each of some times.

        Args:
            times: An array of times, in the unit of `time`.

        Returns:
            The snapshot numbers, in the shape of `times`. They are clipped to the range from 0 to
            32,767, so they may lie beyond the graph's last snapshot.
        """
        return self.timeline.get_index(times).clip(0, NEVER)

    @cached_property
    def start(self) -> Array:
        """The snapshot in which each edge appears, as `[E]`."""
        return self.snapshot_of(self.time).astype(np.int16)

    @cached_property
    def clock(self) -> Array:
        """Each edge's time in snapshots, as `[E]`: `start` plus the elapsed share of that one."""
        starts = np.array([self.timeline.get_start(t) for t in range(self.num_snapshots + 1)])
        elapsed = (self.time - starts[self.start]) / np.diff(starts)[self.start]
        return self.start + elapsed.clip(0, 1)

    @cached_property
    def stop(self) -> Array:
        """The first snapshot that no longer has each edge, as `[E]`.

        It is the snapshot in which the edge ends, but at least `start + 1`. For an edge that never
        ends it is 32,767.
        """
        if self.end is None:
            return np.broadcast_to(np.int16(NEVER), self.src.shape)
        stop: Array = np.maximum(self.snapshot_of(self.end), self.start + 1).astype(np.int16)
        return stop

    @cached_property
    def born(self) -> Array:
        """The snapshot of each node's first edge, as `[N]`. It is 32,767 for a node without one."""
        born = np.full(self.num_nodes, NEVER, np.int16)
        np.minimum.at(born, self.src, self.start)
        np.minimum.at(born, self.dst, self.start)
        return born.astype(np.int64)

    @cached_property
    def _feature_order(self) -> tuple[Array, Array]:
        """The feature rows by node and time, and their sorted (node, snapshot) keys."""
        assert self.features is not None
        node = self.features.node
        time = self.features.time
        order = np.argsort(time, kind="stable")
        order = order[np.argsort(node[order], kind="stable")]
        keys = node[order].astype(np.int64) * (NEVER + 1)
        for rows in self.features.iter_chunks():
            keys[rows] += self.snapshot_of(time[order[rows]])
        return order, keys

    def feature_rows(self, node: Array, snapshot: Array | int) -> Array:
        """Find the features that some nodes have at the end of a snapshot.

        The graph must have node features.

        Args:
            node: `[n]`. The node numbers.
            snapshot: One snapshot for all these nodes, or `[n]` with one for each.

        Returns:
            `[n]`. Each node's latest row of `features.values`, or -1 if it has none yet.
        """
        order, keys = self._feature_order
        position = np.searchsorted(keys, node * (NEVER + 1) + snapshot, side="right") - 1
        has_row = (position >= 0) & (keys[position] // (NEVER + 1) == node)
        return np.where(has_row, order[position], -1)

    @cached_property
    def keys(self) -> Hashes:
        """A 64-bit hash of each node's type and id, as `[N]`. Checkpoints name nodes by it."""
        return mix(hash_text(self.node_types)[self.node_type], hash_text(self.ids))

    @cached_property
    def _relation_table(self) -> tuple[tuple[Relation, ...], Array]:
        shape = (len(self.node_types), len(self.edge_types), len(self.node_types))
        kind = np.zeros(1, np.int64)
        if max(shape) > 1:
            parts = (self.node_type[self.src], self.edge_type, self.node_type[self.dst])
            kind = np.ravel_multi_index(parts, shape)
        codes, kinds = pd.factorize(kind)
        relation_pairs = []
        for a, e, b in zip(*np.unravel_index(kinds, shape), strict=True):
            src = self.node_types[a]
            name = self.edge_types[e]
            dst = self.node_types[b]
            back = f"{name}:reversed".removeprefix(":") if self.directed else name
            relation_pairs.append((Relation(src, name, dst), Relation(dst, back, src)))
        relations = tuple(sorted({relation for pair in relation_pairs for relation in pair}))
        if len(relations) > MAX_RELATIONS:
            raise InputError(
                f"The node and edge types make {len(relations):,} relations; the limit is "
                f"{MAX_RELATIONS}. Check the type columns, or merge rare types."
            )
        table = np.array([[relations.index(r) for r in pair] for pair in relation_pairs], np.int8)
        return relations, np.broadcast_to(table[codes].T, (2, self.num_edges))

    @property
    def relations(self) -> tuple[Relation, ...]:
        """The kinds of message in the graph, each as (source type, name, target type).

        A relation is one direction of one edge type between two node types. Pass these to `TAConv`,
        which gives each its own weights.
        """
        return self._relation_table[0]

    @property
    def edge_relation(self) -> Array:
        """The relations of each edge's two messages, as `[2, E]` positions in `relations`.

        Row 0 is for the message from `src` to `dst`, and row 1 for the message back.
        """
        return self._relation_table[1]

    @property
    def _topology(self) -> Topology:
        return Topology(*(getattr(self, name) for name in Topology._fields))

    @cached_property
    def adjacency(self) -> "Adjacency":
        """Each node's neighbours with the snapshots in which they count. It is built once."""
        return self.new_adjacency()

    def new_adjacency(self) -> "Adjacency":
        """Build a new `adjacency` that the graph does not keep, so that its memory can be freed."""
        from signn_sj.data.graph.adjacency import Adjacency  # Reading a graph does not need torch.

        return Adjacency.from_topology(self._topology)

    def snapshot(self, t: int) -> "dgl.DGLGraph":
        """Build one snapshot as a DGL heterograph.

        Args:
            t: The snapshot's number, from 0. A negative number counts from the end.

        Returns:
            A graph of all nodes, in which `ndata["exists"]` marks those that have had their first
            edge. Each relation has two edge types: `past` has all edges that are alive in the
            snapshot, and `new` those that appear in it. Self-loops are left out, and repeated edges
            are merged. In a weighted graph, `edata["weight"]` has the sums of their weights.
        """
        from signn_sj.data.graph.snapshots import build_snapshot

        return build_snapshot(self._topology, range(self.num_snapshots)[t])

    @cached_property
    def names(self) -> pd.Index:
        """Each node's id as text, as `[N]`. With several node types it is `type:id`."""
        names = self.ids.astype(str)
        return pd.Index(self.node_types)[self.node_type] + ":" + names if self.typed else names

    def find(self, nodes: Iterable[Any]) -> Array:
        """Look up the numbers of some nodes by your ids.

        Args:
            nodes: The ids, or a single one as a string. With several node types, an id is
                `(type, id)` or `"type:id"`, or the bare id if only one type has it.

        Returns:
            An array with the number of each of these nodes.

        Raises:
            InputError: If an id is not in the graph.
        """
        names = format_node_ids(nodes)
        indices: Array = self.names.get_indexer(pd.Index(names, dtype=str))
        if self.typed and (indices < 0).any():
            is_unique = ~self.ids.duplicated(keep=False)
            untyped = self.ids[is_unique].astype(str).get_indexer(pd.Index(names, dtype=str))
            indices = np.where(indices < 0, np.append(is_unique.nonzero()[0], -1)[untyped], indices)
        if (indices < 0).any():
            raise InputError(
                f"The graph has no node {names[indices.argmin()]!r}. Its ids look like {self.names[0]!r}."
            )
        return indices

    def bytes_per_result(self, ends: int = 1) -> float:
        """Estimate the bytes of memory that one row of a result table takes until it is written.

        Args:
            ends: How many nodes the row names: 1 for a node, and 2 for a pair.
        """
        id_length = float(self.ids[:1000].astype(str).str.len().to_numpy().mean())
        if self.typed:
            id_length += 1 + max(map(len, self.node_types))
        return 60 + ends * (30 + 3 * id_length)

    def node_table(self, nodes: Array) -> pd.DataFrame:
        """Look up your ids for some node numbers. This is the inverse of `find`.

        Args:
            nodes: `[n]`. The node numbers.

        Returns:
            A table of `n` rows with the column `node`, and with several node types also `node_type`.
        """
        table = pd.DataFrame({"node": self.ids[nodes]})
        if self.typed:
            table["node_type"] = pd.Index(self.node_types)[self.node_type[nodes]]
        return table

    def __repr__(self) -> str:
        return (
            f"TemporalGraph(nodes={self.num_nodes}, edges={self.num_edges}, "
            f"snapshots={self.num_snapshots}, classes={len(self.classes)})"
        )


def get_first_edge_times(graph: TemporalGraph) -> Array:
    """[N]: the time of each node's first edge, or inf if it has none."""
    first = np.full(graph.num_nodes, np.inf)
    for end in (graph.src, graph.dst):
        np.minimum.at(first, end, graph.time)
    return first
