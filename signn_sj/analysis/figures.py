"""All figures. They do not use pyplot, so they need no display. `time` may hold dates or numbers."""

import warnings
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from signn_sj.analysis.formatting import format_layer_names
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.io import atomic
from signn_sj.utils.array_types import Array

MAX_COLORED_CLASSES = 10  # The length of Matplotlib's default color cycle.
_BLUE = "#2166ac"
_ORANGE = "#d6604d"
_GRAY = "#bbbbbb"
_MAX_LABEL_LENGTH = 20
_MAX_FORECAST_PANELS = 12
_MAX_HISTORY_STEPS = 60


def _create_figure(height: float = 3.2, **axes_options: Any) -> tuple[Figure, Any]:
    """Return a figure with one panel, narrow enough for a phone."""
    figure = Figure((4.8, height), layout="constrained")
    return figure, figure.add_subplot(**axes_options)


def _format_time_axis(axes: Any, times: pd.Series) -> None:
    if pd.api.types.is_datetime64_any_dtype(times):
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        axes.set_xlabel("date")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=times.max() - times.min() >= 2))
        axes.set_xlabel("time")


def _format_rate_axis(axes: Any, limits: tuple[float, float | None] = (0, None)) -> None:
    axes.set(ylabel="firing rate", ylim=limits)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _add_legend(figure: Figure, ncols: int = 2, **options: Any) -> Figure:
    figure.legend(
        loc="outside lower center", ncols=ncols, frameon=False, fontsize="small", **options
    )
    return figure


def _add_class_legend(figure: Figure, handles: Sequence[Any], names: Sequence[object]) -> Figure:
    """Set the labels afterwards, because Matplotlib interprets `_` and `$` in the user's names."""
    column_count = 5 if max(len(str(name)) for name in names) <= 6 else 2
    _add_legend(figure, column_count, handles=handles, labels=["."] * len(names))
    for text, name in zip(figure.legends[0].get_texts(), names, strict=True):
        text.set(text=str(name)[:_MAX_LABEL_LENGTH], parse_math=False)
    return figure


def _group_by_layer(table: pd.DataFrame) -> Any:
    return table.groupby(format_layer_names(table), sort=False)


