"""Measure the ROC-AUC of `anomalies` for synthetic fraud in the test snapshots of `uci`.

It writes results/planted_nodes.csv and results/planted_pairs.csv.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from signn_sj.analysis.anomalies import score_nodes
from tools.experiments import records
from tools.experiments.detectors import COUNT_RULE, TRIAL_COUNT, Detectors
from tools.synthetic.frauds import INJECTORS, Injector

_NEW_PAIR_BITS = 10.0


def _count_node_events(pairs: pd.DataFrame) -> pd.Series:
    """Return the event count of each (snapshot, node), in the row order of `score_nodes`."""
    endpoints = pairs.melt(["snapshot", "events"], ["low", "high"], value_name="node")
    return endpoints.groupby(["snapshot", "node"])["events"].sum()


def run_trial(detectors: Detectors, inject: Injector, seed: int) -> dict[str, pd.DataFrame]:
    """Return each detector's scores for the test nodes and pairs, with the labels in `is_fraud`."""
    rng = np.random.default_rng(seed)
    fraud = None
    while fraud is None:
        snapshot = int(rng.choice(detectors.test_snapshots))
        fraud = inject(detectors.graph, snapshot, rng)
    pair_tables = detectors.score_pairs(fraud.graph)
    node_tables = {name: score_nodes(values) for name, values in pair_tables.items()}
    nodes = node_tables[COUNT_RULE]
    pairs = pair_tables[COUNT_RULE]
    novelty_pairs = pairs.assign(surprise=_NEW_PAIR_BITS * pairs["is_new"])

    node_scores = {name: values["score"] for name, values in node_tables.items()}
    node_scores["Rule: how many partners are new"] = nodes["new_partners"]
    node_scores["Rule: the share of partners that are new"] = (
        nodes["new_partners"] / nodes["partners"]
    )
    node_scores["Rule: new partners against the node's habit"] = score_nodes(novelty_pairs)["score"]
    node_scores["Rule: how many events"] = _count_node_events(pairs).to_numpy()
    node_scores["is_fraud"] = nodes["node"].isin(fraud.nodes) & (nodes["snapshot"] == snapshot)

    pair_scores = {name: values["surprise"] for name, values in pair_tables.items()}
    previous_snapshot = pairs.groupby(["low", "high"])["snapshot"].shift().fillna(-1)
    pair_scores["Rule: whether the pair is new"] = pairs["is_new"]
    pair_scores["Rule: the time since the pair last met"] = pairs["snapshot"] - previous_snapshot
    pair_scores["Rule: how many events"] = pairs["events"]
    is_injected = pd.MultiIndex.from_frame(pairs[["low", "high"]]).isin(
        list(zip(*np.sort(fraud.pairs, 0), strict=True))
    )
    pair_scores["is_fraud"] = is_injected & (pairs["snapshot"] == snapshot)
    return {
        "nodes": pd.DataFrame(node_scores)[nodes["snapshot"].isin(detectors.test_snapshots)],
        "pairs": pd.DataFrame(pair_scores)[pairs["snapshot"].isin(detectors.test_snapshots)],
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    detectors = Detectors()
    trials = {
        kind: [run_trial(detectors, inject, seed) for seed in range(TRIAL_COUNT)]
        for kind, inject in INJECTORS.items()
    }
    for unit in ("nodes", "pairs"):
        auc_scores = {}
        for kind, results in trials.items():
            scores = pd.concat(result[unit] for result in results)
            labels = scores.pop("is_fraud")
            auc_scores[kind] = {
                name: f"{roc_auc_score(labels, values):.3f}" for name, values in scores.items()
            }
        cells = pd.DataFrame(auc_scores).reset_index(names=f"AUC, with {unit} ranked by")
        table = [list(cells), *cells.to_numpy().tolist()]
        records.report_table(f"planted_{unit}", table)


if __name__ == "__main__":
    main()
