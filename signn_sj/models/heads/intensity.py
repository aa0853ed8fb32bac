"""The link head: the intensity of each pair's links in the next snapshot.

The pair (u, v) has `rate(u) * softmax_v(score(u, v))`. A score is a product of the two nodes'
factors, plus, with `pair_history`, a bonus for each pair that has met.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.examples import Examples
from signn_sj.engine.staging import upload_tree
from signn_sj.engine.store import FeatureStore
from signn_sj.features.history import ACTIVITY_WIDTH
from signn_sj.models.heads.perceptron import HIDDEN, Perceptron
from signn_sj.models.heads.targets import mask_invalid_targets
from signn_sj.ops.padding import NO_PADDING, Padding, extend
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_FACTORS = 32
_BONUS_GAIN = 3


class SourceInputs(NamedTuple):
    """What the scores of some sources read beside the embeddings of the candidates."""

    node_index: Any  # [sources]: each one's index among the candidates.
    is_invalid: Tensor  # [sources, candidates]
    # With `pair_history`, for each pair that has met: its row, its column, its activity, and the
    # factor of its bonus, which is 0 for padding.
    pairs: tuple[Any, ...]


class SnapshotLinks(NamedTuple):
    """The links of a training batch that are predicted from the end of one snapshot."""

    node_activity: list[Array]
    sources: SourceInputs
    row: Array  # [links]: the index of the source among `sources`.
    column: Array  # [links]: the index of the target among the candidates.
    link_counts: Array  # [candidates]: each one's number of training links.


class CandidateNodes(NamedTuple):
    """The nodes that may be targets after snapshot t. Their arrays are computed on the host."""

    features: FeatureStore
    has_history: bool
    t: int
    nodes: Array  # Sorted.
    capacity: int  # With padding, the number of embeddings.

    def get_activity(self) -> list[Array]:
        """The inputs of `LinkHead.node` after the embeddings."""
        if not self.has_history:
            return []
        return [extend(self.features.history.get_activity(self.nodes, None, self.t), self.capacity)]

    def index_sources(self, sources: Array, padding: Padding = NO_PADDING) -> SourceInputs:
        features = self.features
        nodes = self.nodes
        pairs: tuple[Any, ...] = ()
        if self.has_history:
            row, partner = features.history.get_neighbors(sources, self.t)
            column = np.searchsorted(nodes, partner).clip(max=len(nodes) - 1)
            is_candidate = nodes[column] == partner
            row, partner, column = (x[is_candidate] for x in (row, partner, column))
            activity = features.history.get_activity(sources[row], partner, self.t)
            factor = padding["pairs"].pad(np.full(len(row), _BONUS_GAIN, np.float32), 0)
            pairs = (*map(padding["pairs"].pad, (row, column, activity)), factor)
        sources = padding["sources"].pad(sources)
        mask = mask_invalid_targets(
            features.graph, sources, extend(nodes, self.capacity), features.device
        )
        return SourceInputs(np.searchsorted(nodes, sources), mask, pairs)

    def index_links(self, links: Examples, all_sources: Array, padding: Padding) -> SnapshotLinks:
        """For a batch's links after snapshot t, and the sorted sources of all training links then."""
        sources, row = np.unique(links.src, return_inverse=True)
        first, last = np.searchsorted(all_sources, [self.nodes, self.nodes + 1])
        return SnapshotLinks(
            self.get_activity(),
            self.index_sources(sources, padding),
            padding["links"].pad(row),
            padding["links"].pad(np.searchsorted(self.nodes, links.dst)),
            extend(last - first, self.capacity, 0),
        )


