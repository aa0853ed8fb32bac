"""What the published protocols share: a split at two quantiles of time, and the baselines."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from signn_sj.data.examples import Links
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.split import EventSplit
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.link_rules import Recency
from signn_sj.evaluation.evaluator import Measure, Scores, evaluate_splits
from signn_sj.features.event_table import EventTable
from signn_sj.utils.array_types import Array

_QUANTILES = (0.7, 0.85)

# Each call gives a new function from sources, non-decreasing times and targets [sources, any] to
# scores of the targets' shape.
type ScorerFactory = Callable[[], Callable[[Array, Array, Array], Array]]


class LinkProtocol:
    """A graph's events up to `last_time`, sorted by time. Simultaneous ones stay in file order."""

    name: ClassVar[str]
    metric: ClassVar[str]

    def __init__(self, graph: TemporalGraph, split: EventSplit, last_time: float) -> None:
        self.graph = graph
        self.split = split
        events = Links(graph.src, graph.dst, graph.time).select(graph.time.argsort(kind="stable"))
        self.events = events.select(events.time <= last_time)
        first, second = np.searchsorted(self.events.time, split.cuts, side="right")
        self.is_training = split.mask_training(graph, *self.events)
        self.parts = {  # Indices into `events`.
            "train": np.flatnonzero(self.is_training),
            "validation": np.arange(first, second),
            "test": np.arange(second, len(self.events.src)),
        }

    @classmethod
    def sample_held_out_nodes(cls, graph: TemporalGraph, train_end: float) -> Array:
        """Return the nodes whose events are excluded from training."""
        return np.arange(0)

    @classmethod
    def draw_split(cls, graph: TemporalGraph) -> EventSplit:
        cuts = tuple(np.quantile(graph.time, _QUANTILES).tolist())
        split = EventSplit.from_cuts(graph, cuts, cls.sample_held_out_nodes(graph, cuts[0]))
        for part, indices in cls(graph, split, np.inf).parts.items():
            if not len(indices):
                raise InputError(
                    f"The protocol {cls.name} leaves no {part} events here, because too many "
                    "events have the same time. Drop `protocol=`."
                )
        return split

    def measure(self, create_scorer: ScorerFactory, part: str) -> Scores:
        """Return all scores on "validation" or "test"."""
        raise NotImplementedError

    def validate(self, create_scorer: ScorerFactory) -> float:
        """Return the `metric` on the validation part, or a fast estimate of it."""
        raise NotImplementedError

    def create_edge_banks(self) -> dict[str, Measure]:
        """Return the variants of EdgeBank that this protocol has published."""
        raise NotImplementedError

    def evaluate(self, create_scorer: ScorerFactory, device: torch.device) -> Scores:
        """Score a model beside the baselines. The reported time is that of the test part."""

        def create_baselines() -> dict[str, Measure]:
            recency = Recency(EventTable.from_graph(self.graph), self.events.time.max())
            return {"recency": partial(self.measure, lambda: recency), **self.create_edge_banks()}

        counts = {part: len(indices) for part, indices in self.parts.items()}
        measure = partial(self.measure, create_scorer)
        timed_parts = ["test" if counts["test"] else "validation"]
        scores = evaluate_splits(
            measure, create_baselines, counts, device, self.metric, timed_parts
        )
        return scores | {"protocol": self.name}
