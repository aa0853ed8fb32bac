"""Training, scoring and saving a model for a graph."""

import hashlib
import json
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np
import torch

from signn_sj.checkpoint import storage
from signn_sj.checkpoint.storage import Checkpoint
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.hashing import mix
from signn_sj.data.io import atomic
from signn_sj.errors import InputError, translate_system_errors
from signn_sj.factory import Start, build_model, create_validated_model, initialise_model
from signn_sj.model import Model
from signn_sj.recipes import change_settings, get_effective_settings
from signn_sj.scoring import create_report
from signn_sj.tasks.splitting import SplitSpec
from signn_sj.training.loop import EpochCallback, Trainer
from signn_sj.training.progress import TrainingState, find_best_epoch
from signn_sj.utils import distributed
from signn_sj.utils.devices import check_device, read_clock
from signn_sj.utils.paths import expand_user_path
from signn_sj.utils.zoo_index import CONFIG_FILE, PROGRESS_FILE


@translate_system_errors()
@torch.inference_mode(False)
@torch.enable_grad()
def train(
    graph: TemporalGraph,
    model: str | None = None,
    *,
    task: str | None = None,
    out: str | Path | None = None,
    train_ratio: float | None = None,
    test_from: object = None,
    split: object = None,
    init: Start | None = None,
    device: str | torch.device = "cpu",
    engine: str = "fast",
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    callback: EpochCallback | None = None,
    **settings: object,
) -> Model:
    """Train a model on a graph, and score it.

    Args:
        graph: The training graph, from `read_edges` or `load_dataset`.
        model: The name of a model, such as `"signn"`. `None` chooses `"signn_plus"` for fixed
            classes on a graph of fewer than 100,000 nodes without edge features, `"blocks"` for a
            forecast, and otherwise `"signn_event"`.
        task: `"node"`, `"outcome"`, `"link"`, `"edge"`, `"time"`, `"forecast"`, or the name of a
            task that you have registered. The default is `"forecast"` if the graph has signals,
            `"node"` or `"edge"` if its nodes or edges have labels, and otherwise `"link"`. If the
            nodes' labels have dates or are numbers, `"node"` becomes `"outcome"`.
        out: A new or empty directory for the checkpoint. The progress is saved there after every
            epoch, for `resume`. By default nothing is saved.
        train_ratio: The share of the labelled nodes, or for a task that is split by time of the
            period, that is used for training and validation. The rest is the test. A named dataset
            has its own default. Any other graph has no test unless `train_ratio`, `test_from` or
            `split` is given, and at most one of those may be.
        test_from: The time or the date at which the test starts, for a task that is split by time.
        split: Your own split of the nodes: a path or a DataFrame with the columns `node` and
            `part`, where a part is `train`, `validation` or `test`.
        init: A checkpoint's directory, a zoo name or a `Model` to start from. The new model takes its
            weights and settings, and is not tested on anything that it was trained on.
        device: The device to train on.
        engine: `"fast"` computes all snapshots at once. `"dgl"` runs one whole DGL snapshot after
            the other, which is slower and samples no neighbours.
        resume: Whether to continue the interrupted run in `out`. The data and the settings must be
            the same as before.
        overwrite: Whether to replace the run in `out`.
        progress: Whether to draw a progress bar.
        callback: A function that is called after each epoch as `callback(model, entry)`. The model
            then has the weights that were validated, and `entry` is the epoch's entry of
            `Model.history`.
        settings: The settings that should differ from the model's own, such as `epochs=5` or
            `hidden=(64, 32)`. A setting that the model does not read is an error. `neuron` may also
            be a function from a number of channels to a neuron, and `encoder` a module or a
            function from a `Shape` to one.

    Returns:
        The model of the best epoch on validation, in evaluation mode. Its `report` has its scores,
        and its `history` has each epoch's.
    """
    device = check_device(device)
    directory = None if out is None else expand_user_path(out)
    if resume and (overwrite or out is None):
        raise InputError("`resume=True` requires `out=`, and excludes `overwrite=True`.")
    split_spec = SplitSpec(train_ratio, test_from, split)
    result = create_validated_model(graph, model, task, split_spec, init, settings, engine).to(
        device
    )
    is_tf32_requested = "precision" in settings and result.settings.training.precision == "tf32"
    if is_tf32_requested and device.type != "cuda":
        raise InputError('precision=tf32 needs `device="cuda"`. Use `precision=float32`.')
    if directory:
        storage.protect_inputs(result.source, directory)
    run_hash = _hash_run(result.to_checkpoint(), graph)
    if len(set(distributed.all_gather(run_hash))) > 1:
        raise InputError("The processes have different data or settings. Pass the same to all.")
    resume = distributed.has_restarted() or resume
    locks = ExitStack()

    def open_directory() -> Checkpoint | TrainingState | None:
        """Lock `directory`, and return this run's saved state if there is one."""
        if directory is None:
            return None
        locks.enter_context(atomic.lock_directory(directory))
        if resume and (directory / PROGRESS_FILE).exists():
            return TrainingState.read(directory / PROGRESS_FILE, run_hash, graph)
        if overwrite:
            (directory / PROGRESS_FILE).unlink(missing_ok=True)
            return None
        return _read_finished_run(directory, graph, run_hash, resume)

    def save_state(state: TrainingState) -> None:
        if directory:
            distributed.run_on_rank_zero(
                lambda: state.write(directory / PROGRESS_FILE, run_hash, result.schema.history)
            )

    def save_checkpoint() -> None:
        if directory:
            storage.write(result.to_checkpoint(), directory)
            (directory / PROGRESS_FILE).unlink(missing_ok=True)

    with locks, _fork_rng(device), result.using(engine):
        saved = distributed.run_on_rank_zero(open_directory)
        if isinstance(saved, Checkpoint):
            result.load_state_dict(saved.weights)
            result.vectors = saved.vectors
            result.calibration = saved.calibration
            result.report = saved.report
        else:
            fit_model(result, graph, saved, save_state, callback, progress and not distributed.rank)
            distributed.run_on_rank_zero(save_checkpoint)
    return result.eval()


