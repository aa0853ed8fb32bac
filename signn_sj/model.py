"""The model that users hold: a network, with its task and what it was trained on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from signn_sj.checkpoint import storage
from signn_sj.checkpoint.storage import Checkpoint, Json, Origin
from signn_sj.checkpoint.weights import copy_weights, describe_neurons
from signn_sj.data.dtypes import restore_dtypes
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.graph.build import truncate_graph
from signn_sj.data.io.read import read_with_schema
from signn_sj.data.io.tables.queries import read_time
from signn_sj.data.schema import Schema
from signn_sj.data.split import SnapshotSplit, Split
from signn_sj.data.validation.new_edges import KnownEdges
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError, require_positive
from signn_sj.evaluation.calibration import Calibration
from signn_sj.features.spec import FeatureSpec
from signn_sj.features.walks import WalkVectors
from signn_sj.limits import validate_memory
from signn_sj.models import Shape
from signn_sj.models.network import Batch, Network
from signn_sj.models.settings import Settings
from signn_sj.tasks import TASKS, Loader
from signn_sj.tasks.base import Nodes
from signn_sj.tasks.inference import choose_nodes, embed_last
from signn_sj.utils import distributed
from signn_sj.utils.memory import require_memory
from signn_sj.utils.paths import expand_user_path


def create_feature_spec(settings: Settings, schema: Schema, origin: Origin | None) -> FeatureSpec:
    """Return what a model with these settings reads from a graph."""
    labels = TASKS[settings.task].label_use(settings)
    seed = origin.feature_seed if origin else settings.seed
    return settings.create_feature_spec(labels, schema, seed)


class Model(Network):
    """A network together with its task and a description of the data that it was trained on.

    Get one from `train`, `load_pretrained` or `create_model`, and not from this constructor. It is
    a `torch.nn.Module` that holds no graph, so most methods take one.

    Args:
        settings: All settings of the model, in groups.
        schema: What the model remembers of its training graph, such as the classes, the snapshots
            and the scaling of the features.
        split: The examples that train, validate and test it.
        source: Where its data were, and how they were read.
        origin: What it inherits from the checkpoint that it started from, if it was given an
            `init`.

    Attributes:
        encoder: The module that embeds nodes, or `None` for a model without one.
        head: The module that turns embeddings into the task's answers.
        task: The `Task` that it does.
        shape: The `Shape` that the encoder was built for, which has its `in_feats`.
        report: The scores and timings of its training, in the form that `evaluate` returns.
        engine: `"fast"` computes all snapshots at once, and `"dgl"` one DGL snapshot after the
            other.
        nodes_at_once: The most nodes that are embedded together in inference. `None` leaves that to
            the encoder.
    """

    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        split: Split,
        source: Json,
        origin: Origin | None = None,
    ) -> None:
        _require_float32(torch.get_default_dtype(), "torch's default dtype")
        task = TASKS[settings.task](settings, schema, split)
        spec = create_feature_spec(settings, schema, origin)
        shape = Shape(
            in_feats=spec.get_width(schema),
            window=origin.window if origin else task.pooling_window,
            relations=schema.relations,
            nodes=origin.nodes if origin else schema.num_nodes,
            p=settings.inputs.p,
            event_feats=spec.get_event_width(schema),
            is_timed=settings.head_spec.is_timed,
            has_pairs=spec.has_pairs,
        )
        encoder = settings.build_encoder(shape)
        super().__init__(encoder, task.make_head(encoder.out_feats if encoder else 0))
        self.task = task
        self.settings = settings
        self.schema = schema
        self.split = split
        self.source = source
        self.origin = origin
        self.spec = spec
        self.shape = shape
        self.vectors: WalkVectors | None = None  # If the features come from walks.
        self.report: Json = {}

    @property
    def history(self) -> list[Json]:
        """A list with a dictionary for each epoch of the model's training.

        Each has the `epoch` from 1, the mean training `loss`, the `validation` score, and the
        `seconds` that the epoch took without its validation.
        """
        return self.report.get("history", [])

    @property
    def calibration(self) -> Calibration | None:
        """The scale and the biases that turn a classifier's logits into probabilities.

        It is `None` for a plain softmax, and for a model that is no classifier.
        """
        return self.task.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self.task.calibration = calibration

    def read(self, data: object = None, **options: Any) -> TemporalGraph:
        """Read a graph in the same way as the training data, with the same columns and snapshots.

        Args:
            data: A dataset's name, or anything that `read_edges` takes. The default is the training
                data, which must then be a named dataset or still be in their files.
            options: The options of `read_edges` that should differ from the training's, such as
                `labels`. `snapshots` and `every` cannot be changed. The `allow_` options confirm
                data that the model's methods would refuse.

        Returns:
            A graph that the model's other methods accept.
        """
        return read_with_schema(self.source, self.schema.timeline, data, options)

    def features(self, graph: TemporalGraph, all_labels: bool = False) -> FeatureStore:
        """Check that a graph suits the model, and return the store of the model's inputs for it.

        The other methods call this themselves. You need it only to call an encoder or a task
        directly.

        Args:
            graph: The model's training graph, or one that has grown from it.
            all_labels: Whether the inputs may use all node labels of the graph, as in `predict`. By
                default they use only the training labels.

        Returns:
            A `FeatureStore` on the model's device. It computes each input when that is first
            needed.
        """
        _require_float32(torch.get_default_dtype(), "torch's default dtype")
        for weights in self.parameters():
            _require_float32(weights.dtype, "this model's dtype")
        if self.engine == "dgl" and (self.spec.is_timed or self.task.reads_signals):
            raise InputError(
                f"{self.settings.model} has no snapshots to run on DGL. Drop `engine=`."
            )
        graph = self.schema.conform(graph, self.split.min_snapshot_count)
        labels = self.task.known_labels(graph, all_labels)
        if self.vectors:
            validate_walk_coverage(graph, self.schema)
        validate_memory(graph, self.settings, self.spec)
        return FeatureStore(graph, self.spec, labels, self.device, self.vectors)

    def predict(
        self,
        graph: TemporalGraph,
        nodes: Nodes = None,
        engine: str | None = None,
        *,
        as_of: object = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict the task's answers: classes, numbers, partners, times or forecasts.

        A node classifier that reads labels may use all those of the graph, except each node's own.

        Args:
            graph: The model's training graph, or one that has grown from it.
            nodes: The ids of the nodes to answer for. With several node types, an id is
                `(type, id)` or `"type:id"`. The default is all nodes.
            engine: `"fast"` or `"dgl"`. The default is the model's `engine`.
            as_of: A time or a date. Only the data from strictly before it are used. A forecast does
                not take it.
            options: A link model takes `top`, the number of partners for each node, which is 10 by
                default, and `new_only=True` to leave out the partners that a node has met. It also
                takes `pairs`, a path or a DataFrame of pairs to score instead, with the columns
                `src`, `dst` and optionally `time`. An outcome model takes `at`, a path or a
                DataFrame with the columns `node` and `time` to answer for.

        Returns:
            A table whose columns depend on the task. With several node types, a column of ids is
            followed by one of their types.

            - `node`: the `node`, its `label`, that label's `probability`, and with up to 32 classes
              a `p_<class>` for each.
            - `outcome`: `node`, `time`, and then the same. If the labels are numbers, `label` is
              the number and there are no probabilities.
            - `edge`: `src`, `dst`, `time`, and then the same, for each edge of the nodes.
            - `link`: `node`, `partner`, `rank`, and the `probability` that a link of the node goes
              to that partner. With `pairs`, it is that table with a `score` added.
            - `time`: `src`, `dst`, `last_time` and the median `next_time`, for each pair that has
              met.
            - `forecast`: `node`, `time` and each signal, for each step ahead.
        """
        if unknown := options.keys() - set(self.task.predict_options):
            raise InputError(f"A model for the task {self.task.name} takes no `{min(unknown)}=`.")
        if as_of is not None:
            graph = self._cut_graph(graph, as_of)
        with self.using(engine):
            table = self.task.predict(self, self.features(graph, all_labels=True), nodes, **options)
        is_query = any(options.get(name) is not None for name in ("at", "pairs"))
        kept = table.columns.drop("label", errors="ignore") if is_query else ()
        return restore_dtypes(table, graph.source, kept)

    def explain(
        self, graph: TemporalGraph, nodes: Iterable[object], top: int = 5, as_of: object = None
    ) -> pd.DataFrame:
        """Find the past events that moved some answers most, by leaving each event out in turn.

        Only `signn_event` can do this, and only for outcomes and the labels of edges.

        Args:
            graph: The model's training graph, or one that has grown from it.
            nodes: The ids of the nodes whose answers to explain. That answer is a node's outcome
                now, or the label of its latest edge.
            top: The most events to list for each node.
            as_of: A time or a date. Only the data from strictly before it are used.

        Returns:
            A table with a row for each event. `node` and `about` say which answer it belongs to.
            `question` names the column of `predict` that is explained, and `answer` is that
            column's value. Then come the event's `src`, `dst`, `time` and other columns. `effect`
            is the answer with the event minus the answer without it.
        """
        require_positive("top", top)
        if as_of is not None:
            graph = self._cut_graph(graph, as_of)
        features = self.features(graph, all_labels=True)
        indices = choose_nodes(features.graph, nodes).numpy()
        if nodes is None or not len(indices):
            raise InputError("Name the `nodes=` whose answers to explain.")
        return restore_dtypes(self.task.explain(self, features, indices, top), graph.source)

    def _cut_graph(self, graph: TemporalGraph, as_of: object) -> TemporalGraph:
        if self.task.reads_signals:
            raise InputError(
                "A forecast takes no `as_of=`. Give it the `signals=` up to that time."
            )
        graph = self.schema.conform(graph, self.split.min_snapshot_count)
        time = read_time(as_of, graph)
        split = self.split
        if isinstance(split, SnapshotSplit) and time < (
            end := split.get_end_time(graph.timeline, "train")
        ):
            raise InputError(
                f"The model was trained on the events up to {graph.timeline.format_time(end)}, so it "
                "knows what came after an earlier time. Choose a later `as_of=`."
            )
        if time > graph.time.max() and "allow_jump" not in graph.source.get("confirmations", ()):
            known = KnownEdges(graph)
            if jump := known.find_jump(np.array([time])):
                raise InputError(f"`as_of=` {known.describe_jump(*jump)}")
        return truncate_graph(graph, time)

    def embed(
        self, graph: TemporalGraph, nodes: Nodes = None, engine: str | None = None
    ) -> pd.DataFrame:
        """Compute the nodes' embeddings at the end of the last snapshot.

        The only node labels that they use are the training labels.

        Args:
            graph: The model's training graph, or one that has grown from it.
            nodes: The ids of the nodes to embed. With several node types, an id is `(type, id)` or
                `"type:id"`. The default is all nodes.
            engine: `"fast"` or `"dgl"`. The default is the model's `engine`.

        Returns:
            A table with the column `node`, with several node types also `node_type`, and then a
            column for each dimension: `e0`, `e1`, and so on.
        """
        if self.encoder is None and not self.vectors:
            raise InputError("This model has no encoder, and so no embeddings.")
        features = self.features(graph)
        indices = choose_nodes(features.graph, nodes)
        require_memory(
            len(indices) * (12 * self.width + features.graph.bytes_per_result()),
            f"The embeddings of {len(indices):,} nodes",
            "Choose some `nodes=`.",
        )
        with self.using(engine):
            z = (
                features.node_features[indices]
                if self.encoder is None
                else embed_last(self, features, indices)
            )
        values = pd.DataFrame(z.cpu().numpy(), copy=False).add_prefix("e")
        ids = restore_dtypes(features.graph.node_table(indices.numpy()), graph.source)
        return pd.concat([ids, values], axis=1)

    def loader(self, graph: TemporalGraph) -> Loader[Any]:
        """Return the training examples in batches, for a training loop of your own.

        Args:
            graph: The training graph.

        Returns:
            A `Loader`. Each pass over it is one epoch of batches for `loss`, and its `validate()`
            scores the model on the validation part.
        """
        features = self.features(graph)
        self.task.prepare_features(self, features)
        return self.task.loader(self, features)

    def loss(self, data: Batch | TemporalGraph, nodes: Nodes = None) -> Tensor:
        """Compute the loss, with gradients.

        Args:
            data: A batch from `loader`. Its loss is the one that `train` minimises, with all
                penalties. A node classifier also takes a graph, and then gives the plain
                cross-entropy of `nodes`.
            nodes: With a graph, the ids of some labelled nodes. The default is the training nodes.

        Returns:
            The mean loss, as a scalar tensor.
        """
        if not isinstance(data, Batch):
            return self.task.graph_loss(self, self.features(data), nodes)
        output, penalty = self.forward_with_penalty(data)
        return data.loss(output) + penalty + self.task.penalty(self)

    def calibrate(self, graph: TemporalGraph) -> None:
        """Fit a classifier's `calibration` on the validation part. For other models it does nothing.

        `train` does this itself. Call it after a training loop of your own.

        Args:
            graph: The training graph.
        """
        self.task.calibrate(self, self.features(graph))

    def to_checkpoint(self) -> Checkpoint:
        """Return all that `save` would store, as a `Checkpoint` with a copy of the weights."""
        return Checkpoint(
            settings=self.settings.to_json(),
            schema=self.schema,
            split=self.split,
            source=self.source,
            origin=self.origin,
            weights=copy_weights(self),
            neurons=describe_neurons(self),
            vectors=self.vectors,
            calibration=self.calibration,
            report=self.report,
        )

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Save the model as a checkpoint, which `load_pretrained` reads.

        Args:
            folder: A new or empty folder. It gets `config.json` and `model.safetensors`.
            overwrite: Whether to accept a folder that is not empty, and replace its checkpoint.
        """
        distributed.run_on_rank_zero(
            lambda: storage.save(self.to_checkpoint(), expand_user_path(folder), overwrite)
        )


def validate_walk_coverage(graph: TemporalGraph, schema: Schema) -> None:
    """Refuse a graph that has grown since its DeepWalk or Node2Vec vectors were made."""
    if graph.time.max() > schema.last_time:
        raise InputError(
            "Vectors from walks exist for the training edges alone. For a graph that grows, train "
            "with the default structure=diffusion."
        )


def _require_float32(dtype: torch.dtype, subject: str) -> None:
    if dtype != torch.float32:
        raise InputError(
            f"A model and its features are in torch.float32, but {subject} is {dtype}. Only the "
            "layers in signn_sj.nn, and SiGNN on your own features, run in other types."
        )
