"""Scores as terminal output and as entries of zoo cards. This module does not import torch."""

from typing import TYPE_CHECKING, Any

from signn_sj.cli.common import format_table
from signn_sj.utils.score_names import (
    METRICS,
    MetricFormat,
    format_baseline_name,
    get_part_scores,
    get_reported_metrics,
    get_reported_part,
)

if TYPE_CHECKING:
    from signn_sj.tasks import Task


_SPIKE_RATE = MetricFormat("spike rate", 1)


def describe_scores(report: dict[str, Any], name: str, task: "Task | type[Task]") -> str:
    """Return a table of the model `name` and its baselines, followed by notes and timings."""
    counts = report["examples"]
    part = get_reported_part(report)
    metrics = get_reported_metrics(report)

    def format_scores(model_report: dict[str, Any]) -> list[str]:
        scores = get_part_scores(part, model_report)
        return [
            "-" if scores.get(key) is None else metric.format_value(scores[key])
            for key, metric in metrics.items()
        ]

    header = f"{counts[part]:,} {part} {task.example_name}"
    rows = [[header, *(metric.title for metric in metrics.values())]]
    if "deviation" in report:
        rows.append([f"{name}, mean of {len(report['runs'])} seeds", *format_scores(report)])
        rows.append(["their deviation", *format_scores(report["deviation"])])
    else:
        rows.append([name, *format_scores(report)])
    for baseline in (report["baseline"], *report.get("other_baselines", ())):
        rows.append(
            [f"{format_baseline_name(baseline['model'])} (baseline)", *format_scores(baseline)]
        )

    lines = [format_table(rows)]
    if "rare_class" in report:
        confusion = get_part_scores(part, report)["confusion"]
        lines += _describe_rare_class(report["classes"], report["rare_class"], confusion)
    if part != "test":
        lines.append("The epoch was chosen on these; --train-ratio or --test-from keeps a test.")
    if note := report.get("note", task.score_note):
        lines.append(note)
    if "in_units" in report:
        lines += _describe_signal_errors(report, name, part)
    if report.get("spike_rate") is not None and not report.get("spike_rates"):
        lines.append(f"The neurons fire at {report['spike_rate']:.1%} of their steps.")
    lines.append(
        f"Seconds measured now ({report['backend']}): {_format_timings(report['seconds'])}"
    )
    if training_seconds := report.get("training_seconds"):
        lines.append(
            f"Seconds that the checkpoint recorded in training: {_format_timings(training_seconds)}"
        )
    return "\n".join(lines)


def _format_timings(seconds: dict[str, float]) -> str:
    return ", ".join(f"{step} {value:.2f}" for step, value in seconds.items())


def _describe_signal_errors(report: dict[str, Any], name: str, part: str) -> list[str]:
    """Return a table for each signal, with the errors of the model and the best baseline."""
    baseline = report["baseline"]
    model_errors, baseline_errors = (
        get_part_scores(part, model_report)["in_units"] for model_report in (report, baseline)
    )
    baseline_title = format_baseline_name(baseline["model"])
    lines = []
    for signal in model_errors:
        sides = model_errors[signal], baseline_errors[signal]
        by_step = zip(*(side["by_step"] for side in sides), strict=True)
        steps = {
            f"{step_ahead} ahead": error_pair for step_ahead, error_pair in enumerate(by_step, 1)
        }
        rows = [
            [f"{signal}, in its unit", f"{name}: RMSE", "MAE", f"{baseline_title}: RMSE", "MAE"]
        ]
        for label, error_pair in (steps | ({"all steps": sides} if len(steps) > 1 else {})).items():
            errors = [side[key] for side in error_pair for key in ("rmse", "mae")]
            rows.append([label, *("-" if error is None else f"{error:#.4g}" for error in errors)])
        lines += ["", format_table(rows)]
    return [*lines, ""]


def _describe_rare_class(classes: list[str], rare: str, confusion: list[list[float]]) -> list[str]:
    share = sum(confusion[classes.index(rare)]) / sum(map(sum, confusion))
    header = ["", *(f"called {name}" for name in classes)]
    rows = [
        [f"truly {name}", *(f"{count:,.0f}" for count in row)]
        for name, row in zip(classes, confusion, strict=True)
    ]
    chance = f"PR-AUC is for the class {rare}. Guessing would get its share, {share:.3g}."
    return ["", format_table([header, *rows]), "", chance]


def get_card_scores(report: dict[str, Any]) -> dict[str, float]:
    """Return the entries of an `eval` report that a zoo card records."""
    scores = {key: report[key] for key in METRICS if key in report}
    baseline = {
        f"baseline_{key}": report["baseline"][key] for key in scores if key in report["baseline"]
    }
    rate = {} if report["spike_rate"] is None else {"spike_rate": 100 * report["spike_rate"]}
    return scores | baseline | rate


def get_score_digits(key: str) -> int:
    return METRICS.get(key.removeprefix("baseline_"), _SPIKE_RATE).digits


def matches_card(scores: dict[str, float], expected: dict[str, float]) -> bool:
    return all(
        abs(scores[key] - value) <= 10 ** -get_score_digits(key) for key, value in expected.items()
    )


def select_reproducible_scores(
    expected: dict[str, float], report: dict[str, Any]
) -> dict[str, float]:
    """Omit a card's boosted-tree scores, which depend on the scikit-learn version."""
    has_trees = report["baseline"]["model"] == "boosted_trees"
    return {k: v for k, v in expected.items() if not (has_trees and k.startswith("baseline_"))}


def format_card_cells(scores: dict[str, float]) -> list[str]:
    """Return the first two metrics' titles, model scores and baseline scores, and the spike rate."""
    keys = [key for key in METRICS if key in scores][:2]
    sides = (
        " / ".join(METRICS[k].format_value(scores[side + k]) for k in keys)
        for side in ("", "baseline_")
    )
    rate = f"{scores['spike_rate']:.1f}%" if "spike_rate" in scores else "-"
    return [" / ".join(METRICS[key].title for key in keys), *sides, rate]
