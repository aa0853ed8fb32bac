"""The network that SiGNN and SpikeNet share: granularities, each pooled over time, then merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import torch
from spikingjelly.activation_based import functional
from torch import Tensor, nn

from signn_sj.config import Config, setting
from signn_sj.engine.query import KeyTimeQuery, Query
from signn_sj.engine.snapshot.neurons import NEURON_STATE_LOCK
from signn_sj.engine.snapshot.pooling import (
    GranularityPlan,
    merge_in_chunks,
    plan_granularity,
    run_granularity,
)
from signn_sj.engine.snapshot.sampling import NeighborSampler, Subgraph, sample_subgraph
from signn_sj.engine.staging import DeviceCall
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.models.encoder import Encoder, EncoderConfig, dropout_rate, neighbours, widths
from signn_sj.models.sizes import GraphSize, Memory, Workload, layer_memory
from signn_sj.nn import Merge, TAConv, TemporalPooling
from signn_sj.nn.aggregators import AGGREGATORS
from signn_sj.nn.dgl_snapshot import get_existing_node_mask
from signn_sj.nn.granularity import Granularity
from signn_sj.nn.hooks import has_hooks
from signn_sj.nn.neurons import NEURONS, SURROGATES, NeuronChoice, SurrogateChoice
from signn_sj.nn.pooling import MERGES
from signn_sj.nn.stepping import detach_states
from signn_sj.nn.temporal_activation import SPIKING_ACTIVATIONS
from signn_sj.ops.padding import Padding

if TYPE_CHECKING:
    import dgl


class SpikingEncoder(Encoder):
    """`forward` is the plain definition. `embed` gives the same from the fast engine."""

    def __init__(self, granularities: Sequence[Granularity], merge: str, fanout: int = 2) -> None:
        super().__init__()
        self.granularities = cast(Sequence[Granularity], nn.ModuleList(granularities))
        self.merge = Merge(merge, len(granularities), granularities[0].pooling.out_feats)
        self.out_feats = self.merge.out_feats
        self.fanout = fanout

    @property
    def layers(self) -> Sequence[TAConv]:
        """Those of the finest granularity. The others' have the same widths."""
        return self.granularities[0].layers

    def forward(
        self, snapshots: Iterable["dgl.DGLGraph"], feats: Iterable[Tensor], at: range | None = None
    ) -> Tensor:
        """Reset the neurons, and run DGL snapshots of the same N nodes one after the other.

        Args:
            snapshots: The graphs, in the order of time.
            feats: The node features `[N, in_feats]` of each snapshot.
            at: The snapshots at whose ends to embed the nodes. The default is the last one.

        Returns:
            The embeddings `[N, out_feats]`, or with `at`, `[N, len(at), out_feats]`.
        """
        functional.reset_net(self)
        outputs: list[list[Tensor]] = [[] for _ in self.granularities]
        exists = None
        for t, (graph, x) in enumerate(zip(snapshots, feats, strict=True)):
            present = get_existing_node_mask(graph).to(x.device)
            exists = present if exists is None else exists | present
            for granularity, sequence in zip(self.granularities, outputs, strict=True):
                if t % granularity.stride == granularity.phase:
                    sequence.append(granularity(graph, x, exists))  # Eq. 9-13
        detach_states(self)
        if not outputs[0]:
            raise ValueError("Expected at least one snapshot.")
        silence = torch.zeros_like(outputs[0][0])

        def embedding(t: int) -> Tensor:
            pooled = []
            for granularity, sequence in zip(self.granularities, outputs, strict=True):
                so_far = sequence[: granularity.count_steps_until(t)] or [silence]
                pooled.append(granularity.pooling(torch.stack(so_far)))  # Eq. 14
            return self.merge(pooled)

        return torch.stack([embedding(t) for t in at], 1) if at else embedding(len(outputs[0]) - 1)

    def embed(self, query: Query) -> Tensor:
        if not self.is_packable(query.features.spec.inputs.p):
            if self.spike_penalty and self.training:
                raise InputError("spike_penalty needs layers without hooks or a forward of yours.")
            return self.embed_on_dgl(query)
        return self.embed_subgraph(self._sample(query), query.snapshots)

    def _sample(self, query: Query) -> Subgraph:
        return sample_subgraph(query, self.layers, self.fanout if self.training else None)

    def expect_seeds(self, features: FeatureStore, seeds: Tensor) -> None:
        if self.layers[0].aggregator is None and self.is_packable(features.spec.inputs.p):
            features.snapshot_inputs.expect_seeds(seeds, hop_count=len(self.layers) - 1)

    def arrange(self, query: Query) -> Tensor | None:
        if self.fanout > 1:  # Groups then save less, and they cost some of the score.
            return None
        return NeighborSampler.from_query(query, self.fanout).group_nodes(
            query.features.snapshot_inputs.adjacency, query.seeds
        )

    def embed_subgraph(self, subgraph: Subgraph, snapshots: range) -> Tensor:
        """[seeds, snapshots, out_feats] from the fast engine."""
        plans = (plan_granularity(each, subgraph, snapshots) for each in self.granularities)
        return self._run_plans(plans)

    def _run_plans(self, plans: Iterable[GranularityPlan]) -> Tensor:
        return merge_in_chunks(self.merge, [*map(run_granularity, self.granularities, plans)])

    def prepare(self, query: Query | KeyTimeQuery, padding: Padding) -> DeviceCall | None:
        if not isinstance(query, Query):
            return None
        inputs = query.features.snapshot_inputs
        has_means = all(
            layer.aggregator is None and layer.p == inputs.spec.inputs.p
            for granularity in self.granularities
            for layer in granularity.layers
        )
        if not has_means:
            return None
        subgraph = replace(self._sample(query), padding=padding)
        if not all(isinstance(table, Tensor) for table in (subgraph.scale, *subgraph.tables)):
            return None
        plans = [plan_granularity(each, subgraph, query.snapshots) for each in self.granularities]
        return DeviceCall(self._run_plans, (plans,))

    def embed_on_dgl(self, query: Query) -> Tensor:
        if type(self).forward is not SpikingEncoder.forward:  # It need not know of `at`.
            return super().embed_on_dgl(query)
        features = query.features
        times = range(query.snapshots[-1] + 1)
        feats = (features.snapshot_inputs.get_snapshot_features(query.view, t) for t in times)
        with NEURON_STATE_LOCK:
            return self(map(features.graph.snapshot, times), feats, query.snapshots)[query.nodes]

    def is_packable(self, p: float) -> bool:
        """Whether the fast engine, whose means have this `p`, would skip no code and no hook."""
        for module in self.modules():
            for kind in (SpikingEncoder, Granularity, TAConv, TemporalPooling):
                if isinstance(module, kind) and (
                    has_hooks(module) or type(module).forward is not kind.forward
                ):
                    return False
            if isinstance(module, TAConv) and module.p != p:
                return False
        return True


