import re

import numpy as np
import pandas as pd
import pytest
import torch
from spikingjelly.activation_based import monitor, neuron, op_counter

import signn_sj as sg
from signn_sj import analysis
from signn_sj.analysis.recording import get_recorder
from signn_sj.engine.snapshot.probes import active_probe
from signn_sj.nn import BLIFNode
from signn_sj.nn.hooks import is_monitored
from tests.helpers import QUICK, clubs

ALL_GROUPS = ["granularity", "layer", "snapshot", "class", "channel"]


@pytest.fixture
def model_copy(model, tmp_path):
    model.save(tmp_path / "run")
    return sg.load_pretrained(tmp_path / "run")


def set_backend(model, backend):
    for module in model.modules():
        if isinstance(module, BLIFNode):
            module.backend = backend


def record_with_monitor(model, graph):
    """Return [steps, N, C] by (granularity, layer), with each node from the record that scores it."""
    outputs, spikes = monitor.OutputMonitor(model, neuron.BaseNode), {}
    model.embed(graph)
    outputs.remove_hooks()
    node_index = analysis.monitored_nodes(model, graph).query("scored")
    for name in outputs.monitored_layers:
        granularity, layer = (int(i) + 1 for i in re.findall(r"\d+", name))
        rows = node_index[node_index["layer"] == layer].sort_values("node")
        spikes[granularity, layer] = torch.stack(
            [outputs[name][r][:, i] for r, i in zip(rows["record"], rows["row"], strict=True)], 1
        )
    return spikes


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_spike_counts_equal_the_output_monitor(model_copy, graph, backend):
    set_backend(model_copy, backend)
    rates = analysis.firing_rates(model_copy, graph, ALL_GROUPS).set_index(["granularity", "layer"])
    census = analysis.neuron_census(model_copy, graph).set_index(["granularity", "layer"])
    for key, spikes in record_with_monitor(model_copy, graph).items():
        table, snapshots = (
            rates.loc[key],
            model_copy.encoder.granularities[key[0] - 1].select_snapshots(range(6)),
        )
        exists = torch.tensor(graph.born) <= torch.tensor(snapshots)[:, None]
        assert spikes.any()
        assert not spikes[~exists].any()
        for c, name in enumerate(graph.classes):
            actual, expected = table[table["class"] == name], spikes[:, graph.labels == c]
            assert actual["spikes"].tolist() == expected.sum(1).flatten().tolist()
            np.testing.assert_allclose(actual["rate_all"], expected.mean(1).flatten(), rtol=1e-6)
        assert table["neuron_steps"].sum() == exists.sum() * spikes.shape[2]
        counts, steps = spikes.sum(0)[exists[-1]], exists.sum(0)[exists[-1], None]
        assert census.loc[key]["silent"].tolist() == (counts == 0).sum(0).tolist()
        assert census.loc[key]["saturated"].tolist() == (counts == steps).sum(0).tolist()


def test_rates_do_not_depend_on_batch_size(model, graph):
    by_layer = analysis.firing_rates(model, graph)
    pd.testing.assert_frame_equal(analysis.firing_rates(model, graph, batch_size=7), by_layer)


def test_rate_totals_do_not_depend_on_grouping(model, graph):
    by_layer = analysis.firing_rates(model, graph)
    for by in ([], "snapshot", "class", ["layer", "channel"]):
        totals = analysis.firing_rates(model, graph, by)[
            ["positive", "negative", "neuron_steps"]
        ].sum()
        assert totals.tolist() == by_layer[totals.index].sum().tolist()
    assert (by_layer["negative"] > 0).all()
    assert (by_layer["rate_all"] < by_layer["rate_existing"]).all()


