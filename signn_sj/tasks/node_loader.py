"""The training batches of node classification."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from signn_sj.engine.query import Query
from signn_sj.engine.snapshot.sampling import draw_sampling_seed
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.evaluator import Validation
from signn_sj.evaluation.objectives import Classification
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import TrainingConfig
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.node_inference import compute_logits, get_head_inputs
from signn_sj.utils.array_types import Array

_MIN_RUNS_PER_BATCH = 16


class BatchContext(NamedTuple):
    view: int  # It hides the labels of the batch's nodes.
    draw: int | None  # The seed of neighbor sampling. None draws a new one.


class NodeLoader(Loader[BatchContext]):
    """Each batch holds nodes of one fold."""

    def __init__(
        self,
        network: Network,
        features: FeatureStore,
        objective: Classification,
        validation: Array,
        config: TrainingConfig,
        nodes_per_epoch: int,
    ) -> None:
        super().__init__(network, features)
        self.objective = objective
        self.train = torch.as_tensor(objective.training.src)
        self.validation = validation
        self.config = config
        self.nodes_per_epoch = nodes_per_epoch

    def draw(self) -> list[tuple[BatchContext, Tensor]]:
        """The batches are ordered by view, so that only one view's inputs need to be in memory."""
        encoder = self.network.encoder
        config = self.config
        nodes = self.train[torch.randperm(len(self.train))[: self.nodes_per_epoch]]
        batch_size = min(config.batch_size, math.ceil(len(nodes) / config.batches))
        batches = []
        for view, indices in _shuffle_items(self.features.views.group_nodes(nodes)):
            context = BatchContext(view, draw_sampling_seed())
            seeds = nodes[indices]
            arranged = encoder.arrange(self._create_query(context, seeds)) if encoder else None
            if arranged is None:
                context = BatchContext(view, None)
            else:
                # Neighbors tend to share a class, so a batch must mix several neighborhoods.
                run = torch.arange(len(seeds)) // max(batch_size // _MIN_RUNS_PER_BATCH, 1)
                seeds = arranged[torch.randperm(int(run[-1]) + 1)[run].argsort(stable=True)]
            parts = list(seeds.tensor_split(math.ceil(len(seeds) / batch_size)))
            batches += [(context, part.sort().values) for part in _shuffle_items(parts)]
        return batches

    def _create_query(self, context: BatchContext, seeds: Tensor) -> Query:
        snapshots = self.features.last_snapshot
        return Query(self.features, seeds, snapshots, context.view, True, context.draw)

    def batch(self, context: BatchContext, examples: Tensor) -> Batch:
        query = self._create_query(context, examples)
        targets = self.features.graph.labels[examples.numpy()]
        head_inputs = get_head_inputs(self.features, examples)
        return self.objective.create_batch(query, targets, head_inputs)

    def validate(self) -> Validation:
        logits = compute_logits(self.network, self.features, self.validation).cpu()
        return self.objective.validate(logits, self.features.graph.labels[self.validation])


def _shuffle_items[T](items: list[T]) -> list[T]:
    return [items[i] for i in torch.randperm(len(items)).tolist()]
