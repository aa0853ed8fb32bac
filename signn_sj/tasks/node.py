"""Node classification, beside label propagation."""

from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from signn_sj.config import Config, setting
from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.datasets import read_published_strata
from signn_sj.data.split import NodeSplit, Split
from signn_sj.engine.query import iter_queries
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.calibration import Calibration
from signn_sj.evaluation.evaluator import Measure, Scores, Validation, evaluate_splits
from signn_sj.evaluation.objectives import Classification, ClassPredictions
from signn_sj.features.propagation import BASELINE_VARIANTS, HEAD_VARIANTS
from signn_sj.features.spec import FeatureSpec, InputConfig, LabelUse
from signn_sj.models.heads.node import NodeHead, PropagationHead
from signn_sj.models.network import Network
from signn_sj.models.settings import Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.nn.hooks import is_monitored
from signn_sj.nn.neurons import get_neurons
from signn_sj.tasks.base import Nodes, Task, register_task
from signn_sj.tasks.inference import choose_nodes, embed_last
from signn_sj.tasks.node_inference import (
    classify_embeddings,
    classify_nodes,
    compute_logits,
    get_head_inputs,
)
from signn_sj.tasks.node_loader import NodeLoader
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

LARGE_GRAPH_NODES = 100_000  # From this size on, a row for each node and snapshot is slow.
_IMBALANCED_FRACTION = 0.8  # Of the most frequent class.


@dataclass(frozen=True)
class NodeConfig(Config):
    label_inputs: bool = False
    label_dims: int = setting(32, 1, 1024)
    propagation: bool = False
    folds: int = setting(5, 2, 64)
    class_balance: float = setting(0.0, 0, 1)
    nodes_per_epoch: int = setting(10**9, 1)


class NodeClassification(Classification):
    """It selects the epoch by accuracy. For imbalanced classes it uses the loss, and a threshold."""

    def __init__(self, graph: TemporalGraph, nodes: Array, balance: float) -> None:
        training = Examples.from_nodes(nodes, np.inf, graph.labels[nodes])
        super().__init__(graph.classes, training, balance, subsamples=False)
        largest_count = np.bincount(training.target, minlength=1).max()
        self.has_threshold = bool(largest_count >= _IMBALANCED_FRACTION * len(nodes))

    def validate(self, output: Tensor, targets: Array) -> Validation:
        truth = torch.as_tensor(targets)
        correct_count = int((output.argmax(1) == truth).sum())
        accuracy = 100 * correct_count / len(truth)
        weight = self.class_weight if self.has_threshold else None
        loss = float(nn.functional.cross_entropy(output, truth, weight))
        error = loss if self.has_threshold else loss / (1 + loss) - correct_count
        return Validation(accuracy, error)


