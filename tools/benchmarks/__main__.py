"""Run benchmarks. Use an idle machine. `--save` writes the tables to results/, for the docs."""

import argparse
import importlib
import sys

from tools.benchmarks import commands
from tools.benchmarks.matrix import INTERFACES, SIZES, STEPS, run_matrix
from tools.experiments import records

# These run first: once torch is imported, subprocesses inherit this process's peak memory.
SUBPROCESS_BENCHMARKS = ("matrix", "commands", "large")
IN_PROCESS_BENCHMARKS = {  # The module that defines each `benchmark_NAME`.
    **dict.fromkeys(("neuron", "fused", "generated", "hubs", "tiles"), "kernels"),
    **dict.fromkeys(("model", "epoch", "peer", "read", "update", "events"), "components"),
}
BENCHMARKS = (*SUBPROCESS_BENCHMARKS, *IN_PROCESS_BENCHMARKS)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def _tabulate_comparisons(name: str, args: argparse.Namespace) -> list[list[str]]:
    module = importlib.import_module(f"tools.benchmarks.{IN_PROCESS_BENCHMARKS[name]}")
    rows = [["Timed", "Ours", "Beside", "Its time", "Its time / ours"]]
    for label, seconds, baselines in getattr(module, f"benchmark_{name}")(args):
        times = {baseline: _format_seconds(value) for baseline, value in baselines.items()}
        print(label, _format_seconds(seconds), times, file=sys.stderr)
        for index, (baseline, value) in enumerate(baselines.items()):
            leading_cells = ["", ""] if index else [label, _format_seconds(seconds)]
            rows.append([*leading_cells, baseline, times[baseline], f"{value / seconds:,.2f}"])
    return rows


def _tabulate_matrix(args: argparse.Namespace) -> list[list[str]]:
    rows: dict[str, list[str]] = {}
    for cell in run_matrix(args.sizes, args.steps, args.interfaces, args.model):
        print(*cell, sep=", ", file=sys.stderr)
        rows.setdefault(f"{cell.step}, {cell.interface}", []).append(cell.result)
    return [[args.model, *args.sizes], *([name, *cells] for name, cells in rows.items())]


def run_benchmark(name: str, args: argparse.Namespace) -> list[list[str]]:
    """Return the benchmark's table, whose first row is the header."""
    match name:
        case "matrix":
            return _tabulate_matrix(args)
        case "commands":
            return commands.benchmark_commands()
        case "large":
            return commands.benchmark_large()
        case _:
            return _tabulate_comparisons(name, args)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dataset", default="dblp")
    parser.add_argument("--peer", help="for peer: a command that prints its epoch's seconds")
    parser.add_argument(
        "--save", action="store_true", help="write results/bench_NAME.csv, or gpu_NAME.csv"
    )
    group = parser.add_argument_group("options of matrix")
    group.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES)[:3])
    group.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    group.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    group.add_argument("--model", default="signn_plus")
    args = parser.parse_args()
    selected = args.names or BENCHMARKS
    if unknown := set(selected) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {min(unknown)!r}: expected one of {', '.join(BENCHMARKS)}")
    for name in (name for name in BENCHMARKS if name in selected):
        table = run_benchmark(name, args)
        records.print_table(table)
        if args.save and table[1:]:
            records.save_table(f"{'bench' if args.device == 'cpu' else 'gpu'}_{name}", table)


if __name__ == "__main__":
    main()
