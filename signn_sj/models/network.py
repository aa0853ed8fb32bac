"""A network is an encoder and a head. It holds no data."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from signn_sj.engine.query import EventMemory, KeyTimeQuery, Query
from signn_sj.engine.snapshot.lookup import create_snapshot_memory
from signn_sj.engine.staging import DeviceCall, map_leaves
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.models.encoder import Encoder
from signn_sj.nn.hooks import has_op_counter

ENGINES = ("fast", "dgl")


@dataclass(frozen=True, eq=False)
class Batch:
    """Some examples: what the encoder and the head read, and the right answers.

    Each task has a subclass with its `loss`.
    """

    query: Query | KeyTimeQuery | DeviceCall | None  # None for a task that asks for no embeddings.
    target: Tensor
    head_inputs: tuple[object, ...] = ()  # The head's arguments after the embeddings.

    @property
    def weight(self) -> Tensor | float:
        """The total weight of its examples, over which the loss is a mean."""
        return len(self.target)

    def loss(self, output: Tensor) -> Tensor:
        """The task's mean loss, for the network's output on this batch."""
        raise NotImplementedError


class Network(nn.Module):
    """Computes `head(embeddings, *batch.head_inputs)`.

    `engine` is "fast" for all snapshots at once, or "dgl" for one DGL snapshot after the other.
    `nodes_at_once` limits how many nodes are embedded together in inference. With
    `uses_bfloat16`, `forward` runs the encoder under autocast, or the head if it has no query.
    """

    def __init__(self, encoder: Encoder | None, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.engine = "fast"
        self.nodes_at_once: int | None = None
        self.uses_bfloat16 = False

    @property
    def width(self) -> int:
        """The number of dimensions of an embedding, or 0 without an encoder."""
        return self.encoder.out_feats if self.encoder else 0

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return next(chain(self.parameters(), self.buffers())).device

    def forward(self, batch: Batch) -> Tensor:
        """Run the encoder and the head on a batch.

        Args:
            batch: A batch from the task's `Loader`.

        Returns:
            The head's output, such as a node classifier's logits `[nodes, classes]`.
        """
        if not self.uses_bfloat16:
            return self.head(*self._answer_query(batch), *batch.head_inputs)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            if batch.query is None:
                return self.head(*batch.head_inputs).float()
            embeddings = self._answer_query(batch)
        return self.head(*map_leaves(Tensor.float, embeddings), *batch.head_inputs)

    def _answer_query(self, batch: Batch) -> tuple[object, ...]:
        """The head's leading arguments: the embeddings, if the batch asks for any."""
        query = batch.query
        if query is None:
            return ()
        if isinstance(query, DeviceCall):
            return (query.function(*query.arguments),)
        if isinstance(query, KeyTimeQuery):
            return (self.remember(query.features, whole=False).recall(query.nodes, query.pairs),)
        return (self.encode(query),)

    def remember(self, features: FeatureStore, whole: bool) -> EventMemory:
        """Return a memory that gives the embeddings of nodes and pairs at any time.

        Args:
            features: The `FeatureStore` with the graph and its inputs.
            whole: Whether to compute all embeddings once, for many reads. Otherwise each read
                computes only those that it needs.

        Returns:
            An `EventMemory`, whose `recall` takes the `KeyTimes` of nodes and of pairs.
        """
        if self.encoder is None:
            return EventMemory(self.device)
        if self.engine != "fast":
            return create_snapshot_memory(self.encode, self.width, features, whole)
        return self.encoder.remember(features, whole)

    def encode(self, query: Query) -> Tensor:
        """Embed some nodes with the current `engine`.

        Args:
            query: The nodes and the snapshots that are asked for, and the inputs to compute them
                from.

        Returns:
            `[nodes, snapshots, width]`. Each node's embedding at the end of each snapshot.
        """
        # This is the one place that chooses the engine.
        if self.engine not in ENGINES:
            raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {self.engine!r}.")
        if self.encoder is None:
            return query.features.prototype.new_empty(len(query.seeds), len(query.snapshots), 0)
        # A count is of the network, and must leave out the nodes that DGL computes needlessly.
        if self.engine == "fast" or has_op_counter(self.encoder):
            return self.encoder.embed(query)
        return self.encoder.embed_on_dgl(query)

    def expect_seeds(self, features: FeatureStore, seeds: Tensor | None) -> None:
        """Tell the encoder which nodes the next queries are about, if the `engine` can use that.

        Args:
            features: The `FeatureStore` with the graph and its inputs.
            seeds: `[nodes]`. The node numbers, on the CPU. `None` means all nodes.
        """
        if self.encoder and self.engine == "fast" and seeds is not None:
            self.encoder.expect_seeds(features, seeds)

    def forward_with_penalty(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Run `forward`, and also compute what the encoder adds to the task's loss.

        Args:
            batch: A batch from the task's `Loader`.

        Returns:
            The head's output, and the penalty. That is the encoder's own `penalty`, plus
            `spike_penalty` times the firing rate.
        """
        if self.encoder is None or batch.query is None:
            return self(batch), 0.0
        spikes: list[Tensor] = []
        factor = self.encoder.spike_penalty
        if factor and self.engine != "fast":
            raise InputError('spike_penalty needs `engine="fast"`.')
        with self.encoder.showing_spikes(spikes.append) if factor else nullcontext():
            output = self(batch)
        # A negative spike counts as one. The gradient of `abs` would vanish at silent neurons.
        total = sum(s.where(s >= 0, -s).sum() for s in spikes)
        rate = total / max(sum(map(torch.numel, spikes)), 1)
        own = self.encoder.penalty(batch.query) if isinstance(batch.query, Query) else 0.0
        return output, own + factor * rate

    @contextmanager
    def using(self, engine: str | None = None, nodes_at_once: int | None = None) -> Iterator[None]:
        """A context manager that changes the engine or the batch size of inference until it exits.

        Args:
            engine: `"fast"` or `"dgl"`. `None` keeps the current one.
            nodes_at_once: The most nodes that are embedded together. `None` keeps the current
                limit.
        """
        before = self.engine, self.nodes_at_once
        self.engine = engine or self.engine
        self.nodes_at_once = nodes_at_once or self.nodes_at_once
        try:
            yield
        finally:
            self.engine, self.nodes_at_once = before

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """A context manager for evaluation mode without gradients. It restores the mode on exit."""
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            self.train(was_training)
