"""Which inputs a model reads, and how wide they are."""

import math
from collections.abc import Sized
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from signn_sj.config import Config, setting
from signn_sj.data.graph.horizon import is_immediate
from signn_sj.data.scaling import Coder, Scaling
from signn_sj.features.event_rows import get_row_width
from signn_sj.features.history import get_label_history_width
from signn_sj.features.propagation import Propagation

VERSION = 1  # Of the generated features. A checkpoint is only valid with its own.
_WALK_DIMS = 80  # As in the paper.
_DIMS_MULTIPLE = 32
_MAX_SNAPSHOT_FLOATS = 2**28


@dataclass(frozen=True)
class InputConfig(Config):
    """The generated node features, and the neighbor means that are computed with them."""

    structure: str = setting("diffusion", choices=("diffusion", "deepwalk", "node2vec", "none"))
    structure_dims: int = setting(0, 0, 1024)  # `fit_width` replaces 0.
    structure_rounds: int = setting(8, 1, 64)
    structure_decay: float = setting(0.15, 0, 10)
    warm_start: bool = True
    walks: int = setting(128, 1, 10**4)
    statistics: bool = True
    p: float = setting(0.5, 0, 1)

    @property
    def uses_walks(self) -> bool:
        return self.structure in ("deepwalk", "node2vec")

    def fit_width(self, node_count: int) -> Self:
        """Choose `structure_dims` for a graph, unless it is set.

        Larger graphs have more communities to tell apart, until one snapshot's features fill 1 GB.
        """
        if self.structure_dims:
            return self
        if self.uses_walks:
            return replace(self, structure_dims=_WALK_DIMS)
        needed = max(math.ceil(math.sqrt(node_count) / 2 / _DIMS_MULTIPLE), 2)
        affordable = max(_MAX_SNAPSHOT_FLOATS // max(node_count, 1) // _DIMS_MULTIPLE, 1)
        return replace(self, structure_dims=_DIMS_MULTIPLE * min(needed, affordable))

    def unread(self) -> dict[str, str]:
        names = [] if self.uses_walks else ["walks"]
        if self.structure != "diffusion":
            names += ["structure_rounds", "structure_decay", "warm_start"]
        if self.structure == "none":
            names.append("structure_dims")
        return dict.fromkeys(names, f"with structure={self.structure}")


@dataclass(frozen=True)
class LabelUse:
    """The features that a task requests from the known labels."""

    as_inputs: bool = False  # Node labels, among the encoder's inputs.
    dims: int = 32  # With more classes than this, such a label is a hashed code.
    propagation: tuple[Propagation, ...] = ()  # Of node labels, for the head.
    folds: int = 5
    of_edges: bool = False  # The labels of a node's earlier edges, among the encoder's inputs.
    horizon: str = "0"  # The period after which those are known.

    @property
    def in_events(self) -> bool:
        """Whether an edge's label is a part of its own event."""
        return self.of_edges and is_immediate(self.horizon)

    @property
    def of_nodes(self) -> bool:
        return self.as_inputs or bool(self.propagation)


class DataLayout(Protocol):
    """The properties of a graph, or of a model's schema, that determine the input widths."""

    @property
    def relations(self) -> Sized: ...
    @property
    def node_types(self) -> Sized: ...
    @property
    def classes(self) -> Sized: ...
    @property
    def edge_classes(self) -> Sized: ...
    @property
    def signed(self) -> bool: ...
    @property
    def directed(self) -> bool: ...


@dataclass(frozen=True)
class FeatureSpec:
    """With a graph and its known labels, this fixes every input."""

    inputs: InputConfig
    labels: LabelUse
    seed: int = 0
    has_encoder: bool = True
    scaling: Scaling = field(default_factory=Scaling)  # Of the user's node features.
    edge_coders: tuple[Coder, ...] = ()
    reads_events: bool = False  # The encoder reads rows of events, and no table of all snapshots.
    is_timed: bool = False  # It is queried at any time, so it reads only the user's features.
    has_pairs: bool = False  # It is also queried for pairs.
    duration: float = 1.0

    def get_event_width(self, data: DataLayout) -> int:
        """Return the input width of a scan's row."""
        label_width = len(data.edge_classes) + data.signed if self.labels.in_events else 0
        edge_width = label_width * (1 + data.directed) + sum(c.width for c in self.edge_coders)
        return get_row_width(len(data.relations), edge_width)

    def get_label_free_width(self, data: DataLayout) -> int:
        """Return the number of encoder inputs that depend on no node label."""
        width = self.scaling.width
        if self.is_timed:
            return width
        if len(data.node_types) > 1:
            width += len(data.node_types)
        if self.inputs.structure != "none":
            width += self.inputs.structure_dims
        if self.inputs.statistics:
            width += 2 * len(data.relations) + 1
        if self.labels.of_edges:
            width += get_label_history_width(len(data.edge_classes), data.signed)
        return width

    def get_label_width(self, data: DataLayout) -> int:
        """Return the number of encoder inputs for a node's label and its neighbors' mean label."""
        return 2 * min(len(data.classes), self.labels.dims) if self.labels.as_inputs else 0

    def get_width(self, data: DataLayout) -> int:
        """Return the total number of encoder inputs."""
        return self.get_label_free_width(data) + self.get_label_width(data)
