"""The ranking of a source's possible partners at one point in time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from signn_sj.data.graph.hashing import Hashes
from signn_sj.features.keyed import pair_key
from signn_sj.models.heads.event_link import CandidateScorer
from signn_sj.models.heads.targets import TargetRule
from signn_sj.tasks.predictors.candidates import CandidateSet
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_CHUNK_CELLS = 1 << 20
_MIN_SCORE = -1e30


class LinkRanker:
    """It reads the events strictly before `time`. Targets are the nodes that have a neighbor."""

    def __init__(
        self, scorer: CandidateScorer, time: float, rule: TargetRule, keys: Hashes
    ) -> None:
        scorer.neighbors.advance(time)
        self.scorer = scorer
        self.time = time
        self.rule = rule
        self.keys = keys
        self.active_nodes = (scorer.neighbors.neighbors[: len(keys), 0] >= 0).nonzero()[0]
        self._sets: dict[tuple[int, int], CandidateSet] = {}  # By source type and `min_count`.

    def _iter_candidates(
        self, src: Array, min_count: int = 0
    ) -> Iterator[tuple[Array, Array, Array, bool]]:
        """Yield indices into `src`, their `CandidateSet.get_targets`, and whether those are all."""
        for indices, nodes in self.rule.group_by_type(src, self.active_nodes):
            key = int(self.rule.node_type[src[indices[0]]]), min_count
            if key not in self._sets:
                neighbors = self.scorer.neighbors
                self._sets[key] = CandidateSet(neighbors, self.rule, self.keys, nodes, min_count)
            candidates = self._sets[key]
            for chunk in iter_slices(
                len(indices), max(_CHUNK_CELLS // max(candidates.width, 1), 1)
            ):
                rows = indices[chunk]
                yield rows, *candidates.get_targets(src[rows]), candidates.is_exhaustive

    def score(self, src: Array, targets: Array, logits: bool = False) -> Array:
        return self.scorer(src, np.full(len(src), self.time), targets, logits)

    def get_top(
        self, src: Array, count: int, is_excluded: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Return each source's likeliest partners [sources, count], and log-probabilities or -inf.

        `is_excluded` maps pair keys to a mask of the pairs to omit.
        """
        partner = np.zeros((len(src), count), np.int64)
        log_probability = np.full((len(src), count), -np.inf, np.float32)
        for rows, targets, weight, _ in self._iter_candidates(src, count):
            logits = self.score(src[rows], targets, logits=True)
            total = (torch.from_numpy(logits) + torch.from_numpy(weight).log()).logsumexp(1)
            scores = logits - total.nan_to_num(neginf=0).numpy()[:, None]
            if is_excluded:
                row, column = (targets >= 0).nonzero()
                mask = is_excluded(pair_key(src[rows[row]], targets[row, column]))
                scores[row[mask], column[mask]] = -np.inf
            best = torch.from_numpy(scores).topk(min(count, scores.shape[1]))
            best_targets = np.take_along_axis(targets, best.indices.numpy(), 1)
            order = np.lexsort((self.keys[best_targets], -best.values.numpy()))
            partner[rows, : order.shape[1]] = np.take_along_axis(best_targets, order, 1)
            log_probability[rows, : order.shape[1]] = best.values.numpy()
        return partner, log_probability

    def score_all_nodes(self, src: Array) -> Array:
        """Return [sources, N]. A node that is no candidate has the lowest score."""
        node_count = len(self.keys)
        scores = np.empty((len(src), node_count + 1), np.float32)  # The last column takes the -1.
        for rows, targets, _, is_exhaustive in self._iter_candidates(src):
            unseen = np.full((len(rows), 1), node_count)  # It represents all nodes without events.
            scores[rows] = self.score(src[rows], unseen) if is_exhaustive else _MIN_SCORE
            scores[rows[:, None], targets] = self.score(src[rows], targets)
        return scores[:, :node_count]

    def mask_candidates(self, src: Array, dst: Array) -> Array:
        """Return whether each target is in its source's candidate set."""
        mask = np.zeros(len(src), bool)
        for rows, targets, _, _ in self._iter_candidates(src):
            mask[rows] = (targets == dst[rows, None]).any(1)
        return mask
