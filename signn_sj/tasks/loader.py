"""What a training loop asks of a task: batches, and a validation score."""

from collections.abc import Iterator

import torch
from torch import Tensor

from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.evaluator import Validation
from signn_sj.models.network import Batch, Network
from signn_sj.ops.padding import NO_PADDING


class Loader[Context]:
    """The base class for a task's training examples on one graph.

    Each pass over a loader is one epoch of `Batch` objects, and `len(loader)` is their number. A
    subclass defines `draw`, `batch` and `validate`. It must not read the test part.

    Args:
        network: The model that is being trained.
        features: The `FeatureStore` with the graph and the model's inputs for it.
    """

    padding = NO_PADDING  # Training sets it while it replays CUDA graphs, which need fixed shapes.

    def __init__(self, network: Network, features: FeatureStore) -> None:
        self.network = network
        self.features = features

    def draw(self) -> list[tuple[Context, Tensor]]:
        """Draw the batches of one epoch, with torch's global random generator.

        Returns:
            A pair for each batch: its context, and a tensor with the numbers of its examples. The
            context is whatever those examples share, such as their snapshots, and may be `None`.
        """
        raise NotImplementedError

    def batch(self, context: Context, examples: Tensor) -> Batch:
        """Build the `Batch` of some examples that were drawn together.

        Args:
            context: The context from `draw`.
            examples: `[examples]`. The numbers from `draw`. With several processes, each gets only
                a part of them.
        """
        raise NotImplementedError

    def validate(self) -> Validation:
        """Score the network with its current weights on the validation part."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Batch]:
        return (self.batch(context, examples) for context, examples in self.draw())

    def __len__(self) -> int:
        with torch.random.fork_rng(devices=[]):
            return len(self.draw())
