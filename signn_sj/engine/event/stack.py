"""A stack of `EventLayer`s on the rows of nodes, or on those of pairs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.engine.event.inputs import ScanInputs
from signn_sj.engine.event.traces import TraceLookup, TraceReader
from signn_sj.engine.query import KeyTimes
from signn_sj.engine.staging import upload_tree
from signn_sj.features.keyed import KeyedRows, Prefixes
from signn_sj.nn.event_layer import EventLayer, EventLayerOutput
from signn_sj.nn.stepping import State
from signn_sj.ops.buffers import empty
from signn_sj.ops.padding import NO_PADDING, Padding, extend
from signn_sj.ops.rows import Rows
from signn_sj.ops.sparse import SparseMatrix
from signn_sj.ops.tables import take_rows
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

_CHUNK_FLOATS = 1 << 20


@dataclass(frozen=True, eq=False)
class DrivePlan:
    """Where the first layer of the nodes' memory finds the features of nodes and their partners."""

    tables: tuple[Tensor, ...]
    own_rows: Any  # The distinct rows of `tables` that the scanned rows read.
    own_index: Any  # Each scanned row's index among those.
    partner_rows: Any  # The distinct rows of partners, or None if `mean` reads `tables` directly.
    mean: SparseMatrix

    staged_fields = ("own_rows", "own_index", "partner_rows", "mean")
    resident_fields = ("tables",)


class LayerPlan(NamedTuple):
    """What one layer reads. It is made on the host, and used after `upload_tree`."""

    layout: Rows
    dt: Any
    x: Any = None  # The first layer's input.
    drive: DrivePlan | None = None
    below_index: Any = None  # For a later layer: each row's index in the output below.
    mean: SparseMatrix | None = None  # Of the partners' rows in that output.


class MemoryPlan(NamedTuple):
    """All that a training step reads to answer some keys at some times."""

    layers: list[LayerPlan]
    trace_indices: list[Any]  # For each layer, the rows whose traces are read.
    lookup: TraceLookup


class LayerPass(NamedTuple):
    """One layer's work on the rows `prefixes.rows`."""

    prefixes: Prefixes
    scanned: EventLayerOutput


