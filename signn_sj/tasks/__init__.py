"""The tasks, and what a new one needs. Each built-in task has one file, and registers itself."""

from signn_sj.data.examples import Examples
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.split import NodeSplit
from signn_sj.engine.query import KeyTimeQuery, KeyTimes, Query
from signn_sj.evaluation.evaluator import Validation, evaluate_splits
from signn_sj.tasks import edge, forecast, link, node, outcome, time  # noqa: F401
from signn_sj.tasks.base import TASKS, Task, register_task
from signn_sj.tasks.loader import Loader
from signn_sj.tasks.supervised import SupervisedTask


def default_task(graph: TemporalGraph) -> str:
    """Choose the task that a graph's signals or labels suggest.

    Args:
        graph: The training graph.

    Returns:
        `"forecast"` if it has signals, `"node"` if its nodes have labels, `"edge"` if its edges
        have, and otherwise `"link"`.
    """
    if graph.signals:
        return "forecast"
    if graph.classes or graph.label_rows:
        return "node"
    return "edge" if graph.edge_classes or graph.edge_value is not None else "link"


__all__ = [
    "TASKS",
    "Examples",
    "KeyTimeQuery",
    "KeyTimes",
    "Loader",
    "NodeSplit",
    "Query",
    "SupervisedTask",
    "Task",
    "Validation",
    "default_task",
    "evaluate_splits",
    "register_task",
]
