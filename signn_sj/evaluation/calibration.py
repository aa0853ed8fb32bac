"""From a classifier's logits to probabilities that match the observed frequencies."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.utils.array_types import Array

_MAX_CELLS = 1 << 18  # Of (example, class). More would not change the few numbers that are fitted.
# The precisions of Gaussian priors, which regularize a fit on few examples.
_SCALE_PRIOR = 2.0
_BIAS_PRIOR = 4.0
MAX_LISTED_CLASSES = 32  # With more, there is no column for each, and no confusion matrix.


@dataclass(frozen=True)
class Calibration:
    """The probabilities are `softmax(scale * logits + bias)`.

    With a `threshold`, the second of two classes is predicted from that probability on. Otherwise
    the class with the highest logit is.
    """

    scale: float
    bias: tuple[float, ...]
    threshold: float | None = None

    @classmethod
    def fit(
        cls, logits: Tensor, targets: Tensor, class_weight: Tensor, with_threshold: bool = False
    ) -> Self:
        """Undo the class weights, then fit a temperature and a bias per class on validation examples.

        Args:
            logits: [examples, classes].
            targets: [examples].
            class_weight: [classes], by which the training loss weighed each class.
            with_threshold: For two classes, also find the threshold with the best Macro-F1.
        """
        # Slow to import, and only training needs them.
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        stride = -(-logits.numel() // _MAX_CELLS)
        shift = -class_weight.double().log().cpu().numpy()
        unweighted = logits[::stride].double().cpu().numpy() + shift
        rows = np.arange(len(unweighted))
        label = targets[::stride].cpu().numpy()

        def compute_loss(parameters: Array) -> tuple[float, Array]:
            """The negative log-posterior of the log-scale and the biases, and its gradient."""
            scaled = np.exp(parameters[0]) * unweighted
            log_p = log_softmax(scaled + parameters[1:], axis=1)
            error = np.exp(log_p)
            error[rows, label] -= 1
            gradient = np.append((error * scaled).sum(), error.sum(0)) + precision * parameters
            return precision @ parameters**2 / 2 - log_p[rows, label].sum(), gradient

        precision = np.append(_SCALE_PRIOR, np.full(len(shift), _BIAS_PRIOR))
        bounds = [(-6, 6)] + [(None, None)] * len(shift)
        fitted = minimize(compute_loss, np.zeros(len(precision)), jac=True, bounds=bounds).x
        scale = float(np.exp(fitted[0]))
        calibration = cls(scale, tuple((scale * shift + fitted[1:]).tolist()))
        if not (with_threshold and len(shift) == 2):
            return calibration
        second = compute_probabilities(logits, calibration)[:, 1].cpu().numpy()
        return replace(calibration, threshold=_find_best_threshold(second, targets.cpu().numpy()))


def _find_best_threshold(probability: Array, targets: Array) -> float:
    """It lies midway between two examples. Without both classes, it is one half."""
    order = probability.argsort()
    probability = probability[order].astype(np.float64)
    below = np.arange(1, len(targets))
    false_negatives = targets[order].cumsum()[:-1]
    positives = targets.sum()
    negatives = len(targets) - positives
    f1 = (positives - false_negatives) / (positives + len(targets) - below)
    f1 += (below - false_negatives) / (negatives + below)
    is_possible = np.diff(probability) > 1e-6 * probability[1:]
    if not (positives and negatives and is_possible.any()):
        return 0.5
    best = np.where(is_possible, f1, -1).argmax()
    return float(probability[best : best + 2].mean())


class Decisions(NamedTuple):
    label: Array
    probability: Array  # That the label is right.
    listed: Array  # [examples, classes]: each class's probability. With many classes, none.

    @classmethod
    def allocate(cls, count: int, class_count: int) -> Self:
        listed = np.empty((count, class_count * (class_count <= MAX_LISTED_CLASSES)), np.float32)
        return cls(np.empty(count, np.int64), np.empty(count, np.float32), listed)

    def select(self, rows: Array | slice) -> "Decisions":
        return Decisions(*(part[rows] for part in self))

    def to_columns(self, classes: tuple[Any, ...]) -> dict[str, Any]:
        """`label`, `probability`, and `p_<class>` for each that is listed."""
        by_class = {f"p_{name}": p for name, p in zip(classes, self.listed.T, strict=False)}
        return {"label": pd.Index(classes)[self.label], "probability": self.probability, **by_class}


def compute_probabilities(logits: Tensor, calibration: Calibration | None) -> Tensor:
    """[examples, classes]"""
    if calibration:
        logits = calibration.scale * logits + torch.as_tensor(calibration.bias).to(logits)
    return logits.softmax(1)


def decide_classes(logits: Tensor, calibration: Calibration | None) -> Decisions:
    probabilities = compute_probabilities(logits, calibration)
    label = logits.argmax(1)
    if calibration and calibration.threshold is not None:
        label = (probabilities[:, 1] >= calibration.threshold).long()
    listed = probabilities if probabilities.shape[1] <= MAX_LISTED_CLASSES else probabilities[:, :0]
    parts = label, probabilities.gather(1, label[:, None])[:, 0], listed
    return Decisions(*(part.cpu().numpy() for part in parts))
