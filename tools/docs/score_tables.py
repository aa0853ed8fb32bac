"""Formatting of run records as the cells of a score table."""

import statistics
from collections.abc import Callable

from signn_sj.utils.score_names import METRICS
from tools.experiments.records import Record, Run
from tools.experiments.tables import BaselineRow, Column, ModelRow, PublishedRow, Table

_FORMATTERS: dict[str, Callable[[float], str]] = {
    **{key: metric.format_value for key, metric in METRICS.items()},
    **dict.fromkeys(("rmse_in_unit", "mae_in_unit", "mae_days"), "{:.2f}".format),
    **dict.fromkeys(("mae", "rmse"), lambda x: f"{x:.{3 if x < 10 else 2 if x < 100 else 0}f}"),
    **dict.fromkeys(("energy_pj", "plain_energy_pj"), lambda pj: f"{pj / 1e9:.3g} mJ"),
    "median_error_hours": "{:.1f}".format,
    "explained_ratio": "{:.1f} times".format,
    "spike_rate": "{:.1%}".format,
    "dense_macs": lambda count: f"{count / 1e9:.1f} G",
}


def _format_cell(column: Column, run_scores: list[dict[str, float]]) -> str:
    """Format the mean of each score over `run_scores`, and the standard deviation of the main score."""
    keys = column.scores.split()
    if not run_scores or keys[0] not in run_scores[0]:
        return ""
    means = {key: _FORMATTERS[key](statistics.mean(run[key] for run in run_scores)) for key in keys}
    main_key = "micro_f1" if "micro_f1" in keys else keys[0]
    if len(run_scores) > 1 and main_key in (*METRICS, "mae_days") and main_key != "macro_f1":
        deviation = statistics.stdev(run[main_key] for run in run_scores)
        decimals = len(means[main_key].partition(".")[2])
        means[main_key] += f" ±{deviation:.{decimals}f}"
    return " / ".join(means.values())


def format_scores(table: Table, records: dict[Run, Record]) -> list[list[str]]:
    """Return the header and the rows of `table`. Raise `KeyError` for a run without a record."""
    first_row = table.model_rows[0]

    def get_scores(row: ModelRow | BaselineRow, column: Column) -> list[dict[str, float]]:
        if isinstance(row, ModelRow):
            return [records[run]["scores"] for run in row.list_runs(column)]
        return [records[first_row.list_runs(column)[0]]["baselines"][row.name]]

    rows = [[table.title, *(column.title for column in table.columns)]]
    for row in table.rows:
        if isinstance(row, PublishedRow):
            rows.append([row.label, *row.cells])
        else:
            rows.append([row.label, *(_format_cell(c, get_scores(row, c)) for c in table.columns)])
    return [list(row) for row in zip(*rows, strict=True)] if table.is_transposed else rows
