"""Link metrics against negatives that the user provides."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from signn_sj.data.examples import Links
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io.tables.queries import PairQueries
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.link_rules import Recency
from signn_sj.evaluation.evaluator import Measure, Scores, evaluate_splits
from signn_sj.evaluation.metrics import compute_average_precision, compute_rank_metrics
from signn_sj.features.event_table import EventTable
from signn_sj.utils.array_types import Array

_GROUP_COLUMNS = ["src", "time"]


def evaluate_negatives(
    graph: TemporalGraph,
    pairs: PairQueries,
    validation_end: float,
    score_pairs: Callable[[Array, Array, Array], Array],
    device: torch.device,
) -> Scores:
    """Rank each link among the negative `pairs` of its source and time.

    `score_pairs` takes sources, targets and times. The baselines read all earlier events.
    """
    if pairs.time is None:
        raise InputError("Negatives need the rows src,dst,time: the source and the time of a link.")
    negatives = pd.DataFrame(Links(pairs.src, pairs.dst, pairs.time)._asdict())
    positives = pd.DataFrame(Links(graph.src, graph.dst, graph.time)._asdict())
    if not graph.directed:
        positives = pd.concat([positives, positives.rename(columns={"src": "dst", "dst": "src"})])
    positives = positives.merge(negatives[_GROUP_COLUMNS].drop_duplicates())
    _validate_negatives(graph, positives, negatives, validation_end)
    count = len(positives)
    table = pd.concat([positives, negatives], ignore_index=True)
    src, dst, time = (table[name].to_numpy() for name in Links._fields)

    def compute_metrics(scores: Array) -> Scores:
        scored = table.assign(score=scores)
        # The rank among all rows, minus that among the positives, counts the higher negatives.
        among_all, among_positives = (
            rows.groupby(_GROUP_COLUMNS)["score"].rank(ascending=False)
            for rows in (scored, scored[:count])
        )
        rank = 1 + (among_all[:count] - among_positives).to_numpy()
        precision = compute_average_precision(scores[:count], scores[count:])
        return compute_rank_metrics(rank) | {"ap": precision}

    def create_baselines() -> dict[str, Measure]:
        recency = Recency(EventTable.from_graph(graph))
        scores = recency(src, time, dst[:, None])[:, 0]
        return {
            "recency": lambda _: compute_metrics(scores),
            "edgebank": lambda _: compute_metrics(1.0 * (scores > -recency.max_age)),
        }

    def measure(part: str) -> Scores:
        return compute_metrics(score_pairs(src, dst, time))

    return evaluate_splits(measure, create_baselines, {"test": count}, device)


def _validate_negatives(
    graph: TemporalGraph, positives: pd.DataFrame, negatives: pd.DataFrame, validation_end: float
) -> None:
    def match_positives(columns: list[str]) -> Array:
        rows, known = (pd.MultiIndex.from_frame(x[columns]) for x in (negatives, positives))
        return np.asarray(rows.isin(known))

    problems = {
        "is from the training or validation part": negatives["time"].to_numpy() <= validation_end,
        "has no link of its source at that time": ~match_positives(_GROUP_COLUMNS),
        "is a link of the graph": match_positives(list(Links._fields)),
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            src, dst, time = (negatives[name].iloc[is_invalid.argmax()] for name in Links._fields)
            raise InputError(
                f"The negative {graph.names[src]} - {graph.names[dst]} at "
                f"{graph.timeline.format_time(time)} {problem}. Correct it, or remove it."
            )
