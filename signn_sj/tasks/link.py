"""Link prediction: the partners of each node in the next snapshot, or in its next event."""

from functools import cache, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from signn_sj.data.examples import Examples, NodeIdSource, create_pair_table
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.tables.queries import read_pairs
from signn_sj.data.schema import Schema
from signn_sj.data.split import EventSplit, SnapshotSplit, Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, require_positive
from signn_sj.evaluation.baselines.link_counts import create_count_scorers
from signn_sj.evaluation.evaluator import Measure, Scores, Validation, evaluate_splits
from signn_sj.evaluation.negatives import evaluate_negatives
from signn_sj.evaluation.protocols import PROTOCOLS, SNAPSHOTS, select_protocol
from signn_sj.evaluation.protocols.base import LinkProtocol
from signn_sj.evaluation.ranking import get_input_snapshots, get_links, rank_links
from signn_sj.models.heads.targets import get_linked_types
from signn_sj.models.network import Network
from signn_sj.models.registry import EVENTS, PAIRS
from signn_sj.models.settings import Settings
from signn_sj.tasks.base import Nodes, Task, register_task
from signn_sj.tasks.example_task import ExampleTask
from signn_sj.tasks.inference import choose_nodes
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.predictors.event_link import EventLinkPredictor
from signn_sj.tasks.predictors.snapshot_link import SnapshotLinkPredictor
from signn_sj.utils.array_types import Array
from signn_sj.utils.memory import require_memory

_DEFAULT_TOP = 10


def _get_protocol(settings: Settings) -> type[LinkProtocol] | None:
    return PROTOCOLS.get(getattr(settings.head, "protocol", SNAPSHOTS))


