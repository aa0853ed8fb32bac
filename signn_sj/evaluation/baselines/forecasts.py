"""The baselines of a forecast: the latest value, and least squares on a few lags."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from signn_sj.features.series import Series

# From each window's first step ahead to [windows, horizon, N, F].
type Forecast = Callable[[Tensor], Tensor]


def forecast_persistence(series: Series, lags: int, starts: Tensor) -> Tensor:
    """Return the latest known value within the lags, or else the mean."""
    past = series.get_window(starts, range(-lags, 0)).flip(1)
    return past.gather(1, (~past.isnan()).byte().argmax(1, keepdim=True)).nan_to_num()


class LinearForecast:
    """For each signal one model for all nodes, fitted before the step `stop`. Missing lags are the mean."""

    def __init__(self, series: Series, lags: int, horizon: int, stop: int) -> None:
        self.series = series
        self.past = range(-lags, 0)
        gram: Any = 1e-6 * torch.eye(lags, dtype=torch.float64, device=series.values.device)
        moments: Any = 0
        for starts in torch.arange(lags, stop).split(series.get_window_batch_size(lags)):
            x = series.get_window(starts, self.past).nan_to_num().double()
            y = series.get_window(starts, range(horizon), stop).double()
            gram = gram + torch.einsum("bhnf,bsnf,btnf->fhst", (~y.isnan()).double(), x, x)
            moments = moments + torch.einsum("bhnf,bsnf->fhs", y.nan_to_num(), x)
        solution = torch.linalg.solve(gram, moments[..., None])[..., 0]
        self.weights = solution.mT.float()  # [F, lags, horizon]

    def __call__(self, starts: Tensor) -> Tensor:
        x = self.series.get_window(starts, self.past).nan_to_num()
        return torch.einsum("btnf,fth->bhnf", x, self.weights)
