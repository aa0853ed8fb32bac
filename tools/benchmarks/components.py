"""In-process benchmarks of training, inference, reading and streaming, each with a baseline."""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
from torch import nn

import signn_sj as sg
from signn_sj.data.graph.build import assemble, disassemble
from signn_sj.tasks.node_inference import compute_logits
from signn_sj.tasks.node_loader import NodeLoader
from signn_sj.training.loop import Trainer
from tools.benchmarks.reference_signn import ReferenceSiGNN
from tools.benchmarks.timing import Comparison, measure_seconds
from tools.synthetic.graphs import GraphSize, generate_graph


def benchmark_model(args: argparse.Namespace) -> Iterator[Comparison]:
    graph = sg.load_dataset(args.dataset)
    model = sg.train(graph, "signn", epochs=1, device=args.device, progress=False)
    loader = model.loader(graph)
    assert isinstance(loader, NodeLoader)
    reference = ReferenceSiGNN(graph, args.device)
    labels = torch.as_tensor(graph.labels, device=args.device)
    optimizer = torch.optim.AdamW(reference.parameters())

    def run_reference_epoch() -> None:
        for seeds in loader.train.to(args.device).split(model.settings.training.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(reference(seeds), labels[seeds]).backward()
            optimizer.step()

    def time_neuron_epoch(name: str) -> float:
        variant = sg.create_model("signn", graph, device=args.device, neuron=name)
        return measure_seconds(partial(Trainer(variant, variant.loader(graph)).run_epoch, 0))

    baselines = {f"with neuron={name}": time_neuron_epoch(name) for name in ("lif", "plif")}
    baselines["plain torch"] = measure_seconds(run_reference_epoch, 2)
    yield f"signn epoch, {args.dataset}", time_neuron_epoch("blif"), baselines
    seconds = measure_seconds(
        lambda: compute_logits(model, loader.features, np.arange(graph.num_nodes))
    )
    with torch.no_grad():
        yield (
            f"signn inference, {args.dataset}",
            seconds,
            {"plain torch": measure_seconds(reference.eval(), 2)},
        )


def _time_epoch(
    name: str, dataset: str, device: str, uses_graphs: bool = True, precision: str = "float32"
) -> float:
    """The median over a run's epochs after the first, without validation."""
    graph = sg.load_dataset(dataset)
    epoch_count = 25 if name == "signn" else 5
    with mock.patch.dict(os.environ, SIGNN_CUDA_GRAPHS=str(int(uses_graphs))):
        model = sg.create_model(name, graph, device=device, precision=precision, epochs=epoch_count)
        trainer = Trainer(model, model.loader(graph))
        epochs = iter(range(epoch_count))
        return measure_seconds(lambda: trainer.run_epoch(next(epochs)), epoch_count - 1)


def benchmark_epoch(args: argparse.Namespace) -> Iterator[Comparison]:
    """On a GPU, an epoch of the main models as CUDA graphs, beside eager steps and other precisions."""
    if args.device == "cpu":
        return
    cases = [(name, args.dataset) for name in ("signn", "signn_plus", "signn_event")]
    for name, dataset in [*cases, ("signn_event", "uci")]:
        time_epoch = partial(_time_epoch, name, dataset, args.device)
        times = {"no CUDA graph": time_epoch(uses_graphs=False)}
        for precision in ("tf32", "bfloat16") if name == "signn" else ():
            times[f"precision={precision}"] = time_epoch(precision=precision)
        yield f"{name} epoch, {dataset}", time_epoch(), times


def benchmark_peer(args: argparse.Namespace) -> Iterator[Comparison]:
    """An epoch of `signn` beside the seconds that the command `--peer` prints last."""
    if args.peer:
        output = subprocess.check_output(shlex.split(args.peer), text=True)
        seconds = _time_epoch("signn", args.dataset, args.device)
        yield f"signn epoch, {args.dataset}", seconds, {"the peer": float(output.split()[-1])}


def benchmark_read(args: argparse.Namespace) -> Iterator[Comparison]:
    """Synthetic edges: skewed ids, ten edges a node, Unix times in random order."""
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, SIGNN_CACHE=directory),
    ):
        for row_count, prefix in ((10**6, ""), (10**7, ""), (10**6, "u"), (10**7, "u")):
            src, dst = (rng.random((2, row_count)) ** 2 * row_count / 10).astype(np.int64)
            table = pd.DataFrame(
                {"src": src, "dst": dst, "time": rng.integers(16 * 10**8, 17 * 10**8, row_count)}
            )
            if prefix:
                table[["src", "dst"]] = table[["src", "dst"]].astype(str).radd(prefix)
            pyarrow.csv.write_csv(
                pa.table(table),
                path := Path(directory) / "edges.csv",
                pyarrow.csv.WriteOptions(quoting_style="none"),
            )
            parse_seconds = measure_seconds(partial(pyarrow.csv.read_csv, path), 3)
            sort_seconds = measure_seconds(table["time"].to_numpy().argsort, 3)
            cached_seconds = measure_seconds(partial(sg.read_edges, path), 3)
            seconds = measure_seconds(partial(_read_uncached, path), 3)
            id_type = "text" if prefix else "integer"
            name = f"read {row_count:,} edges, {id_type} ids, {_measure_peak_megabytes(path)} MB"
            yield (
                name,
                seconds,
                {
                    "2 x Arrow's parse + a sort": 2 * parse_seconds + sort_seconds,
                    "reading it again": cached_seconds,
                },
            )


