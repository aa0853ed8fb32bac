"""A forecast's errors: in each node's standard deviations, and in the user's units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from signn_sj.evaluation.evaluator import Scores
from signn_sj.utils.array_types import Array


class ForecastErrors(NamedTuple):
    """Sums over windows of the standardised errors. Each is [horizon, N, F]."""

    squares: Array
    absolutes: Array
    counts: Array  # Of the known values.

    def to_scores(self) -> Scores:
        count = self.counts.sum()
        return {
            "mse": float(self.squares.sum() / count),
            "mae": float(self.absolutes.sum() / count),
        }

    def to_units(self, deviation: Array, names: Sequence[str]) -> Scores:
        """For each signal that was measured: `rmse` and `mae`, and the same `by_step` ahead.

        Args:
            deviation: [N, F]. What the signals were divided by.
            names: Of the F signals.
        """
        sums = np.stack([self.squares * deviation**2, self.absolutes * deviation, self.counts])
        by_signal = sums.sum(2).transpose(2, 1, 0)
        return {
            name: _compute_means(*steps.sum(0))
            | {"by_step": [_compute_means(*step) for step in steps]}
            for name, steps in zip(names, by_signal, strict=True)
            if steps.any()
        }


def _compute_means(squares: float, absolutes: float, count: float) -> Scores:
    if not count:  # The part is shorter than the horizon.
        return {"rmse": None, "mae": None}
    return {"rmse": float((squares / count) ** 0.5), "mae": float(absolutes / count)}