class EventStack(nn.Module):
    """The memory of pairs. A later layer reads the output of the one before, in the same row."""

    def __init__(self, layers: Sequence[EventLayer]) -> None:
        super().__init__()
        self.layers = cast(Sequence[EventLayer], nn.ModuleList(layers))

    @property
    def rate(self) -> Tensor:
        """Of all layers' traces, side by side."""
        return torch.cat([layer.rate for layer in self.layers])

    def get_keyed_rows(self, inputs: ScanInputs) -> KeyedRows:
        return inputs.rows.pairs

    def _get_gaps(self, inputs: ScanInputs) -> Array:
        return inputs.rows.pair_gaps

    def _plan_first_input(
        self, inputs: ScanInputs, rows: Array, row_count: int, padding: Padding
    ) -> dict[str, Any]:
        """The fields of the first `LayerPlan`, padded to `row_count` rows."""
        return {"x": extend(inputs.rows.pair_inputs.take(rows, 0), row_count, 0)}

    def _plan_later_input(
        self, inputs: ScanInputs, rows: Array, row_count: int, padding: Padding, below: Prefixes
    ) -> dict[str, Any]:
        return {"below_index": extend(below.get_indices(rows), row_count)}

    def _compute_drive(self, plan: DrivePlan | None) -> Tensor | None:
        return None

    def _compute_later_input(self, plan: LayerPlan, depth: int, below: Tensor) -> Tensor:
        return below.index_select(0, plan.below_index)

    def _get_dependencies(self, inputs: ScanInputs, prefixes: Prefixes) -> Prefixes:
        return prefixes

    def _upload(self, array: Array | Tensor) -> Tensor:
        return upload(array, self.layers[0].time_units.device)

    def _plan_layers(
        self, inputs: ScanInputs, rows: Array, padding: Padding = NO_PADDING
    ) -> tuple[list[Prefixes], list[LayerPlan]]:
        """For each layer, all that some rows depend on."""
        needed = [self.get_keyed_rows(inputs).get_prefixes(rows)]
        for _ in self.layers[1:]:
            needed.insert(0, self._get_dependencies(inputs, needed[0]))
        plans = []
        for depth, prefixes in enumerate(needed):
            sizes = padding[depth]
            steps = sizes["steps"].reserve(int(prefixes.lengths.max(initial=0)))
            first = sizes["keys"].pad(steps - prefixes.lengths, steps)
            layout = Rows.from_births(first, range(steps), sizes["rows"])
            gaps = self._get_gaps(inputs)[prefixes.rows]
            dt = extend(np.where(gaps < np.inf, gaps, 0), layout.count, 0)
            arguments = (inputs, prefixes.rows, layout.count, sizes)
            if depth:
                fields = self._plan_later_input(*arguments, needed[depth - 1])
            else:
                fields = self._plan_first_input(*arguments)
            plans.append(LayerPlan(layout, dt, **fields))
        return needed, plans

    def _upload_layers(self, plans: list[LayerPlan]) -> Iterator[LayerPlan]:
        """One at a time. The layouts keep their host arrays, which a neuron without a kernel reads."""
        device = self.layers[0].time_units.device
        for plan in plans:
            yield LayerPlan(plan.layout.to(device), *upload_tree(plan[1:], device))

    def _scan_layers(
        self, plans: Iterable[LayerPlan], starts: Sequence[State] | None = None
    ) -> list[EventLayerOutput]:
        scans: list[EventLayerOutput] = []
        for depth, (layer, plan) in enumerate(zip(self.layers, plans, strict=True)):
            x = self._compute_later_input(plan, depth, scans[-1].output) if depth else plan.x
            start = starts[depth] if starts else None
            drive = self._compute_drive(plan.drive)
            scans.append(layer(x, plan.dt, plan.layout, start, drive, keep_state=bool(starts)))
        return scans

    def run(
        self, inputs: ScanInputs, rows: Array, starts: Sequence[State] | None = None
    ) -> list[LayerPass]:
        """Scan all that some rows depend on, layer by layer.

        Args:
            inputs: The events.
            rows: The requested rows.
            starts: For all rows: each layer's state before them. The default is at rest, and then
                no final state is returned.
        """
        needed, plans = self._plan_layers(inputs, rows)
        return [*map(LayerPass, needed, self._scan_layers(self._upload_layers(plans), starts))]

    def compute_traces(self, inputs: ScanInputs, rows: Array) -> Tensor:
        """[rows, channels]: all layers' traces after some rows."""
        needed, scans = zip(*self.run(inputs, rows), strict=True)
        return _gather_traces(
            scans, [self._upload(prefixes.get_indices(rows)) for prefixes in needed]
        )

    def plan_memory(self, inputs: ScanInputs, keys: KeyTimes, padding: Padding) -> MemoryPlan:
        """The host's part of `create_reader(inputs, whole=False)(keys)`."""
        row, age = self.get_keyed_rows(inputs).find(*keys)
        rows = row[row >= 0]
        needed, plans = self._plan_layers(inputs, rows, padding)
        indices = [padding["traces"].pad(prefixes.get_indices(rows)) for prefixes in needed]
        lookup = TraceLookup.from_ages(age / inputs.rows.duration, padding["traces"])
        return MemoryPlan(plans, indices, lookup)

    def read_memory(self, plan: MemoryPlan) -> Tensor:
        """The device's part."""
        traces = _gather_traces(self._scan_layers(plan.layers), plan.trace_indices)
        return plan.lookup.apply(traces, self.rate)

    def split_rows(self, inputs: ScanInputs, rows: Array) -> list[Array]:
        """Positions in `rows`, in groups that bound a scan's memory."""
        width = max(max(layer.linear.weight.shape) for layer in self.layers)
        # Deeper layers scan the partners for each chunk again.
        floats = _CHUNK_FLOATS * (1 if len(self.layers) == 1 and self.rate.is_cpu else 16)
        return self.get_keyed_rows(inputs).split_by_key(rows, max(floats // width, 1))

    def _compute_traces_by_chunk(self, inputs: ScanInputs, rows: Array) -> Tensor:
        """`traces`, with a scan for each chunk."""
        table = empty(self.rate, len(rows), len(self.rate))
        for part in self.split_rows(inputs, rows):
            table[self._upload(part)] = self.compute_traces(inputs, rows[part])
        return table

    def create_reader(self, inputs: ScanInputs, whole: bool) -> TraceReader:
        """A reader that scans what each query needs. With `whole`, all rows are scanned once, now."""
        keyed = self.get_keyed_rows(inputs)
        duration = inputs.rows.duration
        if whole:
            table = self._compute_traces_by_chunk(inputs, np.arange(len(keyed)))

            def look_up(rows: Array) -> Tensor:
                return table.index_select(0, self._upload(rows))

            return TraceReader(keyed.find, look_up, self.rate, duration)
        # A backward pass keeps all chunks anyway. Deeper layers would scan partners for each again.
        is_single_scan = torch.is_grad_enabled() or len(self.layers) > 1
        fetch = partial(
            self.compute_traces if is_single_scan else self._compute_traces_by_chunk, inputs
        )
        return TraceReader(keyed.find, fetch, self.rate, duration)


def _gather_traces(scans: Sequence[EventLayerOutput], indices: Sequence[Tensor]) -> Tensor:
    layers = zip(scans, indices, strict=True)
    return torch.cat([scan.trace.index_select(0, index) for scan, index in layers], 1)


def _gather_features(tables: Sequence[Tensor], index: Tensor) -> Tensor:
    return torch.cat([table.index_select(0, index) for table in tables], 1)


class PartnerMean(nn.Module):
    """`matrix @ x`. It is a module so that a hook can count it."""

    def forward(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        return matrix @ x.to(matrix.value.dtype)


class NodeStack(EventStack):
    """The memory of nodes. Each layer also reads the mean of the partners that a row has.

    Args:
        layers: The first reads a row's events, and each later one twice the width before it.
        in_feats: The width of the nodes' features. They drive the first layer.
    """

    def __init__(self, layers: Sequence[EventLayer], in_feats: int) -> None:
        super().__init__(layers)
        self.in_feats = in_feats
        self.means = nn.ModuleList(PartnerMean() for _ in layers)
        if in_feats:
            self.own = nn.Linear(in_feats, layers[0].linear.out_features, bias=False)
            self.partners = nn.Linear(in_feats, layers[0].linear.out_features, bias=False)

    def get_keyed_rows(self, inputs: ScanInputs) -> KeyedRows:
        return inputs.rows.nodes

    def _get_gaps(self, inputs: ScanInputs) -> Array:
        return inputs.rows.node_gaps

    def _plan_first_input(
        self, inputs: ScanInputs, rows: Array, row_count: int, padding: Padding
    ) -> dict[str, Any]:
        x = extend(take_rows(inputs.rows.node_inputs, torch.from_numpy(rows)), row_count, 0)
        if not self.in_feats:
            return {"x": x}
        # Many rows share a node's features, so those are multiplied once where that is less work.
        table_rows = inputs.table_row[rows]
        is_new = np.diff(table_rows, prepend=-1) != 0
        own_rows = padding["own"].pad(table_rows[is_new])
        own_index = extend(is_new.cumsum() - 1, row_count)
        neighbours = inputs.rows.get_partner_rows(rows)
        columns = inputs.table_row[neighbours.rows]
        partner_rows = None
        # With narrower features, finding the distinct rows costs more than it saves.
        if self.in_feats > self.partners.out_features:
            distinct, position = np.unique(columns, return_inverse=True)
            if len(distinct) < len(rows):
                partner_rows = padding["partners"].pad(distinct)
                columns = position
        mean = neighbours.to_matrix(columns, row_count, padding["entries"])
        return {"x": x, "drive": DrivePlan(inputs.tables, own_rows, own_index, partner_rows, mean)}

    def _plan_later_input(
        self, inputs: ScanInputs, rows: Array, row_count: int, padding: Padding, below: Prefixes
    ) -> dict[str, Any]:
        neighbours = inputs.rows.get_partner_rows(rows)
        mean = neighbours.to_matrix(
            below.get_indices(neighbours.rows), row_count, padding["entries"]
        )
        return super()._plan_later_input(inputs, rows, row_count, padding, below) | {"mean": mean}

    def _compute_drive(self, plan: DrivePlan | None) -> Tensor | None:
        if plan is None:
            return None
        own = self.own(_gather_features(plan.tables, plan.own_rows)).index_select(0, plan.own_index)
        if plan.partner_rows is not None:
            partners = self.partners(_gather_features(plan.tables, plan.partner_rows))
            return own + self.means[0](plan.mean, partners)
        return own + self.partners(torch.cat([self.means[0](plan.mean, t) for t in plan.tables], 1))

    def _compute_later_input(self, plan: LayerPlan, depth: int, below: Tensor) -> Tensor:
        own = super()._compute_later_input(plan, depth, below)
        return torch.cat([own, self.means[depth](plan.mean, below)], 1)

    def _get_dependencies(self, inputs: ScanInputs, prefixes: Prefixes) -> Prefixes:
        partners = inputs.rows.get_partner_rows(prefixes.rows).rows
        return inputs.rows.nodes.get_prefixes(np.append(prefixes.rows, partners))
