"""The link baselines that count each pair's earlier snapshots."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from signn_sj.engine.store import FeatureStore
from signn_sj.evaluation.ranking import SourceScorer
from signn_sj.models.heads.targets import mask_invalid_targets
from signn_sj.utils.array_types import Array

_DECAY = 0.9  # Per snapshot.
_POPULARITY_WEIGHT = 1e-3


def create_count_scorers(features: FeatureStore) -> dict[str, Callable[[int], SourceScorer]]:
    """Return each baseline's function from a snapshot t to its scorer at the end of t."""
    graph = features.graph
    history = features.history
    by_node, by_pair = history.count_contacts(-1 / math.log2(_DECAY))

    def create_scorer(uses_counts: bool, t: int) -> SourceScorer:
        popularity = (
            by_node.look_up(np.arange(graph.num_nodes), t)[0].sum((1, 2)) * _POPULARITY_WEIGHT
        )

        def score_sources(sources: Array) -> Tensor:
            row, partner = history.get_neighbors(sources, t)
            sums, age = by_pair.look_up(history.get_pair_key(sources[row], partner), t)
            scores = np.tile(popularity * uses_counts, (len(sources), 1))
            scores[row, partner] += sums.sum((1, 2)) if uses_counts else age[:, 0] <= t + 1
            is_invalid = mask_invalid_targets(graph, sources, None, torch.device("cpu"))
            return torch.from_numpy(scores).masked_fill_(is_invalid, -torch.inf)

        return score_sources

    return {
        "decayed_counts": partial(create_scorer, True),
        "seen_before": partial(create_scorer, False),
    }
