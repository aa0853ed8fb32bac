"""In-process benchmarks of the kernels. All inputs are synthetic."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from torch import Tensor, nn

import signn_sj as sg
from signn_sj.data.graph.adjacency import compute_mean_scale
from signn_sj.engine.snapshot.neurons import run_fused
from signn_sj.nn import BLIFNode, EventLayer
from signn_sj.nn.blif_equations import BLIFEquations
from signn_sj.ops import blif_cupy, cuda, messages
from signn_sj.ops.blif_cupy import Tiling
from signn_sj.ops.cuda import Tile
from signn_sj.ops.rows import Rows
from tools.benchmarks.timing import Comparison, measure_seconds

SHAPES = [(27, 6144, 128), (13, 9000, 200), (64, 700, 48), (4, 32, 100)]
LARGE_SHAPE = (27, 32768, 128)  # Only on a GPU.
QUEUE_LENGTH = 10
type Workload = Callable[[], Any]

_CANDIDATE_TILINGS = [
    Tiling(Tile(*forward), Tile(*backward), 1 << thread_bits)
    for forward, backward in [
        ((4, 4), (4, 4)), ((4, 4), (4, 8)), ((4, 8), (2, 8)), ((4, 8), (2, 8, 4)),
        ((4, 4), (2, 16)), ((4, 8), (2, 16)), ((4, 16), (2, 16, 3)), ((2, 8), (1, 16)),
        ((2, 16), (1, 16, 4)), ((4, 8), (1, 32)), ((4, 4), (1, 32, 3)),
    ]
    for thread_bits in (17, 19)
]  # fmt: skip


def _make_module_pass(module: Any, x: Tensor) -> Workload:
    """One forward and backward pass of a neuron from rest."""
    grad = torch.randn_like(x)
    inputs = [x, *module.to(x.device).parameters()]

    def run_pass() -> None:
        module.reset()
        torch.autograd.grad(module(x), inputs, grad)

    return run_pass


def _make_fused_pass(rows: Rows, width: int, dropout: float = 0.0) -> Workload:
    node = BLIFNode(width, step_mode="m").to(rows.born.device)
    z = _make_input((rows.count, 2 * width), rows.born.device)
    grad = torch.randn_like(z[:, :width])

    def run_pass() -> None:
        out, _ = run_fused(node, z, width, rows, None, dropout, keep_state=False)
        torch.autograd.grad(out, [z, *node.parameters()], grad)

    return run_pass


def _make_event_pass(lengths: Tensor, width: int, device: torch.device) -> Workload:
    layer = EventLayer(8, torch.logspace(0, -3, width), BLIFNode(width, step_mode="m")).to(device)
    rows = Rows.of_lengths(lengths).to(device)
    x = torch.randn(rows.count, 8, device=device)
    dt = torch.rand(rows.count, device=device)
    grad = torch.randn(rows.count, width, device=device)
    return lambda: torch.autograd.grad(layer(x, dt, rows).trace, [*layer.parameters()], grad)


def _make_input(shape: tuple[int, ...], device: str | torch.device) -> Tensor:
    return (2 * torch.randn(shape, device=device)).requires_grad_()


def _make_full_rows(step_count: int, node_count: int, device: str) -> Rows:
    return Rows(torch.zeros(node_count, dtype=torch.long), range(step_count)).to(
        torch.device(device)
    )


def _make_flexsn(x: Tensor) -> nn.Module:
    """BLIF as SpikingJelly generates it. Its parameters must have the shape of one step."""

    def compute_step(
        x: Tensor, v: Tensor, theta: Tensor, tau: Tensor, gamma: Tensor
    ) -> tuple[Tensor, ...]:
        node = BLIFEquations()
        node.v = v
        node.theta = theta + 1  # FlexSN starts every state at zero.
        node.tau = tau
        node.gamma = gamma
        node.v_reset = 0.0
        node.surrogate_function = lambda margin: surrogate.ATan.spiking_function(margin, 2.0)
        node.detach_reset = False
        node.bidirectional = True
        spike, _ = node.step(x)
        return spike, node.v, node.theta - 1

    rates = tuple(nn.Parameter(torch.full_like(x[0], rate)) for rate in (0.5, 0.73))
    module: nn.Module = neuron.FlexSN(compute_step, num_states=2, static_inputs=rates)
    return module


def _make_stock_neuron(name: str) -> nn.Module:
    return getattr(neuron, name)(surrogate_function=surrogate.ATan(), step_mode="m")


def _get_shapes(device: str) -> list[tuple[int, int, int]]:
    return SHAPES if device == "cpu" else [LARGE_SHAPE, *SHAPES]


def benchmark_neuron(args: argparse.Namespace) -> Iterator[Comparison]:
    repeats = 15 if args.device == "cpu" else 100
    for shape in _get_shapes(args.device):
        x = _make_input(shape, args.device)
        passes = {"ours": _make_module_pass(BLIFNode(shape[-1], step_mode="m"), x)}
        for name in ("ParametricLIFNode", "LIFNode"):
            passes[name] = _make_module_pass(_make_stock_neuron(name), x)
        passes["copy"] = partial(torch.empty_like(x).copy_, x.detach())
        for queue_length in (1, QUEUE_LENGTH) if shape == LARGE_SHAPE else (1,):
            times = {
                k: measure_seconds(workload, repeats, queue_length)
                for k, workload in passes.items()
            }
            # Forward reads x and writes spikes; backward reads x and a gradient and writes one.
            times["copying its bytes"] = 2.5 * times.pop("copy")
            suffix = ", queued" if queue_length > 1 else ""
            yield f"BLIF forward and backward {list(shape)}{suffix}", times.pop("ours"), times


def benchmark_generated(args: argparse.Namespace) -> Iterator[Comparison]:
    """BLIF without our kernel: as a torch loop, and as SpikingJelly's FlexSN generates it."""
    for shape in SHAPES if args.device == "cpu" else SHAPES[:1]:
        x = _make_input(shape, args.device)
        seconds = measure_seconds(_make_module_pass(BLIFNode(shape[-1], step_mode="m"), x), 15)
        peers = {
            "torch loop": BLIFNode(shape[-1], step_mode="m", backend="torch"),
            "FlexSN": _make_flexsn(x.detach()),
        }
        times = {k: measure_seconds(_make_module_pass(peer, x), 3) for k, peer in peers.items()}
        yield f"BLIF forward and backward {list(shape)}", seconds, times


