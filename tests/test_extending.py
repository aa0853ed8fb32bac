"""An encoder and a task that are defined here, and nowhere else, train, save and load."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import signn_sj as sg
from signn_sj.config import Config
from signn_sj.models import Encoder, EncoderConfig, register_encoder, register_model
from signn_sj.models.network import Batch
from signn_sj.nn import TAConv
from signn_sj.tasks import (
    Examples,
    Loader,
    NodeSplit,
    Query,
    SupervisedTask,
    Task,
    Validation,
    evaluate_splits,
    register_task,
)
from signn_sj.tasks.inference import choose_nodes, embed_last
from tests.helpers import QUICK, clubs, planted, signn, signn_error


class OwnFeatures(Encoder):
    """A perceptron on each node's own input. It computes only what is asked for."""

    def __init__(self, in_feats, width):
        super().__init__()
        self.out_feats = width
        self.layers = nn.Sequential(nn.Linear(in_feats, width), nn.Tanh())

    def embed(self, query):
        inputs = query.features.snapshot_inputs
        steps = [inputs.get_snapshot_features(query.view, t) for t in query.snapshots]
        return self.layers(torch.stack(steps, 1)[query.nodes])


@dataclass(frozen=True)
class OwnFeaturesConfig(EncoderConfig):
    width: int = 8

    def build(self, shape):
        return OwnFeatures(shape.in_feats, self.width)


@pytest.fixture
def toy_models(registries):
    register_encoder("own_features")(OwnFeaturesConfig)
    recipe = {"epochs": 2, "batches": 2, "structure_dims": 8}
    register_model("toy", "own_features", nodes={"epochs": 6}, pairs=recipe)
    register_model("timed_toy", "own_features", events=recipe, questions=recipe)


EDGES = clubs().sort_values("time", ignore_index=True)
CLASSES = pd.DataFrame({"node": range(36), "label": ["busy"] * 12 + ["quiet"] * 24})
OUTCOMES = pd.concat([CLASSES.assign(time=time) for time in (3, 5, 7)])


def assert_trains_saves_loads_and_streams(labels, directory, **options):
    """Train on the edges before time 9, and stream the others. Returns the model and its graph."""
    is_early = EDGES["time"] < 9
    graph = sg.read_edges(EDGES[is_early], labels=labels, directed=True, every=1)
    model = sg.train(graph, out=directory / "model", progress=False, **options)
    loaded = sg.load_pretrained(directory / "model")
    pd.testing.assert_frame_equal(loaded.predict(graph), model.predict(graph))

    sg.Stream(loaded, graph).save(directory / "stream")
    stream = sg.Stream.load(directory / "stream", loaded)
    stream.update(EDGES[~is_early])
    expected = model.predict(model.read(EDGES, labels=labels))
    pd.testing.assert_frame_equal(stream.predict(), expected, atol=1e-4)
    assert not expected.equals(model.predict(graph))
    return loaded, graph


@pytest.mark.parametrize(
    ("name", "task"),
    [
        *(("toy", task) for task in ("node", "link", "edge", "time")),
        *(("timed_toy", task) for task in ("outcome", "link", "edge", "time")),
    ],
)
def test_a_new_encoder_works_with_every_task_that_it_declares(toy_models, name, task, tmp_path):
    labels = {"node": CLASSES, "outcome": OUTCOMES}.get(task)
    options = {"model": name, "task": task, "width": 12}
    model, graph = assert_trains_saves_loads_and_streams(labels, tmp_path, **options)
    model.loss(next(iter(model.loader(graph)))).backward()
    assert model.encoder.layers[0].weight.grad.any(1).tolist() == [True] * 12


def test_a_new_encoder_learns(toy_models, graph):
    assert sg.train(graph, "toy", progress=False).report["validation"]["micro_f1"] > 75


def test_a_new_encoder_rejects_settings_that_it_lacks(toy_models, graph):
    with pytest.raises(sg.InputError, match="toy does not read the setting 'hidden'"):
        sg.train(graph, "toy", hidden=(3,))


def test_a_new_encoder_without_forward_rejects_the_dgl_engine(toy_models, graph):
    with pytest.raises(sg.InputError, match="no forward on DGL"):
        sg.create_model("toy", graph).predict(graph, engine="dgl")


@dataclass(frozen=True)
class ActivityConfig(Config):
    window: float = 1.0


