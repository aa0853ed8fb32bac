"""Validation that numeric columns have the same unit as in training."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.temporal import CATEGORY, get_first_edge_times
from signn_sj.data.scaling import MAX_RANKED_COLUMNS
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_MIN_RATIO = 8  # To the training's median magnitude.
_EXTREME_RATIO = 1000  # Beyond the bounds by this factor, a single value is conclusive.
_MIN_ROWS = 5  # Fewer may be outliers, such as fraud.
_MIN_OUTLIER_RATIO = 0.75

type Rows = Array | slice
_ALL = slice(None)


class Scale(NamedTuple):
    """Magnitudes outside `low` and `high` are unusual. Zeros and NaN have no magnitude."""

    low: float
    median: float
    high: float

    @classmethod
    def from_quantiles(cls, lower_decile: float, median: float, upper_decile: float) -> "Scale":
        low, high = min(lower_decile, median / _MIN_RATIO), max(upper_decile, median * _MIN_RATIO)
        return cls(float(low), float(median), float(high))

    def find_outlying_group(self, values: Array, groups: Array) -> Array | None:
        """A mask of the first group in which most magnitudes lie beyond the same bound."""
        magnitude = np.abs(values)
        is_valid = magnitude > 0
        sizes = np.bincount(groups, is_valid)
        for ratio, min_rows in ((1, _MIN_ROWS), (_EXTREME_RATIO, 1)):
            for is_beyond in (magnitude > self.high * ratio, magnitude < self.low / ratio):
                counts = np.bincount(groups, is_beyond & is_valid)
                is_outlying = (counts >= min_rows) & (counts >= _MIN_OUTLIER_RATIO * sizes)
                if is_outlying.any():
                    return is_valid & (groups == is_outlying.argmax())
        return None


def iter_numeric_columns(
    graph: TemporalGraph, edges: Rows = _ALL, feature_rows: Rows = _ALL, label_rows: Rows = _ALL
) -> Iterator[tuple[str, Array, Array]]:
    """The description, the values and the times of each numeric column, for some of its rows."""
    columns = {"the edge weight": graph.weight, "the edge label": graph.edge_value}
    for name in graph.edge_feature_names:
        if graph.edge_features is not None and not name.endswith(CATEGORY):
            columns[f"the edge feature {name!r}"] = graph.edge_features[name].to_numpy()
    yield from ((n, x[edges], graph.time[edges]) for n, x in columns.items() if x is not None)
    if graph.label_rows and not graph.classes:
        yield "the label", graph.label_rows.label[label_rows], graph.label_rows.time[label_rows]
    if (features := graph.features) and len(features.names) <= MAX_RANKED_COLUMNS:
        values = features.values[feature_rows]
        times = np.maximum(features.time, get_first_edge_times(graph)[features.node])[feature_rows]
        for index, name in enumerate(features.names):
            if not name.endswith(CATEGORY):
                yield f"the node feature {name!r}", values[:, index], times
    if signals := graph.signals:
        steps, nodes, _ = signals.values.shape
        times = signals.steps.get_times(np.arange(steps)).repeat(nodes)
        for index, name in enumerate(signals.names):
            yield f"the signal {name!r}", signals.values[..., index].ravel(), times


def _group_rows(graph: TemporalGraph, times: Array, last_time: float) -> Array:
    """The known rows are one group, and later ones a group for each snapshot or step."""
    if graph.signals:
        return np.unique(times, return_inverse=True)[1]
    return np.where(times > last_time, graph.snapshot_of(times) + 1, 0)


def fit_scales(graph: TemporalGraph) -> dict[str, Scale]:
    """For the columns whose own snapshots all pass the check."""
    scales = {}
    for name, values, times in iter_numeric_columns(graph):
        magnitudes = np.abs(values[np.abs(values) > 0])
        if len(magnitudes) >= _MIN_ROWS:
            scale = Scale.from_quantiles(*np.quantile(magnitudes, [0.1, 0.5, 0.9]))
            if scale.find_outlying_group(values, _group_rows(graph, times, -np.inf)) is None:
                scales[name] = scale
    return scales


def validate_scales(
    scales: Mapping[str, Scale], graph: TemporalGraph, last_time: float, **rows: Rows
) -> None:
    """Reject numbers in another unit. `rows` are as in `iter_numeric_columns`."""
    for name, values, times in iter_numeric_columns(graph, **rows) if scales else ():
        if name not in scales or not len(values):
            continue
        outlying = scales[name].find_outlying_group(values, _group_rows(graph, times, last_time))
        if outlying is None:  # A snapshot may have too few rows.
            outlying = scales[name].find_outlying_group(values, (times > last_time).astype(np.intp))
        if outlying is not None:
            start = times[outlying].min()
            period = f" from {graph.timeline.format_time(start)} on" if np.isfinite(start) else ""
            raise InputError(
                f"In {outlying.sum():,} rows{period}, {name} is typically "
                f"{np.median(np.abs(values[outlying])):.6g}, and in training it was "
                f"{scales[name].median:.6g}. If its unit differs, convert it, or confirm it "
                "with `allow_new_scale=True`."
            )