def benchmark_fused(args: argparse.Namespace) -> Iterator[Comparison]:
    """Spikes times a sigmoid gate. All nodes exist at all steps, so both sides have equal rows."""
    repeats = 15 if args.device == "cpu" else 50
    for shape in _get_shapes(args.device):
        step_count, node_count, width = shape
        fused_pass = _make_fused_pass(_make_full_rows(step_count, node_count, args.device), width)
        current, gate = (_make_input(shape, args.device) for _ in range(2))
        peer = partial(
            _run_gated_lif, _make_stock_neuron("LIFNode"), current, gate, torch.randn_like(gate)
        )
        times = {"LIFNode * sigmoid": measure_seconds(peer, repeats)}
        yield f"fused layer {list(shape)}", measure_seconds(fused_pass, repeats), times


def _run_gated_lif(lif: nn.Module, current: Tensor, gate: Tensor, grad: Tensor) -> None:
    functional.reset_net(lif)
    torch.autograd.grad(lif(current) * gate.sigmoid(), [current, gate], grad)


def benchmark_hubs(args: argparse.Namespace) -> Iterator[Comparison]:
    """Equally many edges or events, of which one node has a tenth or an average share."""
    device = torch.device(args.device)
    node_count, edge_count = 200_000, 1_000_000
    src, dst, time = (
        np.random.default_rng(0).integers([node_count, node_count, 8], size=(edge_count, 3)).T
    )
    times = []
    for hub_fraction in (0.1, 0):
        targets = np.where(np.arange(edge_count) < hub_fraction * edge_count, 0, dst)
        graph = sg.read_edges(
            pd.DataFrame({"src": src, "dst": targets, "time": time}), src_type="none"
        )
        rows = Rows(graph.adjacency.born, range(graph.num_snapshots)).to(device)
        scale = compute_mean_scale(graph.adjacency.count_neighbors(rows), 0.5).to(device)
        x = torch.randn(rows.count, 64, device=device)
        arguments = (x, graph.adjacency.messages.to(device), rows, rows, scale)
        times.append(measure_seconds(partial(messages.aggregate, *arguments)))
        lengths = torch.from_numpy(np.bincount(targets)).clamp_min(1)
        times.append(measure_seconds(_make_event_pass(lengths, 16, device)))
    yield "aggregating 1,000,000 edges, a tenth at one node", times[0], {"no hub": times[2]}
    yield "EventLayer on 1,000,000 events, a tenth at one key", times[1], {"no hub": times[3]}


def _compile_tilings(name: str, workload: Workload, tilings: list[Tiling]) -> None:
    """Compile the kernels of all tilings on all cores, so that the sweep need not wait for each."""
    jobs = []
    for tiling in tilings:
        with (
            mock.patch.dict(blif_cupy.TILINGS, {name: tiling}),
            mock.patch.object(blif_cupy, "launch") as launch,
        ):
            workload()
        for variant, _, tensors, *_ in (call.args for call in launch.call_args_list):
            jobs.append((variant, tuple(tensor is not None for tensor in tensors), 0))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: cuda.compile_kernel(*job), set(jobs)))


def _format_tiling(tiling: Tiling) -> str:
    forward, backward = ("x".join(map(str, tile)) for tile in tiling[:2])
    return f"{forward}, {backward}, {tiling.max_backward_threads}"


def benchmark_tiles(args: argparse.Namespace) -> Iterator[Comparison]:
    """The CUDA kernels' default tilings beside other candidates, fastest first."""
    if args.device == "cpu":
        return
    step_count, node_count, width = LARGE_SHAPE
    workloads = {
        "plain": _make_module_pass(
            BLIFNode(width, step_mode="m"), _make_input(LARGE_SHAPE, args.device)
        ),
        "gated": _make_fused_pass(_make_full_rows(step_count, node_count, args.device), width),
    }
    for name, workload in workloads.items():
        default = blif_cupy.TILINGS[name]
        tilings = [*dict.fromkeys([default, *_CANDIDATE_TILINGS])]
        _compile_tilings(name, workload, tilings)
        times = {}
        for tiling in tilings:
            with mock.patch.dict(blif_cupy.TILINGS, {name: tiling}):
                times[_format_tiling(tiling)] = measure_seconds(workload, 5, QUEUE_LENGTH)
        seconds = times.pop(_format_tiling(default))
        yield (
            f"{name}: {_format_tiling(default)}",
            seconds,
            dict(sorted(times.items(), key=lambda item: item[1])),
        )
