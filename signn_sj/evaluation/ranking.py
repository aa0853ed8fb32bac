"""Link metrics by snapshot: ranks among the known nodes, and AP against sampled negatives."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.evaluation.metrics import compute_average_precision, compute_rank_metrics
from signn_sj.features.keyed import join_ranges
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload
from signn_sj.utils.slicing import iter_slices

type SourceScorer = Callable[[Array], Tensor]  # From sources to [sources, N]. Higher is likelier.
type PairScorer = Callable[[Array, Array], Array]  # From sources and targets to one score each.

_MAX_SCORED_CELLS = 1 << 24  # Links times candidates in a snapshot. Beyond it, links are sampled.
_MIN_SAMPLED_LINKS = 250
_NEGATIVE_DRAWS = 16  # A random negative is the first valid one of these.
_CHUNK_CELLS = 1 << 22


def get_links(graph: TemporalGraph) -> Examples:
    """Return each pair once per snapshot in which it has an edge, in both directions if undirected.

    A link's time is the start of its snapshot. They are sorted by snapshot, source and target.
    """
    ends = np.stack([graph.src, graph.dst]).astype(np.int64)
    size = graph.num_nodes
    keys = (graph.start.astype(np.int64) * size + ends) * size + ends[::-1]
    keys = _sort_unique(keys[: 2 - graph.directed, graph.src != graph.dst])
    snapshot, src, dst = np.unravel_index(keys, (graph.num_snapshots, size, size))
    start_times = np.array([*map(graph.timeline.get_boundary, range(graph.num_snapshots))])
    nodes = np.stack([src, dst]).T
    return Examples(nodes, start_times[snapshot], dst, snapshot=snapshot, label_snapshot=snapshot)


def get_input_snapshots(snapshots: range, graph: TemporalGraph) -> range:
    """Return the snapshots at whose ends the links of `snapshots` are predicted."""
    return range(max(snapshots.start, 1) - 1, min(snapshots.stop, graph.num_snapshots) - 1)


def _sort_unique(keys: Array) -> Array:
    """`np.unique` for non-negative integers. Its hashing takes ten times as long as this sort."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) > 0]


def iter_source_chunks(count: int, graph: TemporalGraph) -> Iterable[slice]:
    return iter_slices(count, max(_CHUNK_CELLS // graph.num_nodes, 16))


def rank_links(
    graph: TemporalGraph,
    links: Examples,
    scorers: Iterable[tuple[int, SourceScorer, PairScorer | None]],
) -> dict[str, float]:
    """Score the `links` of each snapshot t + 1, given the scorers for the end of each t.

    A `SourceScorer` that omits some nodes needs a `PairScorer` for average precision. Candidates and
    negatives are sampled from the nodes that exist at t, so later events change no link's score.
    """
    size = graph.num_nodes
    keys = links.src * size + links.dst
    values: dict[str, list[Array]] = defaultdict(list)
    weights: dict[str, list[Array]] = defaultdict(list)
    for t, score_sources, score_pairs in scorers:
        start, stop = np.searchsorted(links.snapshot, [t + 1, t + 2])
        if start == stop:
            continue
        rng = np.random.default_rng(t)
        positives = keys[start:stop]
        candidate_count = max(int((graph.born <= t).sum()), 1)
        count = min(max(_MAX_SCORED_CELLS // candidate_count, _MIN_SAMPLED_LINKS), len(positives))
        sample = np.sort(rng.choice(positives, count, replace=False))
        scores = _rank_sample(graph, t, sample, positives, score_sources, rng)
        historical = np.setdiff1d(_sort_unique(keys[:start]), positives, assume_unique=True)
        historical = rng.choice(historical, min(count, len(historical)), replace=False)
        pairs = {"positive": sample, "random": scores.pop("negatives"), "historical": historical}
        if score_pairs:
            scores |= {name: score_pairs(*np.divmod(key, size)) for name, key in pairs.items()}
        else:
            scores["historical"] = gather_scores(graph, historical, score_sources)
        for name, column in scores.items():
            values[name].append(column)
            weights[name].append(np.full(len(column), len(positives) / count))
    value, weight = ({k: np.concatenate(v) for k, v in x.items()} for x in (values, weights))
    return compute_rank_metrics(value["rank"], weight["rank"]) | {
        f"ap_{name}": compute_average_precision(
            value["positive"], value[name], weight["positive"], weight[name]
        )
        for name in ("random", "historical")
    }


def _rank_sample(
    graph: TemporalGraph,
    t: int,
    sample: Array,
    positives: Array,
    score_sources: SourceScorer,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Return each sampled link's rank and score, and a random negative with its score.

    All `positives` are excluded from the candidates.
    """
    size = graph.num_nodes
    known_nodes = (graph.born <= t).nonzero()[0]
    draws = rng.choice(known_nodes if len(known_nodes) else 1, (len(sample), _NEGATIVE_DRAWS))
    columns = defaultdict(list)
    for rows in iter_source_chunks(len(sample), graph):
        src, dst = np.divmod(sample[rows], size)
        scores = score_sources(src)
        index = np.arange(len(src))
        positive = scores[index, dst][:, None]
        scores.masked_fill_(upload(graph.born > t, scores.device), -torch.inf)
        start, stop = np.searchsorted(positives, [src * size, (src + 1) * size])
        excluded = positives[join_ranges(start, stop - start)] % size
        scores[index.repeat(stop - start), excluded] = -torch.inf
        rank = 1 + ((scores > positive).sum(1) + (scores >= positive).sum(1)) / 2
        drawn_scores = scores[index[:, None], draws[rows]]
        first_valid = drawn_scores.isfinite().byte().argmax(1, keepdim=True)
        negative = drawn_scores.gather(1, first_valid)
        pairs = upload(src[:, None] * size + draws[rows], scores.device)
        columns["negatives"].append(pairs.gather(1, first_valid)[negative.isfinite()])
        columns["rank"].append(rank.where(~positive[:, 0].isnan(), torch.nan))
        columns["positive"].append(positive[:, 0])
        columns["random"].append(negative[negative.isfinite()])
    return {name: torch.cat(chunks).cpu().numpy() for name, chunks in columns.items()}


def gather_scores(graph: TemporalGraph, pairs: Array, score_sources: SourceScorer) -> Array:
    """Return the scores of some pairs, each encoded as `src * N + dst`."""
    scores = np.empty(len(pairs))
    for rows in iter_source_chunks(len(pairs), graph):
        src, dst = np.divmod(pairs[rows], graph.num_nodes)
        scores[rows] = score_sources(src)[np.arange(len(src)), dst].cpu().numpy()
    return scores
