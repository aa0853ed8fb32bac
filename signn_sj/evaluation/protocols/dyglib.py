"""DyGLib's protocol (Yu et al., NeurIPS 2023): one negative per link, scored in batches.

Its draws depend on the order of Python's sets of integers. So that they come out as published,
nodes are numbered from 1 by their ids, and the same sets are formed here.
"""

import random
from collections.abc import Callable
from functools import partial

import numpy as np

from signn_sj.data.examples import Links
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.split import EventSplit
from signn_sj.evaluation.baselines.link_rules import EDGE_BANKS, PROTOCOL_BATCH_SIZE, EdgeBank
from signn_sj.evaluation.evaluator import Measure, Scores
from signn_sj.evaluation.metrics import compute_average_precision, compute_roc_auc
from signn_sj.evaluation.protocols.base import LinkProtocol, ScorerFactory
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_HELD_OUT_FRACTION = 0.1
_HELD_OUT_SEED = 2020
_SEEDS = {"validation": 0, "test": 2}  # The events of new nodes have the next one.

# From event indices, and a pair for each, to the pairs' scores at those events.
type EventScorer = Callable[[Array, Array, Array], Array]
type Negatives = dict[str, tuple[Array, Links]]  # By kind: event indices, and a negative for each.


def _number_nodes(graph: TemporalGraph) -> tuple[Array, Array]:
    """Each node's number from 1, and the node of each number."""
    by_id = graph.ids.argsort(kind="stable")
    return by_id.argsort() + 1, np.append(-1, by_id)


