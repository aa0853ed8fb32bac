"""The predictor that reads embeddings at an example's exact time, and summaries of its history."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from signn_sj.config import Config, setting
from signn_sj.data.examples import Examples, subsample_indices
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import NO_HORIZON
from signn_sj.engine.query import EventMemory, KeyTimeQuery
from signn_sj.engine.store import FeatureStore
from signn_sj.engine.summary_inputs import SummaryInputs, get_example_keys
from signn_sj.errors import InputError
from signn_sj.evaluation.evaluator import Validation
from signn_sj.evaluation.objectives import (
    MAX_TRAINING_EXAMPLES,
    Classification,
    Objective,
    Regression,
)
from signn_sj.features.amounts import get_amount_width
from signn_sj.features.event_log import MAX_LABEL_CLASSES
from signn_sj.features.summaries import get_summary_width
from signn_sj.models.heads.summary import NonNegativeHead, SummaryHead
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.ops.padding import Padding
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import CallbackLoader, Decoder, ExamplePredictor, split_batches
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload
from signn_sj.utils.slicing import iter_slices

_CHUNK_SIZE = 1 << 16  # For more examples, all embeddings are computed once and kept.
_MAX_SCALING_EXAMPLES = 1 << 14
_MAX_VALIDATION_EXAMPLES = 1 << 16  # After each epoch.
_GROUP_SIZE = 32


@dataclass(frozen=True)
class SummaryConfig(Config):
    horizon: str = NO_HORIZON
    class_balance: float = setting(0.25, 0, 1)
    input_penalty: float = setting(0.1, 0, 100)


class SummaryPredictor(ExamplePredictor):
    config: ClassVar[type[Config]] = SummaryConfig
    reads_edge_features = True

    @classmethod
    def estimate_workload(
        cls,
        graph: TemporalGraph,
        size: GraphSize,
        settings: Settings,
        get_examples: Callable[[], Examples],
    ) -> Workload:
        seeds, outputs, floats, _ = super().estimate_workload(graph, size, settings, get_examples)
        count, node_count = get_examples().nodes.shape
        width = get_summary_width(node_count, graph.directed, size.edge_feats, 2)
        width += node_count * size.in_feats
        # The loader keeps the inputs, and the trees a float64 copy and a histogram for each leaf.
        floats += (3 * min(count, MAX_TRAINING_EXAMPLES) + 6 * outputs + 25_000) * width
        advice = "Use fewer `edge_features=`, or lower `batch_size=N` or `hidden=N`."
        return Workload(seeds, outputs, floats, advice)

    def create_head(self, width: int) -> SummaryHead:
        schema = self.schema
        node_count, classes, horizon = self.labels
        edge_width = sum(coder.width for coder in schema.edge_coders) + schema.weighted
        edge_width += schema.num_edge_types if schema.num_edge_types > 1 else 0
        label_width = None
        if horizon is not None:
            label_width = max(min(len(classes), MAX_LABEL_CLASSES), 1) + schema.signed
        amount_width = 0
        if schema.amount_names is not None:
            count = len(schema.amount_names) + schema.weighted
            amount_width = get_amount_width(node_count, schema.directed, count, horizon is not None)
        input_width = get_summary_width(node_count, schema.directed, edge_width, label_width)
        input_width += node_count * schema.scaling.width + (node_count - 1) * edge_width
        widths = (2 * node_count - 1) * width, input_width + amount_width
        if schema.has_nonnegative_labels:
            return NonNegativeHead(*widths, amount_width)
        return SummaryHead(*widths, max(len(classes), 1), amount_width)

    def get_inputs(self, features: FeatureStore) -> SummaryInputs:
        node_count, _, horizon = self.labels
        arguments = horizon, node_count, self.schema.duration, self.schema.amount_names
        return features.get_derived(SummaryInputs.from_store, *arguments)

    def initialize_head(
        self, network: Network, features: FeatureStore, objective: Objective
    ) -> None:
        assert isinstance(objective, Classification | Regression)
        training = objective.training
        if len(np.unique(training.target)) == 1:
            raise InputError(
                "All labels of the training part are the same. Choose a later `test_from=`, or "
                "a larger `train_ratio=`."
            )
        inputs = self.get_inputs(features)
        sample = inputs.orient(training[subsample_indices(len(training), _MAX_SCALING_EXAMPLES)])
        values = torch.from_numpy(inputs.compute_head_inputs(sample))
        head = cast(SummaryHead, network.head)
        head.fit_scaling(values, torch.from_numpy(sample.target), len(training))
        head.output_mean.copy_(objective.mean)
        head.output_gain.fill_(objective.deviation)

    def create_loader(
        self, network: Network, features: FeatureStore, objective: Objective, validation: Examples
    ) -> Loader[None]:
        inputs = self.get_inputs(features)
        training = inputs.orient(objective.training)
        training_inputs = torch.from_numpy(inputs.compute_head_inputs(training))
        nodes = training.nodes
        busiest = nodes[np.arange(len(nodes)), np.bincount(nodes.ravel())[nodes].argmax(1)]
        group_keys = features.graph.keys[busiest]
        sample = subsample_indices(len(validation), _MAX_VALIDATION_EXAMPLES)
        validation = inputs.orient(validation[sample])
        validation_inputs = inputs.compute_head_inputs(validation)

        stop = self.split.trained_snapshot_count
        training_features = features if stop is None else features.truncate(stop)

        def draw_batches() -> list[tuple[None, Tensor]]:
            return split_batches(_shuffle_groups(group_keys), self.settings.training)

        def create_batch(context: None, indices: Tensor, padding: Padding) -> Batch:
            examples = training[indices.numpy()]
            query = KeyTimeQuery(training_features, *get_example_keys(examples))
            values = upload(training_inputs[indices], features.device)
            return objective.create_batch(query, examples.target, (values,))

        def validate() -> Validation:
            with network.inferring():
                memory = network.remember(features, whole=False)
                output = _run_head(network, memory, validation, validation_inputs)
            return objective.validate(output, validation.target)

        return CallbackLoader(network, features, draw_batches, create_batch, validate)

    def infer(
        self, network: Network, features: FeatureStore, examples: Examples, decode: Decoder
    ) -> Tensor:
        inputs = self.get_inputs(features)
        outputs = [torch.empty(0, max(len(self.labels.classes), 1))]
        with network.inferring():
            memory = network.remember(features, whole=len(examples) > _CHUNK_SIZE)
            for rows in iter_slices(len(examples), _CHUNK_SIZE):
                chunk = inputs.orient(examples[rows])
                output = _run_head(network, memory, chunk, inputs.compute_head_inputs(chunk))
                outputs.append(decode(output, chunk))
        return torch.cat(outputs)


def _run_head(network: Network, memory: EventMemory, examples: Examples, inputs: Array) -> Tensor:
    embeddings = memory.recall(*get_example_keys(examples))
    return network.head(embeddings, upload(inputs, network.device)).cpu()


def _shuffle_groups(keys: Array) -> Tensor:
    """Return a permutation that keeps examples of one key in groups, which share a scan."""
    order = torch.randperm(len(keys)).numpy()
    order = order[keys[order].argsort(kind="stable")]
    rank = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    group = (rank % _GROUP_SIZE == 0).cumsum() - 1
    shuffled_group = torch.randperm(group[-1] + 1).numpy()[group]
    return torch.from_numpy(order[shuffled_group.argsort(kind="stable")])
