"""All inputs of a model for one graph. Each is computed on first use and then cached."""

import copy
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.scaling import encode_node_features
from signn_sj.engine.event.inputs import EventInputs, build_scan_events
from signn_sj.engine.propagated import PropagatedLabels
from signn_sj.engine.snapshot.inputs import SnapshotInputs
from signn_sj.features.attributes import TimedFeatures
from signn_sj.features.event_rows import ScanEvents
from signn_sj.features.event_table import EventTable
from signn_sj.features.history import History
from signn_sj.features.neighbors import Contacts, RecentNeighborBuffer
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.views import LabelViews
from signn_sj.features.walks import WalkVectors
from signn_sj.utils.array_types import Array


class FeatureStore:
    """A graph's features on a device. `inputs` are the encoder's, and the others are for heads.

    Args:
        graph: The graph, which conforms to the model's schema.
        spec: The features to compute.
        labels: [N]. The node labels that may be inputs, and -1 for the others.
        device: The device of all tensors.
        vectors: DeepWalk's or Node2Vec's vectors, if `spec` uses them.
        snapshots: The snapshots that `inputs` cover. The default is all.
    """

    def __init__(
        self,
        graph: TemporalGraph,
        spec: FeatureSpec,
        labels: Array,
        device: torch.device,
        vectors: WalkVectors | None = None,
        snapshots: range | None = None,
    ) -> None:
        self.graph = graph
        self.spec = spec
        self.device = device
        self.vectors = vectors
        self.snapshots = snapshots or range(graph.num_snapshots)
        known_labels = labels if spec.labels.of_nodes else np.full_like(labels, -1)
        self.views = LabelViews(graph, known_labels, spec.labels.folds, spec.seed, device)
        self.propagated = PropagatedLabels(graph, spec.labels.propagation, self.views)
        self.prototype = torch.empty(0, device=device)  # It has the features' dtype and device.
        self._derived: dict[Hashable, Any] = {}

    @cached_property
    def inputs(self) -> SnapshotInputs | EventInputs:
        """The encoder's inputs. Only encoders and the engine read them."""
        arguments = self.graph, self.spec, self.views, self.vectors
        if self.spec.reads_events:
            entries = self.entries if self.spec.has_pairs else None
            node_features = self.timed_features if self.spec.is_timed else None
            return EventInputs(*arguments, entries, node_features)
        history = self.history if self.spec.labels.of_edges else None
        return SnapshotInputs(*arguments, self.snapshots, history)

    @property
    def snapshot_inputs(self) -> SnapshotInputs:
        """`inputs`, typed for an encoder that reads snapshots."""
        return cast(SnapshotInputs, self.inputs)

    @property
    def event_inputs(self) -> EventInputs:
        """`inputs`, typed for an encoder that reads events."""
        return cast(EventInputs, self.inputs)

    @property
    def last_snapshot(self) -> range:
        return self.snapshots[-1:]

    def get_end_times(self, snapshots: Iterable[int]) -> Array:
        """Return each snapshot's exclusive end time."""
        return np.array([self.graph.timeline.get_boundary(t + 1) for t in snapshots])

    def get_derived[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Return `build(self, *arguments)`, cached. It is for inputs that only one model needs."""
        key = build, *arguments
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    def select_snapshots(self, snapshots: range) -> "FeatureStore":
        """Return a store of the same graph whose `inputs` cover other snapshots."""
        labels = self.views.labels.numpy()
        return FeatureStore(self.graph, self.spec, labels, self.device, self.vectors, snapshots)

    def truncate(self, stop: int) -> Self:
        """Return a copy that excludes edges with `snapshot >= stop` from neighbor sampling."""
        if self.spec.is_timed:  # Such inputs are scanned in time order, and never sampled.
            return self
        return self._replace(inputs=self.inputs.truncate(stop), history=self.history)

    def select_events(self, entries: ScanEvents) -> Self:
        """Return a copy that has only some of the `entries`, for queries at any time."""
        inputs = self.inputs.select_events(entries) if self.spec.has_encoder else None
        return self._replace(inputs=inputs, entries=entries)

    def _replace(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).pop("contacts", None)
        vars(other).update(attributes, _derived={})
        return other

    def prepare(self) -> None:
        """Compute all features that inference on every node needs, instead of on first use."""
        views = self.views.node_view.unique().tolist()
        self.propagated.prepare(views)
        if self.spec.has_encoder:
            self.inputs.prepare(views)

    def release_inputs(self) -> None:
        """Free the inputs that are cheap to recompute, which are those of an event encoder."""
        if self.spec.reads_events:
            vars(self).pop("inputs", None)

    @cached_property
    def node_features(self) -> Tensor:
        """[N, F]: the user's latest features, then the walk vectors if there is no encoder."""
        graph = self.graph
        last = graph.num_snapshots - 1
        values = encode_node_features(graph, self.spec.scaling, np.arange(graph.num_nodes), last)
        if self.vectors and not self.spec.has_encoder:
            values = np.hstack([values, self.vectors.look_up(graph, slice(None), last)])
        return torch.as_tensor(values, device=self.device)

    @cached_property
    def timed_features(self) -> TimedFeatures:
        return TimedFeatures(self.graph, self.spec.scaling)

    @cached_property
    def event_table(self) -> EventTable:
        """All events of the graph, also after `select_events`."""
        return EventTable.from_graph(self.graph)

    @cached_property
    def history(self) -> History:
        return History(self.event_table, self.spec.labels.horizon)

    @cached_property
    def entries(self) -> ScanEvents:
        """The events that the encoder may read. By default they share `event_table`'s columns."""
        return build_scan_events(self.event_table, self.spec)

    def create_neighbor_buffer(self) -> RecentNeighborBuffer:
        """Return a buffer that starts before the first of the `contacts`."""
        return RecentNeighborBuffer(self.graph.num_nodes, self.contacts, self.spec.duration)

    @cached_property
    def contacts(self) -> Contacts:
        return Contacts.from_events(self.entries, self.graph.keys)