def test_traces_obey_the_neurons_equations(model, graph):
    trace = analysis.traces(model, graph, [4]).query("granularity == 1 and layer == 1")
    u, theta, spike = (
        trace.pivot_table(c, "snapshot", "channel").to_numpy()
        for c in ("voltage", "threshold", "spike")
    )
    gamma = (
        analysis.learned_rates(model).query("granularity == 1 and layer == 1")["gamma"].to_numpy()
    )
    np.testing.assert_array_equal(spike, np.sign(u) * (abs(u) >= theta))
    np.testing.assert_allclose(
        theta[1:], (gamma * theta + (1 - gamma) * abs(spike))[:-1], rtol=1e-5
    )
    assert spike.any()


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_every_monitor_records_on_a_zoo_model(backend):
    model, graph = sg.load_pretrained("signn_plus.pubmed"), sg.load_dataset("pubmed")
    set_backend(model, backend)
    kinds = (
        monitor.OutputMonitor,
        monitor.InputMonitor,
        monitor.GradInputMonitor,
        monitor.GradOutputMonitor,
    )
    monitors = [kind(model, BLIFNode) for kind in kinds] + [
        monitor.AttributeMonitor("v_seq", False, model, BLIFNode)
    ]
    first = model.encoder.granularities[0].layers[0].neuron
    first.store_v_seq = True
    model.loss(graph, [graph.ids[0]]).backward()
    input_nodes = analysis.monitored_nodes(model, graph, [graph.ids[0]]).query("layer == 1")
    for each in monitors:
        assert len(each.records) == 6
        (record,) = each["encoder.granularities.0.layers.0.neuron"]
        assert record.shape == (44, len(input_nodes), first.channels)
        assert record.any()


def test_monitor_does_not_change_predictions():
    model, graph = sg.load_pretrained("signn_plus.pubmed"), sg.load_dataset("pubmed")
    nodes = graph.ids[::10]
    before, outputs = (
        model.predict(graph, nodes),
        monitor.OutputMonitor(model, BLIFNode, torch.mean),
    )
    assert (model.predict(graph, nodes)["label"] == before["label"]).mean() >= 0.999
    assert outputs.records


def test_recorder_removes_hooks_after_an_exception(model_copy, graph):
    def raise_error(record):
        raise ZeroDivisionError

    before = analysis.firing_rates(model_copy.train(), graph)
    with pytest.raises(ZeroDivisionError):
        get_recorder(model_copy).record_spikes(model_copy.features(graph), [raise_error])
    assert active_probe.get() is None
    assert not any(map(is_monitored, model_copy.modules()))
    assert model_copy.training
    pd.testing.assert_frame_equal(analysis.firing_rates(model_copy, graph), before)


@pytest.fixture
def path_model_and_graph():
    """One snapshot of the path 0-1-2-3 with one feature. The first layer fires in node 0 alone."""
    features = pd.DataFrame({"node": range(4), "x": [3.0, -1, -1, -1]})
    graph = sg.read_edges(
        pd.DataFrame([(0, 1, 0), (1, 2, 0), (2, 3, 0)]),
        labels=dict(enumerate("abab")),
        features=features,
    )
    model = sg.train(
        graph, "signn", structure="none", hidden=(1, 2), granularities=1, epochs=1, progress=False
    )
    first = model.encoder.granularities[0].layers[0]
    first.linear.weight.data, first.linear.bias.data = (
        torch.tensor([[2.0, 0], [0, 0]]),
        torch.zeros(2),
    )
    first.neuron.tau_logit.data.zero_()
    return model, graph


def test_energy_equals_a_manual_count(path_model_and_graph):
    # Each row is an input of its neighbors and itself: 2 + 3 + 3 + 2 = 10 products of width 1.
    # Layer 1 has 4 rows of 2 inputs, all non-zero, and 2 outputs.
    # Layer 2 has 4 outputs. Its non-zero inputs are node 0's own, and the means of nodes 0 and 1.
    table = analysis.operations(*path_model_and_graph)
    assert table["dense_macs"].tolist() == [10 + 4 * 2 * 2, 10 + 4 * 2 * 4]
    assert table["nonzero_macs"].tolist() == [10 + 8 * 2, 2 + 3 * 4]
    assert (table["additions"].tolist(), table["neuron_updates"].tolist()) == ([8, 16], [4, 8])
    assert table["energy_pj"].sum() == pytest.approx(4.6 * (26 + 14 + 2 * 12) + 0.9 * (24 + 3 * 12))
    assert table["plain_energy_pj"].sum() == pytest.approx(4.6 * (10 + 8 + 10 + 16) + 0.9 * 12)


