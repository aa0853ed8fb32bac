"""The three ways to get a `Model`: from a checkpoint, new, or new with a checkpoint's weights."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from signn_sj.checkpoint import storage
from signn_sj.checkpoint.storage import Checkpoint, Origin
from signn_sj.checkpoint.weights import hash_weights, load_weights
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.horizon import validate_horizon
from signn_sj.data.graph.temporal import require_graph
from signn_sj.data.io import datasets
from signn_sj.data.leakage import validate_undated_labels
from signn_sj.data.schema import Schema
from signn_sj.data.split import Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, translate_system_errors
from signn_sj.features.walks import compute_walk_vectors
from signn_sj.limits import validate_memory, validate_training_step
from signn_sj.model import Model, create_feature_spec, validate_walk_coverage
from signn_sj.models.settings import Settings, TrainingConfig
from signn_sj.recipes import change_settings, make_sized_settings, validate_names
from signn_sj.tasks import TASKS, default_task
from signn_sj.tasks.node import is_large_graph
from signn_sj.tasks.splitting import SplitSpec
from signn_sj.utils import distributed
from signn_sj.utils.devices import check_device
from signn_sj.utils.paths import resolve_real_path
from signn_sj.utils.zoo_index import find_checkpoint

type Start = str | Path | Model  # A zoo name, a checkpoint's folder, or a model.


@translate_system_errors()
def load_pretrained(
    name: str | Path,
    device: str | torch.device = "cpu",
    *,
    neuron: object = None,
    surrogate: object = None,
    encoder: object = None,
) -> Model:
    """Load a trained model from a checkpoint.

    A checkpoint holds no code, and loading never imports any. If the model was trained with a
    neuron, a surrogate function or an encoder of your own, pass that again.

    Args:
        name: A checkpoint's folder, or a name from `list_pretrained`, such as
            `"signn_plus.pubmed"`.
        device: The device to put the model on.
        neuron: The function that made the model's neurons, if it was trained with one. For any
            other checkpoint, a neuron's name or such a function replaces the stored neurons.
        surrogate: The surrogate function, if the model was trained with an object instead of a
            name.
        encoder: The encoder module, or the function that made it, if the model was trained with
            one.

    Returns:
        The model, in evaluation mode.
    """
    arguments = {"neuron": neuron, "surrogate": surrogate, "encoder": encoder}
    code = {key: value for key, value in arguments.items() if value is not None}
    return restore_model(storage.read(find_checkpoint(name)), code).to(check_device(device)).eval()


def restore_model(stored: Checkpoint, code: Mapping[str, object]) -> Model:
    """The model of a checkpoint, with the user's code for those settings that are code."""
    settings = change_settings(stored.settings, code)
    with torch.random.fork_rng(devices=[]):  # Loading must not move the caller's random numbers.
        model = Model(settings, stored.schema, stored.split, stored.source, stored.origin)
    load_weights(model, stored, is_neuron_given="neuron" in code)
    model.vectors = stored.vectors
    model.calibration = stored.calibration
    model.report = stored.report
    return model


@translate_system_errors()
def create_model(
    model: str | None,
    graph: TemporalGraph,
    *,
    task: str | None = None,
    train_ratio: float | None = None,
    test_from: object = None,
    split: object = None,
    init: Start | None = None,
    device: str | torch.device = "cpu",
    **settings: object,
) -> Model:
    """Create an untrained model with its split, for a training loop of your own.

    Get batches from `Model.loader`, and the loss of each from `Model.loss`.

    Args:
        model: The name of a model, such as `"signn"`. `None` chooses `"signn_plus"` for fixed
            classes on a graph of fewer than 100,000 nodes without edge features, `"blocks"` for a
            forecast, and otherwise `"signn_event"`.
        graph: The training graph, from `read_edges` or `load_dataset`.
        task: `"node"`, `"outcome"`, `"link"`, `"edge"`, `"time"`, `"forecast"`, or the name of a
            task that you have registered. The default is `"forecast"` if the graph has signals,
            `"node"` or `"edge"` if its nodes or edges have labels, and otherwise `"link"`. If the
            nodes' labels have dates or are numbers, `"node"` becomes `"outcome"`.
        train_ratio: The share of the labelled nodes, or for a task that is split by time of the
            period, that is used for training and validation. The rest is the test. A named dataset
            has its own default. Any other graph has no test unless `train_ratio`, `test_from` or
            `split` is given, and at most one of those may be.
        test_from: The time or the date at which the test starts, for a task that is split by time.
        split: Your own split of the nodes: a path or a DataFrame with the columns `node` and
            `part`, where a part is `train`, `validation` or `test`.
        init: A checkpoint's folder, a zoo name or a `Model` to start from. The new model takes its
            weights and settings, and is not tested on anything that it was trained on.
        device: The device to put the model on.
        settings: The settings that should differ from the model's own, such as `epochs=5` or
            `hidden=(64, 32)`. A setting that the model does not read is refused. `neuron` may also
            be a function from a number of channels to a neuron, and `encoder` a module or a
            function from a `Shape` to one.

    Returns:
        The model, in training mode.
    """
    split_spec = SplitSpec(train_ratio, test_from, split)
    created = create_validated_model(graph, model, task, split_spec, init, settings).to(
        check_device(device)
    )
    initialise_model(created, graph, show_progress=False)
    return created


