"""Detection of label leakage in the training data."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.temporal import CATEGORY
from signn_sj.data.io.datasets import get_unchanged_dataset
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_MIN_CLASS_SIZE = 10  # Fewer examples may share a rare value by chance.
_MAX_CODES = 32  # The most distinct values of a column that may encode the classes.
_MAX_ACTIVITY_AUC = 0.9
_SAMPLE_SIZE = 100_000


def validate_no_label_copies(graph: TemporalGraph) -> None:
    """Reject a feature that copies the label: recoded, rescaled or as one-hot columns."""
    features = graph.features
    if features is not None and len(graph.classes) > 1:
        chunks = features.iter_chunks()
        labelled = ((graph.labels[features.node[rows]], features.values[rows]) for rows in chunks)
        class_sizes = np.bincount(graph.labels[graph.labels >= 0], minlength=len(graph.classes))
        column = _find_constant_by_class(labelled, class_sizes, len(features.names))
        if column is not None:
            raise InputError(
                f"The feature {features.names[column]!r} copies the label: all nodes of a class "
                "have the same value. That leaks the label. Remove that column."
            )
    for name in graph.edge_feature_names:
        assert graph.edge_features is not None
        if _determines_edge_label(graph, graph.edge_features[name]):
            raise InputError(
                f"The edge feature {name.removesuffix(CATEGORY)!r} copies the label: its value "
                "determines the label of every edge. That leaks the label. Remove that "
                "column from `edge_features=`."
            )


def _find_constant_by_class(
    chunks: Iterable[tuple[Array, Array]], class_sizes: Array, width: int
) -> int | None:
    """The first column that is constant within each class, and differs between classes."""
    candidates = np.arange(width)
    value = np.full((len(class_sizes), width), np.nan, np.float32)  # By class and column.
    count = np.zeros(value.shape, np.int64)
    for label, values in chunks:
        if not len(candidates):
            return None
        if not (label >= 0).any():
            continue
        by_class = pd.DataFrame(values[label >= 0][:, candidates]).groupby(label[label >= 0])
        low, high = by_class.min(), by_class.max()
        cells = np.ix_(low.index, candidates)
        value[cells] = np.where(np.isnan(value[cells]), low, value[cells])
        count[cells] += by_class.count().to_numpy()
        varies = (low.to_numpy() < value[cells]) | (high.to_numpy() > value[cells])
        candidates = candidates[~varies.any(0)]
    for column in candidates:
        nodes = np.minimum(count[:, column], class_sizes)  # A node may have a row for each time.
        sizes = pd.Series(nodes).groupby(value[:, column]).sum()
        classes = np.count_nonzero(count[:, column])
        is_recoding = len(sizes) == classes and sizes.sum() >= max(classes + 2, 1.5 * classes)
        if len(sizes) > 1 and (is_recoding or sizes.nlargest(2).min() >= _MIN_CLASS_SIZE):
            return int(column)
    return None


def _determines_edge_label(graph: TemporalGraph, feature: pd.Series) -> bool:
    """Whether its few values, or its nulls, partition the classes; or it orders numeric labels."""
    label = graph.edge_label if graph.edge_value is None else graph.edge_value
    if label is None:
        return False
    rows = np.flatnonzero(label >= 0 if graph.edge_value is None else ~np.isnan(label))
    rows = rows[:: len(rows) // _SAMPLE_SIZE + 1]
    label, feature = label[rows], feature.iloc[rows].reset_index(drop=True)
    if len(rows) < 2 * _MIN_CLASS_SIZE or np.ptp(label) == 0:
        return False
    if graph.edge_value is not None:
        is_varied = feature.dtype.kind == "f" and feature.nunique() > 1
        return is_varied and abs(feature.rank().corr(pd.Series(label).rank())) > 0.9999
    if np.sort(np.bincount(label))[-2] < _MIN_CLASS_SIZE:
        return False
    codes = pd.factorize(feature, use_na_sentinel=False)[0]
    codes = codes if codes.max() < min(_MAX_CODES, len(rows) / 5) else feature.isna().to_numpy()
    return bool(pd.Series(label).groupby(codes).nunique().max() == 1)


def validate_undated_labels(graph: TemporalGraph) -> None:
    """Reject undated labels that the time of each node's last event alone predicts.

    Such labels describe the period that the events cover, as churn does.
    """
    options = graph.source.get("options", {})
    rows = graph.label_rows
    is_dated = rows is not None and np.isfinite(rows.time).all()
    if is_dated or get_unchanged_dataset(graph) or options.get("label_time") == "none":
        return
    last_time = np.full(graph.num_nodes, -np.inf)
    for end in (graph.src, graph.dst):
        np.maximum.at(last_time, end, graph.time)
    nodes = np.flatnonzero(graph.labels >= 0) if rows is None else rows.node
    labels = graph.labels[nodes] if rows is None else rows.label
    if not graph.classes:  # Numbers: the smallest, such as no sales, against the others.
        labels = labels > np.quantile(labels, 0.1, method="lower") if len(labels) else labels
    labels = labels.astype(np.int64)
    sizes = np.bincount(labels)
    rank_sums = np.bincount(labels, pd.Series(last_time[nodes]).rank())
    others = len(labels) - sizes
    auc = (rank_sums - sizes * (sizes + 1) / 2) / np.maximum(sizes * others, 1)
    is_large = np.minimum(sizes, others) >= max(_MIN_CLASS_SIZE, 0.02 * len(labels))
    if (best := np.maximum(auc, 1 - auc)[is_large].max(initial=0)) > _MAX_ACTIVITY_AUC:
        raise InputError(
            f"The time of each node's last event alone predicts these labels (ROC-AUC {best:.2f}), "
            "so the events seem to cover the period that the labels describe. Add a date column "
            "with the time at which each label is to be predicted. If the labels are fixed "
            'classes, confirm that with `label_time="none"`.'
        )