def test_extra_rules_count_the_custom_operators(path_model_and_graph):
    model, graph = path_model_and_graph
    set_backend(model, "numba")
    macs, additions = (
        op_counter.MACCounter(analysis.MAC_RULES),
        op_counter.ACCounter(analysis.AC_RULES),
    )
    with op_counter.DispatchCounterMode([macs, additions]):
        model.embed(graph)
    assert macs.get_counts()["Global"][torch.ops.signn.aggregate.default] == 20
    assert macs.get_total() == analysis.operations(model, graph)["dense_macs"].sum() + 2 * 12
    assert additions.get_counts()["Global"][torch.ops.signn.blif.default] == 3 * 12


def test_growth_equals_the_increment_of_snapshot_edge_counts(model, graph):
    edge_counts = [graph.snapshot(t).num_edges("past") for t in range(6)]
    expected = np.diff(edge_counts, prepend=0) / edge_counts[-1]
    np.testing.assert_allclose(analysis.growth(model, graph)["degree_increment"], expected)


def test_growth_correlation_equals_numpy():
    columns = ["degree_increment", "rate_all", "rate_existing", "existing_share"]
    table = pd.DataFrame(np.random.default_rng(0).random((6, 4)), columns=columns)
    np.testing.assert_allclose(
        analysis.growth_correlation(table)["pearson"], np.corrcoef(table.T)[0, 1:]
    )


@pytest.fixture(scope="module")
def vectors(model, graph):
    return analysis.spike_vectors(model, graph)


def test_spike_vectors_equal_the_mean_of_the_traces(model, graph, vectors):
    trace = analysis.traces(model, graph, [4]).query("layer == 2")
    expected = trace["spike"].abs().groupby([trace["granularity"], trace["channel"]]).mean()
    np.testing.assert_allclose(vectors.set_index("node").loc[4], expected, rtol=1e-6)


def test_linear_probe_beats_the_majority_class(model, graph, vectors):
    probe_score, majority_score = analysis.linear_probe(model, graph, vectors)["micro_f1"]
    assert probe_score > majority_score + 20


@pytest.mark.parametrize("name", ["signn", "signn_event"])
def test_rates_traces_and_operations_count_the_same_steps(name, graph):
    model = sg.create_model(name, graph, hidden=(4, 3), structure_dims=4)
    rates = analysis.firing_rates(model, graph, "layer")
    spikes = analysis.traces(model, graph, graph.ids).groupby("layer")["spike"]
    assert rates["spikes"].tolist() == spikes.agg(np.count_nonzero).tolist()
    assert rates["neuron_steps"].tolist() == spikes.size().tolist()
    updates = analysis.operations(model, graph).groupby("layer")["neuron_updates"].sum()
    assert updates[2] == rates["neuron_steps"][1]


def test_rates_include_edges_that_end_after_the_last_snapshot():
    graph = sg.read_edges(clubs(3).drop(columns="edge_sign").assign(end=1000), every=1)
    rates = analysis.firing_rates(sg.create_model("signn_event", graph), graph, "snapshot")
    assert rates["snapshot"].tolist() == [0, 1, 2, 1000]


@pytest.mark.parametrize("function", [analysis.growth, analysis.neuron_census, analysis.spike_vectors, analysis.monitored_nodes])  # fmt: skip
def test_per_snapshot_analyses_reject_an_event_driven_model(function, graph):
    with pytest.raises(sg.InputError, match="step at every snapshot"):
        function(sg.create_model("signn_event", graph), graph)


def test_the_penalty_lowers_the_firing_rate(graph):
    models = [
        sg.train(graph, spike_penalty=penalty, **QUICK | {"patience": 99, "epochs": 6})
        for penalty in (0, 30)
    ]
    unpenalized, penalized = (
        analysis.firing_rates(m, graph, [])["rate_existing"][0] for m in models
    )
    assert penalized < 0.7 * unpenalized
