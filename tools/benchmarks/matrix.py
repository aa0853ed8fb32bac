"""Benchmarks of every command on synthetic graphs of several sizes, each in a new process."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tools.synthetic.graphs import FORMATS, PATENT, generate_graph

# A format, and a scale factor for the paper's size.
SIZES = {
    "100-nodes": ("patent", 100 / PATENT.node_count),
    "patent/100": ("patent", 0.01),
    "patent/10": ("patent", 0.1),
    "tmall": ("tmall", 1.0),
    "patent": ("patent", 1.0),
}
_LOAD_MODEL = "model = sg.load_pretrained('run'); graph = sg.read_edges('data')"


INTERFACES = ("command", "python")


class Step(NamedTuple):
    command: str | None
    setup: str  # Python code that runs before the timer starts.
    call: str


STEPS = {
    "read": Step("inspect data", "sg.read_edges", "sg.read_edges('data')"),
    "train": Step(
        "train data --model {model} --train-ratio 0.4 --epochs 1 --out run --overwrite",
        "graph = sg.read_edges('data'); sg.train",
        "sg.train(graph, '{model}', train_ratio=0.4, epochs=1, out='run', overwrite=True)",
    ),
    "features": Step(
        None,
        f"{_LOAD_MODEL}; from signn_sj.scoring import prepare_features",
        "prepare_features(model, graph)",
    ),
    "eval": Step("eval run", _LOAD_MODEL, "sg.evaluate(model, graph)"),
    "predict": Step("predict run --out out.csv", _LOAD_MODEL, "model.predict(graph)"),
    "embed": Step("embed run --out out.csv", _LOAD_MODEL, "model.embed(graph)"),
    "update": Step(
        "update run next.csv --state stream --out out.csv",
        "stream = sg.Stream.load('stream', sg.load_pretrained('run'))",
        "stream.update('next.csv'); stream.predict()",
    ),
    "analyze": Step(
        "analyze run --no-twin --out report.html",
        f"{_LOAD_MODEL}; from signn_sj.analysis.report import Path, Report",
        "Report(model, model.features(graph), Path('report.html'), 'run').write()",
    ),
}  # fmt: skip


class Cell(NamedTuple):
    size: str
    step: str
    interface: str
    result: str


def run_python(arguments: list[str], directory: Path) -> tuple[float, int, str]:
    """Run Python in `directory`. Return its seconds, its peak megabytes and its output."""
    environment = os.environ | {"SIGNN_CACHE": str(directory / "cache")}
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise RuntimeError(output.strip().splitlines()[-1] if output else f"status {status}")
    return seconds, usage.ru_maxrss // 1024, output


def _measure_step(step: Step, interface: str, model: str, directory: Path) -> str:
    if interface == "command":
        assert step.command is not None
        seconds, peak_megabytes, _ = run_python(
            ["-m", "signn_sj", *step.command.format(model=model).split()], directory
        )
    else:
        timed = f"t = time.perf_counter(); {step.call}; print(); print(time.perf_counter() - t)"
        program = f"import time, signn_sj as sg; {step.setup}; {timed}".format(model=model)
        _, peak_megabytes, output = run_python(["-c", program], directory)
        seconds = json.loads(output.splitlines()[-1])
    return f"{seconds:.3g} s, {peak_megabytes:,} MB"


def _write_inputs(size: str, directory: Path) -> None:
    """Write the graph to `data`, and the edges of one further time step to `next.csv`."""
    format_name, scale = SIZES[size]
    counts, write, steps_per_snapshot = FORMATS[format_name]
    edges, labels = generate_graph(counts.scale_counts(scale))
    write(directory / "data", edges, labels)
    last_step = edges[edges["time"] == counts.step_count - 1]
    offset = steps_per_snapshot + 1975 * (format_name == "patent")  # Patent's times are years.
    last_step.assign(time=last_step["time"] + offset).to_csv(directory / "next.csv", index=False)


def write_inputs(size: str, directory: Path) -> None:
    """Generate the inputs in a subprocess, since children inherit this process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_write_inputs, size, directory).result()


def run_matrix(
    sizes: Sequence[str], steps: Sequence[str], interfaces: Sequence[str], model: str
) -> Iterator[Cell]:
    cases = [
        (step, interface)
        for step in STEPS
        for interface in interfaces
        if step in steps and (interface == "python" or STEPS[step].command)
    ]
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_inputs(size, directory)
            for step, interface in cases:
                try:
                    _prepare_step(step, model, directory)
                    result = _measure_step(STEPS[step], interface, model, directory)
                except RuntimeError as error:
                    result = str(error)
                yield Cell(size, step, interface, result)


def _prepare_step(step: str, model: str, directory: Path) -> None:
    if step == "read":
        for entry in directory.glob("cache/edges/*.arrow"):
            entry.unlink()
    elif step != "train" and not (directory / "run").exists():
        _measure_step(STEPS["train"], "command", model, directory)
    if step == "update":
        (directory / "stream" / "state.safetensors").unlink(missing_ok=True)
        run_python(["-m", "signn_sj", "update", "run", "--state", "stream"], directory)
