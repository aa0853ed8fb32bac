"""The Temporal Graph Benchmark's protocol (Huang et al., NeurIPS 2023), against all targets."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.split import EventSplit
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.link_rules import PROTOCOL_BATCH_SIZE, EdgeBank
from signn_sj.evaluation.evaluator import Measure, Scores
from signn_sj.evaluation.metrics import compute_rank_metrics
from signn_sj.evaluation.protocols.base import LinkProtocol, ScorerFactory
from signn_sj.features.keyed import KeyedRows, join_ranges
from signn_sj.utils.array_types import Array
from signn_sj.utils.slicing import iter_slices

_CHUNK_CELLS = 1 << 22
_VALIDATION_CELLS = 1 << 21  # After each epoch, evenly spaced events represent all.
_MIN_VALIDATION_EVENTS = 50
_MAX_CELLS = 10**10  # About an hour's work.


class TGB(LinkProtocol):
    """A link's target is ranked among all targets, less its source's other ones at that time."""

    name = "tgb"
    metric = "mrr"

    @classmethod
    def draw_split(cls, graph: TemporalGraph) -> EventSplit:
        split = super().draw_split(graph)
        cells = int((graph.time > split.cuts[0]).sum()) * len(np.unique(graph.dst))
        if cells > _MAX_CELLS:
            raise InputError(
                f"Ranking every link among all targets would take {cells:,} scores; the limit is "
                f"{_MAX_CELLS:,}. Drop `protocol=`, and give `negatives=` when you score the model."
            )
        return split

    @cached_property
    def targets(self) -> Array:
        return np.unique(self.events.dst)

    def _compute_ranks(self, score: Callable[[Array, Array], Array], indices: Array) -> Array:
        """Return the ranks of some events. `score` takes a batch's events and targets."""
        src, dst, time = self.events
        groups, group = KeyedRows.from_events(src, time)
        by_group = group.argsort(kind="stable")
        sizes = np.bincount(group, minlength=len(groups))
        starts = sizes.cumsum() - sizes
        column = np.searchsorted(self.targets, dst)
        ranks = []
        for batch in (indices[part] for part in iter_slices(len(indices), PROTOCOL_BATCH_SIZE)):
            for part in iter_slices(len(batch), max(_CHUNK_CELLS // len(self.targets), 1)):
                chunk = batch[part]
                targets = np.broadcast_to(self.targets, (len(chunk), len(self.targets)))
                scores = score(chunk, targets)
                row = np.arange(len(chunk))
                positive = scores[row, column[chunk], None]
                simultaneous = by_group[join_ranges(starts[group[chunk]], sizes[group[chunk]])]
                scores[row.repeat(sizes[group[chunk]]), column[simultaneous]] = -np.inf
                rank = 1 + ((scores > positive).sum(1) + (scores >= positive).sum(1)) / 2
                ranks.append(np.where(np.isnan(positive[:, 0]), np.nan, rank))
        return np.concatenate(ranks)

    def _measure(self, create_scorer: ScorerFactory, indices: Array) -> Scores:
        scorer = create_scorer()
        src, _, time = self.events
        ranks = self._compute_ranks(lambda i, targets: scorer(src[i], time[i], targets), indices)
        return compute_rank_metrics(ranks)

    def measure(self, create_scorer: ScorerFactory, part: str) -> Scores:
        return self._measure(create_scorer, self.parts[part])

    def validate(self, create_scorer: ScorerFactory) -> float:
        events = self.parts["validation"]
        count = max(_VALIDATION_CELLS // len(self.targets), _MIN_VALIDATION_EVENTS)
        return self._measure(create_scorer, events[:: -(-len(events) // count)])["mrr"]

    def create_edge_banks(self) -> dict[str, Measure]:
        def measure(part: str) -> Scores:
            bank = EdgeBank(self.events, "edgebank")
            start = self.parts[part][0]

            def score(chunk: Array, targets: Array) -> Array:
                # The bank is updated after each batch.
                bank.advance_to(chunk[0] - (chunk[0] - start) % PROTOCOL_BATCH_SIZE)
                return bank(self.events.src[chunk, None], targets)

            return compute_rank_metrics(self._compute_ranks(score, self.parts[part]))

        return {"edgebank": measure}
