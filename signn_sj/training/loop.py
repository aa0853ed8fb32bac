"""The training loop for every task and model, in one process or in several."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from signn_sj.checkpoint.storage import Json
from signn_sj.errors import InputError
from signn_sj.model import Model
from signn_sj.nn.neurons import get_neurons
from signn_sj.tasks import Loader, Validation
from signn_sj.training.muon import Muon
from signn_sj.training.progress import EpochResult, TrainingState, find_best_epoch
from signn_sj.training.step import GradientStep
from signn_sj.utils import distributed
from signn_sj.utils.devices import read_clock

_WARMUP_FRACTION = 0.15

type EpochCallback = Callable[[Model, Json], object]  # Gets the model and a `history` entry.


class Trainer:
    """The optimizers on a one-cycle schedule. It validates and keeps a moving average of the weights."""

    def __init__(self, model: Model, loader: Loader[Any]) -> None:
        self.model = model
        self.loader = loader
        self.config = model.settings.training
        self.step = GradientStep(model, loader)
        distributed.broadcast(model.state_dict().values())
        self.optimizers = _create_optimizers(model)
        self.average = _clone_weights(model.state_dict())
        self.best_weights: dict[str, Tensor] = {}
        self.epochs: list[EpochResult] = []

    def fit(
        self,
        save_state: Callable[[TrainingState], None],
        callback: EpochCallback | None,
        show_progress: bool,
    ) -> None:
        """Train until the last epoch or early stopping, and load the weights of the best epoch."""
        device = self.model.device
        with tqdm(
            total=self.config.epochs,
            initial=len(self.epochs),
            desc="Training",
            unit="epoch",
            disable=not show_progress,
        ) as bar:
            while not self._should_stop():
                start_time = read_clock(device)
                loss = self.run_epoch(len(self.epochs))
                seconds = read_clock(device) - start_time
                validation = self._validate()
                epoch = EpochResult(len(self.epochs) + 1, loss, *validation, seconds)
                self.epochs.append(epoch)
                if find_best_epoch(self.epochs) is epoch:
                    self.best_weights = _clone_weights(self.average)
                save_state(self._export_state())
                if callback:
                    with self._use_average_weights():
                        callback(self.model, epoch.to_json())
                metric = self.model.task.metric
                bar.set_postfix_str(f"validation {metric} {validation.score:.3g}", False)
                bar.update()
        self.model.load_state_dict(self.best_weights)

    def _should_stop(self) -> bool:
        if not self.epochs:
            return False
        epochs_since_best = len(self.epochs) - find_best_epoch(self.epochs).epoch
        return len(self.epochs) >= self.config.epochs or epochs_since_best >= self.config.patience

    def run_epoch(self, epoch: int) -> float:
        """Train on each batch of the zero-based `epoch`, and return the mean loss."""
        seed = self.model.settings.seed
        # Seeding each epoch makes a resumed run identical to an uninterrupted one.
        self._seed_generators(seed, epoch)
        self.model.train()
        batches = self.loader.draw()
        if distributed.rank:  # Ranks share the batches, but not the sampling and the dropout.
            self._seed_generators(seed, epoch, distributed.rank)
        total_loss = torch.zeros(1, device=self.model.device)
        weights = self.model.state_dict()
        with self.step.run_epoch():
            for i, (context, examples) in enumerate(batches):
                progress = (epoch + (i + 0.5) / len(batches)) / self.config.epochs
                total_loss += self.step.compute_gradients(context, examples)
                for optimizer in self.optimizers.values():
                    for group in optimizer.param_groups:
                        group["lr"] = self.config.lr * _compute_lr_factor(progress)
                    optimizer.step()
                span = self.config.averaging * progress * self.config.epochs * len(batches)
                self._update_average(weights, span)
        # Buffers, such as BatchNorm's statistics, depend on each rank's shards.
        buffers = weights.keys() & dict(self.model.named_buffers())
        distributed.broadcast(
            tensors[name] for name in sorted(buffers) for tensors in (weights, self.average)
        )
        return float(total_loss) / len(batches)

    def _seed_generators(self, *key: int) -> None:
        seed = hash(key) % 2**32
        if self.model.device.type != "cuda":
            torch.manual_seed(seed)
            return
        # `torch.manual_seed` formats a traceback per unused backend, as slow as a GPU step.
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)

    def _update_average(self, weights: dict[str, Tensor], span: float) -> None:
        """Update the exponential moving average, with a time constant of `span` steps."""
        averages = []
        latest = []
        for name, tensor in weights.items():
            if tensor.is_floating_point():
                averages.append(self.average[name])
                latest.append(tensor)
            else:  # A count, such as BatchNorm's.
                self.average[name].copy_(tensor)
        torch._foreach_lerp_(averages, latest, 1 / (1 + span))

    @contextmanager
    def _use_average_weights(self) -> Iterator[None]:
        latest = _clone_weights(self.model.state_dict())
        self.model.load_state_dict(self.average)
        try:
            yield
        finally:
            self.model.load_state_dict(latest)

    def _validate(self) -> Validation:
        with self._use_average_weights():
            # Every rank uses the result of rank 0, so that all stop at the same epoch.
            validation = distributed.all_gather(self.loader.validate())[0]
        is_finite = all(weights.isfinite().all() for weights in self.average.values())
        if not (is_finite and math.isfinite(validation.error)):
            raise InputError(
                f"Training diverged. Lower the learning rate: `lr={self.config.lr / 10:g}`"
            )
        return validation

    def _export_state(self) -> TrainingState:
        weights = {
            "now": _clone_weights(self.model.state_dict()),
            "average": self.average,
            "best": self.best_weights,
        }
        states = {
            f"{name}{i}": state
            for name, optimizer in self.optimizers.items()
            for i, state in optimizer.state_dict()["state"].items()
        }
        return TrainingState(self.epochs, weights | states)

    def resume(self, state: TrainingState) -> None:
        """Restore the state of an interrupted run."""
        groups = dict(state.groups)
        self.epochs = state.epochs
        self.model.load_state_dict(groups.pop("now"))
        self.average = {k: v.to(self.model.device) for k, v in groups.pop("average").items()}
        self.best_weights = groups.pop("best")
        for name, optimizer in self.optimizers.items():
            moments = {
                int(key.removeprefix(name)): tensors
                for key, tensors in groups.items()
                if key.startswith(name)
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _create_optimizers(model: Model) -> dict[str, torch.optim.Optimizer]:
    """Return AdamW, and with `optimizer=muon` also Muon for the encoder's linear layers."""
    config = model.settings.training
    modules = model.encoder.modules() if model.encoder and config.optimizer == "muon" else ()
    linear_layers = (module for module in modules if isinstance(module, nn.Linear))
    matrices = dict.fromkeys(p for x in linear_layers for p in x.parameters() if p.dim() == 2)
    others = [p for p in model.parameters() if p not in matrices]
    # Weight decay would bias the neurons' time constants and thresholds.
    undecayed = {p for neuron in get_neurons(model).values() for p in neuron.parameters()}
    groups: list[dict[str, Any]] = [
        {"params": [p for p in others if p not in undecayed]},
        {"params": [p for p in others if p in undecayed], "weight_decay": 0.0},
    ]
    optimizers: dict[str, torch.optim.Optimizer] = {
        "adamw": torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
    }
    if matrices:
        optimizers["muon"] = Muon(matrices, config.weight_decay)
    return optimizers


def _clone_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in weights.items()}


def _compute_lr_factor(progress: float) -> float:
    """Return the learning rate multiplier at `progress` in [0, 1]: cosine warmup, then decay."""
    if progress < _WARMUP_FRACTION:
        angle = 1 - progress / _WARMUP_FRACTION
    else:
        angle = (progress - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION)
    return (1 + math.cos(math.pi * angle)) / 2
