"""A node's label at a time, from earlier events alone: churn, a ban, or next month's spending."""

from dataclasses import replace
from typing import Any

import numpy as np

from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.schema import Schema
from signn_sj.data.split import NodeSplit, Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.evaluator import Scores
from signn_sj.models.network import Network
from signn_sj.models.registry import QUESTIONS
from signn_sj.models.settings import Settings
from signn_sj.tasks.base import register_task
from signn_sj.tasks.node import validate_classes
from signn_sj.tasks.predictors.summary import SummaryPredictor
from signn_sj.tasks.supervised import (
    SupervisedTask,
    get_current_time,
    validate_label_times,
)
from signn_sj.utils.array_types import Array


@register_task
class OutcomeTask(SupervisedTask):
    """Its labels are `TemporalGraph.label_rows`. Numbers without dates get the current time."""

    name = "outcome"
    predictors = {QUESTIONS: SummaryPredictor}  # noqa: RUF012
    dataset_train_ratio = 0.85
    reads_node_classes = True
    reads_label_rows = True
    example_name = "labels"
    model_advice = (
        " Labels with dates, and numbers, are outcomes. If a node's class never changes, ignore "
        'its date with `label_time="none"`.'
    )

    @classmethod
    def get_examples(cls, graph: TemporalGraph, settings: Settings) -> Examples:
        rows = graph.label_rows
        if rows is None:
            raise InputError(
                "This task needs labels with dates, or numbers. Give their table with `labels=`, "
                "and name its dates with `label_time=`."
            )
        time = rows.time if np.isfinite(rows.time).all() else get_current_time(graph)
        return Examples.from_nodes(rows.node, time, rows.label).sort_by_time(graph)

    @classmethod
    def get_classes(cls, schema: Schema) -> tuple[Any, ...]:
        return schema.classes

    @property
    def input_horizon(self) -> str | None:
        return None if isinstance(self.split, NodeSplit) else super().input_horizon

    @classmethod
    def validate_graph(cls, graph: TemporalGraph, settings: Settings) -> None:
        times = cls.get_examples(graph, settings).time
        if graph.classes:
            validate_classes(graph)
        validate_label_times(graph, times)
        if times[-1] <= graph.time.min():
            raise InputError(
                "No label is dated after the first edge, and a label is answered from the edges "
                'before it. If a node\'s class never changes, say `label_time="none"`.'
            )

    @classmethod
    def split_as(cls, graph: TemporalGraph, parts: dict[str, Array]) -> Split:
        assert graph.label_rows is not None
        strata = np.full(graph.num_nodes, -1)
        strata[graph.label_rows.node] = 0
        return NodeSplit.from_parts(graph, strata, parts)

    @classmethod
    def make_schema(cls, graph: TemporalGraph, settings: Settings, split: Split) -> Schema:
        types = np.unique(graph.node_type[cls.get_examples(graph, settings).nodes])
        labelled_types = tuple(graph.node_types[i] for i in types)
        return replace(super().make_schema(graph, settings, split), labelled_types=labelled_types)

    def known_labels(self, graph: TemporalGraph, all_labels: bool) -> Array:
        if graph.label_rows:
            validate_label_times(graph, graph.label_rows.time)
        elif self.input_horizon:
            raise InputError("This model reads earlier labels. Give their table with `labels=`.")
        return super().known_labels(graph, all_labels)

    def score(self, network: Network, features: FeatureStore) -> Scores:
        note = ""
        if self.input_horizon:
            note = f"Labels are inputs from {self.input_horizon} after their time."
        elif isinstance(self.split, NodeSplit):
            note = "The split is by node, and no label is an input."
        return super().score(network, features) | {"note": note}