def create_validated_model(
    graph: TemporalGraph,
    model: str | None,
    task: str | None,
    split_spec: SplitSpec,
    init: Start | None,
    changes: Mapping[str, object],
    engine: str = "fast",
) -> Model:
    """A model whose settings and sizes have been checked. `initialise_model` does the slow rest."""
    require_graph(graph)
    if init is not None:
        return _continue_model(graph, model, task, split_spec, init, changes)
    task = task or default_task(graph)
    validate_names(model, task, changes)
    task_class = TASKS[TASKS[task].variant(graph)]
    if graph.edge_features is not None and not graph.signals:
        model = model or "signn_event"
    has_model_changes = changes.keys() - {"seed", *TrainingConfig().values()} or engine != "fast"
    if not (model or has_model_changes) and (default := task_class.large_graph_default(graph)):
        model, default_changes = default
        changes = {**default_changes, **changes}
    if graph.signed and task_class.reads_edge_classes:
        changes = {"horizon": "0", **changes}  # A rating is known as soon as it is given.
    settings = make_sized_settings(model, task_class.name, changes, is_large_graph(graph))
    _validate_settings(graph, settings, changes)
    dataset = datasets.get_unchanged_dataset(graph)
    if split_spec.is_default and dataset and task_class.takes_train_ratio(settings):
        card = datasets.read_card(dataset)
        split_spec = SplitSpec(card.get("train_ratio", task_class.dataset_train_ratio))
    split = split_spec.create_split(graph, settings)
    if task_class.reads_node_classes:
        validate_undated_labels(graph)
    schema = task_class.make_schema(graph, settings, split)
    return build_model(graph, settings, schema, split, split_spec, None)


def _validate_settings(
    graph: TemporalGraph, settings: Settings, changes: Mapping[str, object]
) -> None:
    """Reject the settings that have no effect on this graph."""
    task = TASKS[settings.task]
    if graph.edge_features is not None and not settings.reads_edge_features:
        raise InputError(
            f"{settings.model} with encoder={settings.encoder_name} reads no edge features. Use "
            '`model="signn_event"` with its own encoder, or drop `edge_features=`.'
        )
    has_numbers = not (graph.edge_classes if task.reads_edge_classes else graph.classes)
    if (
        "class_balance" in changes
        and has_numbers
        and (task.reads_edge_classes or task.reads_node_classes)
    ):
        raise InputError("The labels are numbers, so `class_balance=` has no effect. Leave it out.")
    if isinstance(horizon := settings.head.values().get("horizon"), str):
        validate_horizon(graph, horizon)


def initialise_model(model: Model, graph: TemporalGraph, show_progress: bool) -> FeatureStore:
    """Fit what a new model gets from its graph without gradients. Returns the graph's features."""
    settings = model.settings
    if settings.inputs.uses_walks and model.vectors is None:
        every_snapshot = model.encoder is not None
        model.vectors = distributed.run_on_rank_zero(
            lambda: compute_walk_vectors(graph, settings.inputs, every_snapshot, show_progress)
        )
    features = model.features(graph)
    if model.origin is None or not settings.is_trained:
        model.task.initialise(model, features)
    return features


def build_model(
    graph: TemporalGraph,
    settings: Settings,
    schema: Schema,
    split: Split,
    split_spec: SplitSpec,
    origin: Origin | None,
) -> Model:
    """An untrained model, if its training on the graph would fit in memory."""
    settings = replace(settings, inputs=settings.inputs.fit_width(schema.num_nodes))
    spec = create_feature_spec(settings, schema, origin)
    validate_memory(graph, settings, spec)
    validate_training_step(graph, settings, spec)
    source = {k: v for k, v in graph.source.items() if k not in ("confirmations", "is_stream")}
    if isinstance(split_spec.split, str | Path):  # So that no output replaces it.
        source["split"] = str(resolve_real_path(split_spec.split))
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(settings.seed)
        model = Model(settings, schema, split, source, origin)
    model.report["train_ratio"] = split_spec.train_ratio
    return model


def _continue_model(
    graph: TemporalGraph,
    model: str | None,
    task: str | None,
    split_spec: SplitSpec,
    init: Start,
    changes: Mapping[str, object],
) -> Model:
    """A model with a checkpoint's weights and settings, and a split that the checkpoint has not seen."""
    if isinstance(init, Model):
        stored = init.to_checkpoint()
        values = {  # A module would be trained in place.
            name: copy.deepcopy(value) if isinstance(value, nn.Module) else value
            for name, value in init.settings.values().items()
        }
    else:
        stored = storage.read(find_checkpoint(init))
        values = stored.settings
    if task in TASKS and task != values["task"]:
        task = TASKS[task].variant(graph)
    for name, requested in (("model", model), ("task", task)):
        if requested not in (None, values[name]):
            raise InputError(f"The checkpoint's {name} is {values[name]}, and not {requested}.")
    settings = change_settings(values, changes)
    graph = stored.schema.conform(graph)
    _validate_settings(graph, settings, changes)
    if stored.vectors:
        validate_walk_coverage(graph, stored.schema)

    earlier_ratio = stored.report.get("train_ratio")
    split_spec = SplitSpec(earlier_ratio) if split_spec.is_default else split_spec
    keeps_test = split_spec.train_ratio == earlier_ratio
    split = split_spec.create_split(graph, settings).continue_from(graph, stored.split, keeps_test)
    earlier_task = TASKS[settings.task](settings, stored.schema, stored.split)
    seed = stored.settings["seed"]
    first = Origin("", seed, earlier_task.pooling_window, stored.schema.num_nodes)
    origin = (stored.origin or first)._replace(weights_sha256=hash_weights(stored.weights))
    schema = earlier_task.make_schema(graph, settings, split).with_scaling_of(stored.schema)
    continued = build_model(graph, settings, schema, split, split_spec, origin)
    load_weights(continued, stored, is_neuron_given="neuron" in changes)
    continued.vectors = stored.vectors
    return continued