def _read_uncached(path: Path) -> None:
    shutil.rmtree(path.parent / "edges", ignore_errors=True)  # The cache.
    sg.read_edges(path)


def _measure_peak_megabytes(path: Path) -> int:
    """Return the sum of NumPy's and Arrow's peak memory while `path` is read."""
    default = pa.default_memory_pool()
    _pools.append(pool := pa.proxy_memory_pool(default))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    _read_uncached(path)
    peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    tracemalloc.stop()
    pa.set_memory_pool(default)
    return int(peak / 1e6)


_pools: list[Any] = []  # A memory pool must outlive its allocations.


def benchmark_update(args: argparse.Namespace) -> Iterator[Comparison]:
    graph = sg.load_dataset(args.dataset)
    tables = disassemble(graph)
    is_last = graph.start == graph.num_snapshots - 1
    history = assemble(replace(tables, edges=tables.edges[~is_last]), graph.timeline)
    for recipe in ("signn_plus", "signn"):
        model = sg.train(history, recipe, epochs=1, device=args.device, progress=False)
        samples = []
        full_samples = []
        for _ in range(4):
            stream = sg.Stream(model, history)
            stream.predict()
            started = time.perf_counter()
            stream.update(tables.edges[is_last])
            stream.predict()
            updated = time.perf_counter()
            model.predict(assemble(tables, graph.timeline))
            samples.append(updated - started)
            full_samples.append(time.perf_counter() - updated)
        yield (
            f"{recipe} update and predict, {args.dataset}",
            statistics.median(samples[1:]),
            {"recomputing": statistics.median(full_samples[1:])},
        )


def benchmark_events(args: argparse.Namespace) -> Iterator[Comparison]:
    """1,000 new events in a link stream of a million nodes. The model is untrained."""
    rng = np.random.default_rng(0)
    for event_count in (1_000_000, 10_000_000):
        size = GraphSize(1_000_000, event_count, step_count=1, class_count=5, label_count=0)
        edges, _ = generate_graph(size)
        graph = sg.read_edges(edges.assign(time=np.arange(event_count, dtype=float)))
        model = sg.create_model("signn_event", graph, device=args.device)
        started = time.perf_counter()
        stream = sg.Stream(model, graph)
        full_seconds = time.perf_counter() - started
        update_samples = []
        predict_samples = []
        for start_time in range(event_count, event_count + 31_000, 1000):
            batch = edges.iloc[rng.integers(event_count, size=1000)]
            batch = batch.assign(
                dst=rng.permutation(batch["dst"]), time=start_time + np.arange(1000.0)
            )
            started = time.perf_counter()
            stream.update(batch)
            updated = time.perf_counter()
            stream.predict(batch["src"][:100])
            update_samples.append(updated - started)
            predict_samples.append(time.perf_counter() - updated)
        for name, samples in (
            ("1,000 new events", update_samples),
            ("then 100 nodes' partners", predict_samples),
        ):
            yield (
                f"{name}, after {event_count:,}",
                statistics.median(samples[1:]),
                {"scanning all": full_seconds},
            )
