"""Validation that the times and ids of new edges continue the known ones."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from signn_sj.data.graph import TemporalGraph
from signn_sj.errors import InputError
from signn_sj.utils.array_types import Array

_MAX_NEW_RATIO = 0.3  # Above this, as in citation graphs, new ids come in bursts.
_MAX_CHANCE = 1e-4  # That a typical batch has only new ids at one endpoint.
_MIN_VARIANT_PAIRS = 3  # With as many among the known ids, letter case is meaningful.


class KnownEdges:
    """Statistics of the edges that have been accepted. `extend` keeps them current for a stream.

    Args:
        graph: A graph.
        is_known: A mask of its accepted edges. The default is all.
    """

    def __init__(self, graph: TemporalGraph, is_known: Array | slice = slice(None)) -> None:
        self._graph = graph
        self._endpoints = graph.src[is_known], graph.dst[is_known]
        self._time = graph.time[is_known]
        times = np.unique(self._time)
        self._first_time, self._last_time = times[0], times[-1]
        self._longest_gap = np.diff(times).max() if len(times) > 1 else np.inf

    @cached_property
    def is_known_node(self) -> Array:
        is_known = np.zeros(self._graph.num_nodes, bool)
        is_known[self._endpoints[0]] = is_known[self._endpoints[1]] = True
        return is_known

    @cached_property
    def _known_names(self) -> dict[str, str]:
        """The known names by their normal forms. Empty if those do not identify the nodes."""
        nodes = np.flatnonzero(self.is_known_node)
        names = dict(zip(_normalize_ids(self._graph, nodes), self._graph.names[nodes], strict=True))
        return names if len(nodes) - len(names) < _MIN_VARIANT_PAIRS else {}

    @cached_property
    def _new_id_ratios(self) -> list[float]:
        """For each endpoint, the ratio of new nodes in the latest 10% of the edges."""
        is_recent = self._time >= np.quantile(self._time, 0.9, method="lower")
        is_new = np.ones(self._graph.num_nodes, bool)
        is_new[self._endpoints[0][~is_recent]] = is_new[self._endpoints[1][~is_recent]] = False
        return [max(is_new[np.unique(end[is_recent])].mean(), 0.2) for end in self._endpoints]

    def validate(
        self, graph: TemporalGraph, edges: Array, is_new_node: Array, confirmations: Collection[str]
    ) -> None:
        """Check some edges of a graph, of which `is_new_node` masks the nodes that are not known."""
        if "allow_jump" not in confirmations and (jump := self.find_jump(graph.time[edges])):
            edge = edges[graph.time[edges] == jump[1]][0]
            endpoints = " - ".join(graph.names[[graph.src[edge], graph.dst[edge]]])
            raise InputError(f"The edge {endpoints} at {self.describe_jump(*jump)}")
        if "allow_new_ids" not in confirmations:
            self._validate_ids(graph, edges, is_new_node)

    def find_jump(self, times: Array) -> tuple[float, float] | None:
        """The ends of the first gap that far exceeds all earlier ones, by a ratio that its size sets."""
        times = np.append(self._last_time, np.unique(times[times > self._last_time]))
        gaps = np.diff(times)
        longest = np.maximum.accumulate(np.append(self._longest_gap, gaps))[:-1]
        timeline = self._graph.timeline
        snapshots = np.diff(timeline.get_index(times))
        is_jump = (gaps > 20 * longest) & (gaps > 0.01 * (self._last_time - self._first_time))
        is_jump |= (gaps > 5 * longest) & (snapshots > 2)
        is_jump |= ((gaps > 1.5 * longest) | np.isinf(longest)) & (snapshots > 4)
        index = is_jump.argmax() if is_jump.any() else None
        return None if index is None else (times[index], times[index + 1])

    def describe_jump(self, before: float, after: float) -> str:
        format_time = self._graph.timeline.format_time
        return (
            f"{format_time(after)} jumps far ahead of the latest edge, at {format_time(before)}, "
            "and would age every node. Correct the time, or confirm it with `allow_jump=True`."
        )

    def _validate_ids(self, graph: TemporalGraph, edges: Array, is_new_node: Array) -> None:
        endpoints = np.unique(graph.src[edges]), np.unique(graph.dst[edges])
        nodes = np.union1d(*endpoints)
        nodes = nodes[is_new_node[nodes]]
        if not len(nodes):
            return
        advice = "Use the same id format, or confirm new nodes with `allow_new_ids=True`."
        if not all(pd.api.types.is_integer_dtype(g.ids) for g in (graph, self._graph)):
            for name, key in zip(graph.names[nodes], _normalize_ids(graph, nodes), strict=True):
                if self._known_names.get(key, name) != name:
                    known = self._known_names[key]
                    raise InputError(
                        f"The new node {name!r} resembles the known {known!r}. {advice}"
                    )
        for index, (role, end) in enumerate(zip(("sources", "targets"), endpoints, strict=True)):
            if not is_new_node[end].all():
                continue
            ratio = self._new_id_ratios[index]
            if ratio <= _MAX_NEW_RATIO and ratio ** len(end) < _MAX_CHANCE:
                example = self._graph.names[self._endpoints[index][-1]]
                raise InputError(
                    f"None of the {len(end):,} new {role}, such as {graph.names[end[0]]!r}, is "
                    f"known. The known ones look like {example!r}. {advice}"
                )

    def prepare(self) -> None:
        """Precompute the statistics that scan the whole history, to keep updates fast."""
        if not pd.api.types.is_integer_dtype(self._graph.ids):
            _ = self._known_names
        _ = self._new_id_ratios

    def extend(self, batch: TemporalGraph) -> None:
        """Accept the edges of a batch, none of which is before the latest known one."""
        times = np.union1d(batch.time, [self._last_time])
        longest = self._longest_gap if np.isfinite(self._longest_gap) else 0
        self._longest_gap = np.diff(times).max(initial=longest) or np.inf
        self._last_time = times[-1]
        if not pd.api.types.is_integer_dtype(self._graph.ids) and self._known_names:
            self._known_names.update(
                zip(_normalize_ids(batch, slice(None)), batch.names, strict=True)
            )


def _normalize_ids(graph: TemporalGraph, nodes: Array | slice) -> pd.Index:
    """Names without what spreadsheets and typing change: letter case, spaces and leading zeros."""
    names = graph.names[nodes].str.lower().str.replace(r"\s+", "", regex=True)
    return names.str.replace(r"(^|:)0+(\d+)$", r"\1\2", regex=True)
