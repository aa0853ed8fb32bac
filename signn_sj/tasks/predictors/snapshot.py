"""Predictors that read both endpoints' embeddings at the end of the snapshot before an example."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from signn_sj.config import Config
from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.split import SnapshotSplit
from signn_sj.engine.query import Query
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.objectives import Objective
from signn_sj.features.history import ACTIVITY_WIDTH
from signn_sj.models.heads.pair import EndpointIndex
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.ops.padding import Padding
from signn_sj.tasks.inference import embed_at, split_snapshots
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import (
    CHUNK_SIZE,
    MAX_BATCHES,
    CallbackLoader,
    Decoder,
    ExamplePredictor,
    Predictor,
)
from signn_sj.utils.slicing import iter_slices

MAX_UNSAMPLED_NODES = 4096  # Up to this size, training samples neither neighbors nor candidates.


@dataclass(frozen=True)
class PairConfig(Config):
    pair_history: bool = False


class SnapshotPredictor(Predictor):
    config: ClassVar[type[Config]] = PairConfig
    is_timed = False
    split: SnapshotSplit

    @classmethod
    def estimate_workload(
        cls,
        graph: TemporalGraph,
        size: GraphSize,
        settings: Settings,
        get_examples: Callable[[], Examples],
    ) -> Workload:
        training = settings.training
        example_count = min(training.batch_size, 2 * size.edges / training.batches)
        seeds = min(2 * example_count + 2048, size.nodes)
        outputs = seeds * math.ceil(size.snapshots / training.batches)
        head_floats = cls.estimate_head_floats(min(example_count, outputs), seeds)
        return Workload(seeds, outputs, head_floats)

    @classmethod
    def estimate_head_floats(cls, example_count: float, node_count: float) -> float:
        """Estimate what the head keeps for a batch, beyond its inputs."""
        return 0

    @property
    def has_history(self) -> bool:
        """Whether the head reads the activity of the pair and of its nodes."""
        return cast(PairConfig, self.settings.head).pair_history

    @property
    def activity_width(self) -> int:
        return ACTIVITY_WIDTH if self.has_history else 0

    @property
    def is_sampled(self) -> bool:
        return self.schema.num_nodes > MAX_UNSAMPLED_NODES

    def draw_batches(self, training: Examples) -> list[tuple[range, Tensor]]:
        """A batch has every k-th snapshot, so that it is unbiased and no snapshot is run twice."""
        config = self.settings.training
        snapshot = torch.from_numpy((training.snapshot - 1).clip(0))
        count = int(snapshot.max()) + 1
        order = torch.randperm(len(snapshot))
        stride = min(config.batches, count)
        batches = []
        for first in range(stride):
            if len(indices := order[snapshot[order] % stride == first]):
                sections = max(
                    math.ceil(len(indices) / config.batch_size), config.batches // stride
                )
                parts = indices.tensor_split(min(sections, len(indices)))
                batches += [(range(first, count, stride), part) for part in parts]
        return [batches[i] for i in torch.randperm(len(batches))[:MAX_BATCHES].tolist()]

    def create_query(
        self, features: FeatureStore, nodes: Tensor, snapshots: range, padding: Padding
    ) -> Query:
        """Return a training query. With padding, further rows follow those of `nodes`."""
        nodes = torch.as_tensor(padding["nodes", snapshots].pad(nodes))
        return Query(features, nodes, snapshots, features.views.full, may_sample=self.is_sampled)


class SnapshotPairPredictor(SnapshotPredictor, ExamplePredictor):
    """Its head is called as `head(embeddings, endpoints, *compute_head_inputs(...))`."""

    def compute_head_inputs(self, features: FeatureStore, examples: Examples) -> tuple[object, ...]:
        raise NotImplementedError

    def create_loader(
        self, network: Network, features: FeatureStore, objective: Objective, validation: Examples
    ) -> Loader[range]:
        training_features = features.truncate(self.split.trained_snapshot_count)

        def create_batch(snapshots: range, indices: Tensor, padding: Padding) -> Batch:
            examples = objective.training[indices.numpy()]
            nodes, endpoints = EndpointIndex.from_examples(examples, snapshots, features.device)
            query = self.create_query(training_features, nodes, snapshots, padding)
            inputs = self.compute_head_inputs(training_features, examples)
            return objective.create_batch(query, examples.target, (endpoints, *inputs))

        draw_batches = partial(self.draw_batches, objective.training)
        validate = partial(self.validate, network, features, objective, validation)
        return CallbackLoader(network, features, draw_batches, create_batch, validate)

    def infer(
        self, network: Network, features: FeatureStore, examples: Examples, decode: Decoder
    ) -> Tensor:
        snapshot = (examples.snapshot - 1).clip(0)
        windows = split_snapshots(network, features, range(snapshot.min(), snapshot.max() + 1))
        outputs = []
        order = []
        with network.inferring():
            for window in windows:
                indices = np.flatnonzero((window.start <= snapshot) & (snapshot < window.stop))
                if not len(indices):
                    continue
                selected = examples[indices]
                nodes, endpoints = EndpointIndex.from_examples(selected, window, features.device)
                z = embed_at(network, features, nodes, window)
                for rows in iter_slices(len(indices), CHUNK_SIZE):
                    inputs = self.compute_head_inputs(features, selected[rows])
                    output = network.head(z, endpoints.select(rows), *inputs)
                    outputs.append(decode(output, selected[rows]).cpu())
                order.append(indices)
        return torch.cat(outputs)[np.concatenate(order).argsort()]
