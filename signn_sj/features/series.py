"""A forecaster's inputs: a graph's signals, standardized, in windows, with each step's edges."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import MAX_SIGNALS
from signn_sj.data.graph.signals import SignalSteps
from signn_sj.errors import InputError
from signn_sj.ops.rows import expand_ranges
from signn_sj.ops.sparse import EdgeList
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_BATCH_ROWS = 1 << 17  # Of (window, step, node or edge).


def get_window_batch_size(length: int, item_count: int) -> int:
    """Return the number of windows of `length` steps on `item_count` nodes or edges in a batch."""
    return max(_BATCH_ROWS // (length * item_count), 1)


class Series:
    """Signals by the model's step numbers, which may start anywhere. Other steps are NaN."""

    def __init__(
        self, graph: TemporalGraph, steps: SignalSteps, values: Array, device: torch.device
    ) -> None:
        assert graph.signals is not None
        # The signals' own steps may be finer than the model's, if they are too few to show a pause.
        is_filled = np.asarray(~np.isnan(graph.signals.values).all((1, 2)))
        is_filled[[0, -1]] = True
        numbers = steps.get_index(graph.signals.steps.get_times(is_filled.nonzero()[0]))
        first, last = numbers[[0, -1]].tolist()
        self.steps = range(first, last + 1)
        self.values = torch.full((len(self.steps) + 1, *values.shape[1:]), torch.nan, device=device)
        self.values[numbers - first] = torch.as_tensor(values[is_filled], device=device).float()
        src, dst, self._changes, weights = _build_edge_weights(graph, steps.get_times(self.steps))
        ends = torch.tensor(np.stack([src, dst]), dtype=torch.long, device=device)
        self.graph = EdgeList(ends[0], ends[1], graph.num_nodes)
        self._weights = weights.to(device)

    def get_observed_steps(self, part: range) -> Tensor:
        """Return the steps in `part` that have any value."""
        steps = (~self.values.isnan()).flatten(1).any(1).cpu().nonzero()[:, 0] + self.steps.start
        return steps[(steps >= part.start) & (steps < part.stop)]

    def get_window_batch_size(self, length: int) -> int:
        return get_window_batch_size(length, max(self.graph.num_nodes(), self.graph.num_edges()))

    def get_window(self, starts: Tensor, offsets: range, stop: int | None = None) -> Tensor:
        """Return [starts, offsets, N, F]. The steps from `stop` on are hidden."""
        step = starts[:, None] + torch.tensor(offsets)
        inside = (step >= self.steps.start) & (step < min(self.steps.stop, stop or self.steps.stop))
        return self.values[upload((step - self.steps.start).where(inside, -1), self.values.device)]

    def get_edge_weights(self, starts: Tensor, offsets: range) -> Tensor:
        """Return [starts, offsets, edges], or [edges] if they never change."""
        if len(self._changes) == 1:
            return self._weights[0]
        step = (starts[:, None] + torch.tensor(offsets) - self.steps.start).clamp_min(0)
        change = torch.searchsorted(self._changes, step, right=True) - 1
        return self._weights[upload(change, self._weights.device)]


def _build_edge_weights(graph: TemporalGraph, times: Array) -> tuple[Array, Array, Tensor, Tensor]:
    """Return the pairs, the steps at which any weight changes, and the weights [changes, pairs].

    A row holds from the first step at or after its time, until its end or its pair's next row.
    """
    rows = pd.DataFrame({"src": graph.src, "dst": graph.dst, "time": graph.time}).assign(
        weight=1.0 if graph.weight is None else graph.weight,
        end=np.inf if graph.end is None else graph.end,
    )
    if not graph.directed:
        rows = pd.concat([rows, rows.rename(columns={"src": "dst", "dst": "src"})])
    rows = rows[rows["time"] <= times[-1]].groupby(["src", "dst", "time"], as_index=False)
    rows = rows.agg(weight=("weight", "max" if graph.weight is None else "sum"), end=("end", "max"))
    by_pair = rows.groupby(["src", "dst"])
    start = np.searchsorted(times, rows["time"])
    stop = np.searchsorted(times, np.fmin(by_pair["time"].shift(-1), rows["end"]))
    changes = np.unique(np.concatenate([[0], start, stop[stop < len(times)]]))
    if len(changes) * by_pair.ngroups > MAX_SIGNALS:
        raise InputError(
            f"{by_pair.ngroups:,} pairs change their edges at {len(changes):,} steps; the limit is "
            f"{MAX_SIGNALS:,} weights. Round the edges' times, or drop their time column."
        )
    low, high = (torch.from_numpy(np.searchsorted(changes, step)) for step in (start, stop))
    row, change = expand_ranges(low, high - low)
    weights = torch.zeros(len(changes), by_pair.ngroups)
    pair = torch.tensor(by_pair.ngroup().to_numpy())
    weights[change, pair[row]] = torch.tensor(rows["weight"].to_numpy(np.float32))[row]
    pairs = rows.drop_duplicates(["src", "dst"])
    return pairs["src"].to_numpy(), pairs["dst"].to_numpy(), torch.from_numpy(changes), weights
