"""The division of examples into training, validation and test: by node, by snapshot or by time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph, Timeline
from signn_sj.data.graph.hashing import Hashes, mix
from signn_sj.data.graph.horizon import get_known_time
from signn_sj.data.graph.salt import IdSalt, hash_nodes
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

PARTS = ("train", "validation", "test")
_SEED = 42
# The fractions that validate: of all labelled nodes, of the data if there is no test part, of the
# snapshots before the test, and of the dated labels before it, so that 85% gives 70 / 15 / 15.
_NODE_VALIDATION_FRACTION = 0.05
_UNTESTED_VALIDATION_FRACTION = 0.1
_SNAPSHOT_VALIDATION_FRACTION = 1 / 8
_TIME_VALIDATION_FRACTION = 15 / 85
_MAX_SNAPSHOT_INDEX = 2**32  # The 64-bit hashes of a node split are never all below it.


@dataclass(frozen=True, eq=False)
class Split(ABC):
    """The base class of splits. Each part is an array of `uint64`, whose meaning a subclass defines."""

    train: Hashes
    validation: Hashes
    test: Hashes
    salt: IdSalt | None = field(default=None, kw_only=True)

    @property
    def has_test(self) -> bool:
        return len(self.test) > 0

    @property
    def trained_snapshot_count(self) -> int | None:
        """The number of snapshots wholly in the training part, or None for a split by node."""
        return None

    @property
    def min_snapshot_count(self) -> int | None:
        """The number of snapshots after which a graph may end early, if a test period follows."""
        return self.trained_snapshot_count if self.has_test else None

    def contains(self, graph: TemporalGraph, *fields: str) -> Array:
        """Return a mask [N] of the nodes whose hashes are in any of the named `fields`."""
        hashes = np.concatenate([getattr(self, name) for name in fields])
        return pd.Index(hash_nodes(graph, self.salt)).isin(hashes)

    def nodes(self, graph: TemporalGraph, part: str) -> Array:
        """The labelled nodes of `graph` that are in one of `PARTS`."""
        return np.flatnonzero(self.contains(graph, part) & (graph.labels >= 0))

    @abstractmethod
    def partition(self, graph: TemporalGraph, examples: Examples) -> dict[str, Examples]:
        """Divide examples into `PARTS`. Without a test part, the test is the data added since."""

    @abstractmethod
    def continue_from(self, graph: TemporalGraph, earlier: "Split", keeps_test: bool) -> "Split":
        """Return a split that scores nothing that a model with the `earlier` one has trained on."""

    def describe(self, graph: TemporalGraph) -> dict[str, dict[str, int]]:
        """Return the entries that a report has about the split."""
        return {}

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays that a checkpoint stores, and `load_split` reads."""
        return {part: getattr(self, part).view(np.int64) for part in PARTS}


class NodeSplit(Split):
    """A split whose parts are sets of nodes. Create it with `from_nodes` or `from_strata`.

    Args:
        train: The hashes of the training nodes' ids, which stay valid when the graph grows.
        validation: Those of the validation nodes.
        test: Those of the test nodes.
        salt: The secret of the hashes.

    Method args:
        graph: The `TemporalGraph`.
        parts: The nodes of `"train"`, `"validation"` and `"test"`.
        part: One of those three names.
        strata: `[N]`. Each node's class number, or -1.
        train_ratio: The fraction of the nodes that train or validate.
        order: The nodes, in the order in which they are shuffled. The default is by number.
    """

    @classmethod
    def from_nodes(cls, graph: TemporalGraph, *parts: Array) -> Self:
        """Create it from the node numbers, or masks, of the three `PARTS`."""
        salt = IdSalt.from_graph(graph, float(graph.time.max()))
        return cls(*(np.sort(hash_nodes(graph, salt)[nodes]) for nodes in parts), salt=salt)

    @classmethod
    def from_strata(
        cls,
        graph: TemporalGraph,
        strata: Array,
        train_ratio: float | None,
        order: Array | None = None,
    ) -> Self:
        """Sample within each stratum, and exclude -1, by the method of the paper's authors."""
        pool = (strata >= 0).nonzero()[0] if order is None else order[strata[order] >= 0]
        test = np.empty(0, np.int64)
        fraction = _UNTESTED_VALIDATION_FRACTION
        if train_ratio is not None and train_ratio < 1:
            pool, test = _split_stratified(pool, strata, train_ratio)
            fraction = min(_NODE_VALIDATION_FRACTION / train_ratio, 0.25)
        train, validation = _split_stratified(pool, strata, 1 - fraction)
        # The validation part is empty if every class has a single label.
        return cls.from_nodes(graph, train, validation if len(validation) else train, test)

    @classmethod
    def from_parts(cls, graph: TemporalGraph, strata: Array, parts: dict[str, Array]) -> Self:
        """Keep the labelled nodes of the user's `parts`. A missing validation part is sampled."""
        train, validation, test = (parts[name][strata[parts[name]] >= 0] for name in PARTS)
        if not len(validation):
            train, validation = _split_stratified(train, strata, 1 - _UNTESTED_VALIDATION_FRACTION)
        if not (len(train) and len(validation)):
            raise InputError("`split=` has too few training nodes with a label.")
        return cls.from_nodes(graph, train, validation, test)

    def get_training_labels(self, graph: TemporalGraph) -> Array:
        """Return `graph.labels`, with -1 for all but the training nodes."""
        return np.where(self.contains(graph, "train"), graph.labels, np.int64(-1))

    def partition(self, graph: TemporalGraph, examples: Examples) -> dict[str, Examples]:
        masks = {part: self.contains(graph, part)[examples.src] for part in PARTS}
        if not self.has_test:
            masks["test"] = ~(masks["train"] | masks["validation"])
        return {part: examples[mask] for part, mask in masks.items()}

    def continue_from(self, graph: TemporalGraph, earlier: Split, keeps_test: bool) -> Split:
        if not isinstance(earlier, NodeSplit):
            raise InputError(_OVERLAP_MESSAGE)
        kept = {part: earlier.contains(graph, part) for part in PARTS}
        kept["test"] &= keeps_test
        is_unassigned = ~np.any(list(kept.values()), axis=0)
        masks = (kept[part] | (self.contains(graph, part) & is_unassigned) for part in PARTS)
        return self.from_nodes(graph, *masks)


