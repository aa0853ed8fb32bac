"""Nodes and snapshots whose events are more surprising than their baseline.

The unit is a *contact*: the events of one pair in one snapshot, which all have the same surprise.
Every score is in standard deviations above the baseline, and uses no later snapshot.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from signn_sj.analysis.changes import compute_changes
from signn_sj.analysis.formatting import get_start_times
from signn_sj.analysis.paper import count_existing_nodes
from signn_sj.analysis.surprise import compute_surprise, get_event_features
from signn_sj.data.dtypes import restore_dtypes
from signn_sj.data.graph import TemporalGraph
from signn_sj.errors import require_positive
from signn_sj.model import Model
from signn_sj.tasks.inference import choose_nodes
from signn_sj.utils.array_types import Array
from signn_sj.utils.memory import require_memory

BASELINE_WINDOW = 12  # The number of earlier snapshots that a snapshot is compared with.
MIN_BASELINE_SNAPSHOTS = 5
MIN_FLAGGED_SCORE = 5.0
_TOP_SCORE_FACTOR = 1.5  # A flagged node also exceeds the median top score by this factor.
_PRIOR_WEIGHT = 5  # The weight of the global mean in a node's baseline, in snapshots.
_OVERDISPERSION = 0.1  # The variance of a sum is `mean + _OVERDISPERSION * mean**2`.
_MIN_EXCESS_UNIT = 2  # In bits.
_STRAY_MIDPOINT = 6  # The surprise in bits at which a stray edge has the weight 0.5.
_MAX_LISTED_PARTNERS = 3
_BYTES_PER_LISTED_NODE = 2000  # Including its row in the HTML page.


class Anomalies(NamedTuple):
    """What `anomalies` returns.

    Attributes:
        snapshots: A row for each snapshot.
        nodes: A row for each listed node in each snapshot.
    """

    snapshots: pd.DataFrame
    nodes: pd.DataFrame


def anomalies(
    model: Model, graph: TemporalGraph, nodes: Iterable[object] | None = None, top: int = 10
) -> Anomalies:
    """Find the snapshots and the nodes whose events are unusually surprising.

    Args:
        model: As for `surprise`.
        graph: The training graph, or one that has grown from it.
        nodes: The ids of the nodes to list in every snapshot, in place of the `top` ones.
        top: How many nodes to list in each snapshot. Flagged nodes are always listed.

    Returns:
        The tables of snapshots and of nodes. Both have a `score` and say what is `flagged`.
    """
    require_positive("top", top)
    features = get_event_features(model, graph)
    graph = features.graph
    requested = None if nodes is None else choose_nodes(graph, nodes).numpy()
    listed_count = min(top, graph.num_nodes) if requested is None else len(requested)
    require_memory(
        graph.num_snapshots * (16 * graph.num_nodes + _BYTES_PER_LISTED_NODE * listed_count),
        f"Anomalies of {graph.num_nodes:,} nodes in {graph.num_snapshots} snapshots",
        "Lower `top=`, or train with fewer snapshots.",
    )
    contacts = aggregate_contacts(graph, compute_surprise(model, features))
    by_snapshot = score_snapshots(graph, contacts)
    by_node = _select_node_rows(graph, score_nodes(contacts), requested, top)
    by_node["with_whom"] = _format_top_partners(graph, contacts, by_node)

    for name, change in compute_changes(model, features).items():
        by_node[name] = change[by_node["snapshot"], by_node["node"]]
        by_snapshot[name] = change.sum(1) / count_existing_nodes(graph).clip(1)
        by_snapshot.loc[0, name] = np.nan  # The first snapshot has no predecessor.
    by_node.insert(1, "start", by_snapshot["start"].to_numpy()[by_node["snapshot"]])
    ids = graph.node_table(by_node.pop("node").to_numpy())
    tables = by_snapshot, ids.join(by_node)
    return Anomalies(*(restore_dtypes(table, graph.source) for table in tables))


def aggregate_contacts(graph: TemporalGraph, surprise: Array) -> pd.DataFrame:
    """Return a row for each pair in each snapshot, sorted by snapshot, without self-loops.

    `is_new` marks a pair's first contact. A contact `is_stray` if it has a single event, and both
    of its nodes have other contacts in that snapshot.
    """
    low, high = np.sort([graph.src, graph.dst], 0).astype(np.int64)
    keys = {"snapshot": graph.start.astype(np.int64), "low": low, "high": high}
    events = pd.DataFrame(keys).assign(time=graph.time, surprise=surprise)[low != high]
    if not graph.directed:  # Files often list an undirected edge in both directions.
        events = events.drop_duplicates(["low", "high", "time"])
    by_pair = events.groupby(list(keys), as_index=False)
    contacts = by_pair.agg(events=("time", "size"), surprise=("surprise", "mean"))
    has_others = _expand_endpoints(contacts).duplicated(["snapshot", "node"], keep=False).to_numpy()
    return contacts.assign(
        is_new=~contacts.duplicated(["low", "high"]),
        is_stray=(contacts["events"] == 1) & has_others.reshape(2, -1).all(0),
    )


def _expand_endpoints(contacts: pd.DataFrame) -> pd.DataFrame:
    """Return each contact twice: once for each `node`, with its `partner`."""
    directions = ({"low": "node", "high": "partner"}, {"high": "node", "low": "partner"})
    return pd.concat([contacts.rename(columns=names) for names in directions], ignore_index=True)


def _add_excess(contacts: pd.DataFrame) -> pd.DataFrame:
    """Add the baseline `usual_surprise`, and each contact's `excess` over it.

    The excess is scaled so that its sums have the variance of Poisson counts. A rare but recurring
    level of surprise therefore counts as about 1, regardless of its size in bits.
    """
    surprise = contacts["surprise"].to_numpy()
    usual_surprise, unit = np.full((2, len(contacts)), np.nan)
    bounds = np.flatnonzero(np.diff(contacts["snapshot"], prepend=-1, append=-1))
    for i in range(2, len(bounds) - 1):
        # Exclude the first snapshot from the baseline: all of its contacts are new.
        baseline = surprise[bounds[max(i - BASELINE_WINDOW, 1)] : bounds[i]]
        excess = (baseline - baseline.mean()).clip(0)
        rows = slice(bounds[i], bounds[i + 1])
        usual_surprise[rows] = baseline.mean()
        unit[rows] = max((excess @ excess) / max(excess.sum(), 1e-9), _MIN_EXCESS_UNIT)
    excess = (surprise - usual_surprise).clip(0) / unit
    return contacts.assign(usual_surprise=usual_surprise, excess=excess)


def score_nodes(contacts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each node in each snapshot in which it has a contact."""
    endpoints = _expand_endpoints(_add_excess(contacts))
    endpoints["stray_edges"] = _get_stray_weights(endpoints)
    table = endpoints.groupby(["snapshot", "node"], as_index=False).agg(
        partners=("partner", "size"),
        new_partners=("is_new", "sum"),
        surprise=("surprise", "mean"),
        usual_surprise=("usual_surprise", "first"),
        excess=("excess", "sum"),
        stray_edges=("stray_edges", "sum"),
    )
    excess = table.pop("excess").where(table["usual_surprise"].notna())
    mean = _estimate_node_means(excess, table["snapshot"], table["node"])
    # Anscombe's transform, corrected for overdispersion.
    deviation = np.sqrt(1 + _OVERDISPERSION * mean)
    score = 2 * (np.sqrt(excess + 3 / 8) - np.sqrt(mean + 3 / 8)) / deviation

    top_scores = _get_baseline_window(score.groupby(table["snapshot"]).max(), min_length=1).median()
    threshold = np.fmax(_TOP_SCORE_FACTOR * table["snapshot"].map(top_scores), MIN_FLAGGED_SCORE)
    score = score.where(table["snapshot"].rank(method="dense") > MIN_BASELINE_SNAPSHOTS + 1)
    table.insert(2, "score", score)
    table.insert(3, "flagged", score >= threshold)
    return table.assign(threshold=threshold)