@dataclass(frozen=True)
class NeuronConfig(Config):
    """The settings of any model with spiking neurons."""

    neuron: NeuronChoice = setting("blif", choices=NEURONS, takes_code=True)
    surrogate: SurrogateChoice = setting("atan", choices=SURROGATES, takes_code=True)

    def unread(self) -> dict[str, str]:
        has_own = callable(self.neuron)
        return {"surrogate": "with a neuron of yours, which has its own"} if has_own else {}


def unread_without_spikes(activation: str) -> dict[str, str]:
    """For `Config.unread`: the settings that have no effect if the activation has no neuron."""
    if activation in SPIKING_ACTIVATIONS:
        return {}
    return dict.fromkeys(("neuron", "surrogate", "spike_penalty"), f"with activation={activation}")


@dataclass(frozen=True)
class SpikingConfig(NeuronConfig, EncoderConfig):
    """The settings that SiGNN and SpikeNet share."""

    reads_p = True
    hidden: tuple[int, ...] = widths(128, 64)
    aggregator: str = setting("mean", choices=("mean", *AGGREGATORS))
    merge: str = setting("average", choices=MERGES)
    dropout: float = dropout_rate(0.3)
    fanout: int = neighbours(2)
    spike_penalty: float = setting(0.0, 0, 10**4)

    @property
    def stacks(self) -> int:
        """How many granularities there are."""
        return 1

    def unread(self) -> dict[str, str]:
        return super().unread() | ({"merge": "with one granularity"} if self.stacks == 1 else {})

    def memory(self, size: GraphSize) -> Memory:
        return layer_memory(size, self.hidden, self.aggregator, self.stacks)

    def step_floats(self, size: GraphSize, workload: Workload) -> float:
        width = max(size.in_feats, *self.hidden)
        floats = 0.0
        for depth, hidden in enumerate(reversed(self.hidden)):
            nodes = min(workload.seeds * (1 + size.degree(self.fanout)) ** depth, size.nodes)
            floats += nodes * size.rows / size.nodes * (width * size.slots + 8 * hidden)
        return floats
