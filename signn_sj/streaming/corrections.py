"""Which rows of an update are new, which are resent, and which correct a known row."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from signn_sj.data.graph.build import EDGE_LABELS
from signn_sj.data.graph.hashing import hash_rows
from signn_sj.errors import InputError
from signn_sj.streaming.matching import align_columns, ends_in_order, join_tables, positions_in
from signn_sj.utils.array_types import Array

_IDENTITY = ("src", "dst", "src_type", "dst_type", "edge_type", "time", "time_residual")


class EdgeChanges(NamedTuple):
    added: pd.DataFrame
    replacements: pd.DataFrame  # Indexed by the positions of the rows that they replace.
    is_corrected: Array  # For each replacement: whether more than its label and its key differs.
    is_relabelled: Array
    repeated_count: int


def match_edges(
    known: pd.DataFrame, batch: pd.DataFrame, directed: bool, overlap: str | None
) -> EdgeChanges:
    """Match by key, then by all values, then ignoring the label, then by endpoints and time."""
    has_key = "key" in batch
    known, batch = align_columns(known.reset_index(drop=True), batch.reset_index(drop=True))
    if not has_key and batch["time"].min() > known["time"].max():  # The usual update.
        return EdgeChanges(batch, known[:0], np.zeros(0, bool), np.zeros(0, bool), 0)
    labels = [name for name in EDGE_LABELS if name in known]
    values = [name for name in known if name not in ("key", *labels)]
    identity = [name for name in _IDENTITY if name in known]

    def order_ends(edges: pd.DataFrame) -> pd.DataFrame:
        return edges if directed else ends_in_order(edges).set_axis(edges.index)

    position = np.full(len(batch), -1)
    is_candidate = known["time"] >= batch["time"].min()
    if has_key:
        keyed = known.index[known["key"].isin(batch["key"])]
        position = np.append(keyed, -1)[pd.Index(known["key"][keyed]).get_indexer(batch["key"])]
        is_candidate &= known["key"] == 0
    if overlap != "keep" and is_candidate.any():
        candidates, rows = order_ends(known[is_candidate]), order_ends(batch)
        for columns in (values + labels, values, identity):
            unmatched = np.flatnonzero(position < 0)
            candidates = candidates[~candidates.index.isin(position)]
            match = positions_in(rows[columns].iloc[unmatched], candidates)
            position[unmatched] = np.append(candidates.index, -1)[match]
        if (match >= 0).any() and not has_key:
            is_unique = overlap == "skip" and not order_ends(known[identity]).duplicated().any()
            _validate_unambiguous(batch.iloc[unmatched[match >= 0]], is_unique)

    added = batch[position < 0]
    previous = known.iloc[position[position >= 0]]
    resent = batch[position >= 0].set_axis(previous.index)
    for name in labels:  # A missing label erases no known one.
        resent[name] = resent[name].where(resent[name].notna(), previous[name])
    is_corrected = hash_rows(order_ends(resent[values])) != hash_rows(order_ends(previous[values]))
    is_relabelled = np.zeros(len(resent), bool)
    for name in labels:
        is_relabelled = hash_rows(resent[[name]]) != hash_rows(previous[[name]])
    is_repeated = ~(is_corrected | is_relabelled)
    if has_key and overlap != "keep":
        _validate_keyed_rows(added, known)
    elif is_repeated.any() and len(added) and overlap is None:
        first = resent[is_repeated].iloc[0]
        raise InputError(
            f"{is_repeated.sum():,} of the {len(batch):,} new edges are in the stream already, such "
            f'as {first["src"]} - {first["dst"]}. Say `overlap="skip"` if the batch was partly '
            'sent before, or `overlap="keep"` if they happened again.'
        )
    is_replaced = ~is_repeated | (previous["key"].to_numpy() == 0 if has_key else False)
    changes = resent[is_replaced], is_corrected[is_replaced], is_relabelled[is_replaced]
    return EdgeChanges(added, *changes, int(is_repeated.sum()))


def _validate_unambiguous(rows: pd.DataFrame, is_unique: bool) -> None:
    """Endpoints and time identify a row only if the user says so, and no two known rows share them."""
    if not is_unique:
        first = rows.iloc[0]
        raise InputError(
            f"{len(rows):,} new edges, such as {first['src']} - {first['dst']}, have the endpoints "
            "and the time of a known edge, but other values. If they are corrections, name the "
            'columns that identify an edge with `key=`. If they are other events, say `overlap="keep"`.'
        )


def _validate_keyed_rows(added: pd.DataFrame, known: pd.DataFrame) -> None:
    is_early = added["time"] <= known["time"][known["key"] == 0].max()
    if is_early.any():
        first = added[is_early].iloc[0]
        raise InputError(
            f"The edge {first['src']} - {first['dst']} may correct one that the stream received "
            "without `key=`, but none has its endpoints and time. Start a new stream with that "
            'option, or add the edge as a new one with `overlap="keep"`.'
        )


def replace_rows(table: pd.DataFrame, replacements: pd.DataFrame) -> pd.DataFrame:
    """The table with other rows at the positions that index `replacements`."""
    if replacements.empty:
        return table
    rows = np.arange(len(table))
    rows[replacements.index] = len(table) + np.arange(len(replacements))
    return join_tables(table, replacements).iloc[rows].reset_index(drop=True)


def match_labels(
    known: pd.DataFrame, batch: pd.DataFrame, has_outcomes: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The new labels, and replacements for `replace_rows`. An outcome's time identifies it too."""
    known = known.reset_index(drop=True)
    labelled = known[known["label"].notna()]
    identity = [name for name in ("node", "node_type") if name in known]
    if has_outcomes:
        batch = batch[batch["label"].notna()]
        batch = batch if "time" in batch else batch.assign(time=-np.inf)
        is_dated = np.isfinite(known["time"]).any()
        if len(labelled) and (np.isfinite(batch["time"]) != is_dated).any():
            raise InputError(
                f"The stream's labels have {'a date each' if is_dated else 'no dates'}. Write the "
                "new ones alike."
            )
        identity.append("time")
    batch = batch.drop_duplicates([*identity, "label"])
    is_blank = batch["label"].isna().to_numpy()
    position = np.full(len(batch), -1)
    position[~is_blank] = positions_in(batch[identity][~is_blank], labelled)
    previous = labelled.iloc[position[position >= 0]]
    resent = previous.assign(label=batch["label"].array[position >= 0])
    is_changed = hash_rows(resent[["label"]]) != hash_rows(previous[["label"]])
    is_new = position < 0
    is_new[is_blank] = positions_in(batch[identity][is_blank], known) < 0  # It names a new node.
    return batch[is_new], resent[is_changed]
