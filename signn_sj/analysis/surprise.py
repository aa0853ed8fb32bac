"""The negative log-likelihood of each event in bits, given the snapshots before its own."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from signn_sj.data.examples import Links, create_edge_table
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.temporal import get_first_edge_times
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.features.keyed import pair_key
from signn_sj.model import Model
from signn_sj.models.heads.targets import get_linked_types
from signn_sj.tasks.link import get_event_link_predictor
from signn_sj.tasks.predictors.link_sampler import (
    RANDOM_TARGET_COUNT,
    get_recent_targets,
    get_softmax_terms,
)
from signn_sj.utils.array_types import Array
from signn_sj.utils.memory import require_memory
from signn_sj.utils.slicing import iter_slices

_CHUNK_SIZE = 1 << 14
_BYTES_PER_EVENT = 500


def surprise(model: Model, graph: TemporalGraph) -> pd.DataFrame:
    """Score each event by how unlikely its two nodes were to meet.

    The model knows only the snapshots before the event's own, so that a burst of odd events cannot
    make itself look usual.

    Args:
        model: A link model of `signn_event`. With any other model, the probabilities come from
            counting each node's earlier partners.
        graph: The training graph, or one that has grown from it.

    Returns:
        A row for each edge, in the file's order: `src`, `dst`, `time` and `surprise`. That is
        `-log2` of the probability that a node's link goes to this partner, so 10 bits are a chance
        of one in 1,024. It is the mean over both nodes, if links may go both ways between their types.
    """
    features = get_event_features(model, graph)
    edges = create_edge_table(features.graph, np.ones(graph.num_edges, bool))
    return edges.assign(surprise=compute_surprise(model, features))


def get_event_features(model: Model, graph: TemporalGraph) -> FeatureStore:
    """Return the model's features. Raise if it has no events, or their scores exceed memory."""
    if model.task.reads_signals:
        raise InputError('A forecast has no events to score. Train with `task="link"`.')
    features = model.features(graph)
    require_memory(
        _BYTES_PER_EVENT * graph.num_edges,
        f"The scores of {graph.num_edges:,} events",
        "Use a machine with more memory.",
    )
    return features


def predicts_partners(model: Model) -> bool:
    """Whether the surprise is the model's own, and not that of counts."""
    return get_event_link_predictor(model.task) is not None


def compute_surprise(model: Model, features: FeatureStore) -> Array:
    """Return each edge's surprise in bits, as [E]."""
    graph = features.graph
    edge = np.arange(graph.num_edges)
    linked_types = get_linked_types(model.schema)
    is_reversible = linked_types[graph.node_type[graph.dst], graph.node_type[graph.src]]
    edge = np.append(edge, edge[is_reversible])
    src = np.append(graph.src, graph.dst[is_reversible])
    dst = np.append(graph.dst, graph.src[is_reversible])
    order = np.lexsort((graph.keys[dst], graph.keys[src], graph.time[edge]))
    edge = edge[order]
    starts = features.get_end_times(range(-1, graph.num_snapshots))
    links = Links(src[order], dst[order], starts[graph.start[edge]])
    nats = (
        _score_by_model(model, features, links)
        if predicts_partners(model)
        else _score_by_counts(graph, links)
    )
    return np.bincount(edge, nats) / (1 + is_reversible) / np.log(2)


def _score_by_model(model: Model, features: FeatureStore, links: Links) -> Array:
    """By the sampled softmax of training. Its sample is spread evenly over the nodes known by then."""
    predictor = get_event_link_predictor(model.task)
    assert predictor is not None
    graph = features.graph
    rule = predictor.get_target_rule(graph.node_type)
    first = get_first_edge_times(graph)
    by_arrival = np.lexsort((graph.keys, first))
    spread = (np.arange(RANDOM_TARGET_COUNT) + 0.5) / RANDOM_TARGET_COUNT
    partners = features.create_neighbor_buffer()
    # A pair's events in one snapshot are one question.
    kind = (
        pd.DataFrame(links._asdict()).groupby(list(Links._fields), sort=False).ngroup().to_numpy()
    )
    first_of_kind = np.unique(kind, return_index=True)[1]
    nats = np.empty(len(first_of_kind))
    with model.inferring():
        scorer = predictor.scan_events(model, features)()
        for part in iter_slices(len(nats), _CHUNK_SIZE):
            src, dst, time = links.select(first_of_kind[part])
            sample = np.full((len(src), RANDOM_TARGET_COUNT), -1)
            sample_weight = np.zeros(len(src))
            for rows, pool in rule.group_by_type(src, by_arrival):
                known = np.searchsorted(first[pool], time[rows])
                picks = (known[:, None] * spread).astype(np.int64)
                sample[rows] = np.append(pool, -1)[np.where(known[:, None] > 0, picks, -1)]
                sample_weight[rows] = known / RANDOM_TARGET_COUNT
            recent = rule.filter_targets(src, get_recent_targets(links, partners, src, time))
            targets, weight = get_softmax_terms(
                dst, recent, rule.filter_targets(src, sample), sample_weight
            )
            logits = scorer(src, time, targets, logits=True).astype(np.float64)
            nats[part] = logsumexp(logits, axis=1, b=weight) - logits[:, 0]
    return nats[kind]


def _score_by_counts(graph: TemporalGraph, links: Links) -> Array:
    """In nats: the target's share of the source's earlier events, plus one uniform pseudo-event."""
    times = pd.Series(links.time)
    pair_count = times.groupby(pair_key(links.src, links.dst)).rank("min").to_numpy() - 1
    source_count = times.groupby(links.src).rank("min").to_numpy() - 1
    node_count = np.searchsorted(np.sort(get_first_edge_times(graph)), links.time)
    return np.log((source_count + 1) / (pair_count + 1 / (node_count + 1)))
