"""What an encoder is to the tasks, and what its config is to the registry."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from spikingjelly.activation_based import functional
from torch import Tensor, nn

from signn_sj.config import Config, setting
from signn_sj.data.graph import Relation
from signn_sj.engine.query import EventMemory, KeyTimeQuery, KeyTimes, Query
from signn_sj.engine.snapshot.lookup import create_snapshot_memory
from signn_sj.engine.snapshot.neurons import NEURON_STATE_LOCK
from signn_sj.engine.snapshot.probes import install_probe
from signn_sj.engine.staging import DeviceCall
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.models.sizes import GraphSize, Memory, Workload
from signn_sj.nn.stepping import detach_states
from signn_sj.ops.padding import Padding
from signn_sj.utils.array_types import Array


class Shape(NamedTuple):
    """What an encoder may know about its input when it is built.

    Attributes:
        in_feats: The number of input features of a node.
        window: How many of the latest snapshots an embedding may pool.
        relations: The graph's `relations`, for an encoder that has separate weights for each.
        nodes: The number of nodes that have an edge in the training period.
        p: The weight of all past neighbours, against the new ones, in the neighbour means that come
            with the features.
        event_feats: For an event-driven encoder, the number of inputs that describe the events of
            one node or pair at one time.
        is_timed: Whether the task asks for embeddings at any time, instead of at the ends of
            snapshots.
        has_pairs: Whether the task also asks about pairs of nodes.
    """

    in_feats: int
    window: int
    relations: tuple[Relation, ...]
    nodes: int
    p: float
    event_feats: int = 0
    is_timed: bool = False
    has_pairs: bool = False


class Encoder(nn.Module):
    """The base class of the modules that map a graph's history to node embeddings.

    An encoder holds no data, and keeps no state from one call to the next. A subclass sets
    `out_feats`, and defines one of two methods:

    - `forward(snapshots, feats)` takes T DGL snapshots and the features `[T, N, in_feats]`. It
      returns all nodes' embeddings `[N, out_feats]` at the end of the last snapshot.
    - `embed(query)` computes only what is asked for, and so can be faster.

    The other methods are optional.

    Attributes:
        out_feats: The number of dimensions of an embedding.
        spike_penalty: The firing rate times this number is added to the loss.
        nodes_at_once: How many nodes inference asks for together, if it asks about one snapshot.
            Set it if the encoder is no slower in parts. `None` sets no limit.

    Method args:
        query: The request. `query.nodes` has the numbers of the nodes to embed, on the model's
            device, and `query.seeds` has the same on the CPU. `query.snapshots` is a range of
            snapshots, and `query.features` is the `FeatureStore` with the graph and its inputs.
            `query.view` says which labels are hidden from those inputs.
    """

    out_feats: int
    spike_penalty = 0.0
    nodes_at_once: int | None = None

    def embed(self, query: Query) -> Tensor:
        """Return each node's embedding at the end of each snapshot of a query.

        An embedding must not use later edges, and is zero before the node's first edge. The default
        calls `embed_on_dgl`.

        Returns:
            The embeddings `[nodes, snapshots, out_feats]`.
        """
        return self.embed_on_dgl(query)

    def embed_on_dgl(self, query: Query) -> Tensor:
        """Compute the result of `embed` by one call of `forward` for each snapshot of the query.

        Returns:
            The embeddings `[nodes, snapshots, out_feats]`.
        """
        if type(self).forward is nn.Module.forward:
            raise InputError(
                f'{type(self).__name__} has no forward on DGL snapshots, which `engine="dgl"` '
                "runs. SiGNN and SpikeNet have one."
            )
        inputs = query.features.snapshot_inputs
        times = range(query.snapshots[-1] + 1)
        snapshots = [inputs.get_dgl_snapshot(t) for t in times]
        feats = torch.stack([inputs.get_snapshot_features(query.view, t) for t in times])
        born = inputs.rows.born[query.nodes, None]
        embeddings = []
        with NEURON_STATE_LOCK:
            for t in query.snapshots:
                functional.reset_net(self)
                z = self(snapshots[: t + 1], feats[: t + 1])
                if z.shape != (feats.shape[1], self.out_feats):
                    raise InputError(
                        f"The encoder must return [nodes, out_feats], which is "
                        f"{[feats.shape[1], self.out_feats]}, and not {list(z.shape)}."
                    )
                embeddings.append(z[query.nodes] * (born <= t))
            detach_states(self)
        return torch.stack(embeddings, 1)

    def prepare(self, query: Query | KeyTimeQuery, padding: Padding) -> DeviceCall | None:
        """Do the host's part of a training query, so that the rest can be replayed as a CUDA graph.

        Only the package's own encoders are replayed.

        Args:
            padding: The capacities to which arrays are padded, so that their shapes repeat.

        Returns:
            The remaining call, or `None` if the encoder cannot separate the two parts.
        """
        return None

    def expect_seeds(self, features: FeatureStore, seeds: Tensor) -> None:
        """Take note that the next queries are likely about only some nodes, to compute fewer inputs.

        Args:
            features: The `FeatureStore` with the graph and its inputs.
            seeds: `[nodes]`. The node numbers, on the CPU.
        """

    def arrange(self, query: Query) -> Tensor | None:
        """Order a training query's nodes so that those which share work go into the same batch.

        Returns:
            `query.seeds` in that order, or `None` if no order is better than a random one.
        """
        return None

    def remember(self, features: FeatureStore, whole: bool) -> EventMemory:
        """Return the memory that answers a `KeyTimeQuery`: embeddings of nodes and pairs at any time.

        The default calls `embed` for the last snapshot that has ended by each time, and multiplies
        the embeddings of a pair's two nodes.

        Args:
            features: The `FeatureStore` with the graph and its inputs.
            whole: Whether to compute all embeddings once, for many reads. Otherwise each read
                computes only those that it needs.

        Returns:
            An `EventMemory`, whose `recall` takes the `KeyTimes` of nodes and of pairs.
        """
        return create_snapshot_memory(self.embed, self.out_feats, features, whole)

    def select_dependencies(self, features: FeatureStore, nodes: KeyTimes) -> Array:
        """Select the events that `Model.explain` runs again for each event that it omits.

        Args:
            features: The `FeatureStore` with the graph and its inputs.
            nodes: The `KeyTimes` of the example's nodes.

        Returns:
            A mask of `features.entries`. The default selects none, so that the effects are those on
            the head's summary inputs alone.
        """
        return np.zeros(len(features.entries), bool)

    def showing_spikes(self, show: Callable[[Tensor], None]) -> AbstractContextManager[None]:
        """Return a context manager that passes each layer's spikes to a function until it exits.

        Args:
            show: The function. The spikes that it gets have gradients, so a loss can use them.
        """
        return install_probe(lambda seen: show(seen.trace.spikes))

    def penalty(self, query: Query) -> Tensor | float:
        """Return the encoder's own loss on a training query, which is added to the task's."""
        return 0.0


@dataclass(frozen=True)
class EncoderConfig(Config):
    """The base class for the settings of an encoder, from which the encoder is built.

    A subclass is a frozen dataclass that defines `build`, and is decorated with `register_encoder`.
    Each field is a setting that `train` accepts, and needs a default: a number, a bool, a string or
    a tuple of integers. Strings are converted to lower case. The two estimates of memory are
    optional, and let a run that would not fit be refused before it starts.

    Attributes:
        reads_features: Whether the encoder reads the nodes' input features.
        reads_p: Whether it mixes past and new neighbours by the setting `p`.
        reads_events: Whether it reads single events instead of snapshots. It then defines
            `Encoder.remember`.

    Method args:
        size: The size of the graph, such as its numbers of `nodes`, `edges`, `snapshots` and
            `in_feats`. Its `rows` are the (node, snapshot) pairs that exist.
    """

    reads_features: ClassVar[bool] = True
    reads_p: ClassVar[bool] = False
    reads_events: ClassVar[bool] = False

    def build(self, shape: Shape) -> Encoder:
        """Return a new, untrained encoder with these settings.

        Args:
            shape: What the encoder may know about its input, such as `in_feats`.
        """
        raise NotImplementedError

    def memory(self, size: GraphSize) -> Memory:
        """Estimate the memory of one pass over a graph, apart from the input features.

        Returns:
            A `Memory` of two counts of floats: `floats` must stay in memory, and `table` may go to
            disk.
        """
        return Memory(floats=0, table=0)

    def step_floats(self, size: GraphSize, workload: Workload) -> float:
        """Estimate how many floats one training step keeps for its backward pass.

        Args:
            workload: The size of the step. It embeds `workload.seeds` nodes, and has
                `workload.outputs` embeddings over all its snapshots.
        """
        return 0


def widths(*default: int) -> tuple[int, ...]:
    """The setting `hidden`: one width for each layer."""
    return setting(default, 1, 4096)


def dropout_rate(default: float) -> float:
    """The setting `dropout`."""
    return setting(default, 0, 0.99)


def neighbours(default: int) -> int:
    """The setting `fanout`."""
    return setting(default, 1, 10**6)
