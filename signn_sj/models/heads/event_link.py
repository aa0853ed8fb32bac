"""The link head that scores candidates at any time."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.engine.query import EventEmbeddings, EventMemory, KeyTimes
from signn_sj.features.keyed import pair_key
from signn_sj.features.neighbors import CONTEXT_WIDTH, CandidateQuery, RecentNeighborBuffer
from signn_sj.models.heads.perceptron import Perceptron
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload
from signn_sj.utils.slicing import iter_slices

_HIDDEN = (64, 32)
_MAX_DAMPING = 0.95
_CHUNK_SIZE = 1 << 15  # Candidates.


class EventLinkHead(nn.Module):
    """Scores a candidate from the embeddings of source, target and pair, and from walk counts.

    A softmax of the *logits* is the distribution of the target, given that the source has a link.
    A *score* also reflects whether it has one: it damps an inactive source's high logits monotonically.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = _HIDDEN
        self.source = nn.Linear(1 + width, first, bias=False)  # Computed once for all candidates.
        self.candidate = nn.Linear(2 * width + CONTEXT_WIDTH, first)
        self.rest = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(first, second),
            nn.ReLU(inplace=True),
            nn.Linear(second, 1),
        )
        self.damping = Perceptron(width, 2)

    def forward(self, embeddings: EventEmbeddings, source_index: Tensor, context: Tensor) -> Tensor:
        """Return [2, candidates]: the logits, and the scores.

        Args:
            embeddings: In the order of `get_candidate_keys`.
            source_index: [candidates]. The index of each one's source.
            context: [candidates, CONTEXT_WIDTH]. The walk counts from the neighbor buffer.
        """
        count = len(source_index)
        sources, targets = embeddings.nodes.split([len(embeddings.nodes) - count, count])
        source_term = self.source(nn.functional.pad(sources, (0, 1), value=1))
        hidden = self.candidate(torch.cat([targets, embeddings.pairs, context], 1))
        logits = self.rest(hidden.add_(source_term.index_select(0, source_index)))[:, 0]
        strength, knee = self.damping(sources).index_select(0, source_index).unbind(1)
        excess = nn.functional.softplus(logits - knee)
        return torch.stack([logits, logits - _MAX_DAMPING * strength.sigmoid() * excess])


def get_candidate_keys(query: CandidateQuery) -> tuple[KeyTimes, KeyTimes]:
    """Return the sources followed by the candidates, and the candidates' pairs."""
    src, time, source_index, dst = query
    nodes = KeyTimes(np.append(src, dst), np.append(time, time[source_index]))
    return nodes, KeyTimes(pair_key(src[source_index], dst), time[source_index])


@dataclass(frozen=True)
class CandidateScorer:
    """Runs the head without gradients. The times of successive calls must not decrease."""

    head: nn.Module
    memory: EventMemory
    neighbors: RecentNeighborBuffer

    def __call__(self, src: Array, time: Array, targets: Array, logits: bool = False) -> Array:
        """Return the scores, or the `logits`, of `targets` [sources, any]. A target of -1 gets -inf."""
        scores = np.full(targets.shape, -np.inf, np.float32)
        for rows in iter_slices(len(src), max(_CHUNK_SIZE // max(targets.shape[1], 1), 1)):
            query = CandidateQuery.from_targets(src[rows], time[rows], targets[rows])
            context = self.neighbors.compute_context(query)
            inputs = (upload(x, self.memory.device) for x in (query.owner, context))
            output = self.head(self.memory.recall(*get_candidate_keys(query)), *inputs)
            scores[rows][targets[rows] >= 0] = output[0 if logits else 1].cpu().numpy()
        return scores
