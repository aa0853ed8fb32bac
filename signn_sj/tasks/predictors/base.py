"""The interface of predictors, and the loader that they share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from signn_sj.config import Config
from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.schema import Schema
from signn_sj.data.split import Split
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.evaluator import Validation
from signn_sj.evaluation.objectives import Objective
from signn_sj.features.spec import LabelUse
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import Settings, TrainingConfig
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.ops.padding import Padding
from signn_sj.tasks.loader import Loader

CHUNK_SIZE = 1 << 15  # Examples in one call of a head, in inference.
MAX_BATCHES = 64  # An epoch on a large graph is a random sample of its examples.

type Decoder = Callable[[Tensor, Examples], Tensor]  # As `Objective.decode`.


class LabelSpec(NamedTuple):
    """What a predictor may know about its task."""

    node_count: int  # Of one example.
    classes: tuple[Any, ...]  # Empty for numbers.
    horizon: str | None  # The period after which a label becomes an input. None is never.


@dataclass(eq=False)
class Predictor:
    """The part of a task that depends on its head. The attributes and methods are as in `Task`."""

    settings: Settings
    schema: Schema
    split: Split
    labels: LabelSpec

    config: ClassVar[type[Config]] = Config
    is_timed: ClassVar[bool] = True
    reads_edge_features: ClassVar[bool] = False
    pooling_window: ClassVar[int] = 8  # Examples need embeddings at every snapshot.

    @classmethod
    def get_label_use(cls, settings: Settings) -> LabelUse:
        return LabelUse()

    @classmethod
    def estimate_workload(
        cls,
        graph: TemporalGraph,
        size: GraphSize,
        settings: Settings,
        get_examples: Callable[[], Examples],
    ) -> Workload:
        example_count = min(settings.training.batch_size, 2 * size.edges)
        advice = "Lower `batch_size=N` or `hidden=N`."
        return Workload(size.nodes, example_count, 2e4 * example_count, advice)

    def create_head(self, width: int) -> nn.Module:
        raise NotImplementedError


class ExamplePredictor(Predictor):
    """A predictor whose head has one output row for each example."""

    def initialize_head(
        self, network: Network, features: FeatureStore, objective: Objective
    ) -> None:
        """Fit the parts of a new head that need no gradients."""

    def create_loader(
        self, network: Network, features: FeatureStore, objective: Objective, validation: Examples
    ) -> Loader[Any]:
        raise NotImplementedError

    def infer(
        self, network: Network, features: FeatureStore, examples: Examples, decode: Decoder
    ) -> Tensor:
        """Return the head's output on the CPU, with `decode` applied to each chunk."""
        raise NotImplementedError

    def validate(
        self, network: Network, features: FeatureStore, objective: Objective, examples: Examples
    ) -> Validation:
        output = self.infer(network, features, examples, objective.decode)
        return objective.validate(output, examples.target)


class CallbackLoader[Context](Loader[Context]):
    """A loader whose three methods are given as functions. `create_batch` also gets the padding."""

    def __init__(
        self,
        network: Network,
        features: FeatureStore,
        draw_batches: Callable[[], list[tuple[Context, Tensor]]],
        create_batch: Callable[[Context, Tensor, Padding], Batch],
        validate: Callable[[], Validation],
    ) -> None:
        super().__init__(network, features)
        self._draw_batches = draw_batches
        self._create_batch = create_batch
        self._validate = validate

    def draw(self) -> list[tuple[Context, Tensor]]:
        return self._draw_batches()

    def batch(self, context: Context, examples: Tensor) -> Batch:
        return self._create_batch(context, examples, self.padding)

    def validate(self) -> Validation:
        return self._validate()


def split_batches(order: Tensor, config: TrainingConfig) -> list[tuple[None, Tensor]]:
    """Split the start of a permutation of the examples into the batches of one epoch."""
    order = order[: MAX_BATCHES * config.batch_size]
    count = max(math.ceil(len(order) / config.batch_size), config.batches)
    return [(None, batch) for batch in torch.tensor_split(order, min(count, len(order)))]