def has_twin(model: Model) -> bool:
    """Whether the model has a non-spiking variant. SpikeNet, which outputs only spikes, has none."""
    return "activation" in get_effective_settings(model.settings)


def train_twin(model: Model, graph: TemporalGraph) -> Model:
    """Train and score the non-spiking variant of `model`, with its settings, seed and split."""
    settings = change_settings(model.settings.values(), {"activation": "none"})
    twin = build_model(graph, settings, model.schema, model.split, SplitSpec(), origin=None)
    twin.vectors = model.vectors
    with _fork_rng(model.device):
        fit_model(twin.to(model.device), graph)
    return twin


def _fork_rng(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def _read_finished_run(
    directory: Path, graph: TemporalGraph, run_hash: str, resume: bool
) -> Checkpoint | None:
    if resume and (directory / CONFIG_FILE).exists():
        checkpoint = storage.read(directory)
        if _hash_run(checkpoint, graph) != run_hash:
            difference = checkpoint.schema.history.describe_difference(graph)
            raise InputError(
                f"{directory} contains a different finished run.{difference} Choose another `out=`."
            )
        return checkpoint
    if not (resume and (directory / storage.NEXT_CONFIG).exists()):
        storage.validate_empty(
            directory, "`resume=True` continues a run, and `overwrite=True` replaces it"
        )
    return None


def fit_model(
    model: Model,
    graph: TemporalGraph,
    state: TrainingState | None = None,
    save_state: Callable[[TrainingState], None] = lambda state: None,
    callback: EpochCallback | None = None,
    show_progress: bool = True,
) -> None:
    """Train a new model, calibrate it, and fill its `report`."""
    start_time = read_clock(model.device)
    features = initialise_model(model, graph, show_progress)
    model.task.prepare_features(model, features)
    prepared_time = read_clock(model.device)
    epochs = []
    if model.settings.is_trained:
        trainer = Trainer(model, model.task.loader(model, features))
        if state:
            trainer.resume(state)
        trainer.fit(save_state, callback, show_progress)
        epochs = trainer.epochs
        model.report |= {
            "epochs": len(epochs),
            "best_epoch": find_best_epoch(epochs).epoch,
            "history": [epoch.to_json() for epoch in epochs],
        }
    model.task.calibrate(model, features)
    timings = {
        "features": prepared_time - start_time,
        "train": read_clock(model.device) - prepared_time,
        "epoch": statistics.median([epoch.seconds for epoch in epochs] or [0.0]),
    }
    model.report = create_report(model, features, timings) | model.report


def _hash_run(run: Checkpoint, graph: TemporalGraph) -> str:
    """Hash the settings and the data. Only a run with the same hash may resume another."""
    classes = {name: neuron["class"] for name, neuron in run.neurons.items()}
    description = json.dumps([run.settings, classes, run.origin, repr(run.schema)], sort_keys=True)
    labels = b"".join(array.tobytes() for array in run.split.to_arrays().values())
    labels += np.where(run.split.contains(graph, "train"), graph.labels, -1).tobytes()
    edge_labels = graph.edge_label if graph.edge_value is None else graph.edge_value
    if edge_labels is not None:
        edges = mix(graph.keys[graph.src] ^ graph.keys[graph.dst], graph.time.view(np.uint64))
        targets = edge_labels if graph.edge_rating is None else graph.edge_rating
        labels += np.sort(mix(edges, targets.astype(np.float64).view(np.uint64))).tobytes()
    if run.schema.labelled_types and graph.label_rows:
        labels += b"".join(column.tobytes() for column in graph.label_rows)
    if graph.signals:
        labels += np.nan_to_num(graph.signals.values, nan=np.inf).tobytes()
    return hashlib.sha256(description.encode() + labels).hexdigest()
