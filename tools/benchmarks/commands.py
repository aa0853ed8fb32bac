"""End-to-end benchmarks of commands, from process start to exit."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from signn_sj.utils.score_names import METRICS
from tools.benchmarks.matrix import run_python, write_inputs

# Each command, and the key of its main score, if any.
COMMANDS = {
    "eval signn_plus.pubmed": "micro_f1",
    "train dblp --model signn_event --epochs 10 --set label_inputs=false propagation=false": "micro_f1",
    "train dblp --model signn": "micro_f1",
    "train dblp": "micro_f1",
    "train wikipedia --protocol tgb": "mrr",
    "train los_loop --set lags=12 horizon=12": "mse",
    "analyze signn.dblp_40 --no-twin": None,
    "anomalies signn_event.uci": None,
}
LARGE_GRAPHS = {
    "tmall": "Tmall's size: 577,000 nodes, 4.8 million edges",
    "patent/10": "A tenth of Patent's size",
    "patent": "Patent's size: 2.7 million nodes, 14 million edges",
}


def _run_cli(command: str, directory: Path) -> tuple[float, int, dict[str, Any]]:
    """Run a `signn` command. Return its seconds, its peak megabytes and its JSON report."""
    print("signn", command, file=sys.stderr)
    seconds, peak_megabytes, output = run_python(
        ["-m", "signn_sj", *command.split(), "--json"], directory
    )
    return seconds, peak_megabytes, json.loads(output.splitlines()[-1])


def _format_gigabytes(megabytes: int) -> str:
    return f"{megabytes / 1024:.1f} GB"


def benchmark_commands() -> list[list[str]]:
    rows = [["Command", "Seconds", "Peak memory", "Score"]]
    for command, key in COMMANDS.items():
        output_option = {"train": " --out run", "eval": ""}.get(
            command.split()[0], " --out page.html"
        )
        with tempfile.TemporaryDirectory() as directory:
            seconds, peak_megabytes, report = _run_cli(command + output_option, Path(directory))
        score = f"{METRICS[key].title} {METRICS[key].format_value(report[key])}" if key else ""
        rows.append(
            [f"`signn {command}`", f"{seconds:.1f}", _format_gigabytes(peak_megabytes), score]
        )
    return rows


def benchmark_large() -> list[list[str]]:
    rows = [
        ["Synthetic graph", "`train`", "`predict`", "Peak memory", "Micro-F1", "Label propagation"]
    ]
    for size, label in LARGE_GRAPHS.items():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_inputs(size, directory)
            train_seconds, train_megabytes, report = _run_cli(
                "train data --train-ratio 0.4 --out run", directory
            )
            predict_seconds, predict_megabytes, _ = _run_cli(
                "predict run --out predictions.csv", directory
            )
        times = [f"{seconds:.0f} s" for seconds in (train_seconds, predict_seconds)]
        scores = [f"{result['micro_f1']:.1f}" for result in (report, report["baseline"])]
        rows.append(
            [label, *times, _format_gigabytes(max(train_megabytes, predict_megabytes)), *scores]
        )
    return rows
