"""The files in `results/`: one line of `runs.jsonl` for each run, and one CSV file for each table."""

import csv
import json
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from signn_sj.cli.common import format_table
from signn_sj.data.io import atomic

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
RUNS = RESULTS / "runs.jsonl"

type Record = dict[str, Any]


class Run(NamedTuple):
    case: str  # A key of `cases.CASES`.
    model: str
    settings: str  # In the syntax of `--set`.
    seed: int


def load_runs(path: Path = RUNS) -> dict[Run, Record]:
    """Return the latest record of each run."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    records = map(json.loads, lines)
    return {Run(*(record[key] for key in Run._fields)): record for record in records}


def save_run(run: Run, measurements: Record, path: Path = RUNS) -> None:
    """Store the record of `run`, replacing any previous one."""
    with FileLock(path.with_suffix(".lock")):
        records = load_runs(path) | {
            run: run._asdict() | measurements | {"made_with": describe_environment()}
        }
        lines = [json.dumps(records[key]) + "\n" for key in sorted(records)]
        atomic.write_bytes(path, "".join(lines).encode())


def describe_environment() -> str:
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
    return f"commit {commit.strip()}, Python {platform.python_version()}, torch {version('torch')}"


def save_table(name: str, rows: list[list[str]]) -> None:
    """Write `rows`, of which the first is the header, to `results/NAME.csv`."""
    with (RESULTS / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def print_table(rows: list[list[str]]) -> None:
    print(format_table(rows), end="\n\n", flush=True)


def report_table(name: str, rows: list[list[str]]) -> None:
    """Save `rows` as `results/NAME.csv`, and print them."""
    save_table(name, rows)
    print_table(rows)


def load_table(name: str) -> list[list[str]]:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))
