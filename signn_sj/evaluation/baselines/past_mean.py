"""The regression baseline that predicts the mean of a node's own earlier labels."""

import numpy as np
import torch

from signn_sj.data.examples import Examples
from signn_sj.evaluation.evaluator import Scores
from signn_sj.evaluation.objectives import Regression
from signn_sj.features.event_log import EventLog, side_key
from signn_sj.features.event_table import EventTable


def score_past_mean(
    events: EventTable, delay: str, objective: Regression, examples: Examples
) -> Scores:
    """Predict from the first node's labels that are at least `delay` old, or else the training mean."""
    log = EventLog.from_labels(events, delay, examples.nodes.shape[1]).unscale()
    if not np.isfinite(log.time).all():  # Labels without dates have no past.
        log = log.select(np.arange(0))
    sums = log.get_windows().get_sums(side_key(examples.src, 0), examples.time, np.array([np.inf]))
    count, total = sums[:, 0].T
    means = np.where(count > 0, total / count.clip(1), float(objective.mean))
    return objective.score(torch.from_numpy(means[:, None]), examples.target, None)