class LinkHead(nn.Module):
    def __init__(self, node_feats: int, has_history: bool) -> None:
        super().__init__()
        self.has_history = has_history
        # As a source and as a target: factors, then a rate or a bias, then a part of the bonus.
        bonus = HIDDEN if has_history else 0
        self.sizes = [_FACTORS, _FACTORS, 1, 1, bonus, bonus]
        self.node = Perceptron(node_feats, sum(self.sizes))
        with torch.no_grad():  # So that nodes which are alike start out as likely partners.
            factors = self.node.get_parameter("4.weight")[: 2 * _FACTORS]
            factors.copy_(4 * factors[:_FACTORS].repeat(2, 1))
        if has_history:  # The bonus's first layer on the pair's history, and its other layers.
            self.weigh = nn.Linear(ACTIVITY_WIDTH, HIDDEN)
            self.judge = nn.Sequential(
                nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
            )

    def forward(
        self,
        z: Tensor,
        weight: Tensor,
        snapshots: list[SnapshotLinks],
        index: Tensor,
        link_count: int,
    ) -> Tensor:
        """The log-likelihood of some links, by snapshot.

        Args:
            z: [candidates, snapshots, width]. The candidates include the links' own nodes.
            weight: [candidates]. How many nodes of the graph each represents.
            snapshots: Each link counts with the log-probability of its target.
            index: The links among those of `snapshots`, which may be padded.
            link_count: The number of all training links in these snapshots. The sources' rates are
                fitted to them, and each of the batch's links gets an equal part of that term.
        """
        log_probabilities = []
        rate_term = weight.new_zeros(())
        for links, embeddings in zip(snapshots, z.unbind(1), strict=True):
            factors = NodeFactors(self, embeddings, links.node_activity, weight)
            by_source = factors.compute_log_probabilities(links.sources)
            log_probabilities.append(by_source[links.row, links.column])
            log_rate = factors.log_rate
            rate_term = rate_term + weight @ (links.link_counts * log_rate - log_rate.exp())
        return torch.cat(log_probabilities).index_select(0, index) + rate_term / link_count


class NodeFactors:
    """The head's outputs for each candidate, from its embedding in z.

    Each represents `weight` nodes of the graph. One of weight 0 gets a score, but no probability mass.
    """

    def __init__(
        self, head: LinkHead, z: Tensor, activity: list[Array], weight: Tensor | None
    ) -> None:
        self.head = head
        self.weight = weight
        parts = head.node(z, *activity).split(head.sizes, 1)
        self.source, self.target, log_rate, self.bias, self.as_source, self.as_target = parts
        self.log_rate = log_rate[:, 0].clamp_max(15) - 2

    def compute_log_probabilities(self, sources: SourceInputs) -> Tensor:
        """[sources, nodes]: the log-probability that a link of the source goes to the node."""
        index = sources.node_index
        scores = torch.addmm(self.bias.T, self.source[index], self.target.T, alpha=_FACTORS**-0.5)
        if sources.pairs:
            row, column, activity, factor = sources.pairs
            hidden = self.as_source.index_select(0, index[row]) + self.as_target.index_select(
                0, column
            )
            bonus = factor * self.head.judge(hidden + self.head.weigh(activity))[:, 0]
            scores = scores.index_put_((row, column), bonus, accumulate=True)
        scores = scores.masked_fill_(sources.is_invalid, -torch.inf)
        if self.weight is None:
            return scores.log_softmax(1)
        total = (scores + self.weight.log()).logsumexp(1, keepdim=True)
        return scores - total.masked_fill(total.isneginf(), 0)  # A source may have no candidate.


class Intensity:
    """A head's intensities among all nodes, whose embeddings at the end of snapshot t are z."""

    def __init__(
        self,
        head: LinkHead,
        features: FeatureStore,
        t: int,
        z: Tensor,
        weight: Tensor | None = None,
    ) -> None:
        self.candidates = CandidateNodes(features, head.has_history, t, np.arange(len(z)), len(z))
        self.factors = NodeFactors(head, z, self.candidates.get_activity(), weight)
        self.device = z.device

    def compute_log_probabilities(self, sources: Array) -> Tensor:
        """As `NodeFactors.compute_log_probabilities`."""
        inputs = upload_tree(self.candidates.index_sources(sources), self.device)
        return self.factors.compute_log_probabilities(inputs)

    def __call__(self, sources: Array) -> Tensor:
        """[sources, nodes]: the logarithms of the intensities."""
        log_rate = self.factors.log_rate[upload(sources, self.device), None]
        return self.compute_log_probabilities(sources) + log_rate
