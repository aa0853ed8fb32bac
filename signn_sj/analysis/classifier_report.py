"""The report's section on a classifier: confusion matrix, precision and recall, and calibration."""

import numpy as np
import pandas as pd

from signn_sj.analysis import figures
from signn_sj.analysis.page import Page
from signn_sj.evaluation.metrics import (
    compute_calibration_error,
    compute_confusion,
    get_calibration_bins,
)
from signn_sj.evaluation.objectives import ClassPredictions
from signn_sj.utils.array_types import Array

_MAX_CURVE_POINTS = 200


def add_classifier_section(
    page: Page, result: ClassPredictions, example_description: str, rare_class: str | None
) -> None:
    """`rare_class` is the name of the minority class of a binary task."""
    names = [str(name) for name in result.classes]
    answers = result.answers
    page.begin_section(
        "Errors and probabilities", f"These are the answers for the {example_description}."
    )
    if answers.listed.shape[1]:
        _add_confusion_matrix(
            page, compute_confusion(result.truth, answers.label, len(names)), names
        )
        by_size = np.argsort(-np.bincount(result.truth, minlength=len(names)), kind="stable")
        plotted = by_size if rare_class is None else [names.index(rare_class)]
        curves = {
            names[index]: _compute_precision_recall(result.truth == index, answers.listed[:, index])
            for index in plotted[: figures.MAX_COLORED_CLASSES]
            if index in result.truth
        }
        if curves:
            page.save_tables(precision_recall=pd.concat(curves, names=["class"]).reset_index(0))
            caption = "Precision and recall, as the threshold on a class's probability falls"
            page.add_figure("precision_recall", caption, figures.plot_precision_recall(curves))

    if rare_class is None:
        subject = "the predicted class"
        probability = answers.probability
        is_true = result.truth == answers.label
    else:
        subject = f"the class {rare_class}"
        probability = answers.listed[:, names.index(rare_class)]
        is_true = result.truth == names.index(rare_class)
    outcomes = pd.DataFrame({"probability": probability, "came_true": is_true})
    by_bin = outcomes.groupby(get_calibration_bins(probability))
    bins = by_bin.mean().assign(examples=by_bin.size())
    page.save_tables(calibration=bins)
    error = 100 * compute_calibration_error(probability, is_true)
    caption = f"Calibration: the probability of {subject} is off by {error:.1f} points on average"
    page.add_figure("calibration", caption, figures.plot_calibration(bins))


def _add_confusion_matrix(page: Page, counts: Array, names: list[str]) -> None:
    table = pd.DataFrame(counts, names, names).add_prefix("called ")
    page.save_tables(confusion=table.reset_index(names="class"))
    page.add_subheading("Confusion matrix")
    page.add_text("Each row is a true class, and each column a predicted class.")
    rows = [["True class", "Recall", *names]]
    for index, row in enumerate(counts):
        recall = f"{row[index] / row.sum():.1%}" if row.any() else "-"
        rows.append([names[index], recall, *(f"{count:,}" for count in row)])
    page.add_cells(rows)


def _compute_precision_recall(is_positive: Array, probability: Array) -> pd.DataFrame:
    """Return one class's curve, subsampled to about `_MAX_CURVE_POINTS` levels of recall."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, threshold = precision_recall_curve(is_positive, probability)
    curve = pd.DataFrame({"threshold": threshold}).assign(
        precision=precision[:-1], recall=recall[:-1]
    )
    level = (curve["recall"] * _MAX_CURVE_POINTS).round()
    return curve[~level.duplicated(keep="last") & (curve["recall"] > 0)]
