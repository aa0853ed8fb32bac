"""Train the runs of the documented tables, and store their scores in results/runs.jsonl.

Runs that have a record are skipped, so an interrupted command resumes. Afterwards,
`python -m tools.docs` writes the scores into the documentation.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

import signn_sj as sg
from signn_sj.analysis import energy, firing_rates, operations
from signn_sj.analysis.recording import has_spikes
from tools.experiments import records
from tools.experiments.cases import CASES, SECONDS_PER_DAY, Case
from tools.experiments.outcome_checks import measure_explanation_fidelity, score_informed_trees
from tools.experiments.records import Record, Run
from tools.experiments.tables import EXPLAINED_CASES, TABLES

_SECONDS_PER_HOUR = 3600
_SPIKE_SCORES = ("spike_rate", "dense_macs", "energy_pj", "plain_energy_pj")


@lru_cache(1)
def _load_case(name: str) -> Case:
    return CASES[name]()


def measure_run(run: Run, device: str) -> Record:
    """Train with one thread, since a seed is reproducible only at a fixed thread count."""
    torch.set_num_threads(1)
    graph, options = _load_case(run.case)
    settings: dict[str, Any] = dict(item.split("=") for item in run.settings.split())
    model = sg.train(
        graph, run.model, seed=run.seed, device=device, progress=False, **options, **settings
    )
    report = model.report
    scores = _extract_scores(report)
    if _shows_spikes(run.case):  # They take two more passes over all nodes.
        scores |= _measure_spikes(model, graph)
    baselines = [report["baseline"], *report.get("other_baselines", ())]
    baseline_scores = {baseline["model"]: _extract_scores(baseline) for baseline in baselines}
    if "boosted_trees" in baseline_scores and not run.settings and run.seed == 0:
        baseline_scores["informed_trees"] = _extract_scores(score_informed_trees(graph, options))
        if run.case in EXPLAINED_CASES:
            explained_change, random_change = measure_explanation_fidelity(model, graph)
            scores["explained_ratio"] = round(float(explained_change / random_change), 5)
    return {"device": device, "scores": scores, "baselines": baseline_scores}


def _extract_scores(report: dict[str, Any]) -> dict[str, float]:
    """Return the test scores of `report`, with conversions to the units of the tables."""
    scores = {key: value for key, value in report.items() if isinstance(value, float)}
    if "median_error" in scores:
        scores["mae_days"] = scores["mae"] / SECONDS_PER_DAY
        scores["median_error_hours"] = scores["median_error"] / _SECONDS_PER_HOUR
    for errors in report.get("in_units", {}).values():
        scores |= {f"{key}_in_unit": errors[key] for key in ("rmse", "mae")}
    return {key: round(value, 5) for key, value in scores.items()}


def _shows_spikes(case: str) -> bool:
    columns = (column for table in TABLES.values() for column in table.columns)
    return any(column.case == case and column.scores in _SPIKE_SCORES for column in columns)


def _measure_spikes(model: sg.Model, graph: sg.TemporalGraph) -> dict[str, float]:
    scores = {}
    if has_spikes(model):
        rate = firing_rates(model, graph, [])["rate_existing"].iloc[0]
        scores["spike_rate"] = round(float(rate), 5)
    if model.spec.reads_events or (has_spikes(model) and energy.can_count_operations(model)):
        counts = operations(model, graph)[["dense_macs", "energy_pj", "plain_energy_pj"]]
        scores |= counts.sum().round().astype(int).to_dict()
    return scores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--again", action="store_true", help="repeat the runs that have a record")
    parser.add_argument("--jobs", type=int, default=2, help="number of parallel runs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=records.RUNS, help="the file of records")
    args = parser.parse_args()

    recorded = {} if args.again else records.load_runs(args.out)
    requested = dict.fromkeys(run for name in args.tables for run in TABLES[name].list_runs())
    failure_count = 0
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {
            pool.submit(measure_run, run, args.device): run
            for run in requested
            if run not in recorded
        }
        for count, future in enumerate(as_completed(runs), 1):
            run = runs[future]
            if error := future.exception():
                failure_count += 1
            else:
                records.save_run(run, future.result(), args.out)
            print(f"{count} of {len(runs)}:", *run, repr(error) if error else "", file=sys.stderr)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
