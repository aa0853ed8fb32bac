"""Run the GPU tests in parallel, then each benchmark on the idle GPU. `make gpu` calls this.

Every part is a process with its own timeout, so a failure or hang does not block the rest. The tables
are saved as results/gpu_*.csv.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import psutil

from tools.experiments import records

TOTAL_TIMEOUT = 470  # In seconds, for all parts together.
TIMEOUTS = {
    "tests": 210,
    "neuron": 100,
    "fused": 60,
    "peer": 70,
    "epoch": 80,
    "tiles": 60,
    "hubs": 40,
    "generated": 30,
}
# Each target's table, the prefix of its row labels, the baseline, and the minimum ratio.
TARGETS = {
    "share of copy bandwidth": (
        "neuron",
        "BLIF forward and backward [27, 32768",
        "copying its bytes",
        0.85,
    ),
    "LIFNode / BLIFNode": ("neuron", "", "LIFNode", 1),
    "ParametricLIFNode / BLIFNode": ("neuron", "", "ParametricLIFNode", 1),
    "LIFNode * sigmoid / fused layer": ("fused", "", "LIFNode * sigmoid", 2),
    "the peer's epoch / ours": ("peer", "", "the peer", 100),
}


def run_command(command: list[str], timeout: float, environment: dict[str, str]) -> str:
    """Run a Python command, and describe its outcome."""
    with subprocess.Popen(
        [sys.executable, *command],
        cwd=records.ROOT,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        try:
            return "failed" if process.wait(max(timeout, 0)) else "passed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run_part(name: str, timeout: float, args: argparse.Namespace) -> str:
    if name == "tests":
        worker_count = min(psutil.cpu_count() or 1, 16)
        options = f"-q -m gpu --numprocesses {worker_count} --dist worksteal --tb short"
        return run_command(["-m", "pytest", *options.split()], timeout, {"OMP_NUM_THREADS": "1"})
    options = f"{name} --device cuda --dataset {args.dataset} --save"
    peer = ["--peer", args.peer] if args.peer else []
    return run_command(["-m", "tools.benchmarks", *options.split(), *peer], timeout, {})


def compare_with_targets(outcomes: dict[str, str]) -> list[list[str]]:
    """Each target's ratios, from the tables that this run has written."""
    rows = [["Ratio", "Timed", "Measured", "Target"]]
    for ratio_name, (part, prefix, peer, target) in TARGETS.items():
        measured = []
        label = ""
        for row in records.load_table(f"gpu_{part}")[1:] if outcomes.get(part) == "passed" else ():
            label = row[0] or label
            if label.startswith(prefix) and row[2] == peer:
                verdict = "met" if float(row[4].replace(",", "")) >= target else "missed"
                measured.append([ratio_name, label, row[4], f"{target:g}, {verdict}"])
        rows += measured or [[ratio_name, "", "not measured", f"{target:g}"]]
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="dblp" if os.environ.get("SIGNN_DATA") else "pubmed")
    parser.add_argument("--peer", help="a command that prints the seconds of another code's epoch")
    parser.add_argument("--parts", nargs="+", choices=TIMEOUTS, default=[*TIMEOUTS])
    args = parser.parse_args()
    deadline = time.monotonic() + TOTAL_TIMEOUT
    probe = "import cupy, torch; print(f'{torch.cuda.get_device_name()}, CuPy {cupy.__version__}')"
    device = subprocess.check_output([sys.executable, "-c", probe], text=True).strip()
    summary = [["Part", "Outcome", "Seconds"]]
    outcomes = {}
    for name in (name for name in args.parts if name != "peer" or args.peer):
        started = time.monotonic()
        outcomes[name] = run_part(name, min(TIMEOUTS[name], deadline - started), args)
        summary.append([name, outcomes[name], f"{time.monotonic() - started:.0f}"])
    python = sys.version.split()[0]
    summary.append(["host", f"{device}, torch {version('torch')}, Python {python}", ""])
    for name, table in {"gpu_run": summary, "gpu_targets": compare_with_targets(outcomes)}.items():
        records.report_table(name, table)
    # Only peers run in `generated`, and their compilers may exceed any timeout.
    return any(outcome != "passed" for name, outcome in outcomes.items() if name != "generated")


if __name__ == "__main__":
    sys.exit(main())
