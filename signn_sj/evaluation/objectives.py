"""Objectives. Each owns a loss, a calibration, the metrics and the columns of a prediction."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from signn_sj.data.examples import Examples, subsample_indices
from signn_sj.data.graph.labels import SIGNS
from signn_sj.engine.query import KeyTimeQuery, Query
from signn_sj.evaluation import metrics
from signn_sj.evaluation.calibration import (
    MAX_LISTED_CLASSES,
    Calibration,
    Decisions,
    compute_probabilities,
    decide_classes,
)
from signn_sj.evaluation.evaluator import Scores, Validation
from signn_sj.models.heads.hazard import Hazard
from signn_sj.models.network import Batch
from signn_sj.utils.array_types import Array
from signn_sj.utils.devices import upload

MAX_TRAINING_EXAMPLES = 1 << 18


class Objective:
    """The base class of objectives.

    Attributes:
        training: The examples to train on, which may be a subsample of the training part.
    """

    training: Examples

    def create_batch(
        self, query: Query | KeyTimeQuery, targets: Array, head_inputs: tuple[object, ...]
    ) -> Batch:
        """Return a batch with this objective's loss."""
        raise NotImplementedError

    def decode(self, output: Tensor, examples: Examples) -> Tensor:
        """Convert a chunk of the head's output to the form that the other methods take."""
        return output

    def fit_calibration(
        self, output: Tensor, targets: Array, is_weighted: bool = True
    ) -> Calibration | None:
        """`is_weighted` says whether `output` was trained with this objective's class weights."""
        return None

    def score(self, output: Tensor, targets: Array, calibration: Calibration | None) -> Scores:
        raise NotImplementedError

    def validate(self, output: Tensor, targets: Array) -> Validation:
        raise NotImplementedError

    def describe(self) -> Scores:
        """Return the entries of a report that explain its scores."""
        return {}


class ClassPredictions(NamedTuple):
    """A classifier's decisions for the examples of one part, beside their targets."""

    classes: tuple[Any, ...]
    truth: Array
    answers: Decisions


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassBatch(Batch):
    """The target is each example's class, and the output its logits [examples, classes]."""

    class_weight: Tensor

    @property
    def weight(self) -> Tensor:
        return self.class_weight[self.target].sum()

    def loss(self, output: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output, self.target, self.class_weight)


class Classification(Objective):
    """The output is the logits [examples, classes], and the loss a weighted cross-entropy.

    Args:
        classes: The class names.
        training: The training part.
        balance: A class has the weight `count ** -balance`.
        subsamples: Whether to subsample the frequent classes of a large training part.
    """

    has_threshold = True  # Whether two classes are decided by a fitted threshold.

    def __init__(
        self, classes: tuple[Any, ...], training: Examples, balance: float, subsamples: bool = True
    ) -> None:
        self.classes = classes
        self.rare_class = None
        if len(classes) == 2:  # In a tie it is the second.
            self.rare_class = int(2 * training.target.sum() <= len(training))
        self._kept_fraction = torch.ones(len(classes))
        if subsamples:
            members = [np.flatnonzero(training.target == c) for c in range(len(classes))]
            frequent_count = sum(len(rows) > 0.01 * len(training) for rows in members)
            limit = MAX_TRAINING_EXAMPLES // max(frequent_count, 2)
            kept = [rows[subsample_indices(len(rows), limit)] for rows in members]
            training = training[np.sort(np.concatenate(kept))]
            fractions = [min(limit / max(len(rows), 1), 1) for rows in members]
            self._kept_fraction = torch.tensor(fractions)
        self.training = training
        counts = torch.from_numpy(np.bincount(training.target, minlength=len(classes))).clamp_min(1)
        self.class_weight = counts.float() ** -balance
        self.mean = (self.class_weight * counts).log().log_softmax(0)  # The best constant output.
        self.deviation = 1.0

    def create_batch(
        self, query: Query | KeyTimeQuery, targets: Array, head_inputs: tuple[object, ...]
    ) -> Batch:
        device = query.features.device
        class_weight = upload(self.class_weight, device)
        return ClassBatch(query, upload(targets, device), head_inputs, class_weight=class_weight)

    def fit_calibration(
        self, output: Tensor, targets: Array, is_weighted: bool = True
    ) -> Calibration:
        weight = self._kept_fraction * (self.class_weight if is_weighted else 1)
        return Calibration.fit(output, torch.from_numpy(targets), weight, self.has_threshold)

    def validate(self, output: Tensor, targets: Array) -> Validation:
        """The error is the log loss, which has low variance even with few positives."""
        calibration = self.fit_calibration(output, targets)
        scores = self.score(output, targets, calibration)
        probability = compute_probabilities(output, calibration)[np.arange(len(targets)), targets]
        log_loss = -float(probability.clamp_min(1e-12).log().mean())
        return Validation(scores.get("pr_auc", scores["macro_f1"]) or 0.0, log_loss)

    def score(self, output: Tensor, targets: Array, calibration: Calibration | None) -> Scores:
        """With few classes it adds `f1_by_class`, which is 0 for an absent class."""
        decisions = decide_classes(output, calibration)
        scores = self.score_decisions(decisions, targets)
        if len(self.classes) > MAX_LISTED_CLASSES:
            return scores
        f1 = metrics.compute_f1_by_class(targets, decisions.label, len(self.classes))
        by_class = dict(zip(map(str, self.classes), np.nan_to_num(f1).tolist(), strict=True))
        if self.classes == SIGNS:
            scores["negative_f1"] = by_class["negative"]
        return scores | {"f1_by_class": by_class}

    def score_decisions(self, decisions: Decisions, targets: Array) -> Scores:
        """Return F1 in percent, the ranking scores of the `rare_class`, and `confusion`."""
        label, _, probabilities = decisions
        scores: Scores = dict(metrics.compute_f1(targets, label))
        if self.rare_class is not None:
            is_rare = targets == self.rare_class
            probability = probabilities[:, self.rare_class]
            sides = probability[is_rare], probability[~is_rare]
            has_both = all(map(len, sides))
            scores["roc_auc"] = metrics.compute_roc_auc(*sides) if has_both else None
            scores["pr_auc"] = metrics.compute_average_precision(*sides) if has_both else None
            scores["calibration_error"] = metrics.compute_calibration_error(probability, is_rare)
        if class_count := probabilities.shape[1]:
            scores["confusion"] = metrics.compute_confusion(targets, label, class_count).tolist()
        return scores

    def describe(self) -> Scores:
        names = [*map(str, self.classes)]
        entries: Scores = {"classes": names} if len(names) <= MAX_LISTED_CLASSES else {}
        if self.rare_class is not None:
            entries["rare_class"] = names[self.rare_class]
        return entries


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaredErrorBatch(Batch):
    """The output is [examples, 1]. The loss is the squared error over the targets' variance."""

    deviation: float

    def loss(self, output: Tensor) -> Tensor:
        return ((output[:, 0] - self.target) / self.deviation).square().mean().float()


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonBatch(Batch):
    """The loss is the Poisson deviance. The mean minimizes it, and no outlier dominates it."""

    mean: float

    def loss(self, output: Tensor) -> Tensor:
        predicted, target = output[:, 0] / self.mean + 1e-6, self.target / self.mean
        log_ratio = target.xlogy(target) - target * predicted.log()
        return 2 * (log_ratio - target + predicted).mean().float()


