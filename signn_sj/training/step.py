"""The gradients of one batch: on any device, in one process or in several."""

import os
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from signn_sj.engine.query import KeyTimeQuery, Query
from signn_sj.model import Model
from signn_sj.models.network import Batch
from signn_sj.nn.hooks import is_monitored
from signn_sj.nn.neurons import get_neurons
from signn_sj.nn.stepping import has_kernel
from signn_sj.ops.backends import is_traced, resolve_backend
from signn_sj.ops.padding import NO_PADDING, Padding
from signn_sj.tasks import Loader
from signn_sj.training.replay import Replayer
from signn_sj.utils import distributed

type ParameterGradients = list[Tensor | None]
_REPLAYABLE_PACKAGES = ("signn_sj.", "torch.nn.", "spikingjelly.activation_based.surrogate")


def is_replayable(model: Model) -> bool:
    """Whether a CUDA graph may replace the model's Python code. It never skips a user's code."""
    if model.device.type != "cuda" or os.environ.get("SIGNN_CUDA_GRAPHS") != "1":
        return False
    if model.engine != "fast" or is_traced() or (model.encoder and model.encoder.spike_penalty):
        return False
    prototype = next(model.parameters())
    return (
        resolve_backend("auto", prototype) == "cupy"
        and all(
            type(x).__module__.startswith(_REPLAYABLE_PACKAGES)
            for x in (model.task, *model.modules())
        )
        and not any(is_monitored(module) or "forward" in vars(module) for module in model.modules())
        and not any(parameter._backward_hooks for parameter in model.parameters())
        and all(has_kernel(neuron, prototype) for neuron in get_neurons(model).values())
    )


def _describe_model(model: nn.Module) -> Hashable:
    """Return the values that a CUDA graph holds constant, and that a callback may change."""
    attributes = [
        value
        for module in model.modules()
        for value in (module, *vars(module).values())
        if isinstance(value, (int, float, str, nn.Module))
    ]
    tensors = (*model.parameters(), *model.buffers())
    return *attributes, *((tensor.data_ptr(), tensor.requires_grad) for tensor in tensors)


class GradientStep:
    """Sets the model's gradients from one batch. The host never waits for the device in it."""

    def __init__(self, model: Model, loader: Loader[Any]) -> None:
        self.model = model
        self.loader = loader
        self.precision = model.settings.training.precision
        self.replayer: Replayer[tuple[Tensor, ParameterGradients]] | None = None
        self._replayed_model: Hashable = None
        self._padding = Padding()
        self._parameters = list(model.parameters())

    @contextmanager
    def run_epoch(self) -> Iterator[None]:
        """A context manager around the steps of an epoch. It applies the precision and the padding."""
        model = self.model
        description = _describe_model(model) if is_replayable(model) else None
        if description != self._replayed_model:
            self.replayer = Replayer(model.device) if description else None
            self._replayed_model = description
        with ExitStack() as restore:
            if self.precision == "tf32" and model.device.type == "cuda":
                previous = torch.get_float32_matmul_precision()
                restore.callback(torch.set_float32_matmul_precision, previous)
                torch.set_float32_matmul_precision("high")
            restore.callback(setattr, model, "uses_bfloat16", False)
            model.uses_bfloat16 = self.precision == "bfloat16"
            restore.callback(setattr, self.loader, "padding", NO_PADDING)
            self.loader.padding = self._padding if self.replayer else NO_PADDING
            yield

    def compute_gradients(self, context: object, examples: Tensor) -> Tensor:
        """Set each parameter's `grad`, and return the batch's mean loss."""
        shard = distributed.shard_batch(examples) if distributed.world_size > 1 else examples
        # A process whose shard is empty must still take part in the sum.
        batch = self.loader.batch(context, shard if len(shard) else examples[:1])
        if self.replayer and (prepared := self._prepare_batch(batch)):
            loss, gradients = self.replayer.run(self._differentiate, prepared)
        else:
            loss, gradients = self._differentiate(batch)
        if distributed.world_size > 1:
            weight = batch.weight if len(shard) else 0
            loss, gradients = self._average_over_ranks(loss, gradients, weight)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        return loss

    def _prepare_batch(self, batch: Batch) -> Batch | None:
        """Do the host's work for `batch`. Return None if the encoder cannot separate that work."""
        if not isinstance(batch.query, (Query, KeyTimeQuery)):
            return batch
        encoder = self.model.encoder
        call = encoder.prepare(batch.query, self._padding["encoder"]) if encoder else None
        return call and replace(batch, query=call)

    def _differentiate(self, batch: Batch) -> tuple[Tensor, ParameterGradients]:
        for parameter in self._parameters:
            parameter.grad = None
        loss = self.model.loss(batch)
        loss.backward()
        return loss.detach(), [parameter.grad for parameter in self._parameters]

    def _average_over_ranks(
        self, loss: Tensor, gradients: ParameterGradients, weight: Tensor | float
    ) -> tuple[Tensor, ParameterGradients]:
        """Return the means over the whole batch, by one all-reduce of each shard's weighted values."""
        trained = [p for p in self._parameters if p.requires_grad]
        values = [
            torch.zeros_like(parameter) if gradient is None else gradient
            for parameter, gradient in zip(self._parameters, gradients, strict=True)
            if parameter.requires_grad
        ]
        flat = torch.cat([value.flatten() for value in (*values, loss, torch.ones_like(loss))])
        total = distributed.all_reduce(flat.mul_(weight))
        *means, mean_loss = (total[:-1] / total[-1]).split([*map(torch.numel, trained), 1])
        by_parameter = {p: mean.view_as(p).to(p) for p, mean in zip(trained, means, strict=True)}
        return mean_loss[0], [by_parameter.get(parameter) for parameter in self._parameters]
