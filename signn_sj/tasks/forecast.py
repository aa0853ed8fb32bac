"""Forecasts of the nodes' signals, beside persistence and a linear model."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from spikingjelly.activation_based import monitor
from torch import Tensor, nn

from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.signals import SignalSteps
from signn_sj.data.split import SnapshotSplit, Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.baselines.forecasts import Forecast, LinearForecast, forecast_persistence
from signn_sj.evaluation.evaluator import Measure, Scores, Validation, evaluate_splits
from signn_sj.evaluation.forecast_errors import ForecastErrors
from signn_sj.features.series import Series, get_window_batch_size
from signn_sj.models.heads.forecaster import Forecaster, ForecasterConfig
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.nn.neurons import Neuron
from signn_sj.tasks.base import Nodes, Task, register_task
from signn_sj.tasks.inference import choose_nodes
from signn_sj.tasks.loader import Loader
from signn_sj.utils import distributed
from signn_sj.utils.array_types import Array
from signn_sj.utils.memory import require_memory

BASELINE_LAGS = 8
_HUBER_DELTA = 0.5  # In standard deviations. Larger errors count by their size, not its square.


def _get_config(settings: Settings) -> ForecasterConfig:
    return cast(ForecasterConfig, settings.head)


@register_task
class ForecastTask(Task):
    """Each node's signals are standardised by their mean and deviation before the test."""

    name = "forecast"
    metric = "MSE"
    config = ForecasterConfig
    family = "signals"
    default_model = "blocks"
    dataset_train_ratio = 0.8
    splits_by_time = True
    reads_signals = True
    bytes_per_edge = 600
    example_name = "steps"
    score_note = "MSE and MAE above are in each node's standard deviations."
    split: SnapshotSplit

    @property
    def lags(self) -> int:
        return _get_config(self.settings).lags

    @property
    def horizon(self) -> int:
        return _get_config(self.settings).horizon

    @classmethod
    def workload(cls, graph: TemporalGraph, size: GraphSize, settings: Settings) -> Workload:
        assert graph.signals is not None
        config = _get_config(settings)
        signals = len(graph.signals.names)
        steps = max(config.lags, config.block_steps)
        width = max(config.hidden)
        element_count = max(size.nodes, min(2 * size.edges, size.nodes**2))
        windows = min(
            settings.training.batch_size, 8 * get_window_batch_size(config.lags, element_count)
        )
        floats = 12 * windows * element_count * steps * sum(config.hidden)
        if config.temporal == "conv":  # As one matrix over steps and features.
            floats += 4 * len(config.hidden) * steps**2 * width**2
        floats += 8 * config.block_steps * width * config.horizon * signals
        # The linear baseline's normal equations, and the products that they are summed from.
        values = get_window_batch_size(config.lags, element_count) * size.nodes
        floats += 6 * signals * config.horizon * config.lags * (config.lags + values)
        advice = "Lower `lags=N`, `horizon=N`, `block_steps=N` or `hidden=N`."
        return Workload(seeds=0, outputs=0, floats=floats, advice=advice)

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        if graph.signals is None:
            raise InputError("A forecast needs a table of the nodes' signals: give `signals=`.")
        known = (~np.isnan(graph.signals.values)).sum((1, 2))
        lags = _get_config(settings).lags
        known[:lags] = 0
        if np.count_nonzero(known) < 2:
            raise InputError(
                f"The signals have {len(known)} steps, and windows of {lags} leave nothing "
                "to learn from. Use fewer: `lags=N`."
            )
        return SnapshotSplit.from_counts(known, train_ratio)

    def make_head(self, width: int) -> Forecaster:
        nodes = len(self.schema.signal_nodes)
        return Forecaster(_get_config(self.settings), nodes, len(self.schema.signal_names))

    def _get_scaling(self, network: Network, graph: TemporalGraph) -> tuple[Array, Array]:
        head = cast(Forecaster, network.head)
        rows = self.schema.get_signal_rows(graph)
        mean, deviation = (x.cpu().numpy()[rows] for x in (head.mean, head.deviation))
        return np.where(rows[:, None] >= 0, mean, np.nan), deviation

    def _get_steps(self, graph: TemporalGraph) -> SignalSteps:
        assert graph.signals is not None
        assert self.schema.steps is not None
        return self.schema.steps.with_zone_of(graph.signals.steps)

    def create_series(self, network: Network, graph: TemporalGraph) -> Series:
        """The graph's signals, standardised, on the network's device."""
        assert graph.signals is not None
        mean, deviation = self._get_scaling(network, graph)
        values = (graph.signals.values - mean) / deviation
        return Series(graph, self._get_steps(graph), values, network.device)

    def initialise(self, network: Network, features: FeatureStore) -> None:
        """Fit the scaling, and start the head's linear part as the linear baseline."""
        graph = features.graph
        head = cast(Forecaster, network.head)
        assert graph.signals is not None
        before_test = graph.signals.values[: self.split.snapshots("validation").stop]
        mean, deviation = _compute_scaling(before_test[:, self.schema.get_signal_rows(graph) >= 0])
        head.mean.copy_(torch.from_numpy(mean))
        head.deviation.copy_(torch.from_numpy(deviation))
        stop = self.split.snapshots("train").stop
        linear = LinearForecast(self.create_series(network, graph), self.lags, self.horizon, stop)
        head.linear.data[:, : self.lags] = linear.weights

    def loader(self, network: Network, features: FeatureStore) -> "ForecastLoader":
        return ForecastLoader(self, network, features)

    def get_head_inputs(self, series: Series, starts: Tensor) -> tuple[object, ...]:
        """What the head reads to forecast from each of the steps `starts` on."""
        past = range(-self.lags, 0)
        return series.graph, series.get_window(starts, past), series.get_edge_weights(starts, past)

    def forecast(self, network: Network, series: Series, starts: Tensor) -> Tensor:
        """[starts, horizon, N, F], standardised and without gradients."""
        with network.inferring():
            return network.head(*self.get_head_inputs(series, starts))

    def compute_errors(self, series: Series, part: range, forecast: Forecast) -> ForecastErrors:
        """Over all known values of the part."""
        nodes, signals = series.values.shape[1:]
        sums = series.values.new_zeros(3, self.horizon, nodes, signals, dtype=torch.float64)
        shard = distributed.shard_batch(torch.tensor(part))
        for starts in shard.split(series.get_window_batch_size(self.lags)) if len(shard) else ():
            targets = series.get_window(starts, range(self.horizon), part.stop)
            is_known = ~targets.isnan()
            error = (forecast(starts) - targets).where(is_known, 0).double()
            sums += torch.stack([error.square().sum(0), error.abs().sum(0), is_known.sum(0)])
        return ForecastErrors(*distributed.all_reduce(sums).cpu().numpy())

    def score(self, network: Network, features: FeatureStore) -> Scores:
        """A model that kept no test share is tested on the steps that have come since, if any."""
        series = self.create_series(network, features.graph)
        parts = self.split.get_ranges(series.steps.stop)
        counts = {name: len(series.get_observed_steps(part)) for name, part in parts.items()}
        if not (counts["train"] and counts["validation"]):
            raise InputError(
                "The signals lack the steps that the model was trained on. Give them all."
            )

        _, deviation = self._get_scaling(network, features.graph)

        def measure(create_forecast: Callable[[int], Forecast], part: str) -> Scores:
            """`create_forecast` takes the step before which a baseline may be fitted."""
            stop = parts["test"].start if part == "test" else parts["train"].stop
            errors = self.compute_errors(series, parts[part], create_forecast(stop))
            in_units = errors.to_units(deviation, self.schema.signal_names)
            return errors.to_scores() | {"in_units": in_units}

        def create_baselines() -> dict[str, Measure]:
            baselines: dict[str, Callable[[int], Forecast]] = {
                f"linear_on_{count}_lags": partial(LinearForecast, series, count, self.horizon)
                for count in {min(BASELINE_LAGS, self.lags), self.lags}
            }
            baselines["persistence"] = lambda _: partial(forecast_persistence, series, self.lags)
            return {name: partial(measure, create) for name, create in baselines.items()}

        measure_model = partial(measure, lambda _: partial(self.forecast, network, series))
        neurons = monitor.OutputMonitor(network.head, Neuron, _count_spikes)
        try:
            scores = evaluate_splits(
                measure_model, create_baselines, counts, features.device, "mse"
            )
        finally:
            neurons.remove_hooks()
        spike_count, step_count = sum(neurons.records, torch.zeros(2))
        return scores | {"spike_rate": float(spike_count / step_count) if step_count else None}

    def predict(self, network: Network, features: FeatureStore, nodes: Nodes) -> pd.DataFrame:
        """`node`, `time`, and each signal in its own unit, for the `horizon` steps after the last one."""
        graph = features.graph
        indices = choose_nodes(graph, nodes).numpy()
        has_signals = self.schema.get_signal_rows(graph)[indices] >= 0
        if nodes is not None and not has_signals.all():
            name = graph.names[indices[has_signals.argmin()]]
            raise InputError(f"The node {name!r} has no signals.")
        indices = indices[has_signals]
        row_bytes = graph.bytes_per_result() + 32 * len(self.schema.signal_names)
        require_memory(
            len(indices) * self.horizon * row_bytes,
            f"The forecasts for {len(indices):,} nodes",
            "Choose some `nodes=`.",
        )
        series = self.create_series(network, graph)
        start = series.steps.stop
        mean, deviation = self._get_scaling(network, graph)
        standardised = self.forecast(network, series, torch.tensor([start]))[0].cpu().numpy()
        values = (standardised * deviation + mean)[:, indices].transpose(1, 0, 2)
        steps = self._get_steps(graph)
        times = steps.get_times(range(start, start + self.horizon))
        table = graph.node_table(indices.repeat(len(times)))
        table["time"] = steps.export_times(np.tile(times, len(indices)))
        signals = pd.DataFrame(values.reshape(len(table), -1), columns=self.schema.signal_names)
        return pd.concat([table, signals], axis=1)