class ActivityTask(SupervisedTask):
    """The number of edges that a node sends in the next `window`."""

    name, config = "activity", ActivityConfig

    @classmethod
    def get_examples(cls, graph, settings):
        window = settings.head.window
        times = np.arange(1, graph.time.max() - window)
        nodes, times = (
            np.tile(np.arange(graph.num_nodes), len(times)),
            times.repeat(graph.num_nodes),
        )
        delay = graph.time - times[:, None]
        counts = ((graph.src == nodes[:, None]) & (delay >= 0) & (delay < window)).sum(1)
        return Examples.from_nodes(nodes, times, counts.astype(float))


@pytest.mark.parametrize("name", ["signn", "signn_event"])
def test_a_new_supervised_task_works_with_both_kinds_of_encoder(registries, name, tmp_path):
    register_task(ActivityTask)
    options = {"model": name, "task": "activity", "window": 1.5, "epochs": 3, "train_ratio": 0.8}
    model, _ = assert_trains_saves_loads_and_streams(None, tmp_path, **options)
    assert model.settings.head.window == 1.5
    assert model.report["rmse"] < 1  # The mean has 1.9.
    assert model.report["baseline"]["model"] == "boosted_trees"


class BusyTask(ActivityTask):
    name = "busy"

    @classmethod
    def get_classes(cls, schema):
        return "quiet", "busy"

    @classmethod
    def get_examples(cls, graph, settings):
        examples = super().get_examples(graph, settings)
        return replace(examples, target=(examples.target > 2).astype(int))


@pytest.mark.parametrize("name", ["signn", "signn_event"])
def test_a_new_supervised_task_classifies_and_explains(registries, name):
    register_task(BusyTask)
    graph = sg.read_edges(EDGES, directed=True, every=1)
    model = sg.train(graph, name, task="busy", horizon=1, epochs=2, progress=False)
    assert model.predict(graph, [0, 35])["label"].tolist() == ["busy", "quiet"]
    events = model.explain(graph, [0], top=3)
    assert events["question"].tolist() == ["p_busy"] * 3
    assert events["answer"][0] == pytest.approx(model.predict(graph, [0])["p_busy"][0], abs=1e-4)


def test_a_model_that_is_not_registered_is_named(registries, graph, tmp_path):
    register_model("toy", "none", nodes={"epochs": 1, "propagation": True})
    sg.train(graph, "toy", out=tmp_path, progress=False)
    del sg.models.RECIPES["toy"]
    assert "no model 'toy'" in signn_error("eval", tmp_path)


class Plain(nn.Module):
    """It knows nothing of `Encoder`, has a spiking layer to reset, and a buffer of integers."""

    out_feats = 8

    def __init__(self, in_feats):
        super().__init__()
        self.conv = TAConv(in_feats, 8)
        self.norm = nn.BatchNorm1d(8)

    def forward(self, snapshots, feats):
        return self.norm(sum(self.conv(g, x) for g, x in zip(snapshots, feats, strict=True)))


@pytest.mark.dgl
def test_a_module_of_ones_own_trains_in_place_and_is_asked_for_again(graph, tmp_path):
    module = Plain(sg.create_model("signn", graph, structure_dims=8).shape.in_feats)
    first = module.conv.linear.weight.clone()
    options = {"structure_dims": 8, "epochs": 4, "progress": False}
    model = sg.train(graph, "signn", encoder=module, out=tmp_path, **options)
    assert model.report["validation"]["micro_f1"] > 75
    assert not torch.equal(module.conv.linear.weight, first)
    with pytest.raises(sg.InputError, match=r"own encoder.*encoder="):
        sg.load_pretrained(tmp_path)
    with pytest.raises(sg.InputError, match=r"do not fit .* is \[16, 16\] there"):
        sg.load_pretrained(tmp_path, encoder=Plain(3))
    loaded = sg.load_pretrained(tmp_path, encoder=lambda shape: Plain(shape.in_feats))
    pd.testing.assert_frame_equal(loaded.predict(graph), model.predict(graph))


@pytest.mark.dgl
def test_a_module_of_ones_own_is_shown_no_later_snapshot():
    class Counting(Plain):
        def forward(self, snapshots, feats):
            return torch.full((feats.shape[1], 8), float(len(snapshots)))

    graph = sg.read_edges(clubs(), every=1)
    model = sg.create_model("signn", graph, encoder=Counting(1))
    batch = next(iter(model.loader(graph)))
    seen = model.encode(batch.query).amax((0, 2))
    assert seen.tolist() == [t + 1 for t in batch.query.snapshots]


