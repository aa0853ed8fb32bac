"""Encoding of user features as model inputs, with constants fitted on the training part."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import mix
from signn_sj.data.graph.temporal import CATEGORY, feature_to_numbers, get_first_edge_times
from signn_sj.utils.array_types import Array

MAX_RANKED_COLUMNS = 64  # More columns are a vector, such as an embedding, and are standardised.
_NORMAL = NormalDist()
_LEVELS = [0, *(_NORMAL.cdf(z) for z in np.linspace(-3.5, 3.5, 29)), 1]
_MAX_CATEGORIES = 256
_MIN_CATEGORY_ROWS = 3  # A rarer category counts as unseen, so a column of ids has no effect.
_CATEGORY_WIDTH = 16
_MIN_SERIAL_ROWS = 100


@dataclass(frozen=True)
class Coder:
    """A number becomes the normal score of its rank, and a category a vector. Missing is zeros.

    Attributes:
        knots, scores: Some quantiles of a number, and their scores. Between them it is linear.
        has_gaps: Whether a number has a second input, which is 1 where it is missing.
        categories: The hashes of the common categories.
    """

    knots: tuple[float, ...] = ()
    scores: tuple[float, ...] = ()
    has_gaps: bool = False
    categories: tuple[float, ...] = ()

    @classmethod
    def from_numbers(cls, values: Array, time: Array) -> Self:
        """Fit on the training rows. A constant, or a serial number, gives no input."""
        is_known = ~np.isnan(values)
        ordered = np.sort(values[is_known])
        has_gaps = 0 < len(ordered) < len(values)
        if not len(ordered) or ordered[0] == ordered[-1] or _is_serial(values, time):
            return cls(has_gaps=has_gaps)
        knots = np.unique(np.quantile(ordered, _LEVELS, method="nearest"))
        ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, side="right")
        scores = [_NORMAL.inv_cdf(rank / (2 * len(ordered))) for rank in ranks.tolist()]
        return cls(tuple(knots.tolist()), tuple(scores), has_gaps)

    @classmethod
    def from_categories(cls, codes: Array) -> Self:
        """Fit on the training rows."""
        distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        kept = most_frequent[counts[most_frequent] >= _MIN_CATEGORY_ROWS]
        is_id = counts[kept].sum() < 0.05 * counts.sum()
        return cls() if is_id else cls(categories=tuple(distinct[kept].tolist()))

    @property
    def width(self) -> int:
        return bool(self.knots) + self.has_gaps + min(len(self.categories), _CATEGORY_WIDTH)

    def __call__(self, values: Array) -> Array:
        """[rows] to [rows, width]."""
        if self.categories:
            position = pd.Index(self.categories).get_indexer(pd.Index(values.astype(np.float64)))
            return self._build_vectors()[position]
        is_missing = np.isnan(values)
        inputs = np.zeros((len(values), self.width), np.float32)
        if self.knots:
            inputs[:, 0] = np.where(is_missing, 0, np.interp(values, self.knots, self.scores))
        if self.has_gaps:
            inputs[:, -1] = is_missing
        return inputs

    def _build_vectors(self) -> Array:
        """One-hot, or for many categories hashed signs. The last row is for all other values."""
        count = len(self.categories)
        vectors = np.zeros((count + 1, self.width), np.float32)
        if count <= _CATEGORY_WIDTH:
            np.fill_diagonal(vectors, 1)
        else:
            bits = mix(np.array(self.categories)[:, None], np.arange(_CATEGORY_WIDTH)) & 1
            vectors[:-1] = bits - 0.5
        return vectors


def _is_serial(values: Array, time: Array) -> bool:
    """Whether `values` increase with `time`, so that later rows would all be out of range."""
    if len(values) < _MIN_SERIAL_ROWS or len(np.unique(values)) < len(values) / 2:
        return False
    ranks = [pd.Series(column).rank() for column in (values, time)]
    return ranks[0].nunique() > 1 and ranks[1].nunique() > 1 and ranks[0].corr(ranks[1]) > 0.99


@dataclass(frozen=True)
class Scaling:
    """Of the node features. A column without a coder is standardised, and missing is its mean."""

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    coders: tuple[Coder | None, ...] = ()  # Empty if no column has one.

    @cached_property
    def width(self) -> int:
        return sum(coder.width if coder else 1 for coder in self.coders or [None] * len(self.mean))

    def __call__(self, values: Array) -> Array:
        """[rows, columns] to [rows, width]."""
        scaled = values - np.asarray(self.mean, np.float32)
        scaled /= np.asarray(self.deviation, np.float32)
        scaled[np.isnan(scaled)] = 0
        if not self.coders:
            return scaled
        columns = enumerate(self.coders)
        return np.hstack([coder(values[:, i]) if coder else scaled[:, [i]] for i, coder in columns])


def fit_node_coders(graph: TemporalGraph, until: float, ranks: bool) -> tuple[Coder | None, ...]:
    """For the categories, and with `ranks` for the numbers too. It reads nothing after `until`."""
    features = graph.features
    is_category = [name.endswith(CATEGORY) for name in graph.feature_names]
    ranks = ranks and len(is_category) <= MAX_RANKED_COLUMNS
    if features is None or not (ranks or any(is_category)):
        return ()
    start = np.maximum(features.time, get_first_edge_times(graph)[features.node])
    rows = (start <= until).nonzero()[0]
    values = features.values[rows]
    return tuple(
        _fit_coder(values[:, i], start[rows], is_categorical) if is_categorical or ranks else None
        for i, is_categorical in enumerate(is_category)
    )


def fit_edge_coders(graph: TemporalGraph, until: float) -> tuple[Coder, ...]:
    """One for each edge feature. It reads no edge after `until`."""
    if graph.edge_features is None:
        return ()
    is_early = graph.time <= until
    time = graph.time[is_early]
    return tuple(
        _fit_coder(feature_to_numbers(column[is_early]), time, str(name).endswith(CATEGORY))
        for name, column in graph.edge_features.items()
    )


def encode_edge_features(graph: TemporalGraph, coders: tuple[Coder, ...]) -> Array:
    """[E, the coders' widths]"""
    columns = [] if graph.edge_features is None else graph.edge_features.items()
    parts = [coder(feature_to_numbers(x)) for coder, (_, x) in zip(coders, columns, strict=False)]
    return np.hstack([np.zeros((graph.num_edges, 0), np.float32), *parts])


def _fit_coder(values: Array, time: Array, is_category: bool) -> Coder:
    return Coder.from_categories(values) if is_category else Coder.from_numbers(values, time)


def fit_standardization(graph: TemporalGraph, stop: int | None) -> tuple[list[float], list[float]]:
    """Each column's mean and deviation, in float32 to be independent of the row order.

    With `stop`, they are of the rows that reach the encoder before that snapshot.
    """
    if (features := graph.features) is None:
        return [], []
    count, total, squares = np.zeros((3, len(features.names)))
    pivot = None  # Sums of squares around a typical value do not cancel.
    for rows in features.iter_chunks():
        chunk = features.values[rows].astype(np.float64)
        if stop is not None:
            start = graph.snapshot_of(features.time[rows])
            chunk = chunk[np.maximum(start, graph.born[features.node[rows]]) < stop]
        missing = np.isnan(chunk)
        if pivot is None or not count.any():
            pivot = np.nansum(chunk, 0) / np.maximum((~missing).sum(0), 1)
        chunk -= pivot
        chunk[missing] = 0
        count += len(chunk) - np.count_nonzero(missing, 0)
        total += chunk.sum(0)
        squares += np.einsum("ij,ij->j", chunk, chunk)
    shift = total / np.maximum(count, 1)
    mean = shift if pivot is None else shift + pivot
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - shift**2, 0))
    deviation = np.where(deviation > 1e-7 * np.abs(mean) + 1e-30, deviation, 1)
    return mean.astype(np.float32).tolist(), deviation.astype(np.float32).tolist()


def encode_node_features(
    graph: TemporalGraph, scaling: Scaling, node: Array, snapshot: Array | int
) -> Array:
    """[len(node), width]: each node's latest features at its snapshot, or zeros."""
    features = graph.features
    if features is None or not len(features.node):
        return np.zeros((len(node), scaling.width), np.float32)
    row = graph.feature_rows(node, snapshot)
    values = scaling(features.values[row.clip(0)])
    values[row < 0] = 0
    return values
