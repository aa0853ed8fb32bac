"""A task as examples, an objective and baselines. It works with every encoder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import NO_HORIZON
from signn_sj.data.graph.timeline import DAY
from signn_sj.data.io.tables.queries import read_node_queries
from signn_sj.data.schema import Schema
from signn_sj.data.split import LabelTimeSplit, NodeSplit, Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.past_mean import score_past_mean
from signn_sj.evaluation.baselines.trees import BoostedTrees
from signn_sj.evaluation.calibration import compute_probabilities, decide_classes
from signn_sj.evaluation.evaluator import Measure, Scores, evaluate_splits
from signn_sj.evaluation.objectives import (
    Classification,
    ClassPredictions,
    Objective,
    Regression,
    create_columns,
)
from signn_sj.features.amounts import MAX_AMOUNTS
from signn_sj.models.heads.summary import NonNegativeHead, SummaryHead
from signn_sj.models.network import Network
from signn_sj.models.registry import PAIRS, QUESTIONS
from signn_sj.models.settings import Settings
from signn_sj.tasks.base import Nodes
from signn_sj.tasks.example_task import ExampleTask
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import ExamplePredictor
from signn_sj.tasks.predictors.explanation import explain_example
from signn_sj.tasks.predictors.summary import SummaryConfig, SummaryPredictor
from signn_sj.utils.array_types import Array

type Baseline = Callable[[Examples], Scores]


class SupervisedTask(ExampleTask[ExamplePredictor]):
    """The base class for predicting a class or a number of a node at a time.

    A subclass sets `name`, defines `get_examples`, and for classes also `get_classes`. It then has
    a split by time, a head, a calibration, boosted trees as its baseline, `predict` and `explain`.
    It works with every model that has a recipe for `questions` or `pairs`.

    Args:
        settings: All settings of the model. The task's own are `settings.head`.
        schema: What the model stores of its training graph, from `make_schema`.
        split: The examples that train, validate and test the model.

    Method args:
        network: The model, with its `encoder` and its `head`.
        features: The `FeatureStore` with the model's inputs. The graph is `features.graph`.
        graph: The `TemporalGraph`.
        settings: All settings of the model, for the class methods.
    """

    predictors: Mapping[str, type[ExamplePredictor]] = dict.fromkeys(
        (QUESTIONS, PAIRS), SummaryPredictor
    )
    predict_options: tuple[str, ...] = ("at",)
    baseline_metric: str | None = None  # It ranks the baselines. None keeps their order.

    def __init__(self, settings: Settings, schema: Schema, split: Split) -> None:
        super().__init__(settings, schema, split)
        if isinstance(self.predictor, SummaryPredictor):
            self.metric = {0: "rmse", 2: "pr_auc"}.get(len(self.classes), "macro_f1")

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        if not cls._has_summary_head(settings):
            return super().draw_split(graph, settings, train_ratio)
        examples = cls.get_examples(graph, settings)
        time = np.sort(examples.time)
        if time[0] == time[-1] and cls.node_count == 1:
            strata = np.full(graph.num_nodes, -1)
            is_class = np.issubdtype(examples.target.dtype, np.integer)
            strata[examples.src] = examples.target if is_class else 0
            return NodeSplit.from_strata(graph, strata, train_ratio)
        if train_ratio is None or train_ratio == 1:
            return cls.split_from(graph, settings, None)
        test_start = max(time[int(train_ratio * len(time))], time[time > time[0]][0])
        return cls.split_from(graph, settings, float(test_start))

    @classmethod
    def split_from(cls, graph: TemporalGraph, settings: Settings, time: float | None) -> Split:
        if not cls._has_summary_head(settings):
            return super().split_from(graph, settings, cast(float, time))
        times = np.sort(cls.get_examples(graph, settings).time)
        if time is not None and time > times[-1]:
            raise InputError(
                f"The last label is dated {graph.timeline.format_time(times[-1])}, so nothing would be "
                "tested. Choose an earlier `test_from=`."
            )
        return LabelTimeSplit.from_times(graph, times, time, _get_label_delay(settings))

    @classmethod
    def _has_summary_head(cls, settings: Settings) -> bool:
        return issubclass(cls.predictors[settings.family], SummaryPredictor)

    @classmethod
    def make_schema(cls, graph: TemporalGraph, settings: Settings, split: Split) -> Schema:
        schema = super().make_schema(graph, settings, split)
        if cls.get_classes(schema) or not cls._has_summary_head(settings):
            return schema
        coders = zip(schema.edge_feature_names, schema.edge_coders, strict=True)
        names = [name for name, coder in coders if coder.knots and coder.knots[-1] > 0]
        targets = split.partition(graph, cls.get_examples(graph, settings))["train"].target
        return replace(
            schema,
            amount_names=tuple(names[:MAX_AMOUNTS]),
            has_nonnegative_labels=bool((targets >= 0).all()),
        )

    def _prepare_examples(
        self, network: Network, graph: TemporalGraph
    ) -> tuple[dict[str, Examples], Objective]:
        parts = self.split.partition(graph, self.get_examples(graph, self.settings))
        if not (len(parts["train"]) and len(parts["validation"])):
            raise InputError(
                "The graph lacks the labels that the model was trained or validated on. Give the "
                "training data, or for a new model more labels."
            )
        return parts, self.create_objective(network, parts["train"])

    def create_objective(self, network: Network, training: Examples) -> Objective:
        """Return the loss and the metrics. The default is a classification or a regression.

        Args:
            training: The examples of the training part.
        """
        if not self.classes:
            return Regression(training, self.schema.has_nonnegative_labels)
        balance = cast(SummaryConfig, self.settings.head).class_balance
        return Classification(self.classes, training, balance)

    def create_baselines(
        self, features: FeatureStore, parts: dict[str, Examples], objective: Objective
    ) -> dict[str, Baseline]:
        """Return each baseline's function from some examples to its scores on them.

        Args:
            parts: The examples of `"train"`, `"validation"` and `"test"`.
            objective: The result of `create_objective`.
        """
        inputs = cast(SummaryPredictor, self.predictor).get_inputs(features)
        trees = BoostedTrees(inputs, objective, parts["validation"])
        baselines: dict[str, Baseline] = {"boosted_trees": trees.score}
        if isinstance(objective, Regression) and (self.reads_label_rows or self.reads_edge_classes):
            arguments = features.event_table, _get_label_delay(self.settings), objective
            baselines["own_past_mean"] = partial(score_past_mean, *arguments)
        return baselines

    def initialise(self, network: Network, features: FeatureStore) -> None:
        self.predictor.initialize_head(
            network, features, self._prepare_examples(network, features.graph)[1]
        )

    def penalty(self, network: Network) -> Tensor | float:
        if not isinstance(network.head, SummaryHead):
            return 0.0
        factor = cast(SummaryConfig, self.settings.head).input_penalty
        return factor * network.head.compute_group_lasso()

    def loader(self, network: Network, features: FeatureStore) -> Loader[Any]:
        parts, objective = self._prepare_examples(network, features.graph)
        return self.predictor.create_loader(network, features, objective, parts["validation"])

    def _compute_output(
        self, network: Network, features: FeatureStore, examples: Examples
    ) -> Tensor:
        return self.predictor.infer(network, features, examples, lambda output, _: output)

    def calibrate(self, network: Network, features: FeatureStore) -> None:
        if not (self.classes or isinstance(network.head, NonNegativeHead)):
            return
        parts, objective = self._prepare_examples(network, features.graph)
        predict = partial(self._compute_output, network, features, parts["validation"])
        targets = parts["validation"].target
        if isinstance(network.head, NonNegativeHead):
            network.head.fit_blend(predict, torch.from_numpy(targets))
        else:
            self.calibration = objective.fit_calibration(predict(), targets)

    def score(self, network: Network, features: FeatureStore) -> Scores:
        parts, objective = self._prepare_examples(network, features.graph)

        def measure(part: str) -> Scores:
            output = self.predictor.infer(network, features, parts[part], objective.decode)
            return objective.score(output, parts[part].target, self.calibration)

        def bind_parts(baseline: Baseline) -> Measure:
            return lambda part: baseline(parts[part])

        def create_baselines() -> dict[str, Measure]:
            baselines = self.create_baselines(features, parts, objective)
            return {name: bind_parts(baseline) for name, baseline in baselines.items()}

        counts = {part: len(examples) for part, examples in parts.items()}
        rank_by = self.baseline_metric
        scores = evaluate_splits(measure, create_baselines, counts, features.device, rank_by)
        return scores | objective.describe() | self.split.describe(features.graph)

    def classify(
        self, network: Network, features: FeatureStore, part: str
    ) -> ClassPredictions | None:
        if not self.classes:
            return None
        examples = self._prepare_examples(network, features.graph)[0][part]
        decisions = decide_classes(
            self._compute_output(network, features, examples), self.calibration
        )
        return ClassPredictions(self.classes, examples.target, decisions)

    def _predict_columns(
        self, network: Network, features: FeatureStore, examples: Examples, table: pd.DataFrame
    ) -> pd.DataFrame:
        """Append the predictions to `table`. Its columns of the same names get the prefix `given_`."""
        output = self._compute_output(network, features, examples)
        columns = create_columns(output, self.classes, self.calibration)
        table = table.rename(columns={name: f"given_{name}" for name in columns})
        return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1)

    def predict(
        self, network: Network, features: FeatureStore, nodes: Nodes, at: object = None
    ) -> pd.DataFrame:
        graph = features.graph
        if at is None:
            types = self.schema.labelled_types or graph.node_types
            default_nodes = np.isin(graph.node_types, types)[graph.node_type].nonzero()[0]
            indices = default_nodes if nodes is None else graph.find(nodes)
            examples = self._get_latest_examples(features, indices)
            table = graph.node_table(indices)
            table["time"] = graph.timeline.export_times(examples.time)
        elif nodes is not None:
            raise InputError("Give `at=` or `nodes=`, not both.")
        else:
            node, time, table = read_node_queries(at, graph)
            examples = Examples.from_nodes(node, get_current_time(graph) if time is None else time)
            validate_label_times(graph, examples.time)
        return self._predict_columns(network, features, examples, table)

    def _get_latest_examples(self, features: FeatureStore, nodes: Array) -> Examples:
        """Return each node's example that `explain` is about."""
        return Examples.from_nodes(nodes, get_current_time(features.graph))

    def explain(
        self, network: Network, features: FeatureStore, nodes: Array, top: int
    ) -> pd.DataFrame:
        if not isinstance(self.predictor, SummaryPredictor):
            return super().explain(network, features, nodes, top)
        inputs = self.predictor.get_inputs(features)
        examples = inputs.orient(self._get_latest_examples(features, nodes))
        select_column = partial(self._select_column, cast(SummaryHead, network.head))
        tables = []
        for i, node in enumerate(nodes):
            example = examples[i : i + 1]
            table = explain_example(network, features, inputs, example, select_column, top)
            tables.append(features.graph.node_table(node.repeat(len(table))).join(table))
        return pd.concat(tables, ignore_index=True)

    def _select_column(self, head: SummaryHead, outputs: Tensor) -> tuple[str, Array]:
        """Return the explained column of a prediction, and its value for each output."""
        if not self.classes:
            return "label", outputs[:, 0].double().numpy()
        index = decide_classes(outputs[:1], self.calibration).label[0]
        if len(self.classes) == 2:  # The rarer class.
            index = int(head.output_mean.argmin())
        probabilities = compute_probabilities(outputs.double(), self.calibration)
        return f"p_{self.classes[index]}", probabilities[:, index].numpy()


def _get_label_delay(settings: Settings) -> str:
    """Return the period after which a label is known."""
    horizon = cast(SummaryConfig, settings.head).horizon
    return "0" if horizon == NO_HORIZON else horizon


def get_current_time(graph: TemporalGraph) -> float:
    """Return the graph's `as_of`, or else one median time step after its last event.

    For events dated by the day that is the next day, as it was for the training examples.
    """
    if graph.as_of is not None:
        return graph.as_of
    times = np.unique(graph.time)
    step = np.quantile(np.diff(times), 0.5, method="lower") if len(times) > 1 else 1.0
    return float(times[-1] + step)


def validate_label_times(graph: TemporalGraph, times: Array) -> None:
    """Reject times far outside the edges' range, which are typos or are in another unit."""
    first, last = graph.time.min(), graph.time.max()
    margin = max(10 * (last - first), 1000 * DAY if graph.timeline.dates else 100)
    is_outlier = np.isfinite(times) & ((times < first - margin) | (times > last + margin))
    if is_outlier.any():
        outlier, start, end = map(graph.timeline.format_time, (times[is_outlier][0], first, last))
        raise InputError(
            f"A label or a question is dated {outlier}, far from the edges, which run from {start} "
            f"to {end}. Write their times alike."
        )