def plot_growth(table: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(3.5, zorder=1, facecolor="none")
    time = table["time"]
    increment = table["degree_increment"]
    background = axes.twinx()
    background.fill_between(time, increment, step="mid", color="#ddd", label="growth")
    background.set(ylabel="growth of the sum of degrees", ylim=(min(increment.min(), 0), None))
    background.set_zorder(0)
    background.yaxis.set_major_formatter(PercentFormatter(1))
    axes.plot(time, table["rate_existing"], ".-", color=_BLUE, label="rate over existing nodes")
    axes.plot(time, table["rate_all"], ".-", color=_ORANGE, label="rate over all nodes")
    _format_rate_axis(axes)
    _format_time_axis(axes, time)
    return _add_legend(figure)


def plot_rates_over_time(rates: pd.DataFrame) -> Figure:
    figure, axes = _create_figure()
    for name, rows in _group_by_layer(rates):
        axes.plot(rows["time"], rows["rate_existing"], ".-", label=name)
    _format_rate_axis(axes, (0, 1))
    _format_time_axis(axes, rates["time"])
    return _add_legend(figure)


def plot_sorted_rates(channels: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(3.8, xlabel="channels, from quietest to busiest", xticks=[])
    for name, rows in _group_by_layer(channels):
        axes.plot(np.linspace(0, 1, len(rows)), np.sort(rows["rate_existing"]), label=name)
    _format_rate_axis(axes)
    return _add_legend(figure)


def plot_learned_rates(channels: pd.DataFrame) -> Figure:
    """Plot `tau` against `gamma`, in the colors of `plot_sorted_rates`."""
    figure, axes = _create_figure(3.8, xlabel="tau", ylabel="gamma")
    for _, rows in _group_by_layer(channels):
        axes.scatter(rows["tau"], rows["gamma"], s=7)
    axes.plot(0.5, 0.73, "k+", ms=12, label="where training starts")
    return _add_legend(figure)


def plot_time_constants(channels: pd.DataFrame, unit: str) -> Figure:
    figure, axes = _create_figure(xscale="log", xlabel=f"time constant, in {unit}")
    for name, rows in _group_by_layer(channels):
        axes.plot(rows["time_constant"], rows["rate_existing"], "o", label=name)
    _format_rate_axis(axes, (-0.03, 1.03))
    return _add_legend(figure)


def plot_raster(steps: pd.DataFrame) -> Figure:
    """Plot one node's spikes in one layer."""
    figure, axes = _create_figure(ylabel="channel")
    for sign, color, label in ((1, _ORANGE, "positive voltage"), (-1, _BLUE, "negative voltage")):
        spikes = steps[steps["spike"] == sign]
        axes.plot(spikes["time"], spikes["channel"], "s", color=color, ms=2, mew=0, label=label)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    _format_time_axis(axes, steps["time"])
    return _add_legend(figure, markerscale=4) if (steps["spike"] < 0).any() else figure


def plot_voltage(steps: pd.DataFrame, is_bidirectional: bool) -> Figure:
    """Plot one neuron's voltage, threshold and spikes."""
    figure, axes = _create_figure(ylabel="voltage")
    time = steps["time"]
    low = -steps["threshold"] if is_bidirectional else min(steps["voltage"].min(), 0)
    axes.fill_between(time, low, steps["threshold"], color="#e5e5e5", label="within the threshold")
    axes.plot(time, steps["voltage"], ".-", color="black", lw=1, label="voltage")
    spikes = steps[steps["spike"] != 0]
    # A voltage that was recorded after its reset had reached at least the threshold.
    height = np.fmax(spikes["voltage"].abs(), spikes["threshold"]) * spikes["spike"]
    axes.scatter(spikes["time"], height, c=np.where(spikes["spike"] > 0, _ORANGE, _BLUE), zorder=3)
    _format_time_axis(axes, time)
    return _add_legend(figure)


def plot_traces(steps: pd.DataFrame) -> Figure:
    """Plot one node's traces in one layer, after each of its events."""
    figure, axes = _create_figure(xlabel="the node's events, in order", ylabel="channel")
    traces = steps["trace"].to_numpy().reshape(-1, steps["channel"].max() + 1).T
    image = axes.imshow(np.log1p(traces), origin="lower", aspect="auto", interpolation="nearest")
    axes.locator_params(nbins=5, integer=True)
    figure.colorbar(image, label="log(1 + trace)")
    return figure


def plot_classes(points: Array, labels: pd.Series) -> Figure:
    """Plot `points` [N, 2], with a color for each of the most frequent `labels`."""
    figure, axes = _create_figure(4.8, xticks=[], yticks=[])
    size = float(np.clip(15000 / len(points), 8, 40))
    names = list(labels.value_counts().index[:MAX_COLORED_CLASSES])
    for name in names:
        axes.scatter(*points[labels == name].T, s=size, lw=0)
    if (is_other := ~labels.isin(names)).any():
        axes.scatter(*points[is_other].T, s=size, lw=0, color=_GRAY)
        names.append("others")
    return _add_class_legend(figure, axes.collections, names)


def _create_unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Any]:
    limits = (-0.02, 1.02)
    figure, axes = _create_figure(4, xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def plot_precision_recall(curves: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = _create_unit_square("recall", "precision")
    for curve in curves.values():
        axes.plot(curve["recall"], curve["precision"], marker="o" if len(curve) < 20 else "", ms=3)
    return _add_class_legend(figure, axes.lines, list(curves))


def plot_calibration(bins: pd.DataFrame) -> Figure:
    figure, axes = _create_unit_square("predicted probability", "observed frequency")
    axes.plot([0, 1], [0, 1], color=_GRAY, label="perfect")
    sizes = 10 + 150 * np.sqrt(bins["examples"] / bins["examples"].max())
    label = "the model; larger dots hold more examples"
    axes.scatter(bins["probability"], bins["came_true"], sizes, _BLUE, zorder=3, label=label)
    return _add_legend(figure, markerscale=0.6)


def plot_anomaly_scores(table: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(ylabel="score")
    flagged = table[table["flagged"]]
    axes.plot(table["time"], table["score"], ".-", color=_BLUE, lw=1)
    axes.plot(flagged["time"], flagged["score"], "o", color=_ORANGE, label="flagged")
    axes.plot(table["time"], table["threshold"], "--", color=_GRAY, label="threshold")
    _format_time_axis(axes, table["time"])
    return _add_legend(figure)


def save_forecast_plot(graph: TemporalGraph, forecast: pd.DataFrame, path: Path) -> None:
    """Plot the first nodes and signals of a `model.predict` result, after their latest values."""
    signals = graph.signals
    assert signals is not None
    history = range(len(signals.values))[-_MAX_HISTORY_STEPS:]
    times = signals.steps.export_times(signals.steps.get_times(history))
    by_node = forecast.groupby(forecast.filter(["node_type", "node"]).columns.tolist(), sort=False)
    first_nodes = islice(by_node, _MAX_FORECAST_PANELS)
    panels = list(product(first_nodes, enumerate(signals.names)))[:_MAX_FORECAST_PANELS]
    figure = Figure((9, 0.6 + 1.5 * len(panels)), dpi=100, layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, ((node_id, rows), (index, name)) in zip(all_axes, panels, strict=True):
        node = graph.find([node_id])[0]
        measured = signals.values[history.start :, node, index]
        axes.plot(times, measured, ".-", color=_BLUE, label="measured")
        axes.plot(rows["time"], rows[name], "o-", color=_ORANGE, label="forecast")
        axes.set_title(f"{graph.names[node]}: {name}", loc="left", fontsize=10, parse_math=False)
    figure.legend(handles=axes.lines, loc="outside upper right", ncols=2, frameon=False)
    with atomic.write_atomically(path) as temporary_path, warnings.catch_warnings(action="ignore"):
        figure.savefig(temporary_path)  # The font may lack a name's glyphs.
