"""`TAConv` on packed rows: all snapshots of a block in one call, and its nodes in chunks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from signn_sj.engine import budget
from signn_sj.engine.snapshot import neurons
from signn_sj.engine.snapshot.blocks import Block, MessageBlock
from signn_sj.engine.snapshot.packing import iter_node_chunks
from signn_sj.engine.snapshot.probes import LayerActivity, active_probe
from signn_sj.nn import BLIFNode, TAConv
from signn_sj.nn.hooks import is_monitored
from signn_sj.nn.stepping import State, has_kernel
from signn_sj.ops.buffers import empty
from signn_sj.ops.dropout import apply_dropout
from signn_sj.ops.rows import Rows
from signn_sj.ops.tables import DiskTable, Table

type PoolFunction = Callable[[Tensor, Rows], Tensor]  # From the rows of some nodes to [nodes, ...].


def run_layers(
    layers: Sequence[TAConv],
    blocks: Sequence[Block],
    pool: PoolFunction | None = None,
    starts: Sequence[State | None] | None = None,
) -> tuple[Table, list[State]]:
    """Run a stack of layers.

    Args:
        layers: The layers, in order.
        blocks: One for each layer, preceded by one more if the first layer has an `aggregator`.
        pool: Applied to each chunk of the last layer's output, while that is in the CPU cache.
        starts: Each layer's initial state. None means the rest state.

    Returns:
        The last layer's output [rows, C], or the pooled one. With `starts`, also each layer's
        state after the last snapshot.
    """
    h: Table | None = None
    if len(blocks) > len(layers):
        h = blocks[0].gather(None)[:, 0]
        blocks = blocks[1:]
    states = []
    for i, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
        is_last = i == len(layers) - 1
        start = starts[i] if starts else None
        h, state = _run_layer(layer, block, h, pool if is_last else None, start, bool(starts))
        states.append(state)
    assert h is not None
    return h, states


def _run_layer(
    layer: TAConv,
    block: Block,
    h: Table | None,
    pool: PoolFunction | None,
    start: State | None,
    keep_state: bool,
) -> tuple[Table, State]:
    if isinstance(h, DiskTable):
        assert isinstance(block, MessageBlock)
        block = block.aggregate_from_disk(h, _get_backend(layer))

    def run_chunk(chunk: Block, nodes: slice) -> tuple[Tensor, State]:
        chunk_start = tuple(values[nodes] for values in start) if start else None
        x = _aggregate_inputs(layer, chunk, h)
        out, final_state = _apply_update(layer, x, nodes, chunk.rows, chunk_start, keep_state)
        return pool(out, chunk.rows) if pool else out, final_state if keep_state else ()

    node_count = len(block.rows.born)
    if torch.is_grad_enabled() or (layer.neuron is not None and is_monitored(layer.neuron)):
        return run_chunk(block, slice(0, node_count))
    chunk_size = budget.get_chunk_size(next(layer.parameters()))
    if block.rows.count <= chunk_size:
        return run_chunk(block, slice(0, node_count))

    table: Table | None = None
    for nodes, rows in iter_node_chunks(block.rows, chunk_size):
        out, final_state = run_chunk(block.select(nodes), nodes)
        if table is None:
            if pool:
                table = empty(out, node_count, *out.shape[1:])
            else:
                table = _allocate_output(layer, out, block.rows)
            state = tuple(empty(values, node_count, *values.shape[1:]) for values in final_state)
        table[nodes if pool else rows] = out
        for values, chunk_values in zip(state, final_state, strict=True):
            values[nodes] = chunk_values
    assert table is not None
    return table, state


def _allocate_output(layer: TAConv, prototype: Tensor, rows: Rows) -> Table:
    """Allocate [rows, out_feats]. It may be on disk only with the mean aggregator."""
    columns = max(budget.get_table_limit(prototype), len(rows.born) * layer.out_feats) // rows.count
    if columns >= layer.out_feats or layer.aggregator is not None:
        return empty(prototype, rows.count, layer.out_feats)
    width = 2 ** (max(columns, 1).bit_length() - 1)  # A multiple of the SIMD width.
    return DiskTable(prototype, rows.count, layer.out_feats, width=width)


def _get_backend(layer: TAConv) -> str:
    return layer.neuron.backend if isinstance(layer.neuron, BLIFNode) else "auto"


def _aggregate_inputs(layer: TAConv, block: Block, h: Table | None) -> Tensor:
    """Eq. 9 for all snapshots. Each row has its input, and then each relation's aggregate."""
    if layer.aggregator is None:
        return block.gather(h, _get_backend(layer)).flatten(1)
    assert isinstance(block, MessageBlock)
    assert isinstance(h, Tensor)
    self_rows, edges = block.list_edges()
    x_dst = h.index_select(0, self_rows)
    return torch.cat([x_dst, *layer.aggregator.mix(x_dst, h, edges, layer.p)], dim=1)


def _apply_update(
    layer: TAConv, x: Tensor, nodes: slice, rows: Rows, start: State | None, keep_state: bool
) -> tuple[Tensor, State]:
    """Run `layer.update` or the equivalent fused kernel, and then dropout."""
    neuron = layer.neuron
    dropout = layer.dropout if layer.training else 0.0
    probe = active_probe.get()
    final_state: State = ()

    def notify_probe(current: Tensor) -> None:
        if probe and rows.count:
            trace = neurons.trace_neuron(neuron, current, rows, start)
            probe(LayerActivity(layer, nodes, rows, x, trace))

    def fire(current: Tensor) -> Tensor:
        nonlocal final_state
        notify_probe(current)
        spikes, final_state = neurons.run_module(neuron, current, rows, start)
        return spikes

    is_fusable = type(layer).update is TAConv.update and has_kernel(neuron, x)
    if is_fusable and neuron is not None and not is_monitored(neuron):
        assert isinstance(neuron, BLIFNode)
        z = layer.linear(x)
        if probe:
            notify_probe(z[:, : layer.out_feats])
        return neurons.run_fused(neuron, z, layer.out_feats, rows, start, dropout, keep_state)
    out = layer.update(x, fire)
    return apply_dropout(out, dropout), final_state
