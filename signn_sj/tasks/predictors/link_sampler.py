"""The negatives and the loss that train `EventLinkHead`.

A softmax over the candidates ranks them. A logistic term, against random targets and historical
pairs, makes scores comparable across sources and times.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from signn_sj.data.examples import Links
from signn_sj.engine.query import KeyTimeQuery
from signn_sj.engine.store import FeatureStore
from signn_sj.features.keyed import KeyedRows, pair_key, split_pair_key
from signn_sj.features.neighbors import CONTEXT_WIDTH, CandidateQuery, RecentNeighborBuffer
from signn_sj.models.heads.event_link import get_candidate_keys
from signn_sj.models.heads.targets import TargetRule
from signn_sj.models.network import Batch
from signn_sj.ops.padding import Padding
from signn_sj.tasks.predictors.candidates import mask_first_occurrences
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

RANDOM_TARGET_COUNT = 16
_RECENT_NEIGHBOR_COUNT = 12
_RECENT_TARGET_COUNT = 8
_LOGISTIC_WEIGHT = 0.5
_HISTORICAL_WEIGHT = 0.04


class LinkSample(NamedTuple):
    """Some links, each with its candidates: its target first, and the random ones last."""

    src: Array
    time: Array
    targets: Array  # [links, candidates], or -1.
    weight: Array  # How many nodes each candidate represents in the softmax.
    context: Array  # [links, candidates, CONTEXT_WIDTH]
    historical_src: Array  # A pair with an event before the link's time.
    historical_dst: Array  # [links, 1], or -1.
    historical_context: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class EventLinkBatch(Batch):
    """The output is that of `EventLinkHead`. The target is each link's partner."""

    cell_index: Tensor  # Into [links, candidates], the historical pairs, and one padding cell.
    log_weight: Tensor  # [links, candidates]

    def loss(self, output: Tensor) -> Tensor:
        cell_count = self.log_weight.numel()
        cells = output.new_full((2, cell_count + len(self.target) + 1), -torch.inf)
        cells = cells.index_copy(1, self.cell_index, output)
        logits, scores = cells[:, :cell_count].unflatten(1, self.log_weight.shape)
        ranking = -(logits + self.log_weight).log_softmax(1)[:, 0]
        random = softplus(scores[:, -RANDOM_TARGET_COUNT:]).mean(1)
        historical = softplus(cells[1, cell_count:-1])
        logistic = softplus(-scores[:, 0]) + random + _HISTORICAL_WEIGHT * historical
        return (ranking + _LOGISTIC_WEIGHT * logistic).mean()


def get_recent_targets(
    links: Links, neighbors: RecentNeighborBuffer, src: Array, time: Array
) -> Array:
    """Return [sources, any]: each one's latest neighbors, and the latest targets of `links`, or -1."""
    index = np.searchsorted(links.time, time)[:, None] - 1 - np.arange(_RECENT_TARGET_COUNT)
    targets = np.where(index >= 0, links.dst[index.clip(0)], -1)
    return np.column_stack([neighbors.get_latest(src, time, _RECENT_NEIGHBOR_COUNT), targets])


def get_softmax_terms(
    dst: Array, recent: Array, sample: Array, sample_weight: Array
) -> tuple[Array, Array]:
    """Return the targets of a sampled softmax, and how many nodes each represents.

    `dst` comes first. It and the `recent` targets count once. Any other node of `sample` counts
    `sample_weight` times.
    """
    exact = np.column_stack([dst, recent])
    exact = np.where(mask_first_occurrences(exact), exact, -1)
    is_other = (sample[:, :, None] != exact[:, None]).all(2)
    weight = np.column_stack([exact >= 0, is_other * sample_weight[:, None]])
    return np.column_stack([exact, sample]), weight


class LinkSampler:
    """Samples negatives for training links.

    Args:
        links: All training links, sorted by time.
        features: The features of the training events.
        rule: The valid targets of each source.
        pool: The nodes from which random targets are drawn.
    """

    def __init__(self, links: Links, features: FeatureStore, rule: TargetRule, pool: Array) -> None:
        self.links = links
        self.features = features
        self.rule = rule
        self.pool = pool
        pairs, _ = KeyedRows.from_events(pair_key(links.src, links.dst), links.time)
        first_times = pairs.time[pairs.ptr[:-1]]
        order = first_times.argsort(kind="stable")
        self.pair_keys = pairs.keys[order]
        self.first_times = first_times[order]

    def _compute_context(self, src: Array, time: Array, targets: Array) -> Array:
        context = np.zeros((*targets.shape, CONTEXT_WIDTH), np.float32)
        query = CandidateQuery.from_targets(src, time, targets)
        context[targets >= 0] = self.features.create_neighbor_buffer().compute_context(query)
        return context

    def sample(self, indices: Array) -> LinkSample:
        """Sample negatives for the links with these sorted indices, with torch's generator."""
        rule = self.rule
        src, dst, time = self.links.select(indices)
        recent = get_recent_targets(self.links, self.features.create_neighbor_buffer(), src, time)
        random = np.full((len(src), RANDOM_TARGET_COUNT), -1)
        random_weight = np.zeros(len(src), np.float32)
        for rows, pool in rule.group_by_type(src, self.pool):
            if len(pool):
                random[rows] = pool[torch.randint(len(pool), random[rows].shape).numpy()]
                random_weight[rows] = len(pool) / RANDOM_TARGET_COUNT
        targets, weight = get_softmax_terms(
            dst, rule.filter_targets(src, recent), rule.filter_targets(src, random), random_weight
        )
        # The target gets the weight that it would have as a negative, to keep the softmax unbiased.
        weight[:, 0] = np.where((recent == dst[:, None]).any(1), 1, random_weight.clip(1e-3))

        pair_count = np.searchsorted(self.first_times, time)
        pair = (torch.rand(len(src), dtype=torch.float64).numpy() * pair_count).astype(np.int64)
        old_src, old_dst = split_pair_key(self.pair_keys[pair])
        old_dst = np.where(pair_count > 0, old_dst, -1)[:, None]
        context = self._compute_context(src, time, targets)
        old_context = self._compute_context(old_src, time, old_dst)
        return LinkSample(src, time, targets, weight, context, old_src, old_dst, old_context)

    def create_batch(self, sample: LinkSample, indices: Tensor, padding: Padding) -> EventLinkBatch:
        src, time, targets, weight, context, old_src, old_dst, old_context = (
            column[indices.numpy()] for column in sample
        )
        current = CandidateQuery.from_targets(src, time, targets)
        historical = CandidateQuery.from_targets(old_src, time, old_dst)
        historical = historical._replace(owner=historical.owner + len(src))
        query = CandidateQuery(*map(np.append, current, historical))
        context = np.concatenate([context[targets >= 0], old_context[old_dst >= 0]])
        cell_index = np.flatnonzero(np.append(targets, old_dst) >= 0)

        padding = padding["candidates"]
        query = query._replace(owner=padding.pad(query.owner), dst=padding.pad(query.dst))
        device = self.features.device
        return EventLinkBatch(
            KeyTimeQuery(self.features, *get_candidate_keys(query)),
            upload(targets[:, 0], device),
            (upload(query.owner, device), upload(padding.pad(context), device)),
            cell_index=upload(padding.pad(cell_index, targets.size + len(src)), device),
            log_weight=upload(weight, device).log(),
        )
