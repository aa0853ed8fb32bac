"""Operation counts, and their estimated energy on hardware that skips zeros."""

from typing import Any

import pandas as pd
import torch
from spikingjelly.activation_based.op_counter import SimpleEnergyCostConfig

from signn_sj.analysis.recording import get_recorder
from signn_sj.data.graph import TemporalGraph
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.models.recording.recorder import (
    BLIF_COST,
    OperationCounts,
    SpikeRecorder,
    UpdateCost,
    create_recorder,
)
from signn_sj.ops.blif import split_arguments
from signn_sj.ops.messages import COPY, Messages, Spans
from signn_sj.ops.rows import find_first_step

ENERGY_COSTS = SimpleEnergyCostConfig.fp32()
_COUNT_COLUMNS = ("dense_macs", "nonzero_macs", "additions", "neuron_updates")
_PLAIN_COLUMNS = ("plain_macs", "plain_additions")


def can_count_operations(model: Model) -> bool:
    """Whether `operations` accepts the model."""
    recorder = create_recorder(model.encoder, model)
    return recorder is not None and recorder.can_count_operations


def operations(model: Model, graph: TemporalGraph) -> pd.DataFrame:
    """Count each layer's operations in one pass over all nodes, and estimate their energy.

    The estimate is for hardware that skips zeros. It includes the aggregation of neighbours, and
    leaves out memory traffic.

    Args:
        model: A spiking model with `aggregator="mean"`, or an event-driven model, which need not
            have spikes.
        graph: The model's training graph, or one that has grown from it.

    Returns:
        A table with a row for each `granularity` and `layer`. An event-driven model has `memory` in
        place of `granularity`, and no `plain_additions`.

        - `dense_macs`: all multiply-adds.
        - `nonzero_macs`: the multiply-adds whose input is neither zero nor a binary spike.
        - `additions`: the products with a binary spike, and for a snapshot model the biases.
        - `neuron_updates`: the steps of single neurons.
        - `energy_pj`: the energy of the last three, in picojoules.
        - `plain_macs`, `plain_additions` and `plain_energy_pj`: the same for the layer without
          spikes. That is the sigmoid path alone, whose input is dense after the first layer.
    """
    recorder = create_recorder(model.encoder, model)
    if recorder is None or not recorder.can_count_operations:
        get_recorder(model)  # Raises the more specific error for a model without spikes.
        raise InputError("Operations are counted for aggregator=mean only.")
    return tabulate_operations(recorder, recorder.count_operations(model.features(graph)))


def tabulate_operations(recorder: SpikeRecorder, counts: OperationCounts) -> pd.DataFrame:
    """Return the table of `operations`."""
    update_costs = {layer.key: layer.update_cost for layer in recorder.layers}
    counted_names = set[str]().union(*counts.values())
    columns = [name for name in (*_COUNT_COLUMNS, *_PLAIN_COLUMNS) if name in counted_names]
    rows = []
    for key, layer_counts in sorted(counts.items()):
        cost = update_costs.get(key, UpdateCost(macs=0, additions=0))
        macs = layer_counts["nonzero_macs"] + cost.macs * layer_counts["neuron_updates"]
        additions = layer_counts["additions"] + cost.additions * layer_counts["neuron_updates"]
        energy = _compute_picojoules(macs, additions)
        plain_energy = _compute_picojoules(*(layer_counts[name] for name in _PLAIN_COLUMNS))
        rows.append([*key, *(layer_counts[name] for name in columns), energy, plain_energy])
    return pd.DataFrame(
        rows, columns=[recorder.stack_column, "layer", *columns, "energy_pj", "plain_energy_pj"]
    )


def _compute_picojoules(macs: int, additions: int) -> float:
    return ENERGY_COSTS.e_mac_pj * macs + ENERGY_COSTS.e_ac_pj * additions


def _count_aggregation_macs(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> int:
    x, ptr, fields, *_, origin, stride, steps, _, _ = args
    spans = Spans(*fields).select(Messages(ptr, Spans(*fields), 0).expand()[1])
    snapshots = range(origin, origin + stride * steps, stride)
    start, stop = (find_first_step(t.long(), snapshots) for t in (spans.start, spans.stop))
    return int((stop - start)[spans.column != COPY].sum()) * x.shape[2]


def _count_neuron_updates(args: tuple[Any, ...]) -> int:
    operands, _, scalars = split_arguments(args)
    skipped_rows = 0 if operands.first is None else int(operands.first.sum())
    return (scalars.steps * scalars.nodes - skipped_rows) * len(operands.tau)


MAC_RULES = {
    torch.ops.signn.aggregate.default: _count_aggregation_macs,
    torch.ops.signn.blif.default: lambda args, *_: BLIF_COST.macs * _count_neuron_updates(args),
}
"""The `extra_rules` for SpikingJelly's `MACCounter`, which otherwise knows only torch's operators.

They count the multiply-adds of the neighbour means and of BLIF's kernel. Under a counter, BLIF runs
as its kernel only if that backend is asked for by name.
"""
AC_RULES = {
    torch.ops.signn.blif.default: lambda args, *_: BLIF_COST.additions * _count_neuron_updates(args)
}
"""The `extra_rules` for SpikingJelly's `ACCounter`. They count the additions of BLIF's kernel."""