@register_task
class LinkTask(ExampleTask[EventLinkPredictor | SnapshotLinkPredictor]):
    name = "link"
    predictors = {EVENTS: EventLinkPredictor, PAIRS: SnapshotLinkPredictor}  # noqa: RUF012
    node_count = 2
    predict_options = ("top", "new_only", "pairs")
    example_name = "links"
    split: SnapshotSplit

    def __init__(self, settings: Settings, schema: Schema, split: Split) -> None:
        super().__init__(settings, schema, split)
        self.protocol = _get_protocol(settings)
        self.metric = self.protocol.metric if self.protocol else "mrr"
        self.score_options = (
            ("negatives", "protocol") if self.predictor.is_timed else ("negatives",)
        )

    @classmethod
    def get_examples(cls, graph: TemporalGraph, settings: Settings) -> Examples:
        links = get_links(graph).select_snapshots(range(1, graph.num_snapshots))
        if not len(links):
            raise InputError(
                "Links are learned from one snapshot to the next, so they need two or more: see "
                "`snapshots=`. To classify nodes, give `labels=`."
            )
        return links

    @classmethod
    def takes_train_ratio(cls, settings: Settings) -> bool:
        return _get_protocol(settings) is None

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        protocol = _get_protocol(settings)
        if protocol is None:
            return super().draw_split(graph, settings, train_ratio)
        if train_ratio is not None:
            raise InputError(
                "A protocol has its own split, at 70% and 85%. Drop `train_ratio=` and `test_from=`."
            )
        return protocol.draw_split(graph)

    def _bind_protocol(self, protocol: type[LinkProtocol], graph: TemporalGraph) -> LinkProtocol:
        return protocol(graph, cast(EventSplit, self.split), self.schema.last_time)

    def _get_input_snapshots(self, graph: TemporalGraph, part: str) -> range:
        return get_input_snapshots(self.split.get_ranges(graph.num_snapshots)[part], graph)

    def _measure(
        self, network: Network, features: FeatureStore, links: Examples, part: str
    ) -> Scores:
        snapshots = self._get_input_snapshots(features.graph, part)
        with network.inferring():
            return self.predictor.rank_links(network, features, links, snapshots)

    def loader(self, network: Network, features: FeatureStore) -> Loader[Any]:
        graph = features.graph
        links = get_links(graph).select_snapshots(range(self.split.snapshots("validation").stop))
        training = links.select_snapshots(range(1, self.split.trained_snapshot_count))

        def validate() -> Validation:
            if self.protocol:
                with network.inferring():
                    predictor = cast(EventLinkPredictor, self.predictor)
                    scorers = predictor.scan_events(network, features)
                    score = self._bind_protocol(self.protocol, graph).validate(scorers)
            else:
                score = self._measure(network, features, links, "validation")[self.metric]
            return Validation(score, -score)

        return self.predictor.create_loader(network, features, training, validate)

    def score(
        self,
        network: Network,
        features: FeatureStore,
        negatives: object = None,
        protocol: str | None = None,
    ) -> Scores:
        """Score by snapshot, against the user's `negatives`, or under a `protocol`."""
        graph = features.graph
        protocol_class = select_protocol(protocol, self.protocol)
        with network.inferring():
            if negatives is not None:
                pairs = read_pairs(negatives, graph)
                validation_end = self.split.get_end_time(self.schema.timeline, "validation")
                score_pairs = partial(self.predictor.score_pairs, network, features)
                return evaluate_negatives(
                    graph, pairs, validation_end, score_pairs, features.device
                )
            if protocol_class:
                scan_events = cast(EventLinkPredictor, self.predictor).scan_events
                get_scorers = cache(partial(scan_events, network, features))
                bound = self._bind_protocol(protocol_class, graph)
                return bound.evaluate(lambda: get_scorers()(), features.device)  # noqa: PLW0108
        return self._score_by_snapshot(network, features)

    def _score_by_snapshot(self, network: Network, features: FeatureStore) -> Scores:
        graph = features.graph
        links = get_links(graph)

        def measure_baseline(create_scorer: Any, part: str) -> Scores:
            snapshots = self._get_input_snapshots(graph, part)
            return rank_links(graph, links, ((t, create_scorer(t), None) for t in snapshots))

        def create_baselines() -> dict[str, Measure]:
            scorers = create_count_scorers(features)
            return {name: partial(measure_baseline, scorer) for name, scorer in scorers.items()}

        parts = self.split.partition(graph, links[links.snapshot > 0])
        counts = {part: len(examples) for part, examples in parts.items()}
        measure = partial(self._measure, network, features, links)
        scores = evaluate_splits(measure, create_baselines, counts, features.device, self.metric)
        return scores | self.split.describe(graph)

    def predict(
        self,
        network: Network,
        features: FeatureStore,
        nodes: Nodes,
        top: int | None = None,
        new_only: bool = False,
        pairs: object = None,
    ) -> pd.DataFrame:
        """Return `node`, `partner`, `rank` and `probability`, or `pairs` with the column `score`."""
        graph = features.graph
        if pairs is None:
            sources = choose_nodes(graph, nodes).numpy()
            top = validate_top(top, len(sources), graph.num_nodes, graph)
            with network.inferring():
                ranked = self.predictor.get_top_partners(network, features, sources, top, new_only)
            return create_partner_table(graph, sources, *ranked)
        if nodes is not None or top is not None or new_only:
            raise InputError("`pairs=` scores every row. Drop `nodes=`, `top=` and `new_only=`.")
        src, dst, time, table = read_pairs(pairs, graph)
        if "score" in table:
            raise InputError("The pairs have a column `score` already. Rename it.")
        with network.inferring():
            scores = self.predictor.score_pairs(network, features, src, dst, time)
        is_valid = get_linked_types(graph)[graph.node_type[src], graph.node_type[dst]]
        return table.assign(score=np.where(is_valid, scores, -np.inf))


def get_event_link_predictor(task: Task) -> EventLinkPredictor | None:
    """Return the task's predictor if it ranks links at any time."""
    predictor = getattr(task, "predictor", None)
    return predictor if isinstance(predictor, EventLinkPredictor) else None


def validate_top(top: int | None, source_count: int, node_count: int, graph: TemporalGraph) -> int:
    """Return the number of partners to list for each source, if the result fits in memory."""
    require_positive("top", top)
    top = min(top or _DEFAULT_TOP, node_count)
    require_memory(
        source_count * top * graph.bytes_per_result(ends=2),
        f"{top:,} partners for each of {source_count:,} nodes",
        "Lower `top=`, or choose some `nodes=`.",
    )
    return top


def create_partner_table(
    graph: NodeIdSource, sources: Array, partners: Array, log_probability: Array
) -> pd.DataFrame:
    """Return the table of `predict`, from the result of `get_top_partners`."""
    row, rank = np.isfinite(log_probability).nonzero()
    table = create_pair_table(graph, node=sources[row], partner=partners[row, rank])
    return table.assign(rank=rank + 1, probability=np.exp(log_probability[row, rank]))
