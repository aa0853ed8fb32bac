"""The formats of columns, numbers and times in the reports."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.timeline import DAY, Timeline, infer_unix_unit
from signn_sj.utils.array_types import Array

_COUNT_UNITS = {1e12: "T", 1e9: "G", 1e6: "M"}
_ENERGY_UNITS = {1e12: "J", 1e9: "mJ", 1e6: "µJ", 1e3: "nJ", 1: "pJ"}


def _format_with_unit(values: Any, units: dict[float, str] = _COUNT_UNITS) -> list[str]:
    """Format all `values` in the unit that suits their maximum."""
    if scale := next((scale for scale in units if max(1, *values) >= scale), None):
        return [f"{value / scale:,.2f} {units[scale]}" for value in values]
    return [f"{value:,.0f}" for value in values]


def format_energies(picojoules: Iterable[float]) -> list[str]:
    return _format_with_unit(picojoules, _ENERGY_UNITS)


def format_count(count: int, noun: str) -> str:
    """Return, for example, "no node", "1 node" or "1,200 nodes"."""
    return f"no {noun}" if not count else f"{count:,} {noun}{'s' * (count != 1)}"


def format_layer_names(table: pd.DataFrame) -> pd.Series:
    """Return, for example, "granularity 2, layer 1" or "pairs, layer 1" for each row."""
    stack = table["memory"] if "memory" in table else "granularity " + table["granularity"].map(str)
    return stack + ", layer " + table["layer"].map(str)


def _get_units_per_second(timeline: Timeline) -> int | None:
    """Return `None` unless the time column holds dates or Unix times."""
    return 1 if timeline.dates else infer_unix_unit(timeline.origin, timeline.origin)


def get_start_times(timeline: Timeline, snapshots: Iterable[int]) -> Array:
    return np.array([timeline.get_start(t) for t in snapshots])


def convert_to_dates(timeline: Timeline, times: Array) -> Array:
    """Convert Unix times to dates. Dates and other numbers are returned unchanged."""
    per_second = _get_units_per_second(timeline)
    if per_second is None or times.dtype.kind == "M":
        return times
    return (times / per_second * 1e6).round().astype("datetime64[us]")


def add_time_column(timeline: Timeline, table: pd.DataFrame) -> pd.DataFrame:
    """Set `time` for a figure's axis: the table's own `time`, or the start of its `snapshot`."""
    if "time" in table:
        return table.assign(time=convert_to_dates(timeline, table["time"].to_numpy()))
    snapshots, index = np.unique(table["snapshot"], return_inverse=True)
    return table.assign(
        time=convert_to_dates(timeline, get_start_times(timeline, snapshots))[index]
    )


def convert_to_days(timeline: Timeline, durations: Any) -> tuple[Any, str]:
    """Return the durations and the name of their unit, which is days if the times are dates."""
    per_second = _get_units_per_second(timeline)
    return (durations / (per_second * DAY), "days") if per_second else (durations, "time units")


def format_time(timeline: Timeline, time: float) -> str:
    per_second = _get_units_per_second(timeline)
    if per_second is None:
        return timeline.format_time(time)
    return Timeline(0, 1, dates=True).format_time(time / per_second).removesuffix(":00")


def describe_graph(graph: TemporalGraph) -> str:
    first, last = (format_time(graph.timeline, t) for t in (graph.time.min(), graph.time.max()))
    return (
        f"The graph has {format_count(graph.num_nodes, 'node')} and "
        f"{format_count(graph.num_edges, 'edge')} in "
        f"{format_count(graph.num_snapshots, 'snapshot')}, from {first} to {last}."
    )


def format_table_cells(table: pd.DataFrame, columns: Iterable[str]) -> list[list[str]]:
    """Return a header and the formatted rows, for those `columns` that `table` has."""
    formatted = []
    for name in filter(table.__contains__, columns):
        title, spec = _COLUMN_FORMATS[name]
        if callable(spec):
            cells = spec(table[name]) if len(table) else []
        else:
            cells = ["-" if pd.isna(value) else format(value, spec) for value in table[name]]
        formatted.append([title, *cells])
    return [list(row) for row in zip(*formatted, strict=True)]


# Each column's title, and either a format specification or a function of the whole column.
_COLUMN_FORMATS: dict[str, tuple[str, str | Callable[[Any], list[str]]]] = {
    "node": ("Node", ""),
    "node_type": ("Type", ""),
    "class": ("Class", ""),
    "granularity": ("Granularity", ""),
    "memory": ("Memory of", ""),
    "layer": ("Layer", ""),
    "start": ("From", ""),
    "rate_existing": ("Firing rate", ".1%"),
    "rate_all": ("Rate over all nodes", ".1%"),
    "spikes": ("Spikes", _format_with_unit),
    "negative_share": ("From negative voltage", ".1%"),
    "tau": ("Mean tau", ".2f"),
    "gamma": ("Mean gamma", ".2f"),
    "silent": ("Never fires", ".1%"),
    "saturated": ("Always fires", ".1%"),
    "degree_increment_with": ("Correlation of growth with", ""),
    "pearson": ("Pearson's r", ".2f"),
    "spearman": ("Spearman's rho", ".2f"),
    "classifier": ("Classifier", ""),
    "macro_f1": ("Macro-F1", ".1f"),
    "micro_f1": ("Micro-F1", ".1f"),
    "dense_macs": ("All multiply-adds", _format_with_unit),
    "nonzero_macs": ("With a non-zero input", _format_with_unit),
    "additions": ("Additions", _format_with_unit),
    "neuron_updates": ("Neuron updates", _format_with_unit),
    "energy_pj": ("Estimated energy", format_energies),
    "plain_energy_pj": ("Without spikes", format_energies),
    "edges": ("Events", _format_with_unit),
    "score": ("Score", "z.1f"),
    "flagged": ("Flagged", lambda flags: ["yes" if flag else "" for flag in flags]),
    "partners": ("Partners", _format_with_unit),
    "new_partners": ("New partners", _format_with_unit),
    "surprise": ("Mean surprise, bits", ".1f"),
    "stray_edges": ("Stray edges", ".1%"),
    "unseen_pairs": ("New pairs", _format_with_unit),
    "with_whom": ("Most surprising", ""),
}
