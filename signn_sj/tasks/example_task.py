"""The base class of tasks that have a table of examples, and a choice of heads."""

from collections.abc import Mapping
from dataclasses import make_dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import nn

from signn_sj.config import Config
from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import NO_HORIZON
from signn_sj.data.schema import Schema
from signn_sj.data.split import SnapshotSplit, Split
from signn_sj.features.spec import LabelUse
from signn_sj.models.settings import HeadSpec, Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.tasks.base import Task
from signn_sj.tasks.predictors.base import LabelSpec, Predictor


def _merge_configs(task_config: type[Config], head_config: type[Config]) -> type[Config]:
    if task_config is Config:
        return head_config
    return make_dataclass(task_config.__name__, (), bases=(task_config, head_config), frozen=True)


class ExampleTask[PredictorType: Predictor](Task):
    """`predictors` has the head for each family of recipes. The first that a model has is used."""

    predictors: Mapping[str, type[PredictorType]]
    node_count: ClassVar[int] = 1
    default_model = "signn_event"
    dataset_train_ratio = 0.8
    splits_by_time = True
    bytes_per_edge = 600

    def __init__(self, settings: Settings, schema: Schema, split: Split) -> None:
        super().__init__(settings, schema, split)
        self.classes = self.get_classes(schema)
        labels = LabelSpec(self.node_count, self.classes, self.input_horizon)
        self.predictor = self.predictors[settings.family](settings, schema, split, labels)

    @classmethod
    def get_examples(cls, graph: TemporalGraph, settings: Settings) -> Examples:
        """Return all labelled `Examples` of a graph, in an order that is independent of the file's."""
        raise NotImplementedError

    @classmethod
    def get_classes(cls, schema: Schema) -> tuple[Any, ...]:
        """Return the names of the classes, or an empty tuple if the targets are numbers.

        Args:
            schema: What the model stores of its training graph.
        """
        return ()

    @property
    def input_horizon(self) -> str | None:
        """The period after which a label of the graph becomes an input. `None` if it never does."""
        horizon = getattr(self.settings.head, "horizon", NO_HORIZON)
        has_graph_labels = self.reads_label_rows or self.reads_edge_classes
        return horizon if has_graph_labels and horizon != NO_HORIZON else None

    @classmethod
    def get_heads(cls) -> dict[str, HeadSpec]:
        return {
            family: HeadSpec(
                _merge_configs(cls.config, predictor.config),
                predictor.is_timed,
                asks_about_pairs=predictor.is_timed and cls.node_count == 2,
                reads_edge_features=predictor.reads_edge_features,
            )
            for family, predictor in cls.predictors.items()
        }

    @classmethod
    def label_use(cls, settings: Settings) -> LabelUse:
        return cls.predictors[settings.family].get_label_use(settings)

    @classmethod
    def workload(cls, graph: TemporalGraph, size: GraphSize, settings: Settings) -> Workload:
        get_examples = partial(cls.get_examples, graph, settings)
        predictor = cls.predictors[settings.family]
        return predictor.estimate_workload(graph, size, settings, get_examples)

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        snapshots = cls.get_examples(graph, settings).label_snapshot
        counts = np.bincount(snapshots, minlength=graph.num_snapshots)
        return SnapshotSplit.from_counts(counts, train_ratio)

    @property
    def pooling_window(self) -> int:
        return self.predictor.pooling_window

    def make_head(self, width: int) -> nn.Module:
        return self.predictor.create_head(width)