def _estimate_node_means(excess: pd.Series, snapshot: pd.Series, node: pd.Series) -> pd.Series:
    """Return the mean of each node's earlier `excess`, shrunk towards the global mean."""
    prior = snapshot.map(_get_baseline_window(excess.groupby(snapshot).mean(), min_length=1).mean())
    current = pd.DataFrame({"total": excess.fillna(0), "count": excess.notna().astype(int)})
    earlier = current.groupby(node).cumsum() - current
    return (earlier["total"] + _PRIOR_WEIGHT * prior) / (earlier["count"] + _PRIOR_WEIGHT)


def _get_stray_weights(contacts: pd.DataFrame) -> pd.Series:
    """Return a logistic function of the surprise for stray contacts, and 0 for the others."""
    return contacts["is_stray"] / (1 + 2 ** (_STRAY_MIDPOINT - contacts["surprise"]))


def score_snapshots(graph: TemporalGraph, contacts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each snapshot, scored by its share of stray edges."""
    snapshots = np.arange(graph.num_snapshots)

    def sum_by_snapshot(values: pd.Series) -> Array:
        return np.bincount(contacts["snapshot"], values, len(snapshots))

    event_counts = sum_by_snapshot(contacts["events"])
    stray_counts = sum_by_snapshot(_get_stray_weights(contacts))
    share = pd.Series(stray_counts / np.where(event_counts > 0, event_counts, np.nan))
    share[0] = np.nan  # All contacts of the first snapshot are new.
    score = compute_robust_z_scores(share, event_counts)
    return pd.DataFrame(
        {
            "snapshot": snapshots,
            "start": graph.timeline.export_times(get_start_times(graph.timeline, snapshots)),
            "edges": np.bincount(graph.start),
            "score": score,
            "flagged": score >= MIN_FLAGGED_SCORE,
            "stray_edges": share,
            "usual_stray_edges": _get_baseline_window(share).median(),
            "unseen_pairs": sum_by_snapshot(contacts["is_new"]).astype(int),
            "with_whom": _format_top_stray_pairs(graph, contacts).reindex(snapshots).fillna(""),
        }
    )


def _get_baseline_window(
    values: pd.Series, min_length: int = MIN_BASELINE_SNAPSHOTS
) -> "pd.api.typing.Rolling":
    """Return, for each snapshot with a value, the window of the preceding such snapshots."""
    return values.dropna().shift().rolling(BASELINE_WINDOW, min_length)


def compute_robust_z_scores(shares: pd.Series, event_counts: Array) -> pd.Series:
    """Compare each snapshot's share of its `event_counts` with the shares in its baseline window."""
    window = _get_baseline_window(shares)
    median = window.median().reindex(shares.index)
    deviation = (window.quantile(0.84) - window.quantile(0.16)) / 2
    event_counts = event_counts.clip(1)
    poisson_variance = (median + 1 / event_counts) / event_counts  # Smoothed to stay positive.
    return (shares - median) / np.sqrt(deviation**2 + poisson_variance)


def _select_node_rows(
    graph: TemporalGraph, scores: pd.DataFrame, nodes: Array | None, top: int
) -> pd.DataFrame:
    """Return the rows of `nodes` from their first edge on, or else the `top` and flagged rows."""
    if nodes is None:
        columns = ["snapshot", "score", "surprise"]
        scores = scores.sort_values(columns, ascending=[True, False, False])
        is_top = scores.groupby("snapshot").cumcount() < top
        return scores[is_top | scores["flagged"]].reset_index(drop=True)
    snapshot, index = (np.arange(graph.num_snapshots)[:, None] >= graph.born[nodes]).nonzero()
    rows = pd.DataFrame({"snapshot": snapshot, "node": nodes[index]}).merge(scores, "left")
    defaults = {"flagged": False, "partners": 0, "new_partners": 0, "stray_edges": 0.0}
    return rows.fillna(defaults).astype({name: type(value) for name, value in defaults.items()})


def _select_most_surprising(contacts: pd.DataFrame, group_column: str) -> pd.DataFrame:
    contacts = contacts.sort_values("surprise", ascending=False, kind="stable")
    return contacts.groupby(group_column).head(_MAX_LISTED_PARTNERS)


def _format_top_stray_pairs(graph: TemporalGraph, contacts: pd.DataFrame) -> pd.Series:
    """Return a string for each snapshot that has stray edges."""
    top = _select_most_surprising(contacts[contacts["is_stray"]], "snapshot")
    pairs = graph.names[top["low"]] + " and " + graph.names[top["high"]]
    return pd.Series(pairs, index=top["snapshot"], dtype=str).groupby(level=0).agg("; ".join)


def _format_top_partners(
    graph: TemporalGraph, contacts: pd.DataFrame, rows: pd.DataFrame
) -> pd.Series:
    """Return a string for each (snapshot, node) in `rows`."""
    keys = rows[["snapshot", "node"]].reset_index(names="row")
    top = _select_most_surprising(keys.merge(_expand_endpoints(contacts)), "row")
    names = pd.Series(graph.names[top["partner"]], index=top["row"], dtype=str)
    return names.groupby(level=0).agg(", ".join).reindex(rows.index).fillna("")
