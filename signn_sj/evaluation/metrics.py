"""Classification and ranking metrics."""

import numpy as np

from signn_sj.utils.array_types import Array


def compute_f1_by_class(targets: Array, predicted: Array, class_count: int) -> Array:
    """In percent, and NaN for a class that occurs on neither side."""
    true_positives = np.bincount(targets[targets == predicted], minlength=class_count)
    occurrences = np.bincount(np.append(targets, predicted), minlength=class_count)
    return 200 * true_positives / np.where(occurrences, occurrences, np.nan)


def compute_confusion(targets: Array, predicted: Array, class_count: int) -> Array:
    """[classes, classes], whose rows are the true classes."""
    cells = targets * class_count + predicted
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, -1)


def compute_f1(targets: Array, predicted: Array) -> dict[str, float]:
    """In percent. The macro average is over the classes that occur on either side."""
    by_class = compute_f1_by_class(targets, predicted, max(targets.max(), predicted.max()) + 1)
    return {
        "macro_f1": float(np.nanmean(by_class)),
        "micro_f1": float(100 * (targets == predicted).mean()),
    }


def compute_average_precision(
    positive: Array,
    negative: Array,
    positive_weight: Array | float = 1,
    negative_weight: Array | float = 1,
) -> float:
    """The mean, over the positives, of the precision at their score."""
    positive_weight = np.broadcast_to(positive_weight, positive.shape)
    negative_weight = np.broadcast_to(negative_weight, negative.shape)

    def sum_weight_above(scores: Array, weight: Array) -> Array:
        order = scores.argsort()
        suffix_sums = np.append(weight[order][::-1].cumsum()[::-1], 0)
        return suffix_sums[np.searchsorted(scores[order], positive)]

    true_weight = sum_weight_above(positive, positive_weight)
    false_weight = sum_weight_above(negative, negative_weight)
    return float(np.average(true_weight / (true_weight + false_weight), weights=positive_weight))


def compute_roc_auc(positive: Array, negative: Array) -> float:
    """The probability that a positive scores above a negative. A tie counts half."""
    negative = np.sort(negative)
    below = np.searchsorted(negative, positive) + np.searchsorted(negative, positive, side="right")
    return float(below.mean() / (2 * len(negative)))


def get_calibration_bins(probability: Array) -> Array:
    """Return each probability's index among ten bins of equal width."""
    return np.digitize(probability, np.arange(1, 10) / 10)


def compute_calibration_error(probability: Array, outcome: Array) -> float:
    """The expected calibration error."""
    bins = get_calibration_bins(probability)
    return float(np.abs(np.bincount(bins, probability - outcome)).sum() / len(bins))


def compute_rank_metrics(rank: Array, weight: Array | None = None) -> dict[str, float]:
    """From the ranks of the true answers, which count from 1."""
    return {
        "mrr": float(np.average(1 / rank, weights=weight)),
        "hits_at_10": float(np.average(rank <= 10, weights=weight)),
    }