class Regression(Objective):
    """The output is [examples, 1], in the unit of the targets."""

    def __init__(self, training: Examples, is_nonnegative: bool) -> None:
        self.is_nonnegative = is_nonnegative
        self.training = training[subsample_indices(len(training), MAX_TRAINING_EXAMPLES // 2)]
        self.mean = torch.tensor(self.training.target.mean())
        self.deviation = float(self.training.target.std()) or 1.0

    def create_batch(
        self, query: Query | KeyTimeQuery, targets: Array, head_inputs: tuple[object, ...]
    ) -> Batch:
        target = upload(targets, query.features.device)
        if self.is_nonnegative:
            return PoissonBatch(query, target.clamp_min(0), head_inputs, mean=float(self.mean))
        return SquaredErrorBatch(query, target, head_inputs, deviation=self.deviation)

    def validate(self, output: Tensor, targets: Array) -> Validation:
        error = self.score(output, targets, None)["rmse"]
        return Validation(error, error)

    def score(self, output: Tensor, targets: Array, calibration: Calibration | None) -> Scores:
        error = output[:, 0].numpy() - targets
        return {"mae": float(np.abs(error).mean()), "rmse": float(np.sqrt((error**2).mean()))}


@dataclass(frozen=True, eq=False, kw_only=True)
class HazardBatch(Batch):
    """The target is each interval, and the loss its negative log-likelihood."""

    hazard: Hazard

    def loss(self, output: Tensor) -> Tensor:
        integral, intensity = self.hazard.integrate(output, self.target)
        return (integral - intensity.log()).mean()


@dataclass(eq=False)
class TimeToEvent(Objective):
    """The head's output is a piecewise constant hazard, which is decoded to the median interval."""

    hazard: Hazard
    training: Examples

    def create_batch(
        self, query: Query | KeyTimeQuery, targets: Array, head_inputs: tuple[object, ...]
    ) -> Batch:
        target = upload(targets, query.features.device).float()
        return HazardBatch(query, target, head_inputs, hazard=self.hazard)

    def decode(self, output: Tensor, examples: Examples) -> Tensor:
        return self.hazard.compute_median(output, output.new_zeros(len(output)))

    def validate(self, output: Tensor, targets: Array) -> Validation:
        error = self.score(output, targets, None)["mae"]
        return Validation(error, error)

    def score(self, output: Tensor, targets: Array, calibration: Calibration | None) -> Scores:
        errors = np.abs(output.numpy() - targets)
        return {"mae": float(errors.mean()), "median_error": float(np.median(errors))}


def create_columns(
    output: Tensor, classes: tuple[Any, ...], calibration: Calibration | None
) -> dict[str, Any]:
    """Return the columns of a prediction. Without `classes`, `label` is the number."""
    if not classes:
        return {"label": output[:, 0].numpy()}
    return decide_classes(output, calibration).to_columns(classes)
