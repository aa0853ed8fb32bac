"""An edge's label: from the earlier snapshots, or from its own features and all earlier events."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor

from signn_sj.config import setting
from signn_sj.data.examples import Examples, create_edge_table
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import NO_HORIZON, is_immediate
from signn_sj.data.schema import Schema
from signn_sj.data.split import SnapshotSplit, Split, get_test_start
from signn_sj.engine.store import FeatureStore
from signn_sj.engine.summary_inputs import SummaryInputs
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.trees import BoostedTrees
from signn_sj.evaluation.evaluator import Scores, Validation
from signn_sj.evaluation.objectives import Classification, Objective
from signn_sj.features.history import get_label_history_width
from signn_sj.features.spec import LabelUse
from signn_sj.models.heads.pair import EdgeHead
from signn_sj.models.network import Network
from signn_sj.models.registry import PAIRS, QUESTIONS
from signn_sj.models.settings import Settings
from signn_sj.tasks.base import Nodes, register_task
from signn_sj.tasks.inference import choose_nodes
from signn_sj.tasks.predictors.snapshot import PairConfig, SnapshotPairPredictor
from signn_sj.tasks.predictors.summary import SummaryConfig, SummaryPredictor
from signn_sj.tasks.supervised import Baseline, SupervisedTask
from signn_sj.utils.array_types import Array


@dataclass(frozen=True)
class SnapshotEdgeConfig(PairConfig):
    class_balance: float = setting(0.5, 0, 1)
    horizon: str = NO_HORIZON


class SnapshotEdgePredictor(SnapshotPairPredictor):
    config = SnapshotEdgeConfig

    @classmethod
    def get_label_use(cls, settings: Settings) -> LabelUse:
        horizon = cast(SnapshotEdgeConfig, settings.head).horizon
        return LabelUse() if horizon == NO_HORIZON else LabelUse(of_edges=True, horizon=horizon)

    def create_head(self, width: int) -> EdgeHead:
        class_count = len(self.labels.classes)
        history_width = self.activity_width
        if self.has_history and self.labels.horizon:
            history_width += get_label_history_width(class_count, self.schema.signed)
        return EdgeHead(2 * width + 3 * history_width, class_count)

    def compute_head_inputs(self, features: FeatureStore, examples: Examples) -> tuple[object, ...]:
        """Return the history of each edge, and that of its reverse if the graph is undirected."""
        history = features.history
        readers = [history.get_activity, *([history.get_labels] if self.labels.horizon else [])]

        def read_history(src: Array, dst: Array) -> list[Array]:
            keys = ((src, None), (dst, None), (src, dst)) if self.has_history else ()
            return [read(a, b, examples.snapshot - 1) for a, b in keys for read in readers]

        reverse = None if self.schema.directed else read_history(examples.dst, examples.src)
        return read_history(examples.src, examples.dst), reverse


class MacroF1Classification(Classification):
    """It selects the epoch by Macro-F1."""

    def validate(self, output: Tensor, targets: Array) -> Validation:
        score = self.score(output, targets, self.fit_calibration(output, targets))["macro_f1"]
        return Validation(score, -score)


@dataclass(frozen=True)
class EventEdgeConfig(SummaryConfig):
    label_memory: bool = True

    def unread(self) -> dict[str, str]:
        return {} if is_immediate(self.horizon) else {"label_memory": "unless horizon=0"}


class EventEdgePredictor(SummaryPredictor):
    config = EventEdgeConfig

    @classmethod
    def get_label_use(cls, settings: Settings) -> LabelUse:
        """A label that is known immediately is a part of its event, and so reaches the encoder."""
        config = cast(EventEdgeConfig, settings.head)
        return LabelUse(of_edges=is_immediate(config.horizon) and config.label_memory)


@register_task
class EdgeTask(SupervisedTask):
    name = "edge"
    metric = "macro_f1"
    predictors = {QUESTIONS: EventEdgePredictor, PAIRS: SnapshotEdgePredictor}  # noqa: RUF012
    node_count = 2
    reads_edge_classes = True
    predict_options = ()
    example_name = "edges"
    split: SnapshotSplit

    @classmethod
    def get_examples(cls, graph: TemporalGraph, settings: Settings) -> Examples:
        edges = Examples.from_edges(graph)
        edges = edges[edges.target >= 0 if graph.edge_value is None else ~np.isnan(edges.target)]
        is_timed = settings.head_spec.is_timed
        if not len(edges) or not (is_timed or graph.edge_classes):
            raise InputError(
                "The edges have no classes. Name their column with `edge_label=`, or ratings with "
                '`edge_sign=`. Labels that are numbers need `model="signn_event"`.'
            )
        if is_timed:
            return edges.sort_by_time(graph)
        ends = edges.nodes if graph.directed else np.sort(edges.nodes, 1)
        return edges[np.lexsort((edges.time, edges.target, *ends.T, edges.snapshot))]

    @classmethod
    def get_classes(cls, schema: Schema) -> tuple[Any, ...]:
        return schema.edge_classes

    @classmethod
    def validate_graph(cls, graph: TemporalGraph, settings: Settings) -> None:
        if len(graph.edge_classes) == 1:
            raise InputError(
                f"Every edge label is {graph.edge_classes[0]!r}. Name a column of two or more classes."
            )

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        """With either head, the test starts at the same snapshot."""
        if not settings.head_spec.is_timed:
            return super().draw_split(graph, settings, train_ratio)
        test_start = get_test_start(graph.num_snapshots, train_ratio)
        time = graph.timeline.get_boundary(test_start)
        last_time = cls.get_examples(graph, settings).time[-1]
        is_tested = test_start < graph.num_snapshots and last_time >= time
        return cls.split_from(graph, settings, time if is_tested else None)

    def create_objective(self, network: Network, training: Examples) -> Objective:
        if self.predictor.is_timed:
            return super().create_objective(network, training)
        balance = cast(SnapshotEdgeConfig, self.settings.head).class_balance
        return MacroF1Classification(self.classes, training, balance, subsamples=False)

    def create_baselines(
        self, features: FeatureStore, parts: dict[str, Examples], objective: Objective
    ) -> dict[str, Baseline]:
        if self.predictor.is_timed:
            return super().create_baselines(features, parts, objective)
        # Like the head, the trees read only the snapshots before an edge's own.
        start_times = features.get_end_times(range(-1, features.graph.num_snapshots))

        def floor_times(examples: Examples) -> Examples:
            return replace(examples, time=start_times[examples.snapshot])

        duration = start_times[self.split.trained_snapshot_count] - start_times[0]
        inputs = SummaryInputs.from_store(features, self.input_horizon, self.node_count, duration)
        objective = Classification(self.classes, floor_times(parts["train"]), balance=0)
        trees = BoostedTrees(inputs, objective, floor_times(parts["validation"]))
        return {"boosted_trees": lambda examples: trees.score(floor_times(examples))}

    def score(self, network: Network, features: FeatureStore) -> Scores:
        note = f"Labels are inputs from {self.input_horizon} after their time."
        if self.input_horizon is None:
            note = "No label is an input. A horizon makes earlier ones inputs, once it has passed."
        elif is_immediate(self.input_horizon):
            note = "Earlier labels are inputs at once."
        return super().score(network, features) | {"note": note}

    def _get_latest_examples(self, features: FeatureStore, nodes: Array) -> Examples:
        graph = features.graph
        summaries = cast(SummaryPredictor, self.predictor).get_inputs(features).summaries
        edges = summaries.get_recent_events(nodes, np.full(len(nodes), np.inf), 1)[1][:, 0]
        if (edges < 0).any():
            raise InputError(f"The node {graph.names[nodes[edges.argmin()]]!r} has no edge.")
        return Examples.from_edges(graph)[edges]

    def predict(  # type: ignore[override]
        self, network: Network, features: FeatureStore, nodes: Nodes
    ) -> pd.DataFrame:
        """Return `src`, `dst`, `time` and the prediction for each edge of `nodes`."""
        graph = features.graph
        edges = Examples.from_edges(graph)
        edges = edges[np.isin(edges.nodes, choose_nodes(graph, nodes)).any(1)]
        if not len(edges):
            raise InputError("These nodes have no edges to classify.")
        return self._predict_columns(network, features, edges, create_edge_table(graph, edges.edge))
