"""Measure the ROC-AUC of `anomalies` for snapshots of `uci` with 20% of their edges rewired.

It writes results/rewiring.csv.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import signn_sj as sg
from signn_sj.analysis.anomalies import compute_robust_z_scores, score_snapshots
from tools.experiments import records
from tools.experiments.detectors import COUNT_RULE, TRIAL_COUNT, Detectors

REWIRED_FRACTION = 0.2
REWIRED_SNAPSHOT_COUNT = 2


def rewire_edges(
    graph: sg.TemporalGraph, snapshots: np.ndarray, rng: np.random.Generator
) -> sg.TemporalGraph:
    """Permute the targets of `REWIRED_FRACTION` of the edges in each snapshot, preserving degrees."""
    dst = graph.dst.copy()
    for t in snapshots:
        edges = (graph.start == t).nonzero()[0]
        edges = rng.choice(edges, round(REWIRED_FRACTION * len(edges)), replace=False)
        dst[edges] = np.roll(dst[edges], 1)
    return replace(graph, dst=dst)


def run_trial(detectors: Detectors, seed: int) -> pd.DataFrame:
    """Return each detector's score for each test snapshot, with the labels in `rewired`."""
    rng = np.random.default_rng(seed)
    snapshots = rng.choice(detectors.test_snapshots, REWIRED_SNAPSHOT_COUNT, replace=False)
    graph = rewire_edges(detectors.graph, snapshots, rng)
    pair_tables = detectors.score_pairs(graph)
    scores = {name: score_snapshots(graph, values)["score"] for name, values in pair_tables.items()}

    table = pair_tables[COUNT_RULE]
    events = np.bincount(table["snapshot"], table["events"])
    rules = {
        "Rule: the share of stray edges whose pair is new": table["is_new"] & table["is_stray"],
        "Rule: the share of new pairs": table["is_new"],
    }
    for name, is_counted in rules.items():
        fractions = pd.Series(np.bincount(table["snapshot"], is_counted) / events)
        scores[name] = compute_robust_z_scores(fractions, events)
    test_scores = pd.DataFrame(scores).loc[detectors.test_snapshots]
    return test_scores.assign(rewired=test_scores.index.isin(snapshots))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    detectors = Detectors()
    scores = pd.concat(run_trial(detectors, seed) for seed in range(TRIAL_COUNT))
    rewired = scores.pop("rewired")
    rows = [[str(name), f"{roc_auc_score(rewired, values):.3f}"] for name, values in scores.items()]
    table = [["Snapshots ranked by", "AUC"], *rows]
    records.report_table("rewiring", table)


if __name__ == "__main__":
    main()
