"""A model's description of its training graph, which later graphs must conform to."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from signn_sj.data.graph import Relation, TemporalGraph, Timeline
from signn_sj.data.graph.build import merge_node_types
from signn_sj.data.graph.hashing import format_hashes, hash_text
from signn_sj.data.graph.salt import IdSalt, hash_nodes
from signn_sj.data.graph.signals import SignalSteps
from signn_sj.data.graph.temporal import UNTYPED_NODE, require_graph
from signn_sj.data.io.parse_result import convert_lists_to_tuples, get_edge_result
from signn_sj.data.scaling import (
    Coder,
    Scaling,
    fit_edge_coders,
    fit_node_coders,
    fit_standardization,
)
from signn_sj.data.validation.history import HistoryDigest
from signn_sj.data.validation.new_edges import KnownEdges
from signn_sj.data.validation.scale import Scale, fit_scales, validate_scales
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array


@dataclass(frozen=True)
class Schema:
    timeline: Timeline
    history: HistoryDigest
    directed: bool
    weighted: bool
    node_types: tuple[str, ...]
    relations: tuple[Relation, ...]
    classes: tuple[Any, ...]
    feature_names: tuple[str, ...]
    feature_mean: tuple[float, ...]
    feature_deviation: tuple[float, ...]
    num_nodes: int = 0  # That have an edge in the training period.
    edge_classes: tuple[Any, ...] = ()
    signed: bool = False
    steps: SignalSteps | None = None  # Of the signals, for a forecast.
    signal_names: tuple[str, ...] = ()
    signal_nodes: tuple[str, ...] = ()  # Hashes of the nodes that have signals.
    signal_salt: IdSalt | None = None
    duration: float = 1.0  # Of the training snapshots. An event-driven model measures time by it.
    feature_coders: tuple[Coder | None, ...] = ()
    edge_feature_names: tuple[str, ...] = ()
    edge_coders: tuple[Coder, ...] = ()
    labelled_types: tuple[str, ...] = ()  # Of the nodes, if it answers `label_rows`.
    scales: dict[str, Scale] = field(default_factory=dict, hash=False)  # Of the numeric columns.
    amount_names: tuple[str, ...] | None = None  # For numeric labels: the summed edge features.
    has_nonnegative_labels: bool = False

    @classmethod
    def from_graph(
        cls,
        graph: TemporalGraph,
        stop: int | None,
        node_classes: bool,
        edge_classes: bool,
        until: float | None = None,
        ranks: bool = False,
    ) -> Self:
        """The schema of a training graph.

        Args:
            graph: The graph.
            stop: The first snapshot after the training period, for a split by time.
            node_classes: Whether the model reads the classes of the nodes.
            edge_classes: Whether it reads those of the edges.
            until: The last time of the training period, if it may end within a snapshot.
            ranks: Whether node features are coded by their ranks, and not standardised.
        """
        if until is None:
            until = np.inf if stop is None else graph.timeline.get_boundary(stop)
        count = graph.num_snapshots
        training_end = graph.timeline.get_start(max(count if stop is None else stop, 1))
        mean, deviation = fit_standardization(graph, stop)
        schema = cls(
            timeline=graph.timeline,
            history=HistoryDigest.from_graph(graph),
            directed=graph.directed,
            weighted=graph.weight is not None,
            node_types=graph.node_types,
            relations=graph.relations,
            classes=graph.classes if node_classes else (),
            feature_names=graph.feature_names,
            feature_mean=tuple(mean),
            feature_deviation=tuple(deviation),
            num_nodes=int((graph.born < (stop or count)).sum()),
            edge_classes=graph.edge_classes if edge_classes else (),
            signed=edge_classes and graph.signed,
            duration=float(training_end - graph.timeline.get_start(0)),
            feature_coders=fit_node_coders(graph, until, ranks),
            edge_feature_names=graph.edge_feature_names,
            edge_coders=fit_edge_coders(graph, until),
            scales=fit_scales(graph),
        )
        if graph.signals is None:
            return schema
        salt = IdSalt.from_graph(graph, None)
        return replace(
            schema,
            steps=graph.signals.steps,
            signal_names=graph.signals.names,
            signal_nodes=format_hashes(hash_nodes(graph, salt)[_get_signal_mask(graph)]),
            signal_salt=salt,
        )

    def with_scaling_of(self, earlier: "Schema") -> "Schema":
        """This schema, for weights that were trained under an earlier one."""
        if self.steps != earlier.steps:
            raise InputError(
                "These signals begin at another step than the checkpoint's, or have other steps. "
                "To continue its training, pass its signals with the new ones."
            )
        return replace(
            self,
            feature_mean=earlier.feature_mean,
            feature_deviation=earlier.feature_deviation,
            feature_coders=earlier.feature_coders,
            edge_coders=earlier.edge_coders,
            signal_nodes=earlier.signal_nodes,
            signal_salt=earlier.signal_salt,
            duration=earlier.duration,
            amount_names=earlier.amount_names,
            has_nonnegative_labels=earlier.has_nonnegative_labels,
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = convert_lists_to_tuples(stored)
        values["timeline"] = Timeline(**values["timeline"])
        values["history"] = HistoryDigest(**values["history"])
        values["scales"] = {name: Scale(*scale) for name, scale in values["scales"].items()}
        values["signal_salt"] = values["signal_salt"] and IdSalt(*values["signal_salt"])
        if steps := values.get("steps"):
            values["steps"] = SignalSteps(**steps | {"timeline": Timeline(**steps["timeline"])})
        values["relations"] = tuple(Relation(*relation) for relation in values["relations"])
        for name in ("feature_coders", "edge_coders"):
            values[name] = tuple(coder and Coder(**coder) for coder in values.get(name, ()))
        return cls(**values)

    @property
    def num_snapshots(self) -> int:
        return len(self.history.endpoints)

    @property
    def last_time(self) -> float:
        return self.history.last_time

    @property
    def num_edge_types(self) -> int:
        names = {name.removesuffix("reversed").removesuffix(":") for _, name, _ in self.relations}
        return len(names)

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.feature_mean, self.feature_deviation, self.feature_coders)

    def conform(self, graph: TemporalGraph, min_snapshots: int | None = None) -> TemporalGraph:
        """`graph` with the model's snapshots, classes and feature order, if it passes all checks.

        With `min_snapshots`, it may end anywhere after that many, also in the middle of one.
        """
        require_graph(graph)
        graph = self._drop_inferred_options(graph)
        changes = self._align_classes(graph) | self._align_features(graph)
        changes |= self._align_signals(graph) | self._align_edge_features(graph)
        if graph.timeline != self.timeline and not self.steps:
            changes["timeline"] = self.timeline
        graph = replace(graph, **changes) if changes else graph
        for name, expected, actual in (
            ("directed edges (`directed=`)", self.directed, graph.directed),
            ("edge weights (`weight=`)", self.weighted, graph.weight is not None),
        ):
            if expected != actual:
                raise InputError(
                    f"The model was trained {'with' if expected else 'without'} {name}. Read this "
                    "graph with the same option."
                )
        types = self.node_types, self.relations
        if not self.steps and (graph.node_types, graph.relations) != types:
            mismatched = {*graph.relations, *graph.node_types} ^ {*self.relations, *self.node_types}
            raise InputError(
                "The graph's node and edge types are not the model's: only one of them has "
                f"{min(map(str, mismatched))}. Read it with the same type options, or train a new model."
            )
        if graph.as_of is None:  # A truncated graph was validated before truncation.
            self._validate(graph, min_snapshots)
        return graph

    def _validate(self, graph: TemporalGraph, min_snapshots: int | None) -> None:
        confirmations = graph.source.get("confirmations", ())
        if not (self.steps or "allow_corrections" in confirmations):  # A forecast has no history.
            self.history.validate(graph, min_snapshots)
        if graph.source.get("is_stream"):  # Each update has had the checks below.
            return
        if "allow_new_scale" not in confirmations:
            validate_scales(self.scales, graph, self.last_time)
        is_new = graph.time > self.last_time
        if not self.steps and is_new.any() and not is_new.all():
            known = KnownEdges(graph, ~is_new)
            known.validate(graph, is_new.nonzero()[0], ~known.is_known_node, confirmations)

    def get_signal_rows(self, graph: TemporalGraph) -> Array:
        """Each node's position in `signal_nodes`, or -1."""
        hashes = hash_nodes(graph, self.signal_salt) if self.signal_salt else hash_text(graph.names)
        return pd.Index(self.signal_nodes, dtype=str).get_indexer(format_hashes(hashes))

    def _drop_inferred_options(self, graph: TemporalGraph) -> TemporalGraph:
        """Override inferred node types and direction with the model's."""
        edges = get_edge_result(graph.source)
        is_inferred_directed = edges.get("directed") and "directed" not in graph.source["options"]
        if is_inferred_directed and not self.directed:
            graph = replace(graph, directed=False)
        if edges.get("node_types") and self.node_types == (UNTYPED_NODE,) and not graph.signals:
            readings = graph.source["readings"] | {"edges": edges | {"node_types": ()}}
            graph = merge_node_types(graph, graph.source | {"readings": readings})
        return graph

    def _align_classes(self, graph: TemporalGraph) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        rows = graph.label_rows
        reads_labels = self.classes or self.labelled_types
        if rows and reads_labels and bool(self.classes) != bool(graph.classes):
            kind = "classes" if self.classes else "numbers"
            raise InputError(f"The model's labels are {kind}. Pass `label_kind={kind!r}`.")
        if self.classes and graph.classes != self.classes:
            if rows:
                label = _remap_classes(rows.label, graph.classes, self.classes)
                changes["label_rows"] = rows._replace(label=label)
            changes["classes"] = self.classes
            changes["labels"] = _remap_classes(graph.labels, graph.classes, self.classes)
        if self.edge_classes and (graph.edge_label is None or graph.signed != self.signed):
            option = "`edge_sign=`" if self.signed else "`edge_label=`"
            raise InputError(
                f"The model reads the labels of earlier edges. Name their column with {option}."
            )
        if self.edge_classes and graph.edge_classes != self.edge_classes:
            labels = _remap_classes(graph.edge_label, graph.edge_classes, self.edge_classes)
            changes |= {"edge_classes": self.edge_classes, "edge_label": labels}
        return changes

    def _align_signals(self, graph: TemporalGraph) -> dict[str, Any]:
        if not self.steps:
            return {}
        signals = graph.signals
        expected = self.steps.timeline
        names = [name.lower() for name in signals.names] if signals else []
        if signals is None or sorted(names) != sorted(map(str.lower, self.signal_names)):
            raise InputError(
                f"The model forecasts {', '.join(self.signal_names)}. Pass those, with `signals=`."
            )
        unknown_nodes = graph.names[_get_signal_mask(graph) & (self.get_signal_rows(graph) < 0)]
        if unknown_nodes.size:
            raise InputError(
                f"The model has no scale for the signals of the node {unknown_nodes[0]!r}. Train a new one."
            )
        if signals.steps.timeline.dates != expected.dates:
            raise InputError(
                f"The model's steps are {expected}. Use that time format for the signals."
            )
        values = signals.values[..., [names.index(name.lower()) for name in self.signal_names]]
        return {"signals": replace(signals, values=values, names=self.signal_names)}

    def _align_edge_features(self, graph: TemporalGraph) -> dict[str, Any]:
        expected = self.edge_feature_names
        if graph.edge_feature_names == expected:
            return {}
        if graph.edge_features is None or sorted(graph.edge_feature_names) != sorted(expected):
            raise InputError(
                f"The model was trained with the edge features {', '.join(expected) or 'none'}, but "
                f"this graph has {', '.join(graph.edge_feature_names) or 'none'}. Name the same "
                "columns with `edge_features=`."
            )
        return {"edge_features": graph.edge_features[list(expected)]}

    def _align_features(self, graph: TemporalGraph) -> dict[str, Any]:
        names = graph.feature_names
        if names == self.feature_names:
            return {}
        if graph.features is None or sorted(names) != sorted(self.feature_names):
            raise InputError(
                f"The model was trained with {_describe_features(self.feature_names)}, but this graph has "
                f"{_describe_features(names)}. Pass the same features with `features=`."
            )
        values = graph.features.values[:][:, [names.index(name) for name in self.feature_names]]
        return {"features": replace(graph.features, values=values, names=self.feature_names)}


def _get_signal_mask(graph: TemporalGraph) -> Array:
    assert graph.signals is not None
    return ~np.isnan(graph.signals.values).all((0, 2))


def _remap_classes(labels: Any, actual: tuple[Any, ...], known: tuple[Any, ...]) -> Any:
    position = pd.Index(map(str, known)).get_indexer([str(name) for name in actual])
    if (position < 0).any():
        raise InputError(
            f"The class {actual[position.argmin()]!r} is not among the model's, which are "
            f"{', '.join(map(str, known[:20]))}. Rename it, or train a new model."
        )
    return np.append(position, -1)[labels]


def _describe_features(names: tuple[str, ...]) -> str:
    shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    return f"{len(names)} node features ({shown})" if names else "no node features"
