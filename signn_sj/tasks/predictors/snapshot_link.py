"""Link prediction as a point process whose intensity is constant throughout the next snapshot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.examples import Examples
from signn_sj.engine.staging import upload_tree
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation import ranking
from signn_sj.evaluation.evaluator import Scores, Validation
from signn_sj.models.heads.intensity import CandidateNodes, Intensity, LinkHead
from signn_sj.models.network import Batch, Network
from signn_sj.ops.padding import Padding, extend
from signn_sj.tasks.inference import iter_snapshot_embeddings
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import CallbackLoader
from signn_sj.tasks.predictors.snapshot import SnapshotPredictor
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_SAMPLED_CANDIDATES = 1024


@dataclass(frozen=True, eq=False)
class LinkBatch(Batch):
    """The target is each link's partner, and the output the links' log-likelihoods."""

    def loss(self, output: Tensor) -> Tensor:
        return -output.mean()


class SnapshotLinkPredictor(SnapshotPredictor):
    @classmethod
    def estimate_head_floats(cls, example_count: float, node_count: float) -> float:
        return 4 * example_count * node_count

    def create_head(self, width: int) -> LinkHead:
        return LinkHead(width + self.activity_width, self.has_history)

    def create_loader(
        self,
        network: Network,
        features: FeatureStore,
        training: Examples,
        validate: Callable[[], Validation],
    ) -> Loader[range]:
        training_features = features.truncate(self.split.trained_snapshot_count)
        create_batch = partial(self._create_batch, training_features, training)
        draw_batches = partial(self.draw_batches, training)
        return CallbackLoader(network, features, draw_batches, create_batch, validate)

    def _create_batch(
        self,
        features: FeatureStore,
        training: Examples,
        snapshots: range,
        indices: Tensor,
        padding: Padding,
    ) -> LinkBatch:
        links = training[indices.numpy()]
        links = links[links.snapshot.argsort(kind="stable")]
        nodes, weight = self._sample_candidates(features, links, snapshots)
        query = self.create_query(features, torch.as_tensor(nodes), snapshots, padding)
        capacity = len(query.seeds)
        by_snapshot = []
        is_link = []
        link_count = 0
        for t in snapshots:
            candidates = CandidateNodes(features, self.has_history, t, nodes, capacity)
            all_sources = training.src[slice(*np.searchsorted(training.snapshot, [t + 1, t + 2]))]
            batch_links = links[links.snapshot == t + 1]
            by_snapshot.append(candidates.index_links(batch_links, all_sources, padding[t]))
            is_link.append(np.arange(len(by_snapshot[-1].row)) < len(batch_links))
            link_count += len(all_sources)
        index = np.concatenate(is_link).nonzero()[0]
        head_inputs = (extend(weight, capacity, 0), by_snapshot, index, link_count)
        device = features.device
        return LinkBatch(query, upload(links.target, device), upload_tree(head_inputs, device))

    def _sample_candidates(
        self, features: FeatureStore, links: Examples, snapshots: range
    ) -> tuple[Array, Array]:
        """Return the links' nodes with samples of their partners and of the rest, and their weights."""
        weight = (features.graph.born < self.split.trained_snapshot_count).astype(np.float32)
        if self.is_sampled:
            stratum = 2 * (weight > 0)
            if self.has_history:
                stratum[features.history.get_neighbors(np.unique(links.src), snapshots[-1])[1]] = 1
            stratum[links.nodes] = 0
            for sampled_stratum in (1, 2):
                members = np.flatnonzero(stratum == sampled_stratum)
                rate = min(_SAMPLED_CANDIDATES / max(len(members), 1), 1)
                weight[members] = (torch.rand(len(members)).numpy() < rate) / rate
        return weight.nonzero()[0], weight[weight > 0]

    def _iter_intensities(
        self, network: Network, features: FeatureStore, snapshots: range, hides_future: bool = False
    ) -> Iterator[tuple[int, Intensity]]:
        """With `hides_future`, nodes that do not exist yet get no share of the probability."""
        for t, z in iter_snapshot_embeddings(network, features, snapshots):
            weight = upload(features.graph.born <= t, z.device).float() if hides_future else None
            yield t, Intensity(cast(LinkHead, network.head), features, t, z, weight)

    def rank_links(
        self, network: Network, features: FeatureStore, links: Examples, snapshots: range
    ) -> Scores:
        """Score the `links` that follow each of `snapshots`."""
        intensities = self._iter_intensities(network, features, snapshots, hides_future=True)
        return ranking.rank_links(features.graph, links, ((*x, None) for x in intensities))

    def get_top_partners(
        self, network: Network, features: FeatureStore, sources: Array, top: int, new_only: bool
    ) -> tuple[Array, Array]:
        """Return the partners [sources, top], and their log-probabilities, or -inf for none."""
        log_probability = np.empty((len(sources), top), np.float32)
        partner = np.empty((len(sources), top), np.int64)
        t, intensity = next(self._iter_intensities(network, features, features.last_snapshot))
        for rows in ranking.iter_source_chunks(len(sources), features.graph):
            scores = intensity.compute_log_probabilities(sources[rows])
            if new_only:
                scores[features.history.get_neighbors(sources[rows], t)] = -torch.inf
            log_probability[rows], partner[rows] = (x.cpu().numpy() for x in scores.topk(top))
        return partner, log_probability

    def score_pairs(
        self, network: Network, features: FeatureStore, src: Array, dst: Array, time: Array | None
    ) -> Array:
        """Score each pair from the snapshots before that of its `time`, or else from all."""
        graph = features.graph
        last = graph.num_snapshots - 1
        snapshot = np.full(len(src), last) if time is None else graph.timeline.get_index(time) - 1
        if snapshot.min() < 0:
            raise InputError(
                "Nothing is known before the end of the first snapshot. Give later times."
            )
        snapshot = snapshot.clip(max=last)
        snapshots = range(snapshot.min(), snapshot.max() + 1)
        scores = np.empty(len(src), np.float32)
        for t, intensity in self._iter_intensities(network, features, snapshots):
            pairs = (src * graph.num_nodes + dst)[snapshot == t]
            scores[snapshot == t] = ranking.gather_scores(graph, pairs, intensity)
        return scores