class SnapshotSplit(Split):
    """A split whose parts are consecutive ranges of snapshots, or of a signal's steps."""

    @classmethod
    def from_counts(cls, example_counts: Array, train_ratio: float | None) -> Self:
        """Create it from the number of examples in each snapshot."""
        count = len(example_counts)
        test_start = get_test_start(count, train_ratio)
        filled = example_counts[:test_start].nonzero()[0]
        if not len(filled):
            raise InputError(
                f"The first {test_start} snapshots have nothing to learn from. Raise `train_ratio=`."
            )
        is_tested = test_start < count
        fraction = _SNAPSHOT_VALIDATION_FRACTION if is_tested else _UNTESTED_VALIDATION_FRACTION
        start = min(max(test_start - round(fraction * test_start), filled[0] + 1), filled[-1])
        # If only one snapshot has examples, it both trains and validates.
        train_stop = start if len(filled) > 1 else test_start
        bounds = (0, train_stop), (start, test_start), (test_start, count)
        return cls(*(np.arange(*bound, dtype=np.uint64) for bound in bounds))

    def snapshots(self, part: str) -> range:
        """The snapshots of one of `PARTS`."""
        indices = getattr(self, part)
        return range(int(indices[0]), int(indices[-1]) + 1) if len(indices) else range(0)

    @property
    def trained_snapshot_count(self) -> int:
        return self.snapshots("train").stop

    def get_ranges(self, count: int) -> dict[str, range]:
        """Return all `PARTS`. Without a test part, the test runs up to `count` snapshots."""
        ranges = {part: self.snapshots(part) for part in PARTS}
        return ranges | {"test": ranges["test"] or range(ranges["validation"].stop, count)}

    def describe(self, graph: TemporalGraph) -> dict[str, dict[str, int]]:
        ranges = self.get_ranges(graph.num_snapshots)
        return {"snapshots": {part: len(snapshots) for part, snapshots in ranges.items()}}

    def get_end_time(self, timeline: Timeline, part: str) -> float:
        """Return the time at which "train" or "validation" ends."""
        return timeline.get_boundary(self.snapshots(part).stop)

    def partition(self, graph: TemporalGraph, examples: Examples) -> dict[str, Examples]:
        ranges = self.get_ranges(graph.num_snapshots)
        return {part: examples.select_snapshots(snapshots) for part, snapshots in ranges.items()}

    def continue_from(self, graph: TemporalGraph, earlier: Split, keeps_test: bool) -> Split:
        if type(earlier) is not SnapshotSplit:
            raise InputError(_OVERLAP_MESSAGE)
        previous, current = earlier.snapshots("validation"), self.snapshots("validation")
        if current.start < previous.start or current.stop < previous.stop:
            raise InputError(
                f"The checkpoint was trained and validated on the first {previous.stop} snapshots "
                "or steps, and this run would be scored on some of those. Raise `train_ratio=`."
            )
        return self