class DyGLib(LinkProtocol):
    name = "dyglib"
    metric = "ap_random"

    def __init__(self, graph: TemporalGraph, split: EventSplit, last_time: float) -> None:
        super().__init__(graph, split, last_time)
        self._negatives: dict[str, Negatives] = {}

    @classmethod
    def sample_held_out_nodes(cls, graph: TemporalGraph, train_end: float) -> Array:
        number, node = _number_nodes(graph)
        order = graph.time.argsort(kind="stable")
        late = order[graph.time[order] > train_end]
        active = tuple(
            set(number[graph.src[late]].tolist()) | set(number[graph.dst[late]].tolist())
        )
        count = int(_HELD_OUT_FRACTION * len(np.union1d(graph.src, graph.dst)))
        return node[random.Random(_HELD_OUT_SEED).sample(active, min(count, len(active)))]

    def _sample_random(self, indices: Array, pool_events: Array | slice, seed: int) -> Links:
        """Pair each event of `indices` with a random target of the `pool_events`."""
        number, node = _number_nodes(self.graph)
        sources, targets = (np.unique(number[end[pool_events]]) for end in self.events[:2])
        generator = np.random.RandomState(seed)
        samples = []
        for batch in iter_slices(len(indices), PROTOCOL_BATCH_SIZE):
            generator.randint(0, len(sources), len(indices[batch]))  # It draws sources, too.
            samples.append(generator.randint(0, len(targets), len(indices[batch])))
        return self.events.select(indices)._replace(dst=node[targets[np.concatenate(samples)]])

    def _sample_historical(self, part: str, is_inductive: bool) -> Links:
        """Pairs with an event before a batch, and none within it. Random pairs fill a shortfall.

        With `is_inductive` they are DyGLib's inductive negatives: pairs that first met in this part.
        """
        number, node = _number_nodes(self.graph)
        time = self.events.time
        src, dst = (number[end] for end in self.events[:2])
        pairs = list(zip(src.tolist(), dst.tolist(), strict=True))
        ends = np.unique(src), np.unique(dst)
        indices = self.parts[part]
        observed = set(pairs[: indices[0]]) if is_inductive else set()
        generator = np.random.RandomState(_SEEDS[part])
        history: set[tuple[int, int]] = set()
        history_size = 0
        samples = []
        for batch in (indices[rows] for rows in iter_slices(len(indices), PROTOCOL_BATCH_SIZE)):
            first = np.searchsorted(time, time[batch[0]])
            known, last = np.searchsorted(time, time[batch[[0, -1]]], side="right")
            history.update(pairs[history_size:known])
            history_size = known
            current = set(pairs[first:last])
            old = list((history - observed if is_inductive else history) - current)
            if len(old) >= len(batch):
                samples += [old[i] for i in generator.choice(len(old), len(batch), replace=False)]
            else:
                samples += _sample_other_pairs(generator, ends, current, len(batch) - len(old))
                samples += old
        old_src, old_dst = node[np.array(samples)].T
        return Links(old_src, old_dst, time[indices])

    def _get_new_node_events(self, part: str) -> Array:
        """The events that have a node which training has not seen."""
        src, dst, _ = self.events
        is_new = np.ones(self.graph.num_nodes, bool)
        is_new[src[self.is_training]] = is_new[dst[self.is_training]] = False
        indices = self.parts[part]
        return indices[is_new[src[indices]] | is_new[dst[indices]]]

    def get_negatives(self, part: str) -> Negatives:
        """Those of all kinds. They are drawn once, for the model and the rules."""
        if part not in self._negatives:
            indices = self.parts[part]
            by_kind = {
                "random": (indices, self._sample_random(indices, slice(None), _SEEDS[part])),
                "historical": (indices, self._sample_historical(part, is_inductive=False)),
                "inductive": (indices, self._sample_historical(part, is_inductive=True)),
            }
            if len(new := self._get_new_node_events(part)):
                by_kind["new_nodes"] = new, self._sample_random(new, new, _SEEDS[part] + 1)
            self._negatives[part] = by_kind
        return self._negatives[part]

    def _compute_metrics(self, score: EventScorer, negatives: Negatives) -> Scores:
        scores = {}
        for name, (indices, pairs) in negatives.items():
            positive = score(indices, self.events.src[indices], self.events.dst[indices])
            negative = score(indices, pairs.src, pairs.dst)
            scores[f"ap_{name}"] = _average_batches(compute_average_precision, positive, negative)
            if name == "random":
                scores["auc_random"] = _average_batches(compute_roc_auc, positive, negative)
        return scores

    def _bind_scorer(self, create_scorer: ScorerFactory) -> EventScorer:
        time = self.events.time
        return lambda indices, src, dst: create_scorer()(src, time[indices], dst[:, None])[:, 0]

    def measure(self, create_scorer: ScorerFactory, part: str) -> Scores:
        return self._compute_metrics(self._bind_scorer(create_scorer), self.get_negatives(part))

    def validate(self, create_scorer: ScorerFactory) -> float:
        indices = self.parts["validation"]
        negatives = self._sample_random(indices, slice(None), _SEEDS["validation"])
        score = self._bind_scorer(create_scorer)
        return self._compute_metrics(score, {"random": (indices, negatives)})["ap_random"]

    def create_edge_banks(self) -> dict[str, Measure]:
        """They learn after each batch, and never see the events that training left out."""
        is_known = self.is_training | (self.events.time > self.split.cuts[0])
        known_before = is_known.cumsum() - is_known

        def score(variant: str, indices: Array, src: Array, dst: Array) -> Array:
            bank = EdgeBank(self.events.select(is_known), variant)
            scores = []
            for batch in iter_slices(len(indices), PROTOCOL_BATCH_SIZE):
                bank.advance_to(known_before[indices[batch][0]])
                scores.append(bank(src[batch], dst[batch]))
            return np.concatenate(scores)

        def measure(variant: str, part: str) -> Scores:
            return self._compute_metrics(partial(score, variant), self.get_negatives(part))

        return {variant: partial(measure, variant) for variant in EDGE_BANKS}


def _sample_other_pairs(
    generator: np.random.RandomState,
    ends: tuple[Array, Array],
    avoided: set[tuple[int, int]],
    count: int,
) -> list[tuple[int, int]]:
    """Random pairs of a source and a target. In a tiny graph some may be among those `avoided`."""
    src, dst = (generator.choice(end, 8 * count).tolist() for end in ends)
    return sorted(zip(src, dst, strict=True), key=avoided.__contains__)[:count]


def _average_batches(
    metric: Callable[[Array, Array], float], positive: Array, negative: Array
) -> float:
    batches = iter_slices(len(positive), PROTOCOL_BATCH_SIZE)
    return float(np.mean([metric(positive[batch], negative[batch]) for batch in batches]))
