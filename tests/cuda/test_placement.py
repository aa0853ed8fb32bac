from collections import Counter

import pytest
import torch

import signn_sj as sg
from signn_sj import analysis, scoring
from signn_sj.ops import backends
from signn_sj.training.loop import Trainer
from signn_sj.training.step import is_replayable
from signn_sj.utils.devices import upload
from tests.cuda.cases import MAIN_MODELS, create_model, make_task_graph
from tests.cuda.fake_device import CUDA, FakeDevice, mark_device
from tests.helpers import planted, quick

pytestmark = pytest.mark.slow


def test_the_fake_device_rejects_a_host_operand():
    with FakeDevice(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=CUDA) + torch.ones(2)


def move_to_fake_device(model, request, monkeypatch):
    request.getfixturevalue("host")
    monkeypatch.setitem(backends.DEVICES, "cupy", "cuda")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: None)
    mark_device([*model.parameters(), *model.buffers()], True)


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"model": "spikenet"},
        {"model": "signn", "aggregator": "gcn"},
        {"model": "signn", "neuron": "plif"},
        {"model": "label_propagation"},
        {"model": "signn_event"},
    ],
    ids=str,
)
def test_no_step_mixes_devices(recipe, request, monkeypatch):
    edges, labels = planted(nodes=75, edges=400)
    labels = labels[:50]
    features = labels[["node"]].assign(x=labels["node"] % 5)
    graph = sg.read_edges(edges[edges["time"] < 5], labels=labels, features=features)
    model = sg.train(graph, train_ratio=0.6, **quick(**recipe))
    graph = sg.read_edges(edges[edges["time"] < 5], labels=labels.assign(time=1), features=features)
    expected = model.predict(graph)["label"]
    cpu_report = scoring.evaluate(model, graph)

    move_to_fake_device(model, request, monkeypatch)
    with FakeDevice():
        assert model.device == CUDA
        for engine in ("fast",) if model.spec.reads_events else ("fast", "dgl"):
            assert (model.predict(graph, engine=engine)["label"] == expected).mean() > 0.98
        assert scoring.evaluate(model, graph)["micro_f1"] == pytest.approx(
            cpu_report["micro_f1"], abs=3
        )
        stream = sg.Stream(model, graph)
        stream.update(edges[edges["time"] == 5])
        assert len(stream.predict()) == stream.graph.num_nodes
        if model.encoder:
            Trainer(model, model.loader(graph)).run_epoch(0)
            functions = [analysis.growth, analysis.neuron_census, analysis.spike_vectors]
            if model.spec.reads_events:
                functions = [analysis.firing_rates, analysis.operations]
            for function in (*functions, model.embed.__func__):
                assert len(function(model, graph))


@pytest.mark.parametrize(
    ("recipe", "task"),
    [
        *(
            (name, task)
            for name in ("signn_plus", "signn_event")
            for task in ("link", "edge", "time")
        ),
        *(
            (name, "link")
            for name in ("graphsage", "evolvegcn_h", "dyngem", "jodie", "dyrep", "tgat", "mlp")
        ),
        ("signn_event", "outcome"),
        ("blocks", "forecast"),
        ("spiking_blocks", "forecast"),
    ],
)
def test_no_step_of_another_task_mixes_devices(recipe, task, request, monkeypatch):
    graph = make_task_graph(task)
    model = sg.train(graph, **quick(recipe, task, epochs=1))
    expected = model.predict(graph)

    move_to_fake_device(model, request, monkeypatch)
    monkeypatch.setenv("SIGNN_TABLE_MB", "0.02")
    with FakeDevice():
        assert model.predict(graph).shape == expected.shape
        assert (
            scoring.evaluate(model, graph)["validation"].keys() == model.report["validation"].keys()
        )
        Trainer(model, model.loader(graph)).run_epoch(0)
        if task == "link":
            assert len(analysis.anomalies(model, graph).snapshots) == graph.num_snapshots


def test_the_fake_device_records_each_synchronization():
    with FakeDevice() as device:
        x = upload(torch.arange(4), CUDA)
        x.repeat_interleave(x, output_size=6)[x]
        assert not device.syncs
        for sync in (
            lambda: x[x > 1],
            lambda: x[torch.arange(2)],
            lambda: x.repeat_interleave(x),
            lambda: int(x.max()),
            lambda: torch.arange(2).to(CUDA, non_blocking=True),
            lambda: torch.as_tensor([1], device=CUDA),
        ):
            before = len(device.syncs)
            sync()
            assert len(device.syncs) == before + 1


@pytest.mark.parametrize(("recipe", "task"), MAIN_MODELS)
@pytest.mark.parametrize("uses_graphs", ["0", "1"])
def test_a_training_step_never_synchronizes(
    recipe, task, uses_graphs, request, monkeypatch, fake_cuda_graphs
):
    """An operator whose result has a shape that depends on values also synchronizes."""
    monkeypatch.setenv("SIGNN_CUDA_GRAPHS", uses_graphs)
    graph = make_task_graph(task)
    model, _ = create_model(recipe, task)
    move_to_fake_device(model, request, monkeypatch)
    with FakeDevice() as device:
        trainer = Trainer(model, model.loader(graph))
        trainer.run_epoch(0)  # Fills the caches.
        device.syncs.clear()
        trainer.run_epoch(1)
    assert [sync.split()[0] for sync in device.syncs] == ["__float__"], Counter(device.syncs)
    assert (trainer.step.replayer is not None) == (uses_graphs == "1")


class CustomLinear(torch.nn.Linear):
    pass


@pytest.mark.parametrize(
    "customise",
    [
        lambda model: model.encoder.layers[0].neuron.register_forward_hook(lambda *_: None),
        lambda model: model.head.linear.weight.register_hook(lambda grad: grad),
        lambda model: setattr(model.head.linear, "__class__", CustomLinear),
        lambda model: setattr(model.encoder.layers[0].neuron, "backend", "torch"),
        lambda model: setattr(model.encoder, "spike_penalty", 0.1),
        lambda model: setattr(model, "engine", "dgl"),
    ],
)
def test_a_customised_model_is_not_replayed(customise, request, monkeypatch):
    monkeypatch.setenv("SIGNN_CUDA_GRAPHS", "1")
    model, _ = create_model("signn", "node")
    move_to_fake_device(model, request, monkeypatch)
    with FakeDevice():
        assert is_replayable(model)
        customise(model)
        assert not is_replayable(model)