def _compute_scaling(values: Array) -> tuple[Array, Array]:
    """Of [steps, N, F] over the steps. A series without any, or a constant one, gets usual values."""
    with warnings.catch_warnings(action="ignore"):  # They are of such series.
        mean = np.nanmean(values, 0)
        deviation = np.nanstd(values, 0)
        mean = np.where(np.isnan(mean), np.nan_to_num(np.nanmean(values, (0, 1))), mean)
        typical = np.nanmedian(np.where(deviation > 0, deviation, np.nan), 0)
    varies = deviation > 1e-12 * np.abs(mean)
    return mean, np.where(varies, deviation, np.nan_to_num(typical, nan=1))


def _count_spikes(spikes: Tensor) -> Tensor:
    return torch.tensor([float(spikes.count_nonzero()), spikes.numel()], dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class ForecastBatch(Batch):
    """The target and the output are [windows, horizon, N, F]. The target is NaN where missing."""

    is_robust: bool = False  # Whether the loss is Huber's, and not the squared error.

    @property
    def weight(self) -> Tensor:
        return (~self.target.isnan()).sum()

    def loss(self, output: Tensor) -> Tensor:
        error = (output - self.target.nan_to_num()) * ~self.target.isnan()
        if not self.is_robust:
            return error.square().sum() / self.weight
        total = nn.functional.smooth_l1_loss(
            error, torch.zeros_like(error), reduction="sum", beta=_HUBER_DELTA
        )
        return total / self.weight


class ForecastLoader(Loader[None]):
    """An example is the first step of a forecast."""

    def __init__(self, task: ForecastTask, network: Network, features: FeatureStore) -> None:
        super().__init__(network, features)
        self.task = task
        self.series = task.create_series(network, features.graph)
        self.train = task.split.snapshots("train")
        self.starts = self.series.get_observed_steps(self.train[task.lags :])

    def draw(self) -> list[tuple[None, Tensor]]:
        config = self.task.settings.training
        max_windows = 8 * self.series.get_window_batch_size(self.task.lags)
        size = min(config.batch_size, math.ceil(len(self.starts) / config.batches), max_windows)
        shuffled = self.starts[torch.randperm(len(self.starts))]
        return [(None, starts) for starts in shuffled.split(size)]

    def batch(self, context: None, examples: Tensor) -> ForecastBatch:
        targets = self.series.get_window(examples, range(self.task.horizon), self.train.stop)
        head_inputs = self.task.get_head_inputs(self.series, examples)
        is_robust = _get_config(self.task.settings).loss == "huber"
        return ForecastBatch(None, targets, head_inputs, is_robust)

    def validate(self) -> Validation:
        forecast = partial(self.task.forecast, self.network, self.series)
        steps = self.task.split.snapshots("validation")
        errors = self.task.compute_errors(self.series, steps, forecast)
        mse = errors.to_scores()["mse"]
        return Validation(mse, mse)
