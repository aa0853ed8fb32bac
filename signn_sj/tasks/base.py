"""The interface of tasks, and their registry."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor, nn

from signn_sj.config import Config
from signn_sj.data.graph import TemporalGraph
from signn_sj.data.schema import Schema
from signn_sj.data.split import EventSplit, Split
from signn_sj.engine.store import FeatureStore
from signn_sj.errors import InputError
from signn_sj.evaluation.calibration import Calibration
from signn_sj.evaluation.evaluator import Scores
from signn_sj.evaluation.objectives import ClassPredictions
from signn_sj.features.spec import LabelUse
from signn_sj.models.network import Network
from signn_sj.models.settings import HeadSpec, Settings
from signn_sj.models.sizes import GraphSize, Workload
from signn_sj.tasks.loader import Loader
from signn_sj.utils.array_types import Array

type Nodes = Iterable[object] | None  # The user's ids of some nodes, or None for all.

TASKS: dict[str, type["Task"]] = {}
"""The registered subclasses of `Task`, by name. `register_task` adds to it."""


def register_task[T: type[Task]](task: T) -> T:
    """A class decorator that registers a `Task`, so that `train` and checkpoints know its `name`.

    Args:
        task: The subclass of `Task`.

    Returns:
        The same class.
    """
    TASKS[task.name] = task
    return task


class Task:
    """The base class of tasks. A task defines the split, the head, the batches and the scores.

    A subclass sets `name` and `metric`, defines `draw_split`, `make_head`, `loader`, `score` and
    `predict`, and is decorated with `register_task`. The other attributes and methods have
    defaults. Each `Model` creates one instance of its task. For a class or a number of a node at a
    time, `SupervisedTask` needs only the examples.

    Args:
        settings: All settings of the model. The task's own are `settings.head`.
        schema: What the model remembers of its training graph, from `make_schema`.
        split: The examples that train, validate and test the model.

    Attributes:
        name: The name that `task=` takes.
        metric: The name of the validation score.
        config: The frozen dataclass with the task's own settings.
        family: Which of a model's recipes applies. It is a keyword of `register_model`.
        default_model: The model to use if none is named.
        dataset_train_ratio: The `train_ratio` for a named dataset that has none of its own.
        splits_by_time: Whether the parts of its split are snapshots or steps, instead of nodes.
        reads_node_classes: Whether it reads the classes of nodes.
        reads_edge_classes: Whether it reads the classes of edges.
        reads_signals: Whether it reads the nodes' signals. It then has steps instead of snapshots,
            and no encoder.
        reads_label_rows: Whether a node's labels may change over time, or be numbers.
        is_timed: Whether it makes a `KeyTimeQuery` for any time, instead of a `Query` for the ends
            of snapshots.
        asks_about_pairs: Whether that query also has pairs of nodes.
        bytes_per_edge: An estimate of the memory that the task takes for each edge.
        predict_options: The names of the further keywords that its `predict` takes.
        score_options: The names of the further keywords that its `score` takes.
        predicts_from_embeddings: Whether it defines `prediction_table`, which a `Stream` then uses.
        example_name: What a printed report calls its examples.
        score_note: A sentence to print with its scores.
        model_advice: What to add to the error if a model does not do this task.
        calibration: What `calibrate` has fitted, or `None`.

    Method args:
        network: The model, with its `encoder` and its `head`.
        features: The `FeatureStore` with the model's inputs. The graph is `features.graph`.
        graph: The `TemporalGraph`.
        settings: All settings of the model, for the class methods.
    """

    name: ClassVar[str]
    metric: str
    config: ClassVar[type[Config]] = Config

    # What it needs.
    family: ClassVar[str] = "nodes"
    default_model: ClassVar[str] = "signn_plus"
    dataset_train_ratio: ClassVar[float] = 0.4
    splits_by_time: ClassVar[bool] = False
    reads_node_classes: ClassVar[bool] = False
    reads_edge_classes: ClassVar[bool] = False
    reads_signals: ClassVar[bool] = False
    reads_label_rows: ClassVar[bool] = False
    is_timed: ClassVar[bool] = False
    asks_about_pairs: ClassVar[bool] = False
    bytes_per_edge: ClassVar[int] = 150

    # What it offers.
    predict_options: tuple[str, ...] = ()
    score_options: tuple[str, ...] = ()
    predicts_from_embeddings: ClassVar[bool] = False
    example_name: ClassVar[str] = "examples"
    score_note: ClassVar[str] = ""
    model_advice: ClassVar[str] = ""

    def __init__(self, settings: Settings, schema: Schema, split: Split) -> None:
        self.settings = settings
        self.schema = schema
        self.split = split
        self.calibration: Calibration | None = None

    @classmethod
    def draw_split(
        cls, graph: TemporalGraph, settings: Settings, train_ratio: float | None
    ) -> Split:
        """Choose the examples that train, validate and test a new model.

        Args:
            train_ratio: The share of the examples for training and validation. With `None` there is
                no test.
        """
        raise NotImplementedError

    def make_head(self, width: int) -> nn.Module:
        """Create an untrained head, which is called as `head(embeddings, *batch.head_inputs)`.

        Args:
            width: The last dimension of the embeddings `[nodes, snapshots, width]`. It is 0 for a
                model without an encoder.
        """
        raise NotImplementedError

    def loader(self, network: Network, features: FeatureStore) -> Loader[Any]:
        """Return a `Loader` of the training examples."""
        raise NotImplementedError

    def score(self, network: Network, features: FeatureStore) -> Scores:
        """Score the network, beside a simple baseline.

        Returns:
            A dictionary of the test scores by name. It also has the same scores under `validation`,
            the baseline's name (`model`) and scores under `baseline`, and the size of each part
            under `examples`.
        """
        raise NotImplementedError

    def predict(self, network: Network, features: FeatureStore, nodes: Nodes) -> pd.DataFrame:
        """Return the table of answers that `Model.predict` gives.

        Args:
            nodes: The user's ids of the nodes to answer for, or `None` for all nodes.
        """
        raise NotImplementedError

    # What a task may add.

    @classmethod
    def get_heads(cls) -> dict[str, HeadSpec]:
        """Return the requirements of each head, by family. A model uses the first family it has."""
        return {cls.family: HeadSpec(cls.config, cls.is_timed, cls.asks_about_pairs)}

    @classmethod
    def validate_graph(cls, graph: TemporalGraph, settings: Settings) -> None:
        """Raise an `InputError` if a graph's labels cannot train a new model."""

    @classmethod
    def label_use(cls, settings: Settings) -> LabelUse:
        """Say which input features should be computed from labels. The default is none."""
        return LabelUse()

    @classmethod
    def unread(cls, settings: Settings) -> dict[str, str]:
        """Find the settings that have no effect on this task, given the model's other settings.

        Returns:
            For each such setting, the condition for an error message, such as
            `"without label inputs"`.
        """
        return {}

    @classmethod
    def large_graph_default(cls, graph: TemporalGraph) -> tuple[str, dict[str, object]] | None:
        """Choose another model if the graph is too large for `default_model`.

        Returns:
            The model's name and the settings to change in it, or `None` to keep `default_model`.
        """
        return None

    @classmethod
    def variant(cls, graph: TemporalGraph) -> str:
        """Return the name of the task that takes this one's place on a graph. The default is its own."""
        return cls.name

    @classmethod
    def split_from(cls, graph: TemporalGraph, settings: Settings, time: float) -> Split:
        """Return a split whose test starts at a given time, for `test_from=`.

        Args:
            time: That time, as a number like those in `graph.time`. By default the test starts with
                the snapshot that holds it, or with the first step of the signals from it on.
        """
        if not cls.splits_by_time:
            raise InputError("`test_from=` needs labels with dates. Name those with `label_time=`.")
        if graph.signals:
            times = graph.signals.steps.get_times(np.arange(len(graph.signals.values)))
            first = int(np.searchsorted(times, time))
            count = len(times)
        else:
            first = int(graph.timeline.get_index(time))
            count = graph.num_snapshots
        if not 0 < first < count:
            raise InputError(
                f"`test_from=` must leave some data before it and some after, and "
                f"{graph.timeline.format_time(time)} does not."
            )
        return cls.draw_split(graph, settings, first / count)

    @classmethod
    def split_as(cls, graph: TemporalGraph, parts: dict[str, Array]) -> Split:
        """Return the split that the user has given with `split=`. The default refuses it.

        Args:
            parts: The numbers of the nodes in each of `"train"`, `"validation"` and `"test"`.
        """
        raise InputError(f"The task {cls.name} is split by time. Use `test_from=`, not `split=`.")

    @classmethod
    def make_schema(cls, graph: TemporalGraph, settings: Settings, split: Split) -> Schema:
        """Return what a new model stores of its graph, such as the classes and the snapshots.

        Args:
            split: The model's split. If it is by time, the features are scaled by their values in
                the training period.
        """
        stop = split.trained_snapshot_count
        until = split.cuts[0] if isinstance(split, EventSplit) else None
        labels = cls.reads_node_classes, cls.reads_edge_classes
        return Schema.from_graph(
            graph, stop, *labels, until=until, ranks=settings.head_spec.is_timed
        )

    @classmethod
    def takes_train_ratio(cls, settings: Settings) -> bool:
        """Say whether `train_ratio` applies. It does not if the settings fix the split."""
        return True

    @classmethod
    def workload(cls, graph: TemporalGraph, size: GraphSize, settings: Settings) -> Workload:
        """Estimate the size of one training step, for the check of its memory.

        Args:
            size: The size of the graph, such as its numbers of `nodes`, `edges` and `snapshots`.

        Returns:
            A `Workload` with the number of nodes that the step embeds (`seeds`), the number of
            their embeddings over all its snapshots (`outputs`), and the `floats` that the head
            keeps.
        """
        seeds = min(settings.training.batch_size, size.nodes)
        return Workload(seeds, outputs=seeds)

    @property
    def pooling_window(self) -> int:
        """The number of latest snapshots that an embedding pools."""
        return self.schema.num_snapshots

    def known_labels(self, graph: TemporalGraph, all_labels: bool) -> Array:
        """Choose the node labels that may be inputs. The default is none.

        Args:
            all_labels: Whether all labels of the graph may be used, as in `Model.predict`.
                Otherwise only the training labels may.

        Returns:
            `[N]`. Each node's class number, or -1 if its label is missing or hidden.
        """
        return np.full(graph.num_nodes, -1)

    def get_example_nodes(self, graph: TemporalGraph) -> Tensor | None:
        """Return the nodes that training and scoring embed, or `None` if that may be any node."""
        return None

    def prepare_features(self, network: Network, features: FeatureStore) -> None:
        """Compute the features that training and scoring read, instead of on first use."""
        network.expect_seeds(features, self.get_example_nodes(features.graph))
        features.prepare()

    def initialise(self, network: Network, features: FeatureStore) -> None:
        """Set the parts of a new network that come straight from the data, such as a scaling."""

    def penalty(self, network: Network) -> Tensor | float:
        """Return what the task adds to the loss of each batch, such as a penalty on the weights."""
        return 0.0

    def calibrate(self, network: Network, features: FeatureStore) -> None:
        """After training, fit a classifier's `calibration` on the validation part."""

    def classify(
        self, network: Network, features: FeatureStore, part: str
    ) -> ClassPredictions | None:
        """Classify the examples of one part, for the figures of a report.

        Args:
            part: `"validation"` or `"test"`.

        Returns:
            The `classes`, each example's `truth` and the model's `answers`, or `None` if the model
            is no classifier.
        """
        return None

    def graph_loss(self, network: Network, features: FeatureStore, nodes: Nodes) -> Tensor:
        """Return the loss of some nodes, for `Model.loss` on a graph. The default refuses it.

        Args:
            nodes: The user's ids of the nodes, or `None` for the training nodes.
        """
        raise InputError(
            f"The loss of the task {self.name} is of a batch. Take one from model.loader(graph)."
        )

    def explain(
        self, network: Network, features: FeatureStore, nodes: Array, top: int
    ) -> pd.DataFrame:
        """Return the table that `Model.explain` gives. The default refuses it.

        Args:
            nodes: `[nodes]`. The numbers of the nodes whose answers to explain.
            top: The most past events to list for each node.
        """
        raise InputError(
            "Only signn_event explains its answers, and only those for dated labels, numbers and "
            "the labels of edges."
        )

    def prediction_table(
        self, network: Network, features: FeatureStore, nodes: Tensor, embeddings: Tensor
    ) -> pd.DataFrame:
        """Return the table of `predict` from embeddings that are already computed.

        Args:
            nodes: `[nodes]`. The numbers of the nodes to answer for.
            embeddings: `[nodes, width]`. Their embeddings at the end of the last snapshot.
        """
        raise NotImplementedError