@dataclass(frozen=True, eq=False)
class EventSplit(SnapshotSplit):
    """A split of events at exact times. Its ranges are the snapshots wholly inside each part."""

    cuts: tuple[float, ...]  # The last times of training and of validation.
    held_out: Hashes  # The nodes whose events are excluded from training.

    @classmethod
    def from_cuts(cls, graph: TemporalGraph, cuts: tuple[float, ...], held_out: Array) -> Self:
        first, second = graph.timeline.get_index(cuts[:2]).clip(0, graph.num_snapshots).tolist()
        bounds = (0, first), (first + 1, second), (second + 1, graph.num_snapshots)
        train, validation, test = (np.arange(a, max(a, b), dtype=np.uint64) for a, b in bounds)
        salt = IdSalt.from_graph(graph, cuts[0]) if len(held_out) else None
        hashes = np.sort(hash_nodes(graph, salt)[held_out])
        return cls(train, validation, test, cuts, hashes, salt=salt)

    @property
    def has_test(self) -> bool:
        return bool(np.isfinite(self.cuts[-1]))

    def get_end_time(self, timeline: Timeline, part: str) -> float:
        return self.cuts[PARTS.index(part)]

    def describe(self, graph: TemporalGraph) -> dict[str, dict[str, int]]:
        return {}

    def mask_training(self, graph: TemporalGraph, src: Array, dst: Array, time: Array) -> Array:
        """Return a mask of the events that are in the training part."""
        is_included = ~self.contains(graph, "held_out")
        return (time <= self.cuts[0]) & is_included[src] & is_included[dst]

    def continue_from(self, graph: TemporalGraph, earlier: Split, keeps_test: bool) -> Split:
        if (
            not isinstance(earlier, type(self))
            or np.less(self.cuts[:3], earlier.cuts[:3]).any()
            or (self.contains(graph, "held_out") & ~earlier.contains(graph, "held_out")).any()
        ):
            raise InputError(_OVERLAP_MESSAGE)
        return self

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"cuts": np.array(self.cuts), "held_out": self.held_out.view(np.int64)}
        return super().to_arrays() | arrays


class LabelTimeSplit(EventSplit):
    """A split of dated labels. Two more `cuts` are the first and the last time of the test."""

    @classmethod
    def from_times(
        cls, graph: TemporalGraph, times: Array, test_from: float | None, horizon: str
    ) -> Self:
        """Train and validate on the labels, with sorted `times`, that are known at `test_from`."""
        start = float(np.nextafter(times[-1], np.inf)) if test_from is None else test_from
        known = times[times < start]
        if test_from is not None:
            known = known[get_known_time(graph, known, horizon) <= start]
        if len(known) < 2:
            raise InputError(
                f"No labels are known by {graph.timeline.format_time(start)}, when the test starts. The "
                f"first is dated {graph.timeline.format_time(times[0])}. Choose a later `test_from=`, or "
                "a shorter `horizon=`."
            )
        index = min(round(len(known) * (1 - _TIME_VALIDATION_FRACTION)), len(known) - 1)
        train_end = known[known < known[index]].max(initial=known[0])
        test_end = np.inf if test_from is None else float(times[-1])
        cuts = float(train_end), float(known[-1]), start, test_end
        return cls.from_cuts(graph, cuts, np.arange(0))

    def partition(self, graph: TemporalGraph, examples: Examples) -> dict[str, Examples]:
        train_end, validation_end, test_start, test_end = self.cuts
        time = examples.time
        is_training = time <= train_end
        is_validation = ~is_training & (time <= validation_end)
        if train_end == validation_end:  # All have one time, so a sixth of the nodes validate.
            is_sampled = mix(graph.keys[examples.nodes].sum(1), 0) % 6 == 0
            masks = is_training & ~is_sampled, is_training & is_sampled
            is_training, is_validation = masks if all(map(np.any, masks)) else [is_training] * 2
        is_test = (test_start <= time) & (time <= test_end)
        return {
            "train": examples[is_training],
            "validation": examples[is_validation],
            "test": examples[is_test],
        }


_OVERLAP_MESSAGE = (
    "This run would be scored on events or nodes that the checkpoint has seen. Keep its data and "
    "its `protocol=`, choose a later `test_from=`, or train a new model."
)


def load_split(arrays: Mapping[str, Array], salt: IdSalt | None) -> Split:
    """Return the split whose `to_arrays` gave `arrays`."""
    train, validation, test = (arrays[part].view(np.uint64) for part in PARTS)
    if "cuts" in arrays:
        cuts = tuple(arrays["cuts"].tolist())
        split_class = EventSplit if len(cuts) == 2 else LabelTimeSplit
        held_out = arrays["held_out"].view(np.uint64)
        return split_class(train, validation, test, cuts, held_out, salt=salt)
    if (train < _MAX_SNAPSHOT_INDEX).all():
        return SnapshotSplit(train, validation, test)
    return NodeSplit(train, validation, test, salt=salt)


def get_test_start(snapshot_count: int, train_ratio: float | None) -> int:
    """Return the number of snapshots before the test."""
    return max(round(snapshot_count * (train_ratio or 1)), 1)


def _split_stratified(nodes: Array, labels: Array, fraction: float) -> tuple[Array, Array]:
    # It takes a second to import, and only training needs it.
    from sklearn.model_selection import train_test_split

    is_singleton = np.bincount(labels[nodes])[labels[nodes]] == 1  # Such a class only trains.
    others = nodes[~is_singleton]
    if not len(others):
        return nodes, others
    class_count = len(np.unique(labels[others]))
    size = min(max(int(fraction * len(others) + 1e-9), 1), len(others) - 1)
    strata = labels[others] if class_count <= min(size, len(others) - size) else None
    first, second = train_test_split(others, train_size=size, random_state=_SEED, stratify=strata)
    return np.concatenate([first, nodes[is_singleton]]), second
