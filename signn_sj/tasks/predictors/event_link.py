"""Link prediction at any time: by snapshot, or event by event under a published protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from signn_sj.config import Config, setting
from signn_sj.data.examples import Examples, Links
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import Hashes
from signn_sj.data.split import EventSplit, SnapshotSplit
from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation import ranking
from signn_sj.evaluation.evaluator import Scores, Validation
from signn_sj.evaluation.protocols import PROTOCOLS, SNAPSHOTS
from signn_sj.features.keyed import KeyedRows, pair_key
from signn_sj.models.heads.event_link import CandidateScorer, EventLinkHead
from signn_sj.models.heads.targets import TargetRule, get_linked_types, mask_invalid_targets
from signn_sj.models.network import Network
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.base import CallbackLoader, Predictor, split_batches
from signn_sj.tasks.predictors.candidates import MAX_EXHAUSTIVE_TARGETS
from signn_sj.tasks.predictors.link_ranker import LinkRanker
from signn_sj.tasks.predictors.link_sampler import LinkSample, LinkSampler
from signn_sj.utils.array_types import Array

_RECALL_SAMPLE_SIZE = 1 << 15  # Recall uses the stride that leaves so many training links.


@dataclass(frozen=True)
class EventLinkConfig(Config):
    protocol: str = setting(SNAPSHOTS, choices=(SNAPSHOTS, *PROTOCOLS))


class EventLinkPredictor(Predictor):
    """Its methods match those of `SnapshotLinkPredictor`."""

    config = EventLinkConfig
    split: SnapshotSplit

    @property
    def has_protocol(self) -> bool:
        return cast(EventLinkConfig, self.settings.head).protocol != SNAPSHOTS

    def create_head(self, width: int) -> EventLinkHead:
        return EventLinkHead(width)

    def get_target_rule(self, node_type: Array) -> TargetRule:
        return TargetRule(node_type, get_linked_types(self.schema), allows_loops=self.has_protocol)

    def create_loader(
        self,
        network: Network,
        features: FeatureStore,
        training: Examples,
        validate: Callable[[], Validation],
    ) -> Loader[LinkSample]:
        graph = features.graph
        entries = features.entries
        if isinstance(split := self.split, EventSplit):
            is_training = split.mask_training(graph, entries.node, entries.partner, entries.time)
            links = Links(graph.src, graph.dst, graph.time)
            links = links.select(split.mask_training(graph, *links))
            links = links.select(np.lexsort((links.dst, links.src, links.time)))
            pool = np.unique(links.dst)
        else:
            is_training = entries.time < split.get_end_time(graph.timeline, "train")
            links = Links(training.src, training.dst, training.time)
            pool = np.bincount(entries.node[is_training]).nonzero()[0]
        rule = self.get_target_rule(graph.node_type)
        sampler = LinkSampler(links, features.select_events(entries[is_training]), rule, pool)

        def draw_batches() -> list[tuple[LinkSample, Tensor]]:
            """Sample the negatives of a whole epoch in one pass through time."""
            order = torch.randperm(len(links.src))
            batches = [x.sort().values for _, x in split_batches(order, self.settings.training)]
            indices = torch.cat(batches).sort().values
            sample = sampler.sample(indices.numpy())
            return [(sample, torch.searchsorted(indices, batch)) for batch in batches]

        return CallbackLoader(network, features, draw_batches, sampler.create_batch, validate)

    def scan_events(
        self, network: Network, features: FeatureStore
    ) -> Callable[[], CandidateScorer]:
        """Embed all events. Each call of the result gives a scorer that starts at the first one."""
        memory = network.remember(features, whole=True)
        return lambda: CandidateScorer(network.head, memory, features.create_neighbor_buffer())

    def create_ranker(
        self, scorer: CandidateScorer, time: float, node_type: Array, keys: Hashes
    ) -> LinkRanker:
        rule = self.get_target_rule(node_type)._replace(allows_loops=False)
        return LinkRanker(scorer, time, rule, keys)

    def rank_links(
        self, network: Network, features: FeatureStore, links: Examples, snapshots: range
    ) -> Scores:
        graph = features.graph
        training_count = np.searchsorted(links.snapshot, self.split.trained_snapshot_count)
        stride = 1 + training_count // _RECALL_SAMPLE_SIZE
        scorer = self.scan_events(network, features)()
        is_candidate = []

        def create_scorers(t: int) -> tuple[int, ranking.SourceScorer, ranking.PairScorer]:
            time = graph.timeline.get_boundary(t + 1)
            ranker = self.create_ranker(scorer, time, graph.node_type, graph.keys)
            if self.schema.num_nodes > MAX_EXHAUSTIVE_TARGETS:
                sample = links.select_snapshots(range(t + 1, t + 2))[::stride]
                is_candidate.append(ranker.mask_candidates(sample.src, sample.dst))

            def score_sources(sources: Array) -> Tensor:
                distinct, inverse = np.unique(sources, return_inverse=True)
                scores = torch.from_numpy(ranker.score_all_nodes(distinct)[inverse])
                is_invalid = mask_invalid_targets(graph, sources, None, scores.device)
                return scores.masked_fill_(is_invalid, -torch.inf)

            return t, score_sources, lambda src, dst: ranker.score(src, dst[:, None])[:, 0]

        scores = ranking.rank_links(graph, links, map(create_scorers, snapshots))
        if is_candidate:
            scores["candidate_recall"] = float(np.concatenate(is_candidate).mean())
        return scores

    def get_prediction_time(self, last_time: float) -> float:
        """Return the time just after the last edge under a protocol, and else its snapshot's end."""
        timeline = self.schema.timeline
        if self.has_protocol:
            return float(np.nextafter(last_time, np.inf))
        return timeline.get_boundary(int(timeline.get_index(last_time)) + 1)

    def _get_current_time(self, graph: TemporalGraph) -> float:
        if graph.as_of is not None:
            return graph.as_of
        return self.get_prediction_time(float(graph.time.max()))

    def get_top_partners(
        self, network: Network, features: FeatureStore, sources: Array, top: int, new_only: bool
    ) -> tuple[Array, Array]:
        graph = features.graph
        time = self._get_current_time(graph)
        scorer = self.scan_events(network, features)()
        ranker = self.create_ranker(scorer, time, graph.node_type, graph.keys)
        if not new_only:
            return ranker.get_top(sources, top)
        entries = features.entries
        pairs, _ = KeyedRows.from_events(pair_key(entries.node, entries.partner), entries.time)
        return ranker.get_top(
            sources, top, lambda keys: pairs.find(keys, np.full(len(keys), time))[0] >= 0
        )

    def score_pairs(
        self, network: Network, features: FeatureStore, src: Array, dst: Array, time: Array | None
    ) -> Array:
        time = np.full(len(src), self._get_current_time(features.graph)) if time is None else time
        order = time.argsort(kind="stable")
        scores = np.empty(len(src), np.float32)
        scorer = self.scan_events(network, features)()
        scores[order] = scorer(src[order], time[order], dst[order, None])[:, 0]
        return scores