@register_task
class NodeTask(Task):
    name = "node"
    metric = "Micro-F1"
    config = NodeConfig
    reads_node_classes = True
    predicts_from_embeddings = True
    example_name = "nodes"
    split: NodeSplit

    @classmethod
    def label_use(cls, settings: Settings) -> LabelUse:
        config = cast(NodeConfig, settings.head)
        variants = HEAD_VARIANTS if settings.is_trained else BASELINE_VARIANTS
        return LabelUse(
            as_inputs=config.label_inputs and settings.encoder_reads_features,
            dims=config.label_dims,
            propagation=variants if config.propagation else (),
            folds=config.folds,
        )

    @classmethod
    def unread(cls, settings: Settings) -> dict[str, str]:
        labels = cls.label_use(settings)
        unread = {}
        if not labels.as_inputs:
            unread["label_dims"] = "without label inputs"
        if not labels.of_nodes:
            unread["folds"] = "without label inputs or propagation"
        if not settings.encoder_reads_features:
            unread["label_inputs"] = f"with encoder={settings.encoder_name}"
        if not settings.is_trained:
            unread |= dict.fromkeys(("propagation", "class_balance", "nodes_per_epoch"), "")
        return unread

    @classmethod
    def workload(cls, graph: TemporalGraph, size: GraphSize, settings: Settings) -> Workload:
        label_count = int((graph.labels >= 0).sum())
        seeds = min(settings.training.batch_size, label_count / settings.training.batches)
        has_vote = cast(NodeConfig, settings.head).propagation
        return Workload(seeds, outputs=seeds, floats=100 * seeds * len(graph.classes) * has_vote)

    @classmethod
    def validate_graph(cls, graph: TemporalGraph, settings: Settings) -> None:
        validate_classes(graph)

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        strata, order = read_published_strata(graph) or (graph.labels, None)
        return NodeSplit.from_strata(graph, strata, train_ratio, order)

    @classmethod
    def split_as(cls, graph: TemporalGraph, parts: dict[str, Array]) -> Split:
        return NodeSplit.from_parts(graph, graph.labels, parts)

    @classmethod
    def large_graph_default(cls, graph: TemporalGraph) -> tuple[str, dict[str, object]] | None:
        return ("signn_event", {}) if is_large_graph(graph) else None

    @classmethod
    def variant(cls, graph: TemporalGraph) -> str:
        return "outcome" if graph.label_rows else cls.name

    def make_head(self, width: int) -> nn.Module:
        settings = self.settings
        class_count = len(self.schema.classes)
        if not settings.is_trained:
            return PropagationHead(class_count)
        feature_width = self.schema.scaling.width
        if settings.inputs.uses_walks and settings.encoder is None:
            feature_width += settings.inputs.structure_dims
        variant_count = len(self.label_use(settings).propagation)
        return NodeHead(width, feature_width, variant_count, class_count)

    def known_labels(self, graph: TemporalGraph, all_labels: bool) -> Array:
        rows = graph.label_rows
        if rows and (differs := graph.labels[rows.node] != rows.label).any():
            raise InputError(
                f"Node {graph.names[rows.node[differs.argmax()]]!r} has two labels, and this model "
                "was trained on labels that do not change. Keep one, or train a new model."
            )
        labels = graph.labels if all_labels else self.split.get_training_labels(graph)
        count = (labels >= 0).sum()
        expected_count = len(self.split.train) if graph.as_of is None else 0  # A cut drops nodes.
        if self.label_use(self.settings).of_nodes and count < max(expected_count / 2, 1):
            raise InputError(
                f"{self.settings.model} reads the labels of other nodes. It was trained with "
                f"{len(self.split.train):,}, and here it finds {count:,}. Give the label file with "
                "`labels=`."
            )
        return labels

    def create_objective(self, graph: TemporalGraph) -> NodeClassification:
        balance = cast(NodeConfig, self.settings.head).class_balance
        return NodeClassification(graph, self.split.nodes(graph, "train"), balance)

    def loader(self, network: Network, features: FeatureStore) -> NodeLoader:
        objective = self.create_objective(features.graph)
        validation = self.split.nodes(features.graph, "validation")
        node_limit = cast(NodeConfig, self.settings.head).nodes_per_epoch
        return NodeLoader(
            network, features, objective, validation, self.settings.training, node_limit
        )

    def get_example_nodes(self, graph: TemporalGraph) -> Tensor:
        return torch.from_numpy(np.flatnonzero(graph.labels >= 0))

    def initialise(self, network: Network, features: FeatureStore) -> None:
        if isinstance(network.head, PropagationHead):
            graph = features.graph
            train, validation = (self.split.nodes(graph, part) for part in ("train", "validation"))
            labels = (upload(graph.labels[nodes], features.device) for nodes in (train, validation))
            network.head.fit(features.propagated(torch.as_tensor(validation)), *labels)

    def calibrate(self, network: Network, features: FeatureStore) -> None:
        self.calibration = self._fit_calibration(network, features)

    def _fit_calibration(self, network: Network, features: FeatureStore) -> Calibration:
        graph = features.graph
        nodes = self.split.nodes(graph, "validation")
        logits = compute_logits(network, features, nodes)
        is_weighted = not isinstance(network.head, PropagationHead)
        objective = self.create_objective(graph)
        return objective.fit_calibration(logits, graph.labels[nodes], is_weighted)

    def graph_loss(self, network: Network, features: FeatureStore, nodes: Nodes) -> Tensor:
        graph = features.graph
        indices = np.unique(
            self.split.nodes(graph, "train") if nodes is None else graph.find(nodes)
        )
        if (graph.labels[indices] < 0).any():
            raise InputError("The loss needs nodes that have labels.")
        seeds = torch.as_tensor(indices)
        features.propagated.prepare_for(seeds)
        queries = [query for _, query in iter_queries(features, seeds, features.last_snapshot)]
        logits = [
            network.head(network.encode(query), *get_head_inputs(features, query.seeds))
            for query in queries
        ]
        targets = graph.labels[np.concatenate([query.seeds for query in queries])]
        return nn.functional.cross_entropy(torch.cat(logits), upload(targets, features.device))

    def predict(self, network: Network, features: FeatureStore, nodes: Nodes) -> pd.DataFrame:
        indices = choose_nodes(features.graph, nodes)
        # Computing these has the highest peak memory, so it precedes the embeddings.
        features.propagated.prepare_for(indices)
        if network.encoder:
            features.inputs.prepare(views=())
        embeddings = embed_last(network, features, indices)
        return self.prediction_table(network, features, indices, embeddings)

    def prediction_table(
        self, network: Network, features: FeatureStore, nodes: Tensor, embeddings: Tensor
    ) -> pd.DataFrame:
        decisions = classify_embeddings(network, features, nodes, embeddings, self.calibration)
        table = features.graph.node_table(nodes.cpu().numpy())
        return table.assign(**decisions.to_columns(self.schema.classes))

    def _get_nodes(self, graph: TemporalGraph, part: str) -> Array:
        labelled = Examples.from_nodes(np.flatnonzero(graph.labels >= 0), np.inf)
        return self.split.partition(graph, labelled)[part].src

    def classify(self, network: Network, features: FeatureStore, part: str) -> ClassPredictions:
        nodes = self._get_nodes(features.graph, part)
        decisions = classify_nodes(network, features, nodes, self.calibration)
        return ClassPredictions(self.schema.classes, features.graph.labels[nodes], decisions)

    def score(self, network: Network, features: FeatureStore) -> Scores:
        """The reported time is that of classifying all labelled nodes."""
        graph = features.graph
        objective = self.create_objective(graph)
        parts = {part: self._get_nodes(graph, part) for part in ("validation", "test")}
        if not (len(parts["validation"]) and len(objective.training)):
            raise InputError(
                "The graph lacks the labels that the model was trained with. Give `labels=`."
            )
        neurons = get_neurons(network).values()
        if neurons and network.engine == "fast" and not any(map(is_monitored, neurons)):
            compute_logits(network, features, parts["validation"][:1])  # It loads the kernels.
        labelled = self.get_example_nodes(graph).numpy()
        classify_all = cache(partial(classify_nodes, network, features, labelled, self.calibration))

        def measure(part: str) -> Scores:
            nodes = parts[part]
            decisions = classify_all().select(labelled.searchsorted(nodes))
            return objective.score_decisions(decisions, graph.labels[nodes])

        def create_baselines() -> dict[str, Measure]:
            features.release_inputs()
            return {"label_propagation": self._fit_label_propagation(features, parts, objective)}

        counts = {"train": len(self.split.train)} | {k: len(nodes) for k, nodes in parts.items()}
        scores = evaluate_splits(measure, create_baselines, counts, features.device)
        return scores | objective.describe()

    def _fit_label_propagation(
        self, features: FeatureStore, parts: dict[str, Array], objective: Classification
    ) -> Measure:
        graph = features.graph
        labels = LabelUse(propagation=BASELINE_VARIANTS)
        spec = FeatureSpec(InputConfig(), labels, has_encoder=False, scaling=self.schema.scaling)
        features = FeatureStore(graph, spec, self.split.get_training_labels(graph), features.device)
        network = Network(None, PropagationHead(len(self.schema.classes))).to(features.device)
        self.initialise(network, features)
        calibration = self._fit_calibration(network, features)

        def measure(part: str) -> Scores:
            decisions = classify_nodes(network, features, parts[part], calibration)
            return objective.score_decisions(decisions, graph.labels[parts[part]])

        return measure


def is_large_graph(graph: TemporalGraph) -> bool:
    return graph.num_nodes >= LARGE_GRAPH_NODES


def validate_classes(graph: TemporalGraph) -> None:
    """Reject node labels that are missing, constant, or too distinct to be classes."""
    label_count = len(graph.label_rows.node) if graph.label_rows else int((graph.labels >= 0).sum())
    class_count = len(graph.classes)
    if not label_count:
        raise InputError(
            "The graph has no labels. Give a table of nodes and classes with `labels=`."
        )
    if class_count < 2:
        raise InputError(
            f"Every label is {graph.classes[0]!r}. Name a column of two or more classes with `label=`."
        )
    if class_count > max(10, label_count / 2):
        raise InputError(
            f"The {label_count:,} labels have {class_count:,} different values, such as "
            f"{graph.classes[-1]!r}: they look like ids or measurements. Name the column of "
            'classes with `label=`, or say `label_kind="numbers"`.'
        )