@pytest.mark.dgl
@pytest.mark.parametrize("p", [0.5, 0.1])
def test_a_signn_of_ones_own_computes_what_its_forward_does(graph, p):
    encoder = sg.SiGNN(8, graph.num_snapshots, (6, 4), p=p, neuron="plif")
    model = sg.create_model("signn", graph, encoder=encoder, structure_dims=8)
    pd.testing.assert_frame_equal(model.embed(graph), model.embed(graph, engine="dgl"), atol=1e-4)


@dataclass(frozen=True)
class DegreeConfig(Config):
    root: float = 2.0


class SquaredErrorBatch(Batch):
    def loss(self, output):
        return nn.functional.mse_loss(output, self.target)


class DegreeLoader(Loader):
    def __init__(self, task, network, features):
        super().__init__(network, features)
        self.task = task

    def draw(self):
        nodes = self.task.get_nodes(self.features.graph, "train")
        return [(None, part) for part in nodes[torch.randperm(len(nodes))].chunk(4)]

    def batch(self, context, examples):
        features = self.features
        query = Query(features, examples, features.last_snapshot, features.views.full)
        return SquaredErrorBatch(query, self.task.get_targets(features.graph)[examples])

    def validate(self):
        mse = self.task.score(self.network, self.features)["validation"]["squared_error"]
        return Validation(mse, mse)


class DegreeTask(Task):
    """Regression of a root of each node's degree."""

    name, metric, config = "degree", "squared_error", DegreeConfig
    predicts_from_embeddings = True

    @classmethod
    def draw_split(cls, graph, settings, train_ratio):
        return NodeSplit.from_nodes(graph, *np.s_[::2, 1::4, 3::4])

    def get_nodes(self, graph, part):
        return torch.tensor(self.split.contains(graph, part).nonzero()[0])

    def get_targets(self, graph):
        degree = np.bincount(np.append(graph.src, graph.dst), minlength=graph.num_nodes)
        return torch.tensor(degree).float() ** (1 / self.settings.head.root)

    def make_head(self, width):
        return nn.Sequential(nn.Linear(width, 1), nn.Flatten(0))

    def loader(self, network, features):
        return DegreeLoader(self, network, features)

    def predict(self, network, features, nodes):
        indices = choose_nodes(features.graph, nodes)
        embeddings = embed_last(network, features, indices)
        return self.prediction_table(network, features, indices, embeddings)

    def prediction_table(self, network, features, nodes, embeddings):
        with network.inferring():
            output = network.head(embeddings)
        return features.graph.node_table(nodes.numpy()).assign(degree=output.numpy())

    def score(self, network, features):
        graph = features.graph
        targets = self.get_targets(graph)
        parts = {part: self.get_nodes(graph, part) for part in ("train", "validation", "test")}

        def create_measure(output):
            errors = (output - targets).square()
            return lambda part: {"squared_error": float(errors[parts[part]].mean())}

        return evaluate_splits(
            create_measure(torch.tensor(self.predict(network, features, None)["degree"])),
            lambda: {"mean": create_measure(targets[parts["train"]].mean())},
            {part: len(nodes) for part, nodes in parts.items()},
            features.device,
        )


@pytest.mark.parametrize("name", ["signn", "signn_event"])
def test_a_new_task_works_with_both_kinds_of_encoder(registries, name, tmp_path):
    register_task(DegreeTask)
    options = {"model": name, "task": "degree", "root": 3, "epochs": 2, "structure_dims": 8}
    model, _ = assert_trains_saves_loads_and_streams(None, tmp_path, **options)
    assert model.settings.head.root == 3


def test_a_new_task_learns_and_is_scored_on_the_command_line(registries, tmp_path):
    register_task(DegreeTask)
    planted()[0].to_csv(tmp_path / "edges.csv", index=False)
    graph, run = sg.read_edges(tmp_path / "edges.csv"), tmp_path / "run"
    model = sg.train(graph, task="degree", root=3, out=run, **QUICK | {"epochs": 25, "dropout": 0})
    assert model.report["squared_error"] < model.report["baseline"]["squared_error"] / 2
    status, printed, _ = signn("eval", run)
    assert (status, "squared_error" in printed, "mean (baseline)" in printed) == (0, True, True)
