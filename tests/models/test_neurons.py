"""Any neuron gives the same on both engines, monitored or not, reloaded, and streamed."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from spikingjelly.activation_based import functional, monitor, neuron, surrogate
from torch.testing import assert_close

import signn_sj as sg
from signn_sj import analysis
from signn_sj.analysis.report import Report
from signn_sj.nn import BLIFNode, TAConv
from signn_sj.nn.neurons import SURROGATES, get_neurons
from tests.helpers import QUICK, followers, planted, signn_error, signn_json

EDGES, LABELS = planted(nodes=90, snapshots=8, edges=600)


class FatigueNode(BLIFNode):
    """It has two overrides and a third memory, and does not stay at rest under zero input."""

    def __init__(self, channels):
        super().__init__(channels)
        self.register_memory("fatigue", 0.0)

    def neuronal_charge(self, x):
        super().neuronal_charge(x + 0.3 - self.fatigue)

    def neuronal_fire(self):
        spike = super().neuronal_fire()
        self.fatigue = 0.5 * self.fatigue + 0.4 * spike
        return spike


NEURONS = {
    "blif": "blif",
    "lif": "lif",
    "plif": "plif",
    "if": "if",
    "subclass": FatigueNode,
    "izhikevich": lambda channels: neuron.IzhikevichNode(v_rest=0.3),
    "simple": lambda channels: neuron.SimpleLIFNode(2.0, False),
}


def read_history(stop=6):
    return sg.read_edges(EDGES[EDGES["time"] < stop], labels=LABELS[:60])


def get_neuron_argument(choice):
    return {} if isinstance(choice, str) else {"neuron": choice}


def train_firing(recipe, choice, **settings):
    """A fixed threshold takes more steps to reach than these tests have, so the weights start large."""
    model = sg.create_model(recipe, read_history(), neuron=choice, hidden=(12, 8), structure_dims=8)
    for layer in model.modules():
        if isinstance(layer, TAConv):
            layer.linear.weight.data *= 8
    return sg.train(read_history(), init=model, epochs=2, progress=False, **settings)


@pytest.fixture(scope="module", params=NEURONS)
def trained(request):
    return train_firing(None, NEURONS[request.param]), NEURONS[request.param]


def assert_same(actual, expected):
    assert expected.select_dtypes("float").abs().to_numpy().max() > 0
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4, check_dtype=False)


@pytest.mark.dgl
def test_the_fast_engine_equals_the_dgl_engine(trained):
    model, graph = trained[0], read_history()
    assert_same(model.embed(graph, engine="dgl"), model.embed(graph))


def test_a_reloaded_model_gives_the_same_embeddings(trained, tmp_path):
    (model, choice), graph = trained, read_history()
    model.save(tmp_path)
    assert_same(
        sg.load_pretrained(tmp_path, **get_neuron_argument(choice)).embed(graph), model.embed(graph)
    )


@pytest.mark.dgl
def test_a_monitor_records_dense_spikes_and_changes_no_embedding(trained):
    model, graph = copy.deepcopy(trained[0]), read_history()
    expected = model.embed(graph)
    neuron_class = type(model.encoder.layers[0].neuron)
    spikes = monitor.OutputMonitor(model, neuron_class)
    assert_same(model.embed(graph), expected)
    monitored = analysis.monitored_nodes(model, graph).query("layer == 1 and record == 0")
    first = spikes["encoder.granularities.0.layers.0.neuron"][0]
    exists = torch.arange(6)[:, None] >= torch.tensor(graph.born[graph.find(monitored["node"])])
    assert first.shape == (6, len(monitored), 12)
    assert (first[exists].any(), first[~exists].any(), exists.all()) == (True, False, False)
    assert_same(model.embed(graph, engine="dgl"), expected)
    functional.set_step_mode(model, "s")
    assert_same(model.embed(graph), expected)


@pytest.mark.dgl
def test_gradients_are_the_same_on_every_path(trained):
    model, graph = copy.deepcopy(trained[0]), read_history()

    def compute_gradients():
        loss = model.loss(graph)
        return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    expected = compute_gradients()
    with model.using("dgl"):
        assert_close(compute_gradients(), expected, atol=1e-5, rtol=1e-3)
    recorder = monitor.GradOutputMonitor(model, type(model.encoder.layers[0].neuron))
    assert_close(compute_gradients(), expected, atol=1e-5, rtol=1e-3)
    assert any(record.any() for record in recorder.records)


def test_a_stream_with_a_restart_equals_one_run(trained, tmp_path):
    model = trained[0]
    stream = sg.Stream(model, read_history())
    for t in (6, 7):
        stream.update(EDGES[EDGES["time"] == t])
        stream.save(tmp_path)
        stream = sg.Stream.load(tmp_path, model)
        assert_same(stream.predict(), model.predict(read_history(t + 1)))


def test_a_nodes_spikes_are_those_of_the_neuron_alone_from_its_first_step(trained):
    model, graph = copy.deepcopy(trained[0]), read_history()
    late = graph.ids[graph.born == 2][0]
    node = model.encoder.layers[0].neuron
    currents = monitor.InputMonitor(node, type(node))
    model.embed(graph, [late])
    currents.remove_hooks()
    (row,) = analysis.monitored_nodes(model, graph, [late]).query("layer == 1 and scored")["row"]
    node.reset()
    expected = node(currents.records[0][2:, row, None])[:, 0]
    trace = analysis.traces(model, graph, [late]).query("granularity == 1 and layer == 1")
    assert trace["spike"].abs().tolist() == expected.flatten().tolist()


@pytest.mark.parametrize("name", ["plif", "subclass"])
def test_firing_rates_equal_a_monitors_count_on_both_engines_and_in_the_report(name, tmp_path):
    model, graph = train_firing("signn", NEURONS[name], spike_penalty=0.1), read_history()
    spikes = monitor.OutputMonitor(model, neuron.BaseNode, torch.sum)
    model.embed(graph)
    spikes.remove_hooks()
    rates = analysis.firing_rates(model, graph, [])
    assert rates["spikes"][0] == sum(spikes.records) > 0
    assert (rates["negative"][0] > 0) == (name == "subclass")
    with model.using("dgl"):
        pd.testing.assert_frame_equal(analysis.firing_rates(model, graph, []), rates)
    summary = Report(model, model.features(graph), tmp_path / "report.html", name).write()
    assert summary["rate_existing"] == pytest.approx(rates["rate_existing"][0])
    assert type(model.encoder.layers[0].neuron).__name__ in (tmp_path / "report.html").read_text()
    assert analysis.learned_rates(model)["tau"].nunique() > 1


def test_v_seq_has_every_node_and_step(graph):
    model = sg.create_model("signn", graph, neuron="lif", hidden=(4,), granularities=1)
    node = model.encoder.layers[0].neuron
    node.store_v_seq = True
    model.embed(graph)
    voltage = analysis.traces(model, graph, graph.ids)["voltage"].sum()
    model.embed(graph)
    assert node.v_seq.shape == (6, graph.num_nodes, 4)
    assert float(node.v_seq.sum()) == pytest.approx(voltage, rel=1e-4)


def test_the_command_line_sets_spikingjellys_own_classes(tmp_path):
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    settings = "--model signn --epochs 1 --set neuron=lif surrogate=sigmoid hidden=4"
    signn_json("train", tmp_path / "edges.csv", "--out", tmp_path / "run", *settings.split())
    for node in get_neurons(sg.load_pretrained(tmp_path / "run")).values():
        assert (type(node), type(node.surrogate_function)) == (neuron.LIFNode, surrogate.Sigmoid)


def test_each_surrogate_gives_the_same_spikes_and_its_own_gradient(graph):
    actual = []
    for name in SURROGATES:
        model = sg.create_model("signn", graph, surrogate=name, hidden=(4,), structure_dims=4)
        loss = model.eval().loss(graph)
        (gradient,) = torch.autograd.grad(loss, model.encoder.layers[0].linear.weight)
        actual.append((loss.item(), gradient.abs().sum().item()))
    assert [len(set(column)) for column in zip(*actual, strict=True)] == [1, len(SURROGATES)]


@pytest.mark.parametrize("recipe", ["spikenet", "spiking_blocks"])
def test_the_other_spiking_models_take_a_neuron(recipe, graph):
    roads, signals = followers()
    data = graph if recipe == "spikenet" else sg.read_edges(roads, signals=signals)
    model = sg.train(data, recipe, neuron="plif", hidden=(6,), epochs=1, progress=False)
    assert all(node.w.item() != 0 for node in get_neurons(model).values())


def test_a_checkpoint_requires_its_custom_neuron(tmp_path):
    sg.create_model("signn", read_history(), neuron=FatigueNode).save(tmp_path)
    assert re.search(r"own neuron.*neuron=\.\.\.", signn_error("eval", tmp_path))
    with pytest.raises(sg.InputError, match="saved with a FatigueNode"):
        sg.load_pretrained(tmp_path, neuron=BLIFNode)


def test_a_checkpoint_keeps_an_assigned_threshold(model, graph, tmp_path):
    changed = copy.deepcopy(model)
    changed.encoder.layers[0].neuron.v_threshold = 3.0
    changed.save(tmp_path)
    assert_same(sg.load_pretrained(tmp_path).embed(graph), changed.embed(graph))
    assert not changed.embed(graph).equals(model.embed(graph))


def test_a_checkpoint_records_an_assigned_neurons_class(model, tmp_path):
    changed = copy.deepcopy(model)
    changed.encoder.layers[0].neuron = FatigueNode(12)
    changed.save(tmp_path)
    with pytest.raises(sg.InputError, match="saved with a FatigueNode"):
        sg.load_pretrained(tmp_path)


def test_a_pretrained_model_takes_another_neuron_and_its_stream_follows(model, graph, tmp_path):
    model.save(tmp_path / "run")
    sg.Stream(model, graph).save(tmp_path / "stream")
    swapped = sg.load_pretrained(tmp_path / "run", neuron=FatigueNode)
    assert_close(swapped.state_dict(), model.state_dict())
    assert not swapped.embed(graph).equals(model.embed(graph))
    assert_same(sg.Stream.load(tmp_path / "stream", swapped).predict(), swapped.predict(graph))


class TraceReturningNode(neuron.IFNode):
    """Like the neurons for online training, it returns a trace with its spikes."""

    def single_step_forward(self, x):
        return [super().single_step_forward(x), self.v]


def make_neuron_with_unset_memory(channels):
    node = FatigueNode(channels)
    node.register_memory("trace", None)
    return node


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (neuron.LIFNode, r"lambda channels: LIFNode\(\)"),
        (lambda channels: torch.nn.ReLU(), "Expected a SpikingJelly neuron"),
        (lambda channels: TraceReturningNode(), "returns a trace"),
        (make_neuron_with_unset_memory, "memory 'trace'"),
    ],
)
def test_an_unusable_neuron_is_rejected(graph, choice, message):
    with pytest.raises(sg.InputError, match=message):
        sg.train(graph, neuron=choice, **QUICK)


@pytest.mark.dgl
def test_a_layers_own_forward_and_its_hooks_are_never_skipped(model, graph):
    class Silent(TAConv):
        def forward(self, *args, **options):
            return 0 * super().forward(*args, **options)

    changed = copy.deepcopy(model)
    outputs = monitor.OutputMonitor(changed, TAConv)
    assert_same(changed.embed(graph), model.embed(graph))
    assert outputs.records
    outputs.remove_hooks()
    for granularity in changed.encoder.granularities:
        granularity.layers[-1].__class__ = Silent
    assert not changed.embed(graph).iloc[:, 1:].to_numpy().any()


def test_threads_may_share_a_model_whose_neurons_hold_state():
    graph = read_history()
    model = sg.create_model("signn", graph, neuron="lif", hidden=(6, 4), structure_dims=4).eval()
    node_lists = [graph.ids[i::4] for i in range(4)] * 3
    with ThreadPoolExecutor(4) as threads:
        actual = list(threads.map(lambda nodes: model.embed(graph, nodes), node_lists))
    for table, nodes in zip(actual[:4] + actual[-4:], node_lists, strict=False):
        pd.testing.assert_frame_equal(table, model.embed(graph, nodes))
