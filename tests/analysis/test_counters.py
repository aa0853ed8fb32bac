"""SpikingJelly's counters and energy estimates, against manual counts."""

import pytest
import torch
from spikingjelly.activation_based import op_counter

import signn_sj as sg
from signn_sj.ops.rows import Rows
from signn_sj.tasks.node_loader import BatchContext

pytestmark = pytest.mark.dgl
STATE_COUNTS = {"blif": 2, "lif": 1}


def create_small_model(graph, neuron, model="signn"):
    return sg.create_model(model, graph, neuron=neuron, hidden=(6, 4), structure_dims=5).eval()


def count_existing_rows(model, graph):
    step_snapshots = (
        granularity.select_snapshots(range(6)) for granularity in model.encoder.granularities
    )
    return sum(Rows(torch.tensor(graph.born), snapshots).count for snapshots in step_snapshots)


def make_full_batch(model, graph):
    return model.loader(graph).batch(
        BatchContext(model.spec.labels.folds, 0), torch.arange(graph.num_nodes)
    )


@pytest.mark.parametrize("neuron", STATE_COUNTS)
def test_the_estimate_counts_each_existing_node_and_step_once(graph, neuron):
    model = create_small_model(graph, neuron)
    rows, batch = count_existing_rows(model, graph), make_full_batch(model, graph)
    products = rows * (2 * 5 * 2 * 6 + 2 * 6 * 2 * 4)
    head = graph.num_nodes * 5 * 3
    expected = {
        "mac": products + head,
        "weight_read_bytes": 4 * (products + head),
        "neuron_state_read_bytes": 4 * STATE_COUNTS[neuron] * rows * (6 + 4),
    }
    for layer in model.modules():  # All-zero input would count as spikes, and cost nothing.
        if isinstance(layer, sg.nn.TAConv):
            layer.linear.bias.data += 3
    for model.engine in ("fast", "dgl"):
        counts = op_counter.estimate_simple_energy(model, batch).counts
        assert {name: counts[name] for name in expected} == expected

    # The encoder's own forward on DGL snapshots, which shares no code with the packed rows.
    snapshots = [graph.snapshot(t) for t in range(6)]
    feats = [batch.query.features.snapshot_inputs.get_snapshot_features(5, t) for t in range(6)]
    counts = op_counter.estimate_simple_energy(model.encoder, (snapshots, feats)).counts
    assert (counts["mac"], counts["weight_read_bytes"]) == (products, 4 * products)
    assert counts["neuron_state_read_bytes"] == expected["neuron_state_read_bytes"]


def test_the_engines_count_the_same_for_a_few_nodes_in_several_views(graph):
    model, results = create_small_model(graph, "blif", "signn_plus"), []
    for engine in ("fast", "dgl"):
        profiler = op_counter.SimpleEnergyProfiler()
        profiler.bind_model(model)
        with profiler:
            model.embed(graph, range(9), engine)
        traffic = op_counter.NeuromorphicMemoryAccessCounter()
        with op_counter.ModuleCounterMode([traffic], model=model):
            model.embed(graph, range(9), engine)
        counts = profiler.get_counts()
        results.append((counts["mac"], counts["memory_access_bytes"], traffic.get_total()))
    assert results[0] == results[1]
    assert results[0][1] == results[0][2] > 0


def test_state_counter_counts_the_blif_equations(graph):
    model = create_small_model(graph, "blif")
    updates, batch = count_existing_rows(model, graph) * (6 + 4), make_full_batch(model, graph)
    for model.engine in ("fast", "dgl"):
        counter = op_counter.NeuronStateCounter()
        with torch.no_grad(), op_counter.DispatchCounterMode([counter]):
            model(batch)
        counts = counter.get_metric_counts()["Global"]
        # tau * (...), v * (1 - s), gamma * theta
        assert counts["state_muls"] == 3 * updates
