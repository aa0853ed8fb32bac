"""Display names and formats of metrics and baselines. This module does not import torch."""

from typing import Any, NamedTuple


class MetricFormat(NamedTuple):
    title: str
    digits: int  # Decimal places. A checkpoint must match its card to one unit of the last.

    def format_value(self, value: float) -> str:
        return f"{value:,.{self.digits if abs(value) < 1000 else 0}f}"


METRICS = {
    "pr_auc": MetricFormat("PR-AUC", 3),
    "roc_auc": MetricFormat("ROC-AUC", 3),
    "macro_f1": MetricFormat("Macro-F1", 1),
    "micro_f1": MetricFormat("Micro-F1", 1),
    "negative_f1": MetricFormat("F1, negative", 1),
    "calibration_error": MetricFormat("calibration error", 3),
    "mrr": MetricFormat("MRR", 3),
    "hits_at_10": MetricFormat("Hits@10", 3),
    "ap_random": MetricFormat("AP, random", 3),
    "ap_historical": MetricFormat("AP, historical", 3),
    "ap_inductive": MetricFormat("AP, inductive", 3),
    "ap_new_nodes": MetricFormat("AP, new nodes", 3),
    "auc_random": MetricFormat("AUC, random", 3),
    "ap": MetricFormat("AP", 3),
    "candidate_recall": MetricFormat("candidate recall", 3),
    "mse": MetricFormat("MSE", 3),
    "mae": MetricFormat("MAE", 3),
    "rmse": MetricFormat("RMSE", 3),
    "median_error": MetricFormat("median error", 3),
}


def format_baseline_name(baseline: str) -> str:
    return baseline.replace("_", " ")


def get_reported_metrics(report: dict[str, Any]) -> dict[str, MetricFormat]:
    """Return the metrics that `report` contains, in display order."""
    keys = [key for key, value in report["validation"].items() if isinstance(value, float)]
    keys += [key for key in METRICS if key in report]
    ordered = (key for key in [*METRICS, *keys] if key in keys)
    return {key: METRICS.get(key, MetricFormat(key, 3)) for key in ordered}


def get_reported_part(report: dict[str, Any]) -> str:
    """Return the split to display: "test", or "validation" if there are no test examples."""
    return "test" if report["examples"]["test"] else "validation"


def get_part_scores(part: str, report: dict[str, Any]) -> dict[str, Any]:
    """Return the scores on the split `part`, from a model's or a baseline's report."""
    return report if part == "test" else report["validation"]
